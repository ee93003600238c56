"""Rewrites subgraphs so that each write to a variable makes a new tensor, and each read names the latest one.

    READ_VARIABLE(h) -> a;  ASSIGN_VARIABLE(h, b);  READ_VARIABLE(h) -> c      =>      a = v;  v#1 = b;  c = v#1

LiteRT runs operators in the file's order, which is the order taken here. There are two kinds of variable: those that a
VAR_HANDLE names, and tensors marked `is_variable`, which a recurrent layer updates in place. A subgraph takes the
variables that it uses by name, and gives those that it writes after its own outputs.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ... import limits
from ...errors import ModelError
from ...ir.graph import INT8, Node, constant, require
from ..core.checks import item_at, text
from ..core.operations import Body, Operation
from ..core.source import Variable
from .call import Callee, Record, Subgraph, builtin_options
from .tensors import Tensor

CALLED_SUBGRAPHS = {
    "IF": ("If", "ThenSubgraphIndex", "ElseSubgraphIndex"),
    "WHILE": ("While", "CondSubgraphIndex", "BodySubgraphIndex"),
    "STABLEHLO_COMPOSITE": ("StableHLOComposite", "DecompositionSubgraphIndex"),
    "CALL_ONCE": ("CallOnce", "InitSubgraphIndex"),
}
"""For each operator that runs subgraphs: its options, and the fields that name them."""

UNSUPPORTED_CALLERS = ("CALL", "STABLEHLO_CASE", "STABLEHLO_WHILE")


def with_variables(subgraphs: Sequence[Subgraph], index: int) -> tuple[Body, dict[str, Variable]]:
    """The body of the subgraph that a run starts with, and its variables."""
    model = _Model(subgraphs)
    main = _Rewriter(model, index, {}, depth=0)
    operations, constants, variables = list(main.operations), dict(subgraphs[index].body.constants), {}
    initial: dict[str, str] = {}
    for operation, callee in model.initializers.values():
        outputs = {name: model.unique(f"{name}#initial") for name in callee.written}
        record = replace(operation.detail, callees=[callee], variables=initial.copy(), written=callee.written)
        operations.append(replace(operation, inputs=[], outputs=list(outputs.values()), detail=record))
        initial |= outputs
    ports = {*subgraphs[index].inputs, *subgraphs[index].body.outputs}
    for name, default in model.defaults.items():
        title = name if (title := model.titles[name]) in ports or title in variables else title
        constants[unset := model.unique(f"{name}#initial")] = default
        variables[title] = Variable(initial.get(name, unset), name, main.latest.get(name, name))
    if variables and model.unsupported_caller:
        raise ModelError(
            f"the model has variables, and {model.unsupported_caller}, which is not supported and may write to them. "
            "Export it without that operator."
        )
    return Body(operations, constants, subgraphs[index].body.outputs), variables


@dataclass
class _Model:
    subgraphs: Sequence[Subgraph]
    defaults: dict[str, Callable[[], Node]] = field(default_factory=dict)
    """Every variable, with its value where no CALL_ONCE gives one."""

    titles: dict[str, str] = field(default_factory=dict)
    """The file's own name for each variable, which the tensor of its handle usually has too."""

    initializers: dict[int, tuple[Operation[Record], Callee]] = field(default_factory=dict)
    accessed: set[str] = field(default_factory=set)
    unsupported_caller: str | None = None

    def __post_init__(self) -> None:
        self._taken = {tensor.name for subgraph in self.subgraphs for tensor in subgraph.tensors}
        self._names: dict[Hashable, str] = {}
        self._callees: dict[Hashable, Callee] = {}

    def unique(self, name: str) -> str:
        if name in self._taken:
            return self.unique(f"{name}#{len(self._taken)}")
        self._taken.add(name)
        return name

    def variable(self, key: Hashable, name: str, default: Callable[[], Node]) -> str:
        if key not in self._names:
            self._names[key] = self.unique(name)
            self.defaults[self._names[key]], self.titles[self._names[key]] = default, name
        return self._names[key]

    def callee(self, index: int, handles: Sequence[str | None], depth: int) -> Callee:
        """A subgraph is rewritten once for each set of variables that its arguments stand for."""
        if (key := (index, *handles)) not in self._callees:
            limits.require_nesting(depth)
            subgraph = item_at(self.subgraphs, index, "subgraph")
            given = {name: handle for name, handle in zip(subgraph.inputs, handles, strict=False) if handle}
            inner = _Rewriter(self, index, given, depth)
            outputs = [name for name in subgraph.body.outputs if name not in inner.handles]
            body = replace(subgraph.body, operations=inner.operations, outputs=[*outputs, *inner.latest.values()])
            inputs = [name for name in subgraph.inputs if name not in given]
            returned = [inner.handles.get(name) for name in subgraph.body.outputs]
            self._callees[key] = Callee(body, inputs, list(inner.latest), returned)
        return self._callees[key]


class _Rewriter:
    def __init__(self, model: _Model, index: int, handles: Mapping[str, str], depth: int) -> None:
        self._model, self._index, self._depth = model, index, depth
        self._subgraph = subgraph = model.subgraphs[index]
        self.handles = dict(handles)
        """The variable that each resource tensor stands for."""

        self.latest: dict[str, str] = {}
        """For each variable that has been written, the tensor that holds its value now."""

        self.operations: list[Operation[Record]] = []
        limits.spend(folding_steps=limits.STEPS_PER_OPERATOR * len(subgraph.body.operations))
        for operation in subgraph.body.operations:
            self._add(operation)
        for tensor in subgraph.tensors:
            if tensor.name in subgraph.body.outputs and (variable := self._variable_in(tensor)):
                record = Record(None, [tensor], [tensor])
                self.operations.append(
                    Operation("READ_VARIABLE", tensor.name, [self._read(variable)], [tensor.name], record)
                )

    def _add(self, operation: Operation[Record]) -> None:
        record = operation.detail
        match operation.kind:
            case "VAR_HANDLE":
                self._name_handle(operation)
            case "READ_VARIABLE":
                operation = replace(operation, inputs=[self._read(self._handle(operation))])
            case "ASSIGN_VARIABLE":
                variable, values = self._handle(operation), self._operands(operation)[1:]
                record = replace(record, inputs=record.inputs[1:], outputs=[])
                operation = Operation(operation.kind, variable, values, [self._write(variable)], record)
            case "CALL_ONCE":
                self._add_initializer(operation)
                return
            case kind if kind in CALLED_SUBGRAPHS:
                operation = self._with_callees(operation)
            case _:
                operation = self._with_updates(operation)
        self.operations.append(operation)

    def _read(self, variable: str) -> str:
        self._model.accessed.add(variable)
        return self.latest.get(variable, variable)

    def _write(self, variable: str) -> str:
        self._model.accessed.add(variable)
        self.latest[variable] = self._model.unique(variable)
        return self.latest[variable]

    def _name_handle(self, operation: Operation[Record]) -> None:
        options = builtin_options(operation.detail.operator, "VarHandle")
        key = text(options.Container() or b""), text(options.SharedName() or b"")
        name = "/".join(filter(None, key)) or "variable"
        self.handles |= dict.fromkeys(operation.outputs, self._model.variable(key, name, _unassigned))

    def _handle(self, operation: Operation[Record]) -> str:
        require(
            operation.inputs and operation.inputs[0] in self.handles,
            f"{operation.kind} {operation.name!r} uses a variable that no VAR_HANDLE names, or that the data chooses. "
            "Export the model again with a recent converter.",
        )
        return self.handles[operation.inputs[0]]

    def _variable_in(self, tensor: Tensor | None) -> str | None:
        """A variable tensor that is also an input takes the caller's value, like any input."""
        if not (tensor and tensor.is_variable) or tensor.name in self._subgraph.inputs:
            return None
        return self._model.variable((self._index, tensor.name), tensor.name, functools.partial(_zero, tensor))

    def _operands(self, operation: Operation[Record]) -> list[str]:
        variables = map(self._variable_in, operation.detail.inputs)
        return [self._read(x) if x else name for x, name in zip(variables, operation.inputs, strict=True)]

    def _results(self, operation: Operation[Record]) -> list[str]:
        variables = map(self._variable_in, operation.detail.outputs)
        return [self._write(x) if x else name for x, name in zip(variables, operation.outputs, strict=True)]

    def _with_updates(self, operation: Operation[Record]) -> Operation[Record]:
        """An operator may write to any variable that it is given, so one that is not supported blocks that too."""
        if operation.kind in UNSUPPORTED_CALLERS:
            self._model.unsupported_caller = operation.kind
        record, inputs = operation.detail, self._operands(operation)
        given = [self._variable_in(x) or self.handles.get(x.name) if x else None for x in record.inputs]
        updates = {index: self._write(variable) for index, variable in enumerate(given) if variable}
        outputs = [*self._results(operation), *updates.values()]
        return replace(operation, inputs=inputs, outputs=outputs, detail=replace(record, updated_inputs=list(updates)))

    def _called(self, operation: Operation[Record]) -> list[int]:
        table, *fields = CALLED_SUBGRAPHS[operation.kind]
        options = builtin_options(operation.detail.operator, table)
        return [getattr(options, name)() for name in fields]

    def _add_initializer(self, operation: Operation[Record]) -> None:
        (index,) = self._called(operation)
        if index not in self._model.initializers:
            earlier = set(self._model.accessed)
            callee = self._model.callee(index, [], self._depth + 1)
            require(
                earlier.isdisjoint(callee.written),
                "CALL_ONCE sets a variable that an earlier operator has used. Export the model again.",
            )
            self._model.initializers[index] = operation, callee

    def _with_callees(self, operation: Operation[Record]) -> Operation[Record]:
        """Handles are known when compiling, so they leave the operator's inputs and outputs."""
        record, operands = operation.detail, self._operands(operation)
        handles = [self.handles.get(name) for name in operands]
        arguments = handles[1:] if operation.kind == "IF" else handles
        callees = [self._model.callee(index, arguments, self._depth + 1) for index in self._called(operation)]
        given_back = [callee.handles for callee in callees]
        if operation.kind == "WHILE":
            given_back[0] = arguments
        if any(map(any, given_back)):
            require(
                all(list(other) == list(given_back[0]) for other in given_back),
                f"{operation.kind} {operation.name!r} chooses between variables. Export the model without that.",
            )
            self.handles |= {name: x for name, x in zip(operation.outputs, given_back[0], strict=False) if x}
        variables, written = dict(self.latest), list(dict.fromkeys(x for callee in callees for x in callee.written))
        updates = list(map(self._write, written))
        results = [name for name in self._results(operation) if name not in self.handles]
        record = Record(
            record.operator,
            [tensor for tensor, handle in zip(record.inputs, handles, strict=True) if not handle],
            [tensor for tensor in record.outputs if tensor.name not in self.handles],
            callees=callees,
            variables=variables,
            written=written,
        )
        inputs = [name for name in operands if name not in self.handles]
        return replace(operation, inputs=inputs, outputs=[*results, *updates], detail=record)


def _unassigned() -> Node:
    raise ModelError("the variable is read before anything is assigned to it; export the model with its initial values")


def _zero(tensor: Tensor) -> Node:
    """As LiteRT resets a variable tensor: only int8 starts at its zero point."""
    require(tensor.dtype.kind in "biuf", "it does not hold plain numbers")
    limits.require_tensor(tensor.shape, tensor.dtype.itemsize)
    zero = tensor.quantization.zero_point if tensor.quantization and tensor.dtype == INT8 else 0
    require(-128 <= zero <= 127, f"its zero point cannot be {zero}")
    return constant(np.full(tensor.shape, zero, tensor.dtype))
