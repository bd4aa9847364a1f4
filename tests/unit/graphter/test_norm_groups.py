"""`pretrain.norm_group`, and what a step exchanges."""

import copy
import gc
import weakref

import pytest
import torch
from torch import distributed as dist
from torch import nn
from torch.testing._internal.distributed.fake_pg import FakeStore

import graphter
from graphter.bench.dense import dense_copy
from graphter.models.layers import EdgeConv, Pointwise, TwoLayerEdgeConv
from graphter.models.user_modules import with_shared_norms
from graphter.runs.pretraining import new_network, pretext_losses, pretext_schedule
from graphter.runtime.norm_groups import Groups, in_groups
from graphter.training.step import Step
from tests.support.helpers import TINY, assert_relative
from tests.unit.graphter.test_ops import with_mixed_scales

LAYERS = {
    "edges": lambda: EdgeConv(3, 6, 4),
    "two layers": lambda: TwoLayerEdgeConv(3, 6, 4),
    "points": lambda: Pointwise(3, 6),
    "a plug-in's": lambda: nn.Sequential(nn.BatchNorm1d(11)),
}


@pytest.mark.parametrize(("clouds", "size"), [(6, 2), (5, 2), (2, 8)])
@pytest.mark.parametrize("kind", LAYERS)
def test_groups_are_like_batches_of_their_own(kind, clouds, size, backend):
    torch.manual_seed(clouds)
    plain = with_mixed_scales(LAYERS[kind]().double())
    layer, points, weights = with_shared_norms(copy.deepcopy(plain)), *torch.randn(2, clouds, 11, 6).double()
    points = points[..., :3].clone().requires_grad_()
    with in_groups(Groups(clouds, size)):
        found = layer(points)
    weights = weights[..., : found.shape[2]]
    copies = [dense_copy(plain) for _ in points.split(size)]
    expected = torch.cat([own(group) for own, group in zip(copies, points.split(size), strict=True)])
    assert_relative(found, expected, 1e-10)
    ours = torch.autograd.grad((found * weights).sum(), [points, *layer.parameters()])
    (expected * weights).sum().backward()
    theirs = [sum(each.grad for each in own) for own in zip(*(own.parameters() for own in copies), strict=True)]
    for first, second in zip(ours, [points.grad, *theirs], strict=True):
        torch.testing.assert_close(first, second, atol=1e-9, rtol=0)
    shares = [len(group) / clouds for group in points.split(size)]
    for running, *each in zip(layer.buffers(), *(own.buffers() for own in copies), strict=True):
        assert_relative(running, sum(share * own.double() for share, own in zip(shares, each, strict=True)), 1e-10)


def step_of(changes):
    config = graphter.load_config(TINY, {"pretrain.batch_size": 32}, changes)
    network = new_network(config, torch.device("cpu"))
    clouds = torch.rand(32, 24, config.data.channels)
    return Step(network, pretext_losses(network, clouds), pretext_schedule(config, 32), False)


@pytest.mark.parametrize(
    ("workers", "changes", "fewest", "most"),
    [
        (2, {"model.decoder": "paper"}, 1, 1),
        (3, {"task": "segmentation", "data.features": ["color"]}, 1, 1),
        (4, {"pretrain.objective.contrastive": 0.3}, 3, 3),
        (8, {}, 20, 40),
        (2, {"pretrain.norm_group": None}, 20, 40),
    ],
)
def test_workers_with_whole_groups_need_three_collectives_at_most(monkeypatch, workers, changes, fewest, most):
    calls = []
    monkeypatch.setattr(dist, "all_reduce", calls.append)
    dist.init_process_group("fake", rank=1, world_size=workers, store=FakeStore())
    try:
        step_of(changes)(torch.arange(32), 0, 0, 1, [False, True])
    finally:
        dist.destroy_process_group()
    assert fewest <= len(calls) <= most and calls[-1][-4:].tolist() == [0, 1, 0, 0]


def test_a_step_is_freed_without_the_collector():
    step_of({})  # imports leave cycles of their own
    gc.disable()
    try:
        (step := step_of({}))(torch.arange(32), 0, 0, 1)
        step, reference = None, weakref.ref(step)
        assert reference() is None
    finally:
        gc.enable()
