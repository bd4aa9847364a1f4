"""What release 0.5.0 stored keeps its treatment and its splits, gives the same answers, and continues.

The archive was made with that release. Its shapes include strays, sparse clouds, zeros, a copy, and files and a list
of test shapes that it passed over, so any newer rule would show.
"""

import json
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import mlflow
import numpy as np
import pytest

import graphter
from graphter import serving
from graphter.config import settings
from graphter.config.tree import WHERE_UNRECORDED, Config
from graphter.data.dataset import Dataset
from sweeps.analysis.findings import findings
from sweeps.analysis.summary import summarise
from sweeps.config.loading import load_spec
from sweeps.driver import mend
from sweeps.records import Sweep
from sweeps.report.files import write_report
from sweeps.tracking import syncing
from sweeps.tracking.store import Store
from tests.support.shapes import write_meshes
from tests.support.sweeps import run_here, summary_of
from tests.unit.graphter.test_cli import invoke
from tests.unit.graphter.test_own_data import result_of


@pytest.fixture
def expected(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).parents[1] / "stored/release-0.5.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("expected.json").read_text())


def test_every_later_key_has_a_value_for_records_that_lack_it(expected):
    recorded = settings.flat(json.loads(Path("run/run.json").read_text())["config"])
    later = {
        key
        for key, default in settings.flat(Config().model_dump()).items()
        if key not in recorded and default is not None
    }
    assert later <= WHERE_UNRECORDED.keys() and not WHERE_UNRECORDED.keys() & recorded.keys()


def test_an_unfinished_run_continues(expected):
    assert result_of("pretrain", "data.source=shapes", "--out", "unfinished-run")["loss"] == pytest.approx(
        expected["loss"]
    )
    assert (
        "transform.standardise was false"
        in invoke(
            "pretrain", "data.source=shapes", "transform.standardise=true", "--out", "unfinished-run", code=2
        ).stderr
    )


@pytest.mark.parametrize(
    ("name", "encoder", "source"), [("probe", "run", "shapes"), ("scans-probe", "random", "scans")]
)
def test_a_probe_keeps_its_splits_and_its_answers(expected, name, encoder, source):
    expected, model = expected[name], graphter.load_model(name)
    assert graphter.probe(encoder, {"data.source": source}, name, test=True).metrics == expected["metrics"]
    scored = result_of("evaluate", name, source)
    assert scored["metrics"].items() <= expected["metrics"].items() and scored["shapes"] == expected["sizes"]["test"]
    files = [f"shapes/{file}" for file in expected["embeddings"]]
    invoke("embed", name, *files, "--out", "features.npz")
    assert np.load("features.npz")["features"].sum(1) == pytest.approx(list(expected["embeddings"].values()), rel=1e-5)
    rows = result_of("predict", name, *files)["predictions"]
    assert [row["probability"] for row in rows] == pytest.approx(expected["probabilities"])
    assert rows[0]["familiar"] is None and model.temperature == 1


def test_a_new_probe_keeps_the_encoders_splits_and_other_data_gets_the_new_treatment(expected):
    again = graphter.probe("run", {"data.source": "shapes"}, "again", test=True)
    data = Dataset(graphter.load_model(again.model).config.data)
    assert again.metrics == expected["probe"]["metrics"] and data.source.names("test") == expected["probe"]["test"]
    further = graphter.pretrain(
        {"pretrain.init": "run", "data.source": "shapes", "data.points": 24, "pretrain.epochs": 1}, "further"
    )
    assert graphter.load_encoder(further.encoder).preprocessing.treatment == 1
    write_meshes(Path("other"), seed=9)
    assert (
        graphter.load_encoder(graphter.probe("run", {"data.source": "other"}, "new").model).preprocessing.treatment == 2
    )


def test_an_unfinished_sweep_continues(expected):
    spec = load_spec("tiny.yaml", {"data": {"source": "shapes"}}, Sweep.specs_in(Path("runs").absolute()))
    trials = run_here(spec, Path("runs/tiny").absolute()).trials()
    assert [trial.params for trial in trials] == [trial["params"] for trial in expected["trials"]]
    assert [trial.metrics for trial in trials] == [pytest.approx(trial["metrics"]) for trial in expected["trials"]]


@pytest.mark.slow
def test_a_deleted_last_trial_keeps_its_number(expected):
    shutil.rmtree("runs/tiny/trials/0001")
    sweep = Sweep.open(Path("runs/tiny").absolute())
    mend(sweep, Store.existing(sweep.path.parent))
    assert sweep.next_number() == 2


@pytest.mark.slow
def test_the_registered_model_loads_with_its_own_code_and_with_this_release(expected):
    storage, cloud = Path("runs").absolute(), np.loadtxt("shapes/cone/cone_2.xyz")[None]
    before = list(storage.glob("mlflow.artifacts/**/encoder.pt"))
    synced = syncing.sync(Sweep.open(storage / "tiny"), Store.existing(storage))
    version = mlflow.MlflowClient(synced.tracking_uri).get_model_version_by_alias("tiny", "best")
    assert synced.model_uri == "models:/tiny@best" and "load_model('models:/tiny/1')" in version.description
    assert version.description.count("Probe:") == 1
    (file,) = before
    assert serving._load_pyfunc(str(file)).predict(cloud).sum() == pytest.approx(expected["registered"]["embedding"])
    script = """
import sys, mlflow, numpy
if sys.argv[1] == "installed":
    import graphter.serving
mlflow.set_tracking_uri("sqlite:///runs/mlflow.db")
print(mlflow.pyfunc.load_model("models:/tiny-predictor@best").predict(numpy.loadtxt("shapes/cone/cone_2.xyz")[None]).iloc[0].to_json())
"""
    for code in ("own", "installed"):
        found = json.loads(subprocess.check_output([sys.executable, "-c", script, code]))
        assert found == pytest.approx({key: expected["registered"][key] for key in ("label", "probability")})


@pytest.mark.slow
def test_a_sweep_that_rankme_ranked_reports_and_goes_no_further(expected):
    storage = Path("runs").absolute()
    sweep = Sweep.open(storage / "ranked")
    assert len(summary_of(sweep)["ranking"]) == 2 and "do not rely" in findings(summarise(sweep))["Heuristic"]
    assert "Heuristic" in write_report(sweep, sweep.path).report.read_text()
    assert syncing.sync(sweep, Store.existing(storage)).model_uri is None
    for source, changes in (("ranked.yaml", {}), ("quickstart", {"name": "ranked"})):
        with pytest.raises(graphter.InputError, match="no sweep starts or continues with it"):
            load_spec(source, changes, Sweep.specs_in(storage))
