"""Running a trial's loops on a group of Ray Train workers."""

import os
import re
import socket
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

import ray
import torch
from ray.exceptions import RayError
from ray.train import RunConfig, ScalingConfig, TrainingFailedError, WorkerGroupError
from ray.util import remove_placement_group
from torch._C._distributed_c10d import TCPStore

from graphter.errors import PeerLostError
from graphter.runtime import workers
from sweeps.execution import ray_internals
from sweeps.execution.placement import Placement

_meeting_points: list[TCPStore] = []  # in the first worker, whose process lasts as long as its group


class WorkerLostError(Exception):
    """A worker's process or machine went away. That is no fault of the trial's."""

    @property
    def network_fault(self) -> str | None:
        """The line in which NCCL failed or a collective timed out, if that is what happened."""
        lines = (line.strip() for line in str(self).splitlines() if not line.startswith("  "))  # not a traceback's
        return next((line[:300] for line in lines if re.search("NCCL|nccl[A-Z]|Timed out waiting", line)), None)


def fit(work: Callable[[], None], placement: Placement) -> None:
    """Run `work` on every worker, in one process group. Raises the error of the first worker that has one."""
    os.environ["RAY_TRAIN_ENABLE_PREEMPTION_WATCHER"] = "0"  # one more process, whose news goes unused
    with tempfile.TemporaryDirectory(prefix="graphter-train-") as scratch:
        trainer = ray_internals.TrainerWithoutCleaner(
            lambda: work(),  # Train reads the signature, which a partial would confuse
            scaling_config=ScalingConfig(
                num_workers=placement.workers, use_gpu=placement.gpus > 0, resources_per_worker=placement.bundle
            ),
            torch_config=ray_internals.OwnProcessGroup(start=partial(_form_process_group, placement.gpus > 0)),
            run_config=RunConfig(name="train", storage_path=scratch),  # Train keeps no checkpoints either
        )
        try:
            trainer.fit()
        except WorkerGroupError as error:
            for failure in error.worker_failures.values():
                if not isinstance(failure, PeerLostError) and not ray_internals.is_lost_worker(failure):
                    raise failure from error
            raise WorkerLostError("\n".join(map(str, error.worker_failures.values()))) from None
        except (TrainingFailedError, RayError) as error:  # while the workers started, or Train's controller itself
            raise WorkerLostError(str(error)) from None


def release_orphaned_reservations() -> None:
    """Free what this job's Train controllers had reserved when they died. Ray would hold it until the job ends."""
    for group in ray_internals.orphaned_reservations():
        remove_placement_group(group)


def _form_process_group(on_gpus: bool, worker_group: Any) -> None:
    # Ray also places workers on logical GPUs, so only the workers know whether CUDA is there.
    backend = "nccl" if on_gpus and all(worker_group.execute(torch.cuda.is_available)) else "gloo"
    address, size = worker_group.execute_single(0, _open_meeting_point), len(worker_group)
    ray.get([worker_group.execute_single_async(rank, _join, backend, address, rank, size) for rank in range(size)])


def _open_meeting_point() -> tuple[str, int]:
    """Open the workers' rendezvous on the node's own address. Left to itself, torch would listen on every interface."""
    host = ray.util.get_node_ip_address()
    listener = socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    port = listener.getsockname()[1]
    _meeting_points.append(
        TCPStore(host, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach())
    )
    return host, port


def _join(backend: str, address: tuple[str, int], rank: int, size: int) -> None:
    workers.join(backend, store=TCPStore(*address), rank=rank, world_size=size)
