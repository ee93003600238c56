"""Describes ONNX's graphs and functions as the walker's bodies."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    NodeProto,
    OperatorSetIdProto,
    SparseTensorProto,
    TensorProto,
)

from ...ir.graph import Node, constant
from ..core.checks import require_text
from ..core.operations import Body, Operation
from .fusion import fuse_dynamic_quantization
from .tensors import decode


@dataclass(frozen=True)
class Context:
    """What a node's meaning depends on, besides the node."""

    model_path: Path
    opsets: Mapping[str, int]
    caller: str = ""
    """Inside a function, the name of the calling node. The next fields hold its attributes and omitted inputs."""

    attributes: Mapping[str, AttributeProto] = field(default_factory=dict)
    left_out: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Record:
    proto: NodeProto
    attributes: Mapping[str, AttributeProto]
    context: Context


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def kind_of(domain: str, name: str, overload: str = "") -> str:
    require_text([domain, name, overload])
    return ".".join(part for part in (domain_of(domain), name, overload) if part)


def opsets_of(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(entry.domain): entry.version for entry in imports}


def graph_body(graph: GraphProto, context: Context) -> Body:
    stored: dict[str, TensorProto | SparseTensorProto] = {tensor.name: tensor for tensor in graph.initializer}
    stored |= {tensor.values.name: tensor for tensor in graph.sparse_initializer}
    constants = {name: partial(_constant, tensor, context.model_path) for name, tensor in stored.items()}
    operations = fuse_dynamic_quantization([_operation(node, context) for node in graph.node])
    return Body(operations, constants, [value.name for value in graph.output])


def function_body(
    function: FunctionProto, caller: Operation[Record], defaults: Mapping[str, AttributeProto]
) -> tuple[Body, dict[str, str]]:
    """Returns the function's body for this call, and the outer name of each of its inputs."""
    outer = caller.detail.context
    arguments = {name: given for name, given in zip(function.input, caller.inputs, strict=False) if given}
    context = replace(
        outer,
        opsets={**outer.opsets, **opsets_of(function.opset_import)},
        caller=caller.name,
        attributes={**defaults, **caller.detail.attributes},
        left_out=frozenset(function.input) - arguments.keys(),
    )
    wanted: Sequence[str] = [name for name, used in zip(function.output, caller.outputs, strict=False) if used]
    return Body([_operation(node, context) for node in function.node], outputs=wanted), arguments


def _constant(tensor: TensorProto | SparseTensorProto, model_path: Path) -> Node:
    return constant(decode(tensor, model_path))


def _operation(node: NodeProto, context: Context) -> Operation[Record]:
    attributes = {
        attribute.name: context.attributes[attribute.ref_attr_name] if attribute.ref_attr_name else attribute
        for attribute in node.attribute
        if not attribute.ref_attr_name or attribute.ref_attr_name in context.attributes
    }
    require_text(list(attributes))
    own_name = node.name or next((name for name in node.output if name), node.op_type)
    if context.caller:
        own_name = f"{context.caller}/{node.name}" if node.name else context.caller
    inputs = ["" if name in context.left_out else name for name in node.input]
    kind = kind_of(node.domain, node.op_type, node.overload)

    def subgraphs() -> list[Body]:
        return [graph_body(attribute.g, context) for attribute in attributes.values() if attribute.HasField("g")]

    return Operation(kind, own_name, inputs, list(node.output), Record(node, attributes, context), subgraphs=subgraphs)
