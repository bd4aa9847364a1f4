"""How well early scores, and scores that need no labels, foretell the order in which a grid's trials end."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.stats import rankdata

from sweeps.records import Sweep
from sweeps.replay.grid import Recorded

_RESAMPLES = 2000


@dataclass(frozen=True, kw_only=True)
class Signal:
    """A score's rank correlation with the final test score, and the ends of its 95% interval."""

    signal: str
    correlation: float
    low: float
    high: float
    kept: float  # the share of the best quarter on test that is in the signal's better half


def compare_signals(sweep: Sweep, grid: list[Recorded]) -> list[Signal]:
    """Correlate each signal with test, since scores on the same validation shapes would share their luck."""
    metric, final = sweep.spec.metric, np.array([each.test.mean() for each in grid])
    signals = {
        f"validation after epoch {epoch}": [each.trial.scores[place].metrics[metric] for each in grid]
        for place, epoch in enumerate(sweep.probe_epochs)
    }
    ended = [each.trial.metrics for each in grid]
    signals |= {
        "RankMe": [each.rankme for each in grid],
        "a low pretext loss": [-metrics["loss"] for metrics in ended],
    }
    if all("guess_loss" in metrics for metrics in ended):
        signals["a low loss/guess"] = [-metrics["loss"] / metrics["guess_loss"] for metrics in ended]
    top = final >= np.quantile(final, 0.75)
    return [
        Signal(signal=name, **rank_correlation(values, final), kept=float(np.mean((values >= np.median(values))[top])))
        for name, values in signals.items()
    ]


def rank_correlation(first: ArrayLike, second: ArrayLike) -> dict[str, float]:
    """Return Spearman's correlation and its 95% bootstrap interval. Values that are all equal correlate with none."""
    pairs = np.array([first, second], np.float64)
    count = pairs.shape[1]
    low, high = np.quantile(
        _spearman(pairs[:, np.random.default_rng(0).integers(count, size=(_RESAMPLES, count))]), [0.025, 0.975]
    )
    return {"correlation": float(_spearman(pairs)), "low": float(low), "high": float(high)}


def _spearman(pairs: NDArray[np.float64]) -> NDArray[np.float64]:
    first, second = rankdata(pairs, axis=-1) - (pairs.shape[-1] + 1) / 2
    spread = np.sqrt(np.square(first).sum(-1) * np.square(second).sum(-1))
    return (first * second).sum(-1) / np.where(spread > 0, spread, 1)
