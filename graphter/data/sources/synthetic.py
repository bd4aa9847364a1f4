"""Generated furniture and vessels, with classes and part labels. They need no download.

The classes share their building blocks and overlap in their proportions, and every cloud is tilted, stretched,
incomplete and noisy, so that an untrained encoder finds them hard.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.random import RandomState  # its streams are frozen across numpy releases
from numpy.typing import NDArray

from graphter.data.source import Indices, Shapes, Source
from graphter.runtime.randomness import derive_seed

VERSION = 1  # stored runs rely on these shapes: changing them needs a new version
SIZES = {"train": 1200, "val": 400, "test": 400}
_TILT = 0.8  # at most, in radians
_SKEW = 0.25
_HIDDEN = 0.4  # at most this share of a surface
_NOISE = (0.01, 0.05)

Points = NDArray[np.float64]
Vector = tuple[float, float, float]
Draw = Callable[[float, float], float]


def _box(random: RandomState, count: int, size: Points) -> Points:
    points = random.uniform(-1, 1, (count, 3))
    areas = size.prod() / size
    axis = np.searchsorted(np.cumsum(areas) / areas.sum(), random.uniform(size=count)).clip(max=2)
    points[np.arange(count), axis] = np.sign(points[np.arange(count), axis])
    return points


def _ball(random: RandomState, count: int, size: Points) -> Points:
    points = random.normal(size=(count, 3))
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def _tube(random: RandomState, count: int, size: Points) -> Points:
    angle = random.uniform(0, 2 * np.pi, count)
    return np.column_stack([np.cos(angle), np.sin(angle), random.uniform(-1, 1, count)])


def _cone(random: RandomState, count: int, size: Points) -> Points:
    points = _tube(random, count, size)
    points[:, :2] *= 0.65 - 0.35 * points[:, 2:]
    return points


def _ring(random: RandomState, count: int, size: Points) -> Points:
    return _tube(random, count, size)[:, [0, 2, 1]]


class Piece(NamedTuple):
    part: int  # among its class's parts
    surface: Callable[[RandomState, int, Points], Points]  # within the cube from −1 to 1
    centre: Vector
    size: Vector  # half extents; z is up


def _on_legs(draw: Draw, x: float, y: float, height: float) -> list[Piece]:
    """Build a slab at z = 0 (part 0) on four legs (part 1)."""
    radius, inset = draw(0.02, 0.07), draw(0.7, 0.95)
    corners = [(a * x * inset, b * y * inset) for a in (-1, 1) for b in (-1, 1)]
    legs = [Piece(1, _tube, (*corner, -height), (radius, radius, height)) for corner in corners]
    return [Piece(0, _box, (0, 0, 0), (x, y, draw(0.02, 0.07))), *legs]


def _with_back(draw: Draw, x: float, y: float, back: float) -> list[Piece]:
    return [*_on_legs(draw, x, y, draw(0.2, 0.45)), Piece(2, _box, (0, y, back), (x, 0.04, back))]


def _table(draw: Draw) -> list[Piece]:
    return _on_legs(draw, draw(0.45, 0.9), draw(0.35, 0.6), draw(0.25, 0.5))


def _stool(draw: Draw) -> list[Piece]:
    side = draw(0.25, 0.45)
    return _on_legs(draw, side, side, draw(0.35, 0.6))


def _chair(draw: Draw) -> list[Piece]:
    return _with_back(draw, draw(0.3, 0.5), draw(0.3, 0.5), draw(0.2, 0.5))


def _bench(draw: Draw) -> list[Piece]:
    return _with_back(draw, draw(0.55, 1.0), draw(0.25, 0.4), draw(0.12, 0.35))


def _on_pole(draw: Draw, top: Callable[[RandomState, int, Points], Points], size: Vector) -> list[Piece]:
    height, foot = draw(0.25, 0.6), draw(0.15, 0.4)
    return [
        Piece(0, top, (0, 0, size[2]), size),
        Piece(1, _tube, (0, 0, -height), (0.04, 0.04, height)),
        Piece(2, _ball, (0, 0, -2 * height), (foot, foot, 0.04)),
    ]


def _lamp(draw: Draw) -> list[Piece]:
    radius = draw(0.25, 0.5)
    return _on_pole(draw, _cone, (radius, radius, draw(0.15, 0.35)))


def _globe(draw: Draw) -> list[Piece]:
    radius = draw(0.22, 0.45)
    return _on_pole(draw, _ball, (radius, radius, radius))


def _sign(draw: Draw) -> list[Piece]:
    return _on_pole(draw, _box, (draw(0.25, 0.55), draw(0.02, 0.1), draw(0.2, 0.4)))


def _vessel(radius: float, height: float) -> list[Piece]:
    return [
        Piece(0, _tube, (0, 0, 0), (radius, radius, height)),
        Piece(0, _ball, (0, 0, -height), (radius, radius, 0.02)),
    ]


def _mug(draw: Draw) -> list[Piece]:
    radius, height, handle = draw(0.3, 0.5), draw(0.35, 0.65), draw(0.14, 0.28)
    return [*_vessel(radius, height), Piece(1, _ring, (radius + handle, 0, 0), (handle, 0.05, handle))]


def _bottle(draw: Draw) -> list[Piece]:
    radius, height, neck = draw(0.22, 0.45), draw(0.35, 0.65), draw(0.1, 0.3)
    return [*_vessel(radius, height), Piece(1, _cone, (0, 0, height + neck), (radius, radius, neck))]


def _bucket(draw: Draw) -> list[Piece]:
    radius, height = draw(0.3, 0.55), draw(0.3, 0.55)
    return [*_vessel(radius, height), Piece(1, _ring, (0, 0, height), (radius, 0.03, draw(0.2, 0.45)))]


# Each class's builder and its number of parts.
_CLASSES: dict[str, tuple[Callable[[Draw], list[Piece]], int]] = {
    "bench": (_bench, 3),
    "bottle": (_bottle, 2),
    "bucket": (_bucket, 2),
    "chair": (_chair, 3),
    "globe": (_globe, 3),
    "lamp": (_lamp, 3),
    "mug": (_mug, 2),
    "sign": (_sign, 3),
    "stool": (_stool, 2),
    "table": (_table, 2),
}
_FIRST_PARTS = np.cumsum([0, *(parts for _, parts in _CLASSES.values())]).tolist()


def _turn(axis: int, angle: float) -> Points:
    cos, sin = np.cos(angle), np.sin(angle)
    return np.roll([[1, 0, 0], [0, cos, sin], [0, -sin, cos]], axis, axis=(0, 1))


def _generate(pieces: list[Piece], random: RandomState, count: int) -> tuple[Points, Indices]:
    """Generate a cloud in the unit sphere, in random order, and each point's part."""
    pose = _turn(2, random.uniform(0, 2 * np.pi)) @ _turn(0, random.uniform(0, _TILT))
    pose = pose @ _turn(2, random.uniform(0, 2 * np.pi)) @ (np.eye(3) + random.uniform(-_SKEW, _SKEW, (3, 3)))
    hidden, view, noise = random.uniform(0, _HIDDEN), random.normal(size=3), random.uniform(*_NOISE)

    sizes = np.array([piece.size for piece in pieces])
    areas = (sizes * np.roll(sizes, 1, axis=1)).sum(1)
    counts = random.multinomial(int(count / (1 - hidden)) + 1, areas / areas.sum())
    points = np.concatenate(
        [
            piece.surface(random, share, size) * size + piece.centre
            for piece, size, share in zip(pieces, sizes, counts, strict=True)
        ]
    )
    parts = np.repeat([piece.part for piece in pieces], counts)

    seen = random.permutation(np.argsort(points @ view)[:count])  # one side is cut off, as in a scan
    points = points[seen] @ pose + random.normal(scale=noise, size=(count, 3))
    points -= points.mean(0)
    return points / np.linalg.norm(points, axis=1).max(), parts[seen]


class SyntheticSource(Source):
    """Simple shapes with classes and parts, generated when they are asked for."""

    scaling = "if needed"
    standard = "synthetic"

    def __init__(self, treatment: int) -> None:
        self.treatment = treatment
        self.classes = list(_CLASSES)
        self.labels = {split: np.arange(size) % len(_CLASSES) for split, size in SIZES.items()}
        self.points = None

    def read(self, split: str, indices: Indices, points: int) -> Shapes:
        clouds = np.empty((len(indices), points, 3), np.float32)
        parts = np.empty((len(indices), points), np.int16)
        random = RandomState()
        for row, index in enumerate(indices.tolist()):
            random.seed(derive_seed("synthetic", split, index))
            label = self.labels[split][index]
            build, _ = _CLASSES[self.classes[label]]
            clouds[row], own_parts = _generate(build(random.uniform), random, points)
            parts[row] = _FIRST_PARTS[label] + own_parts
        return Shapes(clouds, parts)

    def parts(self, split: str) -> set[tuple[int, int]]:
        return {(label, part) for label, ends in enumerate(pairwise(_FIRST_PARTS)) for part in range(*ends)}

    def fingerprint(self) -> str:
        return f"synthetic-{VERSION}"
