"""Serving the MLflow UI for a storage, on loopback."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from graphter.errors import InputError, RunError
from sweeps.tracking.store import MLFLOW_ENVIRONMENT, Store

_HOST = "127.0.0.1"


def runs_page(experiment_id: str, sweep_id: str | None = None) -> str:
    view = f"&viewStateShareKey={sweep_id}" if sweep_id else ""
    return f"/#/experiments/{experiment_id}/runs?workflowType=machine_learning{view}"


def check_port(port: int) -> None:
    try:
        socket.create_server((_HOST, port)).close()
    except OSError as error:
        raise InputError(
            f"Port {port} cannot be used: {os.strerror(error.errno or 0)}. Choose another --port."
        ) from None


@contextmanager
def serving(store: Store, port: int, log: Path) -> Iterator[tuple[str, subprocess.Popen[bytes]]]:
    """Start the server, and yield its address and its process once it answers. Leaving stops it and its children."""
    command = [sys.executable, "-m", "mlflow", "server", "--host", _HOST, "--port", str(port), "--workers", "1"]
    environment = {
        **MLFLOW_ENVIRONMENT,
        **os.environ,
        "MLFLOW_BACKEND_STORE_URI": store.uri,  # not an argument, which other users could read
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # saves gigabytes and most of the start-up time
    }
    with log.open("w") as sink:
        server = subprocess.Popen(
            command, env=environment, cwd=log.parent, stdout=sink, stderr=sink, start_new_session=True
        )
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        while not _answers(port):
            if server.poll() is not None:
                raise RunError(f"The MLflow server did not start. See {log}.")
            time.sleep(0.2)
        yield f"http://{_HOST}:{port}", server
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGTERM)
        server.wait()


def _answers(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex((_HOST, port)) == 0
