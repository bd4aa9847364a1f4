"""`data.align`: shapes in any pose."""

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

import graphter
from graphter.clouds.alignment import axes_of, turns_of
from graphter.data.dataset import Dataset
from tests.support.scans import SMALL, boxes

QUARTER_ABOUT_Z = [[0.0, 1, 0], [-1, 0, 0], [0, 0, 1]]


def turns(kind, up, count, seed=0):
    angles = np.random.default_rng(seed).uniform(0, 7, (count, 1))
    return (Rotation.random(count, rng=seed) if kind == "pca" else Rotation.from_euler(up, angles)).as_matrix()


@pytest.mark.parametrize(("kind", "up"), [("pca", "z"), ("pca", "y"), ("upright", "z"), ("upright", "y")])
def test_any_pose_of_a_cloud_is_aligned_alike_and_never_mirrored(kind, up):
    clouds = np.random.default_rng(0).exponential(size=(40, 200, 3))  # many of their variances nearly tie
    posed = clouds @ turns(kind, up, 40)
    axes = axes_of(posed, kind, up)
    assert np.allclose(posed @ axes, clouds @ axes_of(clouds, kind, up), atol=1e-6)
    assert np.allclose(np.linalg.det(axes), 1) and np.allclose(axes @ axes.mT, np.eye(3))
    assert (kind == "upright") == np.allclose((posed @ axes)[..., "xyz".index(up)], posed[..., "xyz".index(up)])


@pytest.mark.parametrize(
    ("kind", "up", "count"), [("pca", "z", 8), ("pca", "y", 8), ("upright", "y", 4), ("none", "z", 1)]
)
def test_the_turns_are_a_group_of_rotations_that_keep_the_up_axis(kind, up, count):
    found, vertical = np.array(turns_of(kind, up, True)), "xyz".index(up)
    assert len(np.unique(found, axis=0)) == len(np.unique(np.concatenate(found[:, None] @ found), axis=0)) == count
    assert np.allclose(np.linalg.det(found), 1) and (abs(found[:, vertical, vertical]) == 1).all()


def test_a_square_shape_is_aligned_with_its_sides():
    squares = boxes(20, 1000, sides=(1, 1)) * [1, 1, 0.3] @ turns("pca", "z", 20)
    assert np.abs(squares @ axes_of(squares, "pca", "z")).max() < 1.15  # at a slant, a corner reaches 1.41


def test_the_axes_are_those_that_stored_models_rely_on():
    cloud = np.array([[4.0, 0, 0], [-1, 2, 0], [-1, -1, 0.5], [-1, -0.5, -0.5], [-1, -0.5, 0]])[:, [1, 2, 0]] * [
        1,
        -1,
        -1,
    ]
    assert (cloud @ axes_of(cloud[None], "pca", "z")[0])[:2].round(1).tolist() == [[4, 0, 0], [-1, 2, 0.1]]


def test_a_probe_of_freely_posed_shapes(tmp_path):
    labels = np.arange(120) % 3
    upright = boxes(120, 600, sides=(0.9, 1)) * np.array([[1, 0.8, 0.6], [1, 0.6, 0.6], [1, 0.8, 0.45]])[labels, None]
    np.savez(tmp_path / "set.npz", points=upright @ turns("pca", "z", 120), labels=labels)
    settings = SMALL | {"data.source": tmp_path / "set.npz", "data.size": False}
    loose = graphter.probe("random", settings, tmp_path / "loose")
    aligned = graphter.probe("random", settings | {"data.align": "pca"}, tmp_path / "aligned", test=True)
    assert aligned.metrics["val/accuracy"] > 0.85 > 0.6 > loose.metrics["val/accuracy"]
    assert (
        graphter.evaluate(aligned.model, tmp_path / "set.npz").metrics["test/accuracy"]
        == aligned.metrics["test/accuracy"]
    )
    posed = upright @ turns("pca", "z", 120, seed=1)
    assert np.mean(np.array(graphter.predict(aligned.model, posed).labels, int) == labels) > 0.8

    encoder = graphter.load_encoder(aligned.model)
    cloud = encoder.prepare(np.load(tmp_path / "set.npz")["points"][0])
    assert any(torch.equal(cloud, each) for each in Dataset(encoder.config.data).load("all").points)
    torch.testing.assert_close(encoder.embed(cloud[None]), encoder.embed(cloud[None] * torch.tensor([-1, 1, -1])))
    quarter = torch.tensor([[0.0, 0, 1], [0, 1, 0], [-1, 0, 0]] if encoder.preparation.up == "y" else QUARTER_ABOUT_Z)
    torch.testing.assert_close(encoder.embed(cloud[None]), encoder.embed(cloud[None] @ quarter))
    seen = graphter.embed(encoder, posed[0] + 50, per_point=True).points[0]
    assert np.linalg.norm(seen[:, None] - posed[0] - 50, axis=2).min(1).max() < 1e-5


def test_aligning_moves_no_shape_to_another_split(hdf5_set):
    for source in (hdf5_set, "synthetic"):
        given = SMALL | {"data.source": source, "data.points": 16, "data.limit": 20}
        plain, aligned = (Dataset(graphter.load_config(given, {"data.align": each}).data) for each in ("none", "pca"))
        assert plain.fingerprint == aligned.fingerprint and plain.identities("val") == aligned.identities("val")
        assert aligned.load("val").points.shape == plain.load("val").points.shape
