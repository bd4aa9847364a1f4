import numpy as np
import pytest
import torch
import trimesh
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist, pdist
from scipy.spatial.transform import Rotation

from graphter.clouds import links_kernel
from graphter.clouds.geometry import cloud_of, mesh_of
from graphter.clouds.ordering import ordered
from graphter.clouds.preprocessing import Preprocessing, out_of_frame
from graphter.clouds.sampling import sample
from graphter.clouds.signatures import originals, signature
from graphter.clouds.strays import without_strays
from graphter.data.splits import assign_folds, hold_out
from graphter.evaluation.rankme import effective_rank
from graphter.runtime.randomness import BatchNoise, generator
from graphter.transforms.augmentation import Augmentation
from tests.support.shapes import CLASSES, mesh

SCAN = np.stack(np.meshgrid(*[np.arange(20.0)] * 3, indexing="ij"), 3).reshape(-1, 3)  # row by row


def test_a_mesh_is_sampled_evenly_by_area():
    square = np.array([[0, 0, 0], [0.1, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0], [9, 9, 9]])
    points = sample(mesh_of(square, np.array([[0, 1, 4], [1, 2, 3], [1, 3, 4]])), 4000).vertices
    counts = np.histogram2d(points[:, 0], points[:, 1], 5, [[0, 1], [0, 1]])[0]
    assert counts.sum() == 4000 and np.abs(counts - 160).max() < 16  # independent draws would stray by about 30


def test_a_scan_is_sampled_all_over_and_a_small_cloud_whole():
    points, _, chosen, _ = sample(cloud_of(SCAN, np.arange(len(SCAN))), 200)
    assert len(set(chosen)) == 200 and np.array_equal(points, SCAN[chosen]) and np.abs(points.mean(0) - 9.5).max() < 1.5
    assert pdist(sample(cloud_of(SCAN), 200, farthest=True)[0]).min() > 2.5 * pdist(points).min()
    for farthest in (False, True):
        assert set(np.bincount(sample(cloud_of(SCAN[:30], np.arange(30)), 100, farthest).parts)) == {3, 4}


@pytest.mark.parametrize("resample", ["random", "farthest"])
@pytest.mark.parametrize("seed", range(4))
def test_place_size_and_a_longer_sample_change_nothing(seed, resample):
    random = np.random.default_rng(seed)
    shape = mesh(CLASSES[seed % 3], random)
    geometry = mesh_of(shape.vertices, shape.faces) if seed % 2 else cloud_of(random.normal(size=(500, 3)))
    surveyed = geometry._replace(vertices=geometry.vertices * 0.37 + [665_187, 5_648_349, 241])
    cloud, longer = Preprocessing(40, resample).apply(geometry).cloud, Preprocessing(90, resample).apply(surveyed)
    np.testing.assert_allclose(longer.cloud[:40], cloud, atol=1e-6)
    in_place = Preprocessing(9, resample, "never").apply(geometry).cloud.astype(float) * 0.37 + [
        665_187,
        5_648_349,
        241,
    ]
    np.testing.assert_allclose(out_of_frame(*longer[:2])[:9], in_place, 0, 1e-5)
    assert 0.5 < np.linalg.norm(cloud, axis=1).max() <= 1 + 1e-6


def test_the_samples_are_those_that_stored_models_rely_on():
    assert sample(cloud_of(SCAN[:10], np.arange(10)), 4).parts.tolist() == [2, 8, 4, 9]
    triangle = mesh_of(np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0]]), np.array([[0, 1, 2]]))
    np.testing.assert_allclose(sample(triangle, 2)[0], [[0.284811, 0.397237, 0], [0.470067, 0.172604, 0]], atol=1e-6)


def test_the_treatment_is_the_one_that_stored_models_rely_on():
    cloud = Preprocessing(12).apply(cloud_of(np.sin(np.arange(27.0) ** 2).reshape(9, 3))).cloud
    np.testing.assert_allclose(
        cloud[[0, 11]], [[0.218098, 0.686344, -0.604718], [0.534061, 0.464643, -0.025367]], atol=1e-6
    )


@pytest.mark.parametrize("treatment", [1, 2])
def test_a_cloud_like_the_stored_ones_stays_in_place(treatment):
    def treated(points, scaling):
        return np.unique(Preprocessing(500, "random", scaling, treatment).apply(cloud_of(points)).cloud, axis=0)

    unit = treated(SCAN, "always")
    assert np.array_equal(treated(unit, "if needed"), unit) and np.array_equal(treated(SCAN[:500], "never"), SCAN[:500])
    np.testing.assert_allclose(treated(9 * unit + 4, "if needed"), unit, atol=0.1)


@pytest.mark.parametrize("resample", ["random", "farthest"])
@pytest.mark.parametrize("seed", range(6))
def test_the_order_of_points_and_faces_does_not_matter(seed, resample):
    random, treatment = np.random.default_rng(seed), Preprocessing(64, resample)
    shape = mesh(CLASSES[seed % 3], random)
    order = random.permutation(len(shape.vertices))
    faces = random.permutation(np.roll(order.argsort()[shape.faces], seed, 1))
    unwelded = mesh_of(shape.triangles.reshape(-1, 3), np.arange(faces.size).reshape(-1, 3))
    expected = treatment.apply(mesh_of(shape.vertices, shape.faces)).cloud
    for same in (mesh_of(shape.vertices[order], faces), unwelded):
        assert np.array_equal(treatment.apply(same).cloud, expected)
    points = [SCAN + 1, shape.sample(20, seed=0), shape.sample(64, seed=0), shape.sample(3000, seed=0)][seed % 4]
    parts, order = (points[:, 0] > points[:, 0].mean()).astype(int), random.permutation(len(points) + 9) % len(points)
    first, second = treatment.apply(cloud_of(points, parts)), treatment.apply(cloud_of(points[order], parts[order]))
    assert np.array_equal(first.cloud, second.cloud) and np.array_equal(first.parts, second.parts)


@pytest.mark.parametrize("count", [128, 1000, 20_000])
@pytest.mark.parametrize("kind", ["one", "scattered", "clump", "no return", "very far"])
def test_strays_leave_the_same_cloud(kind, count):
    random = np.random.default_rng(count)
    shape = mesh("cone", random)
    points, radius, few = shape.sample(count, seed=0), shape.scale / 2, max(2, count // 100)
    ways = random.normal(size=(few, 3))
    ways /= np.linalg.norm(ways, axis=1, keepdims=True)
    strays = {
        "one": shape.centroid + 4 * radius * ways[:1],
        "scattered": shape.centroid + random.uniform(2, 6, (few, 1)) * radius * ways,
        "clump": shape.centroid + 3 * radius * (ways[0] + 0.01 * ways),
        "no return": np.zeros((count // 2, 3)),
        "very far": 1e12 * ways[:1],
    }[kind]
    clean, dirty = (Preprocessing(100).apply(cloud_of(each)) for each in (points, np.r_[strays, points]))
    np.testing.assert_allclose(dirty.cloud, clean.cloud, atol=1e-6)


@pytest.mark.parametrize("kind", ["mast", "thinning out", "scan lines", "two bodies"])
def test_thin_parts_and_uneven_scans_lose_nothing(kind):
    random = np.random.default_rng(0)
    ball = trimesh.creation.icosphere(2).sample(4000, seed=0)
    angles, ranges = np.meshgrid(np.linspace(-0.5, 0.5, 90), np.geomspace(2, 20, 60))
    points = {
        "mast": np.r_[ball, np.linspace([0, 0, 1], [0, 0, 3], 20)],
        "thinning out": np.c_[(ranges * np.sin(angles)).ravel(), (ranges * np.cos(angles)).ravel(), np.zeros(5400)],
        "scan lines": np.stack(np.meshgrid(np.linspace(0, 0.1, 12), np.arange(8), np.arange(8)), 3).reshape(-1, 3),
        "two bodies": np.r_[ball, 0.2 * ball[:200] + 3],
    }[kind]
    assert len(without_strays(ordered(cloud_of(random.permutation(points)))).vertices) == len(points)


@pytest.mark.parametrize("seed", range(12))
def test_the_compiled_searches_find_what_all_distances_show(seed):
    random = np.random.default_rng(seed)
    points = random.standard_t(3, (int(random.integers(24, 300)), 3)) * [seed % 4 > 0, 2, 2]  # some have one x
    points = np.unique(points.round() if seed % 2 else points, axis=0)  # on a grid, distances equal the gap
    distances, axes = cdist(points, points), np.ascontiguousarray(points.T)
    middle = np.sort(points, 0)[(len(points) - 1) // 2 : len(points) // 2 + 1]
    right = np.array([np.sort(distances)[:, 3], np.linalg.norm(points - np.median(points, 0), axis=1)])
    assert np.array_equal(links_kernel.spacings_and_radii(axes, middle), right)
    assert np.array_equal(links_kernel.quantiles(np.sort(right), 0.95), np.quantile(right, 0.95, 1))
    for gap in (0.5, 1.0, 2.0):
        groups = connected_components(distances <= gap)[1]
        assert np.array_equal(links_kernel.group_sizes(axes, gap), np.bincount(groups)[groups])


def test_a_mesh_loses_far_crumbs_and_keeps_its_mast():
    ball, crumb = trimesh.creation.icosphere(1), trimesh.creation.box([0.02] * 3).apply_translation([9, 0, 0])
    mast = trimesh.creation.box([0.002, 0.002, 3]).apply_translation([0, 0, 2.4])
    clean, dirty = (
        Preprocessing(50).apply(mesh_of(each.vertices, each.faces)) for each in (ball + mast, ball + mast + crumb)
    )
    assert np.array_equal(clean.cloud, dirty.cloud) and clean.frame[3] > 3.8


@pytest.mark.parametrize("count", [3, 16, 60])
def test_a_sparse_cloud_is_filled_with_new_points_on_its_surface(count):
    points = np.random.default_rng(count).uniform(-1, 1, (count, 3)) * [1, 1, 0]
    shape = cloud_of(points, (points[:, 0] > 0).astype(int))
    short, long = (Preprocessing(size).apply(shape) for size in (64, 900))
    assert np.array_equal(long.cloud[:64], short.cloud) and (short.measured, long.measured) == (count, count)
    placed = out_of_frame(long.cloud, long.frame)
    assert pdist(placed).min() > 0 and not placed[:, 2].any() and cdist(points, placed[:count]).min(1).max() < 1e-6
    assert np.array_equal(long.parts, shape.parts[cdist(placed, points).argmin(1)])


def signed(points, triangles=None):
    return signature(ordered(cloud_of(points) if triangles is None else mesh_of(points, triangles)), 2)


@pytest.mark.parametrize("seed", range(8))
def test_turned_mirrored_and_rounded_copies_are_recognised_and_near_ones_are_not(seed):
    random = np.random.default_rng(seed)
    turn = Rotation.random(random_state=seed).as_matrix() * [(-1) ** seed, 1, 1]
    first, second = random.normal(size=(2, random.integers(20, 3000), 3)) * [1, 0.6, 0.3]
    copy = random.permutation(np.r_[first, first[:5]] @ turn * 40 + 100).astype(np.float32)
    clouds = [first, second, copy, first * [1, 1, 1.03], (second @ turn).round(3)]
    assert originals(np.array([signed(cloud) for cloud in clouds])).tolist() == [0, 1, 0, 3, 1]
    shape = mesh(CLASSES[seed % 3], random)
    meshes = [shape.vertices, (shape.vertices @ turn).round(5), shape.vertices * [1, 1.005, 1]]
    assert originals(np.array([signed(vertices, shape.faces) for vertices in meshes])).tolist() == [0, 0, 2]


@pytest.mark.parametrize("count", [32, 1024])
def test_other_samples_of_one_surface_are_no_copies(count):
    points = np.random.default_rng(0).normal(size=(500, count, 3))
    balls = points / np.linalg.norm(points, axis=2, keepdims=True)
    poles = np.c_[balls[..., :2] * 0.02, np.random.default_rng(1).uniform(size=(500, count, 1))]
    assert originals(np.array([signed(cloud) for cloud in [*balls, *poles]])).tolist() == list(range(1000))


@pytest.mark.parametrize("seed", range(10))
def test_copies_and_twins_are_held_out_together(seed):
    random = np.random.default_rng(seed)
    firsts = np.minimum(np.arange(300), random.integers(600, size=300))
    firsts = np.where(firsts[firsts] == firsts, firsts, np.arange(300))
    labels = np.where(random.uniform(size=300) < 0.9, firsts % 3, 3)
    kept, held = hold_out(labels, 0.2, random.integers(2**62, size=300), firsts)
    assert not set(firsts[kept]) & set(firsts[held]) and set(labels[kept]) == {0, 1, 2, 3} and 40 < len(held) < 80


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
