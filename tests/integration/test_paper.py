"""The paper's presets, and repeated seeds."""

import json

import pytest
from scipy import stats
from typer.testing import CliRunner

import graphter
from graphter.config.settings import read_overrides
from sweeps.cli.main import app
from sweeps.config.loading import load_spec
from sweeps.config.space import grid
from sweeps.records import Score, Sweep, Trial, mean_score
from tests.support.helpers import TINY, arguments, finish, run_json, start
from tests.support.sweeps import run_here

PRESETS = {"table2": 12, "table3": 14, "table5": 12, "classification": 1, "segmentation": 1}


def status(storage, *options):
    result = CliRunner().invoke(app, ["status", "--storage", str(storage), *options], catch_exceptions=False)
    return result.stdout


@pytest.mark.parametrize(("name", "trials"), PRESETS.items())
def test_presets_pin_the_papers_protocol(name, trials):
    spec = load_spec(f"paper-{name}", {})
    config, epochs = spec.config(), 256 if name in ("table5", "segmentation") else 512
    assert spec.trial_limit == trials and spec.metric.startswith("val/")
    assert (config.pretrain.optimizer, config.pretrain.lr, config.pretrain.epochs) == ("sgd", 0.1, epochs)
    assert (config.probe.kind, config.probe.epochs, config.probe.recalibrate) == ("head", epochs, False)
    assert (config.model.decoder, config.pretrain.schedule, config.transform.magnitude) == ("paper", "cosine", 1)
    assert config.pretrain.objective == {"graphter": 1} and config.data.resample == "random"
    assert spec.search is None or spec.search.pruner == "none"


def test_the_table_shows_test_but_the_winner_is_chosen_on_validation(tmp_path):
    spec = load_spec("paper-table2", {})
    standard = {"splits": {"train": 9840, "test": 2468}, "points": 2048, "classes": list(map(str, range(40)))}
    (tmp_path / spec.name).mkdir()
    sweep = Sweep.begin(tmp_path / spec.name, spec, {}, standard, [512])
    for number, params in enumerate(list(grid(spec.space))[:11]):
        score = Score(epoch=512, metrics={"val/accuracy": 0.9 - number / 100, "test/accuracy": number / 100}, time=0)
        sweep.write(Trial(number=number, params=params, started=0, state="complete", scores=[score]))
    result = json.loads(status(tmp_path, "--json"))
    assert result["best"]["number"] == 0
    rows = [" ".join(line.split()) for line in status(tmp_path).splitlines()]
    assert "rotation 4.00 (91.29) 5.00 (90.24) 6.00 (90.48) 7.00 (89.87)" in rows
    assert "shear 8.00 (92.02) 9.00 (90.32) 10.00 (91.65) - (89.99)" in rows
    assert [caveat[:20] for caveat in result["paper"]["caveats"]] == ["10% of the training ", "Ours are from the la"]


def test_the_interval_is_students():
    values = [0.8, 0.84, 0.91]
    score = mean_score(3, [{"val/accuracy": value} for value in values])
    mean, half = score.metrics["val/accuracy"], score.intervals["val/accuracy"]
    assert (mean - half, mean + half) == pytest.approx(tuple(stats.ttest_1samp(values, 0).confidence_interval()))
    assert not mean_score(3, [{"val/accuracy": 0.5}]).intervals


@pytest.mark.slow
@pytest.mark.parametrize(("name", "trials"), PRESETS.items())
def test_each_preset_runs_to_its_table(tmp_path, name, trials):
    repeats = ["search.repeats=2"] if name == "classification" else []
    changes = "data.source=synthetic", *arguments(TINY), *repeats
    if name == "table5":
        out, _ = finish(start("sweeps", "run", f"paper-{name}", *changes, "--storage", tmp_path))
    else:  # Ray would add only time
        run_here(load_spec(f"paper-{name}", read_overrides(changes)), tmp_path / f"paper-{name}")
        out = status(tmp_path)
    result = json.loads(status(tmp_path, "--json"))
    assert [trial["state"] for trial in result["trials"]] == ["complete"] * trials
    paper = result["paper"]
    for cell in paper["cells"]:
        assert cell["ours"] == result["trials"][cell["trial"]]["metrics"][f"test/{paper['measure']}"]
        assert f"{100 * cell['ours']:.2f}" in out and f"({100 * cell['paper']:.2f})" in out
    assert len({cell["trial"] for cell in paper["cells"]}) == trials
    assert "model.width was 1.0, now 0.0625" in out and "not the standard release" in out
    assert len(paper["categories"]) == (10 if name in ("table5", "segmentation") else 0)
    assert all(entry["miou"] is not None and entry["paper"] is None for entry in paper["categories"])
    assert paper["untrained"]["ours"] is not None and (result["best"]["model_uri"] or name != "table5")

    if repeats:
        sweep = Sweep.find(tmp_path, None)
        (score,) = sweep.trials()[0].scores
        second = {**sweep.spec.fixed, "seed": 1}
        alone = graphter.pretrain(second, tmp_path / "alone")
        assert score.repeats[1]["loss"] == pytest.approx(alone.loss, rel=1e-3)
        assert score.metrics["loss"] == pytest.approx((score.repeats[0]["loss"] + score.repeats[1]["loss"]) / 2)
        assert score.intervals["loss"] > 0 and "mean of 2 seeds" in out and result["baseline"]["intervals"]


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_segmentation_sweep_with_two_workers(tmp_path):
    settings = {**TINY, "task": "segmentation", "precision": "float64", "data.limit": 17}
    (tmp_path / "parts.yaml").write_text(
        "search: {space: {transform.kind: [lowpass, shear]}, pruner: asha, grace_steps: 0}\n"
        "resources: {workers: 2, cpus_per_worker: 0.5, concurrent_trials: 1}"
    )
    result = run_json("sweeps", "run", "parts.yaml", *arguments(settings), cwd=tmp_path)
    assert [trial["state"] for trial in result["trials"]] == ["complete"] * 2
    best = result["best"]
    assert not [name for name in best["metrics"] if name.startswith("test/")]
    alone = graphter.pretrain({**settings, **best["params"]}, tmp_path / "alone")
    assert best["metrics"]["loss"] == pytest.approx(alone.loss, rel=1e-8)
    assert best["metrics"]["val/miou"] == graphter.probe(alone.encoder, {}, tmp_path / "probe").metrics["val/miou"]
