"""How well early scores, and scores that need no labels, foretell the order in which a grid's trials end."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.stats import rankdata

from sweeps.records import Sweep
from sweeps.replay.grid import Recorded

_RESAMPLES = 2000


def compare_signals(sweep: Sweep, grid: list[Recorded]) -> list[dict[str, Any]]:
    """Against test, because scores on the same validation shapes would also agree by sharing their luck."""
    metric, final = sweep.spec.metric, np.array([each.test.mean() for each in grid])
    signals = {
        f"validation after epoch {epoch}": [each.trial.scores[place].metrics[metric] for each in grid]
        for place, epoch in enumerate(sweep.probe_epochs)
    }
    ended = [each.trial.metrics for each in grid]
    signals |= {
        "RankMe": [each.rankme for each in grid],
        "a low pretext loss": [-metrics["loss"] for metrics in ended],
        "a low loss/guess": [-metrics["loss"] / metrics["guess_loss"] for metrics in ended],
    }
    top = final >= np.quantile(final, 0.75)
    return [
        {"signal": name, **rank_correlation(values, final), "kept": float(np.mean((values >= np.median(values))[top]))}
        for name, values in signals.items()
    ]


def rank_correlation(first: ArrayLike, second: ArrayLike) -> dict[str, float]:
    """Spearman's, with a 95% bootstrap interval over the pairs. Values that are all equal correlate with nothing."""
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
