"""All that we need of Ray beyond its public interface. A test uses each name, so that none can vanish unseen."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ray
from ray._private import state
from ray._private.ray_constants import DEBUG_AUTOSCALING_STATUS
from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply
from ray.core.generated.gcs_pb2 import PlacementGroupTableData
from ray.experimental.internal_kv import _internal_kv_get, internal_kv_get_gcs_client
from ray.train.torch import TorchConfig, TorchTrainer
from ray.train.torch.config import _TorchBackend
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.util.placement_group import PlacementGroup


class TrainerWithoutCleaner(TorchTrainer):
    """Ray Train's trainer without its cleaner, which needs the dashboard and otherwise outlives the job."""

    def _create_default_callbacks(self) -> list[Any]:
        callbacks = super()._create_default_callbacks()  # type: ignore[misc]
        return [callback for callback in callbacks if not isinstance(callback, PlacementGroupCleanerCallback)]


@dataclass
class OwnProcessGroup(TorchConfig):
    """Has `start` form the process group of Ray Train's workers, which it is given."""

    start: Callable[[Any], None] | None = None

    @property
    def backend_cls(self) -> type["_Backend"]:
        return _Backend


class _Backend(_TorchBackend):
    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        backend_config.start(worker_group)


def is_lost_worker(failure: Exception) -> bool:
    """Tell whether Ray Train reports a worker that stopped answering, and not one that raised an error."""
    return hasattr(failure, "health_check_failure")


def orphaned_reservations() -> list[PlacementGroup]:
    """List this job's placement groups that were made by an actor which has died."""
    job, table = ray.get_runtime_context().get_job_id(), state.state._connect_and_get_accessor()
    return [
        PlacementGroup(ray.PlacementGroupID(group.placement_group_id))
        for group in map(PlacementGroupTableData.FromString, table.get_placement_group_table())
        if group.creator_actor_dead and not ray.ActorID(group.creator_actor_id).is_nil()
        if group.creator_job_id.hex() == job and group.state != PlacementGroupTableData.REMOVED
    ]


def autoscales() -> bool:
    """Tell whether an autoscaler or KubeRay looks after the nodes. Ray shows that only through their names."""
    if any(node.instance_id or node.ray_node_type_name for node in _status().cluster_resource_state.node_states):
        return True
    report = json.loads(_internal_kv_get(DEBUG_AUTOSCALING_STATUS) or "{}").get("autoscaler_report", {})  # version 1
    return bool(report.get("active_nodes", {}).keys() - {f"node_{node['NodeID']}" for node in ray.nodes()})


def refused_by_the_autoscaler() -> list[list[dict[str, float]]]:
    """List the groups of bundles for which no node may be added. Only version 2 of the autoscaler says so."""
    refused = _status().autoscaling_state.infeasible_gang_resource_requests
    return [[dict(bundle.resources_bundle) for bundle in gang.requests] for gang in refused]


def _status() -> Any:
    return GetClusterStatusReply.FromString(internal_kv_get_gcs_client().get_cluster_status())
