"""Builds tensors on demand, working back from the requested outputs with an explicit stack.

A refusal is a value, Blocked, that propagates to whatever reads it. So one walk finds every obstacle, and none is
reported that lies on a dead branch or that the outputs do not depend on.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from ... import limits
from ...errors import InternalError, LimitError, ModelError
from ...ir.graph import Node, named
from ...ir.lengths import is_measured
from .operations import Body, Operation
from .values import DEAD, Blocked, Dead, Obstacle, Results, Value

Task: TypeAlias = "tuple[Scope, Operation[Any]]"
Made = TypeVar("Made")


@dataclass(frozen=True)
class Operator:
    """An entry in a format's registry. `OperatorRegistry.add` explains the fields."""

    run: Callable[[Operation[Any], Scope], Results]
    lazy: bool
    shape_from_data: bool
    note: str


class _NotBuilt(Exception):
    def __init__(self, tasks: list[Task]) -> None:
        self.tasks = tasks


class _DeadOrBlocked(Exception):
    def __init__(self, values: list[Value]) -> None:
        self.values = values


class PastLimit(Exception):
    """A LimitError together with the innermost node that reached the limit."""


class Scope:
    """The values of one body's tensors."""

    def __init__(
        self,
        label: str,
        body: Body,
        operators: Mapping[str, Operator],
        given: Mapping[str, Value | str],
        outer: Scope | None = None,
    ) -> None:
        self.notices: dict[str, None] = outer.notices if outer else {}
        self.body = body
        self._label = label
        self._operators = operators
        self._outer = outer
        self._depth: int = outer._depth + 1 if outer else 0
        self._given = given
        self._values = {name: value for name, value in given.items() if not isinstance(value, str)}
        self._inner: dict[Hashable, Scope] = {}
        self._remembered: dict[Hashable, Any] = {}
        self._waiting: set[Operation[Any]] = set()
        self._finished: set[Operation[Any]] = set()

    def build(self, name: str) -> Value:
        """Builds a tensor and everything that it depends on.

        Tensors of an outer scope are handed back to that scope's stack, so Python's call stack grows only with the
        nesting of subgraphs.
        """
        found = self._find(name)
        stack = [found] if isinstance(found, tuple) else []
        while stack:
            scope, operation = stack[-1]
            if scope._depth < self._depth:
                for _, abandoned in stack:
                    self._waiting.discard(abandoned)
                raise _NotBuilt([task for task in reversed(stack) if task[0]._depth < self._depth])
            try:
                scope._finish(operation)
                stack.pop()
            except _NotBuilt as missing:
                stack += reversed(missing.tasks)
        return self.values([name])[0]

    def values(self, names: Sequence[str]) -> list[Value]:
        found = [self._find(name) for name in names]
        if tasks := [task for task in found if isinstance(task, tuple)]:
            raise _NotBuilt(tasks)
        return [value for value in found if not isinstance(value, tuple)]

    def nodes(self, names: Sequence[str]) -> list[Node]:
        values = self.values(names)
        nodes = [value for value in values if isinstance(value, Node)]
        if len(nodes) < len(values):
            raise _DeadOrBlocked(values)
        return nodes

    def producer(self, name: str) -> Operation[Any] | None:
        """Returns None for a tensor whose value is given, as at a cut."""
        return None if name in self._given else self.body.producers.get(name)

    def inner(self, key: Hashable, body: Body, arguments: Mapping[str, Value | str]) -> Scope:
        limits.require_nesting(self._depth + 1)
        if key not in self._inner:
            # A TensorFlow 1 loop lies in the graph around it, and must still see what the user cut or pinned there.
            inherited = {name: name for name in self._given} if body is self.body else {}
            self._inner[key] = Scope(self._label, body, self._operators, {**inherited, **arguments}, self)
        return self._inner[key]

    def once(self, key: Hashable, make: Callable[[], Made]) -> Made:
        """For work that several operations share, or that a lazy lowering must not repeat when it is called again."""
        if key not in self._remembered:
            self._remembered[key] = make()
        made: Made = self._remembered[key]
        return made

    def _find(self, name: str) -> Value | Task:
        if name in self._values:
            return self._values[name]
        if self._outer and isinstance(outer_name := self._given.get(name), str):
            return self._outer._find(outer_name)
        if operation := self.body.producers.get(name):
            if name in self.body.duplicate_outputs:
                return Blocked(Obstacle("tensor", name, "the file defines it twice; export the model again"))
            if operation in self._waiting:
                return Blocked(Obstacle(operation.kind, operation.name, "it is part of a cycle in the graph"))
            return self, operation
        if name in self.body.constants:
            self._values[name] = _decode(name, self.body, self._label)
            return self._values[name]
        if self._outer:
            return self._outer._find(name)
        return Blocked(Obstacle("tensor", name, "it is read, but the file does not define it"))

    def _finish(self, operation: Operation[Any]) -> None:
        if operation in self._finished:
            return
        self._waiting.add(operation)
        try:
            outcome = self._import(operation)
            limits.spend(operations=1)
        except LimitError as error:
            raise PastLimit(f"{operation.kind} {operation.name!r}: {error}") from None
        self._waiting.remove(operation)
        self._finished.add(operation)
        for index, name in enumerate(operation.outputs):
            value = outcome if not isinstance(outcome, list) else outcome[index] if index < len(outcome) else None
            if value is None:
                value = self._blocked(operation, f"its output {index} is not supported")
            self._values.setdefault(name, value)

    def _import(self, operation: Operation[Any]) -> list[Value | None] | Dead | Blocked:
        operator = self._operators.get(operation.kind)
        if DEAD in self.values(operation.controls):
            return DEAD
        inputs = [] if operator and operator.lazy else self.values([name for name in operation.inputs if name])
        if DEAD in inputs:
            return DEAD
        if operator is None:
            return self._blocked(operation, Obstacle.UNSUPPORTED, inputs)
        if operator.shape_from_data and not all(isinstance(x, Node) and x.is_known for x in inputs):
            return self._blocked(operation, "the shape of its output depends on the input data", inputs)
        if any(isinstance(value, Blocked) for value in inputs):
            return self._blocked(operation, None, inputs)
        return self._call(operation, operator)

    def _call(self, operation: Operation[Any], operator: Operator) -> list[Value | None] | Dead | Blocked:
        try:
            with named(operation.name):
                results = operator.run(operation, self)
        except _DeadOrBlocked as unusable:
            return DEAD if DEAD in unusable.values else self._blocked(operation, None, unusable.values)
        except (_NotBuilt, LimitError, PastLimit, InternalError):
            raise
        except ModelError as error:
            return self._blocked(operation, self._with_length_advice(operation, str(error)))
        except MemoryError as error:
            return self._blocked(operation, _no_memory(error))
        except Exception as error:
            raise InternalError(f"importing {operation.kind} {operation.name!r} of {self._label}", error) from error
        return [results] if isinstance(results, Node) else list(results)

    def _with_length_advice(self, operation: Operation[Any], reason: str) -> str:
        inputs = [self._find(name) for name in operation.inputs if name]
        lengths = {length for x in inputs if isinstance(x, Node) for length in x.lengths}
        if lengths and all(map(is_measured, lengths)):
            names = " and ".join(sorted(repr(length.name) for length in lengths))
            cause = ". ".join(sentence for sentence in reason.split(". ") if "--dim" not in sentence) or reason
            return f"{cause}. Here the data decides the length of {names}, so no option can fix it"
        if not lengths or "--dim" in reason:
            return reason
        ranges = sorted(f"{length.name} is {length.low}..{length.high}" for length in lengths)
        return f"{reason}. Here {' and '.join(ranges)}; if that is the cause, fix or narrow it with --dim"

    def _blocked(self, operation: Operation[Any], reason: str | None, read: Sequence[Value] = ()) -> Blocked:
        """Only the main graph's tensors can be named in a cut."""
        inputs = {} if self._outer else {name: self._values.get(name) for name in operation.inputs}
        operands = [self._find(name) for name in operation.inputs if name]
        is_source = reason is not None or not any(isinstance(value, Blocked) for value in operands)
        return Blocked(
            None if reason is None else Obstacle(operation.kind, operation.name, reason),
            causes=[value for value in read if isinstance(value, Blocked)],
            imported_inputs={name: value for name, value in inputs.items() if isinstance(value, Node)},
            outputs=() if self._outer else operation.outputs,
            operands=[value for value in operands if is_source and isinstance(value, Node)],
        )


def _no_memory(error: MemoryError) -> str:
    return f"this machine ran out of memory ({str(error) or 'in Python'}). {limits.SMALLER}"


def _decode(name: str, body: Body, label: str) -> Node | Blocked:
    try:
        if name not in body.decoded:
            with named(name):
                body.decoded[name] = body.constants[name]()
        return body.decoded[name]
    except LimitError as error:
        raise PastLimit(f"constant {name!r}: {error}") from None
    except ModelError as error:
        return Blocked(Obstacle("constant", name, str(error)))
    except MemoryError as error:
        return Blocked(Obstacle("constant", name, _no_memory(error)))
    except Exception as error:
        raise InternalError(f"decoding the constant {name!r} of {label}", error) from error
