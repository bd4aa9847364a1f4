"""Lengthening a finished sweep, with real training and MLflow."""

import mlflow
import pytest
import torch

import graphter
from graphter import InputError
from sweeps.analysis.summary import summarise
from sweeps.report.files import write_report
from tests.support.helpers import TINY, arguments, run_json
from tests.support.sweeps import make_spec, run_here, summary_of

SPACE = {"model.k": [3, 4]}


def assert_same_models(first, second):
    torch.testing.assert_close(*(graphter.load_model(each).state_dict() for each in (first, second)), rtol=0, atol=0)


@pytest.mark.parametrize(
    "more",
    [[], ["search.repeats=2", "probe.points=32"], ["finalists.top=2", "finalists.seeds=2", "finalists.compare=head"]],
)
def test_a_lengthened_sweep_ends_as_one_longer_sweep(tmp_path, more):
    def run(name, epochs):
        spec = make_spec(tmp_path, SPACE, ["precision=float64", f"pretrain.epochs={epochs}", *more], pruner="none")
        return run_here(spec, tmp_path / name)

    whole, short = summary_of(run("whole", 3)), summary_of(run("pieces", 1))
    longer = summary_of(sweep := run("pieces", 3))
    assert (short["best"]["epochs"], longer["best"]["epochs"]) == (1, 3)
    assert all(longer[key] == whole[key] for key in ("trials", "finalists", "baseline", "verdicts", "comparisons"))
    assert_same_models(longer["best"]["model"], whole["best"]["model"])
    write_report(sweep, tmp_path / "report")
    with pytest.raises(InputError, match=r"pretrain\.epochs was 3, now 2"):
        run("pieces", 2)


def test_pruned_trials_stay_pruned(tmp_path):
    def states(epochs):
        changes = [f"pretrain.epochs={epochs}", "data.limit=100"]
        spec = make_spec(tmp_path, {"model.k": list(range(2, 12))}, changes, grace_steps=0, pruner="asha")
        return [(each.state, each.epochs) for each in summarise(run_here(spec, tmp_path / "sweep")).trials]

    before, after = states(2), states(4)
    assert ("pruned", 1) in before and ("complete", 4) in after
    assert after == [("complete", 4) if each == ("complete", 2) else each for each in before]


def test_a_cosine_cannot_be_lengthened_nor_a_sweep_timed(tmp_path):
    run_here(make_spec(tmp_path, None, ["pretrain.schedule=cosine"]), tmp_path / "sweep")
    with pytest.raises(InputError, match=r"pretrain\.epochs was 2, now 3"):
        run_here(make_spec(tmp_path, None, ["pretrain.schedule=cosine", "pretrain.epochs=3"]), tmp_path / "sweep")
    with pytest.raises(InputError, match=r"search\.time_budget"):
        make_spec(tmp_path, SPACE, ["pretrain.time_budget=1m"])


@pytest.mark.slow
def test_the_fast_preset_trains_on_and_registers_the_later_model(tmp_path):
    def run(*words):
        return run_json("sweeps", "run", "modelnet40-fast", *words, "--storage", tmp_path)["best"]

    first, later = run(*arguments(TINY), "data.source=synthetic", "probe.points=32"), run("pretrain.epochs=3")
    assert [graphter.load_model(each["model"]).encoder.pretraining.epochs for each in (first, later)] == [2, 3]
    assert first["model_uri"] != later["model_uri"]
    mlflow.set_tracking_uri(later["tracking_uri"])
    clouds = torch.rand(2, 32, 3).numpy()
    registered = torch.as_tensor(mlflow.pyfunc.load_model(later["model_uri"]).predict(clouds))
    torch.testing.assert_close(registered, torch.as_tensor(graphter.embed(later["model"], list(clouds)).features))
