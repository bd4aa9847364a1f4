import shutil

import h5py
import numpy as np
import pytest
import torch

import graphter
from graphter import InputError
from graphter.config.sections import DataConfig
from graphter.data.dataset import Dataset
from graphter.data.info import describe
from graphter.evaluation.metrics import segmentation_metrics
from graphter.probes import fitting, linear
from tests.support.helpers import TINY

NAMES, PARTS = ["cup", "unused", "desk"], [[0, 1], [], [4, 5, 6]]


def metrics(predicted, truth, categories, unrestricted=None):
    arrays = map(torch.tensor, (predicted, unrestricted or predicted, truth, categories))
    return segmentation_metrics(*arrays, NAMES, PARTS)


def test_miou_worked_out_by_hand():
    truth = [[0, 0, 1, 1], [4, 4, 4, 5], [4, 4, 4, 4]]
    predicted = [[0, 1, 1, 1], [4, 4, 5, 5], [4, 4, 4, 6]]
    cup = (1 / 2 + 2 / 3) / 2
    first_desk = (2 / 3 + 1 / 2 + 1) / 3  # part 6 is absent from both, and scores 1
    second_desk = (3 / 4 + 1 + 0) / 3  # part 6 is predicted but absent, and scores 0
    assert metrics(predicted, truth, [0, 2, 2]) == pytest.approx(
        {
            "miou": (cup + first_desk + second_desk) / 3,
            "class_miou": (cup + (first_desk + second_desk) / 2) / 2,
            "miou/cup": cup,
            "miou/desk": (first_desk + second_desk) / 2,
            "miou_flat": (1 / 2 + 2 / 3 + 2 / 3 + 1 / 2 + 3 / 4) / 5,
            "miou_flat/cup": cup,
            "miou_flat/desk": (2 / 3 + 1 / 2 + 3 / 4) / 3,
        }
    )


def test_only_the_flat_miou_sees_another_categorys_parts():
    result = metrics([[0, 0, 1, 1]], [[0, 0, 1, 1]], [0], unrestricted=[[0, 5, 1, 1]])
    assert (result["miou"], result["miou_flat"]) == (1, 0.75)


def test_a_part_that_training_never_saw_counts_as_missed():
    assert metrics([[0, 1, 1]], [[0, 1, 2]], [0])["miou"] == pytest.approx((1 + 1 / 2 + 0) / 3)


@pytest.fixture
def two_categories(tmp_path):
    """ShapeNet-Part's layout with only bags (parts 4, 5) and mugs (36, 37). The part is a point's side."""
    folder, random = tmp_path / "parts", np.random.default_rng(0)
    folder.mkdir()
    for split, size in [("train", 32), ("val", 8), ("test", 8)]:
        labels, clouds = np.resize([1, 11], size), random.uniform(-0.5, 0.5, (size, 64, 3))
        with h5py.File(folder / f"ply_data_{split}0.h5", "w") as file:
            file["data"], file["label"] = clouds, labels[:, None]
            file["pid"] = np.where(labels == 1, 4, 36)[:, None] + (clouds[..., 2] > 0)
        (folder / f"{split}_hdf5_file_list.txt").write_text(f"ply_data_{split}0.h5\n")
    return folder


def test_categories_and_parts_come_from_the_data(two_categories):
    data = Dataset(DataConfig(source=str(two_categories), points=2, limit=2))
    assert describe(data.source) == {
        "splits": {"train": 32, "val": 8, "test": 8},
        "points": 64,
        "classes": ["bag", "mug"],
        "parts": 4,
    }
    assert {label: parts for label, parts in enumerate(data.parts) if parts} == {1: [4, 5], 11: [36, 37]}
    names = "Category\tSynset\r\n" + "".join(f"Kind{label}\t0269115{label % 10}\r\n" for label in range(16))
    (two_categories / "all_object_categories.txt").write_text(names)
    assert describe(Dataset(data.config).source)["classes"] == ["Kind1", "Kind11"]


def test_the_task_sets_the_papers_sizes():
    config = graphter.load_config({"task": "segmentation", "probe.epochs": 3})
    assert (config.data.points, config.pretrain.epochs, config.probe.epochs) == (2048, 256, 3)


@pytest.mark.parametrize("kind", ["linear", "head", "finetune"])
def test_each_probe_learns_parts(two_categories, tmp_path, kind):
    sizes = {"data.points": 64, "model.width": 0.25, "probe.epochs": 25}
    config = {**TINY, **sizes, "task": "segmentation", "data.source": two_categories}
    encoder = graphter.pretrain(config, tmp_path / "run").encoder
    result = graphter.probe(encoder, {"probe.kind": kind}, tmp_path / "probe", test=True)
    assert result.metrics["test/miou"] > 0.8 and result.metrics["test/miou_flat"] > 0.7

    model = graphter.load_model(result.model)
    points, labels, truth, *_ = Dataset(model.config.data).load("test")
    scores = model(points, labels)
    assert scores.shape == (8, 64, 38)
    again = segmentation_metrics(
        model.best_parts(scores, labels), scores.argmax(2), truth, labels, model.classes, model.parts
    )
    assert {f"test/{name}": value for name, value in again.items()}.items() <= result.metrics.items()
    assert set(model.best_parts(scores, 1).unique().tolist()) <= {4, 5}
    for category in (None, 99, [1, 1]):
        with pytest.raises(InputError, match="needs each cloud's category"):
            model(points, category)


def test_the_linear_probe_fits_a_bounded_sample(two_categories, tmp_path, monkeypatch):
    fit, rows = linear.fit_linear, []
    monkeypatch.setattr(fitting, "POINT_SAMPLE", 100)
    monkeypatch.setattr(linear, "fit_linear", lambda inputs, *rest: rows.append(len(inputs)) or fit(inputs, *rest))
    config = {**TINY, "task": "segmentation", "data.source": two_categories, "probe.folds": 1}
    graphter.probe("random", config, tmp_path / "probe")
    assert rows == [90]


def test_data_that_does_not_suit_the_task(hdf5_set, two_categories, tmp_path):
    with pytest.raises(InputError, match="needs part labels"):
        graphter.probe("random", {**TINY, "task": "segmentation", "data.source": hdf5_set}, tmp_path / "run")
    broken = shutil.copytree(two_categories, tmp_path / "broken")
    with h5py.File(broken / "ply_data_val0.h5", "r+") as file:
        file["pid"][0, 0] = -2
    with pytest.raises(InputError, match=r"val0\.h5 has the part -2"):
        graphter.probe("random", {**TINY, "task": "segmentation", "data.source": broken}, tmp_path / "run")


def test_the_real_cars(reference, tmp_path):
    source = reference / "data" / "shapenetpart-cars"
    data = Dataset(DataConfig(source=str(source), points=2048))
    _, labels, truth, *_ = data.load("test")
    body = torch.full_like(truth, 11)
    assert describe(data.source)["classes"] == ["car"]
    assert segmentation_metrics(body, body, truth, labels, data.classes, data.parts)["miou"] == pytest.approx(
        0.29, abs=0.005
    )

    sizes = {"data.points": 256, "model.width": 0.25, "model.k": 12, "probe.epochs": 40, "probe.batch_size": 8}
    config = {**sizes, "task": "segmentation", "data.source": source, "probe.kind": "head"}
    assert graphter.probe("random", config, tmp_path, test=True).metrics["test/miou"] > 0.5
