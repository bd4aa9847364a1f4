"""What is settled before a head is built: whether it gets the size, and whether it predicts a logarithm.

Both are put to a ridge regression on the embeddings of some labelled shapes, each held out in its turn. That has a
closed form, so it takes a moment whatever the probe.
"""

import warnings
from itertools import product

import torch
from torch import Tensor
from torch.nn import functional

from graphter.config.tree import Config
from graphter.data.dataset import Dataset, Split
from graphter.data.splits import inner_folds, stratified
from graphter.errors import InputError
from graphter.evaluation.balance import shape_weights, weighs_classes
from graphter.evaluation.embeddings import embedded
from graphter.models.encoder import Encoder
from graphter.models.scales import SizeScale, ValueScale, log_sizes
from graphter.probes.logistic import standardisation
from graphter.runtime import workers
from graphter.runtime.reporter import Reporter

SHAPES = 1000
_FOLDS, _PENALTIES = 10, (0.01, 0.1, 1.0)
_STANDARD_ERRORS, _WORTHWHILE = 1.65, 0.02  # by which the loss must fall, and by what share
_SIGNIFICANCE = 0.001


def check_size(config: Config, data: Dataset) -> None:
    if config.data.size is True and not data.has_sizes:
        raise InputError(f"{data.config.source} is stored without its shapes' sizes. Leave out data.size=true.")


def scales_for(
    encoder: Encoder, data: Dataset, split: str, reporter: Reporter
) -> tuple[SizeScale | None, ValueScale | None]:
    """Return the scales of the sizes and of the numbers, as far as a head that is fitted on `split` has those."""
    config = encoder.config
    asks = config.data.size == "auto" and data.has_sizes and config.task != "segmentation"
    if not (asks or config.data.size is True or config.task == "regression"):
        return None, None
    usable, whole = data.labelled(config.probe.label_fraction, config.seed, split), data.load(split)
    rows = usable[stratified(whole.labels[usable].numpy(), SHAPES)]
    shapes, values = whole.subset(rows), None if whole.values is None else whole.values[usable]
    sizes = log_sizes(shapes.points[:], shapes.radii, data.up)
    uses_size, logarithmic = config.data.size is True, False
    may_take_logarithms = values is not None and bool((values > 0).all())
    if asks or may_take_logarithms:
        embeddings = embedded(encoder, shapes.points, reporter, "embedding train").cpu()
        folds = torch.from_numpy(inner_folds(shapes.labels.numpy(), _FOLDS, data.originals(split)[rows.numpy()]))
        trial = _Trial(embeddings, shapes, folds, weighs_classes(config, data), may_take_logarithms)
        uses_size, logarithmic = workers.from_leader(lambda: trial.outcome(sizes, asks, uses_size))
    return SizeScale.of(sizes) if uses_size else None, None if values is None else ValueScale.of(values, logarithmic)


class _Trial:
    """Held-out losses of ridge regressions on the same embeddings, with and without sizes beside them."""

    def __init__(self, embeddings: Tensor, shapes: Split, folds: Tensor, balanced: bool, logarithms: bool) -> None:
        mean, deviation = standardisation(embeddings, 0)
        self._kernel = _kernel((embeddings - mean) / deviation) + 1  # the 1 is for the intercept
        self._shapes, self._folds, self._weights = shapes, folds, shape_weights(shapes.labels, balanced)
        self._scales = [False, True] if logarithms else [False]

    def outcome(self, sizes: Tensor, asks: bool, uses_size: bool) -> tuple[bool, bool]:
        """Return whether to use the size, and whether to predict the logarithm."""
        if len(self._folds.unique()) < 2:
            return uses_size, False
        if not asks:
            return uses_size, self._best(sizes if uses_size else None)[1]
        (with_size, logarithmic), without = self._best(sizes), self._best(None)
        # Proportions alone may help too. They would be no reason to depend on the files' units.
        proportions = self._best(sizes - self._shapes.radii.log()[:, None])
        # With few labels no gain stands out from the noise, and yet it may be plain that size follows the label.
        margin = 0 if _radius_follows_label(self._shapes) else _STANDARD_ERRORS
        if all(_is_lower(with_size, losses, margin) for losses, _ in (without, proportions)):
            return True, logarithmic
        return False, without[1]

    def _best(self, sizes: Tensor | None) -> tuple[Tensor, bool]:
        """Return each shape's loss under the best penalty and scale, and whether that is logarithmic."""
        kernel = self._kernel if sizes is None else self._kernel + _kernel(SizeScale.of(sizes)(sizes))
        inverses = [
            torch.cholesky_inverse(torch.linalg.cholesky(kernel + each * torch.eye(len(kernel)))) for each in _PENALTIES
        ]
        found = [(self._losses(inverse, scale), scale) for inverse, scale in product(inverses, self._scales)]
        return min(found, key=lambda each: each[0].mean().item())

    def _losses(self, inverse: Tensor, logarithmic: bool) -> Tensor:
        values, labels = self._shapes.values, self._shapes.labels.unique(return_inverse=True)[1]
        scale = None if values is None else ValueScale.of(values, logarithmic)
        targets = scale.standardised(values)[:, None] if scale and values is not None else functional.one_hot(labels)
        errors = inverse @ targets.double()
        for held in (self._folds == fold for fold in self._folds.unique()):
            errors[held] = torch.linalg.solve(inverse[held][:, held], errors[held])
        if scale and values is not None:
            return (scale.restored(targets - errors)[:, 0] - values).abs()
        return errors.square().sum(1) * self._weights


def _kernel(standardised: Tensor) -> Tensor:
    return standardised.double() @ standardised.double().T / standardised.shape[1]


def _radius_follows_label(shapes: Split) -> bool:
    from scipy.stats import f_oneway, pearsonr

    radii = shapes.radii.double().log()
    with warnings.catch_warnings(action="ignore"):  # about constant inputs, which give NaN
        if shapes.values is not None:
            return bool(pearsonr(radii, shapes.values).pvalue < _SIGNIFICANCE)
        groups = [radii[shapes.labels == label].numpy() for label in shapes.labels.unique()]
        return len(groups) > 1 and bool(f_oneway(*groups).pvalue < _SIGNIFICANCE)


def _is_lower(losses: Tensor, others: Tensor, standard_errors: float) -> bool:
    gains = others - losses
    return bool(gains.mean() > max(standard_errors * gains.std() / len(gains) ** 0.5, _WORTHWHILE * others.mean()))
