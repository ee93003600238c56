"""Puts a net's operators in single-assignment form.

Caffe2 overwrites blobs, so each write gets a name of its own. The last keeps the blob's name, and earlier ones are
"blob#1", "blob#2"... An input always keeps its name.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ...ir.graph import Quantization
from ..core.checks import require_text
from ..core.operations import Operation
from ..core.protobuf import Message
from .call import Record, argument

KEEP_QUANTIZATION = (
    "Int8ChannelShuffle", "Int8Flatten", "Int8MaxPool", "Int8MaxPoolRelu", "Int8Relu", "Int8Reshape",
    "Int8ResizeNearest", "Int8Slice", "Int8Transpose",
)  # fmt: skip


@dataclass(frozen=True)
class Net:
    operations: list[Operation[Record]]
    latest: dict[str, str]
    """The name of each blob's final value."""

    quantizations: dict[str, Quantization | None]


def read_before_written(operators: Sequence[Message]) -> list[str]:
    written: set[str] = set()
    found: dict[str, None] = {}
    for operator in operators:
        require_text([operator.type, *operator.input, *operator.output])
        found |= {name: None for name in operator.input if name not in written}
        written.update(operator.output)
    return list(found)


def stated_quantization(operator: Message) -> Quantization | None:
    """Of an 8-bit operator's first output."""
    if not operator.type.startswith("Int8") or operator.type in ("Int8Dequantize", "Int8GivenIntTensorFill"):
        return None
    if argument(operator, "dequantize_output", bool):
        return None
    return Quantization(argument(operator, "Y_scale", float, 1), argument(operator, "Y_zero_point", int, 0))


def single_assignment(operators: Sequence[Message], inputs: Mapping[str, Quantization | None]) -> Net:
    total = Counter(name for operator in operators for name in operator.output)
    writes: Counter[str] = Counter()
    operations, latest, quantizations = [], {name: name for name in inputs}, dict(inputs)
    for operator in operators:
        sources = [latest.get(name, name) for name in operator.input]
        for name in operator.output:
            writes[name] += 1
            latest[name] = name if writes[name] == total[name] and name not in inputs else f"{name}#{writes[name]}"
        outputs, given = [latest[name] for name in operator.output], [quantizations.get(name) for name in sources]
        result = next(iter(given), None) if operator.type in KEEP_QUANTIZATION else stated_quantization(operator)
        quantizations |= dict.fromkeys(outputs[:1], result)
        name = operator.name or "".join(outputs[:1])
        operations.append(Operation(operator.type, name, sources, outputs, Record(operator, given)))
    return Net(operations, latest, quantizations)
