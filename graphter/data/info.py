"""What `graphter data info` says of a source, as it is stored."""

from collections import defaultdict
from typing import Any

import numpy as np

from graphter.clouds.signatures import originals
from graphter.data.source import Source


def describe(source: Source) -> dict[str, Any]:
    """Describe a source: its splits, its points, and the classes and parts that occur in it."""
    labels = np.unique(np.concatenate(list(source.labels.values())))
    return {
        "splits": {split: len(labels) for split, labels in source.labels.items()},
        "points": source.stored_points or source.points,
        "classes": [source.classes[label] for label in labels if source.classes],
        "parts": len({part for split in source.labels for _, part in source.parts(split)}),
    }


def describe_fully(source: Source) -> dict[str, Any]:
    """Describe a source as `graphter data info` does. This reads every cloud of a set that did not come from files."""
    found = describe(source)
    by_split = {split: np.bincount(labels, minlength=len(source.classes)) for split, labels in source.labels.items()}
    class_counts = {
        name: {split: int(counts[label]) for split, counts in by_split.items()}
        for label, name in enumerate(source.classes)
        if any(counts[label] for counts in by_split.values())
    }
    return found | {
        "class_counts": class_counts,
        "point_counts": _point_counts(source),
        "duplicates": _in_two_splits(source),
        "test_is_drawn": source.test_is_drawn,
        "up": source.up,
        "standard": source.standard,
        "treatment": source.treatment if source.details else None,
        "passed_over": list(source.passed_over),
    }


def _point_counts(source: Source) -> dict[str, int | None] | None:
    """Sum up how many points the shapes' own files have."""
    if not source.details:
        return None
    counts = np.concatenate([details["count"] for details in source.details.values()])
    clouds = counts[counts > 0]
    measures = {"min": np.min, "median": np.median, "max": np.max}
    sizes = {name: int(measure(clouds)) if len(clouds) else None for name, measure in measures.items()}  # type: ignore[operator]
    return {"meshes": len(counts) - len(clouds), "clouds": len(clouds), **sizes}


def _in_two_splits(source: Source) -> list[dict[str, list[str]]]:
    """List the shapes that are in two splits, each with the names of its copies by split."""
    shapes = [(split, name) for split in source.labels for name in source.names(split)]
    signatures = [source.signatures(split, np.arange(len(labels))) for split, labels in source.labels.items()]
    copies: dict[int, dict[str, list[str]]] = defaultdict(dict)
    for first, (split, name) in zip(originals(np.concatenate(signatures)).tolist(), shapes, strict=True):
        copies[first].setdefault(split, []).append(name)
    return [by_split for by_split in copies.values() if len(by_split) > 1]
