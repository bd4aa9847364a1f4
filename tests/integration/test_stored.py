"""What earlier releases stored still opens, and gives what it gave then."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import graphter
from graphter import serving
from graphter.clouds.geometry import cloud_of
from graphter.clouds.ordering import ordered
from graphter.clouds.reading import read_geometry
from graphter.clouds.signatures import are_among, signature
from graphter.data.dataset import Dataset
from graphter.probes.fitting import validation_answers
from sweeps.records import Sweep
from sweeps.search import scheduler
from sweeps.trial import preflight
from sweeps.trial.order import Order
from sweeps.trial.worker import run_trial
from tests.support.stepped import run_stepped
from tests.support.sweeps import make_spec, summary_of


@pytest.fixture(params=["v1"])
def stored(request, tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "stored" / request.param, tmp_path / "stored")
    return folder, json.loads((folder / "expected.json").read_text())


def test_model_files(stored):
    folder, expected = stored
    for task, mean_square in expected["models"].items():
        model = graphter.load_model(folder / f"{task}.pt")
        points, labels, *_ = Dataset(model.config.data).load("val")
        assert model(points, labels).square().mean().item() == pytest.approx(mean_square, rel=1e-5)


def test_a_sweep_continues_from_the_middle_of_an_epoch(stored, tmp_path):
    folder, expected = stored
    best = summary_of(Sweep.find(folder, "tiny"))["best"]
    assert best["model_uri"] == "models:/tiny@best"
    assert graphter.load_encoder(best["encoder"]).layers[0].k == best["params"]["model.k"]

    spec = make_spec(tmp_path, {"model.k": {"low": 3, "high": 5}}, ["model.width=0.03125"], storage=folder)
    sweep = Sweep.begin(folder / "tiny", spec, *preflight.inspect(spec))
    key = scheduler.next_run(sweep).key
    run_trial(sweep, Order(key), torch.get_num_threads(), gpus=0)
    assert sweep.read(key).metrics == pytest.approx(expected["resumed_trial"], rel=1e-5)


def test_a_sweep_with_finals_gives_the_same_verdicts():
    folder = Path(__file__).parents[1] / "stored/v1-finals"
    sweep, expected = Sweep.open(folder), json.loads((folder / "expected.json").read_text())
    summary = summary_of(sweep)
    assert summary["best"]["metrics"] == pytest.approx(expected["best"])
    assert summary["verdicts"] == {name: pytest.approx(verdict) for name, verdict in expected["verdicts"].items()}
    assert (summary["time"]["seconds"], sweep.starts(sweep.trials()[0])[0]["workers"][0]["threads"]) == (12.5, 1)


def test_a_prepared_file_its_model_and_its_features():
    folder = Path(__file__).parents[1] / "stored/v1-own-data"
    expected, model = json.loads((folder / "expected.json").read_text()), graphter.load_model(folder / "probe")
    data = Dataset(model.config.data.model_copy(update={"source": str(folder / "set.h5")}))
    assert (data.fingerprint, data.sizes, data.classes) == (model.fitted_on, expected["sizes"], model.classes)
    assert validation_answers(model, data, folder / "probe", graphter.Reporter()).metrics("val") == expected["metrics"]
    cloud = model.encoder.prepare(folder / "cone.off")
    assert min((stored - cloud).abs().max() for stored in data.load("all").points) < 1e-6
    signatures = np.concatenate([details["signature"] for details in data.source.details.values()])
    assert are_among(signature(read_geometry(folder / "cone.off"), 1)[None], signatures).all()
    (match,) = graphter.similar(model, folder / "cone.off", folder / "features.npz", top=1).queries[0].matches
    assert (match.name, match.similarity) == ("cone/cone_0.off", pytest.approx(1, abs=1e-4))


def test_a_prepared_file_and_a_calibrated_model_of_version_2(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "stored/v2", tmp_path / "stored")
    expected = json.loads((folder / "expected.json").read_text())
    probed = graphter.probe("random", {"data.source": folder / "set.h5"}, folder / "probe", test=True)
    assert probed.metrics == expected["metrics"]
    found = serving._load_pyfunc(str(probed.model)).predict(expected["shapes"]).to_dict("list")
    assert found == {column: pytest.approx(values) for column, values in expected["predictions"].items()}
    remembered = graphter.load_model(probed.model).fitted_shapes.signatures.double().numpy()
    stored = Dataset(graphter.load_config({"data.source": folder / "set.h5", "data.points": 24}).data).signatures("all")
    again = signature(ordered(cloud_of(expected["shapes"][0][:-1])), 2)
    assert are_among(remembered, stored).all() and are_among(again[None], stored).all()


@pytest.mark.parametrize("task", ["v3/regression", "v3/segmentation", "v4/regression"])
def test_files_of_versions_3_and_4_keep_their_size_pose_and_attributes(tmp_path, task):
    folder = shutil.copytree(Path(__file__).parents[1] / "stored" / task, tmp_path / "stored")
    expected, model = json.loads((folder / "expected.json").read_text()), graphter.load_model(folder / "model.pt")
    assert graphter.evaluate(model, folder / "set.h5").metrics == pytest.approx(expected["metrics"], rel=1e-5)
    found = model(**model.prepare(expected["shape"]), category=1)
    assert found.flatten().tolist() == pytest.approx(expected["answer"], rel=1e-5, abs=1e-5)


def test_a_state_of_version_2_trains_on_to_the_same_loss(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "stored/v2-state", tmp_path / "stored")
    assert torch.load(folder / "run/state.pt", weights_only=True)["version"] == 2
    expected = json.loads((folder / "expected.json").read_text())["loss"]
    assert graphter.pretrain({}, folder / "run").loss == pytest.approx(expected, rel=1e-8)


def test_a_sweep_of_version_3_keeps_its_survivor_and_trains_it_on(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "stored/v3-survivor", tmp_path / "stored")
    expected, summary = json.loads((folder / "expected.json").read_text()), summary_of(Sweep.open(folder / "tiny"))
    assert {key: summary[key] for key in expected} == expected
    longer = run_stepped(
        make_spec(tmp_path, {"model.k": [2, 3, 4]}, ["model.width=0.03125"], folder, time_budget=120), folder / "tiny"
    )
    assert summary_of(longer)["best"]["epochs"] > summary["best"]["epochs"]
    assert summary_of(longer)["survivor"] == summary["survivor"]
