import json
import signal
import subprocess
import sys

import pytest
from typer.testing import CliRunner

import graphter
from graphter.cli.main import app
from tests.support.helpers import TINY, arguments, assert_same_weights, finish, run_json, start, wait_until


def invoke(*words, code=0):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def test_pretrain_then_probe(tmp_path):
    trained = invoke("pretrain", *arguments(TINY), "--out", tmp_path / "[b]run", "--json")
    result = json.loads(trained.stdout)
    assert (result["encoder"], result["epochs"]) == (str(tmp_path / "[b]run/encoder.pt"), 2)
    assert f"epoch 2  loss {result['loss']:.4g}  (constant guess: 1)" in trained.stderr
    assert result["encoder"] in invoke("pretrain", *arguments(TINY), "--out", tmp_path / "[b]run").stdout

    words = "probe", result["encoder"], "--out", tmp_path / "probe", "--test"
    probed = json.loads(invoke(*words, "--json").stdout)
    assert graphter.load_model(probed["model"]).config.model.k == 4
    assert f"test/accuracy: {probed['metrics']['test/accuracy']:.2%}" in invoke(*words).stdout


def test_data_info(hdf5_set):
    expected = {"splits": {"train": 40, "test": 12}, "points": 32, "classes": ["long", "wide", "tall"], "parts": 0}
    assert json.loads(invoke("data", "info", hdf5_set, "--json").stdout).items() >= expected.items()
    assert "Parts: 25" in invoke("data", "info", "synthetic").stdout


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["pretrain", "transform.rate=0"], "transform.rate"),
        (["pretrain", "missing.yaml"], "missing.yaml"),
        (["pretrain", "data.source=/no/such/folder"], "/no/such/folder does not exist"),
        (["pretrain", "device=cuda:99"], "device=auto"),
        (["probe", "/no/such/run"], "/no/such/run does not exist"),
    ],
)
def test_bad_input_exits_with_2_and_creates_nothing(tmp_path, words, message):
    result = invoke(*words, "--out", tmp_path / "run", "--json", code=2)
    assert message in result.stderr and len(result.stderr.splitlines()) == 1
    assert message in json.loads(result.stdout)["error"]
    assert not (tmp_path / "run").exists()


def test_a_failed_run_exits_with_1(tmp_path):
    assert "diverged" in invoke("pretrain", *arguments(TINY), "pretrain.lr=1e30", "--out", tmp_path, code=1).stderr


def test_help_imports_nothing_heavy():
    script = "import sys, graphter.cli.main, sweeps.cli; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "typer" in loaded and not {"torch", "ray", "mlflow", "optuna", "numba"} & set(loaded)
    script = "import sys, graphter.cli.main; assert 'pydantic' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.slow
def test_signals_lose_nothing(tmp_path):
    config = {**TINY, "pretrain.epochs": 40}
    words = "pretrain", *arguments(config), "--out", tmp_path / "stopped"
    history = tmp_path / "stopped/metrics.jsonl"
    for epochs, number, code in [(2, signal.SIGTERM, 130), (10, signal.SIGKILL, -9)]:
        process = start("graphter", *words)
        wait_until(lambda n=epochs: history.exists() and history.read_text().count("\n") >= n, process)
        process.send_signal(number)
        assert "Traceback" not in finish(process, code)[1]
    assert run_json("graphter", *words)["epochs"] == 40
    graphter.pretrain(config, tmp_path / "whole")
    assert_same_weights(tmp_path / "whole/state.pt", tmp_path / "stopped/state.pt", 0)


@pytest.mark.slow
def test_bench_compares_the_same_step():
    small = "data.points=128", "model.width=0.25", "precision=float64"
    result = run_json("graphter", "bench", *small, "--repeats", 1)
    dense, ours = result["forms"]["dense"], result["forms"]["factorised"]
    assert ours["loss"] == pytest.approx(dense["loss"], rel=1e-9)
    assert result["speedup"] == dense["seconds"] / ours["seconds"]
    assert 0 < ours["extra_bytes"] < dense["extra_bytes"]
    assert result["floor_ratio"] == ours["seconds"] / result["floor"]["seconds"]


@pytest.mark.slow
@pytest.mark.exhaustive
def test_bench_varies_the_step():
    result = run_json("graphter", "bench", "data.points=48", "model.width=0.1", "--repeats", 1, "--all", "--peer")
    ours = result["forms"]["factorised"]
    assert result["forms"]["PyTorch Geometric"]["loss"] == pytest.approx(ours["loss"], rel=0.02)
    ratios = {each["name"]: each for each in result["ratios"]}
    assert ratios["k=40 ÷ k=20"]["below"] == ours["seconds"]
    assert ratios["memory: 480 points ÷ 48"]["below"] == ours["extra_bytes"]
