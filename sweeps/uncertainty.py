"""Intervals for a mean over seeds and shapes, which are two separate sources of luck."""

import statistics
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

Verdict = Literal["better", "worse", "cannot be told apart"]


class Estimate(NamedTuple):
    mean: float
    interval: float  # the half-width

    @property
    def verdict(self) -> Verdict:
        """For an estimate of a difference."""
        if abs(self.mean) <= self.interval:
            return "cannot be told apart"
        return "better" if self.mean > 0 else "worse"


def over_seeds(scores: Sequence[float]) -> Estimate:
    """The mean of two or more, with Student's 95% interval."""
    seeds = len(scores)
    return Estimate(statistics.fmean(scores), float(stdtrit(seeds - 1, 0.975)) * statistics.stdev(scores) / seeds**0.5)


def estimate(scores: ArrayLike, comparisons: int = 1) -> Estimate:
    """From a score for each seed and shape (seeds, shapes): the mean over all seeds and shapes there could be.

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
    return Estimate(float(table.mean()), float(stdtrit(freedom, 1 - 0.025 / comparisons) * variance**0.5))
