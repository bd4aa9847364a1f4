"""Real servers on loopback: SeaweedFS for S3, MLflow on PostgreSQL, and the two-node Ray of cluster/local.py."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import boto3
import psutil
import pytest

from tests.support.helpers import free_port, wait_until

ROOT = Path(__file__).parents[2]
ACCESS_KEY, SECRET = "tester", "a-secret-that-must-not-leak"


def program(name, *folders):
    found = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *map(str, folders)]))
    if not found:
        (pytest.fail if os.environ.get("GRAPHTER_TEST_NEEDS_TOOLS") else pytest.skip)(f"{name} is not installed")
    return found


def answers(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def free_port_pair():
    """SeaweedFS also takes the port 10,000 above each that it is given."""
    while (port := free_port()) > 55_000 or answers(port + 10_000):
        pass
    return port


class Server:
    def __init__(self, command, port, log, **options):
        self.command, self.port, self.log, self.options = list(map(str, command)), port, log, options

    def start(self):
        with self.log.open("a") as sink:
            self.process = subprocess.Popen(self.command, stdout=sink, stderr=sink, **self.options)
        wait_until(lambda: answers(self.port), self.process)

    def stop(self):
        with suppress(psutil.NoSuchProcess):
            for process in [psutil.Process(self.process.pid), *psutil.Process(self.process.pid).children(True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        self.process.wait()

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_):
        self.stop()


@contextmanager
def s3_server(folder):
    """Yields the environment that reaches it. It has the bucket `bucket`."""
    identity = {"name": "tester", "credentials": [{"accessKey": ACCESS_KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    limited = {"name": "limited", "credentials": [{"accessKey": "limited", "secretKey": SECRET}]}
    limited["actions"] = [f"{action}:bucket/team/*" for action in ("Read", "Write", "List")]
    (folder / "s3.json").write_text(json.dumps({"identities": [identity, limited]}))
    ports = {part: free_port_pair() for part in ("master", "volume", "filer", "s3")}
    command = [
        *(program("weed"), "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3"),
        *("-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-volume.max=30", "-volume.minFreeSpace=100MiB"),
        *(f"-s3.config={folder}/s3.json", "-s3.port.iceberg=0", *(f"-{part}.port={n}" for part, n in ports.items())),
    ]
    environment = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3']}",
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
    }
    with Server(command, ports["s3"], folder / "log", cwd=folder):
        keys = {"aws_access_key_id": ACCESS_KEY, "aws_secret_access_key": SECRET}
        boto3.client("s3", "us-east-1", endpoint_url=environment["AWS_ENDPOINT_URL"], **keys).create_bucket(
            Bucket="bucket"
        )
        yield environment


@contextmanager
def postgres():
    """Yields its URI. The password is SECRET."""
    programs = Path(program("initdb", *Path("/usr/lib/postgresql").glob("*/bin"))).parent
    owner, port = {"user": "postgres"} if os.geteuid() == 0 else {}, free_port()  # it refuses to run as root
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "password").write_text(SECRET)
        if owner:
            shutil.chown(folder, **owner)
        make = [programs / "initdb", "-D", "data", "-U", "mlflow", "--pwfile=password", "-A", "scram-sha-256", "-N"]
        subprocess.run(make, check=True, capture_output=True, cwd=folder, **owner)
        command = [programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", folder, "-F"]
        with Server(command, port, folder / "log", cwd=folder, **owner):
            yield f"postgresql+psycopg2://mlflow@127.0.0.1:{port}/postgres"


def mlflow_server(folder, database):
    port = free_port()
    environment = os.environ | {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "TMPDIR": str(folder),
        "MLFLOW_BACKEND_STORE_URI": database,
        "MLFLOW_ARTIFACTS_DESTINATION": "s3://bucket/mlflow",
        "MLFLOW_AUTH_ADMIN_PASSWORD": SECRET,
        "MLFLOW_PORT": str(port),
        "MLFLOW_WORKERS": "1",
        "MLFLOW_PUBLIC_URL": "https://mlflow.example",
        "PGPASSWORD": SECRET,
    }
    return Server([ROOT / "cluster/mlflow/serve.sh"], port, folder / "log", cwd=folder, env=environment)


LEFT_BEHIND = """
import json, ray
ray.init(logging_level="ERROR")
its_own = ("JobSupervisor", "_AutoscalingCoordinatorActor")  # Ray keeps one of the latter for the whole cluster
groups = [group for group in ray.util.placement_group_table().values() if group["state"] != "REMOVED"]
actors = [actor["ActorClassName"] for actor in ray._private.state.actors().values() if actor["State"] != "DEAD"]
print(json.dumps(groups + [name for name in actors if name not in its_own]))
"""


class LocalCluster:
    def __init__(self, *options):
        command = [sys.executable, ROOT / "cluster/local.py", "--port", free_port(), *options]
        self.process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True)

    def __enter__(self):
        file = next(line for line in self.process.stdout if line.startswith("source ")).split()[1]
        self.variables = dict(line.split()[1].split("=") for line in Path(file).read_text().splitlines())
        return self

    def __exit__(self, *_):
        family = self.processes()
        self.process.send_signal(signal.SIGINT)
        self.process.communicate(timeout=120)
        for process in psutil.wait_procs(family, timeout=5)[1]:  # Ray's agents may linger for a minute
            process.kill()

    @property
    def environment(self):
        return os.environ | self.variables

    def processes(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def left_behind(self):
        """Placement groups and actors."""
        asked = subprocess.run(
            [sys.executable, "-c", LEFT_BEHIND], env=self.environment, capture_output=True, text=True
        )
        assert asked.returncode == 0, asked.stderr
        return json.loads(asked.stdout.splitlines()[-1])

    def job(self, *words, cwd=ROOT):
        """`ray job …`, as a process."""
        command = [Path(sys.executable).with_name("ray"), "job", *map(str, words)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, env=self.environment, cwd=cwd, **pipes)


@contextmanager
def private_disk(folder, size):
    """Yields a command prefix under which `folder` is an empty disk, and the path at which tests see that disk."""
    folder.mkdir()
    script = 'mount -t tmpfs -o "size=$1" tmpfs "$2" && echo mounted && exec cat'
    command = [program("unshare"), "--map-root-user", "--mount", "sh", "-c", script, "sh", size, folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("this system does not let a user mount a disk")
        prefix = ["nsenter", f"--target={holder.pid}", "--user", "--mount", "--preserve-credentials"]
        yield prefix, Path(f"/proc/{holder.pid}/root{folder}")
