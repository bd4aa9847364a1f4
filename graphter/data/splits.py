"""Choosing shapes class by class. The splits depend on the labels alone, never on a run's seed."""

import numpy as np

from graphter.data.source import Indices


def hold_out(labels: Indices, fraction: float) -> tuple[Indices, Indices]:
    """The rising indices of the shapes to keep, and of `fraction` of each class to hold out.

    Every class keeps a shape. A smaller fraction holds out a subset of what a larger one does.
    """
    rank, size = _rank_in_class(labels)
    held = rank < np.minimum(np.floor(fraction * size + 0.5), size - 1)
    return np.flatnonzero(~held), np.flatnonzero(held)


def stratified(labels: Indices, limit: int | None) -> Indices:
    """The rising indices of at most `limit` shapes: one of each class first, then in proportion."""
    rank, size = _rank_in_class(labels)
    return np.sort(np.argsort(rank / size, kind="stable")[:limit])


def share_of_each_class(labels: Indices, fraction: float, seed: int) -> Indices:
    """The rising indices of `fraction` of each class, and at least one. A larger fraction only adds shapes."""
    rank, size = _rank_in_class(labels, seed)
    return np.flatnonzero(rank < np.maximum(1, np.floor(fraction * size + 0.5)))


def _rank_in_class(labels: Indices, seed: int = 0) -> tuple[Indices, Indices]:
    """Each shape's place in a fixed shuffle of its class, and the size of that class."""
    shuffle = np.random.RandomState(seed).permutation(len(labels))  # frozen across numpy releases
    order = np.lexsort((shuffle, labels))
    sizes = np.bincount(labels)
    rank = np.empty_like(labels)
    rank[order] = np.arange(len(labels)) - (np.cumsum(sizes) - sizes)[labels[order]]
    return rank, sizes[labels]
