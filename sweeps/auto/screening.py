"""The second step of `auto`: settling by untrained probes what needs no training."""

import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

import numpy as np

from graphter.bench import costs
from graphter.config.settings import Tree
from graphter.config.tree import Config, as_probed, resolved_config
from graphter.data.dataset import LABELLED, Dataset
from graphter.models.files import load_model
from graphter.probes.fitting import validation_answers
from graphter.runs.probing import run_probe
from graphter.runtime.reporter import Reporter
from sweeps.analysis.findings import points as in_points
from sweeps.auto.draft import Draft
from sweeps.config.spec import METRICS
from sweeps.trial.timing import Hardware, threads
from sweeps.uncertainty import estimate

SHARE = 0.1  # of the time, at most
_SHAPES, _SHAPES_PER_CLASS = 500, 12  # from each of train and val
_QUICK_PROBE = {"probe.kind": "linear", "probe.c": 0.1, "probe.folds": 3}
_FEWEST_PROBES = 2
_DEAREST_PROBE = 0.2  # of the time: no choice may make the survivor's probe cost more


def _other_points(draft: Draft, data: Dataset) -> Iterator[Tree]:
    if draft.is_free("probe.points") and draft.is_free("survivor.probe.points"):
        points = as_probed(draft.last_config()).data.points
        fewest = min(draft.config().data.points, points)
        yield from (
            {"survivor.probe.points": each} for each in (2 * points, points // 2) if fewest <= each <= data.most_points
        )


def _other_k(draft: Draft, data: Dataset) -> Iterator[Tree]:
    if draft.is_free("model.k"):
        k, points = draft.config().model.k, min(draft.spec().values_of("data.points"))
        yield from ({"model.k": each} for each in (k // 2, 2 * k) if 2 <= each <= int(points))


# Each yields the other values of one choice. They are settled in this order, each with the winners before it.
QUESTIONS: list[Callable[[Draft, Dataset], Iterator[Tree]]] = [_other_points, _other_k]


def screen(draft: Draft, data: Dataset, hardware: Hardware, usable_seconds: float, reporter: Reporter) -> Draft:
    """Change a choice only for a value that leads it by more than the noise, on the same shapes."""
    if not any(True for question in QUESTIONS for _ in question(draft, data)):
        return draft
    ends, limit = time.monotonic() + SHARE * usable_seconds, max(_SHAPES, _SHAPES_PER_CLASS * len(data.classes))
    few = Dataset(data.config.model_copy(update={"limit": min(limit, data.config.limit or limit)}), reporter)
    search = draft.asked.search
    imbalanced = draft.config().task == "classification" and data.is_imbalanced
    measure = ((search and search.metric) or METRICS[draft.config().task][imbalanced]).removeprefix("val/")

    def config_of(each: Draft) -> Config:
        changes = _QUICK_PROBE | {"data.limit": few.config.limit}
        return hardware.config(as_probed(resolved_config(each.last_config().model_dump(), changes)))

    @cache
    def scores_of(config: Config) -> list[float]:
        own = few.with_points(config.data.points)
        with tempfile.TemporaryDirectory(prefix="graphter-screening-") as folder:
            probed = run_probe(None, config, own, Path(folder), Reporter(), folds=config.probe.folds or 1)
            return validation_answers(load_model(probed.model), own, Path(folder), Reporter()).shape_scores(measure)

    skipped = draft.because("Screening", "skipped, since untrained probes would take too much of the budget")
    with threads(hardware.most_threads):
        first = config_of(draft)
        per_point = costs.probe_cost(first, few, 1, first.probe.folds or 1).seconds / first.data.points
        if time.monotonic() + _FEWEST_PROBES * per_point * first.data.points > ends:
            return skipped
        tried, changed, began = [], [], time.monotonic()
        scores_of(first)
        per_point = min(per_point, (time.monotonic() - began) / first.data.points)
        on_all_shapes = per_point * sum(data.sizes.values()) / len(few.labels(LABELLED))
        most_points = max(first.data.points, _DEAREST_PROBE * usable_seconds / on_all_shapes)
        for question in QUESTIONS:
            held, leads = scores_of(config_of(draft)), []
            for change in (changes := list(question(draft, data))):
                config = config_of(draft.choosing(change))
                if config.data.points <= most_points and time.monotonic() + per_point * config.data.points < ends:
                    leads.append((estimate(np.subtract([scores_of(config)], [held]), len(changes)), change))
                    tried.append(f"{_named(change)} {in_points(*leads[-1][0])}")
            if better := [(lead.mean, place) for place, (lead, _) in enumerate(leads) if lead.verdict == "better"]:
                changed.append(leads[max(better)[1]][1])
                draft = draft.choosing(changed[-1])
    if not tried:
        return skipped
    outcome = f"Took {' and '.join(map(_named, changed))}" if changed else "None led by more than the noise"
    shapes = len(few.labels(LABELLED))
    return draft.because("Screening", f"untrained, on {shapes:,} shapes, in points: {', '.join(tried)}. {outcome}")


def _named(change: Tree) -> str:
    return " ".join(f"{key.removeprefix('survivor.')}={value}" for key, value in change.items())
