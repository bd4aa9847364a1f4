"""Joining a Ray cluster, or starting a private one that stays on this machine."""

import json
import os
import secrets
import site
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from graphter.errors import InputError
from graphter.io.storage import EXCHANGE_VARIABLE
from sweeps.ending import always_closed
from sweeps.execution.head_watch import watching_the_head
from sweeps.execution.placement import this_machine, usable_cpus

_OBJECT_STORE_BYTES = 256 << 20  # trials exchange files, not Ray objects
_LONGEST_TMPDIR = 30  # a socket's path may have 103 bytes, and Ray adds up to 72
_CALLERS_RAY = "GRAPHTER_CALLERS_RAY"  # describes the Ray session of the program that called `sweeps.run`
_IS_CONNECTED = ContextVar("is_connected", default=False)
_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"


def in_job() -> bool:
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def require_lasting_storage(storage: str | None) -> None:
    """Refuse a storage within a job's current folder, which is a temporary copy that Ray deletes."""
    if not in_job() or "://" in (storage or ""):
        return
    folder = Path(storage or "").expanduser()
    if not folder.is_absolute() or "runtime_resources" in folder.resolve().parts:
        raise InputError(
            "A Ray job runs in a temporary folder, where results would be lost. "
            "Give --storage the absolute path of a folder that every node shares, or s3://BUCKET/FOLDER."
        )


def joins_cluster() -> bool:
    return in_job() or os.environ.get("RAY_ADDRESS", "local") not in ("", "local")


def is_on_one_machine() -> bool:
    return not joins_cluster() or _callers_ray().get("one_machine", False)


def environment_to_join() -> dict[str, str]:
    """Return the variables with which a child process joins this process's Ray session, if it has one."""
    ray = sys.modules.get("ray")
    if ray is None or not ray.is_initialized():
        return {}
    context = ray.get_runtime_context()
    session = {"runtime_env": dict(context.runtime_env), "one_machine": not joins_cluster() and len(ray.nodes()) == 1}
    return {"RAY_ADDRESS": context.gcs_address, _CALLERS_RAY: json.dumps(session)}


def _callers_ray() -> dict[str, Any]:
    return json.loads(os.environ.get(_CALLERS_RAY, "{}"))


@contextmanager
def connected() -> Iterator[None]:
    """Start or join Ray for the block. Ray must not have been imported before, as it reads these variables then.

    Within such a block, a second one changes nothing. If Ray's head dies, the process ends.
    """
    if _IS_CONNECTED.get():
        yield
        return
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    os.environ.update(
        TUNE_DISABLE_SIGINT_HANDLER="1",  # the records are always current, so there is nothing to wait for
        TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1",
        TUNE_GLOBAL_CHECKPOINT_S="1e9",  # nothing reads Tune's own state, which grows with every trial
        RAY_CHDIR_TO_TRIAL_DIR="0",
        RAY_COLOR_PREFIX="0",
    )
    if not joins_cluster():
        os.environ.update(
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # on Linux too, this keeps Ray on 127.0.0.1
            RAY_USAGE_STATS_ENABLED="0",
            RAY_worker_niceness="0",  # or on a busy machine, runs would be far slower than the steps that were timed
            RAY_AUTH_MODE="token",
            RAY_AUTH_TOKEN=secrets.token_hex(32),
            GLOO_SOCKET_IFNAME=_LOOPBACK,
            NCCL_SOCKET_IFNAME=_LOOPBACK,
        )
    import ray

    with always_closed(tempfile.TemporaryDirectory(prefix="graphter-ray-")) as private_home:
        try:
            if joins_cluster():
                _join()
            else:
                _start_private(Path(private_home))
            _IS_CONNECTED.set(True)
            with watching_the_head(private=not joins_cluster()):
                yield
        finally:
            _IS_CONNECTED.set(False)
            ray.shutdown()


def _join() -> None:
    import ray

    runtime_env = {} if in_job() else _callers_ray().get("runtime_env", {})  # Ray adds a job's by itself
    if EXCHANGE_VARIABLE in os.environ and EXCHANGE_VARIABLE not in os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", ""):
        runtime_env["env_vars"] = runtime_env.get("env_vars", {}) | {EXCHANGE_VARIABLE: os.environ[EXCHANGE_VARIABLE]}
    try:
        ray.init(address=os.environ.get("RAY_ADDRESS") or "auto", runtime_env=runtime_env or None)
    except (ConnectionError, ray.exceptions.AuthenticationError) as error:
        raise InputError(f"Cannot join the Ray cluster: {error} Check RAY_ADDRESS and its token.") from None
    if in_job():  # a second node on this machine would unpack the job's folder anew, from under this process
        os.chdir(tempfile.gettempdir())


def _start_private(private_home: Path) -> None:
    """Start a Ray that calls no other machine.

    Its head asks the cloud providers' metadata addresses where it runs, even with usage reports off, unless its HOME
    holds a cluster file. So Ray's daemons get a HOME of their own, and workers the real one.
    """
    import ray

    (private_home / "ray_bootstrap_config.yaml").write_text("{}")
    home = str(Path.home())
    if len(os.fsencode(os.environ.get("RAY_TMPDIR") or os.environ.get("TMPDIR", ""))) > _LONGEST_TMPDIR:
        os.environ["RAY_TMPDIR"] = "/tmp"
    os.environ.update(HOME=str(private_home), PYTHONUSERBASE=site.getuserbase())
    try:
        ray.init(
            address="local",
            num_cpus=usable_cpus(),
            num_gpus=int(this_machine()["GPU"]),  # Ray would count those that this torch cannot use, too
            include_dashboard=False,
            object_store_memory=_OBJECT_STORE_BYTES,
            runtime_env={"env_vars": {"HOME": home}},
        )
    finally:
        os.environ["HOME"] = home
