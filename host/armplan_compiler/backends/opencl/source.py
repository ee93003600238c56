"""Writes the part of a program that belongs to one layer: its constants, its operands and its epilogue."""

import math
from collections.abc import Sequence
from dataclasses import replace

from ...ir.graph import Array, Node
from ...schedule.copy import Copy
from ...schedule.kernel import CallSite, Strides
from .expressions import expression
from .fused_op import FusedOp
from .launch import Grid, Launch
from .operands import Operand
from .values import number, stored_type, vector, vector_type


class Source:
    """`head` is the node that the kernel is for. Its inputs come first, followed by any that the epilogue reads."""

    def __init__(self, site: CallSite) -> None:
        self._fused = FusedOp.of(site.node)
        self.head = self._fused.head
        self.output = _operand("output", site.node, site.output)
        self.inputs = [
            _operand(f"input{index or ''}", node, strides)
            for index, (node, strides) in enumerate(zip(self._fused.sources, site.inputs, strict=True))
        ]
        self._macros: dict[str, str] = {}
        self._constants: dict[str, Array] = {}
        self._functions: list[str] = []

    @property
    def pixels(self) -> int:
        return math.prod(self.output.shape[:-1])

    @property
    def vectors(self) -> int:
        return vectors_in(self.output.shape[-1])

    def define(self, **macros: object) -> None:
        """Defines macros. A string is taken as C source, and any other value as a number."""
        self._macros |= {name: value if isinstance(value, str) else number(value) for name, value in macros.items()}

    def define_with(self, name: str, parameters: str, body: str) -> None:
        self._macros[f"{name}({parameters})"] = f"({body})"

    def constant(self, name: str, array: Array) -> str:
        name += f"{len(self._constants)}" * (name in self._constants)
        self._constants[name] = array
        return name

    def function(self, signature: str, statements: Sequence[str]) -> None:
        self._functions.append(f"static inline {signature} {{\n" + "".join(f"    {one};\n" for one in statements) + "}")

    def flatten(self) -> None:
        """Flattens dense elementwise operands to one axis, so that tensors with few channels still fill vectors."""
        size, operands = math.prod(self.output.shape), [self.output, *self.inputs]
        if all(operand.is_dense and math.prod(operand.shape) in (1, size) for operand in operands):
            self.output, *self.inputs = (replace(x, shape=(math.prod(x.shape),), pixel_stride=size) for x in operands)

    def launch(self, grid: Grid, *files: str) -> Launch:
        first, output = self.inputs[0], self.output
        self.define(
            OUTPUT_PIXELS=self.pixels,
            CHANNELS=output.shape[-1],
            INTEGER=first.dtype.kind != "f",
            INPUT=stored_type(first.dtype),
            INPUT4=vector_type(first.dtype),
            OUTPUT4=vector_type(output.dtype),
            load_input=f"load_{stored_type(first.dtype)}",
            store_output=f"store_{stored_type(output.dtype)}",
            **{f"{operand.name.upper()}_STRIDE": operand.pixel_stride for operand in self.inputs},
        )
        self._add_epilogue()
        macros = [f"#define {name} {value}" for name, value in self._macros.items()]
        text = "\n".join([*macros, *self._declarations(), *self._functions]) + "\n"
        return Launch(files, text, list(self._constants.values()), grid)

    def _add_epilogue(self) -> None:
        """Defines finish(), which applies the fused elementwise operators to the kernel's result and stores it."""
        nodes = self._fused.nodes
        given, steps = (self.head.inputs[0], nodes) if _is_arithmetic(self.head) else (self.head, nodes[1:])
        variables, statements = {given: "v0"}, []

        def assign(node: Node, value: str | None) -> None:
            variables[node] = f"v{len(variables)}"
            statements.append(f"{vector_type(node.dtype)} {variables[node]} = {value}")

        operands = dict(zip(self._fused.sources, self.inputs, strict=True))
        for step in steps:
            for source in step.inputs:
                if source not in variables:
                    assign(source, self.read(source, operands[source]))
            assign(step, expression(step, [variables[source] for source in step.inputs], self.constant))
        address = self.output.broadcast_to(self.output.shape).address()
        statements.append(f"store_output(v{len(variables) - 1}, {address}, count)")
        parameters = f"const operands *at, {vector_type(given.dtype)} v0, int pixel, int channel, int count"
        self.function(f"void finish({parameters})", statements)

    def read(self, node: Node, operand: Operand) -> str:
        """The C expression for an input's value at the position of the current output vector."""
        if node.data is not None and node.size == 1:
            return vector(node.data.item(), node.dtype)
        return operand.broadcast_to(self.output.shape).load()

    def _declarations(self) -> list[str]:
        """Each operand arrives as a buffer and an offset in it, so that layers of one shape share a program."""
        dtypes = {x.name: x.dtype for x in (self.output, *self.inputs)} | {
            name: array.dtype for name, array in self._constants.items()
        }
        spaces = {name: "global" if name == self.output.name else "global const" for name in dtypes}
        pointers = {name: f"{spaces[name]} {stored_type(dtype)} *" for name, dtype in dtypes.items()}
        parameters = (f"{space} uchar *restrict {name}_buffer, uint {name}_start" for name, space in spaces.items())
        starts = (f"({pointer})({name}_buffer + {name}_start)" for name, pointer in pointers.items())
        return [
            "typedef struct {",
            *(f"    {pointer}{name};" for name, pointer in pointers.items()),
            "} operands;",
            f"#define PARAMETERS {', '.join(parameters)}",
            f"#define OPERANDS {{{', '.join(starts)}}}",
        ]


def _is_arithmetic(node: Node) -> bool:
    return node.op.elementwise and not isinstance(node.op, Copy)


def vectors_in(channels: int) -> int:
    return -(-channels // 4)


def _operand(name: str, node: Node, strides: Strides) -> Operand:
    return Operand(name, node.shape or (1,), node.dtype, strides.pixel // node.dtype.itemsize)
