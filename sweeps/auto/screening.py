"""The second step of `auto`: settling by untrained probes what needs no training."""

import math
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from graphter.bench import costs
from graphter.bench.timing import threads
from graphter.clouds.alignment import turns_of
from graphter.config.features import COLOR, NORMAL, as_text
from graphter.config.settings import Tree
from graphter.config.tree import Config, as_probed, resolved_config
from graphter.data.dataset import LABELLED, Dataset
from graphter.errors import InputError
from graphter.models.files import load_model
from graphter.probes.fitting import validation_answers
from graphter.runs.probing import run_probe
from graphter.runtime.reporter import Reporter
from sweeps.analysis.findings import points as in_points
from sweeps.auto import sizing
from sweeps.auto.draft import Draft
from sweeps.config.spec import METRICS
from sweeps.trial.timing import Hardware
from sweeps.uncertainty import estimate

COARSE_SHARE, SHARE = 0.1, 0.1  # of the time, at most
_SHAPES, _SHAPES_PER_CLASS = 500, 12  # from each of train and val
_QUICK_PROBE = {"probe.kind": "linear", "probe.c": 0.1, "probe.folds": 3}
_FEATURES = (COLOR, "intensity", NORMAL)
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


def _with_feature(name: str, draft: Draft, data: Dataset) -> Iterator[Tree]:
    if draft.is_free("data.features") and data.source.offers(name):
        yield {"data.features": as_text((*draft.config().data.features, name))}


def _other_alignment(draft: Draft, data: Dataset) -> Iterator[Tree]:
    if draft.is_free("data.align") and draft.is_free("data.augment"):
        yield from ({"data.align": each} for each in ("pca", "upright"))


Question = Callable[[Draft, Dataset], Iterator[Tree]]
# Each yields the other values of one choice. They are settled in this order, each with the winners before it.
# The first make so much difference that pretraining's small clouds show it.
COARSE_QUESTIONS: list[Question] = [_other_alignment, *(partial(_with_feature, name) for name in _FEATURES)]
QUESTIONS: list[Question] = [_other_points, _other_k]


class _Probes:
    """Untrained probes on a few shapes, as long as there is time for them."""

    def __init__(self, draft: Draft, data: Dataset, hardware: Hardware, seconds: float, reporter: Reporter) -> None:
        self.ends, self._hardware, self._reporter = time.monotonic() + seconds, hardware, reporter
        limit = max(_SHAPES, _SHAPES_PER_CLASS * len(data.classes))
        self.few = Dataset(data.config.model_copy(update={"limit": min(limit, data.config.limit or limit)}), reporter)
        search, task = draft.asked.search, draft.config().task
        imbalanced = task == "classification" and data.is_imbalanced
        self._measure = ((search and search.metric) or METRICS[task][imbalanced]).removeprefix("val/")
        self._scores: dict[Config, list[float]] = {}
        first = self.config_of(draft, coarse=False)
        self.per_point = costs.probe_cost(first, self.few, 1, first.probe.folds or 1).seconds / _load(first)

    def config_of(self, draft: Draft, coarse: bool) -> Config:
        changes = _QUICK_PROBE | {"data.limit": self.few.config.limit}
        if coarse:
            changes |= {"probe.points": None, "data.turns": "half", "model.width": min(0.5, draft.config().model.width)}
        return self._hardware.config(as_probed(resolved_config(draft.last_config().model_dump(), changes)))

    def have_time_for(self, *configs: Config) -> bool:
        return (
            time.monotonic() + self.per_point * sum(_load(each) for each in configs if each not in self._scores)
            < self.ends
        )

    def scores_of(self, config: Config) -> list[float]:
        """Return each shape's score."""
        if config not in self._scores:
            began, own = time.monotonic(), Dataset(config.data, self._reporter)
            with tempfile.TemporaryDirectory(prefix="graphter-screening-") as folder:
                probed = run_probe(None, config, own, Path(folder), Reporter(), folds=config.probe.folds or 1)
                found = validation_answers(load_model(probed.model), own, Path(folder), Reporter())
            self._scores[config] = found.shape_scores(self._measure)
            self.per_point = min(self.per_point, (time.monotonic() - began) / _load(config))
        return self._scores[config]


def _load(config: Config) -> int:
    """Count the points that the encoder is given for each shape."""
    turns = turns_of(config.data.align, "z", config.data.turns == "quarter")
    return config.data.points * (1 if config.task == "segmentation" else len(turns))


def screen(draft: Draft, data: Dataset, hardware: Hardware, usable_seconds: float, reporter: Reporter) -> Draft:
    """Change a choice only for a value that leads it by more than the noise, on the same shapes."""
    if not any(True for question in (*COARSE_QUESTIONS, *QUESTIONS) for _ in question(draft, data)):
        return draft
    tried, changed = list[str](), list[Tree]()

    def settled(draft: Draft, question: Question, coarse: bool) -> Draft:
        changes, held, leads = list(question(draft, data)), probes.config_of(draft, coarse), []
        configs = [probes.config_of(draft.choosing(change), coarse) for change in changes]
        if not any(probes.have_time_for(held, config) for config in configs):
            return draft
        theirs = probes.scores_of(held)
        on_all_shapes = probes.per_point * sum(data.sizes.values()) / shapes
        most = math.inf if coarse else max(_load(held), _DEAREST_PROBE * usable_seconds / on_all_shapes)
        for change, config in zip(changes, configs, strict=True):
            if _load(config) <= most and probes.have_time_for(config) and _can_be_read(config, held):
                leads.append((estimate(np.subtract([probes.scores_of(config)], [theirs]), len(changes)), change))
                tried.append(f"{_named(change)} {in_points(*leads[-1][0])}")
        if not (better := [(lead.mean, place) for place, (lead, _) in enumerate(leads) if lead.verdict == "better"]):
            return draft
        changed.append(leads[max(better)[1]][1])
        return draft.choosing(changed[-1])

    with threads(hardware.most_threads):
        probes = _Probes(draft, data, hardware, COARSE_SHARE * usable_seconds, reporter)
        shapes = len(probes.few.labels(LABELLED))
        for question in COARSE_QUESTIONS:
            draft = settled(draft, question, coarse=True)
        if changed:  # an aligned shape costs its probe more
            draft = sizing.with_probe(draft, data, hardware, usable_seconds)[0]
        probes.ends = time.monotonic() + SHARE * usable_seconds
        for question in QUESTIONS:
            draft = settled(draft, question, coarse=False)
    if not tried:
        return draft.because("Screening", "skipped, since untrained probes would take too much of the budget")
    outcome = f"Took {' and '.join(map(_named, changed))}" if changed else "None led by more than the noise"
    return draft.because("Screening", f"untrained, on {shapes:,} shapes, in points: {', '.join(tried)}. {outcome}")


def _can_be_read(config: Config, held: Config) -> bool:
    """Tell whether all shapes have a new attribute, the unlabelled ones too."""
    with suppress(InputError):
        return config.data.features == held.data.features or Dataset(config.data).pretraining_shapes > 0
    return False


def _named(change: Tree) -> str:
    return " ".join(f"{key.removeprefix('survivor.')}={value}" for key, value in change.items())
