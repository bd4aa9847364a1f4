"""Pausing and promoting, on simulated workers and in real runs."""

import heapq
from collections import Counter
from random import Random

import pytest

import graphter
from graphter.config import settings
from graphter.io.history import read_history
from sweeps.analysis.ranking import best_trial
from sweeps.analysis.summary import summarise
from sweeps.config.loading import load_spec
from sweeps.records import Score, Sweep
from sweeps.search import halving, scheduler
from tests.support.helpers import TINY, assert_same_weights
from tests.support.sweeps import FIVE_DIMENSIONS, begin, make_spec, run_here, trial

RUNGS = [1, 2, 4, 8]
K = {"model.k": [2, 3, 4, 5, 6, 7]}


def simulate(sweep, workers, random):
    """Return each piece of training as (trial, first epoch, last epoch), and the share of time spent waiting."""
    quality, ends, legs, now, waited = {}, [], [], 0, 0
    while True:
        while len(ends) < workers and (run := scheduler.next_run(sweep, [key for _, key in ends])) and run.pretrains:
            first = max(0, sweep.write(run).reached)
            legs.append((run.number, first, last := sweep.next_epoch(run)))
            heapq.heappush(ends, (now + (last - first) * random.uniform(0.8, 1.2), run.key))
        if not ends:
            return legs, waited / (now * workers)
        idle, (end, key) = workers - len(ends), heapq.heappop(ends)
        waited, now, run = waited + idle * (end - now), end, sweep.read(key)
        accuracy = quality.setdefault(key, random.random()) + random.gauss(0, 0.05)
        score = Score(epoch=sweep.next_epoch(run), metrics={"val/accuracy": accuracy}, time=now)
        run = run.model_copy(update={"scores": (*run.scores, score)})
        sweep.write(run.finished(scheduler.next_state(sweep.spec, run, RUNGS[-1], sweep.trials)))


@pytest.mark.parametrize(("seed", "workers"), [(0, 1), (1, 2), (2, 2), (3, 4)])
def test_no_epoch_is_trained_twice_and_workers_hardly_wait(tmp_path, seed, workers):
    sweep = begin(tmp_path, make_spec(tmp_path, FIVE_DIMENSIONS, trials=24, sampler="random"), RUNGS)
    legs, waited = simulate(sweep, workers, Random(seed))
    epochs = Counter((number, epoch) for number, first, last in legs for epoch in range(first, last))
    assert set(epochs.values()) == {1} and len(epochs) < 0.55 * 24 * 8
    assert waited < 0.1
    trials = sweep.trials()
    assert len(trials) == 24 and {each.state for each in trials} == {"paused", "complete"}
    assert not list(halving.promotions(sweep.spec, trials))
    for rung in RUNGS[:-1]:
        there = [each for each in trials if each.score_at(rung)]
        assert max(there, key=lambda each: each.score_at(rung).metrics["val/accuracy"]).reached > rung


def test_a_free_worker_promotes_from_the_highest_rung_before_it_starts_a_trial(tmp_path):
    sweep = begin(tmp_path, make_spec(tmp_path, K, sampler="grid"), [1, 2, 3])

    def pause(number, *accuracies):
        sweep.write(trial(number, accuracies, "paused", {"model.k": 2 + number}))
        following = scheduler.next_run(sweep)
        return following.number, following.state

    assert pause(0, 0.5) == (1, "running")
    assert pause(1, 0.6) == (1, "running")
    assert pause(1, 0.6, 0.7) == (2, "running")
    sweep.write(trial(3, [0.9], "paused", {"model.k": 5}))
    assert pause(2, 0.8, 0.65) == (1, "running")


def test_a_search_that_is_too_short_for_promotions_still_takes_its_leaders_to_the_end(tmp_path):
    spec = make_spec(tmp_path, FIVE_DIMENSIONS, ["finalists.top=2"], trials=3, sampler="random")
    simulate(sweep := begin(tmp_path, spec.model_copy(update={"finalists": None}), RUNGS), 1, Random(0))
    assert sorted(each.state for each in sweep.trials()) == ["complete", "paused", "paused"]
    assert scheduler.next_run(begin(tmp_path, spec, RUNGS)).key.startswith("trials/")


def test_the_default_keeps_up_with_the_leader_however_it_scores(tmp_path):
    sweep = begin(tmp_path, make_spec(tmp_path, K, ["survivor.default.model.k=6"], sampler="grid"), [1, 2, 3])
    assert scheduler.next_run(sweep).params == {"model.k": 6}
    sweep.write(trial(0, [0.1], "paused", {"model.k": 6}))
    leader = sweep.write(trial(1, [0.9], "running", {"model.k": 2}))
    assert scheduler.next_run(sweep, [leader.key]).number == 0


def test_halving_is_the_default_where_runs_can_be_trained_on(tmp_path):
    assert make_spec(tmp_path, K).search.pruner == "halving"
    assert make_spec(tmp_path, K, ["pretrain.schedule=cosine"]).search.pruner == "asha"


def test_a_promoted_trial_is_the_plain_run_and_more_trials_take_paused_ones_further(tmp_path):
    def run(trials):
        spec = make_spec(tmp_path, K, ["pretrain.epochs=4", "precision=float64"], trials=trials, grace_steps=0)
        return run_here(spec, tmp_path / "tiny")

    sweep = run(2)
    best = best_trial(sweep.trials(), sweep.spec.metric)
    graphter.pretrain({**TINY, **best.params, "pretrain.epochs": 4, "precision": "float64"}, tmp_path / "plain")
    assert_same_weights(tmp_path / "plain/state.pt", sweep.folder(best) / "state.pt")
    assert len(sweep.starts(best)) == 3 and not list(sweep.path.rglob("state.previous.pt"))
    before = {each.key: read_history(sweep.folder(each)) for each in sweep.trials()}
    assert {each.state for each in summarise(run(6)).trials} == {"paused", "complete"}
    assert all(read_history(sweep.path / key)[: len(rows)] == rows for key, rows in before.items())


def test_a_pruned_trial_gives_up_its_checkpoint_and_its_record_can_still_be_made_anew(tmp_path):
    sweep = run_here(make_spec(tmp_path, K, pruner="asha", sampler="grid", grace_steps=0), tmp_path / "tiny")
    trials = sweep.trials()
    assert [(sweep.folder(each) / "state.pt").exists() for each in trials] == [
        each.state != "pruned" for each in trials
    ]
    pruned = next(each for each in trials if each.state == "pruned")
    assert graphter.load_encoder(sweep.encoder_file(pruned)).pretraining.epochs == 1
    (sweep.folder(pruned) / "trial.json").write_text("{")
    again = Sweep.open(sweep.path).trials()[pruned.number]
    assert (again.state, again.metrics) == ("pruned", pruned.metrics)


@pytest.mark.parametrize(
    ("changes", "k"),
    [([], 6), (["model.k=9"], None), (["search.space.model.k.low=8"], 8), (["search.space.model.k=[3,7,20]"], 7)],
)
def test_a_preset_s_default_follows_changes_to_its_space(changes, k):
    default = load_spec("modelnet40-cpu", settings.read_overrides(changes)).default
    assert (default.get("model.k"), default["transform.rate"], default["transform.kind"]) == (k, 1, "shear")
