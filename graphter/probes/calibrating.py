"""What a fitted model learns last, from held-out shapes: how sure it may be, and which shapes are familiar."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from graphter.data.dataset import LABELLED, Dataset
from graphter.data.splits import stratified
from graphter.data.streaming import chosen
from graphter.evaluation.calibration import temperature_for
from graphter.evaluation.features import in_batches
from graphter.evaluation.scoring import Outputs
from graphter.models.familiarity import MAX_REFERENCES, Familiarity
from graphter.models.predictor import FittedShapes, Predictor
from graphter.runtime import workers
from graphter.runtime.reporter import Reporter
from graphter.transforms.augmentation import Augmentation

_ENOUGH_SHAPES = 200  # with fewer for validation, the training shapes also stand in for new ones, one at a time


def calibrate(
    model: Predictor,
    data: Dataset,
    split: str,
    held_out: Outputs,
    reporter: Reporter,
    embedded: Callable[[Tensor], Tensor] | None = None,
) -> None:
    """Give `model` its temperature, its sense of the familiar, and its memory of the shapes that it has seen.

    Args:
        split: What the model was fitted on. `held_out` is for the validation shapes if that is `train`, and
            otherwise out of fold for the split itself.
        embedded: Gives the embeddings of the split's labelled shapes by their places among those, if they are at hand.
    """
    config, shapes = model.config, data.load(split)
    usable = data.labelled(config.probe.label_fraction, config.seed, split)
    places = torch.from_numpy(stratified(shapes.labels[usable].numpy(), MAX_REFERENCES))
    rows, augmentation = usable[places], Augmentation.of(config, data.up)
    clouds = chosen(shapes.points, rows)

    def embed(indices: Tensor) -> Tensor:
        if embedded:
            return embedded(places[indices])
        posed = augmentation.each(clouds[indices], indices, config.seed, "reference")
        return model.embeddings_of(model.encode(posed.to(model.device)))

    references = in_batches(embed, clouds, model.device, reporter, "remembering")

    def measured() -> tuple[float, Familiarity]:
        familiarity = Familiarity.remembering(references, clouds[:], data.fewest_points(split))
        familiarity = familiarity._replace(log_radii=shapes.radii[rows].log() if model.uses_size else None)
        # The labelled shapes are those of train, then those of val.
        queries, embeddings = np.arange(len(held_out.embeddings)), held_out.embeddings
        radii = held_out.answers.shapes.radii
        if split != LABELLED:
            queries += len(shapes.labels)
            if len(queries) < _ENOUGH_SHAPES:
                queries, embeddings = np.append(queries, rows), torch.cat([embeddings, references.cpu()])
                radii = torch.cat([radii, shapes.radii[rows]])
        firsts = data.originals(LABELLED) if data.source.details else np.arange(len(data.labels(LABELLED)))
        is_itself = torch.from_numpy(firsts[queries, None] == firsts[rows.numpy()])
        distances = familiarity.distances(embeddings).masked_fill(is_itself, torch.inf)
        logits, labels = held_out.logits, held_out.answers.shapes.labels
        temperature = 1.0 if logits is None or model.value_scale else temperature_for(logits, labels, model.balanced)
        return temperature, familiarity.limited_by(distances, radii)

    model.temperature, model.familiarity = workers.from_leader(measured)
    if data.source.details:  # a set that is used as stored has no signatures at hand, and is easy to find again
        model.fitted_shapes = FittedShapes(torch.from_numpy(data.signatures(LABELLED)).float(), data.targets(LABELLED))
