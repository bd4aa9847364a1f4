"""Running a trial's loops on a group of Ray Train workers."""

import tempfile
import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import ray
import torch
from ray.train import RunConfig, ScalingConfig, WorkerGroupError
from ray.train.torch import TorchConfig, TorchTrainer
from ray.train.torch.config import _TorchBackend

from sweeps.placement import Placement


class WorkerLostError(Exception):
    """A worker's process or machine went away. That is no fault of the trial's."""


def fit(work: Callable[[], None], placement: Placement, scratch: Path, private: bool) -> None:
    """Run `work` on every worker, in one process group. Raises the error of the first worker that has one."""
    resources = {"CPU": placement.cpus} | ({"GPU": placement.gpus} if placement.gpus else {})
    with tempfile.TemporaryDirectory(prefix="graphter-group-") as meeting_place:
        trainer = TorchTrainer(
            lambda: work(),  # Train reads the signature, which a partial would confuse
            scaling_config=ScalingConfig(
                num_workers=placement.workers, use_gpu=placement.gpus > 0, resources_per_worker=resources
            ),
            torch_config=_GroupConfig(
                on_gpus=placement.gpus > 0, rendezvous=Path(meeting_place, "store").as_uri() if private else None
            ),
            run_config=RunConfig(name=f"train-{uuid.uuid4().hex[:8]}", storage_path=str(scratch)),
        )
        try:
            trainer.fit()
        except WorkerGroupError as error:
            failures = list(error.worker_failures.values())
            # A dead worker's peers fail too, with errors of their own about the broken connection.
            if not failures or any(hasattr(failure, "health_check_failure") for failure in failures):
                raise WorkerLostError(str(error)) from None
            raise failures[0] from error


@dataclass
class _GroupConfig(TorchConfig):
    on_gpus: bool = False
    rendezvous: str | None = None

    @property
    def backend_cls(self) -> type["_GroupBackend"]:
        return _GroupBackend


class _GroupBackend(_TorchBackend):
    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        # Ray also places workers on logical GPUs, so only a worker knows whether CUDA is there.
        on_cuda = backend_config.on_gpus and worker_group.execute_single(0, torch.cuda.is_available)
        backend = "nccl" if on_cuda else "gloo"
        if backend_config.rendezvous is None:
            super().on_start(worker_group, replace(backend_config, backend=backend))
            return
        # On one machine the workers meet in a file: torch's TCP store would listen on every interface.
        size = len(worker_group)
        join = partial(torch.distributed.init_process_group, backend, backend_config.rendezvous, world_size=size)
        ray.get([worker_group.execute_single_async(rank, lambda n: join(rank=n), rank) for rank in range(size)])
