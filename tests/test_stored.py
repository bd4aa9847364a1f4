"""What earlier releases stored still opens, and gives what it gave then."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import graphter
from graphter.data.dataset import Dataset
from sweeps import agenda, preflight
from sweeps.records import Sweep
from sweeps.summary import summarise
from sweeps.trial import run_trial
from tests.sweeps.helpers import make_spec


@pytest.fixture(params=["v1"])
def stored(request, tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "stored" / request.param, tmp_path / "stored")
    return folder, json.loads((folder / "expected.json").read_text())


def test_model_files(stored):
    folder, expected = stored
    for task, mean_square in expected["models"].items():
        model = graphter.load_model(folder / f"{task}.pt")
        points, labels, _ = Dataset(model.config.data).load("val")
        assert model(points, labels).square().mean().item() == pytest.approx(mean_square, rel=1e-5)


def test_a_sweep_continues_from_the_middle_of_an_epoch(stored, tmp_path):
    folder, expected = stored
    best = summarise(Sweep.find(folder, "tiny"))["best"]
    assert best["model_uri"] == "models:/tiny@best"
    assert graphter.load_encoder(best["encoder"]).layers[0].k == best["params"]["model.k"]

    overrides = ["precision=float64", "model.width=0.03125"]
    spec = make_spec(tmp_path, {"model.k": {"low": 3, "high": 5}}, overrides, trials=2)
    sweep = Sweep.begin(folder / "tiny", spec, *preflight.inspect(spec))
    key = agenda.next_trial(sweep).key
    run_trial(sweep, key, torch.get_num_threads(), gpus=0)
    assert sweep.read(key).metrics == pytest.approx(expected["resumed_trial"], rel=1e-5)


def test_a_sweep_with_finals_gives_the_same_verdicts():
    folder = Path(__file__).parent / "stored/v1-finals"
    sweep, expected = Sweep.open(folder), json.loads((folder / "expected.json").read_text())
    summary = summarise(sweep)
    assert summary["best"]["metrics"] == pytest.approx(expected["best"])
    assert summary["verdicts"] == {name: pytest.approx(verdict) for name, verdict in expected["verdicts"].items()}
    assert (sweep.seconds_spent(), sweep.starts(sweep.trials()[0])[0]["workers"][0]["threads"]) == (12.5, 1)
