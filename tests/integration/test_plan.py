import pytest
import torch

from graphter import InputError, Reporter
from sweeps import estimate
from sweeps.records.clock import Clock
from sweeps.records.timetable import Costs
from sweeps.search import budget
from sweeps.trial.timing import typical_networks
from tests.support.helpers import run_json
from tests.support.sweeps import FIVE_DIMENSIONS, make_spec, write_spec

COSTS = Costs(epoch=10, probe=3, finalist_probe=50, on_val=1, on_test=2)


def test_each_rung_stops_half_of_the_trials_once_it_has_enough_scores(tmp_path):
    def seconds(pruner, trials=9, epochs=(2, 4, 8)):
        return estimate._trial_seconds(
            make_spec(tmp_path, FIVE_DIMENSIONS, pruner=pruner, trials=trials), COSTS, epochs
        )

    assert seconds("asha", 3, [8]) == [83] * 3
    assert seconds("asha") == [89, 89, 89, 23, 46, 23, 89, 23, 46]
    assert seconds("halving") == [89, 23, 46, 23, 89, 23, 46, 23, 89]
    assert seconds("none") == [89] * 9


def test_runs_fill_the_free_places_until_the_budget_is_spent():
    assert budget.makespan([10] * 5, 2) == 30
    assert budget.makespan([10, 1, 1, 1], 2) == 10
    assert budget.makespan([10] * 50, 2, last_start=25) == 30


def test_finals_count_their_own_probe_and_the_test_split(tmp_path):
    spec = make_spec(tmp_path, {"model.k": [3, 4]}, ["finalists.top=5", "finalists.seeds=2"])
    plain = 4 * (20 + 50 + 1) + 2 * 2 + 2 * (50 + 1 + 2)  # the finalists, the winner's tests, the untrained
    assert budget.finals_seconds(spec, COSTS, top=2, at_once=1) == plain
    compared = COSTS.model_copy(update={"comparisons": (9,)})
    assert budget.finals_seconds(spec, compared, top=2, at_once=1, stops=2) == plain + 4 * 50 + 4 * 9


def test_a_plan_shares_a_deadline_out(tmp_path):
    spec = make_spec(tmp_path, FIVE_DIMENSIONS, ["survivor=true", "pretrain.epochs=8"], time_budget="1h")
    costs = COSTS.model_copy(update={"survivor_epoch": 6, "survivor_probe": 100})
    trials, spent = estimate._under_the_deadline(spec, costs, [1, 2, 4, 8], 2, ready=10, screened=30)
    assert 3550 < spent.seconds <= 3600 and 1150 < spent.stages["search"] <= 1200 and 40 < trials < 100
    assert (spent.stages["screening"], spent.stages["baseline"], spent.stages["head"]) == (30, 100, 100)


def test_the_timed_networks_stand_for_the_space(tmp_path):
    spec = make_spec(tmp_path, {"model.width": [1, 0.25], "transform.rate": [0.2, 0.5]}, sampler="grid")
    assert [network["model.width"] for network in typical_networks(spec, 4)] == [0.25, 0.25, 1, 1, 1]


@pytest.mark.slow
def test_the_command_starts_nothing_and_writes_nothing(tmp_path):
    changes = {"pretrain.epochs": 400, "finalists.probe": "head", "resources.concurrent_trials": 1}
    spec = write_spec(tmp_path, {"transform.rate": {"low": 0.1, "high": 1}}, changes, trials=12, grace_steps=0)
    found = run_json("sweeps", "plan", spec, cwd=tmp_path)
    assert (found["trials"], found["finalist_runs"], found["rungs"]) == (12, 9, [50, 100, 200])
    assert found["seconds"]["unpruned"] > (12 + 9) * 400 * found["epoch_seconds"] > 0
    assert found["worker_bytes"]["main"] > 1e8 and list(tmp_path.iterdir()) == [spec]


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_cpu_does_not_stand_in_for_a_gpu(tmp_path):
    with pytest.raises(InputError, match="which has none"):
        estimate.plan(make_spec(tmp_path, None, ["device=auto", "resources.gpus_per_worker=1"]), Reporter(), Clock())
