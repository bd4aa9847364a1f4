"""`graphter evaluate`: a finished model's metrics on any labelled source."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from graphter.clouds.geometry import NO_PART
from graphter.clouds.preprocessing import Preprocessing, Up
from graphter.clouds.signatures import are_among
from graphter.config import settings
from graphter.config.sections import NAMED_SETS, SYNTHETIC, DataConfig
from graphter.config.settings import Tree
from graphter.config.tree import Config, changed_config
from graphter.data.dataset import ALL, LABELLED, Dataset, Split
from graphter.data.folders.listing import note_passed_over
from graphter.data.sources import named
from graphter.data.sources.treated import ONLY_CATEGORY
from graphter.errors import InputError
from graphter.evaluation.caveats import notes_on, unscored_classes
from graphter.evaluation.scoring import Answers, Outputs, outputs
from graphter.inference.results import Evaluation
from graphter.models.predictor import FittedShapes, Predictor
from graphter.runtime.reporter import Reporter

_KEYS = ("labels", "file_column", "label_column", "split_column", "limit", "points", "resample", "up")


def settings_for(model: Predictor, source: str, changes: Tree, split: str | None) -> Config:
    """Return the model's own settings for `source`, with `changes`. No shape is left out unless they say so.

    Raises InputError for a change that would have no effect on the scores.
    """
    own = {"data": {"limit": None, "resample": model.encoder.preparation.resample, "up": None}}
    config, unchanged = (
        changed_config(model.config, settings.merged(settings.merged(own, each), {"data": {"source": source}}))
        for each in (changes, {})
    )
    used = ["device", *(f"data.{key}" for key in _KEYS)]
    used += ["data.part_field", "data.ignore_part"] * bool(model.parts)
    used += ["data.val_fraction"] * (split in ("train", "val"))
    used += ["data.unlabelled"] * bool(config.data.labels and config.data.unlabelled == config.data.source)
    ignored = settings.differences(unchanged.model_dump(), config.model_dump(), tuple(used))
    if not ignored and (other := settings.flat(changes).get("data.source")) not in (
        None,
        model.config.data.source,
        source,
    ):
        ignored = f"data.source={other} is not SOURCE"
    if ignored:
        raise InputError(f"`evaluate` has no use for this setting: {ignored}. Leave it out.")
    return config


def evaluate(
    model: Predictor, config: Config, split: str | None, up: Up | None, out: Path | None, reporter: Reporter
) -> Evaluation:
    """Score the model on a split: by default test, unless the source is new to it and states none. Then on all shapes.

    Shapes that helped to fit or choose the model are left out of a test split. In any other they are counted, and
    the rest are also scored by themselves. With `out`, a page on the mistakes is written there.
    """
    if out:
        from graphter.inference import mistakes_page  # matplotlib would slow down every other command

        mistakes_page.folder_for(out)
    asked = {"points": config.data.points, "resample": config.data.resample, "given_up": up or config.data.up}
    wanted, source = model.encoder.preparation._replace(**asked), config.data.source  # type: ignore[arg-type]
    data = _opened(model, config.data, wanted, reporter)
    if not data.classes and not model.parts:
        raise InputError(f"{source} has no labels. Give data.labels=FILE, or put each class in a folder of its own.")
    is_same = data.fingerprint == model.fitted_on
    if split is None:
        is_own = is_same or source == model.config.data.source
        split = "test" if is_own or ("test" in data.sizes and not data.source.test_is_drawn) else ALL
    shapes = data.load(split)
    if model.parts and shapes.parts is None:
        raise InputError(f"The model labels parts, and {source} has no part labels. Use `graphter predict`.")
    shapes = shapes._replace(labels=_in_the_models_numbers(model, data, shapes.labels))
    _check_parts(model, shapes, source)
    scored, names = outputs(model, shapes, split, reporter, with_embeddings=False), data.names(split) if out else []

    seen = _seen(model, data, split, shapes.targets, is_same)
    copies = data.copies.get(split, 0)
    if split == "test" and seen is not None and seen.any() and not seen.all() and not data.source.standard:
        names = [name for name, is_seen in zip(names, seen, strict=False) if not is_seen]
        scored, copies, seen = _only(scored, ~seen), copies + int(seen.sum()), seen[~seen]
    found = scored.answers
    prefix = "test" if split == ALL else split
    learnt = [label for label in range(len(model.classes)) if model.parts is None or model.parts[label]]
    unscored = unscored_classes(model.classes, learnt, found.shapes.labels)
    is_mixed = seen is not None and seen.any() and not seen.all()
    note_passed_over(data.passed_over())
    result = Evaluation(
        split=split,
        shapes=len(found.chosen),
        metrics=found.metrics(prefix),
        seen=None if seen is None else bool(seen.any()),
        seen_shapes=None if seen is None else int(seen.sum()),
        unseen_metrics=_only(scored, ~seen).answers.metrics(prefix) if seen is not None and is_mixed else None,
        copies=copies,
        unscored=unscored,
        notes=notes_on({prefix: unscored} if unscored else {}, {prefix: copies} if copies else {}),
        passed_over=data.passed_over(),
    )
    if out is None:
        return result
    page, *tables = mistakes_page.write_page(out, result, scored, names, source, _training_data(model), reporter)
    return replace(result, page=page, tables=tables)


def _opened(model: Predictor, config: DataConfig, wanted: Preprocessing, reporter: Reporter) -> Dataset:
    """Open data by the rules that the model was fitted under if it is the model's own, and else by the newest."""
    if config.treatment != (newest := DataConfig().treatment):
        with suppress(InputError):
            data = Dataset(config, reporter, wanted)
            if data.fingerprint == model.fitted_on or config.source == model.config.data.source:
                return data
    return Dataset(config.model_copy(update={"treatment": newest}), reporter, wanted)


def _seen(model: Predictor, data: Dataset, split: str, labels: Tensor, is_same: bool) -> Tensor | None:
    """Tell which shapes helped to fit or choose the model, or None if it has no record and its data is out of reach."""
    if is_same and split != ALL and not model.fitted_shapes:
        return torch.full((len(labels),), split != "test")
    fitted, signatures = model.fitted_shapes or _fitted_shapes_of(model), data.signatures(split)
    if fitted is None or fitted.signatures.shape[1] != signatures.shape[1]:
        return torch.full((len(labels),), split != "test") if is_same else None
    known = fitted.signatures.numpy().astype(np.float64)
    return torch.from_numpy(are_among(signatures, known, labels.numpy(), fitted.labels.numpy()))


def _fitted_shapes_of(model: Predictor) -> FittedShapes | None:
    data = _training_data(model)
    return FittedShapes(torch.from_numpy(data.signatures(LABELLED)), data.targets(LABELLED)) if data else None


def _training_data(model: Predictor) -> Dataset | None:
    """Open the data that a model was fitted on, if that is still on this machine as it was."""
    source = model.config.data.source
    if source == SYNTHETIC or (named.is_downloaded(source) if source in NAMED_SETS else Path(source).exists()):
        with suppress(InputError):
            if (data := Dataset(model.config.data)).fingerprint == model.fitted_on:
                return data
    return None


def _only(found: Outputs, kept: Tensor) -> Outputs:
    model, shapes, chosen = found.answers
    answers = Answers(model, shapes.subset(kept.nonzero()[:, 0]), chosen[kept])
    return Outputs(answers, found.embeddings[kept], None if found.logits is None else found.logits[kept])


def _check_parts(model: Predictor, shapes: Split, source: str) -> None:
    if model.parts is None or shapes.parts is None:
        return
    for label in shapes.labels.unique().tolist():
        given = set(shapes.parts[shapes.labels == label].unique().tolist()) - {NO_PART}
        if given and not given & set(model.parts[label]):
            name, own = model.classes[label], model.parts[label]
            raise InputError(f"{source} numbers the parts of {name} differently. The model's ids are {own}.")


def _in_the_models_numbers(model: Predictor, data: Dataset, labels: torch.Tensor) -> torch.Tensor:
    """Classes are matched by name. A model whose classes have only numbers takes an HDF5 set by its numbers."""
    if model.classes == [str(label) for label in range(len(data.classes))] and (
        data.source.stored_points or not data.source.details
    ):
        return labels
    known = [name for label, name in enumerate(model.classes) if model.parts is None or model.parts[label]]
    if (
        model.parts
        and len(known) == 1 >= len(data.classes)
        and ONLY_CATEGORY in (*known, *(data.classes or [ONLY_CATEGORY]))
    ):
        return torch.full_like(labels, model.classes.index(known[0]))
    if not data.classes:
        raise InputError(f"{data.config.source} does not say which category each shape is. Give data.labels=FILE.")
    numbers = {spelling: model.classes.index(name) for name in known for spelling in (name.casefold(), name)}
    table = torch.tensor([numbers.get(name, numbers.get(name.casefold(), -1)) for name in data.classes])
    if unknown := [data.classes[label] for label in labels.unique() if table[label] < 0]:
        raise InputError(
            f"{data.config.source} has classes that the model does not know: {', '.join(unknown[:10])}. "
            f"Leave them out, or rename them. It knows {', '.join(known[:50])}."
        )
    return table[labels]
