"""Intervals for a mean over seeds and shapes, which are two separate sources of luck."""

import statistics
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

Verdict = Literal["better", "worse", "cannot be told apart"]


class Estimate(NamedTuple):
    """A mean with its 95% interval."""

    mean: float
    interval: float  # the half-width

    @property
    def verdict(self) -> Verdict:
        """What an estimate of a difference says about its sign."""
        if abs(self.mean) <= self.interval:
            return "cannot be told apart"
        return "better" if self.mean > 0 else "worse"


def over_seeds(scores: Sequence[float]) -> Estimate:
    """Return the mean of two or more scores, with Student's 95% interval."""
    seeds = len(scores)
    return Estimate(statistics.fmean(scores), _student(seeds - 1, 0.975) * statistics.stdev(scores) / seeds**0.5)


def estimate(scores: ArrayLike, comparisons: int = 1) -> Estimate:
    """Estimate the mean over all seeds and shapes that there could be, from a table of scores (seeds, shapes).

    Seeds and shapes are crossed random effects, with Satterthwaite's degrees of freedom. The interval is a 95% one,
    widened by Bonferroni's rule if this is the most striking of several `comparisons`. With one seed it covers the
    shapes alone.
    """
    table = np.asarray(scores, np.float64)
    seeds, shapes = table.shape
    if shapes < 2:
        return Estimate(float(table.mean()), 1.0)
    if seeds == 1:
        table, seeds = np.tile(table, (2, 1)), 2  # seeds that agree add no variance
    rest = table - table.mean(0) - table.mean(1, keepdims=True) + table.mean()
    noise = np.square(rest).sum() / ((seeds - 1) * (shapes - 1) * seeds * shapes)
    # Each of these two holds `noise`, which is counted once. Neither can truly be below it.
    of_seeds, of_shapes = (max(noise, table.mean(axis).var(ddof=1) / table.shape[1 - axis]) for axis in (1, 0))
    variance = of_seeds + of_shapes - noise
    if variance == 0:
        return Estimate(float(table.mean()), min(1.0, 3 / shapes))  # the rule of three: no shape differed
    freedom = variance**2 / (of_seeds**2 / (seeds - 1) + of_shapes**2 / (shapes - 1))
    return Estimate(float(table.mean()), float(_student(freedom, 1 - 0.025 / comparisons) * variance**0.5))


def _student(freedom: float, quantile: float) -> float:
    from scipy.special import stdtrit  # SciPy would slow down every `status`

    return float(stdtrit(freedom, quantile))
