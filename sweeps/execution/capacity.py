"""Whether the cluster has room for a trial, will have, or never can."""

import json
from typing import Any

import ray
from ray._private.ray_constants import DEBUG_AUTOSCALING_STATUS
from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply
from ray.experimental.internal_kv import _internal_kv_get, internal_kv_get_gcs_client
from ray.util import placement_group, remove_placement_group
from rich.console import Console

from graphter.errors import InputError
from sweeps.config.spec import Spec
from sweeps.execution.placement import Node, Placement, place

_LOOK_SECONDS = 5
_JOINING_LOOKS = 3  # the nodes of a cluster that has only just started may still be joining


def room_for(spec: Spec, trials_left: int, private: bool, output: Console) -> Placement:
    """The placement on the nodes that are up, once they can hold one trial."""
    placement = place(spec, _nodes(), trials_left)
    if placement.fits:
        return placement
    if private:
        raise _never_fits(placement, f"this machine has {_totals()}")
    output.print(f"No room yet for a trial ({placement}). Waiting for the cluster to grow.")
    request, looks = placement_group([placement.bundle] * placement.workers), 0
    try:
        # A node with room that others are using will do too.
        while not request.wait(_LOOK_SECONDS) and not place(spec, _nodes(), trials_left).fits:
            looks += 1
            if looks >= _JOINING_LOOKS and not _autoscales():
                raise _never_fits(placement, f"the cluster does not autoscale, and has {_totals()}")
            if _autoscales() and _beyond_the_autoscaler(placement):
                raise _never_fits(placement, "the autoscaler may add no nodes that hold it")
    finally:
        remove_placement_group(request)
    return place(spec, _nodes(), trials_left)


def _nodes() -> list[Node]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _totals() -> str:
    nodes = _nodes()
    cpus, gpus = (sum(node.get(kind, 0) for node in nodes) for kind in ("CPU", "GPU"))
    largest = max(node.get("CPU", 0) for node in nodes)
    spread = f" on {len(nodes)} nodes, with at most {largest:g} CPU on one" if len(nodes) > 1 else ""
    return f"{cpus:g} CPU and {gpus:g} GPU{spread}"


def _never_fits(placement: Placement, cause: str) -> InputError:
    return InputError(
        f"A trial needs {placement}, and {cause}. "
        "Lower resources.workers, .cpus_per_worker or .gpus_per_worker, or use device=auto."
    )


def _autoscales() -> bool:
    """Whether an autoscaler or KubeRay looks after the nodes. Ray tells that only through their names."""
    if any(node.instance_id or node.ray_node_type_name for node in _status().cluster_resource_state.node_states):
        return True
    report = json.loads(_internal_kv_get(DEBUG_AUTOSCALING_STATUS) or "{}").get("autoscaler_report", {})  # version 1
    return bool(report.get("active_nodes", {}).keys() - {f"node_{node['NodeID']}" for node in ray.nodes()})


def _beyond_the_autoscaler(placement: Placement) -> bool:
    """Only version 2 of Ray's autoscaler says so."""
    refused, wanted = (
        _status().autoscaling_state.infeasible_gang_resource_requests,
        [placement.bundle] * placement.workers,
    )
    return any([dict(bundle.resources_bundle) for bundle in gang.requests] == wanted for gang in refused)


def _status() -> Any:
    return GetClusterStatusReply.FromString(internal_kv_get_gcs_client().get_cluster_status())
