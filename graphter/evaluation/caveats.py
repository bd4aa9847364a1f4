"""What a reader of a score has to know about the shapes behind it."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence

from torch import Tensor

from graphter.config.tree import Config
from graphter.data.dataset import LABELLED, Dataset
from graphter.evaluation.balance import weighs_classes
from graphter.models.predictor import Predictor, is_fitted_at_once


def unscored_classes(names: Sequence[str], learnt: Iterable[int], scored: Tensor) -> list[str]:
    """Return the classes that a model has `learnt`, and of which the `scored` labels hold none."""
    return [names[label] for label in sorted(set(learnt) - set(scored.unique().tolist()))]


def unscored_by_split(data: Dataset, cross_validates: bool, test: bool) -> dict[str, list[str]]:
    """Return the unscored classes of a probe on `data`, for each split that has any."""
    splits = [*([] if cross_validates else ["val"]), *(["test"] if test else [])]
    learnt = data.labels(LABELLED).unique().tolist()
    return {split: names for split in splits if (names := unscored_classes(data.classes, learnt, data.labels(split)))}


def notes_on(
    unscored: Mapping[str, Sequence[str]], copies: Mapping[str, int], balanced: bool = False
) -> dict[str, str]:
    """Sentences by their labels, from the unscored classes and the copies that were left out of each split."""
    notes = {}
    if balanced:
        notes["Weights"] = "every class has the same weight, however rare, so judge by class_accuracy"
    if unscored:
        named = (
            f"no {split} shape is of {textwrap.shorten(', '.join(names), 400)}" for split, names in unscored.items()
        )
        notes["Unscored"] = f"{'; '.join(named)}. Means over classes leave those out"
    if copies:
        counts = " and ".join(f"{count:,} {split}" for split, count in copies.items())
        notes["Copies"] = f"{counts} shapes are not scored, because they are copies of ones that the model learns from"
    return notes


def notes_on_model(model: Predictor) -> dict[str, str]:
    """Say what a fitted model expects of new shapes, and how it answers, in sentences by their labels."""
    notes = {}
    if model.uses_size:
        notes["Size"] = "the model uses each shape's size, so give it new shapes in the same units"
    if model.value_scale and model.value_scale.logarithmic:
        notes["Scale"] = "the head predicts the number's logarithm, which did better on held-out shapes"
    return notes


def notes_on_probe(
    config: Config, data: Dataset, folds: int, test: bool
) -> tuple[dict[str, list[str]], dict[str, int], dict[str, str]]:
    """Return a probe's unscored classes and left-out copies, by split, and the sentences that tell of them."""
    unscored = unscored_by_split(data, folds > 1 and is_fitted_at_once(config), test)
    copies = {split: count for split, count in data.copies.items() if test or split != "test"}
    return unscored, copies, notes_on(unscored, copies, weighs_classes(config, data))
