"""`evaluate --out`: the page and the tables that show where a model and the labels disagree."""

import csv
import re
import shutil

import numpy as np
import pytest
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support

import graphter
from graphter import InputError
from tests.support.scans import SMALL, boxes
from tests.support.shapes import write_meshes
from tests.unit.graphter.test_cli import invoke
from tests.unit.graphter.test_labelled_files import PARTS, write_set


def table(path):
    return list(csv.reader(path.read_text().splitlines()))


def test_a_wrong_label_comes_first_beside_shapes_of_its_true_class(tmp_path):
    write_meshes(tmp_path / "set", "{split}/{kind}/{kind}_{number}.{suffix}")
    (tmp_path / "set/test/cone/cone_4.off").rename(tmp_path / "set/test/plate/<b>=1.off")
    model = graphter.probe("random", SMALL | {"data.source": tmp_path / "set"}, tmp_path / "probe").model
    out = tmp_path / "out"
    assert "report.html" in invoke("evaluate", model, tmp_path / "set", "--out", out).stdout
    _, *shapes = table(out / "shapes.csv")
    assert shapes[0][:3] == ["test/plate/<b>=1.off", "plate", "cone"] and len(shapes) == 6
    _, truth, predicted, _ = zip(*shapes, strict=True)
    precision, recall, _, sizes = precision_recall_fscore_support(truth, predicted, average=None)
    assert np.allclose(np.array(table(out / "classes.csv"))[1:, 1:].astype(float).T, [sizes, precision, recall])
    assert np.array_equal(
        np.array(table(out / "confusion.csv"))[1:, 1:].astype(int), confusion_matrix(truth, predicted)
    )
    page = (out / "report.html").read_text()
    assert "&lt;b&gt;=1.off" in page and page.count("training shape: cone") == 3 and not re.search("https?:", page)

    shutil.move(tmp_path / "set", tmp_path / "moved")
    assert "cannot be shown" in graphter.evaluate(model, tmp_path / "moved", out=out).page.read_text()
    (out / "shapes.csv").write_text("my notes")
    with pytest.raises(InputError, match="not an earlier evaluation"):
        graphter.evaluate(model, tmp_path / "moved", out=out)


def test_a_wrong_label_that_the_model_has_learnt_is_shown_too(tmp_path):
    write_meshes(tmp_path / "set", "{split}/{kind}/{kind}_{number}.{suffix}")
    (tmp_path / "set/train/cone/cone_0.off").rename(tmp_path / "set/train/plate/wrong.off")
    settings = SMALL | {"data.source": tmp_path / "set", "probe.c": 100}
    model = graphter.probe("random", settings, tmp_path / "probe").model
    found = graphter.evaluate(model, tmp_path / "set", split="all", out=tmp_path / "out")
    assert [row[:3] for row in table(found.tables[0]) if row[4] == "true"] == [
        ["train/plate/wrong.off", "plate", "plate"]
    ]
    assert "wrong.off" in found.page.read_text().partition("contradict")[2]


def test_parts_and_numbers(tmp_path):
    model = graphter.probe("random", PARTS | {"data.source": write_set(tmp_path / "set")}, tmp_path / "parts").model
    found = graphter.evaluate(model, tmp_path / "set", out=tmp_path / "out")
    assert np.mean([float(row[2]) for row in table(found.tables[0])[1:]]) == pytest.approx(found.metrics["test/miou"])
    assert [row[0] for row in table(found.tables[1])] == ["part", "part 7", "part 20"]

    np.savez(tmp_path / "set.npz", points=boxes(20), labels=np.linspace(-1, 1, 20))
    settings = SMALL | {"task": "regression", "data.source": tmp_path / "set.npz"}
    found = graphter.evaluate(
        graphter.probe("random", settings, tmp_path / "numbers").model, tmp_path / "set.npz", out=tmp_path / "out"
    )
    errors = [abs(float(row[3])) for row in table(found.tables[0])[1:]]
    assert errors == sorted(errors, reverse=True) and np.mean(errors) == pytest.approx(found.metrics["test/mae"])
    assert not (tmp_path / "out/classes.csv").exists()
