"""The operations that EdgeConv is made of, with one back end for each kind of device."""

import logging
import os
import shutil
import sysconfig
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol, cast

import torch
from torch import Tensor, nn

from graphter.errors import InputError
from graphter.io.storage import writable_cache

BACKENDS = {"torch": "torch_backend", "numba": "cpu.numba_backend", "triton": "cuda.triton_backend"}


class Backend(Protocol):
    """The kernels that each back end provides.

    Edge (i, j) has the value `P_j − P_i + R_i`, where `projected` is [P | R] with shape (B, N, 2C).

    Statistics are taken for each of P equal `parts` of the clouds. `sums` are their sums and sums of squares for each
    channel: float64 (P, 2, C). `values` are (P, rows, C), and a `scale` and a `shift` (P, C).
    """

    def product(self, left: Tensor, right: Tensor) -> Tensor:
        """Multiply two matrices."""

    def nearest(self, features: Tensor, k: int) -> Tensor:
        """Find the k nearest points of each point (B, N, C), as int32 (B, N, k)."""

    def gather_max(self, projected: Tensor, neighbours: Tensor) -> Tensor:
        """Return each point's largest edge value (B, N, C). For inference: it keeps nothing for a backward pass."""

    def gather_reduce(self, projected: Tensor, neighbours: Tensor, parts: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the largest edge value and which neighbour gave it, each (B, N, C); whatever else the back end keeps
        for its backward pass; and the sums of all edges."""

    def gather_reduce_backward(
        self,
        projected: Tensor,
        neighbours: Tensor,
        argmax: Tensor,
        kept: Tensor,
        sums: Tensor,
        grad_top: Tensor,
        grad_sums: Tensor,
    ) -> Tensor:
        """Return the gradient of `projected`."""

    def moments(self, values: Tensor) -> Tensor:
        """Return the sums of the values."""

    def moments_backward(self, values: Tensor, sums: Tensor, grad_sums: Tensor) -> Tensor:
        """Return the gradient of `values`."""

    def batch_affine(self, norm: nn.BatchNorm1d, totals: Tensor, sign: Tensor | None) -> tuple[Tensor, Tensor]:
        """BatchNorm's differentiable scale and shift, for values that have been multiplied by `sign`.

        `totals` (groups, 3, C) holds their sums and their count, and the results are (groups, C). The running
        statistics move towards the mean of the groups', weighted by those counts.
        """

    def activate(self, values: Tensor, scale: Tensor, shift: Tensor, slope: float) -> Tensor:
        """Return `LeakyReLU(values·scale + shift)`."""

    def activate_backward(
        self, grad: Tensor, values: Tensor, scale: Tensor, shift: Tensor, slope: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the gradients of `values`, `scale` and `shift`."""


def backend_name(device: torch.device) -> str:
    """Return the fastest back end that runs on `device`, unless GRAPHTER_BACKEND names another."""
    usable = _usable(device)
    name = os.environ.get("GRAPHTER_BACKEND", "").lower() or usable[0]
    if name not in usable:
        cause = f"cannot run on {device} here" if name in BACKENDS else "is not a back end"
        raise InputError(f"GRAPHTER_BACKEND={name} {cause}. Unset it, or use {' or '.join(usable)}.")
    return name


def backend_for(tensor: Tensor) -> Backend:
    return _imported(backend_name(tensor.device))


@cache
def _imported(name: str) -> Backend:
    return cast(Backend, import_module(f"graphter.ops.{BACKENDS[name]}"))


def argmax_dtype(k: int) -> torch.dtype:
    return torch.uint8 if k <= 256 else torch.int32


@cache
def _usable(device: torch.device) -> tuple[str, ...]:
    if device.type == "cpu":
        return ("numba", "torch", "triton") if os.environ.get("TRITON_INTERPRET") == "1" else ("numba", "torch")
    if device.type != "cuda" or torch.version.hip or torch.cuda.get_device_capability(device) < (8, 0):
        return ("torch",)
    if lack := triton_lacks():
        logging.getLogger("graphter").warning(f"Triton cannot run without {lack}, so the GPU gets slower kernels.")
    return ("torch",) if lack else ("triton", "torch")


def triton_lacks() -> str | None:
    """Name what Triton needs and cannot find. It compiles a Python extension to launch each kernel."""
    headers = sysconfig.get_paths(sysconfig.get_default_scheme().replace("posix_local", "posix_prefix"))["include"]
    if not find_spec("triton"):
        return "its package"
    if not (os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")):
        return "a C compiler"
    if not Path(headers, "Python.h").is_file():
        return "Python.h (from python3-dev)"
    return None if _triton_can_write() else "a folder that it may write to"


def _triton_can_write() -> bool:
    """Triton cannot work without a cache. Where the home folder is read-only, it gets one of ours."""
    if {"TRITON_CACHE_DIR", "TRITON_HOME"} & os.environ.keys() or os.access(os.path.expanduser("~"), os.W_OK):  # noqa: PTH111
        return True
    with suppress(OSError):
        os.environ["TRITON_CACHE_DIR"] = str(writable_cache("triton"))
    return "TRITON_CACHE_DIR" in os.environ
