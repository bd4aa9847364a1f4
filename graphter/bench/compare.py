"""Times one pretraining step in each form, each in a fresh process so that its peak memory is its own."""

import multiprocessing
import resource
import sys
import time
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from typing import Any

import psutil
import torch

from graphter import transforms, workers
from graphter.bench.dense import dense_copy
from graphter.config import Config
from graphter.errors import RunError
from graphter.models.files import dtype_of
from graphter.models.pretext import PretextNetwork
from graphter.ops import backend_name
from graphter.randomness import generator
from graphter.reporter import Reporter
from graphter.training.pretraining import pretext_losses
from graphter.training.schedule import Schedule
from graphter.training.step import Step

_GPU_WARM_UP = 2  # one step compiles the kernels, and the next is recorded


def compare(config: Config, threads: int, repeats: int, compiled: bool, reporter: Reporter) -> dict[str, Any]:
    """`compiled` adds the dense form under `torch.compile`."""
    names = ("dense", "dense, compiled", "factorised") if compiled else ("dense", "factorised")
    device = workers.pick_device(config.device)
    step = {
        "batch": config.pretrain.batch_size,
        "points": config.data.points,
        "k": config.model.k,
        "width": config.model.width,
        "precision": config.precision,
        "threads": threads,
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
        "backend": backend_name(device),
    }
    forms: dict[str, dict[str, float]] = {}
    for form in names:
        reporter.progress("timing", len(forms), len(names))
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            try:
                forms[form] = process.submit(_measure, form, config, threads, repeats).result()
            except (BrokenExecutor, torch.OutOfMemoryError):
                raise RunError(
                    f"The {form} form died, most likely out of memory. Lower pretrain.batch_size or data.points."
                ) from None
    dense, ours = forms["dense"], forms["factorised"]
    return {
        "step": step,
        "forms": forms,
        "speedup": dense["seconds"] / ours["seconds"],
        "memory_ratio": dense["extra_bytes"] / max(1, ours["extra_bytes"]),
    }


def _measure(form: str, config: Config, threads: int, repeats: int) -> dict[str, float]:
    torch.set_num_threads(threads)
    device, dtype = workers.pick_device(config.device), dtype_of(config)
    on_gpu = device.type == "cuda"
    network = PretextNetwork(config, transforms.KINDS[config.transform.kind].parameters).to(device, dtype)
    if form != "factorised":
        network = dense_copy(network)
    size = config.pretrain.batch_size
    clouds = (torch.rand(size, config.data.points, 3, generator=generator("cpu", "bench")) - 0.5).to(device)
    schedule = Schedule(stage="pretrain", seed=config.seed, shapes=size, **config.pretrain.model_dump())
    step, batch = Step(network, pretext_losses(network, clouds), schedule, on_gpu), torch.arange(size, device=device)

    def timed() -> tuple[float, float]:
        started = time.perf_counter()
        loss = step.differentiate(batch, 0, 0)[0].item() / size  # waits for a GPU to finish
        return time.perf_counter() - started, loss

    few = clouds[:1, : max(2, config.model.k)].to(dtype)
    network(few, few).sum().backward()  # loads the kernels, in next to no memory
    network.zero_grad()
    if form == "dense, compiled":
        network.compile()
    before = torch.cuda.memory_allocated(device) if on_gpu else psutil.Process().memory_info().rss
    seconds, loss = min(timed() for _ in range(repeats + (_GPU_WARM_UP if on_gpu else form == "dense, compiled")))
    peak = torch.cuda.max_memory_allocated(device) if on_gpu else _peak_resident_bytes()
    return {"seconds": seconds, "extra_bytes": peak - before, "loss": loss}


def _peak_resident_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
