"""Recognising copies of a shape, whatever their place, size, pose, handedness, file format and order of points.

A signature is a few numbers that copies share, and last the tolerance within which they do.
"""

import math

import numpy as np
from numpy.typing import NDArray

from graphter.clouds.geometry import Geometry, Indices, Points

SIZES = {1: 12, 2: 17}  # by treatment
_TOLERANCE_OF_TREATMENT_1 = 1e-4
# Two samples of one surface differ by about 1/√n, so a cloud's copies may differ by a small share of that.
# Meshes have few vertices and come in families that differ little, so they get only what rounding needs.
_LEAST_TOLERANCE, _MOST_TOLERANCE, _SHARE_OF_SAMPLING_ERROR = 2e-4, 2e-3, 0.02
_BLOCK = 1 << 16
_WAVES = np.random.RandomState(0).normal(scale=2.5, size=(4, SIZES[1]))  # prepared files store what these give
_RIPPLES = np.array([3, 5, 8, 12], np.float32)
_PAIRS = np.triu_indices(3)
# With these weights, a rotation of the points is a rotation of their coordinates' products too.
_TERMS = np.append(np.ones(3), np.where(np.equal(*_PAIRS), 1, np.sqrt(2)))
_WEIGHTS = np.outer(_TERMS, _TERMS)

Signatures = NDArray[np.float64]
Labels = NDArray[np.int64 | np.float64]  # classes, or measurements


def signature(shape: Geometry, treatment: int) -> Signatures:
    """Return the signature of a shape's points or vertices. Under treatment 2, none of them may be repeated."""
    return _upright_signature(shape.vertices) if treatment == 1 else _invariants(shape)


def _invariants(shape: Geometry) -> Signatures:
    """Return the singular values of the second to fourth moments, and a few waves of the distance from the centre."""
    count, axes = len(shape.vertices), np.subtract(shape.vertices.T, shape.vertices[0, :, None], order="C")
    axes -= np.add.reduce(axes, 1, keepdims=True) / count
    axes /= math.sqrt(np.vdot(axes, axes) / count) or 1
    moments, waves = np.zeros((9, 9)), np.zeros(len(_RIPPLES))
    for first in range(0, count, _BLOCK):
        block = axes[:, first : first + _BLOCK]
        terms = np.concatenate([block, block.take(_PAIRS[0], 0) * block.take(_PAIRS[1], 0)])
        moments += terms @ terms.T
        radii = np.sqrt(terms[3] + terms[6] + terms[8], dtype=np.float32)
        waves += np.add.reduce(np.cos(_RIPPLES[:, None] * radii), 1, np.float64)
    moments *= _WEIGHTS / count
    blocks = np.zeros((3, 6, 6))  # padded, so that one call takes them all
    blocks[0, :3, :3], blocks[1, :3], blocks[2] = moments[:3, :3], moments[:3, 3:], moments[3:, 3:]
    second, third, fourth = np.linalg.svd(blocks, compute_uv=False)
    tolerance = _SHARE_OF_SAMPLING_ERROR / math.sqrt(count) if shape.triangles is None else 0
    tolerance = min(max(tolerance, _LEAST_TOLERANCE), _MOST_TOLERANCE)
    return np.concatenate([np.sqrt(second[:3]), third[:3], np.sqrt(fourth), waves / count * 4 / _RIPPLES, [tolerance]])


def _upright_signature(points: Points) -> Signatures:
    """Return the means of a few fixed waves over the distinct points, once centred and scaled. A turn changes them."""
    points = points - points[0]
    points = points[np.unique(sum(points[:, axis] * _WAVES[axis, 0] for axis in range(3)), return_index=True)[1]]
    points -= points.mean(0)
    points /= np.linalg.norm(points, axis=1).max() or 1
    blocks = (points[first : first + _BLOCK] for first in range(0, len(points), _BLOCK))
    return np.sum([np.cos(block @ _WAVES[:3] + _WAVES[3]).sum(0) for block in blocks], 0) / len(points)


def originals(signatures: Signatures) -> Indices:
    """Return, for each shape, the index of the first that it is a copy of, or else its own."""
    from scipy.spatial import KDTree

    first = np.arange(len(signatures))
    if len(signatures) > 1:
        if signatures.shape[1] == SIZES[1]:
            values, tolerances = signatures, np.full(len(signatures), _TOLERANCE_OF_TREATMENT_1)
        else:
            values, tolerances = signatures[:, :-1], signatures[:, -1]
        tree = KDTree(values)
        gaps = tree.query(values, 2, p=np.inf, distance_upper_bound=2 * tolerances.max())[0][:, 1]
        for index in np.flatnonzero(gaps <= tolerances):
            if first[index] == index:  # asking for all pairs would be quadratic in a shape's copies
                near = np.array(tree.query_ball_point(values[index], tolerances[index], p=np.inf))
                copies = near[np.abs(values[near] - values[index]).max(1) <= tolerances[near]]
                first[copies] = first[copies].min()
    return first


def are_among(
    signatures: Signatures, others: Signatures, labels: Labels | None = None, their_labels: Labels | None = None
) -> NDArray[np.bool_]:
    """Tell which shapes are copies of `others`. Given labels, a twin with another label is none."""
    groups = originals(np.concatenate([others, signatures]))
    if labels is not None and their_labels is not None:
        groups += len(groups) * np.unique(np.concatenate([their_labels, labels]), return_inverse=True)[1]
    return np.isin(groups[len(others) :], groups[: len(others)])
