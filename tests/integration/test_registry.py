"""Registered models, used as a colleague would: by name, over HTTP, and without this package."""

import base64
import io
import json
import os
import subprocess
import sys
import urllib.request
from importlib import metadata
from pathlib import Path

import mlflow
import numpy as np
import pytest
import torch
from packaging.requirements import Requirement

import graphter
from graphter.io.results import as_json
from sweeps.records import Sweep
from sweeps.tracking.promotion import promote_run, promote_trial
from sweeps.tracking.store import Store
from tests.cluster.services import Server
from tests.support.helpers import TINY, finish, free_port, run_json, start, write_hdf5_set
from tests.support.sweeps import make_spec, run_here

pytestmark = pytest.mark.slow

CLOUDS = np.random.default_rng(0).normal(size=(5, 24, 3)) * np.random.default_rng(1).uniform(0.1, 0.5, (5, 1, 3))
NAMES = ["<b>x</b>", "it's", "=1+1"]


def prepared(model):
    return torch.stack([model.encoder.prepare(cloud) for cloud in CLOUDS])


@pytest.fixture(scope="module")
def promoted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("promoted") / "my runs"
    data = write_hdf5_set(folder / "shapes")
    (data / "shape_names.txt").write_text("\n".join(NAMES))
    graphter.probe(graphter.pretrain({**TINY, "data.source": data}, folder / "run").encoder, {}, folder / "probe")
    result = run_json("sweeps", "promote", "probe", "--name", "mine", cwd=folder)
    assert result["tracking_uri"] == f"sqlite:///{folder}/runs/mlflow.db"
    return folder, result, graphter.load_model(folder / "probe")


def test_both_models_take_any_floats_and_sizes(promoted):
    _, result, model = promoted
    mlflow.set_tracking_uri(result["tracking_uri"])
    encoder, predictor = (mlflow.pyfunc.load_model(f"models:/{name}@best") for name in ("mine", "mine-predictor"))
    ragged = np.array([CLOUDS[0], CLOUDS[1, :9], np.concatenate(CLOUDS)], object)
    for clouds in (CLOUDS, CLOUDS.astype(np.float32), ragged):
        each = [model.encoder.prepare(cloud)[None] for cloud in clouds]
        np.testing.assert_allclose(
            encoder.predict(clouds), torch.cat([model.encoder.embed(one) for one in each]), atol=1e-5
        )
        probability, label = torch.cat([model(one) for one in each]).softmax(1).max(1)
        answers = predictor.predict(clouds)
        assert list(answers["label"]) == [NAMES[index] for index in label]
        np.testing.assert_allclose(answers["probability"], probability, atol=1e-4)
    assert answers["familiar"].dtype == bool and not answers["familiar"][1]  # it has 9 of 24 points
    assert len(predictor.predict(predictor.input_example)) == 1
    card = mlflow.MlflowClient().get_model_version_by_alias("mine", "best").description
    assert f"\n    Classes:    {', '.join(NAMES)}" in card  # indented, so Markdown leaves it as it is


@pytest.mark.parametrize("name", ["mine-predictor", pytest.param("mine", marks=pytest.mark.exhaustive)])
def test_mlflow_models_serve(promoted, tmp_path, name):
    _, result, model = promoted
    command = [
        sys.executable,
        "-m",
        "mlflow",
        "models",
        "serve",
        "-m",
        f"models:/{name}@best",
        "--env-manager",
        "local",
    ]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment, port = os.environ | {"MLFLOW_TRACKING_URI": result["tracking_uri"], "PATH": path}, free_port()

    def ask(inputs):
        body, kind = json.dumps({"inputs": inputs}).encode(), {"Content-Type": "application/json"}
        request = urllib.request.Request(f"http://127.0.0.1:{port}/invocations", body, kind)
        return json.load(urllib.request.urlopen(request))["predictions"]

    np.save(file := io.BytesIO(), CLOUDS)
    with Server([*command, "--host", "127.0.0.1", "--port", port], port, tmp_path / "log", env=environment):
        answers, to_packed = ask(CLOUDS.tolist()), ask([base64.b64encode(file.getvalue()).decode()])
        for bad, cause in [([[[1, 2], [3, 4]]], "Error: Cloud 0"), (["a chair"], "Error: A text must be an .npy")]:
            with pytest.raises(urllib.error.HTTPError, match="400") as refusal:
                ask(bad)
            assert cause in json.load(refusal.value)["message"]
    if name == "mine":
        np.testing.assert_allclose(answers, model.encoder.embed(prepared(model)), atol=1e-5)
        np.testing.assert_array_equal(np.load(io.BytesIO(base64.b64decode(to_packed))), answers)
    else:
        assert [answer["label"] for answer in answers] == [NAMES[index] for index in model(prepared(model)).argmax(1)]
        assert to_packed == answers


def link_with_dependencies(lines, site):
    """What pip would install for these requirements, and nothing else."""
    wanted, seen = [Requirement(line) for line in lines], set()
    while wanted:
        requirement = wanted.pop()
        if (key := (requirement.name.lower(), *requirement.extras)) not in seen:
            seen.add(key)
            installed, extras = metadata.distribution(requirement.name), requirement.extras or [""]
            assert requirement.specifier.contains(installed.version, prereleases=True)
            for top in {file.parts[0] for file in installed.files} - {
                "..",
                *(linked.name for linked in site.iterdir()),
            }:
                (site / top).symlink_to(installed.locate_file(top))
            needs = map(Requirement, installed.requires or [])
            wanted += [
                need
                for need in needs
                if not need.marker or any(need.marker.evaluate({"extra": extra}) for extra in extras)
            ]


ALONE = """
import importlib.util, mlflow, numpy as np
assert not importlib.util.find_spec("graphter") and not importlib.util.find_spec("h5py")
print(*mlflow.pyfunc.load_model("model").predict(np.load("clouds.npy"))["label"])
"""


def test_a_model_needs_only_its_own_requirements(promoted, tmp_path):
    _, result, model = promoted
    mlflow.set_tracking_uri(result["tracking_uri"])
    mlflow.artifacts.download_artifacts(result["predictor_uri"], dst_path=tmp_path / "model")
    (site := tmp_path / "site").mkdir()
    link_with_dependencies((tmp_path / "model/requirements.txt").read_text().split(), site)
    np.save(tmp_path / "clouds.npy", CLOUDS)
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[1] / "support/guard"), str(site)])
    }
    alone = [sys.executable, "-S", "-c", f"import sitecustomize\n{ALONE}"]
    printed = subprocess.check_output(alone, cwd=tmp_path, env=environment, text=True)
    assert printed.split() == [NAMES[index] for index in model(prepared(model)).argmax(1)]


def test_promoting_again_adds_nothing_and_an_unscored_run_takes_no_alias(promoted):
    folder, result, _ = promoted
    store = Store.of(folder / "runs", local=True)
    assert as_json(promote_run(folder / "probe", "mine", store)) == result
    unscored = promote_run(folder / "run", "mine", store)
    assert (unscored.model_uri, unscored.predictor_uri) == ("models:/mine/2", None)
    assert "is not allowed" in finish(start("sweeps", "promote", "probe", "--name", "it's", cwd=folder), 2)[1]
    with pytest.raises(graphter.InputError, match="not the folder of a run"):
        promote_run(folder / "shapes", "mine", store)


def test_a_promoted_trial_labels_parts(tmp_path):
    sweep = run_here(make_spec(tmp_path, {"model.k": [3]}, ["task=segmentation"]), tmp_path / "tiny")
    result = promote_trial(*Sweep.holding(sweep.path / "trials/0000"), "parts", Store.of(tmp_path, local=True))
    predictor, model = (
        mlflow.pyfunc.load_model(result.predictor_uri),
        graphter.load_model(sweep.path / "trials/0000/probe-2"),
    )
    seen = model.best_parts(model(prepared(model), 2), 2).numpy()
    places = prepared(model)[..., 0].argsort(1).numpy(), CLOUDS[..., 0].argsort(1).argsort(1)  # it reorders the points
    expected = np.take_along_axis(np.take_along_axis(seen, places[0], 1), places[1], 1)
    np.testing.assert_array_equal(predictor.predict(CLOUDS, params={"category": model.classes[2].upper()}), expected)
    with pytest.raises(ValueError, match=model.classes[0]):
        predictor.predict(CLOUDS)
