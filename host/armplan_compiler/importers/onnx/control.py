"""Branches, loops and functions, all of which are expanded in place."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np
from onnx import AttributeProto, FunctionProto, NodeProto, TypeProto, helper

from ... import limits
from ...ir import build
from ...ir.graph import INT64, Node, constant, require
from ..core.checks import require_same_length
from ..lowerings.movement import squeeze, stack
from .bodies import function_body, graph_body
from .call import OPERATORS, OnnxCall, to_compute_type

DEFINED_BY_BODY = """
    AffineGrid Attention BlackmanWindow CausalConvWithState CenterCropPad DynamicQuantizeLinear GeGLU
    GroupedMatMul HammingWindow HannWindow LinearAttention LogCumSumExp
    NegativeLogLikelihoodLoss RotaryEmbedding Shrink SoftmaxCrossEntropyLoss SwiGLU ThresholdedRelu
    ai.onnx.preview.FlexAttention
"""


def _run_function(call: OnnxCall, function: FunctionProto, defaults: dict[str, AttributeProto]) -> list[Node | None]:
    results = iter(call.run(*function_body(function, call.operation, defaults)))
    return [next(results, None) if name else None for name in call.operation.outputs]


def local_function(call: OnnxCall, function: FunctionProto, nodes: int) -> list[Node | None]:
    limits.require_nodes(nodes)
    return _run_function(call, function, {attribute.name: attribute for attribute in function.attribute_proto})


@OPERATORS.add(*DEFINED_BY_BODY.split(), note="expanded from its definition")
def standard_function(call: OnnxCall) -> list[Node | None]:
    schema = call.schema
    require(call.is_in_opset, f"opset {call.opset} does not define it")
    assert schema is not None
    typed_versions = schema.context_dependent_function_opset_versions  # type: ignore[attr-defined]
    versions = typed_versions or schema.function_opset_versions  # type: ignore[attr-defined]
    require(versions, "the installed onnx package does not define it; run `pip install --upgrade onnx`")
    version = max((number for number in versions if number <= call.opset), default=min(versions))
    if typed_versions:
        types = [_input_type(call, index).SerializeToString() for index in range(len(call.operation.inputs))]
        define = schema.get_context_dependent_function_with_opset_version  # type: ignore[attr-defined]
        definition = define(version, _resolved(call).SerializeToString(), types)
    else:
        definition = schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
    require(definition, "the specification does not define it for these inputs and attributes")
    defaults = {name: item.default_value for name, item in schema.attributes.items() if item.default_value.type}
    return _run_function(call, FunctionProto.FromString(definition), defaults)


def _input_type(call: OnnxCall, index: int) -> TypeProto:
    if not call.has(index):
        return TypeProto()
    x = call.raw_input(index)
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)


def _resolved(call: OnnxCall) -> NodeProto:
    """Returns the node with its references to the enclosing function's attributes resolved."""
    node = helper.make_node(call.kind, call.operation.inputs, call.operation.outputs, domain=call.detail.proto.domain)
    for name, attribute in call.detail.attributes.items():
        node.attribute.append(attribute)
        node.attribute[-1].name = name
    return node


def _subgraph(call: OnnxCall, attribute: str) -> Callable[..., list[Node]]:
    """Returns a graph attribute as a Python function from its inputs to its outputs."""
    graph = call.attribute(attribute)
    require(graph, f"its attribute {attribute} is missing")
    body, names = graph_body(graph, call.detail.context), [value.name for value in graph.input]
    return lambda *arguments: call.run(body, dict(zip(names, arguments, strict=False)))


@OPERATORS.add("If", note="a condition that depends on the data runs both branches, whose shapes must agree")
def if_(call: OnnxCall) -> list[Node]:
    condition = build.reshape(call.raw_input(0), ())
    branches = _subgraph(call, "then_branch"), _subgraph(call, "else_branch")
    if condition.data is not None:
        return branches[0 if condition.data else 1]()
    outputs = [branch() for branch in branches]
    require_same_length("branches' outputs", *outputs)
    pairs = list(zip(*outputs, strict=True))
    require(all(a.shape == b.shape for a, b in pairs), "the shape of its output depends on the input data")
    return [build.cast(build.where(condition, to_compute_type(a), to_compute_type(b)), a.dtype) for a, b in pairs]


@OPERATORS.add("Loop", note="unrolled; a constant count")
def loop(call: OnnxCall) -> list[Node]:
    body = _subgraph(call, "body")
    count = call.integer(0, "trip count") if call.has(0) else None
    condition = call.raw_input(1) if call.has(1) else constant(True)
    state = [call.raw_input(index) for index in range(2, len(call.operation.inputs))]
    declared = [value.type.tensor_type.shape.dim for value in call.attribute("body").input]
    require(len(declared) >= 2, "its body must take the iteration number and a condition")
    # As in ONNX Runtime, these two are vectors of one element if the body declares them so.
    counter_shape, condition_shape = ((1,) if dims else () for dims in declared[:2])
    condition = build.reshape(condition, condition_shape)
    if count is not None and not call.has(1):
        limits.require_iterations(count)
    rows = []
    for iteration in itertools.islice(itertools.count(), None if count is None else max(count, 0)):
        # ONNX Runtime obeys the body's condition even if the loop is given none to start with.
        if not build.known_scalar(condition, "stopping condition"):
            break
        limits.require_iterations(iteration + 1)
        outputs = body(build.reshape(constant(iteration, INT64), counter_shape), condition, *state)
        require(len(outputs) > len(state), "its body must return a condition and each loop-carried value")
        condition, *results = outputs
        state, row = results[: len(state)], results[len(state) :]
        rows.append(row)
    return [*state, *(_stacked(column, 0) for column in zip(*rows, strict=True))]


@OPERATORS.add("Scan", note="unrolled; opset 9 and later")
def scan(call: OnnxCall) -> list[Node]:
    require(call.opset >= 9, "its opset 8 form is not supported; export with a newer opset")
    body, scanned = _subgraph(call, "body"), call.attribute("num_scan_inputs")
    require(0 < scanned <= len(call.operation.inputs), f"it cannot scan {scanned} of its inputs")
    inputs = [call.raw_input(index) for index in range(len(call.operation.inputs))]
    state, sequences = inputs[:-scanned], inputs[-scanned:]
    axes, backwards = (call.attribute(f"scan_input_{part}", [0] * scanned) for part in ("axes", "directions"))
    require_same_length("scan inputs, axes and directions", sequences, axes, backwards)
    length, *others = {build.size_of(x, axis) for x, axis in zip(sequences, axes, strict=True)}
    require(not others, "its scan inputs must be equally long")
    limits.require_iterations(length)
    rows = []
    for step in range(length):
        positions = np.where(backwards, length - 1 - step, step)
        items = [_item(x, axis, int(position)) for x, axis, position in zip(sequences, axes, positions, strict=True)]
        results = body(*state, *items)
        require(len(results) >= len(state), "its body must return each state variable")
        state, row = results[: len(state)], results[len(state) :]
        rows.append(row)
    columns = list(zip(*rows, strict=True))
    axes, backwards = (call.attribute(f"scan_output_{part}", [0] * len(columns)) for part in ("axes", "directions"))
    require_same_length("scan outputs, axes and directions", columns, axes, backwards)
    ordered = [column[::-1] if flipped else column for column, flipped in zip(columns, backwards, strict=True)]
    return [*state, *(_stacked(column, axis) for column, axis in zip(ordered, axes, strict=True))]


def _item(x: Node, axis: int, position: int) -> Node:
    return build.cast(squeeze(build.narrow(to_compute_type(x), axis, position, position + 1), [axis]), x.dtype)


def _stacked(parts: Sequence[Node], axis: int) -> Node:
    return build.cast(stack([to_compute_type(part) for part in parts], axis), parts[0].dtype)
