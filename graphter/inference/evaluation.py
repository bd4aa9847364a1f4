"""`graphter evaluate`: a finished model's metrics on any labelled source."""

from typing import Any

import torch

from graphter import settings, workers
from graphter.config import Config, changed_config
from graphter.data.dataset import ALL, Dataset
from graphter.data.sources import match_scaling
from graphter.errors import InputError
from graphter.evaluation.scoring import score
from graphter.models.predictor import Predictor
from graphter.reporter import Reporter
from graphter.settings import Tree


def settings_for(model: Predictor, source: str, changes: Tree) -> Config:
    """The model's own, so that shapes are prepared as its data was. No shape is left out unless `changes` says so."""
    preprocessing = model.encoder.preparation
    own = {"data": {"limit": None, "resample": preprocessing.resample}}
    config = changed_config(model.config, settings.merged(settings.merged(own, changes), {"data": {"source": source}}))
    if rewritten := settings.differences(model.config.model_dump(), config.model_dump(), ("data", "device")):
        raise InputError(f"`evaluate` cannot change the model: {rewritten}. Leave that setting out.")
    return config


def evaluate(model: Predictor, config: Config, split: str | None, reporter: Reporter) -> dict[str, Any]:
    """By default on test, unless the source is new to the model and states no test split: then on all of it."""
    data, source = Dataset(config.data, reporter), config.data.source
    if not data.classes:
        raise InputError(f"{source} has no labels. Give data.labels=FILE, or put each class in a folder of its own.")
    is_own = data.fingerprint == model.fitted_on or source == model.config.data.source
    if split is None:
        split = "test" if is_own or ("test" in data.sizes and not data.source.test_is_drawn) else ALL
    match_scaling(data.source, source, model.encoder.preparation)
    shapes = data.load(split)
    shapes = shapes._replace(labels=_in_the_models_numbers(model, data, shapes.labels))
    if model.parts is not None:
        if shapes.parts is None:
            raise InputError(f"The model labels parts, and {source} has no part labels. Use `graphter predict`.")
        for label in shapes.labels.unique().tolist():
            if not set(shapes.parts[shapes.labels == label].unique().tolist()) & set(model.parts[label]):
                name, own = model.classes[label], model.parts[label]
                raise InputError(f"{source} numbers the parts of {name} differently. The model's ids are {own}.")
    metrics = score(model.to(workers.pick_device(config.device)), shapes, "test" if split == ALL else split, reporter)
    return {"split": split, "shapes": len(shapes.labels), "metrics": metrics, "seen": is_own and split != "test"}


def _in_the_models_numbers(model: Predictor, data: Dataset, labels: torch.Tensor) -> torch.Tensor:
    """Classes are matched by name. A model whose classes have only numbers takes an HDF5 set by its numbers."""
    if model.classes == [str(label) for label in range(len(data.classes))] and not data.source.details:
        return labels
    known = [name for label, name in enumerate(model.classes) if model.parts is None or model.parts[label]]
    numbers = {spelling: model.classes.index(name) for name in known for spelling in (name.casefold(), name)}
    table = torch.tensor([numbers.get(name, numbers.get(name.casefold(), -1)) for name in data.classes])
    if unknown := [data.classes[label] for label in labels.unique() if table[label] < 0]:
        raise InputError(
            f"{data.config.source} has classes that the model does not know: {', '.join(unknown[:10])}. "
            f"Leave them out, or rename them. It knows {', '.join(known[:50])}."
        )
    return table[labels]
