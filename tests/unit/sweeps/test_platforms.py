"""What machines, containers and networks do that this one does not."""

import os
import sysconfig

import pytest
import torch

import graphter
from graphter import ops
from graphter.errors import UnreachableError
from graphter.runtime import memory, workers
from sweeps.execution import node_check
from sweeps.execution.dispatcher import Dispatcher
from sweeps.execution.ray_train import WorkerLostError
from sweeps.records import Sweep, Trial
from sweeps.records.claim import claimed
from sweeps.records.clock import Clock
from sweeps.trial import preflight
from sweeps.trial.order import Order
from sweeps.trial.worker import run_trial
from tests.support.helpers import finish, free_port, start
from tests.support.sweeps import FIVE_DIMENSIONS, begin, make_spec


def test_a_gpu_that_the_driver_cannot_run_is_refused_at_the_check_and_on_a_later_node(tmp_path, monkeypatch):
    spec = make_spec(tmp_path, None, ["device=auto"])
    (tmp_path / "tiny").mkdir()
    sweep = Sweep.begin(tmp_path / "tiny", spec, *preflight.inspect(spec))
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with claimed(sweep.path, "") as claim:
        assert "Update the driver" in node_check._check_here(sweep, claim, [], True, True)[0]
        assert node_check._check_here(sweep, claim, [], True, False)[0] is None
        with monkeypatch.context() as logical:
            logical.setenv("GRAPHTER_LOGICAL_GPUS", "1")
            for trains, on_gpu in [(True, True), (True, False), (False, True)]:
                assert node_check._check_here(sweep, claim, [], trains, on_gpu) == (None, trains and on_gpu)
    with pytest.raises(UnreachableError, match="Update the driver"):
        run_trial(sweep, Order(sweep.write(Trial(number=0, params={})).key), torch.get_num_threads(), gpus=1)


@pytest.mark.parametrize(
    ("is_built", "logical", "device", "fault"),
    [
        (True, "", "auto", "Update the driver"),
        (True, "1", "auto", None),
        (True, "1", "cuda", "Update the driver"),
        (False, "", "auto", None),
        (False, "1", "cuda", "built without CUDA"),
    ],
)
def test_only_auto_trains_without_the_gpu_that_it_holds(monkeypatch, is_built, logical, device, fault):
    monkeypatch.setenv("GRAPHTER_LOGICAL_GPUS", logical)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: is_built)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    found = workers.cuda_fault(device)
    assert fault in found if fault else found is None


def test_gpus_are_not_reserved_for_the_cpu(tmp_path):
    with pytest.raises(graphter.InputError, match="idle"):
        make_spec(tmp_path, None, ["device=cpu", "resources.gpus_per_worker=0.5"])


def test_triton_needs_pythons_headers(tmp_path, monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setenv("CC", "cc")
    monkeypatch.setattr(sysconfig, "get_paths", lambda scheme: {"include": tmp_path})
    assert "Python.h" in ops.triton_lacks()
    (tmp_path / "Python.h").touch()
    assert ops.triton_lacks() is None


def test_a_pod_shares_its_memory_by_its_own_cpus(tmp_path, monkeypatch):
    (tmp_path / "memory.max").write_text("1000000\n")
    monkeypatch.setattr(memory, "_CONTAINER_LIMITS", [tmp_path / "memory.max"])
    monkeypatch.setattr(os, "cpu_count", lambda: 96)
    monkeypatch.setattr("joblib.cpu_count", lambda: 2 * torch.get_num_threads())
    assert memory.spare_bytes(torch.device("cpu")) == 200_000


def test_a_passing_fault_of_the_storage_does_not_end_the_sweep(tmp_path, monkeypatch):
    sweep, faults, write = begin(tmp_path, make_spec(tmp_path, FIVE_DIMENSIONS)), [OSError("stale")], Sweep.write

    def write_after_faults(*arguments):
        if faults:
            raise faults.pop()
        return write(*arguments)

    monkeypatch.setattr(Sweep, "write", write_after_faults)
    dispatcher = Dispatcher(sweep, Clock(), None, tmp_path / "stop")
    assert dispatcher.start(dispatcher.waiting()).key == sweep.trials()[0].key and not faults


def test_nccls_errors_are_told_from_a_worker_that_died():
    assert "ncclSystemError" in WorkerLostError("Lost the connection\nncclSystemError: socket failed").network_fault
    assert WorkerLostError("Lost the connection to another worker: Connection closed by peer").network_fault is None


HANGING = """
import time, torch
from graphter.runtime import workers
with workers.torchrun_group("cpu"):
    assert workers.from_leader(lambda: time.sleep(7) or "waited") == "waited"
    time.sleep(600) if workers.rank() else workers.add_up(torch.ones(1))
"""


@pytest.mark.slow
def test_a_step_times_out_and_waiting_for_a_busy_leader_does_not(tmp_path):
    (tmp_path / "hanging.py").write_text(HANGING)
    group = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    group |= {"GLOO_SOCKET_IFNAME": "lo", "GRAPHTER_WORKER_TIMEOUT": "5s"}
    first, second = (start("hanging", cwd=tmp_path, env=os.environ | group | {"RANK": rank}) for rank in "01")
    try:
        error = finish(first, 1)[1]
    finally:
        second.kill()
    assert "add_up" in error and "PeerLostError" in WorkerLostError(error.splitlines()[-1]).network_fault
