"""Suggests a cut that avoids a model's obstacles, if one keeps most of the network.

The part that cannot be imported has no shapes, and so no count of multiply-adds. A part is therefore measured by its
convolutions, matrix products and recurrent layers. If the model has none, every operation that is not refused counts.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from ...ir.graph import Constant, Graph, Input, Node
from .diagnosis import Attempt, Diagnosis, upstream
from .operations import Operation
from .pins import COMMON_SAMPLE_RATE
from .source import Declared, ImportOptions, Source

LAYER = re.compile(
    r"conv(?!ert)|matmul|gemm|fully_connected|^(int8)?fc|einsum|attention|lstm|gru|rnn|svdf|^aten\.(linear|.*mm)$", re.I
)
CALL = re.compile(r"^(stateless)?(if|while|case|loop|scan)$|call$", re.I)
"""Operators that run a subgraph, which may hold the whole network."""


@dataclass(frozen=True)
class _Cut:
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)


def suggest_cut(diagnosis: Diagnosis, source: Source, options: ImportOptions, attempt: Attempt) -> list[str]:
    given = [*options.inputs, *options.constants]
    whole = _between(source, given, diagnosis.outputs)
    refused = {(obstacle.kind, obstacle.node) for obstacle in diagnosis.obstacles}
    sample_rates = {name for operation in whole if operation.kind == "Mfcc" for name in operation.inputs[1:]}

    def kept_share(cut: _Cut) -> float:
        return _share(_between(source, [*given, *cut.inputs], cut.outputs or diagnosis.outputs), whole, refused)

    cuts = [cut for cut in (_cut_before(diagnosis), _cut_after(diagnosis, whole)) if cut.inputs or cut.outputs]
    for cut in sorted(cuts, key=kept_share, reverse=True):
        if kept_share(cut) <= 0.5:
            break
        pins = {name: str(COMMON_SAMPLE_RATE) for name in cut.inputs if name in sample_rates}
        shapes = {name: source.declared.get(name, Declared()).shape for name in cut.inputs if name not in pins}
        unknown = {name for name, shape in shapes.items() if shape is None or None in shape[1:]}
        changed = replace(
            options,
            inputs={**options.inputs, **dict.fromkeys(shapes)},
            outputs=cut.outputs or options.outputs,
            constants={**options.constants, **pins},
        )
        # A cut cannot be tried while it lacks a shape that only the user knows.
        if unknown or isinstance(attempt(changed), Graph):
            pairs = [("--output", name) for name in cut.outputs]
            pairs += [("--input", _input_argument(name, name in unknown)) for name in shapes]
            pairs += [("--set", f"{name}={value}") for name, value in pins.items()]
            return [argument for pair in pairs for argument in pair]
    return []


def _input_argument(name: str, needs_shape: bool) -> str:
    """--input splits its value at the last "="."""
    return f"{name}=SHAPE" if needs_shape else f"{name}=" if "=" in name else name


def _cut_before(diagnosis: Diagnosis) -> _Cut:
    imported = {name: node for value in diagnosis.blocked for name, node in value.imported_inputs.items()}
    imported |= {name: value for name, value in diagnosis.built.items() if isinstance(value, Node)}
    return _Cut(outputs=[name for name, node in imported.items() if not isinstance(node.op, Constant | Input)])


def _cut_after(diagnosis: Diagnosis, operations: Iterable[Operation[Any]]) -> _Cut:
    """Finds new inputs for a model that begins with something unsupported, such as image decoding."""
    faulty = [value for value in diagnosis.blocked if value.obstacle]
    earlier = set(upstream(cause for value in faulty for cause in value.causes))
    last = [value for value in faulty if value not in earlier]
    if any(not value.outputs or value in diagnosis.built.values() for value in last):
        return _Cut()
    read = {name for operation in operations for name in operation.inputs}
    return _Cut(inputs=[name for value in last for name in value.outputs if name and name in read])


def _between(source: Source, inputs: Iterable[str], outputs: Iterable[str]) -> list[Operation[Any]]:
    """Returns the operations that make these outputs from these inputs, with those of their subgraphs."""
    given, pending = set(map(source.tensor, inputs)), list(map(source.tensor, outputs))
    found: dict[Operation[Any], None] = {}
    while pending:
        name = pending.pop()
        if name not in given and (producer := source.body.producers.get(name)) and producer not in found:
            for operation in _with_nested(producer):
                found[operation] = None
                pending += operation.inputs
    return list(found)


def _with_nested(operation: Operation[Any]) -> Iterator[Operation[Any]]:
    yield operation
    for body in operation.subgraphs():
        for inner in body.operations:
            yield from _with_nested(inner)


def _share(
    kept: Collection[Operation[Any]], whole: Collection[Operation[Any]], refused: Collection[tuple[str, str]]
) -> float:
    def count(operations: Iterable[Operation[Any]], kinds: re.Pattern[str]) -> int:
        return sum(bool(kinds.search(operation.kind)) for operation in operations)

    def importable(operations: Iterable[Operation[Any]]) -> int:
        return sum(
            bool(operation.inputs) and (operation.kind, operation.name) not in refused for operation in operations
        )

    if layers := count(whole, LAYER):
        return count(kept, LAYER) / layers
    return 0 if count(kept, CALL) < count(whole, CALL) else importable(kept) / max(importable(whole), 1)
