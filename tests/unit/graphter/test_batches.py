"""A shape's answer does not depend on the shapes that it is given with."""

import numpy as np
import pytest
import torch

import graphter
from graphter import serving
from graphter.data.dataset import Dataset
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


@pytest.mark.parametrize("extents", [(1, 1, 1), (1, 1, 0.01), (1, 1, 0), (1, 0, 0), (0, 0, 0)])
def test_thickness_is_what_a_solver_finds(extents):
    clouds = torch.randn(5, 100, 3, generator=torch.Generator().manual_seed(0)) * torch.tensor(extents)
    nearest = torch.cdist(clouds[:, :64].double(), clouds.double()).topk(8, largest=False).indices
    patches = clouds.double()[torch.arange(5)[:, None, None], nearest]
    spreads = torch.linalg.svdvals(patches - patches.mean(2, keepdim=True))
    shares = spreads[..., 2] / spreads.norm(dim=2).clamp(min=1e-15)
    np.testing.assert_allclose(thickness(clouds), shares.mean(1) + shares.quantile(0.25, 1), atol=2e-4)
