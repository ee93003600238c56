"""Branches and functions, which are expanded in place."""

from onnx import AttributeProto, FunctionProto, NodeProto, TypeProto, helper

from ... import limits
from ...ir import builder
from ...ir.graph import Node, require
from ...ir.sizes import varies
from ..core.checks import require_same_length
from ..lowerings.branches import choose
from .bodies import function_body
from .call import OPERATORS, OnnxCall, to_compute_type
from .subgraph import Subgraph

DEFINED_BY_BODY = """
    AffineGrid BlackmanWindow CausalConvWithState CenterCropPad DynamicQuantizeLinear GeGLU
    GroupedMatMul HammingWindow HannWindow LinearAttention LogCumSumExp
    NegativeLogLikelihoodLoss Shrink SoftmaxCrossEntropyLoss SwiGLU ThresholdedRelu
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
    shape = [str(size) if varies(size) else size for size in x.shape]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype), shape)


def _resolved(call: OnnxCall) -> NodeProto:
    """Returns the node with its references to the enclosing function's attributes resolved."""
    node = helper.make_node(call.kind, call.operation.inputs, call.operation.outputs, domain=call.detail.proto.domain)
    for name, attribute in call.detail.attributes.items():
        node.attribute.append(attribute)
        node.attribute[-1].name = name
    return node


@OPERATORS.add("If", note="a condition that depends on the data runs both branches, whose ranks must agree")
def if_(call: OnnxCall) -> list[Node]:
    condition = builder.reshape(call.raw_input(0), ())
    branches = Subgraph(call, "then_branch"), Subgraph(call, "else_branch")
    if condition.data is not None:
        return branches[0 if condition.data else 1].run()
    outputs = [branch.run() for branch in branches]
    require_same_length("branches' outputs", *outputs)
    pairs = zip(*outputs, strict=True)
    return [builder.cast(choose(condition, to_compute_type(a), to_compute_type(b)), a.dtype) for a, b in pairs]
