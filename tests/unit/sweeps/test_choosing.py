"""What helps a person to choose: the keys that matter, the front of costs, and the time left."""

import numpy as np
import pytest

from graphter.io.history import write_history
from sweeps.analysis.costs import front
from sweeps.analysis.importance import keys_that_matter
from sweeps.api import load
from sweeps.config.space import Range
from sweeps.records.claim import claimed
from tests.support.planted import rate_of_success
from tests.support.sweeps import FIVE_DIMENSIONS, begin, make_spec, trial


@pytest.mark.parametrize("effect", ["one of two values", "one of three values", "a slope", "a peak"])
def test_a_planted_effect_comes_first(effect):
    assert rate_of_success(effect, 1000 if effect == "one of three values" else 100) >= 0.9


@pytest.mark.parametrize("noise", ["normal", "skewed"])
def test_without_an_effect_no_key_is_named(noise):
    assert rate_of_success("none", 500, noise) >= 0.95


def test_conditional_keys_equal_scores_and_two_effects():
    space, random = {"a": [0, 1], "b": Range(low=0.01, high=1.0, log=True), "c": ["x"]}, np.random.default_rng(0)
    drawn = [{"a": n % 2, "c": "x"} | ({"b": 10 ** random.uniform(-2, 0)} if n % 2 else {}) for n in range(40)]
    assert keys_that_matter(space, [(params, 0.5) for params in drawn]) == {}
    found = keys_that_matter(space, [(each, 5 * each["a"] + np.log10(each.get("b", 0.1))) for each in drawn])
    assert list(found) == ["a", "b"] and sum(found.values()) == pytest.approx(1)


def test_the_front_is_what_nothing_beats_on_both_counts():
    points = dict(enumerate(map(tuple, np.random.default_rng(0).integers(0, 12, (40, 2)).tolist())))
    beaten = {a for a in points.values() for b in points.values() if b != a and b[0] <= a[0] and b[1] >= a[1]}
    assert [points[number] for number in front(points)] == sorted(set(points.values()) - beaten)


def test_status_says_what_runs_and_for_how_long(tmp_path):
    sweep = begin(tmp_path, make_spec(tmp_path, FIVE_DIMENSIONS, trials=4, pruner="none"), probe_epochs=[2])
    for each, epochs in ((trial(0, [0.5, 0.6]), 2), (trial(1, [], "running"), 1)):
        rows = [{"epoch": epoch + 1, "time": 0, "seconds": 100} for epoch in range(epochs)]
        write_history(sweep.folder(sweep.write(each)), rows)
    assert load(storage=tmp_path).time.left is None
    with claimed(sweep.path, ""):
        result = load(storage=tmp_path)
    assert [vars(run) for run in result.running] == [{"title": "trial 1", "epochs": 1, "last_epoch": 2}]
    assert result.time.left == pytest.approx(500, abs=10)
