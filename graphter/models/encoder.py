"""The encoder: what pretraining is for."""

from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.linalg import block_diag
from torch import Tensor, nn

from graphter.clouds.alignment import turns_of
from graphter.clouds.contents import Wanted, given_cloud
from graphter.clouds.geometry import naming
from graphter.clouds.preprocessing import Prepared, Preprocessing, Up
from graphter.clouds.reading import read_geometry
from graphter.config.features import NORMAL, width_of
from graphter.config.tree import Config
from graphter.errors import InputError
from graphter.models.attributes import AttributeScale
from graphter.models.layers import pool
from graphter.models.user_modules import with_shared_norms
from graphter.ops import portable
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
    """Maps clouds (B, N, 3 + attributes) to features (B, N, `channels`), with the network that `model.encoder` names.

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
        scale = AttributeScale(config.data.features, config.model.k if config.model.smooth_features else 0)
        self.scale = with_shared_norms(scale) if config.data.features else nn.Identity()
        self.channels: int = getattr(self.layers, "channels", 0)
        if not isinstance(self.channels, int) or self.channels < 1 or next(self.parameters(), None) is None:
            raise InputError(f"The encoder {config.model.encoder} needs parameters, and an attribute `channels`.")

    def forward(self, points: Tensor) -> Tensor:
        if portable.is_needed():
            return self.layers(self.scale(points.to(next(self.parameters()).dtype)))
        if points.ndim != 3 or points.shape[2] != self.config.data.channels:
            each = "".join(f", then {name}" for name in self.config.data.features)
            raise InputError(
                f"Clouds must have the shape (clouds, points, {self.config.data.channels}), not {tuple(points.shape)}."
                + f" A point has x, y and z{each}." * bool(each)
            )
        if (features := self._shared.get(id(points))) is not None:
            return features
        features = self.layers(self.scale(points.to(next(self.parameters()).dtype)))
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
        """Map clouds to one vector each (B, 2·`channels`), by max-pooling and then mean-pooling."""
        return pool(self(points)) if self.training else self.describe(points)[:, : 2 * self.channels]

    def describe(self, points: Tensor) -> Tensor:
        """Map clouds to the vectors (B, `described`) that a linear head gets. They start with the embeddings.

        An aligned cloud could as well have come out turned. So its embedding is the mean over those turns, and
        their deviation follows, which tells how far from symmetric the shape is.
        """
        data = self.config.data
        if data.align == "none":
            return pool(self(points))
        turned = []
        for turn in turns_of(data.align, self.preparation.up, data.turns == "quarter"):
            blocks = (turn if name == NORMAL else np.eye(width_of(name)) for name in data.features)
            whole = block_diag(turn, *blocks)  # columns are picked and negated, since autocast would round a product
            picked = points[..., np.abs(whole).argmax(0).tolist()]
            turned.append(picked * points.new_tensor(whole.sum(0).tolist()))
        if portable.is_needed():  # an exported graph then holds the layers once
            every = pool(self(torch.cat(turned))).unflatten(0, (len(turned), -1))
        else:
            every = torch.stack([pool(self(each)) for each in turned])
        mean = every.mean(0)
        return torch.cat([mean, (every - mean).square().mean(0).sqrt()], 1)

    @property
    def described(self) -> int:
        return self.channels * (2 if self.config.data.align == "none" else 4)

    @property
    def preparation(self) -> Preprocessing:
        """For new shapes. Without a record, as in the authors' files, it is that of the standard sets."""
        data = self.config.data
        usual = Preprocessing(data.points, "random", "if needed", data.treatment, data.up or "y")
        return self.preprocessing or usual._replace(features=data.features, align=data.align)

    def prepare(self, shape: str | PathLike[str] | ArrayLike, up: Up | None = None) -> Tensor:
        """Turn a file, or any number of points (n, 3) anywhere, into the cloud (N, 3) that training would have seen.

        `up` is the shape's vertical axis, "y" or "z", if that is not the training data's. With `data.features`, both
        have those further columns.
        """
        return torch.from_numpy(self.prepared(shape, up).cloud)

    def prepared(self, shape: str | PathLike[str] | ArrayLike, up: Up | None = None) -> Prepared:
        """Return the cloud that `prepare` gives, with where it came from."""
        if up not in (None, "y", "z"):
            raise InputError(f"up={up!r} is not allowed: it must be 'y' or 'z'.")
        with naming(shape if isinstance(shape, str | PathLike) else "The cloud"):
            treatment = self.preparation._replace(given_up=up)
            if isinstance(shape, str | PathLike):
                return treatment.apply(read_geometry(Path(shape), Wanted(treatment.features)))
            return treatment.apply(given_cloud(shape, treatment.features))

    def freeze(self) -> "Encoder":
        return self.eval().requires_grad_(False)
