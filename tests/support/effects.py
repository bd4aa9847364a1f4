"""Each key's effect in a finished grid, with its interval: python -m tests.support.effects NAME STORAGE

In a whole grid, every value of a key meets all values of the others, so a difference of means is that key's effect.
The noise is what effects of single keys and of pairs leave unexplained.
"""

import sys
from itertools import combinations

import numpy as np
import pandas
from scipy import stats

import sweeps

if __name__ == "__main__":
    result = sweeps.load(sys.argv[1], storage=sys.argv[2])
    table = pandas.DataFrame([trial.params for trial in result.trials])
    scores = 100 * np.array([trial.metrics[result.metric] for trial in result.trials])

    def unexplained(groups):
        design = np.hstack([pandas.get_dummies(table.groupby(list(keys)).ngroup()) for keys in groups]).astype(float)
        solution, _, rank, _ = np.linalg.lstsq(design, scores)
        return np.square(scores - design @ solution).sum(), len(scores) - rank

    pairs = list(combinations(table, 2))
    squares, freedom = unexplained(pairs)
    noise, untrained = (squares / freedom) ** 0.5, 100 * result.baseline.metrics[result.metric]
    print(f"mean {scores.mean():.1f}, from {scores.min():.1f} to {scores.max():.1f}, untrained {untrained:.1f}")
    print(f"noise {noise:.2f} on {freedom} degrees of freedom")
    for key in table:
        for first, second in combinations(table[key].unique(), 2):
            a, b = (scores[table[key] == value] for value in (first, second))
            interval = stats.t.ppf(0.975, freedom) * noise * (1 / len(a) + 1 / len(b)) ** 0.5
            print(f"{key}: {second} against {first}: {b.mean() - a.mean():+.2f} ±{interval:.2f}")
    for pair in pairs:
        more, left = unexplained([other for other in pairs if other != pair])
        chance = stats.f.sf((more - squares) / (left - freedom) / noise**2, left - freedom, freedom)
        if chance < 0.05 / len(pairs):
            print(f"{' and '.join(pair)} interact, p={chance:.2g}:")
            print(table.assign(score=scores).pivot_table("score", *pair).round(1))
