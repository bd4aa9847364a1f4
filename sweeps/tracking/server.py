"""Serving the MLflow UI or a registered model, on loopback."""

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
    """Start the UI's server, and yield its address and its process."""
    variables = {
        "MLFLOW_BACKEND_STORE_URI": store.uri,  # not an argument, which other users could read
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # saves gigabytes and most of the start-up time
    }
    with _started(["server"], variables, port, log) as server:
        yield server


@contextmanager
def serving_model(tracking_uri: str, address: str, log: Path) -> Iterator[str]:
    """Serve a registered model from this Python on a free port, and yield the server's address."""
    with socket.create_server((_HOST, 0)) as free:
        port = free.getsockname()[1]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])  # it calls uvicorn by name
    arguments = ["models", "serve", "--model-uri", address, "--env-manager", "local"]
    with _started(arguments, {"MLFLOW_TRACKING_URI": tracking_uri, "PATH": path}, port, log) as (url, _):
        yield url


@contextmanager
def _started(
    arguments: list[str], variables: dict[str, str], port: int, log: Path
) -> Iterator[tuple[str, subprocess.Popen[bytes]]]:
    """Run one of MLflow's servers, and yield once it answers. Leaving stops it and its children."""
    command = [sys.executable, "-m", "mlflow", *arguments, "--host", _HOST, "--port", str(port), "--workers", "1"]
    environment = {**MLFLOW_ENVIRONMENT, **os.environ, **variables}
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
