"""Choosing shapes class by class. The splits depend on the data alone, never on a run's seed."""

import numpy as np

from graphter.data.source import Indices


def hold_out(
    labels: Indices, fraction: float, keys: Indices | None = None, originals: Indices | None = None
) -> tuple[Indices, Indices]:
    """Return the rising indices of the shapes to keep, and of `fraction` of each class to hold out.

    Every class keeps a shape. A smaller fraction holds out a subset of what a larger one does. With `keys`, which
    are digests of the shapes, hardly any shape changes sides when others are added, removed or renamed. With
    `originals` too, copies count as one shape, and stay on one side.
    """
    group = np.arange(len(labels))
    if originals is not None and keys is not None:
        group = np.unique(originals, return_inverse=True)[1]
        labels, keys = _of_groups(group, labels, keys)
    rank, size = _rank_in_class(labels, keys=keys)
    held = (rank < np.minimum(np.floor(fraction * size + 0.5), size - 1))[group]
    return np.flatnonzero(~held), np.flatnonzero(held)


def _of_groups(group: Indices, labels: Indices, keys: Indices) -> tuple[Indices, Indices]:
    """Return each group's class and key.

    Twins with different labels form a class of their own for each set of labels.
    """
    own: list[set[int]] = [set() for _ in range(group.max() + 1)]
    for number, label in zip(group.tolist(), labels.tolist(), strict=True):
        own[number].add(label)
    kinds = [tuple(sorted(each)) for each in own]
    numbers = {kind: number for number, kind in enumerate(sorted(set(kinds)))}
    least = np.full(len(own), keys.max())
    np.minimum.at(least, group, keys)
    return np.array([numbers[kind] for kind in kinds]), least


def stratified(labels: Indices, limit: int | None) -> Indices:
    """Return the rising indices of at most `limit` shapes: one of each class first, then in proportion."""
    rank, size = _rank_in_class(labels)
    return np.sort(np.argsort(rank / size, kind="stable")[:limit])


def share_of_each_class(labels: Indices, fraction: float, seed: int) -> Indices:
    """Return the rising indices of `fraction` of each class, and at least one. A larger fraction only adds shapes."""
    rank, size = _rank_in_class(labels, seed)
    return np.flatnonzero(rank < np.maximum(1, np.floor(fraction * size + 0.5)))


def assign_folds(labels: Indices, folds: int, originals: Indices, usable: Indices) -> Indices:
    """Return each shape's fold. Every class is spread evenly, and so are the shapes whose labels are `usable`.

    A copy joins its original.
    """
    is_copy, is_unusable = originals != np.arange(len(labels)), ~np.isin(np.arange(len(labels)), usable)
    fold = np.empty_like(labels)
    fold[np.lexsort((_rank_in_class(labels)[0], labels, is_unusable, is_copy))] = np.arange(len(labels)) % folds
    return fold[originals]


def inner_folds(labels: Indices, folds: int, firsts: Indices) -> Indices:
    """Return the folds of some labelled shapes out of a split, of which those with equal `firsts` are copies."""
    _, places, group = np.unique(firsts, return_index=True, return_inverse=True)
    return assign_folds(labels, folds, places[group], np.arange(len(labels)))


def _rank_in_class(labels: Indices, seed: int = 0, keys: Indices | None = None) -> tuple[Indices, Indices]:
    """Return each shape's place in a fixed shuffle of its class, and the size of that class."""
    shuffle = np.random.RandomState(seed).permutation(len(labels))  # frozen across numpy releases
    order = np.lexsort((shuffle, labels) if keys is None else (shuffle, keys, labels))
    sizes = np.bincount(labels)
    rank = np.empty_like(labels)
    rank[order] = np.arange(len(labels)) - (np.cumsum(sizes) - sizes)[labels[order]]
    return rank, sizes[labels]
