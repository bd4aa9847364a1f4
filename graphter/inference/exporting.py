"""`graphter export`: a network as an ONNX file, which has been checked against torch before it is written."""

import copy
import json
import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from graphter import __version__
from graphter.errors import InputError, RunError
from graphter.inference.results import Exported
from graphter.io.storage import Format, write_atomically
from graphter.models.encoder import Encoder
from graphter.models.predictor import Predictor
from graphter.runtime.randomness import generator

_ONNX = Format("graphter.onnx", 1)
_PRODUCER = "graphter"
_RECORDED_BATCH, _CHECKED_BATCHES = 2, (1, 5)
# Of how much the outputs differ from cloud to cloud. Rounding can change a neighbour, so they are never quite equal.
_TOLERANCE = 0.02


class _Graph(nn.Module):
    """A network with the inputs and outputs that the file has."""

    def __init__(self, network: Encoder | Predictor) -> None:
        super().__init__()
        self.network, self.inputs, self.outputs = network, ["points"], ["features"]
        if isinstance(network, Predictor):
            self.inputs += ["size"] * network.uses_size + ["category"] * (len(network.parts or ()) > 1)
            self.outputs = ["value"] if network.value_scale else ["logits", *["parts"] * bool(network.parts)]

    def forward(self, points: Tensor, second: Tensor | None = None, third: Tensor | None = None) -> tuple[Tensor, ...]:
        if isinstance(self.network, Encoder):
            return (self.network.embed(points),)
        given = dict(zip(self.inputs[1:], (second, third), strict=False))
        scores = self.network(points, **given)
        if self.network.parts is None:
            return (scores,)
        category = given.get("category")
        return scores, self.network.best_parts(scores, 0 if category is None else category)

    def example(self, count: int) -> tuple[Tensor, ...]:
        """Make inputs for `count` boxes and ellipsoids of different proportions."""
        data, random = self.network.config.data, generator("cpu", "export", count)
        points = torch.randn(count, data.points, 3, generator=random)
        points /= torch.stack([cloud.norm(2 + 4 * (at % 2), 1, True) for at, cloud in enumerate(points)])
        points *= 0.2 + 0.6 * torch.rand(count, 1, 3, generator=random)
        found = {"points": torch.cat([points, torch.rand(count, data.points, data.channels - 3, generator=random)], 2)}
        if isinstance(self.network, Predictor):
            typical = self.network.size_scale.mean[0].exp() if self.network.size_scale else 1
            found["size"] = typical * (0.5 + torch.rand(count, generator=random))
            known = torch.tensor([label for label, own in enumerate(self.network.parts or [[0]]) if own])
            found["category"] = known[torch.arange(count) % len(known)]
        return tuple(found[name].float() if name != "category" else found[name] for name in self.inputs)


def exported(network: Encoder | Predictor, file: Path) -> Exported:
    """Export a network in float32, for any number of clouds of `data.points` points."""
    if lacking := [name for name in ("onnx", "onnxscript", "onnxruntime") if not find_spec(name)]:
        raise InputError(f"Exporting needs {', '.join(lacking)}. Install them with: pip install {' '.join(lacking)}")
    if file.suffix.lower() != ".onnx":
        raise InputError(f"--out {file} is not allowed. Give a file that ends in .onnx.")
    if file.is_dir() or (file.exists() and file.stat().st_size and _ONNX.name.encode() not in file.read_bytes()):
        raise InputError(f"{file} exists and is not an earlier export, so it is not replaced. Choose another --out.")
    graph = _Graph(copy.deepcopy(network).to("cpu", torch.float32)).eval().requires_grad_(False)
    model = _recorded(graph)
    model.producer_name, model.producer_version = _PRODUCER, __version__
    for key, value in _ONNX.stamp(_metadata(network)).items():
        model.metadata_props.add(key=key, value=value if isinstance(value, str) else json.dumps(value))
    content = model.SerializeToString()
    difference = _checked(content, graph)
    file.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(file, content)

    def shapes_of(values: Any) -> dict[str, list[int | str]]:
        return {each.name: [size.dim_value or "batch" for size in each.type.tensor_type.shape.dim] for each in values}

    return Exported(
        file=file, inputs=shapes_of(model.graph.input), outputs=shapes_of(model.graph.output), difference=difference
    )


def _recorded(graph: _Graph) -> Any:
    batch, names = torch.export.Dim("batch"), {"input_names": graph.inputs, "output_names": graph.outputs}
    example, sizes = graph.example(_RECORDED_BATCH), tuple({0: batch} for _ in graph.inputs)
    try:
        with _quietly():
            program = torch.onnx.export(graph, example, dynamic_shapes=sizes, dynamo=True, verbose=False, **names)  # type: ignore[arg-type]
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:300]
        raise RunError(f"torch cannot export this network: {cause}") from error
    assert program is not None
    model = program.model_proto
    for each in (*model.graph.node, *model.graph.value_info, *model.graph.input, *model.graph.output, model.graph):
        del each.metadata_props[:]  # stack traces, with the paths of this machine
    return model


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of optional libraries and of its own plans."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


def _metadata(network: Encoder | Predictor) -> dict[str, Any]:
    encoder = network.encoder if isinstance(network, Predictor) else network
    treatment = {key: value for key, value in encoder.preparation._asdict().items() if key != "given_up"}
    if not isinstance(network, Predictor):
        return {"task": "embedding", "treatment": treatment}
    names = {} if network.value_scale else {"classes": network.classes}
    return {"task": network.config.task, "treatment": treatment, **names} | (
        {"parts": network.parts} if network.parts else {}
    )


def _checked(content: bytes, graph: _Graph) -> float:
    """Run the file on other clouds and batch sizes than it was recorded with. Return its largest difference."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    theirs, ours = [], []
    for inputs in map(graph.example, _CHECKED_BATCHES):
        theirs.append(session.run(None, {name: own.numpy() for name, own in zip(graph.inputs, inputs, strict=True)})[0])
        ours.append(graph(*inputs)[0].numpy())
    found, wanted = np.concatenate(theirs), np.concatenate(ours)
    errors = np.abs(found - wanted) if found.shape == wanted.shape else np.array(np.inf)
    if not errors.mean() <= _TOLERANCE * np.abs(wanted - wanted.mean(0)).mean() + 1e-5 * np.median(np.abs(wanted)):
        raise RunError(
            f"ONNX Runtime's answers differ from torch's by up to {errors.max():.3g}, so nothing was written. "
            "A plug-in's code may branch on its inputs, or leave torch."
        )
    return float(errors.max())
