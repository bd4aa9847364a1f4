"""Random numbers that depend on the seed and the step, but not on the workers or on interruptions."""

import hashlib
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor

_global_generator = threading.RLock()  # two runs in two threads must not draw from each other's seed


def derive_seed(*key: int | str) -> int:
    """Return a 32-bit seed for the stream that `key` names, such as (seed, "order", epoch)."""
    return int.from_bytes(hashlib.sha256(repr(key).encode()).digest()[:4], "little")


def generator(device: torch.device | str, *key: int | str) -> torch.Generator:
    return torch.Generator(device).manual_seed(derive_seed(*key))


@contextmanager
def seeded(*key: int | str) -> Iterator[None]:
    """Seed torch's global CPU generator, which initialises layers, and restore the caller's afterwards."""
    with _global_generator, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(derive_seed(*key))
        yield


@dataclass(frozen=True)
class BatchNoise:
    """Draws for a whole batch of `size` clouds, of which this worker keeps its `share`."""

    generator: torch.Generator
    size: int
    share: slice
    batch: Tensor | None = None  # the shapes' indices of the whole batch
    partners: Tensor | None = None  # the places in it whose second view this worker encodes, unless they are its own
    rows: Tensor | None = None  # the places to draw for, unless they are the `share`

    def uniform(self, *shape: int) -> Tensor:
        """Draw float32 numbers in [0, 1), of the shape (this worker's clouds, *shape)."""
        device = self.generator.device
        whole = torch.rand(self.size, *shape, generator=self.generator, device=device, dtype=torch.float32)
        return whole[self.share if self.rows is None else self.rows]
