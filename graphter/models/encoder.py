"""The encoder: what pretraining is for."""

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
from graphter.models.layers import EdgeConv, TwoLayerEdgeConv, full_precision, pool, scaled
from graphter.runtime.randomness import seeded

_LAYERS: dict[str, list[tuple[type[EdgeConv | TwoLayerEdgeConv], int]]] = {
    "classification": [(EdgeConv, 64), (EdgeConv, 64), (EdgeConv, 128), (EdgeConv, 256), (EdgeConv, 512)],
    "segmentation": [(TwoLayerEdgeConv, 64), (TwoLayerEdgeConv, 64), (EdgeConv, 64), (EdgeConv, 64)],
}


class Pretraining(NamedTuple):
    """For how many epochs an encoder was pretrained, and which shapes it has learnt from."""

    epochs: int
    data: str  # the source's fingerprint
    val_fraction: float  # the share of it that was held out
    saw_labels: bool = False  # whether it was finetuned
    shapes: tuple[int, ...] = ()  # the digests of those that came from files


class Encoder(nn.Module):
    """The task's EdgeConvs with their outputs concatenated: clouds (B, N, 3) → features (B, N, `channels`).

    The initial weights follow `config.seed`, so a new encoder is the one that pretraining starts from.
    """

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.pretraining: Pretraining | None = None
        self.preprocessing: Preprocessing | None = None  # what its data went through, if that is known
        sizes = [3]
        self.layers = nn.ModuleList()
        with seeded(config.seed, "encoder"):
            for kind, channels in _LAYERS[config.task]:
                sizes.append(scaled(channels, config.model.width))
                self.layers.append(kind(sizes[-2], sizes[-1], config.model.k))
        self.channels = sum(sizes[1:])

    def forward(self, points: Tensor) -> Tensor:
        if points.ndim != 3 or points.shape[2] != 3:
            raise InputError(f"Clouds must have the shape (clouds, points, 3), not {tuple(points.shape)}.")
        first, *others = self.layers
        with full_precision(points.device):  # bfloat16 would blur the small differences between neighbours
            features = [first(points.to(next(self.parameters()).dtype))]
        for layer in others:
            features.append(layer(features[-1]))
        return torch.cat([part.to(features[-1].dtype) for part in features], 2)

    def embed(self, points: Tensor) -> Tensor:
        """One vector for each cloud, max-pool then mean-pool: (B, N, 3) → (B, 2·`channels`)."""
        return pool(self(points))

    @property
    def preparation(self) -> Preprocessing:
        """For new shapes. Without a record, as in the authors' files, it is that of the standard sets."""
        data = self.config.data
        return self.preprocessing or Preprocessing(data.points, "random", "if needed", data.treatment, data.up or "y")

    def prepare(self, shape: str | PathLike[str] | ArrayLike, up: Up | None = None) -> Tensor:
        """A file, or any number of points (n, 3) anywhere, as training would have seen it: (N, 3).

        `up` is the shape's vertical axis, "y" or "z", if that is not the training data's.
        """
        if up not in (None, "y", "z"):
            raise InputError(f"up={up!r} is not allowed: it must be 'y' or 'z'.")
        with naming(shape if isinstance(shape, str | PathLike) else "The cloud"):
            geometry = read_geometry(Path(shape)) if isinstance(shape, str | PathLike) else cloud_of(shape)
            return torch.from_numpy(self.preparation._replace(given_up=up).apply(geometry).cloud)

    def freeze(self) -> "Encoder":
        return self.eval().requires_grad_(False)
