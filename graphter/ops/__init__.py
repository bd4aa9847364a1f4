"""The operations that EdgeConv is made of, with one back end for each kind of device."""

import os
from importlib import import_module
from typing import Protocol, cast

import torch
from torch import Tensor

from graphter.errors import InputError

BACKENDS = ("torch", "numba")


class Backend(Protocol):
    """Edge (i, j) has the value `P_j − P_i + R_i`, where `projected` is [P | R] with shape (B, N, 2C)."""

    def select_nearest(self, gram: Tensor, half_norms: Tensor, first_row: int, out: Tensor) -> None:
        """Fill `out` (B, rows, k) with the columns that minimise `half_norms − gram`, own column included.

        `gram` (B, rows, N) holds the rows from `first_row` on, and may be overwritten.
        """

    def gather_max(self, projected: Tensor, neighbours: Tensor) -> Tensor:
        """Each point's largest edge value (B, N, C). For inference: it keeps nothing for a backward pass."""

    def gather_reduce(self, projected: Tensor, neighbours: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The largest edge value, which neighbour gave it, and `Σ_j (P_j − P_i)`, each (B, N, C);
        and the sum and the sum of squares over all edges (2, C), in float64."""

    def gather_reduce_backward(
        self, projected: Tensor, neighbours: Tensor, argmax: Tensor, differences: Tensor, grad_top: Tensor, line: Tensor
    ) -> Tensor:
        """The gradient of `projected`, when edge e has the gradient `grad_top·[e is the largest] +
        offset + slope·(e − mean)` and `line` (3, C) is [offset, slope, mean]."""

    def activate(self, values: Tensor, scale: Tensor, shift: Tensor, slope: float) -> Tensor:
        """`LeakyReLU(values·scale + shift)` for values of shape (rows, C)."""

    def activate_backward(
        self, grad: Tensor, values: Tensor, scale: Tensor, shift: Tensor, slope: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The gradients of `values`, `scale` and `shift`."""


def backend_name(device: torch.device, dtype: torch.dtype) -> str:
    """numba on a CPU and torch elsewhere, unless GRAPHTER_BACKEND names one."""
    numba_fits = device.type == "cpu" and dtype in (torch.float32, torch.float64)
    name = os.environ.get("GRAPHTER_BACKEND", "").lower() or ("numba" if numba_fits else "torch")
    if name not in BACKENDS:
        raise InputError(f"GRAPHTER_BACKEND={name} is not a back end. Unset it, or use torch or numba.")
    if name == "numba" and not numba_fits:
        raise InputError(f"GRAPHTER_BACKEND=numba cannot compute {dtype} on {device}. Unset it.")
    return name


def backend_for(tensor: Tensor) -> Backend:
    return cast(Backend, import_module(f"graphter.ops.{backend_name(tensor.device, tensor.dtype)}_backend"))


def argmax_dtype(k: int) -> torch.dtype:
    return torch.uint8 if k <= 256 else torch.int32
