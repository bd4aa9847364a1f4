"""Timing a sweep's steps where they will run: on this machine, or on a worker of the cluster."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from rich.console import Console

from graphter.errors import InputError, RunError
from graphter.plugins.loading import Plugin
from sweeps.config.sections import MAX_TRIALS
from sweeps.config.spec import Spec
from sweeps.execution.placement import Node, Placement, place, this_machine
from sweeps.trial.timing import Hardware


@dataclass(frozen=True)
class Machines:
    """The nodes that a sweep has, and a way to have work done on one of them before its runs start."""

    nodes: list[Node]
    is_cluster: bool

    @classmethod
    def here(cls, spec: Spec) -> "Machines":
        machines = cls([this_machine()], False)
        if machines.whole(spec).gpus and not machines.nodes[0]["GPU"]:
            raise InputError(
                "The spec asks for GPUs, and is timed on this machine, which has none. Use a GPU node or a cluster."
            )
        return machines

    @classmethod
    def of_the_cluster(cls, spec: Spec, output: Console) -> "Machines":
        """Wait until the cluster, which must have been joined, can hold a run."""
        from sweeps.execution import capacity

        capacity.room_for(spec, 1, False, output)
        return cls(capacity.nodes_up(), True)

    def whole(self, spec: Spec) -> Placement:
        """Return the placement of a run that is alone."""
        return place(spec, self.nodes, 1)

    def hardware(self, spec: Spec) -> Hardware:
        shared = place(spec, self.nodes, MAX_TRIALS if spec.unsettled else max(spec.trial_limit, spec.widest_finals))
        threads, most = (max(1, int(each.cpus)) for each in (shared, self.whole(spec)))
        return Hardware(shared.concurrent_trials, shared.workers, threads, most, shared.gpus > 0)

    def call[Result](self, spec: Spec, work: Callable[[], Result]) -> Result:
        """Do `work` with the resources of one worker of a run that is alone."""
        if not self.is_cluster:
            result = work()
            torch.cuda.empty_cache()  # the workers need that memory
            return result
        import ray
        from ray.exceptions import RayError, RayTaskError

        bundle = self.whole(spec).bundle
        # The process ends with the work, so that it holds neither the data nor a GPU's memory.
        task: Any = ray.remote(num_cpus=bundle["CPU"], num_gpus=bundle.get("GPU", 0), max_calls=1)(_with_plugins)
        try:
            return ray.get(task.remote(spec.plugins(), work))
        except RayTaskError as error:
            if isinstance(error.cause, InputError | RunError | OSError):
                raise error.cause from None
            raise
        except RayError as error:
            raise RunError(f"The worker that was timing the first steps died, perhaps out of memory: {error}") from None


def _with_plugins[Result](plugins: list[Plugin], work: Callable[[], Result]) -> Result:
    for plugin in plugins:
        plugin.load()
    return work()
