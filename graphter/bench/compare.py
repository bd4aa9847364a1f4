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
from graphter.models.pretext import PretextNetwork, cloud_losses
from graphter.ops import backend_name
from graphter.randomness import BatchNoise, generator
from graphter.reporter import Reporter

FORMS = ("dense", "factorised")


def compare(config: Config, threads: int, repeats: int, reporter: Reporter) -> dict[str, Any]:
    device = workers.pick_device(config.device)
    step = {
        "batch": config.pretrain.batch_size,
        "points": config.data.points,
        "k": config.model.k,
        "width": config.model.width,
        "threads": threads,
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
        "backend": backend_name(device, dtype_of(config)),
    }
    forms: dict[str, dict[str, float]] = {}
    for form in FORMS:
        reporter.progress("timing", len(forms), len(FORMS))
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            try:
                forms[form] = process.submit(_measure, form, config, threads, repeats).result()
            except (BrokenExecutor, torch.OutOfMemoryError):
                raise RunError(
                    f"The {form} form died, most likely out of memory. Lower pretrain.batch_size or data.points."
                ) from None
    dense, ours = forms.values()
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
    if form == "dense":
        network = dense_copy(network)

    def step(clouds: int, points: int) -> tuple[float, float]:
        noise = BatchNoise(generator(device, config.seed, "bench"), clouds, slice(None))
        original = noise.uniform(points, 3).to(dtype) - 0.5
        moved = transforms.transform(original, config.transform, config.model.k, noise)
        network.zero_grad()
        started = time.perf_counter()
        loss = cloud_losses(network(original, moved.points), moved.which, moved.parameters).mean()
        loss.backward()
        value = loss.item()  # waits for a GPU to finish
        return time.perf_counter() - started, value

    step(1, max(2, config.model.k))  # compiles and loads the kernels, in next to no memory
    before = torch.cuda.memory_allocated(device) if on_gpu else psutil.Process().memory_info().rss
    seconds, loss = min(step(config.pretrain.batch_size, config.data.points) for _ in range(repeats))
    peak = torch.cuda.max_memory_allocated(device) if on_gpu else _peak_resident_bytes()
    return {"seconds": seconds, "extra_bytes": peak - before, "loss": loss}


def _peak_resident_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
