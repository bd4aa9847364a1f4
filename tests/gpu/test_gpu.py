"""Training on a real GPU, and compiling for GPUs that are not there."""

import json
import os
import subprocess
import sys

import pytest
import torch
from torch import distributed as dist

import graphter
from graphter.data.dataset import Dataset
from graphter.errors import Interrupted
from graphter.io.history import read_history
from graphter.objectives.network import PretextNetwork
from graphter.ops.functions import knn
from graphter.runs import pretraining
from graphter.runtime import workers
from graphter.training.cuda_graph import Replayed
from graphter.training.step import Step
from tests.support.helpers import TINY, arguments, assert_same_weights, finish, free_port, start
from tests.unit.graphter.test_ops import assert_nearest
from tests.unit.graphter.test_training import StopAfter

# 21 steps an epoch: more than the host runs ahead, with a smaller last batch.
SMALL = {**TINY, "device": "cuda", "data.limit": 163, "data.points": 96, "model.width": 0.25, "pretrain.epochs": 3}


@pytest.mark.slow
def test_the_kernels_compile_for_ampere_and_hopper():
    pytest.importorskip("triton")
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    subprocess.run([sys.executable, "-m", "tests.gpu.compile_kernels", "80", "90"], env=environment, check=True)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("points", "channels", "k"), [(1024, 3, 20), (1000, 64, 40), (333, 200, 7)])
def test_knn_at_full_size(points, channels, k, dtype):
    with torch.device("cuda"):
        torch.manual_seed(0)
        cloud = torch.randn(2, points, channels).to(dtype)
        assert_nearest(cloud, knn(cloud, k), k, tolerance=1e-5 * channels)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"precision": "bf16"},
        {"transform.kind": "lowpass", "transform.sampling": "local"},
        {"data.augment": "rotate"},
        {"model.decoder": "paper"},
        {"pretrain.norm_group": 3},
        {"pretrain.norm_group": 2},
        {"pretrain.objective.contrastive": 0.3, "data.resample": "farthest", "model.encoder": "static"},
    ],
    ids=["float32", "bf16", "lowpass", "augmented", "paper", "uneven groups", "groups", "contrastive"],
)
def test_replayed_resumed_and_plain_steps_give_the_same_bits(tmp_path, monkeypatch, changes):
    config = {**SMALL, **changes}
    graphter.pretrain(config, tmp_path / "whole")
    for looks in (1, 2):
        with pytest.raises(Interrupted):
            graphter.pretrain(config, tmp_path / "pieces", StopAfter(looks))
    graphter.pretrain(config, tmp_path / "pieces")
    monkeypatch.setattr(pretraining, "spare_bytes", lambda device: 0)  # so the data stays on the host
    graphter.pretrain(config, tmp_path / "plain")
    for other in ("pieces", "plain"):
        assert_same_weights(tmp_path / "whole/state.pt", tmp_path / other / "state.pt", 0)
        assert read_history(tmp_path / other)[-1]["loss"] == read_history(tmp_path / "whole")[-1]["loss"]


@pytest.mark.gpu
@pytest.mark.parametrize("task", ["classification", "segmentation"])
def test_a_step_never_waits_for_the_gpu(task):
    config = graphter.load_config(SMALL, {"task": task})
    network = PretextNetwork(config).cuda()
    schedule = pretraining.pretext_schedule(config, 8)
    step = Step(network, pretraining.pretext_losses(network, torch.rand(8, 96, 3).cuda()), schedule, on_device=True)
    batch = torch.arange(8).cuda()
    first, _ = (step(batch, 0, 0, 1).item() for _ in range(2))
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = [step(batch, 0, 0, 1).clone() for _ in range(20)]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert losses[-1] < first


@pytest.mark.gpu
@pytest.mark.parametrize("task", ["classification", "segmentation"])
@pytest.mark.parametrize("kind", ["linear", "head", "finetune"])
@pytest.mark.parametrize("name", ["torch", "triton"])
def test_a_model_from_a_gpu_answers_alike_on_the_cpu(tmp_path, monkeypatch, task, kind, name):
    monkeypatch.setenv("GRAPHTER_BACKEND", name)
    encoder = graphter.pretrain({**SMALL, "task": task, "pretrain.epochs": 1}, tmp_path / "run").encoder
    result = graphter.probe(encoder, {"probe.kind": kind, "device": "cuda"}, tmp_path / "probe", test=True)
    monkeypatch.delenv("GRAPHTER_BACKEND")
    model = graphter.load_model(result.model).double()
    points, labels, *_ = Dataset(model.config.data).sample("val", 10)
    torch.testing.assert_close(model(points, labels), model.cuda()(points.cuda(), labels).cpu())


@pytest.mark.gpu
def test_a_graph_holds_an_all_reduce_of_a_group_of_one(monkeypatch):
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    workers.join("nccl", store=dist.HashStore(), rank=0, world_size=1)

    def work(batch):
        workers.add_up(doubled := 2 * batch)
        return (doubled,)

    try:
        replayed = Replayed(torch.Generator("cuda"))
        assert [replayed(work, torch.full((1,), value).cuda())[0].item() for value in (1.0, 2.0, 3.0)] == [2, 4, 6]
    finally:
        replayed = None
        workers.leave()


OVER_GLOO = """
import sys
from graphter.cli.main import app
from graphter.runtime import workers
workers.join("gloo")
app(sys.argv[1:])
"""


@pytest.mark.gpu
@pytest.mark.parametrize("module", ["graphter", "over_gloo"], ids=["nccl", "gloo"])
@pytest.mark.parametrize("group", [4, 8], ids=["whole groups", "a split group"])
def test_two_workers_give_the_weights_of_one(tmp_path, module, group):
    (tmp_path / "over_gloo.py").write_text(OVER_GLOO)
    settings = {**SMALL, "precision": "float64", "data.limit": 17, "pretrain.epochs": 3, "pretrain.norm_group": group}
    settings["pretrain.objective.contrastive"] = 0.3
    graphter.pretrain(settings, tmp_path / "one")
    meeting = {
        "WORLD_SIZE": "2",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(free_port()),
        "NCCL_SOCKET_IFNAME": "lo",
    }
    meeting["GLOO_SOCKET_IFNAME"] = "lo"
    words, pair = ("pretrain", *arguments(settings), "--out", tmp_path / "two"), []
    for rank in range(2):
        own = {"RANK": str(rank), "LOCAL_RANK": str(rank % torch.cuda.device_count())}
        if torch.cuda.device_count() == 1:  # NCCL lets two workers share a GPU only if it takes them for two machines
            own["NCCL_HOSTID"] = f"worker-{rank}"
        pair.append(start(module, *words, env=os.environ | meeting | own, cwd=tmp_path))
    for worker in pair:
        finish(worker)
    assert_same_weights(tmp_path / "one/state.pt", tmp_path / "two/state.pt")


WITHOUT_THE_LARGE_LIBRARIES = """
import runpy, sys
sys.modules |= dict.fromkeys(["ray", "mlflow", "optuna", "trimesh"])
runpy.run_module("tests.gpu.check", run_name="__main__")
"""


@pytest.mark.slow
def test_the_check_resumes_its_recipe_and_needs_no_ray(tmp_path, hdf5_set):
    (tmp_path / "bare.py").write_text(WITHOUT_THE_LARGE_LIBRARIES)
    words = "--folder", tmp_path, "--data", hdf5_set, "--only", "recipe", "--set", *arguments(TINY)
    finish(start("bare", *words, "--minutes", "0.0005", cwd=tmp_path), 1)
    assert "recipe" not in json.loads((tmp_path / "figures.json").read_text())
    finish(start("bare", *words, cwd=tmp_path))
    assert 0 < json.loads((tmp_path / "figures.json").read_text())["recipe"]["test accuracy, head"] <= 1
