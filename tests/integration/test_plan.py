from dataclasses import replace

import pytest
import torch

from graphter import InputError, Reporter
from graphter.bench.costs import ProbeCost
from sweeps import estimate
from tests.support.helpers import run_json
from tests.support.sweeps import make_spec, write_spec

COSTS = estimate._Costs(epoch=10, probe=ProbeCost(3, 0.01, 0), final_probes=[ProbeCost(50, 0.1, 0)])


def test_each_rung_stops_half_of_the_trials_once_it_has_enough_scores():
    assert estimate._trial_seconds(COSTS, 3, [8], prunes=True) == [83] * 3
    assert estimate._trial_seconds(COSTS, 9, [2, 4, 8], prunes=True) == [89, 89, 89, 23, 46, 23, 89, 23, 46]
    assert estimate._trial_seconds(COSTS, 9, [2, 4, 8], prunes=False) == [89] * 9


def test_runs_fill_the_free_places_until_the_budget_is_spent():
    assert estimate._makespan([10] * 5, 2) == 30
    assert estimate._makespan([10, 1, 1, 1], 2) == 10
    assert estimate._makespan([10] * 50, 2, budget=25) == 30


def test_finals_count_their_own_probe_and_the_test_split(tmp_path):
    spec = make_spec(tmp_path, {"model.k": [3, 4]}, ["finalists.top=5", "finalists.seeds=2"])
    finalists, tests, untrained = 4 * (20 + 50 + 1), 2 * 2, 2 * (50 + 1 + 2)
    plain, sizes = finalists + 3 + tests + untrained, {"val": 10, "test": 20}
    assert estimate._seconds_afterwards(spec, COSTS, sizes, stops=1, at_once=1) == plain
    compared = replace(COSTS, final_probes=[*COSTS.final_probes, ProbeCost(7, 0.1, 0)])
    assert estimate._seconds_afterwards(spec, compared, sizes, stops=2, at_once=1) == plain + 4 * 50 + 4 * (7 + 2)


def test_the_timed_networks_stand_for_the_space(tmp_path):
    spec = make_spec(tmp_path, {"model.width": [1, 0.25], "transform.rate": [0.2, 0.5]}, sampler="grid")
    assert [network["model.width"] for network in estimate._typical_networks(spec)] == [0.25, 0.25, 1, 1, 1]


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
        estimate.plan(make_spec(tmp_path, None, ["device=auto", "resources.gpus_per_worker=1"]), Reporter())
