"""Pairs the rows of two outputs whose length the data decides, where a near tie may add, drop or reorder some."""

import numpy as np

from ...ir.graph import Array

REACH = 32
"""How far a row may move, beyond what the rows that were added or dropped explain."""


def nearest_rows(expected: Array, actual: Array, axis: int, scales: Array, spare: int) -> tuple[Array, Array]:
    """The actual row nearest to each expected one, in the expected's layout, and how far it is in `scales`."""
    wanted, found = np.moveaxis(expected, axis, 0), np.moveaxis(actual, axis, 0)
    units = np.moveaxis(np.broadcast_to(scales, expected.shape), axis, 0)
    nearest, least = np.zeros_like(wanted), np.full(len(wanted), np.inf)
    reach = REACH + spare + abs(len(found) - len(wanted))
    for shift in range(max(-reach, 1 - len(wanted)), min(reach + 1, len(found))):
        own = slice(max(0, -shift), min(len(wanted), len(found) - shift))
        others = found[own.start + shift : own.stop + shift]
        distances = row_distances(wanted[own], others, 0, units[own])
        nearer = distances <= least[own]
        nearest[own][nearer], least[own][nearer] = others[nearer], distances[nearer]
    return np.moveaxis(nearest, 0, axis), least


def row_distances(expected: Array, actual: Array, axis: int, scales: Array) -> Array:
    """The largest difference in each row, over its scale."""
    same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    with np.errstate(all="ignore"):
        differences = np.where(same, 0, np.abs(actual.astype(float) - expected) / scales)
    within = tuple(other for other in range(expected.ndim) if other != axis)
    return np.asarray(np.where(np.isnan(differences), np.inf, differences).max(within, initial=0))
