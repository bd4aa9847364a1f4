"""How much memory a run may fill, and keeping what it frees."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

_CONTAINER_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4  # from malloc.h
_KEEP = {_TRIM_THRESHOLD: -1, _MMAP_MAX: 0}
# Where glibc's own tuning ends up in a program with large arrays. It cannot be switched on again.
_USUAL = {_TRIM_THRESHOLD: 64 << 20, _MMAP_THRESHOLD: 32 << 20, _MMAP_MAX: 65_536}


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Freed memory stays with this process until the block ends.

    glibc would hand large blocks back to the kernel, and each step would fault the same pages in again.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    for option, value in _KEEP.items():
        libc.mallopt(option, value)
    try:
        yield
    finally:
        for option, value in _USUAL.items():
            libc.mallopt(option, value)
        libc.malloc_trim(0)


def spare_bytes(device: torch.device) -> int:
    """Return how many bytes a cache may take. Other trials may be asking at the same moment, so it is cautious."""
    if device.type == "cuda":
        free, total = torch.cuda.mem_get_info(device)
        allowed = total * torch.cuda.get_per_process_memory_fraction(device) - torch.cuda.memory_allocated(device)
        return int(min(free, allowed)) // 5
    import joblib  # a served model has neither of these
    import psutil

    limits = [text for path in _CONTAINER_LIMITS if path.exists() and (text := path.read_text().strip()).isdigit()]
    allowed = psutil.Process().rlimit(psutil.RLIMIT_AS)[0] if hasattr(psutil, "RLIMIT_AS") else -1
    unmapped = [allowed - psutil.Process().memory_info().vms] if allowed > 0 else []
    # This run's share of the host's memory is that of the host's CPUs, and of a container's, that of the container's.
    pools = [
        (psutil.virtual_memory().available, os.cpu_count() or 1),
        *((int(each), joblib.cpu_count()) for each in limits),
    ]
    return int(0.4 * min([*unmapped, *(size * min(1, torch.get_num_threads() / cpus) for size, cpus in pools)]))
