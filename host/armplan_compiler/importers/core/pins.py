"""Suggests `--set` for the inputs that decide a shape, an axis, a branch or a sample rate."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from ...errors import ArmplanError
from ...ir import ops
from ...ir.graph import BOOL, Graph, Input, Node, topological_order
from .diagnosis import Attempt, Diagnosis
from .source import Declared, ImportOptions, Source
from .values import Obstacle

LARGEST_SETTING = 8
"""An input with more elements than this is taken to be data."""

MOST_TRIALS = 12
COMMON_SAMPLE_RATE = 16000


def suggest_pins(diagnosis: Diagnosis, source: Source, options: ImportOptions, attempt: Attempt) -> list[str]:
    """Gives values with which the model imports. If none is found, but the obstacle goes, the value reads VALUE."""

    def pinned(pins: Mapping[str, str]) -> Graph | ArmplanError:
        return attempt(replace(options, constants={**options.constants, **pins}))

    def is_unblocked(result: Graph | ArmplanError) -> bool:
        if isinstance(result, Graph):
            return any(node.data is None for node in result.outputs.values())
        return isinstance(result, Diagnosis) and _needs_constant(diagnosis) and not _needs_constant(result)

    guesses: dict[str, list[str]] = {}
    result: Graph | ArmplanError = diagnosis
    # One obstacle can hide the next, which may need another input.
    while isinstance(result, Diagnosis) and (found := _settings(result, source, options)):
        guesses |= found
        result = pinned({name: values[0] for name, values in guesses.items()})
    for name in list(guesses):
        others = {other: values[0] for other, values in guesses.items() if other != name}
        if others and is_unblocked(pinned(others)):
            del guesses[name]
    if not guesses or {*source.inputs, *options.inputs} <= {*guesses, *options.constants}:
        return []

    advice: dict[str, str] = {}
    for values in itertools.islice(itertools.product(*guesses.values()), MOST_TRIALS):
        pins = dict(zip(guesses, values, strict=True))
        if is_unblocked(result := pinned(pins)):
            advice = pins if isinstance(result, Graph) else dict.fromkeys(pins, "VALUE")
            if isinstance(result, Graph):
                break
    return [argument for name, value in advice.items() for argument in ("--set", f"{name}={value}")]


def _needs_constant(diagnosis: Diagnosis) -> bool:
    return any(obstacle.needs_constant for obstacle in diagnosis.obstacles)


def _settings(diagnosis: Diagnosis, source: Source, options: ImportOptions) -> dict[str, list[str]]:
    """Finds the small inputs that alone make up an operand of a refused operation, and values to try for each."""
    found: dict[str, list[str]] = {}
    for value in diagnosis.blocked:
        if value.obstacle and not value.obstacle.needs_constant:
            continue
        declared = source.declared.get(value.outputs[0], Declared()) if value.outputs else Declared()
        for operand in value.operands:
            nodes = topological_order([operand])
            inputs = [node for node in nodes if isinstance(node.op, Input)]
            if all(not x.varies and 0 < x.size <= LARGEST_SETTING and x.name not in options.inputs for x in inputs):
                for x in inputs:
                    guesses = _guesses(x, nodes, value.obstacle, declared)
                    found.setdefault(x.name, list(dict.fromkeys(_text(guess, x) for guess in guesses)))
    return found


def _guesses(x: Node, nodes: list[Node], obstacle: Obstacle | None, result: Declared) -> Iterator[ArrayLike]:
    """Yields what the model compares the input with, then the shape that it may stand for, then plain values."""
    if x.dtype == BOOL:
        yield from (False, True)
        return
    for node in nodes:
        if node.op == ops.Binary("equal"):
            yield from (side.data for side in node.inputs if side.data is not None and side.size == 1)
    if obstacle and "sample rate" in obstacle.reason:
        yield COMMON_SAMPLE_RATE
    if x.dtype.kind == "i" and x.rank == 1:
        if result.shape and len(result.shape) == x.size:
            yield [-1 if size is None else size for size in result.shape]
        if x.size > 1:
            yield [*[1] * (x.size - 1), -1]
    yield from (1, 0)


def _text(value: ArrayLike, x: Node) -> str:
    return ",".join(map(str, np.ravel(value).astype(x.dtype).tolist())).lower()
