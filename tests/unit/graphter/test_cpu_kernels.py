"""What only the numba back end has: its own matrix products, and several ways to share and mirror a kNN."""

import os
import subprocess
import sys

import pytest
import torch

from graphter.ops.cpu import numba_backend, numba_knn
from tests.support.helpers import assert_relative
from tests.unit.graphter.test_ops import assert_nearest


@pytest.fixture(params=[1, 2])
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize("seed", range(24))
def test_tiled_products_of_any_size_and_layout(seed, threads):
    torch.manual_seed(seed)
    highs = [(40, 40, 40), (70, 2500, 70), (300, 1100, 300)][seed % 3]
    rows, depth, columns = (int(torch.randint(1, high, ())) for high in highs)
    left = torch.randn(depth, rows).T if seed & 1 else torch.randn(rows, depth + 3)[:, :depth]
    right = torch.randn(columns, depth).T if seed & 4 else torch.randn(depth, columns)
    assert_relative(numba_backend.tiled_product(left, right), left.double() @ right.double(), 1e-5)


@pytest.mark.parametrize("seed", range(12))
def test_knn_with_many_channels_on_any_number_of_threads(seed):
    torch.manual_seed(seed)
    clouds, points, channels = (int(torch.randint(1, high, ())) for high in (4, 200, 70))
    cloud, k = torch.randn(clouds, points, channels + 24), int(torch.randint(1, points + 1, ()))
    cloud = cloud.round() if seed % 2 else cloud
    for threads in (1, 2, 7):
        neighbours = torch.full((clouds, points, k), -1, dtype=torch.int32)
        numba_backend._launch(numba_knn.nearest, cloud, threads, neighbours)
        assert_nearest(cloud, neighbours, k, tolerance=1e-3)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_processor_without_wide_vectors(tmp_path):
    plain = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": str(tmp_path)}
    files = [__file__, __file__.replace("cpu_kernels", "ops")]
    subprocess.run(
        [sys.executable, "-m", "pytest", *files, "-k", "numba or cpu_kernels"], env=os.environ | plain, check=True
    )


@pytest.mark.parametrize("seed", range(8))
def test_knn_with_many_neighbours_among_ties_and_outliers(seed):
    random = torch.Generator().manual_seed(seed)
    points, k = (int(torch.randint(*limits, (), generator=random)) for limits in [(130, 400), (22, 130)])
    cloud = torch.randn(1, points, 3, dtype=torch.float64, generator=random)
    cloud = cloud.round() if seed % 2 else cloud
    cloud[0, :2] *= 1e4 if seed % 4 > 1 else 1
    distances, found = (cloud[0, :, None] - cloud[0]).square().sum(2), numba_backend.nearest(cloud, k)[0].long()
    assert all(len(row.unique()) == k for row in found)
    torch.testing.assert_close(distances.gather(1, found).sort().values, distances.topk(k, largest=False).values)
