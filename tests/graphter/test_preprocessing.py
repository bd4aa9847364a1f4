import numpy as np
import pytest
import torch
from scipy.spatial.distance import pdist

from graphter.augmentation import Augmentation
from graphter.clouds.geometry import cloud_of, mesh_of
from graphter.clouds.preprocessing import Preprocessing, out_of_frame
from graphter.clouds.sampling import sample
from graphter.clouds.signatures import originals, signature
from graphter.data.splits import assign_folds, hold_out
from graphter.evaluation.rankme import effective_rank
from graphter.randomness import BatchNoise, generator
from tests.shapes import CLASSES, mesh

SCAN = np.stack(np.meshgrid(*[np.arange(20.0)] * 3, indexing="ij"), 3).reshape(-1, 3)  # row by row


def test_a_mesh_is_sampled_evenly_by_area():
    square = np.array([[0, 0, 0], [0.1, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0], [9, 9, 9]])
    points, _ = sample(mesh_of(square, np.array([[0, 1, 4], [1, 2, 3], [1, 3, 4]])), 4000)
    counts = np.histogram2d(points[:, 0], points[:, 1], 5, [[0, 1], [0, 1]])[0]
    assert counts.sum() == 4000 and np.abs(counts - 160).max() < 16  # independent draws would stray by about 30


def test_a_scan_is_sampled_all_over_and_a_small_cloud_whole():
    points, chosen = sample(cloud_of(SCAN), 200)
    assert len(set(chosen)) == 200 and np.array_equal(points, SCAN[chosen]) and np.abs(points.mean(0) - 9.5).max() < 1.5
    assert pdist(sample(cloud_of(SCAN), 200, farthest=True)[0]).min() > 2.5 * pdist(points).min()
    for farthest in (False, True):
        assert set(np.bincount(sample(cloud_of(SCAN[:30]), 100, farthest)[1])) == {3, 4}


@pytest.mark.parametrize("resample", ["random", "farthest"])
@pytest.mark.parametrize("seed", range(4))
def test_place_size_and_a_longer_sample_change_nothing(seed, resample):
    random = np.random.default_rng(seed)
    shape = mesh(CLASSES[seed % 3], random)
    geometry = mesh_of(shape.vertices, shape.faces) if seed % 2 else cloud_of(random.normal(size=(500, 3)))
    surveyed = geometry._replace(vertices=geometry.vertices * 0.37 + [665_187, 5_648_349, 241])
    cloud, longer = Preprocessing(40, resample).apply(geometry).cloud, Preprocessing(90, resample).apply(surveyed)
    np.testing.assert_allclose(longer.cloud[:40], cloud, atol=1e-6)
    np.testing.assert_allclose(out_of_frame(*longer[:2])[:9], sample(surveyed, 9, resample == "farthest")[0], 0, 1e-5)
    assert 0.5 < np.linalg.norm(cloud, axis=1).max() <= 1 + 1e-6


def test_the_samples_are_those_that_stored_models_rely_on():
    assert sample(cloud_of(SCAN[:10]), 4)[1].tolist() == [2, 8, 4, 9]
    triangle = mesh_of(np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0]]), np.array([[0, 1, 2]]))
    np.testing.assert_allclose(sample(triangle, 2)[0], [[0.284811, 0.397237, 0], [0.470067, 0.172604, 0]], atol=1e-6)


def test_a_cloud_like_the_stored_ones_passes_unchanged():
    unit = Preprocessing(500).apply(cloud_of(SCAN)).cloud
    assert np.array_equal(Preprocessing(500, scaling="if needed").apply(cloud_of(unit)).cloud, unit)
    np.testing.assert_allclose(
        Preprocessing(500, scaling="if needed").apply(cloud_of(9 * unit + 4)).cloud, unit, atol=0.1
    )
    assert np.array_equal(Preprocessing(500, scaling="never").apply(cloud_of(SCAN[:500])).cloud, SCAN[:500])


@pytest.mark.parametrize("seed", range(5))
def test_copies_are_recognised_and_near_ones_are_not(seed):
    random = np.random.default_rng(seed)
    first, second = random.normal(size=(2, random.integers(8, 3000), 3))
    copy = random.permutation(np.r_[first, first[:5]] * 40 + 100).astype(np.float32).astype(np.float64)
    shapes = [first, second, copy, first * [1, 1, 1.02], second.round(5)]
    assert originals(np.array([signature(shape) for shape in shapes])).tolist() == [0, 1, 0, 3, 1]


def test_more_shapes_hardly_change_who_is_held_out():
    keys, labels = np.random.default_rng(0).integers(2**62, size=410), np.arange(410) % 2
    before, after = (set(hold_out(labels[:size], 0.2, keys[:size])[1]) for size in (400, 410))
    assert len(before - after) <= 3


@pytest.mark.parametrize("seed", range(10))
def test_folds_are_even_and_keep_copies_together(seed):
    random = np.random.default_rng(seed)
    labels = random.integers(4, size=random.integers(40, 200))
    every = np.arange(len(labels))
    folds = assign_folds(labels, 5, every, every)
    assert all(np.ptp(np.bincount(folds[labels == label], minlength=5)) <= 1 for label in range(4))
    folds = assign_folds(np.r_[labels, labels[:9]], 5, np.r_[every, every[:9]], every)
    assert np.array_equal(folds[-9:], folds[:9])


@pytest.mark.parametrize("up", ["y", "z"])
def test_upright_poses_keep_the_height_and_free_ones_point_everywhere(up):
    clouds, axis = torch.eye(3).expand(4000, 3, 3), "xyz".index(up)
    upright, free = (
        Augmentation(kind, up)(clouds, BatchNoise(generator("cpu", 0), 4000, slice(None)))
        for kind in ("upright", "rotate")
    )
    assert 0.015 < (upright - clouds)[..., axis].abs().max() <= 0.0201 and upright[:, 0].mean(0).abs().max() < 0.05
    for posed in (upright, free):
        assert (torch.linalg.det(posed) - 1).abs().max() < 0.15
    assert free.mean(0).abs().max() < 0.04 and (free.square().mean(0) - 1 / 3).abs().max() < 0.02


def test_the_effective_rank():
    assert effective_rank(torch.eye(7)[:, :5] * 3) == pytest.approx(5)
    assert effective_rank(torch.ones(9, 4)) == pytest.approx(1) == effective_rank(torch.zeros(9, 4))
    assert effective_rank(torch.diag(torch.tensor([3.0, 1]))) == pytest.approx(0.75**-0.75 * 0.25**-0.25)
