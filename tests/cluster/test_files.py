"""The files in cluster/ that cannot run here, against their schemas and linters."""

import json
import os
import shlex
import subprocess

import kubernetes_validate
import pytest
import yaml

from graphter.config import settings
from sweeps.config.loading import load_spec
from tests.cluster.services import ROOT, program

FILES = ROOT / "cluster"


def read(name):
    return yaml.safe_load((FILES / name).read_text())


def test_the_shell_scripts():
    subprocess.run([program("shellcheck"), FILES / "slurm.sbatch", FILES / "mlflow/serve.sh"], check=True)


def test_the_dockerfile():
    linted = subprocess.run([program("dockerfile-utils"), "lint", "--json", FILES / "Dockerfile"], capture_output=True)
    assert (linted.returncode, json.loads(linted.stdout)) == (0, [])
    copies = [line.split()[1:-1] for line in (FILES / "Dockerfile").read_text().splitlines() if line.startswith("COPY")]
    allowed = (FILES / "Dockerfile.dockerignore").read_text().split()
    assert all((ROOT / source).exists() and f"!{source}" in allowed for sources in copies for source in sources)


def test_the_compose_file_needs_passwords_and_publishes_only_on_loopback():
    command = [program("docker-compose"), "-f", FILES / "mlflow/compose.yaml", "config", "--format", "json"]
    given = dict.fromkeys(["PGPASSWORD", "MLFLOW_AUTH_ADMIN_PASSWORD", "MLFLOW_ARTIFACTS_DESTINATION"], "set")
    services = json.loads(subprocess.check_output(command, env=os.environ | given))["services"]
    assert [port["host_ip"] for service in services.values() for port in service.get("ports", [])] == ["127.0.0.1"]
    for name in given:
        assert subprocess.run(command, env=os.environ | given | {name: ""}, capture_output=True).returncode


def test_the_launcher_file():
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = read("aws.yaml")
    validate_config(prepare_config(config))
    assert config["auth_mode"] == "token" and "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][-1]


@pytest.mark.parametrize("name", ["raycluster", "rayjob"])
def test_the_pods_of_the_kuberay_manifests(name):
    spec = read(f"kuberay/{name}.yaml")["spec"]
    cluster = spec.get("rayClusterSpec", spec)
    assert cluster["authOptions"] == {"mode": "token"}
    for group in [cluster["headGroupSpec"], *cluster["workerGroupSpecs"]]:
        template = {
            "apiVersion": "v1",
            "kind": "PodTemplate",
            "metadata": {"name": name},
            "template": group["template"],
        }
        kubernetes_validate.validate(template, "1.32", strict=True)


def test_the_rayjob_runs_a_valid_sweep_on_the_same_cluster_and_restarts():
    job = read("kuberay/rayjob.yaml")["spec"]
    assert job["backoffLimit"] > 0 and job["rayClusterSpec"] == read("kuberay/raycluster.yaml")["spec"]
    assert load_spec(*settings.split_arguments(shlex.split(job["entrypoint"])[4:-2])).resources.gpus_per_worker == 1
