"""Views, the contrastive loss, and the cheaper networks."""

import math

import pytest
import torch

import graphter
from graphter.clouds.farthest import farthest
from graphter.data.dataset import Dataset
from graphter.models.layers import pool
from graphter.objectives.network import PretextNetwork
from graphter.ops import functions
from graphter.runs.pretraining import pretext_clouds
from graphter.runtime.randomness import BatchNoise, generator
from graphter.transforms.views import draw_view, spread_out_together
from tests.support.helpers import TINY

DENSE = torch.randn(16, 96, 3, dtype=torch.float64, generator=generator("cpu", "dense"))
CLOUDS = DENSE[:, :24]
OFF = {"resample": False, "crop": 0, "stretch": 0, "turn": False, "jitter": 0}


def noise(share=slice(None)):
    return BatchNoise(generator("cpu", 0), len(DENSE), share)


def view(up="z", share=slice(None), resampling="random", clouds=DENSE, **on):
    config = graphter.load_config(TINY, {"pretrain.views": OFF | on, "data.resample": resampling})
    return draw_view(clouds[share], config, up, noise(share))


def places_in(clouds, views):
    distances, places = (views[:, :, None] - clouds[:, None]).norm(dim=3).min(2)
    assert distances.max() == 0
    return places


def test_with_all_switched_off_a_view_is_the_cloud():
    assert torch.equal(view(), CLOUDS)


@pytest.mark.parametrize(("up", "axis"), [("y", 1), ("z", 2)])
def test_views_are_turned_by_quarters_about_the_up_axis(up, axis):
    turned, level = view(up, turn=True), [each for each in range(3) if each != axis]
    torch.testing.assert_close(turned[..., axis], CLOUDS[..., axis])
    ratios = torch.view_as_complex(turned[..., level]) / torch.view_as_complex(CLOUDS[..., level])
    torch.testing.assert_close(ratios**4, torch.ones_like(ratios))
    assert len((ratios.angle() / (math.pi / 2)).round().remainder(4).unique()) == 4


def test_resampling_takes_other_points_of_the_shape_once_each():
    places = places_in(DENSE, view(resample=True))
    assert all(len(row.unique()) == 24 for row in places) and (places >= 24).float().mean() > 0.6


def test_farthest_views_are_farthest_point_samples():
    spread = view(resample=True, resampling="farthest")
    assert all(len(row.unique()) == 24 for row in places_in(DENSE, spread))
    assert torch.equal(spread_out_together(spread, 24), spread)
    assert all(
        torch.equal(each, cloud[farthest(cloud.numpy(), 24)])
        for each, cloud in zip(spread_out_together(DENSE, 24), DENSE, strict=True)
    )


def test_stretch_and_jitter_stay_within_their_limits():
    factors = view(stretch=0.25).std(1) / CLOUDS.std(1)
    assert 0.2 < (factors.amax(1) / factors.amin(1)).log().max() <= 0.5
    assert 0.009 < (view(jitter=0.01) - CLOUDS).abs().max() <= 0.01


def test_a_crop_cuts_off_one_side_by_at_most_its_share():
    line = torch.zeros(16, 24, 3, dtype=torch.float64)
    line[..., 0] = torch.arange(24)
    kept = [cloud[:, 0].unique() for cloud in view(clouds=line, crop=0.5)]
    assert 12 <= min(map(len, kept)) < 16 and max(map(len, kept)) > 20
    assert all(each.diff().std() < 1e-9 for each in kept)  # no gaps


@pytest.mark.parametrize("resampling", ["random", "farthest"])
def test_a_share_of_the_batch_gets_the_same_views(resampling):
    every = {"resample": True, "crop": 0.3, "stretch": 0.25, "turn": True, "jitter": 0.01, "resampling": resampling}
    torch.testing.assert_close(view(share=slice(5, 9), **every), view(**every)[5:9])
    assert view(share=slice(0, 0), **every).shape == (0, 24, 3)


@pytest.mark.parametrize("up", ["y", "z"])
def test_pretraining_turns_views_about_the_datas_axis(tmp_path, monkeypatch, up):
    axes = set()
    monkeypatch.setattr("graphter.transforms.views.turned_upright", lambda view, _, axis: axes.add(axis) or view)
    graphter.pretrain({**TINY, "pretrain.objective": "contrastive", "data.up": up}, tmp_path)
    assert axes == {up}


def test_views_are_drawn_from_as_many_points_as_the_data_has(hdf5_set):
    def points(**changes):
        config = graphter.load_config(TINY, {"data.source": hdf5_set, "pretrain": changes})
        return pretext_clouds(config, Dataset(config.data)).shape[1]

    assert points(objective="contrastive") == 32
    assert points() == points(objective="contrastive", views={"resample": False}) == 24


def test_the_contrastive_loss_is_infonce():
    network = PretextNetwork(graphter.load_config(TINY, {"pretrain.objective": "contrastive"})).double().eval()
    (objective,), views = network.objectives, [CLOUDS, DENSE[:, 24:48]]
    projected = torch.cat([objective.projection(network.encoder.embed(each)) for each in views])
    odds = (torch.cosine_similarity(projected[:, None], projected, dim=2) / 0.2).exp().fill_diagonal_(0)
    expected = -(odds.roll(16, 1).diagonal() / odds.sum(1)).log().view(2, 16).mean(0)
    torch.testing.assert_close(objective(network.encoder, views, noise()), expected)


def test_both_objectives_take_three_passes_of_the_encoder():
    network, passes = PretextNetwork(graphter.load_config(TINY, {"pretrain.objective.contrastive": 1})).double(), []
    network.encoder.layers.register_forward_hook(lambda *_: passes.append(1))
    network(DENSE, noise())
    assert len(passes) == 3


def test_the_light_decoder_predicts_for_the_moved_points_what_it_would_among_all():
    network = PretextNetwork(graphter.load_config(TINY, {"model.decoder": "light"})).double().eval()
    which, every = torch.tensor([2, 5, 23]).expand(16, -1), torch.arange(24).expand(16, -1)
    few, whole = (network.objectives[0].predict(network.encoder, CLOUDS, 2 * CLOUDS, each) for each in (which, every))
    torch.testing.assert_close(few, whole[:, [2, 5, 23]])


def test_the_static_encoder_searches_once_and_in_space(monkeypatch):
    encoder = PretextNetwork(graphter.load_config(TINY, {"model.encoder": "static"})).encoder.double()
    knn, searched = functions.knn, []
    monkeypatch.setattr(functions, "knn", lambda points, k: searched.append(points) or knn(points, k))
    encoder(CLOUDS)
    assert len(searched) == 1 and torch.equal(searched[0], CLOUDS)


def test_pooling_has_torchs_values_and_gradients():
    features, weights = DENSE.clone().requires_grad_(), torch.randn(16, 6, dtype=torch.float64)
    ours, theirs = pool(features), torch.cat([features.amax(1), features.mean(1)], 1)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(each, features, weights) for each in (ours, theirs)))
