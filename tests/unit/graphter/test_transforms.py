import itertools

import pytest
import torch
from scipy.spatial.transform import Rotation

from graphter.config.tree import load_config, recorded_settings
from graphter.runtime.randomness import BatchNoise, generator
from graphter.transforms.moving import guess_loss, transform
from graphter.transforms.rotation import rotate
from graphter.transforms.shear import shear

KINDS = ["translation", "rotation", "shear", "lowpass"]


def moves(k=5, **settings):
    return load_config({"transform": settings, "model.k": k})


def noise(size, share=slice(None), seed=0):
    return BatchNoise(generator("cpu", seed), size, share)


def clouds(count, points):
    return torch.randn(count, points, 3, dtype=torch.float64, generator=generator("cpu", "clouds"))


@pytest.mark.parametrize(
    ("kind", "sampling", "isotropic"), list(itertools.product(KINDS, ["global", "local"], [True, False]))
)
@pytest.mark.parametrize(("rate", "count"), [(0.001, 1), (0.25, 10), (1, 40)])
def test_only_the_sampled_points_move(kind, sampling, isotropic, rate, count):
    config = moves(kind=kind, sampling=sampling, isotropic=isotropic, rate=rate)
    points = clouds(5, 40)
    moved = transform(points, config, noise(5))
    changed = (moved.points != points).any(2)
    assert changed.sum(1).tolist() == [count] * 5
    assert changed.gather(1, moved.which).all()
    assert (moved.parameters == moved.parameters[:, :1]).all() == (isotropic or count == 1)
    if sampling == "local":
        balls = torch.cdist(points, points).topk(count, largest=False).indices.sort().values
        assert (balls == moved.which[:, None]).all(2).any(1).all()
    part = transform(points[2:4], config, noise(5, slice(2, 4)))
    torch.testing.assert_close(part.points, moved.points[2:4], rtol=0, atol=1e-15)


def test_rotation_is_rz_ry_rx():
    points, angles = clouds(2, 9)
    expected = Rotation.from_euler("xyz", angles.numpy()).apply(points.numpy())
    torch.testing.assert_close(rotate(points, angles), torch.from_numpy(expected))


def test_the_order_of_the_shear_entries():
    matrix = shear(torch.eye(3), torch.tensor([2.0, 3, 4, 5, 6, 7])).T
    assert matrix.tolist() == [[1, 2, 4], [3, 1, 6], [5, 7, 1]]


@pytest.mark.parametrize(
    ("kind", "expected"), [("translation", 0.0133), ("rotation", 0.00254), ("shear", 0.0133), ("lowpass", 0.0833)]
)
def test_the_loss_of_a_constant_guess(kind, expected):
    assert guess_loss(moves(kind=kind, magnitude=1, standardise=False).transform) == pytest.approx(expected, rel=0.01)
    config = moves(kind=kind, isotropic=False, rate=1, magnitude=2, standardise=False, bounded=False)
    parameters = transform(clouds(50, 200), config, noise(50)).targets
    assert parameters.var() == pytest.approx(guess_loss(config.transform), rel=0.02)
    assert parameters.mean() == pytest.approx(float(kind == "lowpass"), abs=0.02)


@pytest.mark.parametrize("magnitude", [0.1, 5])
@pytest.mark.parametrize("kind", KINDS)
def test_targets_have_one_scale_whatever_the_transformation(kind, magnitude):
    config = moves(kind=kind, isotropic=False, rate=1, magnitude=magnitude)
    moved = transform(clouds(50, 200), config, noise(50))
    assert (moved.targets.mean(), moved.targets.var(), guess_loss(config.transform)) == pytest.approx(
        (0, 1, 1), abs=0.03
    )
    assert torch.corrcoef(torch.stack([moved.targets.flatten(), moved.parameters.flatten()]))[0, 1] > 0.9999
    raw = transform(
        clouds(50, 200), moves(kind=kind, isotropic=False, rate=1, magnitude=magnitude, standardise=False), noise(50)
    )
    assert torch.equal(raw.points, moved.points) and torch.equal(raw.targets, moved.parameters)


def test_lowpass_moves_towards_the_mean_of_the_neighbours():
    line = torch.tensor([0.0, 1, 3, 7, 20])[None, :, None] * torch.tensor([1.0, 2, 0])
    moved = transform(line, moves(kind="lowpass", rate=1, isotropic=False, k=2), noise(1))
    means = torch.tensor([0.5, 0.5, 2, 5, 13.5])[None, :, None] * torch.tensor([1.0, 2, 0])
    torch.testing.assert_close(moved.points, (1 - moved.parameters) * line + moved.parameters * means)


def test_lowpass_never_passes_the_mean_except_in_stored_runs():
    def weights(config):
        return transform(clouds(50, 40), config, noise(50)).parameters

    assert 0.95 < weights(moves(kind="lowpass", magnitude=3)).max() <= 1 and weights(moves(kind="lowpass")).min() >= 0
    assert 0.45 < weights(moves(kind="lowpass", magnitude=0.5)).max() <= 0.5
    assert weights(load_config(recorded_settings({"transform": {"kind": "lowpass", "magnitude": 3}}))).max() > 2.5


def test_global_sampling_is_uniform():
    index = transform(clouds(4000, 8), moves(rate=0.25), noise(4000)).which
    assert (index.flatten().bincount() - 1000).abs().max() < 110


def test_local_equals_global_at_rate_one():
    configs = [moves(rate=1, isotropic=False, sampling=name) for name in ("global", "local")]
    first, second = (transform(clouds(3, 20), config, noise(3)).points for config in configs)
    assert torch.equal(first, second)
