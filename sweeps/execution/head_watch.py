"""Noticing that Ray's head has died. Ray itself would end the driver's process, and tell only its log."""

import os
import signal
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console

from graphter.errors import RunError
from graphter.io.storage import Location
from sweeps.background import repeating

_LOOK_SECONDS, _CONNECT_SECONDS = 1.0, 5.0
_MARGIN_SECONDS = 20.0  # before Ray gives up on a head that may come back


@contextmanager
def watching_the_head(private: bool, log: Location, output: Console) -> Iterator[None]:
    """End the block with a RunError once the head, or the node that the driver is on, is gone."""
    import ray

    context = ray.get_runtime_context()
    host, _, port = context.gcs_address.rpartition(":")
    own = [node for node in ray.nodes() if node["NodeID"] == context.get_node_id()]
    patience = 0 if private else float(os.environ.get("RAY_gcs_rpc_server_reconnect_timeout_s", 60)) - _MARGIN_SECONDS  # noqa: SIM112
    silent_since: float | None = None
    cause = ""

    def look() -> None:
        nonlocal silent_since, cause
        if cause:
            return
        if not _is_refused(host.strip("[]"), int(port), or_silent=not private):
            silent_since = None
        elif silent_since is None:
            silent_since = time.monotonic()
            if not private:
                output.print("Ray's head does not answer. Waiting for it to come back.")
        if silent_since is not None and time.monotonic() - silent_since >= patience:
            cause = "Ray's head has died"
        elif any(_is_refused(node["NodeManagerAddress"], node["NodeManagerPort"]) for node in own):
            cause = "Ray's head has died" if private else "The Ray node that the driver runs on has died"
        if cause:
            output.print(
                f"{cause}. Stopping; the same command continues the sweep."
            )  # Ray may yet end the process first
            os.kill(os.getpid(), signal.SIGTERM)

    try:
        with repeating(look, _LOOK_SECONDS):
            yield
    except BaseException as error:
        if cause:
            raise HeadLostError(f"{cause}, perhaps out of memory; see {log}. The same command continues.") from error
        raise


class HeadLostError(RunError):
    """Ray's head, or the driver's node, died."""


def _is_refused(host: str, port: int, or_silent: bool = False) -> bool:
    """Tell whether nothing listens there. A busy process still accepts, and a lost machine is silent."""
    try:
        socket.create_connection((host, port), _CONNECT_SECONDS).close()
    except OSError as error:
        return or_silent or isinstance(error, ConnectionRefusedError)
    return False
