"""`data.align`: turning a cloud to its own principal axes, so that the pose it came in does not matter.

Stored models rely on these very axes.
"""

from itertools import combinations
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Alignment = Literal["none", "upright", "pca"]
POINTS_TO_ALIGN = 512  # axes are found from at least so many, as far as the data has them
_TIE = 0.1  # variances that differ by less than this share of their sum fix no direction
_SWEEPS = 4


def axes_of(clouds: NDArray[np.floating], kind: Alignment, up: str) -> NDArray[np.float64]:
    """Return a rotation (B, 3, 3) for each cloud (B, N, 3), such that `cloud @ rotation` is aligned.

    The widest spread goes along x, and with `pca` the narrowest points up. Each axis points where the shape's tail is.
    No shape is mirrored: the axis along which it is most symmetric follows from the others.
    """
    vertical = "xyz".index(up)
    turned = [axis for axis in range(3) if axis != vertical] + [vertical] * (kind == "pca")
    centred = clouds[..., turned] - clouds[..., turned].mean(1, np.float64, keepdims=True)
    axes = _without_ties(centred, np.linalg.eigh(centred.mT @ centred).eigenvectors)
    axes = np.take_along_axis(axes, np.argsort(-(centred @ axes).var(1), 1)[:, None], 2)
    along = centred @ axes
    skews = (along * along * along).mean(1) / (along.std(1) ** 3 + 1e-12)
    axes *= np.where(skews < 0, -1, 1)[:, None]
    axes[np.arange(len(axes)), :, np.abs(skews).argmin(1)] *= np.sign(np.linalg.det(axes))[:, None]
    rotations = np.tile(np.eye(3), (len(clouds), 1, 1))
    rotations[:, np.array(turned)[:, None], turned] = axes
    return rotations


def turns_of(kind: Alignment, up: str, quarters: bool) -> list[NDArray[np.float64]]:
    """Return the rotations (3, 3) between the poses that `axes_of` could as well have given a shape.

    Each axis could point the other way. With `quarters`, the two level ones could also have changed places.
    """
    about = {"none": "", "upright": up, "pca": "xyz"}[kind]
    turns = [np.eye(3), *(np.diag([1.0 if axis == still else -1.0 for axis in "xyz"]) for still in about)]
    vertical = np.eye(3)["xyz".index(up)]
    quarter = np.outer(vertical, vertical) + np.cross(vertical, np.eye(3))
    return turns + [turn @ quarter for turn in turns if quarters and about]


def _without_ties(centred: NDArray[np.float64], axes: NDArray[np.float64]) -> NDArray[np.float64]:
    """Where two axes spread alike, as those of a square table do, turn them so that its corners lie between them."""
    for first, second in list(combinations(range(axes.shape[2]), 2)) * _SWEEPS:
        plane = axes[..., first] + 1j * axes[..., second]
        squares = np.square(centred @ axes[..., [first, second]] @ [1, 1j])
        is_tie = np.abs(squares.sum(1)) < _TIE * np.abs(squares).sum(1)
        plane *= np.exp(-0.25j * is_tie * np.angle(-np.square(squares).sum(1)))[:, None]
        axes[..., first], axes[..., second] = plane.real, plane.imag
    return axes
