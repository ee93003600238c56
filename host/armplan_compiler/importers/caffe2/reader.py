"""Joins the init and predict nets into one body.

Caffe2 overwrites blobs, so each write gets a name of its own. The last keeps the blob's name, and earlier ones are
"blob#1", "blob#2"... A model's input always keeps its name.
"""

from collections import Counter
from collections.abc import Sequence

from ... import limits
from ...errors import ModelError
from ...ir.graph import FLOAT32, require
from ..core.checks import require_text
from ..core.operations import Body, Operation
from ..core.protobuf import Message
from ..core.source import Declared, ModelFile, Source, reader
from .arrays import fill_type
from .call import OPERATORS, argument
from .schema import SCHEMA

WEIGHT_INPUTS = {
    **dict.fromkeys(["Conv", "ConvTranspose", "FC", "FCTransposed", "SpatialBN", "PRelu", "InstanceNorm"], 1),
    **dict.fromkeys(["AffineChannel", "GroupNorm", "LayerNorm", "Reshape"], 1),
}
"""For each operator, the index of its first input that is a weight and not data."""


@reader
def read(files: Sequence[ModelFile]) -> Source:
    init, predict = _nets(files)
    fills = {name: operator for operator in init for name in operator.output}
    needed = _read_before_written(predict.op)
    parameters = {
        name
        for operator in predict.op
        for name in operator.input[WEIGHT_INPUTS.get(operator.type, len(operator.input)) :]
    }
    if missing := [name for name in needed if name in parameters and name not in fills]:
        remedy = "Check that the two nets belong together." if init else "Name the init net too."
        raise ModelError(
            f"{' and '.join(str(file.path) for file in files)}: weights such as {missing[0]!r} are missing. {remedy}"
        )
    inputs = _inputs(predict, [name for name in needed if name not in parameters], fills)
    operations, latest = _single_assignment(
        [*(op for op in init if set(op.output).isdisjoint(inputs)), *predict.op], inputs
    )
    outputs = [latest.get(name, name) for name in dict.fromkeys(predict.external_output)]
    auxiliary = _auxiliary_outputs(operations)
    outputs = [name for name in outputs if name not in auxiliary] or outputs
    notices = [
        f"The net overwrites its input {name!r}, so the final value is called {latest[name]!r}."
        for name in inputs
        if latest[name] != name and latest[name] in outputs
    ]
    declared = {name: _declared(fills.get(name)) for name in inputs}
    return Source(OPERATORS, Body(operations, outputs=outputs), inputs, declared, notices=notices)


def _nets(files: Sequence[ModelFile]) -> tuple[Sequence[Message], Message]:
    """Returns the init net's operators and the predict net, which is the net that reads blobs it has not written."""
    nets = [SCHEMA.parse("NetDef", file) for file in files]
    limits.require_nodes(sum(len(net.op) for net in nets))
    for net in nets:
        require_text([name for operator in net.op for name in (*operator.input, *operator.output)])
    *init, predict = sorted(nets, key=lambda net: bool(_read_before_written(net.op)))
    label = " and ".join(str(file.path) for file in files)
    require(_read_before_written(predict.op), f"{label}: there is only an init net. Name the predict net too.")
    operators = [operator for net in init for operator in net.op]
    require(not _read_before_written(operators), f"{label} are both predict nets. Name one, and its init net.")
    return operators, predict


def _read_before_written(operators: Sequence[Message]) -> list[str]:
    written: set[str] = set()
    found: dict[str, None] = {}
    for operator in operators:
        found |= {name: None for name in operator.input if name not in written}
        written.update(operator.output)
    return list(found)


def _inputs(predict: Message, candidates: Sequence[str], fills: dict[str, Message]) -> list[str]:
    """Exporters list weights as external inputs too, and fill the real inputs with dummies so that the net loads.

    If nothing else is left, the input is the first blob that an operator takes as its data.
    """
    ordered = sorted(candidates, key=[*predict.external_input, *candidates].index)
    found = [name for name in ordered if name not in fills or _is_dummy(fills[name], name, predict)]
    return found or [name for name in ordered if any(name in operator.input[:1] for operator in predict.op)][:1]


def _is_dummy(fill: Message, name: str, predict: Message) -> bool:
    """A dummy is a fill with no value, or a single number where a whole tensor is needed."""
    consumers = [operator for operator in predict.op if name in operator.input]
    if fill.type == "ConstantFill" and argument(fill, "value", object) is None:
        return not all(argument(operator, "broadcast", bool) and operator.input[0] != name for operator in consumers)
    needs_tensor = any(op.type in (*WEIGHT_INPUTS, "MaxPool", "AveragePool", "PadImage") for op in consumers)
    return argument(fill, "shape", list[int]) == [1] and needs_tensor


def _declared(fill: Message | None) -> Declared:
    """A dummy of rank 1, such as [1], does not have the input's real shape."""
    if fill is None:
        return Declared(FLOAT32)
    shape = tuple(argument(fill, "shape", list[int], []))
    return Declared(fill_type(fill), shape if len(shape) > 1 else None)


def _single_assignment(
    operators: Sequence[Message], inputs: Sequence[str]
) -> tuple[list[Operation[Message]], dict[str, str]]:
    """Returns the operations in SSA form, and the name of each blob's final value."""
    total = Counter(name for operator in operators for name in operator.output)
    writes: Counter[str] = Counter()
    latest = {name: name for name in inputs}
    operations = []
    for operator in operators:
        sources = [latest.get(name, name) for name in operator.input]
        for name in operator.output:
            writes[name] += 1
            latest[name] = name if writes[name] == total[name] and name not in inputs else f"{name}#{writes[name]}"
        outputs = [latest[name] for name in operator.output]
        operations.append(Operation(operator.type, operator.name or "".join(outputs[:1]), sources, outputs, operator))
    return operations, latest


def _auxiliary_outputs(operations: Sequence[Operation[Message]]) -> set[str]:
    """Exporters declare every blob that nothing reads as an output, even a dropout's mask."""
    kinds = ("Dropout", "Concat", "Reshape")
    return {name for operation in operations if operation.kind in kinds for name in operation.outputs[1:]}
