"""Deadlines and survivors, in real runs whose clock counts a second for each step."""

import shutil
from pathlib import Path
from random import Random

import pytest

import graphter
from graphter import InputError, Reporter
from graphter.io.history import read_history
from graphter.io.results import as_json
from sweeps import api
from sweeps.analysis.findings import findings
from sweeps.analysis.summary import summarise
from sweeps.comparing import compare
from sweeps.records import Survivor, Sweep
from sweeps.records.timetable import Costs
from sweeps.report.files import write_report
from sweeps.search import budget
from sweeps.search.survival import choose_survivor
from tests.support.helpers import TINY, assert_same_weights
from tests.support.stepped import COSTS, run_stepped
from tests.support.sweeps import FIVE_DIMENSIONS, begin, make_spec, run_here, trial

K = {"model.k": [2, 3, 4, 5]}
SETTING = ["pretrain.epochs=8", "precision=float64"]  # an epoch has four steps


@pytest.mark.parametrize("seed", range(20))
def test_a_timetable_keeps_its_order_and_its_shares(tmp_path, seed):
    random, seconds = Random(seed), 10 ** Random(seed).uniform(2, 5)
    changes = [f"{key}={value}" for key, value in [("survivor", "true"), ("finalists.top", 3)] if random.random() < 0.5]
    spec = make_spec(tmp_path, FIVE_DIMENSIONS, changes, time_budget=seconds)
    costs = Costs(**{name: random.uniform(0, 5) for name in ("epoch", "probe", "finalist_probe", "survivor_probe")})
    table = budget.lay_out(spec, costs, 5, random.randint(1, 8))
    assert (
        table.began
        < table.new_trials
        < table.search
        <= table.finals
        < table.end
        < seconds - budget.closing_seconds(spec)
    )
    assert table.search - table.began <= seconds / 3 if spec.survivor else table.search > seconds / 3
    assert table.end > 0.99 * seconds - budget.closing_seconds(spec)


def test_a_budget_that_is_too_small_names_one_that_will_do(tmp_path):
    with pytest.raises(InputError, match=r"10s is too small.*at least search.time_budget=(\d+)s") as refusal:
        budget.require_enough(make_spec(tmp_path, K, time_budget=10), COSTS, 5)
    enough = str(refusal.value).rpartition("=")[2].rstrip(".")
    budget.require_enough(make_spec(tmp_path, K, time_budget=enough), COSTS, 5)


@pytest.mark.parametrize("pruner", ["halving", "asha", "none"])
def test_a_trial_that_cannot_finish_is_scored_where_it_is_and_a_larger_budget_finishes_it(tmp_path, pruner):
    def run(seconds):
        spec = make_spec(tmp_path, K, SETTING, time_budget=seconds, pruner=pruner, trials=1, grace_steps=0)
        return run_stepped(spec, tmp_path / "tiny")

    result = summarise(sweep := run(40))
    best = result.best
    assert (best.state, best.cut, result.baseline.state) == ("complete", "budget", "complete")
    assert 0 < best.epochs < 8 and 40 - budget.closing_seconds(sweep.spec) - 4 < result.time.seconds <= 40
    made = graphter.load_model(best.model).encoder.pretraining
    assert (made.epochs, made.steps) == (best.epochs, best.steps or 0) and "Cut" in result.notes
    assert summarise(run(40)) == result

    longer = summarise(run(200)).best
    assert (longer.epochs, longer.steps, longer.cut) == (8, None, None)
    graphter.pretrain({**TINY, **best.params, "pretrain.epochs": 8, "precision": "float64"}, tmp_path / "plain")
    assert_same_weights(tmp_path / "plain/state.pt", sweep.path / "trials/0000/state.pt")


def test_a_larger_budget_takes_paused_trials_further(tmp_path):
    def epochs(seconds):
        spec = make_spec(tmp_path, FIVE_DIMENSIONS, SETTING, time_budget=seconds, grace_steps=0, sampler="random")
        result = summarise(run_stepped(spec, tmp_path / "tiny"))
        assert 0.9 * seconds - budget.closing_seconds(spec) < result.time.seconds <= seconds
        return {each.number: each.epochs for each in result.trials if each.state == "paused"}, result

    paused, _ = epochs(80)
    assert any(each.epochs > paused.get(each.number, 8) for each in epochs(220)[1].trials)


def test_seeds_that_were_cut_do_not_count_in_a_mean(tmp_path):
    spec = make_spec(tmp_path, K, ["pretrain.epochs=4"], time_budget=45, pruner="none", trials=1, repeats=2)
    (only,) = (sweep := run_stepped(spec, tmp_path / "tiny")).trials()
    assert [len(read_history(folder)) < 4 for folder in sweep.repeat_folders(only)] == [False, True]
    assert (only.state, only.cut, only.scores[-1].epoch, only.scores[-1].repeats) == ("complete", "budget", 4, [])
    longer = make_spec(tmp_path, K, ["pretrain.epochs=4"], time_budget=99, pruner="none", trials=1, repeats=2)
    (score,) = run_stepped(longer, tmp_path / "tiny").trials()[0].scores
    assert len(score.repeats) == 2


@pytest.mark.parametrize(("seconds", "whole"), [(50, 0), (72, 1)])
def test_finals_that_do_not_fit_are_cut_and_that_is_said(tmp_path, seconds, whole):
    def run(seconds):
        changes = ["finalists.top=2", "finalists.seeds=2"]
        spec = make_spec(tmp_path, K, changes, time_budget=seconds, pruner="none", trials=3)
        return summarise(run_stepped(spec, tmp_path / "tiny"))

    result = run(seconds)
    assert (
        result.time.seconds <= seconds and f"{whole} of 2 finalists had all their seeds" in findings(result)["Finals"]
    )
    assert ("test/accuracy" in result.best.metrics) == bool(whole)
    longer = run(300)
    assert [each.state for each in longer.finalists] == ["complete"] * 2 and "Finals" not in longer.notes


def test_a_stored_sweep_s_budget_only_limits_when_trials_start(tmp_path):
    stored = Sweep.open(Path(__file__).parents[2] / "stored/v1/tiny").spec
    assert stored.search.deadline is False and make_spec(tmp_path, K).search.deadline
    spec = make_spec(tmp_path, K, SETTING, time_budget=3, deadline=False, grace_steps=0)
    result = summarise(run_stepped(spec, tmp_path / "tiny"))
    assert [(each.state, each.epochs) for each in result.trials] == [("complete", 8)]


@pytest.fixture(scope="module")
def survived(tmp_path_factory):
    folder = tmp_path_factory.mktemp("survived")
    changes = ["precision=float64", "survivor.probe.points=32", "survivor.default.model.k=4"]
    return run_stepped(make_spec(folder, K, changes, time_budget=130, grace_steps=0), folder / "tiny")


def test_the_survivor_gets_the_rest_of_the_budget_and_alone_is_tested(survived, tmp_path):
    result = summarise(survived)
    best, stages = result.best, result.time.stages
    assert best.number == result.survivor == result.ranking[0] and best.epochs > 10
    assert stages["search"] <= 130 / 3 and 0.9 * 130 < result.time.seconds <= 130
    assert [each.number for each in result.trials if "test/accuracy" in each.metrics] == [best.number]
    assert result.verdicts.untrained.difference == pytest.approx(
        best.metrics["test/accuracy"] - result.baseline.metrics["test/accuracy"]
    )
    assert [path.parent.name for path in survived.path.rglob("state*.pt")] == [f"{best.number:04d}"]
    assert "paused" not in {each.state for each in result.trials}

    model = graphter.load_model(best.model)
    assert model.config.data.points == graphter.load_encoder(best.encoder).config.data.points == 32
    again = graphter.probe(
        survived.path / f"trials/{best.number:04d}", {"probe.points": 32, "probe.folds": 3}, tmp_path, test=True
    )
    assert again.metrics.items() <= best.metrics.items()
    assert "Where the time went" in write_report(survived, tmp_path).report.read_text()


@pytest.mark.parametrize("damaged", [None, "trial.json", "shapes.json"])
def test_a_survivor_stays_one_and_trains_on_under_a_larger_budget(survived, tmp_path, damaged):
    before, path = summarise(survived), shutil.copytree(survived.path, tmp_path / "tiny")
    folder = path / f"trials/{before.survivor:04d}"
    rows = read_history(folder)
    if damaged:
        (folder / damaged).write_text("{")
    result = summarise(run_stepped(make_spec(tmp_path, K, storage=tmp_path, time_budget=180), path))
    assert (result.survivor, len(result.trials)) == (before.survivor, len(before.trials))
    assert result.best.epochs > before.best.epochs and read_history(folder)[: len(rows)] == rows
    assert "test/accuracy" in result.best.metrics


@pytest.mark.parametrize(("wins", "survivor"), [(3, 0), (12, 1)])
def test_the_default_loses_only_to_a_lead_beyond_the_noise(tmp_path, wins, survivor):
    sweep = begin(tmp_path, make_spec(tmp_path, K, ["survivor.default.model.k=4"]), [1, 2, 4])
    default = [1] * 50 + [0] * 50
    rival = [0] * 2 + [1] * (48 + wins) + [0] * (50 - wins)
    early = [1] * 100  # it led by far at the first rung, where the rival did better still
    for number, (k, shapes, rungs) in enumerate([(4, default, 2), (2, rival, 2), (3, early, 1)]):
        scores = [[0.5, 0.5], [1.1, sum(rival) / 100], [1.0]][number]
        written = sweep.write(trial(number, scores, "paused", {"model.k": k}))
        for rung in range(1, rungs + 1):
            sweep.probe_folder(written, rung).mkdir()
            sweep.write_rung_shape_scores(written, rung, shapes)
    chosen = choose_survivor(sweep, sweep.trials())
    assert isinstance(chosen, Survivor) and chosen.number == survivor and "trial" not in chosen.reason[:5]
    assert f"{wins - 2:+.2f} ±" in chosen.reason


@pytest.mark.parametrize(
    "curves",
    [
        [[0.65, 0.635, 0.675], [0.654, 0.66]],  # the default has since done better
        [[0.65, 0.635], [0.654, 0.66], [0.62, 0.65], [0.647, 0.63], [0.636, 0.637]],  # all scores wander as much
    ],
)
def test_a_dip_in_the_default_s_curve_is_no_lead(tmp_path, curves):
    sweep = begin(
        tmp_path, make_spec(tmp_path, {"model.k": [2, 3, 4, 5, 6]}, ["survivor.default.model.k=2"]), [1, 2, 3, 4]
    )
    for number, curve in enumerate(curves):
        written = sweep.write(trial(number, curve, "paused", {"model.k": 2 + number}))
        for rung, score in enumerate(curve, 1):
            sweep.probe_folder(written, rung).mkdir()
            sweep.write_rung_shape_scores(written, rung, [score + 0.01 * ((n + number) % 2 - 0.5) for n in range(100)])
    assert choose_survivor(sweep, sweep.trials()).number == 0


def test_finals_choose_the_survivor_and_leave_test_to_it(tmp_path):
    changes = ["finalists.top=2", "finalists.seeds=2", "survivor.epochs=5"]
    result = summarise(sweep := run_here(make_spec(tmp_path, K, changes, trials=3), tmp_path / "tiny"))
    assert result.best.number == result.finalists[0].number and result.best.epochs == 5
    assert result.verdicts.runner_up and len(result.finalists) == 2
    tested = [path for path in sweep.path.rglob("trial.json") if b"test/" in path.read_bytes()]
    assert len(tested) == 2  # it, and an untrained encoder


@pytest.mark.parametrize(("at", "has_survivor"), [(22, False), (80, True)])
def test_a_stopped_sweep_ends_with_what_it_has_and_can_go_on(tmp_path, at, has_survivor):
    spec = make_spec(tmp_path, K, ["survivor=true"], time_budget=120, grace_steps=0)
    stopped = summarise(run_stepped(spec, tmp_path / "tiny", stop_at=at))
    assert stopped.best.state == stopped.baseline.state == "complete" and "Stopped" in stopped.notes
    assert stopped.time.seconds < at + 10 and ("test/accuracy" in stopped.best.metrics) == has_survivor
    assert [each.state for each in api.list_sweeps(storage=tmp_path).sweeps] == ["stopped"]
    result = summarise(run_stepped(spec, tmp_path / "tiny"))
    assert result.best.epochs > stopped.best.epochs and "Stopped" not in result.notes and result.time.seconds > 108


def test_winners_are_compared_on_the_shapes_that_both_were_scored_on(survived, tmp_path):
    plain = run_here(make_spec(tmp_path, K, ["name=plain"], trials=1), tmp_path / "plain")
    found = compare(survived, plain, Reporter())
    assert (found.metric, found.shapes) == ("val/accuracy", 30)
    assert found.second.score.mean == pytest.approx(summarise(plain).best.metrics["val/accuracy"])
    assert found.difference == pytest.approx(found.first.score.mean - found.second.score.mean)

    changes = ["name=finals", "finalists.top=1", "finalists.seeds=2"]
    finals = run_here(make_spec(tmp_path, K, changes, trials=1), tmp_path / "finals")
    found = compare(finals, survived, Reporter())
    tests = [summarise(each).best.metrics["test/accuracy"] for each in (finals, survived)]
    assert (found.metric, found.first.seeds, found.difference) == (
        "test/accuracy",
        2,
        pytest.approx(tests[0] - tests[1]),
    )
    assert compare(survived, survived, Reporter()).verdict == "cannot be told apart"

    other = run_here(make_spec(tmp_path, K, ["name=other"], trials=1, metric="val/class_accuracy"), tmp_path / "other")
    with pytest.raises(InputError, match="do not compare"):
        compare(plain, other, Reporter())
    (other.path / "sweep.json").write_text("{")
    listed = as_json(api.list_sweeps(storage=tmp_path))["sweeps"]
    assert [(each["name"], each["state"], each["test"]) for each in listed] == [
        ("other", "unreadable", None),
        ("finals", "complete", tests[0]),
        ("plain", "complete", None),
    ]
