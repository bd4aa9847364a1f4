"""Joining a Ray cluster, or starting a private one that stays on this machine."""

import os
import secrets
import site
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sweeps.placement import Node

_OBJECT_STORE_BYTES = 256 << 20  # trials exchange files, not Ray objects
_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"


def in_job() -> bool:
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def joins_cluster() -> bool:
    return in_job() or os.environ.get("RAY_ADDRESS", "local") not in ("", "local")


@contextmanager
def connected() -> Iterator[list[Node]]:
    """Yields the resources of the nodes that are up. Ray must not have been imported before."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    os.environ.update(
        TUNE_DISABLE_SIGINT_HANDLER="1",  # the records are always current, so there is nothing to wait for
        TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1",
        RAY_CHDIR_TO_TRIAL_DIR="0",
        RAY_COLOR_PREFIX="0",
    )
    if not joins_cluster():
        os.environ.update(
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # on Linux too, this keeps Ray on 127.0.0.1
            RAY_USAGE_STATS_ENABLED="0",
            RAY_AUTH_MODE="token",
            RAY_AUTH_TOKEN=secrets.token_hex(32),
            GLOO_SOCKET_IFNAME=_LOOPBACK,
            NCCL_SOCKET_IFNAME=_LOOPBACK,
        )
    import ray

    with tempfile.TemporaryDirectory(prefix="graphter-ray-") as private_home:
        try:
            if joins_cluster():
                ray.init(address=os.environ.get("RAY_ADDRESS") or "auto")
            else:
                _start_private(Path(private_home))
            yield [node["Resources"] for node in ray.nodes() if node["Alive"]]
        finally:
            ray.shutdown()


def _start_private(private_home: Path) -> None:
    """Ray's head asks the cloud providers' metadata addresses where it runs, even with usage reports off,
    unless its HOME holds a cluster file. So Ray's daemons get a HOME of their own, and workers the real one."""
    import ray

    (private_home / "ray_bootstrap_config.yaml").write_text("{}")
    home = str(Path.home())
    os.environ.update(HOME=str(private_home), PYTHONUSERBASE=site.getuserbase())
    try:
        ray.init(
            address="local",
            include_dashboard=False,
            object_store_memory=_OBJECT_STORE_BYTES,
            runtime_env={"env_vars": {"HOME": home}},
        )
    finally:
        os.environ["HOME"] = home
