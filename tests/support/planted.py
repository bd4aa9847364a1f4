"""How often the report names the right key: python -m tests.support.planted"""

import numpy as np

from sweeps.analysis.importance import keys_that_matter
from sweeps.config.space import Range

SPACE = {
    "kind": ["translation", "rotation", "shear"],
    "sampling": ["global", "local"],
    "isotropic": [True, False],
    "rate": Range(low=0.1, high=1.0),
    "k": Range(low=5, high=40),
}
# In units of the noise's standard deviation: the gap between values, or for a range the effect's own deviation.
EFFECTS = {
    "none": (None, lambda params: 0),
    "one of two values": ("sampling", lambda params: 3 * (params["sampling"] == "local")),
    "one of three values": ("kind", lambda params: 3 * (params["kind"] == "shear")),
    "a slope": ("rate", lambda params: 3 * params["rate"] / 0.26),
    "a peak": ("k", lambda params: -3 * ((params["k"] - 22.5) / 10.4) ** 2 / 0.89),
    "a slope, from end to end": ("rate", lambda params: 3 * params["rate"] / 0.9),
}


def rate_of_success(effect, sweeps, noise="normal", trials=16):
    """The share of random sweeps in which the planted key comes first, or in which rightly none is named."""
    (key, size), random, right = EFFECTS[effect], np.random.default_rng(0), 0
    for _ in range(sweeps):
        drawn = [
            {name: own[random.integers(len(own))] for name, own in SPACE.items() if isinstance(own, list)}
            | {"rate": random.uniform(0.1, 1), "k": int(random.integers(5, 41))}
            for _ in range(trials)
        ]
        errors = random.normal(size=trials) if noise == "normal" else -random.lognormal(size=trials).round()
        scored = [(params, 0.8 + 0.01 * (size(params) + error)) for params, error in zip(drawn, errors, strict=True)]
        right += next(iter(keys_that_matter(SPACE, scored)), None) == key
    return right / sweeps


if __name__ == "__main__":
    for each in EFFECTS:
        print(f"{each}: {rate_of_success(each, 1000):.1%}", flush=True)
    print(f"none, with skewed and tied noise: {rate_of_success('none', 1000, 'skewed'):.1%}")
