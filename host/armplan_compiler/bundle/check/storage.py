"""check.npz, whose keys are:

input/NAME                  the inputs
RULE/NAME                   the optimized graph's outputs
REFERENCE/RULE/NAME         the other references' outputs
groups/REFERENCE/NAME       each value's group
limits/REFERENCE/NAME       a row of the groups' scales, and a row of their limits
rows/REFERENCE/NAME         the axis whose length the data decides, and how many rows near ties may change
limit/float16               the limit of a float16 output that has no limits of its own
noise/inputs                whether the inputs are noise
stepN/KEY                   the same for each later run, from step1 on

Only the first two and limit/float16 are required. An output without groups is judged whole, by its rule's limit.
"""

import io
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from itertools import count, takewhile
from typing import Any

import numpy as np

from ...ir.graph import Array
from .judge import Check, Reference
from .tolerance import LIMITS, Expectation, Rule

FILE_NAME = "check.npz"
HALF_LIMIT, ON_NOISE = "limit/float16", "noise/inputs"


def check_files(check: Check) -> dict[str, bytes]:
    arrays = _arrays_of(check)
    for number, step in enumerate(check.later_steps, 1):
        arrays |= {f"step{number}/{key}": array for key, array in _arrays_of(step).items()}
    np.savez(content := io.BytesIO(), **arrays)
    return {FILE_NAME: content.getvalue()}


def read_check(arrays: Mapping[str, Array]) -> Check:
    """Raises KeyError or ValueError if the arrays are not those of a check."""
    prefixes = takewhile(lambda prefix: prefix + HALF_LIMIT in arrays, (f"step{number}/" for number in count(1)))
    first = dict(arrays)
    later = [
        _read_step({key.removeprefix(prefix): first.pop(key) for key in arrays if key.startswith(prefix)})
        for prefix in prefixes
    ]
    check = _read_step(first)
    if any(step.expected.keys() != check.expected.keys() for step in later):
        raise ValueError("the steps have different references")
    return replace(check, later_steps=tuple(later))


def _arrays_of(check: Check) -> dict[str, Any]:
    arrays: dict[str, Any] = {f"input/{name}": array for name, array in check.inputs.items()}
    for reference, expected in check.expected.items():
        prefix = "" if reference is Reference.OPTIMIZED else f"{reference}/"
        for name, one in expected.items():
            arrays[f"{prefix}{one.rule}/{name}"] = one.values
            if one.rule is not Rule.EXACT:
                arrays[f"groups/{reference}/{name}"] = one.groups
                arrays[f"limits/{reference}/{name}"] = np.stack([one.scales, one.limits])
            if one.spare_rows:
                arrays[f"rows/{reference}/{name}"] = np.array([one.row_axis, one.spare_rows])
    return arrays | {HALF_LIMIT: np.array(LIMITS[Rule.FLOAT16]), ON_NOISE: np.array(check.on_noise)}


def _read_step(arrays: Mapping[str, Array]) -> Check:
    limits = LIMITS | {Rule.FLOAT16: float(arrays[HALF_LIMIT])}
    inputs, expected = {}, defaultdict[Reference, dict[str, Expectation]](dict, {Reference.OPTIMIZED: {}})
    for key, array in arrays.items():
        role, name = key.split("/", 1)
        if role == "input":
            inputs[name] = array
        elif role not in ("groups", "limits", "rows") and key not in (HALF_LIMIT, ON_NOISE):
            reference = Reference.OPTIMIZED
            if role in set(Reference):
                reference, (role, name) = Reference(role), name.split("/", 1)
            expected[reference][name] = _expectation(arrays, f"{reference}/{name}", array, Rule(role), limits)
    return Check(inputs, dict(expected), bool(arrays.get(ON_NOISE, False)))


def _expectation(
    arrays: Mapping[str, Array], key: str, values: Array, rule: Rule, rule_limits: Mapping[Rule, float]
) -> Expectation:
    if f"groups/{key}" not in arrays:
        return Expectation.whole(values, rule, rule_limits[rule])
    groups, table = arrays[f"groups/{key}"], arrays[f"limits/{key}"]
    if table.ndim != 2 or not np.isin(np.broadcast_to(groups, values.shape), range(table.shape[1])).all():
        raise ValueError(f"the groups of {key} do not fit their limits")
    scales, limits = table.astype(float)
    if f"rows/{key}" not in arrays:
        return Expectation(values, rule, groups, scales, limits)
    axis, spare_rows = map(int, arrays[f"rows/{key}"].ravel())
    if axis not in range(values.ndim):
        raise ValueError(f"{key} has no axis {axis}")
    return Expectation(values, rule, groups, scales, limits, axis, spare_rows)
