"""Compiling the CPU kernels, and keeping them for the next process wherever something can be written."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba

from graphter.io.storage import writable_cache


def kernel(parallel: bool = False) -> Callable[[Callable[..., Any]], Any]:
    """Compile as `numba.njit` does, with a cache beside the source, else in graphter's cache, else without one."""

    def compiled(function: Callable[..., Any]) -> Any:
        with suppress(RuntimeError):  # numba finds no folder of its own to write to
            return numba.njit(function, cache=True, parallel=parallel)
        usual = numba.config.CACHE_DIR
        try:
            numba.config.CACHE_DIR = str(writable_cache("kernels"))
            return numba.njit(function, cache=True, parallel=parallel)
        except (OSError, RuntimeError):
            return numba.njit(function, parallel=parallel)
        finally:
            numba.config.CACHE_DIR = usual

    return compiled
