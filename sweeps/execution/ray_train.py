"""Running a trial's loops on a group of Ray Train workers."""

import os
import socket
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ray
import torch
from ray.core.generated.gcs_pb2 import PlacementGroupTableData
from ray.exceptions import RayError
from ray.train import RunConfig, ScalingConfig, TrainingFailedError, WorkerGroupError
from ray.train.torch import TorchConfig, TorchTrainer
from ray.train.torch.config import _TorchBackend
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.util.placement_group import PlacementGroup, remove_placement_group
from torch import distributed as dist
from torch._C._distributed_c10d import TCPStore

from graphter.errors import PeerLostError
from sweeps.execution.placement import Placement

_meeting_points: list[TCPStore] = []  # in the first worker, whose process lasts as long as its group


class WorkerLostError(Exception):
    """A worker's process or machine went away. That is no fault of the trial's."""


def fit(work: Callable[[], None], placement: Placement) -> None:
    """Run `work` on every worker, in one process group. Raises the error of the first worker that has one."""
    os.environ["RAY_TRAIN_ENABLE_PREEMPTION_WATCHER"] = "0"  # one more process, whose news goes unused
    with tempfile.TemporaryDirectory(prefix="graphter-train-") as scratch:
        trainer = _Trainer(
            lambda: work(),  # Train reads the signature, which a partial would confuse
            scaling_config=ScalingConfig(
                num_workers=placement.workers, use_gpu=placement.gpus > 0, resources_per_worker=placement.bundle
            ),
            torch_config=_GroupConfig(on_gpus=placement.gpus > 0),
            run_config=RunConfig(name="train", storage_path=scratch),  # Train keeps no checkpoints either
        )
        try:
            trainer.fit()
        except WorkerGroupError as error:
            for failure in error.worker_failures.values():
                if not isinstance(failure, PeerLostError) and not hasattr(failure, "health_check_failure"):
                    raise failure from error
            raise WorkerLostError(str(error)) from None
        except (TrainingFailedError, RayError) as error:  # while the workers started, or Train's controller itself
            raise WorkerLostError(str(error)) from None


def release_orphaned_reservations() -> None:
    """Free what this job's Train controllers had reserved when they died. Ray would hold it until the job ends."""
    job = ray.get_runtime_context().get_job_id()
    for stored in ray._private.state.state._connect_and_get_accessor().get_placement_group_table():
        group = PlacementGroupTableData.FromString(stored)
        orphaned = group.creator_actor_dead and not ray.ActorID(group.creator_actor_id).is_nil()
        if orphaned and group.creator_job_id.hex() == job and group.state != PlacementGroupTableData.REMOVED:
            remove_placement_group(PlacementGroup(ray.PlacementGroupID(group.placement_group_id)))


class _Trainer(TorchTrainer):
    def _create_default_callbacks(self) -> list[Any]:
        """Train's own cleaner needs the dashboard. Without one it frees nothing, and outlives the job."""
        callbacks = super()._create_default_callbacks()  # type: ignore[misc]
        return [callback for callback in callbacks if not isinstance(callback, PlacementGroupCleanerCallback)]


@dataclass
class _GroupConfig(TorchConfig):
    on_gpus: bool = False

    @property
    def backend_cls(self) -> type["_GroupBackend"]:
        return _GroupBackend


class _GroupBackend(_TorchBackend):
    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        # Ray also places workers on logical GPUs, so only the workers know whether CUDA is there.
        backend = "nccl" if backend_config.on_gpus and all(worker_group.execute(torch.cuda.is_available)) else "gloo"
        address, size = worker_group.execute_single(0, _open_meeting_point), len(worker_group)
        ray.get([worker_group.execute_single_async(rank, _join, backend, address, rank, size) for rank in range(size)])


def _open_meeting_point() -> tuple[str, int]:
    """On the node's own address. Left to itself, torch would listen on every interface."""
    host = ray.util.get_node_ip_address()
    listener = socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    port = listener.getsockname()[1]
    _meeting_points.append(
        TCPStore(host, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach())
    )
    return host, port


def _join(backend: str, address: tuple[str, int], rank: int, size: int) -> None:
    dist.init_process_group(backend, store=TCPStore(*address), rank=rank, world_size=size)
