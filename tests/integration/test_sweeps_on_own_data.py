"""Sweeps on a user's own data: with few labels, and with rare classes."""

import mlflow
import numpy as np
import pytest
import torch

import graphter
from graphter import InputError
from graphter.data.dataset import Dataset
from graphter.io.history import read_history
from sweeps.analysis.findings import findings
from sweeps.analysis.summary import summarise
from sweeps.config.loading import load_spec
from sweeps.records import Sweep
from sweeps.tracking.model_entry import measure_of
from sweeps.trial import preflight
from tests.support.helpers import TINY, run_json
from tests.support.scans import boxes
from tests.support.shapes import CLASSES, mesh, write_meshes
from tests.support.sweeps import make_spec, run_here, write_spec


@pytest.mark.slow
def test_an_unlabelled_folder_with_a_small_labelled_one(tmp_path):
    write_meshes(tmp_path / "labelled")
    write_meshes(tmp_path / "more", "{kind}_{number}.{suffix}", each=12, seed=1)
    write_meshes(tmp_path / "more", "copy_{kind}_{number}.{suffix}")
    changes = {"data.source": "labelled", "data.unlabelled": "more", "data.limit": None, "data.points": 64}
    changes |= {"finalists": {"top": 1, "seeds": 2}, "resources.concurrent_trials": 1}
    result = run_json(
        "sweeps", "run", write_spec(tmp_path, {"data.augment": ["none", "upright"]}, changes), cwd=tmp_path
    )
    sweep, best = Sweep.open(tmp_path / "runs/tiny"), result["best"]
    assert [trial["state"] for trial in result["trials"]] == ["complete"] * 2 and result["folds"] == 5
    assert len(Dataset(sweep.spec.config().data).pretraining_clouds) == 21 + 36
    assert result["baseline"]["params"] == best["params"] and "5-fold" in (sweep.path / "report.html").read_text()
    run = sweep.read(f"finalists/{best['number']:04d}/seed-1000")
    scores = sweep.shape_scores(run)["val"]
    assert len(scores) == 24 and np.mean(scores) == pytest.approx(run.metrics["val/accuracy"])

    mlflow.set_tracking_uri(best["tracking_uri"])
    raw = np.array([mesh(kind, np.random.default_rng(7)).sample(3000, seed=0) + 5e6 for kind in CLASSES])
    assert list(mlflow.pyfunc.load_model(best["predictor_uri"]).predict(raw)["label"]) == list(CLASSES)


@pytest.mark.slow
def test_a_regression_that_searches_size_pose_and_attributes(tmp_path):
    clouds = boxes(70) * np.random.default_rng(1).lognormal(0, 0.3, (70, 1, 1))
    clouds = np.concatenate([clouds, np.random.default_rng(2).uniform(1, 3, (70, 1, 1)).repeat(150, 1)], 2)
    masses = np.ptp(clouds[..., :3], axis=1).prod(1) * clouds[:, 0, 3]
    np.savez(tmp_path / "set.npz", points=clouds[:60, :, :3], density=clouds[:60, :, 3], labels=masses[:60])
    changes = {"task": "regression", "data.source": "set.npz", "data.limit": None, "data.points": 64}
    changes |= {"finalists": {"top": 2, "seeds": 2}, "resources.concurrent_trials": 1}
    space = {"data.features": [[], ["density"]], "data.size": [False, True], "data.align": ["upright"]}
    result = run_json("sweeps", "run", write_spec(tmp_path, space, changes), cwd=tmp_path)
    best = result["best"]
    assert result["metric"] == "val/r2" and best["metrics"]["val/r2"] > 0.7 and result["verdicts"]["untrained"]
    assert best["params"] == {"data.features": "[density]", "data.size": True, "data.align": "upright"}
    assert "mean absolute error" in (tmp_path / "runs/tiny/report.html").read_text()
    mlflow.set_tracking_uri(best["tracking_uri"])
    served = mlflow.pyfunc.load_model(best["predictor_uri"]).predict(clouds[60:])
    assert np.corrcoef(served["value"], masses[60:])[0, 1] > 0.85 and served["familiar"].any()
    assert mlflow.pyfunc.load_model(best["model_uri"]).predict(clouds[60:]).shape == (10, 128)


def test_no_sweep_runs_without_labels(tmp_path):
    write_meshes(tmp_path / "shapes", "{kind}_{number}.{suffix}")
    with pytest.raises(InputError, match="has no labels"):
        preflight.inspect(make_spec(tmp_path, {"model.k": [3]}, [f"data.source={tmp_path / 'shapes'}"]))
    with pytest.raises(InputError, match="nearly backwards"):
        make_spec(tmp_path, {"model.k": [3]}, metric="val/rankme")


@pytest.mark.parametrize(("metric", "expected"), [(None, "val/class_accuracy"), ("val/accuracy", "val/accuracy")])
def test_where_one_class_dominates_trials_are_ranked_by_the_mean_over_classes(tmp_path, metric, expected):
    clouds, labels = np.random.default_rng(0).normal(size=(60, 30, 3)), np.array(["car"] * 52 + ["van"] * 7 + ["bus"])
    np.savez(tmp_path / "set.npz", points=clouds, labels=labels)
    settings = [f"data.source={tmp_path / 'set.npz'}", "data.limit=null", "probe.folds=1"]
    run_here(make_spec(tmp_path, {"model.k": [3, 4]}, settings, metric=metric), tmp_path / "tiny")
    summary = summarise(Sweep.open(tmp_path / "tiny"))
    said = findings(summary)
    assert summary.metric == expected and ("Metric" in said) == (metric is None)
    assert "same weight" in said["Weights"] and "no val shape is of bus" in said["Unscored"]
    assert graphter.load_model(tmp_path / "tiny/trials/0000/probe-2").balanced


def test_a_sweep_keeps_the_way_that_it_began_to_score(tmp_path, hdf5_set):
    spec = make_spec(tmp_path, {"model.k": [3]}, [f"data.source={hdf5_set}"])
    found = preflight.inspect(spec)
    (tmp_path / "tiny").mkdir()
    Sweep.begin(tmp_path / "tiny", spec, *found._replace(folds=1))
    sweep = run_here(spec, tmp_path / "tiny")
    assert (found.folds, sweep.folds) == (5, 1) and "folds" not in read_history(sweep.path / "trials/0000/probe-2")[0]


def test_the_measure_is_the_one_that_registered_models_hold(tmp_path):
    assert measure_of("val/accuracy", make_spec(tmp_path).fixed, "synthetic-1", 1) == "823ede212dd05a5b"


def test_an_existing_encoder_as_a_start(tmp_path):
    start = graphter.pretrain(TINY | {"model.width": 0.1}, tmp_path / "run").encoder
    (tmp_path / "spec.yaml").write_text(
        f"pretrain: {{init: {start}, epochs: 1, lr: 1e-9}}\ndata: {{points: 24, limit: 20}}"
    )
    sweep = run_here(load_spec(str(tmp_path / "spec.yaml"), {}), tmp_path / "spec")
    trained = graphter.load_encoder(sweep.path / "trials/0000")
    torch.testing.assert_close(list(trained.parameters()), list(graphter.load_encoder(start).parameters()))
    assert "initial encoder" in sweep.inputs
