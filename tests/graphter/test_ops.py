"""One contract for every back end: the same results as the dense formula."""

import subprocess
import sys

import pytest
import torch

from graphter import EdgeConv, InputError
from graphter.bench.dense import dense_copy
from graphter.models.layers import Pointwise, TwoLayerEdgeConv
from graphter.ops import edge_layer
from graphter.ops.knn import knn
from tests.helpers import assert_relative

pytestmark = pytest.mark.usefixtures("backend")


def assert_nearest(points, neighbours, k, tolerance=1e-9):
    distances = (points[:, :, None].double() - points[:, None].double()).square().sum(3)
    found = distances.gather(2, neighbours.long()).sort().values
    torch.testing.assert_close(found, distances.sort().values[..., :k], rtol=0, atol=tolerance)
    assert (neighbours.sort().values.diff() > 0).all()
    assert (neighbours == torch.arange(points.shape[1])[:, None]).any(2).all()


@pytest.mark.parametrize("seed", range(40))
def test_knn_on_random_sizes_with_ties(seed):
    torch.manual_seed(seed)
    clouds, points, channels = (int(torch.randint(1, high, ())) for high in (4, 200, 6))
    k = [1, points, int(torch.randint(1, points + 1, ()))][min(seed % 6, 2)]
    cloud = torch.randn(clouds, points, channels, dtype=torch.float64)
    cloud = cloud.round() if seed % 2 else cloud  # many duplicates and equal distances
    assert_nearest(cloud, knn(cloud, k, block=[None, 1, 500][seed % 3]), k)


def test_knn_far_from_the_origin():
    points = torch.rand(2, 100, 3, generator=torch.manual_seed(0)) + 1000
    assert_nearest(points, knn(points, 8), 8, tolerance=1e-6)


@pytest.mark.parametrize("bad", [torch.nan, torch.inf, 1e30])
def test_knn_indices_stay_valid(bad):
    points = torch.randn(2, 50, 3)
    points[0, ::7] = bad
    neighbours = knn(points, 9)
    assert neighbours.min() >= 0 and neighbours.max() < 50
    assert (neighbours.sort().values.diff() > 0).all()
    assert_nearest(points[1:], neighbours[1:], 9, tolerance=1e-5)


def test_too_few_points_are_refused():
    with pytest.raises(InputError, match="at least 6 points"):
        knn(torch.randn(1, 5, 3), 6)


def results(layer, inputs, weights):
    inputs = inputs.clone().requires_grad_()
    output = layer(inputs)
    (output * weights).sum().backward()
    grads = [inputs.grad, *(parameter.grad for parameter in layer.parameters())]
    return [output, *layer.buffers(), *grads]


def with_mixed_scales(layer):
    with torch.no_grad():
        for norm in layer.children():
            for values in (norm.weight, norm.bias, norm.running_mean):
                values.normal_()
    return layer


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(
    ("clouds", "points", "inputs", "outputs", "k"),
    [(3, 40, 3, 16, 7), (1, 9, 5, 3, 9), (2, 33, 8, 70, 1), (1, 300, 4, 5, 290)],
)
@pytest.mark.parametrize("kind", [EdgeConv, TwoLayerEdgeConv])
def test_edge_conv_matches_the_dense_form(kind, clouds, points, inputs, outputs, k, training, monkeypatch):
    monkeypatch.setattr(edge_layer, "CPU_BLOCK", 1000)  # less than a cloud
    torch.manual_seed(points)
    layer = with_mixed_scales(kind(inputs, outputs, k).double()).train(training)
    dense = dense_copy(layer)
    features = torch.randn(clouds, points, inputs, dtype=torch.float64)
    weights = torch.randn(clouds, points, outputs, dtype=torch.float64)
    for ours, expected in zip(results(layer, features, weights), results(dense, features, weights), strict=True):
        assert_relative(ours, expected, 1e-11)
    with torch.no_grad():
        assert_relative(layer.requires_grad_(False)(features), dense(features), 1e-11)


@pytest.mark.parametrize("training", [True, False])
def test_pointwise_matches_torch(training):
    torch.manual_seed(0)
    layer = with_mixed_scales(Pointwise(5, 9).double()).train(training)
    dense = dense_copy(layer)
    features, weights = torch.randn(3, 200, 5).double(), torch.randn(3, 200, 9).double()
    for ours, expected in zip(results(layer, features, weights), results(dense, features, weights), strict=True):
        assert_relative(ours, expected, 1e-11)


def test_a_zero_scale_keeps_its_statistics_and_its_gradient():
    torch.manual_seed(0)
    layer = EdgeConv(3, 4, 5).double()
    layer.norm.weight.data[1] = 0
    dense, points = dense_copy(layer), torch.randn(2, 20, 3).double()
    output = layer(points)
    assert_relative(output, dense(points))
    assert_relative(layer.norm.running_var, dense.norm.running_var)
    output.sum().backward()
    assert layer.norm.weight.grad[1] != 0


@pytest.mark.parametrize(
    "make", [lambda: EdgeConv(3, 8, 6), lambda: TwoLayerEdgeConv(3, 8, 6), lambda: Pointwise(3, 8)]
)
def test_float32_statistics_far_from_the_origin(make):
    torch.manual_seed(0)
    layer = make()
    exact = dense_copy(layer).double()
    layer.norm.momentum = exact.norm.momentum = 1.0
    points = torch.randn(4, 64, 3) + 1000
    assert_relative(layer(points), exact(points.double()), 1e-3)
    assert_relative(layer.norm.running_var, exact.norm.running_var, 1e-4)


def test_results_do_not_depend_on_the_threads():
    script = """
import torch, graphter
torch.set_num_threads(1)
layer, points = graphter.EdgeConv(3, 8, 5).double(), torch.randn(4, 200, 3).double()
first = layer(points)
assert torch.get_num_threads() == 1
torch.set_num_threads(64)
torch.testing.assert_close(layer(points), first, rtol=0, atol=1e-12)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_an_unknown_back_end_is_refused(monkeypatch):
    monkeypatch.setenv("GRAPHTER_BACKEND", "fortran")
    with pytest.raises(InputError, match="torch or numba"):
        knn(torch.randn(1, 5, 3), 2)
