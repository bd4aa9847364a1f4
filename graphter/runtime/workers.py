"""The processes that share a batch. Without a process group there is one, and nothing is sent."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch import distributed as dist

from graphter.config.durations import in_seconds
from graphter.errors import InputError, PeerLostError
from graphter.io.storage import EXCHANGE_FOLDER, EXCHANGE_VARIABLE

_TIMEOUT, _USUAL_TIMEOUT = "GRAPHTER_WORKER_TIMEOUT", "10m"
_PATIENCE = timedelta(days=1)
_patient: list[Any] = []  # a second process group, in which workers wait for one that is busy by itself


def count() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def is_leader() -> bool:
    return rank() == 0


def share(total: int) -> slice:
    """Return this worker's part of `total` items. It is empty for some when items are fewer than workers."""
    return slice(total * rank() // count(), total * (rank() + 1) // count())


def summed(tensor: Tensor) -> Tensor:
    """Sum a tensor over the workers. Its gradient is the sum of their gradients."""
    return tensor if count() == 1 else _Sum.apply(tensor)


def add_up(tensor: Tensor) -> None:
    """Sum a contiguous tensor over the workers, in place."""
    _together(dist.all_reduce, tensor)


def use_no_host() -> bool:
    """Tell whether collectives stay on the GPUs, so that a CUDA graph can hold them."""
    return not dist.is_initialized() or dist.get_backend() == "nccl"


def any_of(device: torch.device, *flags: bool) -> list[bool]:
    """Tell for each flag whether some worker raised it."""
    if count() == 1:
        return list(flags)
    return summed(torch.tensor(flags, dtype=torch.int32, device=device)).bool().tolist()


def gathered(tensor: Tensor) -> Tensor:
    """Return every worker's rows, in order of rank. Workers may hold different numbers of rows."""
    if count() == 1:
        return tensor
    parts = [tensor.new_empty(length, *tensor.shape[1:]) for length in from_each(len(tensor))]
    parts[rank()] = tensor.contiguous()
    for source, part in enumerate(parts):
        if len(part):
            _together(dist.broadcast, part, source)
    return torch.cat(parts)


def from_each[T](value: T) -> list[T]:
    """Return every worker's `value`, in order of rank."""
    values = [value] * count()
    if count() > 1:
        _together(dist.all_gather_object, values, value, *_patient)
    return values


def from_leader[T](work: Callable[[], T]) -> T:
    """Run `work` on the leader alone. Every worker gets its result, or its exception, so none is left waiting.

    Tensors in the result must be on the CPU.
    """
    if count() == 1:
        return work()
    outcome: list[Any] = [None, None]
    if is_leader():
        try:
            outcome[0] = work()
        except Exception as error:
            outcome[1] = error
    _together(dist.broadcast_object_list, outcome, 0, *_patient)
    if outcome[1] is not None:
        raise outcome[1]
    return outcome[0]


def pick_device(name: str) -> torch.device:
    """Return the device that the `device` setting means for this worker."""
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    index = int(name.partition(":")[2] or 0)
    if index >= torch.cuda.device_count():
        found = torch.cuda.device_count()
        raise InputError(f"device={name}, but torch finds {found} CUDA devices here. Use device=auto.")
    return torch.device("cuda", index if ":" in name else torch.cuda.current_device())


def cuda_fault(device: str) -> str | None:
    """Say why a worker that holds a GPU must not train. With `auto`, it may use the CPU where that is no surprise."""
    if torch.cuda.is_available():
        return None
    if not torch.backends.cuda.is_built():
        return "torch was built without CUDA. Install a CUDA build." if device == "cuda" else None
    if device != "cuda" and os.environ.get("GRAPHTER_LOGICAL_GPUS") == "1":
        return None
    return (
        f"torch is built for CUDA {torch.version.cuda}, and finds no GPU that this driver can run it on. "
        "Update the driver, install a torch for an older CUDA, or use device=cpu."
    )


@contextmanager
def torchrun_group(device: str, out: Path | None = None) -> Iterator[None]:
    """Join the other workers, when `torchrun` started this process. Several nodes exchange shapes beside `out`."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1 or dist.is_initialized():
        yield
        return
    if ":" in device:
        raise InputError(f"device={device} would put every worker on one GPU. Use device=cuda.")
    if out and os.environ.get("LOCAL_WORLD_SIZE", os.environ["WORLD_SIZE"]) != os.environ["WORLD_SIZE"]:
        os.environ.setdefault(EXCHANGE_VARIABLE, str(out.absolute().parent / EXCHANGE_FOLDER))
    on_gpu = pick_device(device).type == "cuda"
    if on_gpu:
        torch.cuda.set_device(pick_device(f"cuda:{os.environ['LOCAL_RANK']}"))
    # torch's optimisers import this later, and its default arguments would then keep the group's threads
    # alive into the interpreter's exit, where they abort the process.
    import_module("torch.distributed.nn")
    join("nccl" if on_gpu else "gloo")
    try:
        yield
    finally:
        leave()


def leave() -> None:
    _patient.clear()
    dist.destroy_process_group()


def join(backend: str, **options: Any) -> None:
    """Start the process group. A step's collectives time out, so that a worker that hangs does not hold the others."""
    try:
        seconds = in_seconds(os.environ.get(_TIMEOUT, _USUAL_TIMEOUT), _TIMEOUT)
    except ValueError as error:
        raise InputError(str(error)) from None
    _together(partial(dist.init_process_group, backend, timeout=timedelta(seconds=seconds), **options))
    _patient[:] = [dist.new_group(timeout=_PATIENCE)]


def _together(collective: Callable[..., object], *arguments: object) -> None:
    try:
        collective(*arguments)
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:  # gloo has no class of its own for a broken connection
        raise PeerLostError(f"Lost the connection to another worker: {error}") from error


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        total = tensor.clone(memory_format=torch.contiguous_format)
        add_up(total)
        return total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return _Sum.apply(grad)
