import numpy as np
import pytest
from typer.testing import CliRunner

from graphter import InputError
from graphter.config.settings import read_overrides
from sweeps.cli.main import app
from sweeps.config import space
from sweeps.config.loading import load_spec, preset_names
from tests.support.sweeps import FIVE_DIMENSIONS, make_spec


@pytest.mark.parametrize("name", ["quickstart", "modelnet40-cpu", "modelnet40"])
def test_the_search_presets_cover_five_dimensions(name):
    assert name in preset_names()
    spec = load_spec(name, {})
    assert spec.name == name and spec.space.keys() >= FIVE_DIMENSIONS.keys()


def test_values_take_the_type_of_their_key(tmp_path):
    written = {
        "transform": {"isotropic": ["yes", False, True], "kind": ["Shear"]},
        "pretrain.lr": ["1e-3"],
        "transform.rate": {"low": 0.1, "high": 0.35, "step": 0.1},
        "model.k": {"low": 2, "high": 7, "step": 3},
    }
    grid = list(space.grid(make_spec(tmp_path, written).space))
    assert len(grid) == 12
    assert grid[-1] == {
        "transform.isotropic": False,
        "transform.kind": "shear",
        "transform.rate": 0.3,
        "pretrain.lr": 0.001,
        "model.k": 5,
    }


def test_a_mapping_may_hold_what_python_programs_have(tmp_path):
    written = {"model.k": range(2, 4), "model.width": np.array([0.5, 1]), "transform.kind": ("shear",)}
    spec = load_spec({"search": {"space": written, "start_from": tmp_path}}, {})
    assert spec.space == {"model.k": [2, 3], "model.width": [0.5, 1], "transform.kind": ["shear"]}
    assert (spec.name, spec.search.start_from) == ("sweep", [str(tmp_path)])


def test_overrides_edit_the_space(tmp_path):
    edits = ["model.k=5", "search.space.transform.rate.high=0.5", "search.space.transform.kind=null"]
    spec = make_spec(tmp_path, FIVE_DIMENSIONS, [*edits, "search.space.model.width=[0.1, 0.2]"])
    assert set(spec.space) == {"transform.sampling", "transform.isotropic", "transform.rate", "model.width"}
    assert (spec.fixed["model.k"], spec.space["transform.rate"].high) == (5, 0.5)
    assert make_spec(tmp_path, FIVE_DIMENSIONS, ["search=null"]).trial_limit == 1


def test_a_searched_optimiser_brings_its_own_rate(tmp_path):
    optimisers = {"pretrain.optimizer": ["adamw", "sgd"]}
    assert make_spec(tmp_path, optimisers).config({"pretrain.optimizer": "sgd"}).pretrain.lr == 0.1
    fixed = make_spec(tmp_path, optimisers, ["pretrain.lr=0.5"]).config({"pretrain.optimizer": "sgd"}).pretrain
    assert (fixed.lr, fixed.weight_decay) == (0.5, 1e-4)


def test_the_default_k_does_not_count_when_k_is_searched():
    assert load_spec("quickstart", read_overrides(["data.points=16"])).config().model.k == 6


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("serch.trials=3", "Did you mean search.trials?"),
        ("search.trails=3", "Did you mean search.trials?"),
        ("resources.gpus=1", "Did you mean resources."),
        ("transform.rate=0", "greater than 0"),
        ("search.space.transform.rate.low=0", "search.space: transform.rate=0 is not allowed"),
        ("model.k=5000", "Lower model.k or raise data.points"),
        ("search.space.model.k.high=5000", "Lower model.k or raise data.points"),
        ("search.space.model.k.low=17", "empty range"),
        ("search.space.model.k=[]", "empty list"),
        ("search.space.model.k=8", "neither a list nor a range"),
        ("search.space.model.k.step=0.5", "whole number"),
        ("search.space.model.k.hihg=9", "Did you mean search.space.model.k.high?"),
        ("search.space.transform.rate.log=true", "no step"),
        ("search.space.transform.kind={low: 1, high: 2}", "must be a list"),
        ("search.space.model.kk=[1]", "Did you mean model.k?"),
        ("search.space.pretrain.epochs=[64]", "cannot be searched"),
        ("search.space.data.limit=[64]", "cannot be searched"),
        ("search.space.model.encoder=[dgcnn, mine]", "model.encoder=mine is not allowed"),
        ("search.space.pretrain.objective.mine=[1]", "pretrain.objective=mine is not allowed"),
        ("search.space.options.mine.depth=[1]", "options.mine belongs to no plug-in"),
        ("search.space.probe.c={values: [1], low: 1}", "both values and a range"),
        ("search.space.probe.c={values: [1], when: shear}", "must name other keys"),
        ("search.space.probe.c={values: [1], when: {transform.knd: shear}}", "Did you mean transform.kind?"),
        ("search.space.probe.c={values: [1], when: {transform.kind: sheer}}", "Did you mean shear?"),
        ("search.space.probe.c={values: [1], when: {model.k: 8}}", "a list of values, not a range"),
        ("search.space.probe.c={values: [1], when: {probe.c: 1}}", "depends on that key itself"),
        ("search.conditions={}", "Write `when`"),
        ("search.space=null", "search.space is empty"),
        ("search.metric=loss", "use val/accuracy"),
        ("search.metric=test/accuracy", "cannot rank trials"),
        ("search.trials=0", "search.trials=0 is not allowed"),
        ("data.source=/no/such/folder", "/no/such/folder does not exist"),
        ("name=../up", "letters, digits"),
        ("name=it's", "letters, digits"),
        ("encoder=run", "search=null"),
        ("device=cuda:1", "Ray assigns"),
        ("no-such-preset", "The presets are auto, modelnet40"),
    ],
)
def test_bad_specs_are_refused_before_anything_is_made(tmp_path, argument, message):
    result = CliRunner().invoke(app, ["run", argument, "--storage", str(tmp_path / "runs")], catch_exceptions=False)
    assert (result.exit_code, len(result.stderr.splitlines())) == (2, 1)
    assert message in result.stderr
    assert not (tmp_path / "runs").exists()


def test_a_grid_needs_steps(tmp_path):
    with pytest.raises(InputError, match="`step`"):
        make_spec(tmp_path, FIVE_DIMENSIONS, sampler="grid")


@pytest.mark.parametrize("storage", [[], ["--storage", "runs"]])
def test_a_job_refuses_storage_in_its_temporary_folder(storage):
    result = CliRunner().invoke(app, ["run", *storage], env={"RAY_JOB_CONFIG_JSON_ENV_VAR": "{}"})
    assert result.exit_code == 2 and "absolute path" in result.stderr
