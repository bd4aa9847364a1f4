"""How plug-ins are found, and what happens when one is missing, broken or changed."""

import json
from pathlib import Path

import pytest
import torch

import graphter
from graphter import InputError
from graphter.plugins.loading import load_installed
from tests.support.helpers import TINY, arguments
from tests.support.plugins import EXAMPLES, write_examples
from tests.unit.graphter.test_cli import invoke

MLP = {**TINY, "plugins": ["mlp.py"], "model.encoder": "mlp"}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_examples(tmp_path)


def test_a_model_names_its_missing_plugin_and_imports_nothing(forget_plugins):
    invoke("pretrain", *arguments(MLP), "options.mlp.depth=3", "--out", "run")
    stored = torch.load("run/encoder.pt", weights_only=True)
    stored["config"]["plugins"] = [str(Path("mlp.py").absolute())]
    torch.save(stored, "run/encoder.pt")
    record = json.loads(Path("run/run.json").read_text())
    record["config"]["plugins"] = stored["config"]["plugins"]
    Path("run/run.json").write_text(json.dumps(record))
    forget_plugins()
    with pytest.raises(InputError, match=r"mlp comes from mlp\.py.*--plugin FILE"):
        graphter.load_encoder("run")
    with pytest.raises(InputError, match=r"model\.encoder=mlp"):
        graphter.pretrain({}, "run")
    invoke("probe", "run", "--plugin", "mlp.py", "--out", "probe")
    assert sum(weights.ndim == 3 for weights in graphter.load_model("probe").parameters()) == 3


def test_a_run_does_not_go_on_with_a_changed_plugin():
    graphter.pretrain(MLP, "run")
    Path("mlp.py").write_text(EXAMPLES["mlp.py"].replace("ReLU", "Tanh"))
    with pytest.raises(InputError, match="plug-in of the encoder mlp is not the same"):
        graphter.pretrain(MLP, "run")


def test_a_plugin_is_found_beside_its_settings(tmp_path, monkeypatch):
    Path("my.yaml").write_text("plugins: [bulge.py]\ntransform: {kind: bulge}")
    monkeypatch.chdir("/")
    assert graphter.load_config(tmp_path / "my.yaml").transform.kind == "bulge"


def test_an_installed_package_offers_its_members_through_an_entry_point(tmp_path, monkeypatch):
    Path("installed_bulge.py").write_text(EXAMPLES["bulge.py"])
    Path("ideas-1.dist-info").mkdir()
    Path("ideas-1.dist-info/METADATA").write_text("Name: ideas\nVersion: 1")
    Path("ideas-1.dist-info/entry_points.txt").write_text("[graphter.plugins]\nideas = installed_bulge")
    monkeypatch.syspath_prepend(tmp_path)
    load_installed.cache_clear()
    assert graphter.pretrain({**TINY, "transform.kind": "bulge"}, "run").epochs == 2


@pytest.mark.parametrize(
    ("code", "changes", "message"),
    [
        ("x = 1\n1 / 0", {}, r"mine\.py, line 2 failed: ZeroDivisionError"),
        ("def f(:", {}, "SyntaxError"),
        ("", {"plugins": ["gone.py"]}, r"gone\.py is not a file"),
        ("", {"plugins": ["no_such_module"]}, "No module named"),
        (EXAMPLES["bulge.py"].replace('"bulge"', '"shear"'), {}, "built-in transformation shear"),
        (EXAMPLES["bulge.py"] + "# other", {"plugins": ["bulge.py", "mine.py"]}, "both register"),
        (EXAMPLES["bulge.py"].replace("points * (1 + values)", "values"), {"transform.kind": "bulge"}, r"\(B, M, 3\)"),
        (EXAMPLES["mlp.py"].replace("mT).mT", "mT)"), {"model.encoder": "mlp"}, "mlp"),
        (EXAMPLES["mlp.py"], {"options.mlp.dept": 1}, "It has: depth"),
        (EXAMPLES["mlp.py"], {"options.mlp.depth": "deep"}, "a value like 2"),
        (EXAMPLES["denoise.py"].replace("mean((1, 2))", "mean()"), {"pretrain.objective": "denoise"}, "each cloud"),
    ],
    ids=range(11),
)
def test_a_faulty_plugin_is_named(code, changes, message):
    Path("mine.py").write_text(code)
    with pytest.raises(InputError, match=message):
        graphter.pretrain({**TINY, "plugins": ["mine.py"], **changes}, "run")
