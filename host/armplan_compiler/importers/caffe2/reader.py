"""Joins the init and predict nets into one body."""

from collections.abc import Sequence
from dataclasses import replace

from ... import limits
from ...errors import ModelError
from ...ir.graph import FLOAT32, INT32, UINT8, DType, require
from ..core.operations import Body, Operation
from ..core.protobuf import Message
from ..core.source import Declared, ModelFile, Source, reader
from .arrays import fill_type
from .blobs import read_before_written, single_assignment, stated_quantization
from .call import OPERATORS, Record, argument
from .recurrent import integer_inputs, step_net
from .schema import SCHEMA

WEIGHT_INPUTS = {
    **dict.fromkeys(["Conv", "ConvTranspose", "FC", "FCTransposed", "SpatialBN", "PRelu", "InstanceNorm"], 1),
    **dict.fromkeys(["AffineChannel", "GroupNorm", "LayerNorm", "Reshape"], 1),
    **dict.fromkeys(["Int8Conv", "Int8ConvRelu", "Int8ConvTranspose", "Int8FC", "Int8FCRelu"], 1),
}
"""For each operator, the index of its first input that is a weight and not data."""


@reader
def read(files: Sequence[ModelFile]) -> Source:
    init, predict = _nets(files)
    fills = {name: operator for operator in init for name in operator.output}
    needed = read_before_written(predict.op)
    steps = [step for operator in predict.op if operator.type == "RecurrentNetwork" for step in step_net(operator).op]
    parameters = {
        name
        for operator in (*predict.op, *steps)
        for name in operator.input[WEIGHT_INPUTS.get(operator.type, len(operator.input)) :]
    }
    if not fills.keys().isdisjoint(needed):  # The nets belong together, so a filter that is not filled is an input.
        parameters -= {name for x in predict.op if x.type.startswith("Conv") for name in x.input[1:2]} - fills.keys()
    if missing := [name for name in needed if name in parameters and name not in fills]:
        remedy = "Check that the two nets belong together." if init else "Name the init net too."
        raise ModelError(
            f"{' and '.join(str(file.path) for file in files)}: weights such as {missing[0]!r} are missing. {remedy}"
        )
    inputs = _inputs(predict, [name for name in needed if name not in parameters], fills)
    net = single_assignment(
        [*(op for op in init if set(op.output).isdisjoint(inputs)), *predict.op],
        {name: stated_quantization(fills[name]) if name in fills else None for name in inputs},
    )
    operations, latest = net.operations, net.latest
    outputs = [latest.get(name, name) for name in dict.fromkeys(predict.external_output)]
    auxiliary = _auxiliary_outputs(operations)
    outputs = [name for name in outputs if name not in auxiliary] or outputs
    notices = [
        f"The net overwrites its input {name!r}, so the final value is called {latest[name]!r}."
        for name in inputs
        if latest[name] != name and latest[name] in outputs
    ]
    counts = {name for operator in (*predict.op, *steps) for name in integer_inputs(operator)}
    declared = {name: _declared(fills.get(name), INT32 if name in counts else FLOAT32) for name in inputs}
    for name, quantization in net.quantizations.items():
        if quantization:
            declared[name] = replace(declared.get(name, Declared(UINT8)), quantization=quantization)
    return Source(OPERATORS, Body(operations, outputs=outputs), inputs, declared, notices=notices)


def _nets(files: Sequence[ModelFile]) -> tuple[Sequence[Message], Message]:
    """Returns the init net's operators and the predict net, which is the net that reads blobs it has not written."""
    nets = [SCHEMA.parse("NetDef", file) for file in files]
    limits.require_nodes(sum(len(net.op) for net in nets))
    *init, predict = sorted(nets, key=lambda net: bool(read_before_written(net.op)))
    label = " and ".join(str(file.path) for file in files)
    require(read_before_written(predict.op), f"{label}: there is only an init net. Name the predict net too.")
    operators = [operator for net in init for operator in net.op]
    require(not read_before_written(operators), f"{label} are both predict nets. Name one, and its init net.")
    return operators, predict


def _inputs(predict: Message, candidates: Sequence[str], fills: dict[str, Message]) -> list[str]:
    """Exporters list weights as external inputs too, and fill the real inputs with dummies so that the net loads.

    If nothing else is left, the input is the first blob that an operator takes as its data.
    """
    ordered = sorted(candidates, key=[*predict.external_input, *candidates].index)
    found = [name for name in ordered if name not in fills or _is_dummy(fills[name], name, predict)]
    return found or [name for name in ordered if any(name in operator.input[:1] for operator in predict.op)][:1]


def _is_dummy(fill: Message, name: str, predict: Message) -> bool:
    """A dummy is a fill with no value, or a single number where a whole tensor is needed."""
    if _is_mobile_dummy(fill):
        return True
    consumers = [operator for operator in predict.op if name in operator.input]
    if fill.type == "ConstantFill" and argument(fill, "value", object) is None:
        return not all(argument(operator, "broadcast", bool) and operator.input[0] != name for operator in consumers)
    needs_tensor = any(op.type in (*WEIGHT_INPUTS, "MaxPool", "AveragePool", "PadImage") for op in consumers)
    return argument(fill, "shape", list[int]) == [1] and needs_tensor


def _is_mobile_dummy(fill: Message) -> bool:
    """Caffe2's mobile exporter gives every input this one, whatever the input's type and shape."""
    is_one_number = fill.type == "GivenTensorFill" and argument(fill, "shape", list[int]) == [1, 1]
    return bool(is_one_number and argument(fill, "values", list[float]) == [0])


def _declared(fill: Message | None, dtype: DType) -> Declared:
    """A dummy of rank 1, such as [1], does not have the input's real shape."""
    if fill is None or _is_mobile_dummy(fill):
        return Declared(dtype)
    shape = tuple(argument(fill, "shape", list[int], []))
    return Declared(fill_type(fill), shape if len(shape) > 1 else None)


def _auxiliary_outputs(operations: Sequence[Operation[Record]]) -> set[str]:
    """Exporters declare every blob that nothing reads as an output, even a dropout's mask."""
    kinds = ("Dropout", "Concat", "Reshape", "Int8Concat", "Int8Reshape")
    workspaces = {name for x in operations if x.kind == "RecurrentNetwork" for name in x.outputs[-1:]}
    return {name for operation in operations if operation.kind in kinds for name in operation.outputs[1:]} | workspaces
