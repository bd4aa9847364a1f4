"""Before any trial, every node tries what a trial would need of it."""

import os
import socket
import uuid
from typing import Any

import ray
import torch
from ray.exceptions import RayError, RayTaskError, RuntimeEnvSetupError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from rich.console import Console

from graphter.errors import InputError
from graphter.io.storage import Location, write_atomically
from graphter.plugins.loading import Plugin
from graphter.runtime import workers
from sweeps.execution.placement import Placement
from sweeps.records import Sweep
from sweeps.trial import preflight


def check_nodes(sweep: Sweep, claim: Location, placement: Placement, output: Console) -> None:
    """Check every node, and raise one InputError for all faults. This leaves data from S3 in each node's cache."""
    nodes = [node for node in ray.nodes() if node["Alive"]]
    output.print(f"Checking storage and data on {len(nodes)} node{'s' * (len(nodes) > 1)}.")
    # The process ends with the check, so that it holds neither the data nor torch in memory.
    check = ray.remote(num_cpus=0, max_calls=1, max_retries=0)(_check_here)
    answers = [
        check.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)).remote(
            sweep, claim, sweep.spec.plugins(), _can_train(node, placement), placement.gpus > 0
        )
        for node in nodes
    ]
    faults: dict[str, list[str]] = {}
    without_cuda = []
    for node, answer in zip(nodes, answers, strict=True):
        name = f"{node['NodeManagerHostname']} ({node['NodeID'][:6]})"
        try:
            fault, uses_cpu = ray.get(answer)
        except (RayTaskError, RuntimeEnvSetupError) as error:
            last_line = str(error).strip().rpartition("\n")[2]
            fault, uses_cpu = f"{last_line}. Install graphter there, or submit a job with --working-dir.", False
        except RayError:  # the node went away, which a sweep survives
            continue
        if fault:
            faults.setdefault(fault, []).append(name)
        elif uses_cpu:
            without_cuda.append(name)
    if without_cuda:
        output.print(f"torch has no CUDA on {_listed(without_cuda)}, so trials there will run on the CPU.")
    if faults:
        raise InputError("\n".join(f"On {_listed(names)}: {fault}" for fault, names in faults.items()))


def _can_train(node: dict[str, Any], placement: Placement) -> bool:
    return all(node["Resources"].get(kind, 0) >= amount for kind, amount in placement.bundle.items())


def _listed(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more nodes" if len(names) > 3 else "")


def _check_here(
    sweep: Sweep, claim: Location, plugins: list[Plugin], trains: bool, on_gpu: bool
) -> tuple[str | None, bool]:
    """Return what is wrong on this node, if anything, and whether trials that hold its GPU would run on the CPU."""
    fault = None
    if not os.environ.get("CUDA_VISIBLE_DEVICES"):  # Ray may hide all GPUs from a task that reserves none
        os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    try:
        if trains and on_gpu and (cause := workers.cuda_fault(sweep.spec.fixed["device"])):
            raise InputError(cause)
        _check_storage(sweep, claim)
        for plugin in plugins if trains else []:
            plugin.load()
        found = preflight.inspect(sweep.spec).inputs if trains else {}
        if differing := " and ".join(name for name in found if found[name] != sweep.inputs[name]):
            fault = f"its copy of the {differing} differs from the driver's. Give every node the same files."
    except (InputError, OSError) as error:
        fault = str(error)
    return fault, trains and on_gpu and not torch.cuda.is_available()


def _check_storage(sweep: Sweep, claim: Location) -> None:
    storage = sweep.path.parent
    if not claim.is_file():
        raise InputError(f"{storage} is not shared with the driver. Give --storage a folder of all nodes, or s3://….")
    trace = claim.parent / f"{socket.gethostname()}-{uuid.uuid4().hex}.check"
    try:
        write_atomically(trace, "written")
        trace.unlink()
    except OSError as error:
        raise InputError(f"{storage} cannot be written: {error.strerror or error}. Check its permissions.") from None
