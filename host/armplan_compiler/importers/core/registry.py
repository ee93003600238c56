"""A format's operator registry, and the Call that each of its lowerings receives.

    @OPERATORS.add("Relu")
    def relu(call: OnnxCall) -> Node:
        return build.clip(call.input(0), 0)

A lowering checks what it reads from the file, with the Call's accessors and checks.py. It refuses a node by raising
ModelError. Any other exception is reported as a bug in armplan.

A lowering is called only once its inputs are known to be live and importable, unless it is `lazy`. A lazy one is
interrupted whenever it asks for a tensor that is not built yet, and is later called again from the start.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, TypeVar

from ...ir.builder import known, known_scalar, known_sizes
from ...ir.graph import Array, Node, Sizes, require
from ...ir.sizes import varies
from .checks import in_pairs
from .operations import Body, Detail, Operation
from .values import Results
from .walker import Operator, Scope


class Call(Generic[Detail]):
    """One operation that is being imported. Each format has a subclass that reads its attributes."""

    def __init__(self, operation: Operation[Detail], scope: Scope) -> None:
        self.operation = operation
        self.kind, self.detail = operation.kind, operation.detail
        self._scope = scope
        self._bodies_run = 0

    def has(self, index: int) -> bool:
        return index < len(self.operation.inputs) and bool(self.operation.inputs[index])

    def input(self, index: int) -> Node:
        return self.raw_input(index)

    def optional(self, index: int) -> Node | None:
        return self.input(index) if self.has(index) else None

    @property
    def inputs(self) -> list[Node]:
        """All the inputs, of which there must be at least one."""
        return [self.input(index) for index in range(max(len(self.operation.inputs), 1))]

    def exact_inputs(self, count: int) -> list[Node]:
        given = len(self.operation.inputs)
        require(given == count, f"it takes {count} input{'s' * (count != 1)}, not {given}")
        return self.inputs

    def raw_input(self, index: int) -> Node:
        """The input as the file has it, without any conversion or check that a format adds in `input`."""
        require(self.has(index), f"its input {index} is missing")
        return self._scope.nodes([self.operation.inputs[index]])[0]

    def constant(self, index: int, what: str) -> Array:
        return known(self.raw_input(index), what)

    def scalar(self, index: int, what: str) -> Any:
        return known_scalar(self.raw_input(index), what)

    def integer(self, index: int, what: str) -> int:
        node = self.raw_input(index)
        return (
            node.op.values[0]
            if isinstance(node.op, Sizes) and node.size == 1
            else _whole(self.scalar(index, what), what)
        )

    def integers(self, index: int, what: str) -> list[int]:
        """Any of them may be a symbolic size."""
        return [value if varies(value) else _whole(value, what) for value in known_sizes(self.raw_input(index), what)]

    def pairs(self, index: int, what: str) -> list[list[int]]:
        return in_pairs(self.integers(index, what), what)

    def producer(self, tensor: str) -> Operation[Detail] | None:
        """Lets a lazy lowering match a pattern of several operations.

        A tensor that the user cut or pinned has no producer.
        """
        return self._scope.producer(tensor)

    def run(self, body: Body, arguments: Mapping[str, Node | str]) -> list[Node]:
        """Builds the outputs of a branch, function or loop body, which can also read the tensors of outer scopes.

        An argument that is given as the name of an outer tensor is built only if the body needs it.
        """
        self._bodies_run += 1
        scope = self._scope.inner((self.operation, self._bodies_run), body, arguments)
        for name in body.outputs:
            scope.build(name)
        return scope.nodes(body.outputs)

    def try_run(
        self, body: Body, arguments: Mapping[str, Node | str], outputs: Sequence[str] | None = None
    ) -> list[Node] | None:
        """As `run`, but gives None if the body cannot be built from these arguments.

        Nothing of it is remembered, so the arguments may be new each time that the lowering is called again.
        """
        scope = self._scope.inner(object(), body, arguments)
        values = [scope.build(name) for name in (body.outputs if outputs is None else outputs)]
        nodes = [value for value in values if isinstance(value, Node)]
        return nodes if len(nodes) == len(values) else None

    def notice(self, text: str) -> None:
        """Tells the user of a choice made for them."""
        self._scope.notices[text] = None

    def lower(self, function: Callable[[Any], Results]) -> Results:
        """Calls a lowering. A format overrides this to add what all its lowerings need before or after."""
        return function(self)


def _whole(value: float, what: str) -> int:
    require(math.isfinite(value) and -(2**63) <= value < 2**63, f"its {what} cannot be {value}")
    return int(value)


CallType = TypeVar("CallType", bound=Call[Any])
Function = TypeVar("Function", bound=Callable[..., Results])


class OperatorRegistry(Generic[CallType]):
    def __init__(self, format_name: str, call_type: type[CallType]) -> None:
        self.format_name = format_name
        self.call_type = call_type
        self.table: dict[str, Operator] = {}

    def add(
        self, *kinds: str, lazy: bool = False, shape_from_data: bool = False, note: str = ""
    ) -> Callable[[Function], Function]:
        """Registers a function for these operators.

        With `shape_from_data` the output's shape depends on the inputs' values, so only constants and lengths can be
        taken.
        The `note` states limits, for docs/operators.md.
        """

        def register(function: Function) -> Function:
            def run(operation: Operation[Any], scope: Scope) -> Results:
                return self.call_type(operation, scope).lower(function)

            for kind in kinds:
                assert kind not in self.table, f"{kind} is defined twice"
                self.table[kind] = Operator(run, lazy, shape_from_data, note)
            return function

        return register
