"""Filling in `resources`: how many trials run at once, and what each worker gets."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sweeps.config.spec import Spec

Node = Mapping[str, float]  # Ray's resources of one machine, such as {"CPU": 8, "GPU": 1}


@dataclass(frozen=True)
class Placement:
    """The resources of one trial, and how many trials run at once."""

    workers: int
    cpus: float  # for each worker
    gpus: float
    concurrent_trials: int
    fits: bool  # whether the nodes that are up can hold one trial

    def __str__(self) -> str:
        each = f"{self.cpus:g} CPU" + (f" and {self.gpus:g} GPU" if self.gpus else "")
        return each if self.workers == 1 else f"{self.workers} workers of {each}"

    @property
    def bundle(self) -> dict[str, float]:
        """One worker's resources, as Ray names them."""
        return {"CPU": self.cpus} | ({"GPU": self.gpus} if self.gpus else {})


def usable_cpus() -> int:
    """Count the CPUs that this process may use, given its affinity and its container's limit."""
    import joblib

    return joblib.cpu_count()


def this_machine() -> Node:
    import torch

    return {"CPU": float(usable_cpus()), "GPU": float(torch.cuda.device_count())}


def place(spec: Spec, nodes: Sequence[Node], trials_left: int) -> Placement:
    """Run as many trials at once as fit, then share the remaining CPUs among their workers."""
    asked, device = spec.resources, spec.fixed["device"]
    gpus = asked.gpus_per_worker
    if gpus is None:
        gpus = float(device == "cuda" or (device == "auto" and any(node.get("GPU") for node in nodes)))

    def room(cpus: float) -> int:
        """Count the trials that fit, if each worker has that many CPUs."""
        by_cpu = [math.floor(node.get("CPU", 0) / cpus + 1e-9) for node in nodes]
        by_gpu = [int(node.get("GPU", 0)) * math.floor(1 / gpus + 1e-9) if gpus else math.inf for node in nodes]
        return int(sum(map(min, by_cpu, by_gpu))) // asked.workers

    fitting = room(asked.cpus_per_worker or 1)
    concurrent = max(1, min(asked.concurrent_trials or fitting, trials_left))
    largest = int(max((node.get("CPU", 0) for node in nodes), default=0))
    here = max(1, min(concurrent, fitting))  # the other trials will be on nodes that an autoscaler adds
    generous = next((cpus for cpus in range(largest, 1, -1) if room(cpus) >= here), 1)
    return Placement(asked.workers, asked.cpus_per_worker or generous, gpus, concurrent, fitting > 0)
