"""What every member of each registry must do: the built-in ones, and the manual's plug-ins."""

import pytest
import torch

import graphter
from graphter.models.encoder import Encoder
from graphter.objectives.network import PretextNetwork
from graphter.plugins.registry import ENCODERS, OBJECTIVES, PROBES, TRANSFORMS
from graphter.runtime.randomness import BatchNoise, generator
from graphter.transforms.moving import parameter_count, transform
from tests.support.helpers import TINY
from tests.support.plugins import write_examples

CLOUDS = torch.randn(4, 24, 3, dtype=torch.float64, generator=generator("cpu", "clouds"))
TASKS = ["classification", "segmentation"]


@pytest.fixture(autouse=True)
def examples(tmp_path):
    graphter.load_plugins(write_examples(tmp_path))


def noise(share=slice(None)):
    return BatchNoise(generator("cpu", 0), len(CLOUDS), share)


@pytest.mark.parametrize("name", [*TRANSFORMS.names(), "bulge"])
def test_a_transformation_moves_the_chosen_points_of_each_cloud_by_itself(name):
    config, before = graphter.load_config(TINY, {"transform.kind": name}), CLOUDS.clone()
    moved = transform(CLOUDS, config, noise())
    assert torch.equal(CLOUDS, before) and moved.points.dtype == CLOUDS.dtype and moved.points.isfinite().all()
    assert torch.equal((moved.points != CLOUDS).any(2).nonzero()[:, 1].view(4, 6), moved.which)
    assert moved.targets.shape == (4, 6, parameter_count(config.transform))
    torch.testing.assert_close(transform(CLOUDS[2:], config, noise(slice(2, 4))).points, moved.points[2:])


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("name", [*ENCODERS.names(), "mlp"])
def test_an_encoder_is_seeded_ignores_order_and_company_and_survives_its_file(tmp_path, name, task):
    settings = {**TINY, "model.encoder": name, "task": task, "precision": "float64"}
    first, same, other = (Encoder(graphter.load_config(settings, {"seed": seed})).double() for seed in (0, 0, 1))
    assert torch.equal(first(CLOUDS), same(CLOUDS)) and not torch.equal(first(CLOUDS), other(CLOUDS))

    trained = graphter.load_encoder(graphter.pretrain(settings, tmp_path / "run").encoder)
    features, order = trained(CLOUDS), torch.randperm(24)
    assert features.shape == (4, 24, trained.channels) and features.std() > 0
    torch.testing.assert_close(trained(CLOUDS[1:2, order]), features[1:2, order])
    assert not any(map(torch.equal, trained.parameters(), first.parameters()))


@pytest.mark.parametrize("name", [*OBJECTIVES.names(), "denoise"])
def test_an_objective_gives_each_cloud_a_loss_that_trains_the_encoder(name):
    network = PretextNetwork(graphter.load_config(TINY, {"pretrain.objective": name})).double()
    optimizer, losses = torch.optim.Adam(network.parameters(), 0.01), []
    for _ in range(20):
        optimizer.zero_grad()
        losses.append(network(CLOUDS, noise()))
        losses[-1].mean().backward()
        optimizer.step()
    assert losses[0].shape == (4,) and losses[-1].mean() < 0.8 * losses[0].mean()
    assert all(weights.grad.any() for weights in network.encoder.parameters() if weights.ndim > 1)
    if name != "contrastive":  # which compares each cloud with the others
        network.eval()
        torch.testing.assert_close(network(CLOUDS[2:], noise(slice(2, 4))), network(CLOUDS, noise())[2:])


def test_objectives_add_up_by_their_weights():
    def loss(**weights):
        return PretextNetwork(graphter.load_config(TINY, {"pretrain.objective": weights})).double()(CLOUDS, noise())

    torch.testing.assert_close(loss(denoise=3, graphter=2) - loss(denoise=1, graphter=2), loss(denoise=2, graphter=0))


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("name", [*PROBES.names(), "centroids"])
def test_a_probe_scores_from_its_file_what_it_reported(tmp_path, name, task):
    probed = graphter.probe("random", {**TINY, "probe.kind": name, "task": task}, tmp_path / "probe", test=True)
    again = graphter.evaluate(probed.model, "synthetic", {"data.limit": TINY["data.limit"]})
    assert again.metrics and again.metrics.items() <= probed.metrics.items()


@pytest.mark.parametrize("name", [*PROBES.names(), "centroids"])
def test_a_probe_learns_easy_classes(tmp_path, hdf5_set, name):
    settings = {**TINY, "probe.kind": name, "data.source": hdf5_set, "model.width": 0.25, "probe.epochs": 10}
    probed = graphter.probe("random", settings | {"probe.lr": 0.01}, tmp_path / "probe", test=True)
    assert probed.metrics["test/accuracy"] > 0.7
