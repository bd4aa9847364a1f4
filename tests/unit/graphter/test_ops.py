"""One contract for every back end: the same results as the dense formula."""

import subprocess
import sys

import pytest
import torch

from graphter import EdgeConv, InputError
from graphter.bench.dense import dense_copy
from graphter.models.layers import Pointwise, TwoLayerEdgeConv
from graphter.ops import blocked_knn, edge_layer, functions
from graphter.ops.functions import knn
from tests.support.helpers import assert_relative

pytestmark = [pytest.mark.usefixtures("backend"), pytest.mark.filterwarnings("ignore::RuntimeWarning:triton.*")]


def assert_nearest(points, neighbours, k, tolerance=1e-9):
    distances = (points[:, :, None].double() - points[:, None].double()).square().sum(3)
    found = distances.gather(2, neighbours.long()).sort().values
    torch.testing.assert_close(found, distances.sort().values[..., :k], rtol=0, atol=tolerance)
    assert (neighbours.sort().values.diff() > 0).all()
    assert (neighbours == torch.arange(points.shape[1])[:, None]).any(2).all()


@pytest.mark.parametrize("seed", range(40))
def test_knn_on_random_sizes_with_ties(seed, monkeypatch):
    torch.manual_seed(seed)
    clouds, points, channels = (int(torch.randint(1, high, ())) for high in (4, 200, 6))
    k = [1, points, int(torch.randint(1, points + 1, ()))][min(seed % 6, 2)]
    for name in ("CPU_BLOCK", "GPU_BLOCK"):
        monkeypatch.setattr(blocked_knn, name, [1 << 20, 1, 500][seed % 3])
    cloud = torch.randn(clouds, points, channels, dtype=torch.float64)
    cloud = cloud.round() if seed % 2 else cloud  # many duplicates and equal distances
    assert_nearest(cloud, knn(cloud, k), k)


@pytest.mark.parametrize(
    ("points", "channels", "k"), [(2, 1, 1), (64, 3, 20), (150, 3, 20), (70, 2, 70), (131, 40, 5), (140, 3, 128)]
)
@pytest.mark.parametrize("size", [1e-6, 1, 1e6])
def test_knn_in_float32_at_any_scale(points, channels, k, size):
    torch.manual_seed(points)
    cloud = torch.randn(2, points, channels)
    cloud[1] = cloud[1].round()
    cloud *= size
    assert_nearest(cloud, knn(cloud, k), k, tolerance=2e-5 * channels * size**2)


def test_knn_tells_apart_what_only_float32_can():
    """Points on a line, a thousandth of its length apart: float16 or TF32 products would shuffle them."""
    torch.manual_seed(0)
    steps = torch.randperm(101) - 50
    cloud = (steps[:, None] / 500 + steps.sign()[:, None]) * torch.rand(3)
    inner = (steps.abs() > 2) & (steps.abs() < 49)
    found = (steps[knn(cloud[None], 5)[0].long()] - steps[:, None]).sort().values
    assert (found[inner] == torch.arange(-2, 3)).all()


def test_knn_far_from_the_origin():
    points = torch.rand(2, 100, 3, generator=torch.Generator(torch.get_default_device()).manual_seed(0)) + 1000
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
def test_edge_conv_matches_the_dense_form(kind, clouds, points, inputs, outputs, k, training, monkeypatch, backend):
    if k > 256 and backend == "triton" and not torch.cuda.is_available():
        pytest.skip("too slow for Triton's interpreter")
    for name in ("CPU_BLOCK", "GPU_BLOCK"):
        monkeypatch.setattr(edge_layer, name, 1000)  # less than a cloud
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


@pytest.mark.parametrize("kind", [EdgeConv, Pointwise])
def test_a_worker_without_clouds_gets_zero_gradients(kind):
    layer = kind(3, 8, 4)
    layer(torch.randn(0, 9, 3)).sum().backward()
    assert layer.norm.bias.grad.eq(0).all() and layer.weight.grad.eq(0).all()


def test_the_plain_average_of_batch_statistics():
    layer = EdgeConv(3, 4, 5).double()
    layer.norm.momentum = None
    dense = dense_copy(layer)
    for points in torch.randn(3, 2, 20, 3).double():
        assert_relative(layer(points), dense(points), 1e-11)
    for ours, expected in zip(layer.buffers(), dense.buffers(), strict=True):
        assert_relative(ours, expected, 1e-11)


def test_bfloat16_values_are_reduced_in_float32():
    torch.manual_seed(0)
    neighbours, outcomes = knn(torch.randn(2, 40, 3), 9), []
    stored, weights = torch.randn(2, 40, 16).bfloat16(), torch.randn(2, 40, 8).bfloat16()
    for projected in (stored.clone().requires_grad_(), stored.double().requires_grad_()):
        top, sums = functions.edge_max_and_moments(projected, neighbours)
        ((top * weights).sum() + sums.sum() / 100).backward()
        outcomes.append((sums, top, projected.grad))
    for ours, expected, tolerance in zip(*outcomes, (1e-6, 1e-2, 1e-2), strict=True):
        assert_relative(ours, expected, tolerance)


def test_results_do_not_depend_on_the_threads(backend):
    if backend == "triton":
        pytest.skip("it has no CPU threads")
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
    with pytest.raises(InputError, match="is not a back end"):
        knn(torch.randn(1, 5, 3), 2)
