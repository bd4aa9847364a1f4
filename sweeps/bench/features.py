"""What the benchmark times: each feature, with its interfaces and the sizes of its inputs."""

from collections.abc import Callable
from typing import NamedTuple

from graphter.config.settings import flat, spelled
from sweeps.bench import calls, sweep_calls
from sweeps.bench.inputs import Inputs
from sweeps.bench.jobs import Call, Command

ONNX = "ONNX Runtime"
_CLASSES, _PARTS = "classification", "segmentation"
_SMALL_SET, _USUAL_POINTS, _SHAPES_OF_A_CLASS = 20, 1024, 10

Interfaces = dict[str, Callable[[Inputs, int], Command | Call]]


class Feature(NamedTuple):
    """Something that users do. The `large` input is ten times the usual one."""

    unit: str
    small: int
    large: int
    interfaces: Interfaces  # each makes a job for an input of some size
    has_reference: bool = False  # whether the first is no interface of ours, but the least that the work could take
    needs: str | None = None

    def sizes(self, scale: float) -> list[int]:
        return sorted({self.small, max(self.small, round(scale * self.large))})


def _graphter(*arguments: object) -> Command:
    return Command(("-m", "graphter", *arguments))


def _answering(task: str, with_head: bool, command: str, *options: str) -> Interfaces:
    """Return the ways to give clouds to a network."""

    def in_python(function: Callable[..., float]) -> Callable[[Inputs, int], Call]:
        return lambda inputs, size: Call(function, (inputs.model(task), with_head, inputs.clouds(size)))

    def registered(function: Callable[..., float], *more: object) -> Callable[[Inputs, int], Call]:
        return lambda inputs, size: Call(
            function, (inputs.store.uri, inputs.registered(task, with_head), *more, inputs.clouds(size))
        )

    return {
        "the bare network": in_python(calls.bare_network),
        "command": lambda inputs, size: _graphter(command, inputs.model(task), inputs.clouds(size), *options),
        "Python": in_python(calls.in_python),
        "MLflow model": registered(calls.mlflow_model),
        "served, packed": registered(calls.served_model, task == _PARTS, True),
        "served, as numbers": registered(calls.served_model, task == _PARTS, False),
        ONNX: lambda inputs, size: Call(calls.onnx_runtime, (inputs.exported(task, with_head), inputs.clouds(size))),
    }


def _preparing(suffix: str, files_and_points: Callable[[int], tuple[int, int]]) -> Interfaces:
    def folder(inputs: Inputs, size: int) -> object:
        return inputs.files(*files_and_points(size), suffix)

    return {
        "the format's library": lambda inputs, size: Call(calls.library_read, (folder(inputs, size),)),
        "command": lambda inputs, size: _graphter("data", "prepare", folder(inputs, size), "--out", "prepared.h5"),
        "Python": lambda inputs, size: Call(calls.prepare, (folder(inputs, size),)),
    }


def _one_file(inputs: Inputs, _size: int) -> Command:
    return _graphter("predict", inputs.model(_CLASSES), inputs.files(1, _USUAL_POINTS, "ply") / "0.ply")


def _pretrain(inputs: Inputs, size: int) -> Command:
    settings = flat(inputs.settings) | {"data.source": str(inputs.clouds(size)), "pretrain.epochs": 1}
    return _graphter("pretrain", *(f"{key}={spelled(value)}" for key, value in settings.items()), "--out", "run")


def _probe(inputs: Inputs, size: int) -> Call:
    return Call(calls.probe, (inputs.settings, inputs.clouds(_SHAPES_OF_A_CLASS * size, size)))


def _sweep(inputs: Inputs, size: int) -> Call:
    return Call(sweep_calls.around_the_trials, (inputs.settings, inputs.clouds(400), size))


_PREDICTING = _answering(_CLASSES, True, "predict")
_EVALUATING: Interfaces = {
    "the bare network": _PREDICTING["the bare network"],
    "command": lambda inputs, size: _graphter("evaluate", inputs.model(_CLASSES), inputs.clouds(size)),
    "Python": lambda inputs, size: Call(calls.evaluate, (inputs.model(_CLASSES), inputs.clouds(size))),
}
_SEARCHING: Interfaces = {
    "command": lambda inputs, size: _graphter(
        "similar", inputs.model(_CLASSES), inputs.clouds(_SMALL_SET), "--in", inputs.index(size)
    ),
    "Python": lambda inputs, size: Call(
        calls.similar, (inputs.model(_CLASSES), inputs.clouds(_SMALL_SET), inputs.index(size))
    ),
}
_STARTING: Interfaces = {
    "importing torch": lambda *_: Command(("-c", "import os, torch; os._exit(0)")),
    "command": _one_file,
}
_EXPORTING: Interfaces = {"command": lambda inputs, _: _graphter("export", inputs.model(_CLASSES), "--out", "m.onnx")}
_PROPOSING: Interfaces = {"driver": lambda inputs, size: Call(sweep_calls.proposal, (inputs.storage, size))}

FEATURES = {
    "embed": Feature("clouds", _SMALL_SET, 20_000, _answering(_CLASSES, False, "embed", "--out", "out.npz"), True),
    "predict": Feature("clouds", _SMALL_SET, 20_000, _PREDICTING, True),
    "parts": Feature("clouds", _SMALL_SET, 5_000, _answering(_PARTS, True, "predict"), True),
    "evaluate": Feature("clouds", _SMALL_SET, 20_000, _EVALUATING, True),
    "similar": Feature("clouds in the index", _SMALL_SET, 20_000, _SEARCHING),
    "one-file": Feature("file", 1, 0, _STARTING, True),
    "las-scan": Feature("points", 10_000, 10_000_000, _preparing("las", lambda size: (1, size)), True),
    "ply-scan": Feature("points", 10_000, 10_000_000, _preparing("ply", lambda size: (1, size)), True),
    "folder": Feature("files", _SMALL_SET, 10_000, _preparing("ply", lambda size: (size, _USUAL_POINTS)), True),
    "pretrain": Feature("clouds", 100, 10_000, {"command": _pretrain}),
    "probe": Feature("classes", 100, 1_000, {"Python": _probe}),
    "export": Feature("model", 1, 0, _EXPORTING, needs=ONNX),
    "sweep": Feature("trials", 2, 20, {"start and end": _sweep}),
    "proposal": Feature("trials", 100, 2_000, _PROPOSING),
}
