"""The files in cluster/ that cannot run here, against their schemas and linters."""

import json
import os
import re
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
    subprocess.run([program("shellcheck"), FILES / "slurm.sbatch", *FILES.rglob("*.sh")], check=True)


def test_slurm_shows_why_ray_did_not_start(tmp_path):
    stand_ins = {"srun": '[[ "$*" == *--output* ]] || echo "the port is taken"; exit 1'}
    stand_ins["python"] = '[[ "$1" == - ]] && exec sleep 60; echo 127.0.0.1'
    for name, script in stand_ins.items():
        (tmp_path / name).write_text(f"#!/usr/bin/env bash\n{script}")
        (tmp_path / name).chmod(0o755)
    job = {f"SLURM_{name}": "1" for name in ("JOB_ID", "CPUS_PER_TASK", "JOB_NUM_NODES")} | {"SLURMD_NODENAME": "a"}
    environment = os.environ | job | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    ended = subprocess.run(
        ["bash", FILES / "slurm.sbatch"], env=environment, capture_output=True, text=True, timeout=30
    )
    assert ended.returncode == 1 and "the port is taken" in ended.stdout and "did not come up" in ended.stderr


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
    assert "--gpus all" in config["docker"]["worker_run_options"]
    head, worker = (config["available_node_types"][name]["node_config"] for name in ("head", "gpu"))
    assert head["ImageId"] and worker["ImageId"]
    made = {name: each["Properties"] for name, each in read("aws-roles.yaml")["Resources"].items()}
    roles = {each["InstanceProfileName"]: each["Roles"][0]["Ref"] for each in made.values() if "Roles" in each}
    head_role, worker_role = (roles[each["IamInstanceProfile"]["Name"]] for each in (head, worker))
    passing = {"Effect": "Allow", "Action": "iam:PassRole", "Resource": {"Fn::GetAtt": [worker_role, "Arn"]}}
    assert passing in made[head_role]["Policies"][0]["PolicyDocument"]["Statement"]


def test_the_image_has_what_the_launcher_and_gke_need():
    text = (FILES / "Dockerfile").read_text().replace("\\\n", "")
    variables = dict(word.split("=") for word in re.search("^ENV (.*)", text, re.M)[1].split())
    assert variables["HOME"] == re.search("^WORKDIR (.*)", text, re.M)[1] and "openssh-client" in text
    assert "/usr/local/nvidia/lib64" in variables["LD_LIBRARY_PATH"] and "/usr/local/bin/sweep-job" in text


@pytest.mark.parametrize("name", ["raycluster", "rayjob"])
def test_the_pods_of_the_kuberay_manifests(name):
    spec = read(f"kuberay/{name}.yaml")["spec"]
    cluster = spec.get("rayClusterSpec", spec)
    assert cluster["authOptions"] == {"mode": "token"}
    for group in [cluster["headGroupSpec"], *cluster["workerGroupSpecs"]]:
        secrets = [each["secretRef"]["name"] for each in group["template"]["spec"]["containers"][0]["envFrom"]]
        assert read(f"kuberay/{name}.yaml")["metadata"]["name"] not in secrets  # KubeRay's token takes that name
        template = {
            "apiVersion": "v1",
            "kind": "PodTemplate",
            "metadata": {"name": name},
            "template": group["template"],
        }
        kubernetes_validate.validate(template, "1.32", strict=True)


def test_the_rayjob_runs_a_valid_sweep_on_the_same_cluster_and_restarts():
    job = read("kuberay/rayjob.yaml")["spec"]
    standing = read("kuberay/raycluster.yaml")["spec"]
    standing["workerGroupSpecs"][0] |= {"replicas": 0, "minReplicas": 0}
    assert job["backoffLimit"] > 0 and job["rayClusterSpec"] == standing and job["entrypoint"].startswith("sweep-job ")
    assert load_spec(*settings.split_arguments(shlex.split(job["entrypoint"])[1:-2])).resources.gpus_per_worker == 1
