"""A whole selection among equal settings. `python -m tests.support.simulation` prints how often it errs."""

import math
from collections import Counter

import numpy as np
from scipy.special import ndtr

from sweeps.uncertainty import estimate

SETTINGS, TOP, SEEDS, SHAPES = 16, 3, 3, 1000
# A shape is classified rightly when the sum of a skill and of normal terms with these spreads is above zero.
SKILL, OF_SHAPE, OF_SHAPE_FOR_SETTING, OF_SHAPE_FOR_SEED = 1.5, 1.5, 0.4, 0.7


def simulate(sweeps, of_seed, gain=0.0):
    random, counts = np.random.default_rng(0), Counter()
    truth = ndtr(SKILL / math.hypot(OF_SHAPE, OF_SHAPE_FOR_SETTING, OF_SHAPE_FOR_SEED, of_seed))

    def settings_on_new_shapes(count):
        return SKILL + random.normal(0, OF_SHAPE, SHAPES) + random.normal(0, OF_SHAPE_FOR_SETTING, (count, SHAPES))

    def trained(setting, seeds):
        luck = random.normal(0, of_seed, (seeds, 1)) + random.normal(0, OF_SHAPE_FOR_SEED, (seeds, SHAPES))
        return (setting + luck > 0).astype(float)

    for _ in range(sweeps):
        searched = sorted(settings_on_new_shapes(SETTINGS), key=lambda setting: -trained(setting, 1).mean())
        finalists = sorted((trained(setting, SEEDS) for setting in searched[:TOP]), key=lambda runs: -runs.mean())
        ours, theirs = settings_on_new_shapes(2)
        winner, untrained = trained(ours, SEEDS), trained(theirs - gain, SEEDS)
        counts["the test interval covers the truth"] += abs(estimate(winner).mean - truth) <= estimate(winner).interval
        for other, difference, pairs in [
            ("runner-up", finalists[0] - finalists[1], math.comb(TOP, 2)),
            ("last finalist", finalists[0] - finalists[-1], math.comb(TOP, 2)),
            ("untrained encoder", winner - untrained, 1),
        ]:
            counts[f"the winner differs from an equal {other}"] += (
                estimate(difference, pairs).verdict != "cannot be told apart"
            )
    return {event: float(count / sweeps) for event, count in counts.items()}


if __name__ == "__main__":
    for spread in (0.0, 0.06, 0.15):
        print(f"seeds' spread {spread}:", simulate(4000, spread))
