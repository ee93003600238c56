"""Writes small TFLite files from expressions such as op("ADD", live(2, 3), floats(3)), and runs them in LiteRT."""

from dataclasses import dataclass, field

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from armplan_compiler.importers import ImportOptions, import_model

random = np.random.default_rng(0)
FIRST_VERSIONS = {"BROADCAST_TO": 2}


@dataclass(eq=False)
class Tensor:
    """An input, a constant, or the output of an operator. For an output, `value` gives only dtype and shape."""

    value: np.ndarray
    scale: object = None
    zero: int = 0
    axis: int = 0
    name: str | None = None
    is_input: bool = False
    producer: "Operator | None" = None
    fields: dict = field(default_factory=dict)
    """Overrides for the tensor's record in the file."""

    is_step: bool = False
    """Among a subgraph's outputs, it only gives its producer a place in the order of operators."""


@dataclass(eq=False)
class Operator:
    kind: str
    inputs: list
    outputs: list
    options: object
    intermediates: tuple = ()


def floats(*shape, low=-2, high=2):
    return random.uniform(low, high, shape).astype(np.float32)


def integers(*shape, dtype="int32", low=None, high=None):
    limits = np.iinfo(dtype)
    low, high = (max(limits.min + 1, -20000) if low is None else low), min(limits.max, 20000) if high is None else high
    return random.integers(low, high, shape, dtype, endpoint=True)


def fed(value, scale=None, zero=0, **fields):
    return Tensor(np.asarray(value), scale, zero, is_input=True, **fields)


def live(*shape, low=-2, high=2, **fields):
    return fed(floats(*shape, low=low, high=high), **fields)


def out(dtype, scale=None, zero=0, shape=(), **fields):
    return Tensor(np.zeros(shape, dtype), scale, zero, **fields)


def state(*shape, dtype="float32", scale=None, zero=0):
    return out(dtype, scale, zero, shape, fields={"isVariable": True, "buffer": 0})


def options(name, /, **fields):
    table = getattr(schema, f"{name}OptionsT")()
    for key, value in fields.items():
        assert hasattr(table, key), key
        setattr(table, key, value)
    return table


def _tensor(operand):
    if operand is None or isinstance(operand, Tensor):
        return operand
    value = np.asarray(operand)
    is_plain = not isinstance(operand, np.ndarray | np.generic)
    return Tensor(value.astype({"i": "int32", "f": "float32", "b": "bool"}[value.dtype.kind]) if is_plain else value)


def op(kind, *operands, to=None, using=None, like=0, intermediates=()):
    """The output tensor, or a list if `to` is a list or a count. By default it is stored as operand `like` is."""
    inputs = [_tensor(operand) for operand in operands]
    model = inputs[like]
    alike = [out(model.value.dtype, model.scale, model.zero) for _ in range(to if isinstance(to, int) else 1)]
    outputs = alike if to is None or isinstance(to, int) else to if isinstance(to, list) else [to]
    outputs = [out(tensor) if isinstance(tensor, str) else tensor for tensor in outputs]
    operator = Operator(kind, inputs, outputs, using, intermediates)
    for tensor in outputs:
        tensor.producer = operator
    return outputs if isinstance(to, int | list) else outputs[0]


def step(kind, *operands, using=None):
    """An operator without outputs."""
    return Tensor(np.zeros(0), producer=Operator(kind, list(map(_tensor, operands)), [], using), is_step=True)


def now(tensor):
    """Computes the tensor at this place among a subgraph's outputs, without making it one."""
    return Tensor(np.zeros(0), producer=tensor.producer, is_step=True)


def resource():
    return out("int32", fields={"type": schema.TensorType.RESOURCE})


def handle(name, container=""):
    result = resource()
    result.producer = Operator("VAR_HANDLE", [], [result], options("VarHandle", container=container, sharedName=name))
    return result


def _output(interpreter, details):
    """LiteRT's Python binding cannot return an empty tensor."""
    shape = details["shape"]
    return np.empty(shape, details["dtype"]) if 0 in shape else interpreter.get_tensor(details["index"])


class Model:
    """Further subgraphs are pairs of inputs and outputs."""

    def __init__(self, outputs, *subgraphs):
        self.outputs = outputs if isinstance(outputs, list) else [outputs]
        self.record = schema.ModelT()
        self.record.version, self.record.buffers, self.record.operatorCodes = 3, [schema.BufferT()], []
        self.record.subgraphs = []
        self.inputs = self._add_subgraph(None, self.outputs)
        for inputs, results in subgraphs:
            self._add_subgraph(inputs, results)

    @property
    def content(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.record.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def imported(self, folder, **choices):
        (path := folder / "model.tflite").write_bytes(self.content)
        return import_model([path], ImportOptions(**choices))

    def feeds(self, graph):
        return {name: tensor.value for name, tensor in zip(graph.inputs, self.inputs, strict=True)}

    def litert(self, resolver=OpResolverType.BUILTIN_REF):
        interpreter = Interpreter(model_content=self.content, experimental_op_resolver_type=resolver)
        interpreter.allocate_tensors()
        for details, tensor in zip(interpreter.get_input_details(), self.inputs, strict=True):
            interpreter.set_tensor(details["index"], tensor.value)
        interpreter.invoke()
        return [_output(interpreter, details) for details in interpreter.get_output_details()]

    def litert_sequence(self, steps, resolver=OpResolverType.BUILTIN_REF):
        """The outputs of each run. A step is a list of the inputs, which may have any shapes."""
        interpreter = Interpreter(model_content=self.content, experimental_op_resolver_type=resolver)
        indices, results = [details["index"] for details in interpreter.get_input_details()], []
        for arrays in steps:
            for index, array in zip(indices, arrays, strict=True):
                interpreter.resize_tensor_input(index, array.shape)
            interpreter.allocate_tensors()
            for index, array in zip(indices, arrays, strict=True):
                interpreter.set_tensor(index, array)
            interpreter.invoke()
            results.append([interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()])
        return results

    def _add_subgraph(self, inputs, outputs):
        operators, outputs = _in_order(outputs), [tensor for tensor in outputs if not tensor.is_step]
        used = [tensor for o in operators for tensor in (*o.inputs, *o.outputs, *o.intermediates) if tensor]
        tensors = {tensor: index for index, tensor in enumerate(dict.fromkeys([*(inputs or []), *used, *outputs]))}
        inputs = inputs if inputs is not None else [tensor for tensor in tensors if tensor.is_input]
        graph = schema.SubGraphT()
        graph.tensors = [self._tensor_record(tensor) for tensor in tensors]
        graph.inputs, graph.outputs = ([tensors[tensor] for tensor in ends] for ends in (inputs, outputs))
        graph.operators = [self._operator_record(operator, tensors) for operator in operators]
        self.record.subgraphs.append(graph)
        return inputs

    def _tensor_record(self, tensor):
        record = schema.TensorT()
        record.name, record.shape = tensor.name, list(tensor.value.shape)
        record.type = getattr(schema.TensorType, tensor.value.dtype.name.upper())
        if not tensor.is_input and not tensor.producer:
            record.buffer = len(self.record.buffers)
            self.record.buffers.append(schema.BufferT(data=np.frombuffer(tensor.value.tobytes(), np.uint8)))
        if tensor.scale is not None:
            scales = np.ravel(tensor.scale).tolist()
            record.quantization = schema.QuantizationParametersT(
                scale=scales, zeroPoint=[tensor.zero] * len(scales), quantizedDimension=tensor.axis
            )
        vars(record).update(tensor.fields)
        return record

    def _operator_record(self, operator, tensors):
        number = getattr(schema.BuiltinOperator, operator.kind, schema.BuiltinOperator.CUSTOM)
        custom = operator.kind if number == schema.BuiltinOperator.CUSTOM else None
        record = schema.OperatorT(opcodeIndex=len(self.record.operatorCodes))
        version = FIRST_VERSIONS.get(operator.kind, 1)
        self.record.operatorCodes.append(schema.OperatorCodeT(min(number, 127), custom, version, number))
        record.inputs, record.outputs, record.intermediates = (
            [tensors.get(tensor, -1) for tensor in group]
            for group in (operator.inputs, operator.outputs, operator.intermediates)
        )
        name = type(operator.options).__name__.removesuffix("T")
        if custom:
            record.customOptions = list(operator.options or b"")
        elif hasattr(schema.BuiltinOptions, name):
            record.builtinOptionsType, record.builtinOptions = getattr(schema.BuiltinOptions, name), operator.options
        elif operator.options:
            record.builtinOptions2Type, record.builtinOptions2 = getattr(schema.BuiltinOptions2, name), operator.options
        return record


def _in_order(outputs):
    ordered, pending = {}, [tensor.producer for tensor in reversed(outputs) if tensor.producer]
    while pending:
        missing = [t.producer for t in pending[-1].inputs if t and t.producer and t.producer not in ordered]
        if missing:
            pending += missing
        else:
            ordered[pending.pop()] = None
    return list(ordered)


def kinds_in(outputs):
    return {operator.kind for operator in _in_order(outputs if isinstance(outputs, list) else [outputs])}
