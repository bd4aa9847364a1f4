"""Having every node of a cluster help the driver to prepare the shapes."""

import os
from contextlib import ExitStack, suppress
from typing import Any

from graphter.data import exchange
from graphter.errors import InputError
from graphter.io.storage import EXCHANGE_FOLDER, EXCHANGE_VARIABLE, Location
from graphter.plugins.loading import Plugin
from sweeps.config.spec import Spec
from sweeps.execution import ray_session
from sweeps.trial import preflight


def exchange_shapes_in(storage: Location) -> None:
    """On a cluster, let this process and its workers take prepared shapes from each other. Call it before joining."""
    if not ray_session.is_on_one_machine():
        os.environ.setdefault(EXCHANGE_VARIABLE, str(storage / EXCHANGE_FOLDER))


def ask_for_help(spec: Spec, stack: ExitStack) -> None:
    """Have all nodes open the spec's data too, if this process finds much to prepare. `stack` keeps Ray joined."""

    def start() -> None:
        stack.enter_context(ray_session.connected())
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        task: Any = ray.remote(num_cpus=0, max_calls=1, max_retries=0)(_help)
        nodes = (NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in ray.nodes() if node["Alive"])
        tasks = [task.options(scheduling_strategy=node).remote(spec, spec.plugins()) for node in nodes]
        stack.callback(tasks.clear)  # Ray would report the errors of tasks that are forgotten earlier

    if not ray_session.is_on_one_machine():
        exchange.on_work[:] = [start]
        stack.callback(exchange.on_work.clear)


def _help(spec: Spec, plugins: list[Plugin]) -> None:
    with suppress(InputError, OSError):  # the driver and the check of the nodes report those
        for plugin in plugins:
            plugin.load()
        preflight.inspect(spec)
