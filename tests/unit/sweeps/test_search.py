"""The decisions of a sweep, which are all functions of its records."""

import os
from types import SimpleNamespace
from typing import get_args

import pytest
from optuna.samplers import TPESampler

import graphter
from graphter import InputError
from sweeps.analysis.ranking import best_trial, ranked
from sweeps.analysis.study import study_of, study_to_ask
from sweeps.analysis.summary import summarise
from sweeps.config import space
from sweeps.config.loading import load_spec
from sweeps.config.sections import Search
from sweeps.execution.placement import place
from sweeps.execution.retries import Retries
from sweeps.records import Sweep, Trial
from sweeps.search import scheduler
from sweeps.search.allowance import Allowance
from sweeps.search.pruners import PRUNERS, probe_epochs
from sweeps.search.samplers import propose
from tests.support.helpers import TINY
from tests.support.sweeps import FIVE_DIMENSIONS, begin, make_spec, run_here, trial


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


@pytest.mark.parametrize("sampler", ["tpe", "gp"])
def test_a_sampler_goes_where_trials_did_well_and_not_where_they_were_pruned(tmp_path, sampler):
    def proposals(good, pruned):
        trials = [trial(0, [0.3], params={"transform.rate": 0.5})]
        for step in range(1, 7):
            trials.append(trial(len(trials), [0.9 - step / 100], params={"transform.rate": good + step / 50}))
            trials.append(trial(len(trials), [0.99], "pruned", {"transform.rate": pruned + step / 50}))
        space = {"transform.rate": {"low": 0.05, "high": 1.0}}
        specs = (
            make_spec(tmp_path, space, [f"seed={n}", "data.points=999"], trials=30, sampler=sampler) for n in range(3)
        )
        return [propose(spec, trials)["transform.rate"] for spec in specs]

    assert max(proposals(good=0.1, pruned=0.8)) < 0.5 < min(proposals(good=0.8, pruned=0.1))


def test_every_kind_of_record_reaches_the_study(tmp_path):
    states = ["complete", "pruned", "failed", "running"]
    trials = [trial(n, [n / 10] * (state != "failed"), state, {"model.k": 2 + n}) for n, state in enumerate(states)]
    study = study_of(make_spec(tmp_path, {"model.k": {"low": 2, "high": 9}}), trials)
    assert [(each.state.name, each.value, each.intermediate_values, each.params) for each in study.trials] == [
        ("COMPLETE", 0.0, {1: 0.0}, {"model.k": 2}),
        ("PRUNED", None, {1: 0.1}, {"model.k": 3}),
        ("FAIL", None, {}, {"model.k": 4}),
        ("RUNNING", None, {1: 0.3}, {"model.k": 5}),
    ]


def test_a_sampler_sees_each_record_as_it_is_now(tmp_path):
    spec = make_spec(tmp_path, {"model.k": {"low": 2, "high": 9}})
    trials = [trial(n, [n / 10], "paused", {"model.k": 2 + n}) for n in range(4)]
    for at in range(4):
        trials[at] = trial(at, [0.1, 0.9], "complete", trials[at].params)
        study_to_ask(spec, trials, TPESampler()).ask()
        assert study_to_ask(spec, trials[1:], TPESampler()).trials == study_of(spec, trials[1:]).trials


CONDITIONAL = {
    "transform.magnitude": {"values": [1, 2], "when": {"transform.kind": "shear"}},
    "transform.kind": ["shear", "rotation"],
    "probe.c": {"low": 1, "high": 2, "step": 1, "when": {"transform.magnitude": 2}},
}


@pytest.mark.parametrize("sampler", ["tpe", "gp", "random", "grid"])
def test_a_key_is_searched_only_when_it_applies(tmp_path, sampler):
    spec = make_spec(tmp_path, CONDITIONAL, trials=20, sampler=sampler)
    trials = searched(spec)
    assert sorted(space.short_setting(each.params) for each in trials) == [
        "kind=rotation",
        "magnitude=1.0 kind=shear",
        "magnitude=2.0 kind=shear c=1.0",
        "magnitude=2.0 kind=shear c=2.0",
    ]
    unset = spec.config({"transform.kind": "rotation"})
    assert (unset.transform.magnitude, unset.probe.c, spec.trial_limit) == (1, 0.03, 4)


def test_conditions_are_stored_and_follow_the_command_line(tmp_path):
    sweep = begin(tmp_path, make_spec(tmp_path, CONDITIONAL))
    assert Sweep.open(sweep.path).spec == sweep.spec
    assert begin(tmp_path, load_spec({"name": "tiny"}, {}, Sweep.specs_in(tmp_path))).spec.search == sweep.spec.search
    assert make_spec(tmp_path, CONDITIONAL, ["transform.kind=shear"]).conditions.keys() == {"probe.c"}
    assert list(make_spec(tmp_path, CONDITIONAL | {"model.k": [3]}, ["transform.kind=rotation"]).space) == ["model.k"]


@pytest.mark.parametrize("sampler", ["random", "grid"])
def test_values_that_cannot_go_together_are_not_tried(tmp_path, sampler):
    spec = make_spec(tmp_path, {"model.k": [20, 4], "data.points": [16, 32]}, sampler=sampler)
    assert {tuple(each.params.values()) for each in searched(spec)} == {(20, 32), (4, 16), (4, 32)}


def test_a_trial_with_searched_sizes_and_probe_is_the_plain_run(tmp_path):
    written = {"data.points": [16, 32], "pretrain.batch_size": [4], "probe.c": [3], "probe.kind": ["linear", "head"]}
    result = summarise(run_here(make_spec(tmp_path, written, sampler="grid", pruner="none"), tmp_path / "tiny"))
    assert [each.state for each in result.trials] == ["complete"] * 4 and result.folds == 1
    for each in result.trials[::3]:
        config = {**TINY, **each.params, "probe.folds": 1}
        pretrained = graphter.pretrain(config, tmp_path / f"{each.number}")
        probed = graphter.probe(pretrained.encoder, config, tmp_path / f"{each.number}-probe")
        assert (each.metrics["loss"], each.metrics["val/accuracy"]) == (pretrained.loss, probed.metrics["val/accuracy"])
    assert result.baseline.params == {key: result.best.params[key] for key in ("data.points", "probe.c", "probe.kind")}


def test_a_given_encoder_can_have_its_probe_searched(tmp_path):
    given = graphter.pretrain(TINY, tmp_path / "given").encoder
    result = summarise(run_here(make_spec(tmp_path, {"probe.c": [1e-6, 1]}, [f"encoder={given}"]), tmp_path / "tiny"))
    for each in result.trials:
        assert each.metrics == graphter.probe(given, each.params, tmp_path / f"{each.number}").metrics


def test_the_scheduler_needs_nothing_but_records(tmp_path):
    trials = [trial(0, [0.5], "running", {"model.k": 2})]
    spec = make_spec(tmp_path, {"model.k": [2, 3]}, sampler="grid")
    records = SimpleNamespace(spec=spec, trials=lambda: trials, next_number=lambda: 1)
    assert scheduler.next_run(records) == trials[0]
    assert scheduler.next_run(records, [trials[0].key]) == Trial(number=1, params={"model.k": 3})


def test_each_pruner_that_a_spec_may_name_exists():
    assert set(get_args(Search.model_fields["pruner"].annotation)) == PRUNERS.keys()


@pytest.mark.parametrize(
    ("epochs", "shapes", "expected"),
    [(512, 9000, [64, 128, 256, 512]), (3, 4000, [1, 2, 3]), (8, 1400, [3, 4, 8]), (8, 80, [8]), (1, 9000, [1])],
)
def test_rungs_wait_for_the_grace_steps(tmp_path, epochs, shapes, expected):
    spec = make_spec(tmp_path, FIVE_DIMENSIONS, [f"pretrain.epochs={epochs}"], pruner="asha")
    assert probe_epochs(spec, shapes) == expected
    assert probe_epochs(make_spec(tmp_path, FIVE_DIMENSIONS, pruner="none"), shapes) == [2]


def test_rungs_may_be_placed_and_without_a_pruner_they_only_score(tmp_path):
    def epochs(*changes):
        return probe_epochs(make_spec(tmp_path, FIVE_DIMENSIONS, ["pretrain.epochs=10", *changes], pruner="asha"), 1000)

    assert epochs("search.rungs=[0.7,0.1,0.99]") == [4, 7, 10]
    assert epochs("search.rungs=[0.7,0.1]", "search.pruner=none") == [1, 7, 10]
    assert epochs("search.rungs=0.6") == [6, 10] and epochs("search.rungs=[]") == [10]
    with pytest.raises(InputError, match=r"search.rungs.*=2 is not allowed.*less than 1"):
        epochs("search.rungs=[2,4]")


def test_pruning_needs_four_scores_and_a_worse_half(tmp_path):
    def state(scored, trials):
        return scheduler.next_state(make_spec(tmp_path, FIVE_DIMENSIONS, pruner="asha"), scored, 3, lambda: trials)

    others = [trial(0, [0.5, 0.9]), trial(1, [0.6], "pruned"), trial(2, [0.7], "running")]
    assert state(trial(3, [0.54]), others) == "pruned"
    assert state(trial(3, [0.61]), others) == "running"
    assert state(trial(3, [0.1]), [*others[:2], trial(3, [0.1])]) == "running"
    assert state(trial(3, [0.9, 0.1]), others) == "running"
    assert state(trial(3, [0.1, 0.1, 0.1]), others) == "complete"


def test_a_pruned_trial_never_outranks_a_finished_one(tmp_path):
    sweep = begin(tmp_path, make_spec(tmp_path, FIVE_DIMENSIONS))
    trials = [trial(0, [0.99], "pruned"), trial(1, [1], "failed"), trial(2, [0.9, 0.2]), trial(3, [0.1, 0.3])]
    assert [each.number for each in ranked(trials, sweep.spec.metric)] == [3, 2, 0, 1]
    assert best_trial(trials[:2], sweep.spec.metric) is None


def test_what_runs_next(tmp_path):
    sweep = begin(tmp_path, make_spec(tmp_path, {"model.k": [2, 3]}, sampler="grid"))
    unfinished = sweep.write(trial(0, [0.5], "running", {"model.k": 2}))
    assert scheduler.next_run(sweep) == unfinished
    second = scheduler.next_run(sweep, [unfinished.key])
    assert (second.number, second.params) == (1, {"model.k": 3})
    sweep.write(trial(1, [0.5, 0.6], params=second.params))
    assert scheduler.next_run(sweep, [unfinished.key]) is None  # the winner is still open
    sweep.write(unfinished.finished("failed", "broken"))
    baseline = scheduler.next_run(sweep)
    assert (baseline.number, baseline.params) == (None, {"model.k": 3})
    sweep.write(baseline.finished("complete"))
    assert scheduler.next_run(sweep) is None
    assert scheduler.retries(sweep) == [unfinished]


def test_out_of_time_a_sweep_finishes_what_it_began(tmp_path):
    sweep = begin(tmp_path, make_spec(tmp_path, FIVE_DIMENSIONS, time_budget=1, deadline=False))
    late = Allowance(sweep.spec, now=2)
    first = sweep.write(scheduler.next_run(sweep, allowed=late))
    assert scheduler.next_run(sweep, allowed=late) == first
    assert scheduler.next_run(sweep, [first.key], allowed=late) is None
    sweep.write(trial(0, [0.5, 0.6], params=first.params))
    assert scheduler.next_run(sweep, allowed=late).title == "untrained baseline"


@pytest.mark.parametrize(("written", "seconds"), [("90", 90), ("1.5H", 5400), ("1h 30m", 5400), ("2 days", 172_800)])
def test_time_budgets_as_people_write_them(tmp_path, written, seconds):
    assert make_spec(tmp_path, FIVE_DIMENSIONS, time_budget=written).search.time_budget == seconds


@pytest.mark.parametrize("written", ["1:30", "0", "-5", "soon", "1h30", "5ms", "3 months"])
def test_unclear_time_budgets(tmp_path, written):
    with pytest.raises(InputError, match=r"search\.time_budget"):
        make_spec(tmp_path, FIVE_DIMENSIONS, time_budget=written)


def test_only_retries_without_progress_or_a_dead_node_are_hopeless(tmp_path):
    sweep = begin(tmp_path, make_spec(tmp_path, FIVE_DIMENSIONS))
    retries, running = Retries(sweep), sweep.write(trial(0, [], "running"))
    assert not any(retries.are_used_up(running, dead_nodes) for dead_nodes in range(10))
    (state := sweep.folder(running) / "state.pt").touch()
    for moment in range(10):
        os.utime(state, (moment, moment))
        assert not retries.are_used_up(running, 9)
    assert [retries.are_used_up(running, 9) for _ in range(2)] == [False, True]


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
        (["resources.concurrent_trials=8"], [{"CPU": 6, "GPU": 1}], 64, (6, 1, 8, True)),  # the others are to come
        (["resources.workers=2"], GPU_NODES, 64, (8, 1, 4, True)),
        (["resources.gpus_per_worker=0.25"], GPU_NODES, 64, (2, 0.25, 32, True)),
        (["device=cpu", "resources.concurrent_trials=2"], GPU_NODES, 64, (32, 0, 2, True)),
        (["device=cuda"], [{"CPU": 8}], 1, (1, 1, 1, False)),
    ],
)
def test_resources_fill_the_cluster(tmp_path, overrides, nodes, left, expected):
    placement = place(make_spec(tmp_path, FIVE_DIMENSIONS, ["device=auto", *overrides]), nodes, left)
    assert (placement.cpus, placement.gpus, placement.concurrent_trials, placement.fits) == expected
