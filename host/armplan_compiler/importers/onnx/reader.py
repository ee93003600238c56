"""Describes an ONNX file."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from onnx import FunctionProto, ModelProto, TensorProto, defs

from ... import limits
from ...errors import ModelError
from ...ir.builder import known_scalar
from ...ir.graph import Quantization
from ...ir.metadata import Metadata
from ..core.checks import require_intact
from ..core.operations import Body
from ..core.registry import OperatorRegistry
from ..core.source import Declared, ModelFile, Source, reader
from ..core.ultralytics import ultralytics_metadata
from .bodies import Context, graph_body, kind_of, opsets_of
from .call import OPERATORS, OnnxCall
from .control import local_function
from .tensors import BFLOAT16, declared, external_size


@reader
def read(files: Sequence[ModelFile]) -> Source:
    (file,) = files
    model = ModelProto.FromString(file.content)
    graph, opsets = model.graph, opsets_of(model.opset_import)
    require_intact(graph.output and (model.ir_version < 3 or opsets), "the graph or its opset is missing")
    opsets = opsets or {"": 1}  # Files from before IR version 3 name none.
    _check_opset(file, opsets.get("", 1))
    limits.require_nodes(len(graph.node))
    body = graph_body(graph, Context(file.path, opsets))
    inputs = [value.name for value in graph.input if value.name not in body.constants]
    types = {value.name: declared(value.type) for value in (*graph.value_info, *graph.output, *graph.input)}
    types |= {x.name: Declared(BFLOAT16) for x in graph.output if x.type.tensor_type.elem_type == TensorProto.BFLOAT16}
    for name, quantization in _boundary_quantization(body, [*inputs, *body.outputs]):
        types[name] = replace(types[name], quantization=quantization)
    external_bytes, metadata = external_size(graph.initializer), _metadata(model)
    return Source(_with_local_functions(model), body, inputs, types, external_bytes=external_bytes, metadata=metadata)


def _metadata(model: ModelProto) -> Metadata:
    fields = {entry.key: entry.value for entry in model.metadata_props}
    if "stride" in fields and [len(x.type.tensor_type.shape.dim) for x in model.graph.output] == [3]:
        fields.setdefault("task", "detect")  # YOLOv5's exporter names no task.
    try:
        return ultralytics_metadata(fields)
    except ValueError:  # Another tool may mean something else by "names".
        return Metadata()


def _boundary_quantization(body: Body, names: Sequence[str]) -> Iterator[tuple[str, Quantization]]:
    """Yields the quantization of the inputs that are dequantized and of the outputs that are quantized."""
    for operation in body.operations:
        if operation.kind not in ("DequantizeLinear", "QuantizeLinear"):
            continue
        name = next(iter(operation.inputs if operation.kind == "DequantizeLinear" else operation.outputs), None)
        parameters = [part for part in operation.inputs[1:] if part]
        if name and name in names and parameters and all(part in body.constants for part in parameters):
            with suppress(ModelError):  # The scales are per channel, or the walker will report the damage.
                scale, *zero = (known_scalar(body.constants[part](), "scale") for part in parameters)
                if all(map(math.isfinite, zero)):
                    yield name, Quantization(float(scale), int(zero[0]) if zero else 0)


def _check_opset(file: ModelFile, opset: int) -> None:
    if opset > (newest := defs.onnx_opset_version()):
        raise ModelError(
            f"{file.path} uses ONNX opset {opset}, and the installed onnx package knows up to {newest}. "
            "Run `pip install --upgrade onnx`, or export the model with an older opset."
        )


def _with_local_functions(model: ModelProto) -> OperatorRegistry[OnnxCall]:
    operators = OperatorRegistry(OPERATORS.format_name, OnnxCall)
    functions = {kind_of(function.domain, function.name, function.overload): function for function in model.functions}
    for kind, nodes in _expanded_sizes(functions).items():
        operators.add(kind, lazy=True)(partial(local_function, function=functions[kind], nodes=nodes))
    operators.table = OPERATORS.table | operators.table
    return operators


def _expanded_sizes(functions: Mapping[str, FunctionProto]) -> dict[str, int]:
    """Counts each function's nodes after inlining, which can be billions. Each round adds one level of calls."""
    kinds = {
        name: Counter(kind_of(node.domain, node.op_type, node.overload) for node in function.node)
        for name, function in functions.items()
    }
    sizes: dict[str, int] = {}
    for _ in range(limits.NESTING):
        sizes = {name: sum(sizes.get(kind, 1) * n for kind, n in counts.items()) for name, counts in kinds.items()}
    return sizes
