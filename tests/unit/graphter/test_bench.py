import subprocess
import sys

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from graphter import load_config
from graphter.bench.floor import products_of
from graphter.runs.pretraining import new_network
from tests.support.helpers import TINY, assert_relative

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    "changes", [{}, {"model.decoder": "paper"}, {"model.encoder": "static"}, {"pretrain.objective.contrastive": 1}]
)
def test_the_floor_holds_the_products_that_a_step_runs(monkeypatch, changes):
    monkeypatch.setenv("GRAPHTER_BACKEND", "torch")
    network, clouds = new_network(load_config(TINY, changes), CPU), torch.rand(3, 24, 3)
    with FlopCounterMode(display=False) as counter:
        network(clouds).sum().backward()
    products = products_of(network, 3, 24)
    similarities = 3 * 2 * 6 * 6 * 128 * ("pretrain.objective.contrastive" in changes)  # of six views; left out
    listed = sum(product.operations * count for product, count in products.items())
    assert listed + similarities == counter.get_total_flops()


@pytest.mark.parametrize("encoder", ["dgcnn", "static"])
@pytest.mark.parametrize("task", ["classification", "segmentation"])
def test_the_peer_computes_the_same(task, encoder):
    peer = pytest.importorskip("graphter.bench.peer")
    network = new_network(load_config(TINY, {"task": task, "model.encoder": encoder, "precision": "float64"}), CPU)
    clouds = torch.rand(3, 24, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    assert_relative(peer.peer_copy(network)(clouds), network(clouds))


@pytest.mark.skipif(sys.platform != "linux", reason="needs glibc")
def test_freed_memory_is_kept_only_during_a_run():
    script = """
import psutil
from graphter.runtime.memory import reusing_memory
resident = lambda: psutil.Process().memory_info().rss >> 20
before = resident()
with reusing_memory():
    len(b"x" * (200 << 20))
    assert resident() > before + 150
assert resident() < before + 20
"""
    subprocess.run([sys.executable, "-c", script], check=True)
