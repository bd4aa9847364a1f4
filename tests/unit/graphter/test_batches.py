"""A shape's answer does not depend on the shapes that it is given with."""

import numpy as np
import pytest
import torch

import graphter
from graphter import serving
from graphter.clouds.preprocessing import nearest_of
from graphter.data.dataset import Dataset
from graphter.io.packed_arrays import packed, unpacked
from graphter.models.encoder import Encoder
from graphter.models.familiarity import thickness
from graphter.models.files import save_encoder
from graphter.runtime import batches
from tests.support.helpers import TINY
from tests.unit.graphter.test_cli import invoke

SMALL = TINY | {"precision": "float64", "probe.folds": 1}


@pytest.fixture(autouse=True)
def batches_of_three(monkeypatch):
    monkeypatch.setattr(batches, "_CPU_POINTS", 3 * TINY["data.points"])


def test_parts_of_mixed_categories(tmp_path):
    model = graphter.load_model(graphter.probe("random", SMALL | {"task": "segmentation"}, tmp_path / "probe").model)
    shapes = Dataset(model.config.data).load("val")
    for number, (cloud, label) in enumerate(zip(shapes.points[:11], shapes.labels, strict=False)):
        (folder := tmp_path / "in" / model.classes[label]).mkdir(parents=True, exist_ok=True)
        np.save(folder / f"{number}.npy", cloud.numpy()[: 14 + number] * (1 + number))
    together = graphter.predict(model, tmp_path / "in").predictions
    assert len({each.category for each in together}) > 3
    for each in together:
        (alone,) = graphter.predict(model, each.name).predictions
        assert (alone.category, alone.familiar, list(alone.parts)) == (each.category, each.familiar, list(each.parts))


def test_classes_and_their_table(tmp_path):
    model = graphter.probe("random", SMALL, tmp_path / "probe").model
    clouds = np.random.default_rng(0).normal(size=(8, 40, 3)) * [1, 1, 0.01]
    np.savez(tmp_path / "set.npz", points=clouds, names=["[b]椅子", *"bcdefgh"])
    heading, _, *rows = invoke("predict", model, tmp_path / "set.npz").stdout.splitlines()[:10]
    assert rows[0].startswith("[b]椅子  ") and rows[1].startswith("b        ") and heading.startswith("shape    label")
    for row, cloud in zip(rows, clouds, strict=True):
        (alone,) = graphter.predict(model, cloud).predictions
        assert row.split()[1:] == [alone.label, f"{alone.probability:.1%}", str(alone.familiar).lower()]


def test_a_served_encoder_without_a_recorded_treatment_takes_raw_scans(tmp_path):
    save_encoder(Encoder(graphter.load_config(SMALL)), tmp_path / "encoder.pt")
    scans = np.random.default_rng(0).normal(size=(4, 100, 3))
    served = serving._load_pyfunc(str(tmp_path / "encoder.pt")).predict(scans * 50 + 1e4)
    np.testing.assert_allclose(served, graphter.embed(tmp_path / "encoder.pt", scans).features, atol=1e-5)


def test_packed_clouds_get_packed_answers_and_other_texts_are_refused(tmp_path):
    model = graphter.probe("random", SMALL | {"task": "segmentation"}, tmp_path / "probe").model
    save_encoder(Encoder(graphter.load_config(SMALL)), tmp_path / "encoder.pt")
    random, params = np.random.default_rng(0), {"category": graphter.load_model(model).classes[0]}
    scans = random.normal(size=(4, 100, 3)) * 100
    for served in (serving._load_pyfunc(str(path)) for path in (model, tmp_path / "encoder.pt")):
        for given in (scans, scans.astype(">f4"), scans.astype(np.int16), np.asfortranarray(scans)):
            answer = served.predict(np.array([packed(given)], object), params)
            np.testing.assert_array_equal(unpacked(answer), served.predict(given, params), strict=True)
    others = [scans[0], scans[:0], scans.astype(str), scans.astype(complex), scans.astype(object), np.float32(1)]
    cut = [packed(scans)[:end] for end in (*range(0, 200, 7), *random.integers(200, 9000, 5))]
    for text in (*map(packed, others), *cut, "椅子"):
        with pytest.raises(graphter.InputError, match=r"packed array is|must be an \.npy"):
            served.predict(np.array([text], object))


@pytest.mark.parametrize("count", [0, 1, 500, 3000])  # the last are enough for a tree
def test_each_point_finds_the_nearest_that_was_seen(count):
    random = np.random.default_rng(count)
    cloud, points = random.normal(size=(64, 3)).astype(np.float32), random.normal(size=(count, 3))
    expected = np.linalg.norm(points[:, None] - cloud, axis=2).argmin(1)
    np.testing.assert_array_equal(nearest_of(cloud, points), expected, strict=True)


@pytest.mark.parametrize("extents", [(1, 1, 1), (1, 1, 0.01), (1, 1, 0), (1, 0, 0), (0, 0, 0)])
def test_thickness_is_what_a_solver_finds(extents):
    clouds = torch.randn(5, 100, 3, generator=torch.Generator().manual_seed(0)) * torch.tensor(extents)
    nearest = torch.cdist(clouds[:, :64].double(), clouds.double()).topk(8, largest=False).indices
    patches = clouds.double()[torch.arange(5)[:, None, None], nearest]
    spreads = torch.linalg.svdvals(patches - patches.mean(2, keepdim=True))
    shares = spreads[..., 2] / spreads.norm(dim=2).clamp(min=1e-15)
    np.testing.assert_allclose(thickness(clouds), shares.mean(1) + shares.quantile(0.25, 1), atol=2e-4)
