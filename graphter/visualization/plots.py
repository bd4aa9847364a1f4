"""Pictures of transformations, segmentations and embeddings."""

import io
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from matplotlib import colormaps, patheffects
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from graphter.io.confusion import Confusion
from graphter.io.storage import Location, write_atomically

Array = NDArray[Any]
Up = Literal["y", "z"]

_STILL, _MOVED = "#9aa5b1", "#d62728"
_PANEL_INCHES = 2.4
_EDGE_TO_EDGE = {"left": 0, "right": 1, "bottom": 0, "top": 1, "wspace": 0}
_TURN, _ELEVATION = np.radians(35), np.radians(22)


def save(figure: Figure, path: Location) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, rendered(figure, path.name.rpartition(".")[2].lower()))


def rendered(figure: Figure, kind: str = "png", dpi: int = 150) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format=kind, dpi=dpi)
    return buffer.getvalue()


def transformations(original: Array, panels: dict[str, dict[str, tuple[Array, Array]]], title: str, up: Up) -> Figure:
    """Draw a grid of clouds. `panels[row][column]` holds one (N, 3), and the indices of its moved points."""
    columns = list(next(iter(panels.values())))
    figure, grid = _panels(len(panels), 1 + len(columns), title)
    frame = np.concatenate([original, *(cloud for row in panels.values() for cloud, _ in row.values())])
    for axes_row, (name, row) in zip(grid, panels.items(), strict=True):
        axes_row[0].set_ylabel(name, fontsize=12)
        for axes, (cloud, moved) in zip(axes_row, [(original, np.arange(0)), *row.values()], strict=True):
            colours = np.full(len(cloud), _STILL)
            colours[moved] = _MOVED
            _draw_cloud(axes, cloud, colours, frame, up)
    for axes, column in zip(grid[0], ["original", *columns], strict=True):
        axes.set_title(column)
    _legend(figure, {"unmoved": _STILL, "moved": _MOVED})
    return figure


def segmentations(clouds: Array, truth: Array, predicted: Array, captions: Sequence[str], title: str, up: Up) -> Figure:
    """Draw each cloud's true parts above its predicted ones. A part has one colour in both."""
    figure, grid = _panels(2, len(clouds), title)
    for column, cloud in enumerate(clouds):
        for axes, parts in zip(grid[:, column], (truth[column], predicted[column]), strict=True):
            _draw_cloud(axes, cloud, _part_colours(parts, [truth[column], predicted[column]]), cloud, up)
        grid[0, column].set_title(captions[column], parse_math=False)
    grid[0, 0].set_ylabel("true", fontsize=12)
    grid[1, 0].set_ylabel("predicted", fontsize=12)
    return figure


def in_a_row(clouds: Sequence[Array], parts: Sequence[Array | None], up: Up) -> Figure:
    """Draw clouds side by side in squares: in the colours of their parts, or the first one marked."""
    figure = Figure(figsize=(len(clouds) * _PANEL_INCHES, _PANEL_INCHES))
    grid = figure.subplots(1, len(clouds), squeeze=False, gridspec_kw=_EDGE_TO_EDGE)[0]
    labelled = [own for own in parts if own is not None]
    for at, (axes, cloud, own) in enumerate(zip(grid, clouds, parts, strict=True)):
        depth = _seen_from_above(cloud, up)[:, 2]
        shades = colormaps["Greys" if at else "Reds"](0.85 - 0.5 * (depth - depth.min()) / (np.ptp(depth) or 1))
        _draw_cloud(axes, cloud, shades if own is None else _part_colours(own, labelled), cloud, up)
    return figure


def against_truth(truth: Array, predicted: Array, title: str) -> Figure:
    """Draw each shape's predicted number against its true one."""
    figure = Figure(figsize=(5.5, 5), layout="constrained")
    axes = figure.subplots()
    axes.axline((truth[0], truth[0]), slope=1, color=_STILL, linewidth=1)
    axes.scatter(truth, predicted, s=12, alpha=0.7, linewidths=0)
    axes.set(xlabel="true", ylabel="predicted", title=title)
    return figure


def confusion(found: Confusion, title: str) -> Figure:
    """Draw, for each true class, the shares of its shapes that were given each class."""
    counts = found.counts()
    inches = np.clip(3.5 + 0.17 * len(counts), 5, 12)
    figure = Figure(figsize=(inches + 1, inches), layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(counts / counts.sum(1, keepdims=True).clip(min=1), cmap="Blues", vmin=0, vmax=1)
    figure.colorbar(image, shrink=0.7, label="share of the true class")
    if len(counts) <= 60:
        names = [name[:30] for name in found.names]
        axes.set_xticks(range(len(names)), names, rotation=90, fontsize=8, parse_math=False)
        axes.set_yticks(range(len(names)), names, fontsize=8, parse_math=False)
    axes.set(xlabel="predicted", ylabel="true", title=title)
    return figure


def embedding_map(places: Array, labels: Array, classes: Sequence[str], title: str) -> Figure:
    """Shapes at their 2-D `places`, coloured by class, with each class's name on its most central shape."""
    figure = Figure(figsize=(10, 9), layout="constrained")
    figure.suptitle(title, parse_math=False)
    axes = figure.subplots()
    axes.set_axis_off()
    axes.set_aspect("equal")
    present, sizes = np.unique(labels, return_counts=True)
    styles, centres = {}, {}
    for position, label in enumerate(present):
        own = places[labels == label]
        colour, marker = colormaps["tab10"](position % 10), "o^sDvP"[position // 10 % 6]
        styles[classes[label]] = axes.scatter(
            own[:, 0], own[:, 1], s=16, color=colour, marker=marker, alpha=0.8, linewidths=0
        )
        centres[label] = own[np.linalg.norm(own[:, None] - own, axis=2).sum(1).argmin()]
    _name_clusters(axes, [(classes[label], centres[label]) for label in present[np.argsort(-sizes)]], np.ptp(places))
    if len(present) <= 60:  # beyond that, styles repeat
        legend = figure.legend(styles.values(), styles, loc="outside right center", fontsize=8, frameon=False)
        for text in legend.get_texts():
            text.set_parse_math(False)
    return figure


def _name_clusters(axes: Axes, names: list[tuple[str, Array]], span: float) -> None:
    """Write each name at its place, unless it would cover an earlier one."""
    outline = [patheffects.withStroke(linewidth=2.5, foreground="white")]
    written: list[tuple[str, Array]] = []
    for name, place in names:
        rooms = ((span * np.array([0.005 * len(name + other), 0.018]), spot) for other, spot in written)
        if not any((abs(place - spot) < room).all() for room, spot in rooms):
            axes.text(place[0], place[1], name, fontsize=8, ha="center", path_effects=outline, parse_math=False)
            written.append((name, place))


def _part_colours(parts: Array, among: Sequence[Array]) -> Array:
    """Give each of the ids `among` these arrays a colour of its own. A point without a label is pale."""
    ids = np.unique(np.concatenate([each.ravel() for each in among]))
    colours = colormaps["tab10"](np.searchsorted(ids[ids >= 0], parts) % 10)
    return np.where(parts[:, None] < 0, (0.88, 0.88, 0.88, 1), colours)


def _panels(rows: int, columns: int, title: str) -> tuple[Figure, Array]:
    size = max(6.0, columns * _PANEL_INCHES), rows * _PANEL_INCHES + 0.8
    figure = Figure(figsize=size, layout="constrained")
    figure.suptitle(title, parse_math=False)
    return figure, figure.subplots(rows, columns, squeeze=False)


def _legend(figure: Figure, colours: dict[str, str]) -> None:
    dots = [Line2D([], [], color=colour, marker="o", linestyle="") for colour in colours.values()]
    figure.legend(dots, colours, loc="outside lower center", ncols=len(colours), frameon=False)


def _draw_cloud(axes: Axes, cloud: Array, colours: Array, frame: Array, up: Up) -> None:
    """Far points first, in a square that holds all of `frame`."""
    view, bounds = _seen_from_above(cloud, up), _seen_from_above(frame, up)[:, :2]
    order = np.argsort(-view[:, 2])
    size = np.clip(5000 / len(cloud), 1.5, 22)
    axes.scatter(view[order, 0], view[order, 1], c=colours[order], s=size, linewidths=0)
    middle, half = (bounds.min(0) + bounds.max(0)) / 2, 0.53 * np.ptp(bounds, axis=0).max() or 1
    axes.set(xlim=(middle[0] - half, middle[0] + half), ylim=(middle[1] - half, middle[1] + half))
    axes.set(xticks=[], yticks=[], aspect="equal", frame_on=False)


def _seen_from_above(cloud: Array, up: Up) -> Array:
    """Return each point's position across the picture, up it, and away from the viewer."""
    x, y, z = cloud.T[:3] if up == "z" else (cloud[:, 0], -cloud[:, 2], cloud[:, 1])
    across, away = x * np.cos(_TURN) - y * np.sin(_TURN), x * np.sin(_TURN) + y * np.cos(_TURN)
    sin, cos = np.sin(_ELEVATION), np.cos(_ELEVATION)
    return np.column_stack([across, z * cos + away * sin, away * cos - z * sin])
