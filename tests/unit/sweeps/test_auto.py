"""What `auto` chooses, on a machine whose speed the test sets."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import graphter
from graphter import InputError, Reporter
from graphter.bench import costs
from graphter.config.tree import as_probed
from sweeps import auto
from sweeps.analysis.findings import findings
from sweeps.analysis.summary import summarise
from sweeps.config.loading import load_spec
from sweeps.records import Sweep
from sweeps.report.files import write_report
from sweeps.trial.timing import Hardware
from tests.support.scans import boxes
from tests.support.stepped import run_stepped
from tests.support.sweeps import begin

TWO_CORES = Hardware(at_once=2, workers=1, threads=1, most_threads=2, on_gpu=False)


@pytest.fixture(autouse=True)
def known_speed(monkeypatch):
    def work(config, shapes):
        return shapes * config.data.points * config.model.width

    def probe_cost(config, data, shares, folds):
        seconds = 1.5e-5 * work(as_probed(config), len(data.labels("labelled")))
        return costs.ProbeCost(seconds, 0, 0)

    monkeypatch.setattr(costs, "epoch_seconds", lambda config, data, _: 1e-4 * work(config, data.pretraining_shapes))
    monkeypatch.setattr(costs, "probe_cost", probe_cost)


def asked(budget, storage=None, **given):
    given = graphter.config.settings.nested({"search.time_budget": budget, **given})
    return load_spec("auto", given, *[Sweep.specs_in(storage)] * bool(storage))


def settled(budget, screens=False, **given):
    return auto.settle(asked(budget, **given), TWO_CORES, 0, Reporter(), screens).spec


def test_more_time_buys_width_then_a_race_then_points():
    specs = [settled(budget) for budget in ("25s", "2m", "20m", "1d")]
    sizes = [(spec.fixed["model.width"], spec.fixed["data.points"]) for spec in specs]
    assert sizes == sorted(sizes) and (sizes[0], sizes[2], sizes[3]) == ((0.25, 64), (1, 64), (1, 1024))
    assert [bool(spec.space) for spec in specs] == [False, False, True, True]
    assert "skipped" in specs[1].reasons["Race"] and specs[0].survivor.probe["points"] < 512


def test_the_race_begins_with_the_recipe_that_would_be_trained_without_one():
    raced = settled("20m")
    assert {
        "transform.kind",
        "transform.sampling",
        "transform.isotropic",
        "transform.rate",
        "model.k",
    } < raced.space.keys()
    assert raced.queued[0] == raced.default and len({str(each) for each in raced.queued}) > 5
    default, alone = raced.config(raced.default), settled("2m").config()
    assert (default.transform, default.pretrain.objective) == (alone.transform, alone.pretrain.objective)


@pytest.mark.parametrize(
    "given",
    [
        {"model.width": 0.125, "data.points": 16, "probe.points": 48, "pretrain.batch_size": 5},
        {"model.k": 100, "transform.kind": "lowpass", "data.resample": "random", "probe.c": 1},
        {"pretrain.objective.contrastive": 0, "pretrain.epochs": 7, "transform.rate": 0.3, "task": "segmentation"},
    ],
)
def test_what_the_user_sets_holds_in_every_run(given):
    spec = settled("2h", **given)
    assert spec.space and not spec.space.keys() & given.keys()
    for params in spec.queued:
        whole = graphter.config.settings.flat(spec.config(params, probe=spec.survivor.probe).model_dump())
        assert {key: whole[key] for key in given} == given
    assert spec.survivor_epochs == given.get("pretrain.epochs", spec.survivor_epochs)


def test_what_the_user_searches_is_raced_whatever_the_budget():
    spec = settled("2m", **{"search.space.pretrain.lr": [0.01, 0.003], "search.space.model.k": {"low": 8, "high": 12}})
    assert list(spec.space) == ["pretrain.lr", "model.k"] and spec.default == {"pretrain.lr": 0.003, "model.k": 8}
    assert {"pretrain.lr": 0.01, "model.k": 8} in spec.queued


def test_the_same_command_continues_with_what_was_chosen(tmp_path):
    given = {"data.limit": 200, "model.width": 0.5, "search.space.pretrain.lr": [0.01, 0.003]}
    first = begin(tmp_path, settled("30m", **given))
    again = asked("1h", tmp_path, **given)
    assert again.unsettled is None and begin(tmp_path, again).spec.reasons == first.spec.reasons
    assert (again.fixed, again.space, again.survivor) == (first.spec.fixed, first.spec.space, first.spec.survivor)


def test_untrained_probes_change_only_what_clearly_gains(monkeypatch):
    monkeypatch.setattr(auto.sizing, "PROBE_POINTS", 8)  # far too few
    spec = settled("1h", True, **{"model.width": 0.0625, "data.points": 8, "data.align": "none"})
    assert spec.reasons["Screening"].endswith("Took probe.points=16") and "model.k=4" in spec.reasons["Screening"]
    assert (spec.survivor.probe, spec.default["model.k"]) == ({"points": 16}, 2)


@pytest.mark.parametrize("taken", ["data.features=[color]", "data.align=pca"])
def test_colour_and_pose_are_found_to_matter(tmp_path, taken):
    labels, random = np.arange(120) % 2, np.random.default_rng(0)
    clouds, colours = boxes(120, 256, sides=(0.9, 1)), random.uniform(0, 0.5, (120, 256, 3))
    if "color" in taken:
        colours[..., 0] += labels[:, None] / 2
    else:
        clouds = (
            clouds * np.array([[1, 0.8, 0.6], [1, 0.6, 0.6]])[labels, None] @ Rotation.random(120, rng=0).as_matrix()
        )
    np.savez(tmp_path / "set.npz", points=clouds, colors=colours, labels=labels)
    given = {"data.source": str(tmp_path / "set.npz"), "data.size": False, "model.width": 0.125, "model.k": 6}
    spec = settled("1h", True, **given, **{"data.points": 64, "probe.points": 64})
    key, value = taken.split("=")
    assert spec.reasons["Screening"].endswith(f"Took {taken}") and spec.fixed[key] == value


def test_without_labels_the_default_is_trained_for_the_whole_budget(tmp_path):
    np.savez(tmp_path / "bare.npz", points=np.random.default_rng(0).normal(size=(12, 100, 3)))
    given = {"data.source": str(tmp_path / "bare.npz"), "model.width": 0.0625}
    result = summarise(sweep := run_stepped(settled("60s", **given), tmp_path / "auto"))
    assert result.best.epochs > 30 and result.best.model is None and result.baseline is None
    assert graphter.load_encoder(result.best.encoder).config.data.points == sweep.spec.survivor.probe["points"]
    assert "A few labelled shapes" in findings(result)["Race"] in write_report(sweep, tmp_path).report.read_text()
    with pytest.raises(InputError, match="no labels to rank"):
        settled("60s", **given, **{"search.space.model.k": [4, 8]})


@pytest.mark.parametrize(
    ("budget", "given", "message"),
    [
        (None, {}, "how long it may take"),
        ("5m", {"pretrain.schedule": "cosine"}, "cannot go with"),
        ("5m", {"survivor": None}, "cannot go with"),
        ("5m", {"model.kk": 3}, "Did you mean model.k"),
    ],
)
def test_what_auto_cannot_do_is_refused_before_any_data_is_read(budget, given, message):
    with pytest.raises(InputError, match=message):
        asked(budget, **given, **{"data.source": "/nowhere"})


def test_labels_that_no_probe_can_use_are_named_before_anything_is_timed(tmp_path):
    np.savez(tmp_path / "one.npz", points=np.random.default_rng(0).normal(size=(12, 100, 3)), labels=np.arange(12) % 2)
    with pytest.raises(InputError, match="needs part labels"):
        settled("5m", task="segmentation", **{"data.source": str(tmp_path / "one.npz")})
