"""The encoder: what pretraining is for."""

from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from graphter.clouds.geometry import cloud_of, naming
from graphter.clouds.preprocessing import Preprocessing, Up
from graphter.clouds.reading import read_geometry
from graphter.config.tree import Config
from graphter.errors import InputError
from graphter.models.layers import pool
from graphter.models.user_modules import with_shared_norms
from graphter.plugins.registry import ENCODERS
from graphter.runtime.randomness import seeded


class Pretraining(NamedTuple):
    """For how many epochs an encoder was pretrained, and which shapes it has learnt from."""

    epochs: int
    data: str  # the source's fingerprint
    val_fraction: float  # the share of it that was held out
    saw_labels: bool = False  # whether it was finetuned
    shapes: tuple[int, ...] = ()  # the digests of those that came from files
    steps: int = 0  # after the whole epochs, where a time budget ended the run


class Encoder(nn.Module):
    """Maps clouds (B, N, 3) to features (B, N, `channels`), with the network that `model.encoder` names.

    The initial weights follow `config.seed`, so a new encoder is the one that pretraining starts from.
    """

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self._shared: dict[int, Tensor | None] = {}
        self.pretraining: Pretraining | None = None
        self.preprocessing: Preprocessing | None = None  # what its data went through, if that is known
        with seeded(config.seed, "encoder"):
            self.layers = with_shared_norms(ENCODERS[config.model.encoder](config.options, config))
        self.channels: int = getattr(self.layers, "channels", 0)
        if not isinstance(self.channels, int) or self.channels < 1 or next(self.parameters(), None) is None:
            raise InputError(f"The encoder {config.model.encoder} needs parameters, and an attribute `channels`.")

    def forward(self, points: Tensor) -> Tensor:
        if points.ndim != 3 or points.shape[2] != 3:
            raise InputError(f"Clouds must have the shape (clouds, points, 3), not {tuple(points.shape)}.")
        if (features := self._shared.get(id(points))) is not None:
            return features
        features = self.layers(points.to(next(self.parameters()).dtype))
        if id(points) in self._shared:
            self._shared[id(points)] = features
        if features.shape != (wanted := (*points.shape[:2], self.channels)):
            found = tuple(features.shape)
            raise InputError(f"The encoder {self.config.model.encoder} gave {found}, not (B, N, channels) = {wanted}.")
        return features

    @contextmanager
    def sharing(self, *clouds: Tensor) -> Iterator[None]:
        """Within this block, encode each of these very tensors only once, however many objectives ask for it."""
        self._shared = dict.fromkeys(map(id, clouds))
        try:
            yield
        finally:
            self._shared = {}

    def embed(self, points: Tensor) -> Tensor:
        """Map clouds (B, N, 3) to one vector each (B, 2·`channels`), by max-pooling and then mean-pooling."""
        return pool(self(points))

    @property
    def preparation(self) -> Preprocessing:
        """For new shapes. Without a record, as in the authors' files, it is that of the standard sets."""
        data = self.config.data
        return self.preprocessing or Preprocessing(data.points, "random", "if needed", data.treatment, data.up or "y")

    def prepare(self, shape: str | PathLike[str] | ArrayLike, up: Up | None = None) -> Tensor:
        """Turn a file, or any number of points (n, 3) anywhere, into the cloud (N, 3) that training would have seen.

        `up` is the shape's vertical axis, "y" or "z", if that is not the training data's.
        """
        if up not in (None, "y", "z"):
            raise InputError(f"up={up!r} is not allowed: it must be 'y' or 'z'.")
        with naming(shape if isinstance(shape, str | PathLike) else "The cloud"):
            geometry = read_geometry(Path(shape)) if isinstance(shape, str | PathLike) else cloud_of(shape)
            return torch.from_numpy(self.preparation._replace(given_up=up).apply(geometry).cloud)

    def freeze(self) -> "Encoder":
        return self.eval().requires_grad_(False)
