"""The decisions of a sweep, which are all functions of its records."""

import os

import pytest

from graphter import InputError
from sweeps.execution.placement import place
from sweeps.execution.retries import Setbacks
from sweeps.records import Sweep
from sweeps.search import scheduler
from sweeps.search.pruners import probe_epochs, should_prune
from sweeps.search.samplers import propose
from tests.sweeps.helpers import FIVE_DIMENSIONS, begin, make_spec, trial


def searched(spec, score=lambda params: 0.5, trials=()):
    trials = list(trials)
    while (params := propose(spec, trials)) is not None:
        trials.append(trial(len(trials), [score(params)], params=params))
    return trials


def test_an_extended_search_is_the_longer_search(tmp_path):
    short, long = (make_spec(tmp_path, FIVE_DIMENSIONS, trials=count) for count in (5, 14))
    whole = searched(long)
    assert searched(long, trials=searched(short)) == whole
    assert len({str(each.params) for each in whole}) == 14
    assert searched(make_spec(tmp_path, FIVE_DIMENSIONS, ["seed=1"], trials=14)) != whole


def test_tpe_learns_where_the_good_settings_are(tmp_path):
    def score(params):
        return (params["transform.kind"] == "shear") - abs(params["transform.rate"] - 0.7)

    late = {
        sampler: searched(make_spec(tmp_path, FIVE_DIMENSIONS, trials=40, sampler=sampler), score)[20:]
        for sampler in ("tpe", "random")
    }
    mean = {sampler: sum(score(each.params) for each in trials) / 20 for sampler, trials in late.items()}
    assert mean["tpe"] > mean["random"] + 0.25


@pytest.mark.parametrize("sampler", ["tpe", "random", "grid"])
def test_no_experiment_is_run_twice(tmp_path, sampler):
    written = {"transform.sampling": ["global", "local"], "transform.rate": [0.5, 0.501, 1], "model.k": [2, 3, 4]}
    assert len(searched(make_spec(tmp_path, written, trials=50, sampler=sampler))) == 9


def test_every_kind_of_record_informs_the_sampler(tmp_path):
    spec = make_spec(tmp_path, {**FIVE_DIMENSIONS, "pretrain.lr": {"low": 1e-4, "high": 0.1, "log": True}}, trials=30)
    trials = []
    for number, state in enumerate(["complete", "pruned", "failed", "running"] * 7):
        params = propose(spec, trials)
        assert 1e-4 <= spec.config(params).pretrain.lr <= 0.1
        trials.append(trial(number, [] if state == "failed" else [0.5], state, params))


@pytest.mark.parametrize(
    ("epochs", "shapes", "expected"),
    [(512, 9000, [64, 128, 256, 512]), (3, 4000, [1, 2, 3]), (8, 1400, [3, 4, 8]), (8, 80, [8]), (1, 9000, [1])],
)
def test_rungs_wait_for_the_grace_steps(tmp_path, epochs, shapes, expected):
    spec = make_spec(tmp_path, FIVE_DIMENSIONS, [f"pretrain.epochs={epochs}"])
    assert probe_epochs(spec, shapes) == expected
    assert probe_epochs(make_spec(tmp_path, FIVE_DIMENSIONS, pruner="none"), shapes) == [2]


def test_rungs_may_be_placed_and_without_a_pruner_they_only_score(tmp_path):
    def epochs(*changes):
        return probe_epochs(make_spec(tmp_path, FIVE_DIMENSIONS, ["pretrain.epochs=10", *changes]), 1000)

    assert epochs("search.rungs=[0.7,0.1,0.99]") == [4, 7, 10]
    assert epochs("search.rungs=[0.7,0.1]", "search.pruner=none") == [1, 7, 10]
    assert epochs("search.rungs=0.6") == [6, 10] and epochs("search.rungs=[]") == [10]
    with pytest.raises(InputError, match=r"search.rungs.*=2 is not allowed.*less than 1"):
        epochs("search.rungs=[2,4]")


def test_pruning_needs_four_scores_and_a_worse_half():
    others = [trial(0, [0.5, 0.9]), trial(1, [0.6], "pruned"), trial(2, [0.7], "running")]
    assert should_prune(trial(3, [0.54]), others, "val/accuracy")
    assert not should_prune(trial(3, [0.61]), others, "val/accuracy")
    assert not should_prune(trial(3, [0.1]), [*others[:2], trial(3, [0.1])], "val/accuracy")
    assert not should_prune(trial(3, [0.9, 0.1]), others, "val/accuracy")


def test_a_pruned_trial_never_outranks_a_finished_one(tmp_path):
    sweep = begin(tmp_path, make_spec(tmp_path, FIVE_DIMENSIONS))
    trials = [trial(0, [0.99], "pruned"), trial(1, [1], "failed"), trial(2, [0.9, 0.2]), trial(3, [0.1, 0.3])]
    assert [each.number for each in sweep.ranked(trials)] == [3, 2, 0, 1]
    assert sweep.best(trials[:2]) is None


def test_the_agenda(tmp_path):
    sweep = begin(tmp_path, make_spec(tmp_path, {"model.k": [2, 3]}, sampler="grid"))
    unfinished = sweep.write(trial(0, [0.5], "running", {"model.k": 2}))
    assert scheduler.next_trial(sweep) == unfinished
    second = scheduler.next_trial(sweep, [unfinished.key])
    assert (second.number, second.params) == (1, {"model.k": 3})
    sweep.write(trial(1, [0.5, 0.6], params=second.params))
    assert scheduler.next_trial(sweep, [unfinished.key]) is None  # the winner is still open
    sweep.write(unfinished.finished("failed", "broken"))
    baseline = scheduler.next_trial(sweep)
    assert (baseline.number, baseline.params) == (None, {"model.k": 3})
    sweep.write(baseline.finished("complete"))
    assert scheduler.next_trial(sweep) is None
    scheduler.reopen_failed(sweep)
    assert scheduler.next_trial(sweep) == unfinished


def test_out_of_time_a_sweep_finishes_what_it_began(tmp_path):
    sweep = begin(tmp_path, make_spec(tmp_path, FIVE_DIMENSIONS))
    first = sweep.write(scheduler.next_trial(sweep, in_time=False))
    assert scheduler.next_trial(sweep, in_time=False) == first
    assert scheduler.next_trial(sweep, [first.key], in_time=False) is None
    sweep.write(trial(0, [0.5, 0.6], params=first.params))
    assert scheduler.next_trial(sweep, in_time=False).title == "untrained baseline"


@pytest.mark.parametrize(("written", "seconds"), [("90", 90), ("1.5H", 5400), ("1h 30m", 5400), ("2 days", 172_800)])
def test_time_budgets_as_people_write_them(tmp_path, written, seconds):
    assert make_spec(tmp_path, FIVE_DIMENSIONS, time_budget=written).search.time_budget == seconds


@pytest.mark.parametrize("written", ["1:30", "0", "-5", "soon", "1h30", "5ms", "3 months"])
def test_unclear_time_budgets(tmp_path, written):
    with pytest.raises(InputError, match=r"search\.time_budget"):
        make_spec(tmp_path, FIVE_DIMENSIONS, time_budget=written)


def test_only_setbacks_without_progress_or_a_dead_node_are_hopeless(tmp_path):
    sweep = begin(tmp_path, make_spec(tmp_path, FIVE_DIMENSIONS))
    setbacks, running = Setbacks(sweep), sweep.write(trial(0, [], "running"))
    assert not any(setbacks.is_hopeless(running, dead_nodes) for dead_nodes in range(10))
    (state := sweep.folder(running) / "state.pt").touch()
    for moment in range(10):
        os.utime(state, (moment, moment))
        assert not setbacks.is_hopeless(running, 9)
    assert [setbacks.is_hopeless(running, 9) for _ in range(2)] == [False, True]


def test_a_finished_record_is_read_once(tmp_path):
    sweep = begin(tmp_path, make_spec(tmp_path, FIVE_DIMENSIONS))
    written = [sweep.write(trial(0, [0.5, 0.6])), sweep.write(trial(1, [], "running"))]
    (sweep.path / "trials/.DS_Store").touch()
    assert sweep.trials() == written
    (sweep.folder(written[0]) / "trial.json").write_text("not read again")
    finished = Sweep.open(sweep.path).write(trial(1, [0.5, 0.7]))
    assert sweep.trials() == [written[0], finished]


def test_a_sweep_continues_only_with_comparable_settings(tmp_path):
    first = begin(tmp_path, make_spec(tmp_path, FIVE_DIMENSIONS, trials=2))
    assert Sweep.open(first.path) == first
    extended = begin(tmp_path, make_spec(tmp_path, FIVE_DIMENSIONS, ["resources.workers=2"], trials=9))
    assert (extended.id, Sweep.find(tmp_path, None).spec.trial_limit) == (first.id, 9)
    for change, message in [("seed=1", "seed was 0, now 1"), ("search.space.model.k.high=9", "was 8, now 9")]:
        with pytest.raises(InputError, match=message):
            begin(tmp_path, make_spec(tmp_path, FIVE_DIMENSIONS, [change]))
    with pytest.raises(InputError, match="the data is not the same"):
        begin(tmp_path, first.spec, data="other")
    with pytest.raises(InputError, match="It has: tiny"):
        Sweep.find(tmp_path, "other")


GPU_NODES = [{"CPU": 4}, {"CPU": 32, "GPU": 4}, {"CPU": 32, "GPU": 4}]


@pytest.mark.parametrize(
    ("overrides", "nodes", "left", "expected"),
    [
        ([], [{"CPU": 2}], 12, (1, 0, 2, True)),
        ([], [{"CPU": 16}], 3, (5, 0, 3, True)),
        (["resources.workers=2"], [{"CPU": 2}], 12, (1, 0, 1, True)),
        (["resources.workers=3"], [{"CPU": 2}], 12, (1, 0, 1, False)),
        ([], GPU_NODES, 64, (8, 1, 8, True)),
        (["resources.workers=2"], GPU_NODES, 64, (8, 1, 4, True)),
        (["resources.gpus_per_worker=0.25"], GPU_NODES, 64, (2, 0.25, 32, True)),
        (["device=cpu", "resources.concurrent_trials=2"], GPU_NODES, 64, (32, 0, 2, True)),
        (["device=cuda"], [{"CPU": 8}], 1, (1, 1, 1, False)),
    ],
)
def test_resources_fill_the_cluster(tmp_path, overrides, nodes, left, expected):
    placement = place(make_spec(tmp_path, FIVE_DIMENSIONS, ["device=auto", *overrides]), nodes, left)
    assert (placement.cpus, placement.gpus, placement.concurrent_trials, placement.fits) == expected
