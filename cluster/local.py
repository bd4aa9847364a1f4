"""A Ray cluster of two nodes on this machine, for trying jobs. It listens on 127.0.0.1 and asks for a token."""

import argparse
import os
import secrets
import signal
import site
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpus", type=int, default=max(1, (os.cpu_count() or 1) // 2), help="for each node")
    parser.add_argument("--gpus", type=int, default=0, help="logical GPUs for each node, to see where trials go")
    parser.add_argument("--port", type=int, default=8265, help="of the dashboard, which takes the jobs")
    parser.add_argument("--no-dashboard", action="store_true", help="then `run` joins it, but no job can be sent")
    return parser.parse_args()


def stay_on_this_machine() -> None:
    """Ray reads these as it is imported."""
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    os.environ.update(
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        RAY_USAGE_STATS_ENABLED="0",
        RAY_USAGE_STATS_REPORT_URL="off",
        RAY_AUTH_MODE="token",
        RAY_AUTH_TOKEN=secrets.token_hex(32),
        GLOO_SOCKET_IFNAME=loopback,
        NCCL_SOCKET_IFNAME=loopback,
        PATH=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),  # a job's `python` is this one
    )


def use_home(folder: Path) -> None:
    """Ray's head asks the clouds' metadata addresses where it runs, unless its HOME holds a cluster file."""
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    for name, default in [
        ("XDG_CACHE_HOME", ".cache"),
        ("AWS_CONFIG_FILE", ".aws/config"),
        ("AWS_SHARED_CREDENTIALS_FILE", ".aws/credentials"),
    ]:
        os.environ.setdefault(name, str(Path.home() / default))
    os.environ.update(PYTHONUSERBASE=site.getuserbase(), HOME=str(folder))


def serve(options: argparse.Namespace, folder: Path) -> None:
    from ray.cluster_utils import Cluster

    node = {"num_cpus": options.cpus, "num_gpus": options.gpus, "dashboard_agent_listen_port": 0}
    os.environ["GRAPHTER_LOGICAL_GPUS"] = "1"  # so trials that hold one may run on the CPU
    cluster = Cluster(shutdown_at_exit=False)
    try:
        cluster.add_node(**node, include_dashboard=not options.no_dashboard, dashboard_port=options.port)
        node["temp_dir"] = str(folder)  # or each node would unpack a job's files over the other's
        second = cluster.add_node(**node)
        shared = {name: os.environ[name] for name in ("RAY_AUTH_MODE", "RAY_AUTH_TOKEN")}
        shared |= {"RAY_ADDRESS": cluster.address, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        if not options.no_dashboard:
            shared["RAY_API_SERVER_ADDRESS"] = f"http://127.0.0.1:{options.port}"
        (folder / "env").write_text("".join(f"export {name}={value}\n" for name, value in shared.items()))
        print(f"Two nodes are up, until Ctrl-C. In another terminal:\nsource {folder / 'env'}", flush=True)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.default_int_handler)
        while True:
            time.sleep(1)
            if "raylet" in dict(second.dead_processes()):  # as a cloud replaces a preempted machine
                cluster.remove_node(second, allow_graceful=False)
                second = cluster.add_node(**node)
    finally:
        cluster.shutdown()


if __name__ == "__main__":
    chosen = read_options()
    with tempfile.TemporaryDirectory(prefix="ray-") as private, suppress(KeyboardInterrupt):
        stay_on_this_machine()
        use_home(Path(private))
        serve(chosen, Path(private))
