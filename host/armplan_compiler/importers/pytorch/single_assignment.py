"""Turns a graph's nodes, which run in order and may write in place, into operations that each define new tensors.

A write makes a new version of its tensor, NAME#1, NAME#2 and so on, and of each tensor that it is a view of. Other
views of those are taken again when they are next read.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ... import limits
from ..core.checks import require_intact
from ..core.operations import Body, Operation
from . import aliasing
from .call import COMPLEX, Record, Subgraph
from .schema import Json, Reference, TensorType, argument, arguments_in, flattened, member, name_of, tensor_type

WRITE_THROUGH_VIEW = "write through view"
REGIONS = {
    f"higher_order.{name}"
    for name in ("wrap_with_set_grad_enabled", "wrap_with_autocast", "tag_activation_checkpoint", "invoke_subgraph")
}
"""They run their subgraph once, on their tensor arguments, so they are expanded in place."""

_TARGET = re.compile(r"torch\.ops\.(?P<operator>[^.]+\.[^.]+)(\.[^.]+)?|_?(?P<function>.*)", re.DOTALL)


@dataclass(eq=False)
class Tensor:
    version: str
    type: TensorType | None
    source: Tensor | None = None
    """For a view, the tensor that it looks into."""

    view: Operation[Record] | None = None
    """For a view, the operation that makes this version from the source, which is its first argument."""

    is_stale: bool = False
    views: list[Tensor] = field(default_factory=list)
    """Its views that are not stale."""


class Names:
    """Subgraphs may repeat the names of the graph around them."""

    def __init__(self) -> None:
        self._uses: Counter[str] = Counter()
        self.types: dict[str, TensorType | None] = {}

    def new(self, wanted: str, tensor: TensorType | None) -> str:
        name, stem = wanted, wanted.partition("#")[0]
        while not name or name in self.types:
            self._uses[stem] += 1
            name = f"{stem}#{self._uses[stem]}"
        self.types[name] = tensor
        return name


class SingleAssignment:
    def __init__(self, names: Names, depth: int = 0) -> None:
        self.operations: list[Operation[Record]] = []
        self._names, self._depth = names, depth

    def new_tensor(self, name: str, tensor: TensorType | None) -> Tensor:
        return Tensor(self._names.new(name, tensor), tensor)

    def run(self, graph: Json, inputs: Sequence[Tensor]) -> list[Any]:
        """Adds a graph's operations. Returns its outputs, each a Tensor or a literal."""
        limits.require_nesting(self._depth)
        parameters, nodes = arguments_in(graph, "inputs"), member(graph, "nodes", list)
        require_intact(len(parameters) == len(inputs))
        limits.require_nodes(len(self.operations) + len(nodes))
        tensors = {x.name: tensor for x, tensor in zip(parameters, inputs, strict=True) if isinstance(x, Reference)}
        for node in nodes:
            results = arguments_in(node, "outputs")
            made = self._add(node, tensors, [_with_type(graph, x) for x in results])
            tensors |= {
                x.name: tensor for x, tensor in zip(results, made, strict=False) if isinstance(x, Reference) and tensor
            }
        return [_found(tensors, x) if isinstance(x, Reference) else x for x in arguments_in(graph, "outputs")]

    def current(self, tensor: Tensor) -> Reference:
        stale = []
        while tensor.is_stale and tensor.source:
            stale.append(tensor)
            tensor = tensor.source
        for view in reversed(stale):
            assert view.view
            first = next(iter(view.view.detail.arguments))
            arguments = {**view.view.detail.arguments, first: Reference(tensor.version, tensor.type)}
            view.version, view.is_stale = self._names.new(view.version, view.type), False
            outputs = [name and view.version for name in view.view.outputs]
            self.emit(view.view.kind, view.view.name, replace(view.view.detail, arguments=arguments), outputs)
            tensor.views.append(view)
            tensor = view
        return Reference(tensor.version, tensor.type)

    def emit(self, kind: str, name: str, record: Record, outputs: Sequence[str]) -> Operation[Record]:
        values = list(flattened(record.arguments.values()))
        bodies = [x.body for x in values if isinstance(x, Subgraph)]
        inputs = [x.name for x in values if isinstance(x, Reference)]
        limits.require_nodes(len(self.operations))
        self.operations.append(Operation(kind, name, inputs, outputs, record, subgraphs=lambda: bodies))
        return self.operations[-1]

    def _add(self, node: Any, tensors: dict[str, Tensor], results: list[Reference | None]) -> Sequence[Tensor | None]:
        kind, given = _kind(member(node, "target", str)), _arguments(node)
        if kind in REGIONS:
            return self._expand_region(list(flattened(given.values())), tensors)
        given = {key: _each(value, lambda x: _typed(x, tensors)) for key, value in given.items()}
        written = [tensors[x.name] for x in aliasing.written_by(kind, given, any(results))]
        given.pop("out", None)
        arguments = {key: _each(value, lambda x: self._read(x, tensors)) for key, value in given.items()}
        results = results if any(results) else [Reference(x.version, x.type) for x in written]
        made = [self.new_tensor(x.name, x.type) if x and "_unused_" not in x.name else None for x in results]
        outputs, record = (
            [x.version if x else "" for x in made],
            Record(arguments, [x.type if x else None for x in results]),
        )
        name = member(node, "name", str, "") or next(filter(None, outputs), kind)
        pure_kind = aliasing.without_write(kind)
        operation = self.emit(pure_kind + COMPLEX * _has_complex_tensors(record), name, record, outputs)
        for tensor, version in zip(written, outputs, strict=False):
            self._write(tensor, version, name)
        if not written and results and aliasing.is_view(pure_kind, given, record.types[0]):
            source = next(iter(given.values())).name
            for view in filter(None, made):
                view.source = tensors[source]
                view.view = replace(operation, outputs=[x * (x == view.version) for x in outputs])
                view.source.views.append(view)
            if pure_kind != kind and made[0]:  # An operator such as unsqueeze_ turns its argument into the view.
                tensors[source] = made[0]
        return written or made

    def _write(self, tensor: Tensor, version: str, node_name: str) -> None:
        chain = [(tensor, version)]
        while tensor.source and tensor.view:
            source, view = self.current(tensor.source), tensor.view
            body = Subgraph(Body([view], outputs=list(filter(None, view.outputs))), view.inputs[:1])
            arguments = {"x": source, "value": Reference(version, tensor.type), "view": body}
            tensor, version = tensor.source, self._names.new(source.name, source.type)
            self.emit(WRITE_THROUGH_VIEW, node_name, Record(arguments, [source.type]), [version])
            chain.append((tensor, version))
        pending = [tensor]
        while pending:
            outdated = pending.pop()
            pending += outdated.views
            outdated.is_stale, outdated.views = True, []
        for tensor, version in chain:
            tensor.version, tensor.is_stale = version, False
            if tensor.source:
                tensor.source.views = [tensor]

    def _expand_region(self, values: list[Any], tensors: dict[str, Tensor]) -> list[Tensor | None]:
        graphs = [value for value in values if isinstance(value, dict)]
        require_intact(len(graphs) == 1)
        self._depth += 1
        results = self.run(graphs[0], [_found(tensors, x) for x in values if isinstance(x, Reference)])
        self._depth -= 1
        return [result if isinstance(result, Tensor) else None for result in results]

    def _read(self, value: Any, tensors: dict[str, Tensor]) -> Any:
        if isinstance(value, Reference):
            return self.current(tensors[value.name])
        return self._subgraph(value) if isinstance(value, dict) else value

    def _subgraph(self, graph: Json) -> Subgraph:
        inner = SingleAssignment(self._names, self._depth + 1)
        inputs = [inner.new_tensor(name_of(x), type_in(graph, x)) for x in arguments_in(graph, "inputs")]
        parameters, results = [x.version for x in inputs], inner.run(graph, inputs)
        outputs = [inner.current(x).name if isinstance(x, Tensor) else "" for x in results]
        return Subgraph(Body(inner.operations, outputs=outputs), parameters)


def type_in(graph: Json, value: Any) -> TensorType | None:
    meta = member(member(graph, "tensor_values", dict), name_of(value), dict, None)
    return None if meta is None else tensor_type(meta)


def _with_type(graph: Json, result: Any) -> Reference | None:
    return replace(result, type=type_in(graph, result)) if isinstance(result, Reference) else None


def _has_complex_tensors(record: Record) -> bool:
    arguments = [x.type for x in flattened(record.arguments.values()) if isinstance(x, Reference)]
    return any(tensor and tensor.is_complex for tensor in (*arguments, *record.types))


def _kind(target: str) -> str:
    """An operator's overloads, such as add.Tensor and add.Scalar, are of one kind."""
    match = _TARGET.fullmatch(target)
    assert match
    return match["operator"] or match["function"]


def _arguments(node: Any) -> dict[str | int, Any]:
    """By name, or by position for Python's functions and higher-order operators."""
    has_names = not member(node, "target", str).startswith("torch.ops.higher_order") and ".ops." in node["target"]
    return {
        member(entry, "name", str) if has_names else index: argument(member(entry, "arg", dict))
        for index, entry in enumerate(member(node, "inputs", list))
    }


def _found(tensors: dict[str, Tensor], reference: Reference) -> Tensor:
    require_intact(reference.name in tensors, f"{reference.name!r} is read before it is defined")
    return tensors[reference.name]


def _typed(value: Any, tensors: dict[str, Tensor]) -> Any:
    return replace(value, type=_found(tensors, value).type) if isinstance(value, Reference) else value


def _each(value: Any, change: Callable[[Any], Any]) -> Any:
    return list(map(change, value)) if isinstance(value, list) else change(value)
