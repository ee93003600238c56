"""What one output must be, and how its distance from that is measured."""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from ...ir.graph import Array
from .rows import nearest_rows, row_distances


class Rule(StrEnum):
    EXACT = "exact"
    """Integer arithmetic throughout. The error is the share of values that differ."""

    LABELS = "labels"
    """Indices or flags chosen from floats, where a near tie may flip. The error is the share that differ."""

    QUANTIZED = "quantized"
    """Floats were rounded to 8 bits on the way. The error is the RMS difference over the spread."""

    FLOAT32 = "float32"
    """The error is the largest difference over the largest magnitude."""

    FLOAT16 = "float16"
    """As FLOAT32, after passing through half precision."""


LIMITS = {Rule.EXACT: 0.0, Rule.LABELS: 0.005, Rule.QUANTIZED: 0.08, Rule.FLOAT32: 5e-4, Rule.FLOAT16: 1e-2}

NOISE_MARGIN = 3
"""An error may be this many times what rounding noise was seen to cause."""

OTHER_ROW = 10
"""A row that is this many times its limit from the expected one is another row, not a rounding of it."""

LEAST_MASK, MASK_GAP = 1000, 100
"""Values of this size, and this many times all those below them, are masks or sentinels, and set no scale for those."""

LEAST_SCALE = {Rule.FLOAT32: 2.0**-10, Rule.FLOAT16: 2.0**-4, Rule.QUANTIZED: 2.0**-10}
"""The least scale of a group, as a share of the whole output's or of 1, whichever is less. A group that is all but
zero, such as the scores on an empty picture, has lost its digits to an activation's tail."""


@dataclass(frozen=True)
class Agreement:
    """Of the output's group of values that comes nearest to its limit."""

    output: str
    rule: Rule
    error: float
    limit: float


@dataclass(frozen=True, eq=False)
class Expectation:
    values: Array
    rule: Rule
    groups: Array
    """Each value's group, numbered from 0. It broadcasts against the values."""

    scales: Array
    """For each group, what its differences are divided by."""

    limits: Array
    row_axis: int | None = None
    """An axis whose length the data decides. The groups are the same all along it."""

    spare_rows: int = 0
    """How many rows near ties may add, drop or replace. If any, the others may come in another order."""

    @staticmethod
    def whole(values: Array, rule: Rule, limit: float) -> Expectation:
        """All values in one group."""
        return Expectation(values, rule, np.zeros((), np.uint8), np.array([_scale(rule, values)]), np.array([limit]))

    @staticmethod
    def grouped(values: Array, rule: Rule, limit: float, labels: Array) -> Expectation:
        """Measures the values of each label against their own range, and apart from any mask among them."""
        if rule not in LEAST_SCALE or not values.size:
            return Expectation.whole(values, rule, limit)
        if (masked := _is_mask(values)).any():
            labels = 2 * labels.astype(int) + masked
        used, groups = np.unique(labels, return_inverse=True)
        if len(used) == 1:
            return Expectation.whole(values, rule, limit)
        groups = groups.reshape(labels.shape).astype(np.min_scalar_type(len(used)))
        scales = np.array([_scale(rule, _members(values, groups, group)) for group in range(len(used))])
        return Expectation(values, rule, groups, _floored(scales, rule, values), np.full(len(used), limit))

    @staticmethod
    def of_rows(values: Array, rule: Rule, limit: float, labels: Array, axis: int) -> Expectation:
        """As `grouped`, for an output whose length along that axis the data decides."""
        one = Expectation.grouped(values, rule, limit, labels)
        if one.groups.ndim and not (one.groups == (first := one.groups.take([0], axis))).all():
            one = Expectation.whole(values, rule, limit)
        elif one.groups.ndim:
            one = replace(one, groups=first)
        return replace(one, row_axis=axis)

    def in_half_precision(self, limit: float) -> Expectation:
        scales = _floored(self.scales, Rule.FLOAT16, self.values)
        return replace(self, rule=Rule.FLOAT16, scales=scales, limits=np.full_like(self.limits, limit))

    def errors(self, actual: Array) -> Array:
        """For each group. It is infinite where only one side has a NaN or an infinity, or the shapes differ."""
        if not self.allows_shape(actual.shape):
            return np.full(len(self.scales), np.inf)
        if self.spare_rows:
            actual = self._paired(actual)
        errors = []
        for group, scale in enumerate(self.scales):
            found, wanted = (_members(x, self.groups, group) for x in (actual, self.values))
            errors.append(_error(self.rule, found, wanted, scale))
        return np.array(errors)

    def allows_shape(self, shape: tuple[int, ...]) -> bool:
        sizes = enumerate(zip(shape, self.values.shape, strict=True))
        return all(abs(found - wanted) <= self.spare_rows * (axis == self.row_axis) for axis, (found, wanted) in sizes)

    def agreement(self, output: str, actual: Array) -> Agreement:
        errors = self.errors(actual)
        worst = int(np.argmax(errors / np.maximum(self.limits, 1e-30)))
        return Agreement(output, self.rule, float(errors[worst]), float(self.limits[worst]))

    def allowing_noise(self, plain: Array, noisy: Array) -> Expectation:
        """Raises the limits to cover the difference between two runs that differ only in their rounding."""
        one = replace(self, spare_rows=max(self.spare_rows, NOISE_MARGIN * self.changed_rows(plain, noisy)))
        noise = replace(one, values=plain).errors(noisy)
        return replace(one, limits=np.maximum(self.limits, NOISE_MARGIN * np.where(np.isfinite(noise), noise, 0)))

    def changed_rows(self, plain: Array, noisy: Array) -> int:
        """How many rows one run has in place of the other's. It is 1 if they differ only in order."""
        if (axis := self.row_axis) is None:
            return 0
        added, units = abs(int(noisy.shape[axis] - plain.shape[axis])), self._row_units
        if not replace(self, values=plain, spare_rows=added).allows_shape(noisy.shape):
            return added
        if not added and (row_distances(plain, noisy, axis, units) <= 1).all():
            return 0
        return max(1, added, int((nearest_rows(plain, noisy, axis, units, 0)[1] > 1).sum()))

    @property
    def _row_units(self) -> Array:
        """The difference at which each value belongs to another row."""
        if self.rule not in LEAST_SCALE:
            return np.array(0.5)
        return np.asarray((OTHER_ROW * self.limits * self.scales)[self.groups])

    def _paired(self, actual: Array) -> Array:
        """The actual row for each expected one. Those with no counterpart, up to the spare ones, count as right."""
        assert self.row_axis is not None
        paired, distances = nearest_rows(self.values, actual, self.row_axis, self._row_units, self.spare_rows)
        farthest = np.argsort(-distances, kind="stable")[: self.spare_rows]
        np.moveaxis(paired, self.row_axis, 0)[farthest] = np.moveaxis(self.values, self.row_axis, 0)[farthest]
        return paired


def _members(values: Array, groups: Array, group: int) -> Array:
    return np.asarray(values[np.broadcast_to(groups == group, values.shape)])


def _floored(scales: Array, rule: Rule, values: Array) -> Array:
    return np.asarray(np.maximum(scales, LEAST_SCALE[rule] * min(1, _scale(rule, values))))


def _is_mask(values: Array) -> Array:
    sizes = np.abs(np.where(np.isfinite(values), values, 0).astype(float))
    large = np.unique(sizes[sizes >= LEAST_MASK])
    below = np.concatenate([[sizes.max(initial=0, where=sizes < LEAST_MASK)], large[:-1]])
    return np.asarray(sizes >= large[large > MASK_GAP * below].min(initial=np.inf))


def _scale(rule: Rule, values: Array) -> float:
    finite = values[np.isfinite(values)].astype(float)
    largest = float(np.abs(finite).max(initial=0))
    return float(finite.std() or largest) if rule is Rule.QUANTIZED and finite.size else largest


def _error(rule: Rule, actual: Array, expected: Array, scale: float) -> float:
    same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    if same.all():
        return 0.0
    if rule in (Rule.EXACT, Rule.LABELS):
        return float(np.mean(~same))
    with np.errstate(all="ignore"):
        differences = np.where(same, 0, np.abs(actual.astype(float) - expected))
        error = (np.sqrt(np.mean(differences**2)) if rule is Rule.QUANTIZED else differences.max()) / scale
    return float(error) if np.isfinite(error) else np.inf
