"""Which searched keys have an effect that chance would not explain.

Keys enter a regression one at a time, the clearest first. One is admitted only if shuffled scores rarely give any key
so clear an effect, which allows for the number of keys and needs no normal noise.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import orth
from scipy.special import betainc

from sweeps.config.space import Dimension, Params, Space

FALSE_ALARMS = 0.03  # the share of sweeps without any effect in which a key is named
_SHUFFLES, _TINY = 2000, 1e-9

Matrix = NDArray[np.float64]


def keys_that_matter(space: Space, scored: list[tuple[Params, float]]) -> dict[str, float]:
    """Return the keys whose effect stands out, clearest first, with the share of the scores' variance it explains."""
    scores = _without_outliers(np.array([score for _, score in scored]))
    shapes = [(key, each) for key in space for each in _shapes(space[key], [params.get(key) for params, _ in scored])]
    known, random, found = np.ones((len(scores), 1)), np.random.default_rng(0), dict[str, float]()
    while True:
        span = orth(known)
        left = _beyond(span, scores[:, None])
        bases = [(key, _basis(_beyond(span, shape))) for key, shape in shapes if key not in found]
        bases = [(key, basis) for key, basis in bases if 0 < basis.shape[1] < len(scores) - span.shape[1] - 1]
        if not bases or np.abs(left).max() < _TINY:
            return found
        tried = _beyond(span, np.hstack([left, random.permuted(left.repeat(_SHUFFLES, 1), axis=0)]))
        chances = np.array([_chance(basis, tried, len(scores) - span.shape[1]) for _, basis in bases])
        if np.mean(chances.min(0) <= chances[:, 0].min() * (1 + 1e-6) + 1e-300) > FALSE_ALARMS:
            return found
        key, basis = bases[chances[:, 0].argmin()]
        found[key], known = (
            float(np.square(basis.T @ left).sum() / scores.var() / len(scores)),
            np.hstack([span, basis]),
        )


def _without_outliers(scores: Matrix) -> Matrix:
    """Pull in the scores of trials that went badly wrong, which would hide every other effect."""
    low, high = np.quantile(scores, [0.25, 0.75])
    return scores.clip(low - 2 * (high - low), high + 2 * (high - low)) if high > low else scores


def _shapes(dimension: Dimension, values: list[object]) -> Iterator[Matrix]:
    """Yield the forms that a key's effect may take, as columns: a level for each value or for one, a line, a parabola.

    They are 0 for the trials that the key does not apply to.
    """
    applies = np.array([value is not None for value in values])
    if not applies.any():
        return

    def centred(columns: Matrix) -> Matrix:
        whole = np.zeros((len(values), columns.shape[1]))
        whole[applies] = columns - columns.mean(0)
        return whole

    given = [value for value in values if value is not None]
    if isinstance(dimension, list):
        yield (levels := centred(np.array([[value == choice for choice in dimension] for value in given], float)))
        yield from levels.T[..., None] if len(dimension) > 2 else ()
        if len(dimension) < 3 or not all(type(choice) in (int, float) for choice in dimension):
            return
        line = np.searchsorted(np.sort(np.array(dimension, float)), np.array(given, float)).astype(float)
    else:
        line = np.log(np.array(given, float)) if dimension.log else np.array(given, float)
    line = (line - line.mean()) / (line.std() or 1)
    yield centred(line[:, None])
    yield centred(np.stack([line, line**2], 1))


def _beyond(span: Matrix, columns: Matrix) -> Matrix:
    return columns - span @ (span.T @ columns)


def _basis(columns: Matrix) -> Matrix:
    vectors, sizes, _ = np.linalg.svd(columns, full_matrices=False)
    return vectors[:, sizes > _TINY]


def _chance(basis: Matrix, residuals: Matrix, freedom: int) -> Matrix:
    """Return the F-test's p-value for each column of `residuals`."""
    explained = np.square(basis.T @ residuals).sum(0) / np.square(residuals).sum(0).clip(_TINY**2)
    return betainc((freedom - basis.shape[1]) / 2, basis.shape[1] / 2, (1 - explained).clip(0, 1).round(12))
