"""Noticing that Ray's head has died.

From then on, any call into Ray may block until Ray ends the driver's process, which it explains only in its log. No
signal interrupts such a call, so the thread that notices ends the process itself.
"""

import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager

from graphter.errors import RunError
from sweeps.background import repeating
from sweeps.ending import abandon
from sweeps.execution import ray_log

_LOOK_SECONDS, _CONNECT_SECONDS = 1.0, 5.0
_MARGIN_SECONDS = 20.0  # before Ray gives up on a head that may come back


@contextmanager
def watching_the_head(private: bool) -> Iterator[None]:
    """During the block, abandon the process once the head, or the node that the driver is on, is gone."""
    import ray

    context = ray.get_runtime_context()
    host, _, port = context.gcs_address.rpartition(":")
    own = [node for node in ray.nodes() if node["NodeID"] == context.get_node_id()]
    patience = 0 if private else float(os.environ.get("RAY_gcs_rpc_server_reconnect_timeout_s", 60)) - _MARGIN_SECONDS  # noqa: SIM112
    silent_since: float | None = None

    def look() -> None:
        nonlocal silent_since
        asked = time.monotonic()
        if not _is_refused(host.strip("[]"), int(port), or_silent=not private):
            silent_since = None
        elif silent_since is None:
            silent_since = asked
            if not private:
                ray_log.terminal().print("Ray's head does not answer. Waiting for it to come back.")
        if silent_since is not None and time.monotonic() - silent_since >= patience:
            _give_up("Ray's head")
        if any(_is_refused(node["NodeManagerAddress"], node["NodeManagerPort"]) for node in own):
            _give_up("Ray's head" if private else "The Ray node that the driver runs on")

    try:
        with repeating(look, _LOOK_SECONDS):
            yield
    except Exception:
        look()  # the error may only be a symptom
        raise


def _give_up(what: str) -> None:
    ray_log.terminal().print(f"{what} has died. Stopping.")  # Ray may yet end the process first
    see = f"; see {log}" if (log := ray_log.current_log()) else ""
    abandon(RunError(f"{what} has died, perhaps out of memory{see}. The same command continues."))


def _is_refused(host: str, port: int, or_silent: bool = False) -> bool:
    """Tell whether nothing listens there. A busy process still accepts, and a lost machine is silent."""
    try:
        socket.create_connection((host, port), _CONNECT_SECONDS).close()
    except OSError as error:
        return or_silent or isinstance(error, ConnectionRefusedError)
    return False
