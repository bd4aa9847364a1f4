"""The Tune actor that runs one trial after another, by itself or on Ray Train workers."""

import os
import pickle
import socket
from functools import partial
from typing import Any

import ray
from ray import tune

from graphter.errors import InputError, RunError
from graphter.plugins.loading import Plugin
from sweeps.execution import ray_train
from sweeps.execution.placement import Placement
from sweeps.execution.worker_group import WorkerGroup
from sweeps.records import Sweep
from sweeps.trial import provenance
from sweeps.trial.order import Order
from sweeps.trial.worker import run_trial


def launcher_for(sweep: Sweep, placement: Placement) -> Any:
    under_train = sweep.spec.is_under_train(placement.workers)
    # An actor that only waits for Train's workers must leave the CPUs to them, but has to ask for something.
    bundle = {"CPU": 0.0, "memory": 2**20} if under_train else placement.bundle
    work = partial(_work, sweep, placement, provenance.commit(), sweep.spec.plugins())
    launcher = tune.with_parameters(_Launcher, sweep=sweep, placement=placement, under_train=under_train, work=work)
    return tune.with_resources(launcher, tune.PlacementGroupFactory([bundle]))


class _Launcher(tune.Trainable):
    """Takes a run to its end or pause in one step. Its actor is reused, with torch imported and the data loaded.

    A trial whose record still says `running` afterwards is handed out again. The result's `trouble` then tells what
    was wrong with the storage, the data or the network; without it, a process was lost.
    """

    def setup(self, config: dict[str, Any], **shared: Any) -> None:
        self._sweep: Sweep = shared["sweep"]
        self._work = shared["work"]
        self._group = WorkerGroup(self._work, shared["placement"]) if shared["under_train"] else None

    def cleanup(self) -> None:
        if self._group:
            self._group.close()

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True

    def step(self) -> dict[str, Any]:
        try:
            self._run(pickle.loads(self.config["order"]))
        except OSError as error:
            return {"done": True, "trouble": str(error)}
        except ray_train.WorkerLostError as error:
            if not error.network_fault:
                raise
            advice = "Check the network between the nodes and NCCL_SOCKET_IFNAME. NCCL_DEBUG=INFO tells more."
            return {"done": True, "trouble": f"its workers cannot reach each other ({error.network_fault}). {advice}"}
        return {"done": True}

    def _run(self, order: Order) -> None:
        try:
            (self._group.run if self._group else self._work)(order)
        except (OSError, ray_train.WorkerLostError):
            raise
        except Exception as error:
            self._sweep.forget(order.key)
            self._sweep.record_failure(order.key, error)
            if not isinstance(error, InputError | RunError):
                raise  # Tune then replaces this actor: after a CUDA error, all its later trials would fail too


def _work(sweep: Sweep, placement: Placement, commit: str | None, plugins: list[Plugin], order: Order) -> None:
    os.environ["MPLBACKEND"] = "agg"  # a Ray that a notebook started inherits its back end, which may be missing here
    for plugin in plugins:
        plugin.load()
    context = ray.get_runtime_context()
    seat = {"host": socket.gethostname(), "node": context.get_node_id(), "gpus": context.get_accelerator_ids()["GPU"]}
    run_trial(
        sweep, order, placement.cpus, placement.gpus, seat | {"versions": provenance.versions(), "commit": commit}
    )
