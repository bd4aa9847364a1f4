"""Plug-ins in a sweep, without Ray."""

import json

import pytest

import sweeps
from graphter import InputError
from graphter.config.settings import nested
from sweeps.config.loading import load_spec
from sweeps.records import Sweep
from sweeps.report.files import write_report
from tests.support.helpers import TINY
from tests.support.plugins import EXAMPLES, SPEC, write_examples
from tests.support.sweeps import run_here


def test_the_manuals_sweep_runs_reads_without_its_plugins_and_refuses_changed_ones(tmp_path, forget_plugins):
    def spec(source=tmp_path / "ideas.yaml"):
        return load_spec(source, nested({**TINY, "search.trials": 9}), Sweep.specs_in(tmp_path))

    write_examples(tmp_path)
    (tmp_path / "ideas.yaml").write_text(SPEC)
    sweep = run_here(spec(), tmp_path / "ideas")
    record = json.loads((sweep.path / "sweep.json").read_text())
    record["spec"]["plugins"] = record["spec"]["fixed"]["plugins"] = write_examples(tmp_path)
    (sweep.path / "sweep.json").write_text(json.dumps(record))
    forget_plugins()

    result = sweeps.load("ideas", storage=tmp_path)
    table = result.dataframe()
    assert list(table.state) == ["complete"] * 9 and set(table["model.encoder"]) == {"dgcnn", "pointnet", "mlp"}
    assert list(table["options.mlp.depth"].notna()) == list(table["model.encoder"] == "mlp")
    assert (result.study.best_value, table.trial[0]) == (result.best.metrics["val/accuracy"], result.best.number)
    assert "Which keys matter" in write_report(Sweep.open(sweep.path), tmp_path).report.read_text()
    with pytest.raises(InputError, match="Load a plug-in"):
        spec({"name": "ideas"})

    assert run_here(spec(), sweep.path).trials() == sweep.trials()
    (tmp_path / "denoise.py").write_text(EXAMPLES["denoise.py"].replace("0.5", "0.4"))
    with pytest.raises(InputError, match="the plug-in of the objective denoise is not the same"):
        run_here(spec(), sweep.path)
