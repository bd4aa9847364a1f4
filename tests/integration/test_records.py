"""Stored settings win over changed defaults, and damaged records cost only what they held."""

import json
import os
import shutil
import time

import pytest
from mlflow import MlflowClient

import graphter
from graphter import InputError
from graphter.config import settings
from sweeps.config import loading
from sweeps.config.loading import load_spec
from sweeps.driver import mend
from sweeps.records import Sweep
from sweeps.report.files import write_report
from sweeps.tracking import syncing
from sweeps.tracking.store import Store
from tests.support.helpers import TINY, finish, run_json, start, wait_until
from tests.support.sweeps import FIVE_DIMENSIONS, assert_gone, family, make_spec, run_here, summary_of, write_spec

SPACE, SEARCH = {"model.k": [3, 4, 5]}, {"pruner": "none", "rungs": [0.25, 0.5]}
SETTINGS = ["pretrain.epochs=4", "finalists.top=1", "finalists.seeds=2"]


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    return run_here(make_spec(folder, SPACE, SETTINGS, **SEARCH), folder / "tiny")


@pytest.fixture
def copy(whole, tmp_path):
    return shutil.copytree(whole.path, tmp_path / "runs/tiny")


def results(folder):
    summary = summary_of(Sweep.open(folder))
    return json.dumps(
        {key: summary[key] for key in ("trials", "ranking", "baseline", "finalists", "verdicts")}, sort_keys=True
    )


def continued(folder):
    sweep = Sweep.open(folder)
    mend(sweep, Store.of(folder.parent, local=True))
    return run_here(sweep.spec, folder)


DAMAGE = {
    "torn": lambda text: text[:-25],
    "empty": lambda text: "",
    "zeros": lambda text: "\0" * 99,
    "other": lambda text: "[]",
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize(
    "pattern",
    [
        "trials/*/trial.json",
        "trials/*/metrics.jsonl",
        "finalists/**/trial.json",
        "baselines/*/trial.json",
        "**/shapes.json",
        "**/workers.json",
    ],
)
def test_damage_is_named_and_nothing_is_trained_again(whole, copy, caplog, pattern, damage):
    saved = {path: path.stat().st_mtime_ns for path in copy.rglob("*.pt")}
    for path in (damaged := list(copy.glob(pattern))):
        path.write_text(DAMAGE[damage](path.read_text()))
    before = summary_of(sweep := Sweep.open(copy))
    assert before["trials"] == summary_of(whole)["trials"]
    assert len(sweep.starts(sweep.trials()[0])) == (0 if pattern.endswith("workers.json") else 1)
    continued(copy)
    assert results(copy) == results(whole.path) and saved == {
        path: path.stat().st_mtime_ns for path in copy.rglob("*.pt")
    }
    assert any(str(path) in caplog.text for path in damaged) or (pattern.endswith("jsonl") and damage == "empty")
    assert (copy / "trials/0001/metrics.jsonl").read_text() == (whole.path / "trials/0001/metrics.jsonl").read_text()


def test_a_trial_between_rungs_goes_on_from_its_folder(whole, tmp_path, monkeypatch):
    def stop_in_epoch_three(self, metrics):
        if metrics["epoch"] == 3:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(graphter.Reporter, "epoch", stop_in_epoch_three)
        run_here(whole.spec, tmp_path / "tiny")
    (tmp_path / "tiny/trials/0000/trial.json").write_text("{")
    assert [score.epoch for score in Sweep.open(tmp_path / "tiny").trials()[0].scores] == [1, 2]
    continued(tmp_path / "tiny")
    assert results(tmp_path / "tiny") == results(whole.path)


def test_a_probe_whose_metrics_are_torn_measures_them_again(tmp_path):
    for kind in ("linear", "head"):
        expected = graphter.probe("random", TINY | {"probe.kind": kind}, tmp_path / kind).metrics
        (path := tmp_path / kind / "metrics.jsonl").write_text(path.read_text()[:-30])
        assert graphter.probe("random", {}, tmp_path / kind).metrics == expected


@pytest.mark.slow
def test_keys_from_a_later_release_and_torn_lines_stop_nothing(whole, copy):
    store = Store.of(copy.parent, local=True)
    syncing.sync(Sweep.open(copy), store)

    def with_more(content):
        for key in ("spec", "fixed", "search", "config"):
            if isinstance(content.get(key), dict):
                with_more(content[key])
        for score in content.get("scores", []):
            with_more(score)
        content["later"] = {"added": "text"}
        return json.dumps(content)

    for path in copy.rglob("*.json"):
        path.write_text(with_more(json.loads(path.read_text())))
    for path in copy.rglob("*.jsonl"):
        path.write_text("".join(with_more(json.loads(line)) + "\n" for line in path.read_text().splitlines()) + '{"epo')
    (copy / "finalists").rename(copy.parent / "gone")
    sweep = continued(copy)
    assert results(copy) == results(whole.path) and "later" in json.loads((copy / "sweep.json").read_text())
    assert syncing.sync(sweep, store).model_uri == "models:/tiny@best" and write_report(sweep, copy)


@pytest.mark.slow
def test_a_deleted_trial_keeps_its_number_and_leaves_the_ranking(copy):
    store = Store.of(copy.parent, local=True)
    experiment = syncing.sync(Sweep.open(copy), store).experiment_id
    shutil.rmtree(copy / "trials/0002")
    sweep = continued(copy)
    syncing.sync(sweep, store)
    runs = {
        run.data.tags.get("graphter.trial"): run.data.tags for run in MlflowClient(store.uri).search_runs([experiment])
    }
    assert [trial.number for trial in sweep.trials()] == [0, 1, 3] and "rank" in runs["trials/0003"]
    assert runs["trials/0002"]["state"] == "deleted" and "rank" not in runs["trials/0002"]


def begun(storage, source, *overrides):
    spec = load_spec(str(source), settings.read_overrides(overrides), Sweep.specs_in(storage))
    (storage / spec.name).mkdir(exist_ok=True)
    return Sweep.begin(storage / spec.name, spec, {}, {}, [1]).spec


@pytest.mark.parametrize("preset", sorted(set(loading.preset_names()) - {"auto"}))  # test_auto.py has that one
def test_every_preset_continues_as_it_began(tmp_path, preset):
    assert begun(tmp_path, preset) == begun(tmp_path, preset)


def test_a_changed_preset_does_not_stop_the_same_command(tmp_path, monkeypatch):
    monkeypatch.setattr(loading, "PRESETS", tmp_path)
    (tmp_path / "mine.yaml").write_text("model.width: 0.5\nsearch: {space: {model.k: {low: 4, high: 9, log: true}}}")
    first = begun(tmp_path, "mine", "seed=3", "search.trials=5", "device=cpu", "resources.workers=2")
    (tmp_path / "mine.yaml").write_text(
        "pretrain.lr: 1\nfinalists: {top: 2}\nsearch: {space: {transform.rate: [0.5, 1]}}"
    )
    again = begun(tmp_path, "mine")
    assert again.search == first.search and again.fixed == first.fixed | {"device": "auto"}
    assert again.resources.workers == 1 and again.finalists is None
    with pytest.raises(InputError, match="seed was 3, now 4"):
        begun(tmp_path, "mine", "seed=4")
    (tmp_path / "other.yaml").write_text("name: mine")
    with pytest.raises(InputError, match="a sweep of the preset mine"):
        begun(tmp_path, "other")


def test_what_a_users_file_sets_still_counts(tmp_path):
    first = begun(tmp_path, write_spec(tmp_path, FIVE_DIMENSIONS), "pretrain.lr=0.5")
    assert begun(tmp_path, write_spec(tmp_path, FIVE_DIMENSIONS)) == first
    for space, changes, message in [(SPACE, {}, "transform.kind was"), (FIVE_DIMENSIONS, {"seed": 1}, "seed was 0")]:
        with pytest.raises(InputError, match=message):
            begun(tmp_path, write_spec(tmp_path, space, changes))


@pytest.mark.parametrize("given", [{}, {"probe.points": 48}, {"probe.points": 48, "model.k": 4}, {"probe.c": 0.5}])
def test_a_stored_probe_supplies_what_the_command_leaves_out(tmp_path, given):
    encoder = graphter.pretrain(TINY, tmp_path / "run").encoder
    first = graphter.probe(encoder, {"probe.points": 48, "probe.c": 0.5}, tmp_path / "probe")
    assert graphter.probe(encoder, given, tmp_path / "probe") == first
    assert graphter.pretrain({}, tmp_path / "run").epochs == 2


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("my sweep", "my-sweep"),
        ("_Größe (2)", "Gro-e-2-"),
        ("crème", "creme"),
        ("v1.2_b", "v1.2_b"),
        ("扫描", "sweep-"),
    ],
)
def test_any_file_name_gives_a_sweeps_name(tmp_path, file, name):
    (tmp_path / f"{file}.yaml").write_text("seed: 1")
    found = load_spec(str(tmp_path / f"{file}.yaml"), {}).name
    assert found == name or (name.endswith("-") and found[:-6] == name)


@pytest.mark.parametrize(
    "dimension", [{"low": 0.1, "high": 1, "step": "1.0e-320"}, {"low": 0.1, "high": 1e308, "step": 0.5}, [0.5] * 10_001]
)
def test_a_dimension_beyond_the_limits_is_refused(tmp_path, dimension):
    with pytest.raises(InputError, match="than the limit of"):
        make_spec(tmp_path, {"pretrain.lr": dimension})


@pytest.mark.slow
def test_a_sweep_keeps_to_its_cpus_under_a_long_tmpdir_and_says_when_the_head_dies(tmp_path):
    (scratch := tmp_path / ("long" * 30)).mkdir()
    spec, core = write_spec(tmp_path, SPACE, {"pretrain.epochs": 5000}), str(min(os.sched_getaffinity(0)))
    environment = os.environ | {"TMPDIR": str(scratch), "TUNE_STATE_REFRESH_PERIOD": "0"}  # Tune keeps asking the head
    process = start("sweeps", "run", spec, "--json", cwd=tmp_path, env=environment, prefix=["taskset", "-c", core])
    wait_until((tmp_path / "runs/tiny/trials/0000/state.pt").exists, process)
    processes = family(process)
    head = next(each for each in processes if each.name() == "gcs_server")
    head.suspend()
    time.sleep(1)  # the driver is now in a call to the head, which no signal interrupts
    head.kill()
    out, err = finish(process, 1)
    assert "1 at a time, each on 1 CPU" in err and "Ray's head has died" in json.loads(out)["error"]
    assert_gone(processes, patience=2)
    assert not [*scratch.glob("graphter-*"), *(tmp_path / "runs/tiny/.drivers").iterdir()]
    assert [trial["state"] for trial in run_json("sweeps", "status", cwd=tmp_path)["trials"]] == ["running"]
