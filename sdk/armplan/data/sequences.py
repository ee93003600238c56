"""The steps of a sequence as named arrays: stacked along a first axis or, where their shapes differ, as NAME[STEP]."""

from collections.abc import Mapping, Sequence
from itertools import count, takewhile
from pathlib import Path
from typing import TypeAlias

import numpy as np

from armplan_compiler.errors import UsageError
from armplan_compiler.ir.graph import Array
from armplan_compiler.ir.signature import Tensor

from ..listener import SILENT, Listener
from .inputs import Data, describe, fit_inputs
from .npz import LazyArray, load_array, open_arrays

SequenceData: TypeAlias = Data | Sequence[Mapping[str, Array]]
"""Also a list of each step's arrays."""

LAYOUT = (
    "With --sequence, each array has one more axis in front, a step per run. Where the steps differ in length, give "
    "an array for each, named NAME[0], NAME[1] and so on."
)


def step_key(name: str, step: int) -> str:
    return f"{name}[{step}]"


def step_keys(arrays: Mapping[str, LazyArray], name: str) -> list[str]:
    """Empty unless that tensor has an array for each step."""
    keys = list(takewhile(arrays.__contains__, (step_key(name, step) for step in count())))
    if stray := sorted({key for key in arrays if keys and name in (key, key.rpartition("[")[0])} - set(keys)):
        raise UsageError(f"the data's {stray[0]!r} does not follow on from {keys[-1]!r}. Number them from 0, in order.")
    return keys


def fit_steps(data: SequenceData, inputs: Sequence[Tensor], listener: Listener) -> list[dict[str, Array]]:
    """The model's inputs for each run."""
    if data is None or not inputs:
        raise UsageError(
            f"--sequence takes its steps from --data, so it needs that, and a model with inputs.\n{LAYOUT}"
        )
    if isinstance(data, str | Path | Mapping):
        data = split_steps(open_arrays(Path(data) if isinstance(data, str) else data), inputs, listener)
    if not data:
        raise UsageError(f"the data holds no steps.\n{LAYOUT}")
    steps = []
    for index, arrays in enumerate(data):
        try:
            steps.append(fit_inputs(arrays, inputs, SILENT if index else listener))
        except UsageError as error:
            raise UsageError(f"step {index}: {error}\n{LAYOUT}") from None
    return steps


def split_steps(
    arrays: Mapping[str, LazyArray], inputs: Sequence[Tensor], listener: Listener
) -> list[dict[str, Array]]:
    columns: dict[str, list[Array]] = {}
    used: set[str] = set()
    for tensor in inputs:
        name = tensor.name
        if keys := step_keys(arrays, name):
            columns[name] = [load_array(arrays[key]) for key in keys]
        elif name in arrays and len(arrays[name].shape) == len(tensor.shape) + 1:
            keys, stacked = [name], load_array(arrays[name])
            columns[name] = [stacked[step, ...] for step in range(len(stacked))]
        else:
            held = f"it is {describe(arrays[name])}" if name in arrays else f"the data holds {list(arrays)!r:.300}"
            raise UsageError(f"each step of {name!r} must be {describe(tensor)}, but {held}.\n{LAYOUT}")
        used.update(keys)
    if len({len(column) for column in columns.values()}) > 1:
        counts = ", ".join(f"{len(column)} of {name!r}" for name, column in columns.items())
        raise UsageError(f"the inputs must have the same number of steps, but the data holds {counts}.\n{LAYOUT}")
    if unused := [key for key in arrays if key not in used]:
        listener.notice(f"the model has no input for {', '.join(map(repr, unused))} in the data")
    return [dict(zip(columns, step, strict=True)) for step in zip(*columns.values(), strict=True)]


def join_steps(steps: Sequence[Mapping[str, Array]]) -> dict[str, Array]:
    names = list(steps[0])
    unlike = {name for name in names if len({step[name].shape for step in steps}) > 1}
    if any(name.rpartition("[")[0] in unlike for name in names):  # A step's key could be another tensor's name.
        unlike = set(names)
    arrays: dict[str, Array] = {}
    for name in names:
        if name in unlike:
            arrays |= {step_key(name, index): step[name] for index, step in enumerate(steps)}
        else:
            arrays[name] = np.stack([step[name] for step in steps])
    return arrays
