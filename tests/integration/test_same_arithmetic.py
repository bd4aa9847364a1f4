"""One process, torchrun and Ray Train give the same weights in float64, with awkward last batches."""

import json

import pytest
import torch

import graphter
from tests.support.helpers import TINY, arguments, assert_same_weights, finish, free_port, run_json, start

pytestmark = pytest.mark.slow

# 17 shapes: pretraining ends on a batch of 1, the head on a batch of 2, and no split divides among the workers.
SETTINGS = {**TINY, "precision": "float64", "data.limit": 17, "probe.kind": "head", "probe.batch_size": 5}
SETTINGS |= {"model.decoder": "paper", "pretrain.norm_group": 4}  # three workers split those groups, and two do not


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    graphter.pretrain(SETTINGS, folder / "pretrain")
    return folder, graphter.probe(folder / "pretrain", {}, folder / "head", test=True).metrics


def torchrun(*words):
    launch = "--nproc-per-node", 3, "--master-addr", "127.0.0.1", "--master-port", free_port()
    return json.loads(finish(start("torch.distributed.run", *launch, "-m", "graphter", *words, "--json"))[0])


def assert_same_models(load, first, second):
    torch.testing.assert_close(load(first).state_dict(), load(second).state_dict(), rtol=0, atol=1e-8)


def test_torchrun(alone, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    folder, metrics = alone
    torchrun("pretrain", *arguments(SETTINGS), "--out", tmp_path / "pretrain")
    assert_same_weights(folder / "pretrain/state.pt", tmp_path / "pretrain/state.pt")
    assert_same_models(graphter.load_encoder, folder / "pretrain", tmp_path / "pretrain")

    monkeypatch.setenv("GRAPHTER_BACKEND", "torch")  # it too must cope with a worker that has no cloud
    assert torchrun("probe", tmp_path / "pretrain", "--out", tmp_path / "head", "--test")["metrics"] == metrics
    assert_same_models(graphter.load_model, folder / "head", tmp_path / "head")

    two_shapes = "probe.kind=linear", "data.limit=2"
    shared = torchrun("probe", folder / "pretrain", *two_shapes, "--out", tmp_path / "linear")
    single = graphter.probe(folder / "pretrain", dict(word.split("=") for word in two_shapes), tmp_path / "single")
    assert shared["metrics"] == single.metrics
    assert_same_models(graphter.load_encoder, tmp_path / "linear", tmp_path / "single")


def test_the_contrastive_term_under_torchrun(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    settings = {
        **SETTINGS,
        "pretrain.objective.contrastive": 0.3,
        "model.decoder": "light",
        "pretrain.norm_group": 3,  # each worker has a whole group, but for the last batch
        "data.resample": "farthest",
    }
    torchrun("pretrain", *arguments(settings), "--out", tmp_path / "shared")
    graphter.pretrain(settings, tmp_path / "single")
    assert_same_weights(tmp_path / "shared/state.pt", tmp_path / "single/state.pt")
    assert_same_models(graphter.load_encoder, tmp_path / "shared", tmp_path / "single")


def test_finetuning_parts_under_torchrun(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    settings = {**SETTINGS, "task": "segmentation", "probe.kind": "finetune"}
    shared = torchrun("probe", "random", *arguments(settings), "--out", tmp_path / "shared")
    assert shared["metrics"] == graphter.probe("random", settings, tmp_path / "single").metrics
    assert_same_models(graphter.load_model, tmp_path / "shared", tmp_path / "single")


def test_ray_train(alone, tmp_path):
    folder, metrics = alone
    (tmp_path / "pair.yaml").write_text("resources: {workers: 2, cpus_per_worker: 0.5}")
    result = run_json("sweeps", "run", tmp_path / "pair.yaml", *arguments(SETTINGS), "--storage", tmp_path / "runs")
    trial = tmp_path / "runs/pair/trials/0000"
    assert "world_rank=1" in (tmp_path / "runs/pair/ray.log").read_text()
    assert_same_weights(folder / "pretrain/state.pt", trial / "state.pt")
    assert_same_models(graphter.load_model, folder / "head", trial / "probe-2")
    assert result["best"]["metrics"]["val/accuracy"] == metrics["val/accuracy"]
    assert result["baseline"]["state"] == "complete"
