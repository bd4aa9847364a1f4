"""Replaying a step as a CUDA graph: launching its hundreds of kernels from Python takes longer than they do."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

Outputs = tuple[Tensor, ...]


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    batch: Tensor
    outputs: Outputs


class Replayed:
    """Calls `work` on a batch of indices. The outputs hold only until the next call.

    It does not keep `work`, whose owner would otherwise keep the graphs' memory until Python collects cycles.

    `work` must launch the same kernels for all batches of one size, never wait for the GPU, and draw random numbers
    from `generator` alone.
    """

    def __init__(self, generator: torch.Generator) -> None:
        self._generator = generator
        self._pool = torch.cuda.graph_pool_handle()
        self._recordings: dict[int, _Recording | None] = {}

    def __call__(self, work: Callable[[Tensor], Outputs], batch: Tensor) -> Outputs:
        if len(batch) not in self._recordings:  # the first call compiles kernels, which cannot be recorded
            self._recordings[len(batch)] = None
            return work(batch)
        with torch.cuda.device_of(batch):
            recording = self._recordings[len(batch)] = self._recordings[len(batch)] or self._record(work, batch.clone())
            recording.batch.copy_(batch)
            recording.graph.replay()
        return recording.outputs

    def _record(self, work: Callable[[Tensor], Outputs], batch: Tensor) -> _Recording:
        graph = torch.cuda.CUDAGraph()
        graph.register_generator_state(self._generator)
        with torch.cuda.graph(graph, self._pool, torch.cuda.Stream(), capture_error_mode="thread_local"):
            return _Recording(graph, batch, work(batch))
