"""Whether the cluster has room for a trial, will have, or never can."""

import ray
from ray.util import placement_group, remove_placement_group
from rich.console import Console

from graphter.errors import InputError
from sweeps.config.spec import Spec
from sweeps.execution.placement import Node, Placement, place
from sweeps.execution.ray_internals import autoscales, refused_by_the_autoscaler

_LOOK_SECONDS = 5
_JOINING_LOOKS = 3  # the nodes of a cluster that has only just started may still be joining


def room_for(spec: Spec, trials_left: int, private: bool, output: Console) -> Placement:
    """Return the placement on the nodes that are up, once they can hold one trial."""
    placement = place(spec, nodes_up(), trials_left)
    if placement.fits:
        return placement
    if private:
        raise _never_fits(placement, f"this machine has {_totals()}")
    output.print(f"No room yet for a trial ({placement}). Waiting for the cluster to grow.")
    bundles = [placement.bundle] * placement.workers
    request, looks = placement_group(bundles), 0
    try:
        # A node with room that others are using will do too.
        while not request.wait(_LOOK_SECONDS) and not place(spec, nodes_up(), trials_left).fits:
            looks += 1
            if looks >= _JOINING_LOOKS and not autoscales():
                raise _never_fits(placement, f"the cluster does not autoscale, and has {_totals()}")
            if autoscales() and bundles in refused_by_the_autoscaler():
                raise _never_fits(placement, "the autoscaler may add no nodes that hold it")
    finally:
        remove_placement_group(request)
    return place(spec, nodes_up(), trials_left)


def nodes_up() -> list[Node]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _totals() -> str:
    nodes = nodes_up()
    cpus, gpus = (sum(node.get(kind, 0) for node in nodes) for kind in ("CPU", "GPU"))
    largest = max(node.get("CPU", 0) for node in nodes)
    spread = f" on {len(nodes)} nodes, with at most {largest:g} CPU on one" if len(nodes) > 1 else ""
    return f"{cpus:g} CPU and {gpus:g} GPU{spread}"


def _never_fits(placement: Placement, cause: str) -> InputError:
    return InputError(
        f"A trial needs {placement}, and {cause}. "
        "Lower resources.workers, .cpus_per_worker or .gpus_per_worker, or use device=auto."
    )
