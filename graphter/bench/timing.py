"""Times one form of the work, in a fresh process so that its peak memory is its own."""

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

import psutil
import torch
from torch import Tensor

from graphter.bench import floor
from graphter.bench.dense import dense_copy
from graphter.config.tree import Config
from graphter.data.dataset import Dataset
from graphter.errors import RunError
from graphter.models.files import dtype_of
from graphter.objectives.network import PretextNetwork
from graphter.plugins.loading import Plugin
from graphter.runs.pretraining import new_network, pretext_losses, pretext_schedule
from graphter.runtime import workers
from graphter.runtime.memory import reusing_memory
from graphter.runtime.randomness import BatchNoise, generator
from graphter.training.step import Step
from graphter.transforms import moving

DENSE, COMPILED, PEER, OURS = "dense", "dense, compiled", "PyTorch Geometric", "factorised"
FLOOR, DATA = "floor", "data"
GPU_WARM_UP = 2  # one step compiles the kernels, and the next is recorded
_ENOUGH_SECONDS = 60

Figures = dict[str, float]


class Case(NamedTuple):
    """One measurement of the benchmark."""

    form: str
    config: Config
    threads: int
    repeats: int
    plugins: tuple[Plugin, ...] = ()  # for the process that measures it
    embeds: bool = False  # the encoder's `embed` in eval mode, in place of a pretraining step


def measure(case: Case) -> Figures:
    """Measure a case's `seconds`, and for a network `extra_bytes` and `loss` (for embeddings, their mean square)."""
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            return process.submit(_measure, case).result()
    except (BrokenExecutor, torch.OutOfMemoryError):
        raise RunError(
            f"The {case.form} form died, most likely out of memory. Lower pretrain.batch_size or data.points."
        ) from None


@contextmanager
def threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def seconds_of(work: Callable[[], object], device: torch.device) -> float:
    started = time.perf_counter()
    work()
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter() - started


def peak_resident_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _measure(case: Case) -> Figures:
    torch.set_num_threads(case.threads)
    for plugin in case.plugins:
        plugin.load()
    device = workers.pick_device(case.config.device)
    if case.form == DATA:
        return _measure_data(case.config, device)
    network = new_network(case.config, device)
    if case.form == FLOOR:
        with reusing_memory():
            return _measure_floor(network, case.repeats)
    if case.form == OURS:
        with reusing_memory():  # as in training
            return _measure_network(network, case, device)
    if case.form == PEER:
        from graphter.bench.peer import peer_copy

        return _measure_network(peer_copy(network), case, device)
    return _measure_network(dense_copy(network), case, device)


def _measure_network(network: PretextNetwork, case: Case, device: torch.device) -> Figures:
    config, on_gpu = case.config, device.type == "cuda"
    size = config.pretrain.batch_size
    clouds = (torch.rand(size, config.data.points, 3, generator=generator("cpu", "bench")) - 0.5).to(device)
    few = clouds[:1, : max(2, config.model.k)].to(dtype_of(config))  # loads the kernels, in next to no memory
    outcomes: list[Tensor] = []
    if case.embeds:
        network.encoder.freeze().embed(few)

        def work() -> None:
            outcomes.append(network.encoder.embed(clouds).square().mean())
    else:
        step = Step(network, pretext_losses(network, clouds), pretext_schedule(config, size), on_gpu)
        batch = torch.arange(size, device=device)
        network(few).sum().backward()
        network.zero_grad()

        def work() -> None:
            outcomes.append(step.differentiate(batch, 0, 0)[0] / size)

    if case.form == COMPILED:
        network.compile()
    before = torch.cuda.memory_allocated(device) if on_gpu else psutil.Process().memory_info().rss
    for _ in range(GPU_WARM_UP if on_gpu else case.form == COMPILED):
        work()
    times: list[float] = []
    while len(times) < case.repeats and sum(times) < _ENOUGH_SECONDS:
        times.append(seconds_of(work, device))
    peak = torch.cuda.max_memory_allocated(device) if on_gpu else peak_resident_bytes()
    return {"seconds": min(times), "extra_bytes": peak - before, "loss": outcomes[-1].item()}


def _measure_floor(network: PretextNetwork, repeats: int) -> Figures:
    """Time each product by whichever way is fastest for it."""
    config, like = network.encoder.config, next(network.parameters()).detach()
    like = like.bfloat16() if config.precision == "bf16" else like
    seconds = operations = 0.0
    for product, count in floor.products_of(network, config.pretrain.batch_size, config.data.points).items():
        ways = floor.ways_to_compute(product, like)
        seconds += count * min(seconds_of(way, like.device) for way in ways for _ in range(repeats + 1))
        operations += count * product.operations
    return {"seconds": seconds, "operations": operations}


def _measure_data(config: Config, device: torch.device) -> Figures:
    """Time a step's share of reading the training split, and of an epoch's batching and transforming."""
    batches: list[Tensor] = []

    def transform(clouds: Tensor) -> None:
        noise = BatchNoise(generator(device, "bench"), len(clouds), slice(None))
        moving.transform(clouds.to(device, dtype_of(config)), config, noise)

    def epoch() -> None:
        clouds = Dataset(config.data).load("train").points
        batches.extend(pretext_schedule(config, len(clouds)).batches(0))
        for batch in batches:
            transform(clouds[batch])

    transform(torch.rand(1, config.data.points, config.data.channels))  # loads the kernels
    return {"seconds": seconds_of(epoch, device) / len(batches)}
