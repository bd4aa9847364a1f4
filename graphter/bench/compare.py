"""`graphter bench`: which forms are timed, and the ratios between them."""

from importlib.util import find_spec
from typing import Any, NamedTuple

import torch

from graphter.bench.timing import COMPILED, DATA, DENSE, FLOOR, OURS, PEER, Case, Figures, measure
from graphter.config.members import plugins_in
from graphter.config.tree import ConfigLike, load_config, resolved_config
from graphter.data.dataset import Dataset
from graphter.errors import InputError
from graphter.ops import backend_name
from graphter.runtime import workers
from graphter.runtime.reporter import Reporter

_SMALL_STEP = {"model.width": 0.25, "data.points": 256, "pretrain.batch_size": 32}


class _Ratio(NamedTuple):
    name: str
    above: Case
    below: Case
    figure: str = "seconds"


def benchmark(
    config: ConfigLike = None,
    *,
    threads: int = 1,
    repeats: int = 3,
    compiled: bool = False,
    peer: bool = False,
    everything: bool = False,
    reporter: Reporter | None = None,
) -> dict[str, Any]:
    """Time a pretraining step against the dense form of EdgeConv, as `graphter bench` does.

    Each form runs in a new process, so a script must call this under `if __name__ == "__main__"`.

    Args:
        config: Changes to the paper's step with a batch of 4.
        compiled: Also time the dense form under `torch.compile`.
        peer: Also time PyTorch Geometric's EdgeConv.
        everything: Also give the ratios of steps that each differ from this one in one respect.

    Returns:
        The figures that docs/formats.md lists for `bench`.
    """
    config, reporter = load_config({"pretrain.batch_size": 4, "model.decoder": "paper"}, config), reporter or Reporter()
    if peer and not find_spec("torch_geometric"):
        raise InputError("--peer needs PyTorch Geometric. Install it with: pip install torch_geometric")
    device = workers.pick_device(config.device)
    ours = Case(OURS, config, threads, repeats, tuple(plugins_in(config).values()))
    names = [DENSE, *[COMPILED] * compiled, *[PEER] * peer, OURS, FLOOR]
    ratios = _ratios(ours) if everything else []
    if everything:
        Dataset(config.data)  # bad data must not wait for the slow forms
    cases = [ours._replace(form=name) for name in names]
    cases = list(dict.fromkeys([*cases, *(case for ratio in ratios for case in (ratio.above, ratio.below))]))
    figures: dict[Case, Figures] = {}
    for case in cases:
        reporter.progress("timing", len(figures), len(cases))
        figures[case] = measure(case)

    forms = {name: figures[ours._replace(form=name)] for name in names}
    result = {
        "step": {
            "batch": config.pretrain.batch_size,
            "points": config.data.points,
            "k": config.model.k,
            "width": config.model.width,
            "precision": config.precision,
            "threads": threads,
            "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
            "backend": backend_name(device),
        },
        "forms": {name: form for name, form in forms.items() if name != FLOOR},
        "floor": forms[FLOOR],
        "speedup": forms[DENSE]["seconds"] / forms[OURS]["seconds"],
        "memory_ratio": forms[DENSE]["extra_bytes"] / max(1, forms[OURS]["extra_bytes"]),
        "floor_ratio": forms[OURS]["seconds"] / forms[FLOOR]["seconds"],
    }
    return result | ({"ratios": [_describe(ratio, figures) for ratio in ratios]} if everything else {})


def _ratios(ours: Case) -> list[_Ratio]:
    def changed(changes: dict[str, Any]) -> Case:
        return ours._replace(config=resolved_config(ours.config.model_dump(), changes))

    k, points = ours.config.model.k, ours.config.data.points
    parts = changed({"task": "segmentation", "data.points": 2 * points})
    embed, small = ours._replace(embeds=True), changed({**_SMALL_STEP, "data.points": min(points, 256)})
    large = changed({"data.points": 10 * points})
    return [
        _Ratio(f"{ours.threads} thread(s) ÷ {2 * ours.threads}", ours, ours._replace(threads=2 * ours.threads)),
        _Ratio(f"k={2 * k} ÷ k={k}", changed({"model.k": 2 * k}), ours),
        _Ratio("loading and transforming data ÷ the step", ours._replace(form=DATA), ours),
        _Ratio("a small step ÷ its floor", small, small._replace(form=FLOOR)),
        _Ratio("embed: dense ÷ ours", embed._replace(form=DENSE), embed),
        _Ratio("segmentation: dense ÷ ours", parts._replace(form=DENSE), parts),
        _Ratio("segmentation, memory: dense ÷ ours", parts._replace(form=DENSE), parts, "extra_bytes"),
        _Ratio(f"memory: {10 * points:,} points ÷ {points:,}", large, ours, "extra_bytes"),
    ]


def _describe(ratio: _Ratio, figures: dict[Case, Figures]) -> dict[str, Any]:
    above, below = (figures[case][ratio.figure] for case in (ratio.above, ratio.below))
    return {"name": ratio.name, "figure": ratio.figure, "above": above, "below": below, "ratio": above / (below or 1)}
