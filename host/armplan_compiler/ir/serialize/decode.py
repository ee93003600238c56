"""Turns the plain values of a file back into a graph. Each is checked before it is used."""

import functools
import math
import operator
import types
from collections.abc import Callable, Collection, Sequence
from dataclasses import MISSING, fields, replace
from typing import Any, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np

from ... import limits
from ...errors import LimitError, ModelError
from ..graph import Array, Graph, Input, Node, State, apply, named, placeholder, require
from ..sizes import Length, SymbolicSize, capacity, least, maximum, minimum, varies
from ..stored_names import OPERATORS, RECORDS, STORED_CLASSES
from .container import StoredModel, StoredNode, dtype_named
from .narrow_arrays import MOST_REPEATS, StoredIntegers, unpack_nibbles
from .validate import require_valid_graph, require_valid_model, require_valid_operator, within_bounds

Item = TypeVar("Item")

INT32_MAX = 2**31 - 1
MOST_FACTORS, MOST_OPERATIONS = 8, 12
"""In one term, and in one size. The time to find a size's bounds doubles with each."""

_SIZE_FUNCTIONS: dict[str, Callable[[int, int], int]] = {"min": minimum, "max": maximum, "floor_div": operator.floordiv}


def decode(model: StoredModel) -> Graph:
    interface = _typed(model.interface, dict)
    decoder = _Decoder(model.arrays, _lengths(interface.get("lengths", [])))
    for stored in model.nodes:
        try:
            decoder.nodes.append(decoder.node(stored))
        except LimitError:
            raise
        except ModelError as error:
            raise ModelError(f"{stored.operator!r:.80} node {stored.name!r:.80}: {error}") from None
    graph = decoder.graph({key: value for key, value in interface.items() if key != "lengths"})
    require_valid_model(graph)
    return graph


class _Decoder:
    def __init__(self, arrays: Sequence[Array], lengths: dict[int, Length]) -> None:
        self.nodes: list[Node] = []
        self._unused_arrays, self._lengths = dict(enumerate(arrays)), lengths
        self._arrays, self._repeats = arrays, [0] * len(arrays)

    def node(self, stored: StoredNode) -> Node:
        require(stored.operator in OPERATORS, "there is no such operator")
        require(len(stored.inputs) in OPERATORS[stored.operator].inputs, f"it cannot take {len(stored.inputs)} inputs")
        op, inputs = self._record(stored.operator, stored.attributes), list(map(self._node_at, stored.inputs))
        require_valid_operator(op, inputs)
        limits.spend(operations=1)
        if isinstance(op, Input):
            return placeholder(stored.name, op.shape, op.dtype)
        if not inputs:
            shape, dtype = op.infer()
            return Node(op, (), shape, dtype, stored.name)
        with named(stored.name):
            return apply(op, *inputs)

    def graph(self, interface: Any, depth: int = 0) -> Graph:
        _with_keys(interface, ("inputs", "outputs", "quantization", "preprocessing"), ("state", "measured", "metadata"))

        def by_name(key: str, decoded: Callable[[Any], Item]) -> dict[str, Item]:
            return {_text(name): decoded(item) for name, item in _typed(interface.get(key, {}), dict).items()}

        measured = [_with_keys(item, ("length", "count")) for item in _typed(interface.get("measured", []), list)]
        image_options = interface["preprocessing"]
        graph = Graph(
            by_name("inputs", self._node_at),
            by_name("outputs", self._node_at),
            by_name("quantization", lambda item: self._record("Quantization", item, depth)),
            None if image_options is None else self._record("Preprocessing", image_options, depth),
            by_name("state", lambda item: self._state(item, depth)),
            {self._length(item["length"]): self._node_at(item["count"]) for item in measured},
            metadata=self._record("Metadata", interface.get("metadata", {}), depth),
        )
        limits.spend(folding_steps=1000 * len(graph.nodes))  # Bodies may share nodes, which each walks again.
        require_valid_graph(graph)
        return replace(graph, measured={length: within_bounds(x, length) for length, x in graph.measured.items()})

    def _node_at(self, place: Any) -> Node:
        require(0 <= _int32(place) < len(self.nodes), f"it refers to node {place}, which does not come before it")
        return self.nodes[int(place)]

    def _state(self, item: Any, depth: int) -> State:
        initial = self._value(_with_keys(item, ("value", "next", "initial"))["initial"], depth)
        return State(self._node_at(item["value"]), self._node_at(item["next"]), _typed(initial, np.ndarray | None))

    def _length(self, item: Any) -> Length:
        number = _typed(_with_keys(item, ("length",))["length"], int)
        require(number in self._lengths, f"there is no length {number}")
        return self._lengths[number]

    def _record(self, class_name: str, items: Any, depth: int = 0) -> Any:
        stored = STORED_CLASSES[class_name]
        kinds, required = _field_types(stored.python_class), _required_fields(class_name)
        items = _with_keys(items, required, stored.attributes)
        values = {stored.attributes[name]: self._value(item, depth) for name, item in items.items()}
        if isinstance(values.get("weights"), StoredIntegers):
            values["weights"] = values["weights"].dequantized(values.get("weight_scales"))
        for name, item in items.items():
            attribute = stored.attributes[name]
            require(_is_of_type(values[attribute], kinds[attribute]), f"{class_name}.{name} cannot be {item!r:.80}")
        return stored.python_class(**values)

    def _value(self, item: Any, depth: int) -> Any:
        require(depth <= limits.NESTING, "its values are nested too deeply")
        if isinstance(item, list):
            return tuple(self._value(part, depth + 1) for part in item)
        if not isinstance(item, dict):
            return _text(item) if isinstance(item, str) else item
        require(len(item) == 1, f"{item!r:.80} is not a value")
        ((kind, content),) = item.items()
        match kind, content:
            case "array", int(place) if place in self._unused_arrays:
                return self._unused_arrays.pop(place)
            case "again", int(place) if 0 <= place < len(self._arrays) and self._repeats[place] < MOST_REPEATS:
                self._repeats[place] += 1
                return self._arrays[place]
            case "dtype", _:
                return dtype_named(content)
            case "range", [int(start), int(stop), int(step)] if step and abs(stop - start) < 2**63 * abs(step):
                return range(start, stop, step)
            case "int4", [_, _]:
                return unpack_nibbles(*self._value(content, depth))
            case "quantized", [_, _, _]:
                return StoredIntegers(*self._value(content, depth))
            case "length", _:
                return self._length(item)
            case "size", _:
                return self._size(item, [])
            case "graph", _:
                return self.graph(content, depth + 1)
        require(kind in RECORDS, f"{item!r:.80} is not a value")
        return self._record(kind, content, depth + 1)

    def _size(self, item: Any, operations: list[str]) -> int:
        if not isinstance(item, dict):
            return _int32(item)
        total = 0
        for term in _typed(_with_keys(item, ("size",))["size"], list):
            require(1 <= len(_typed(term, list)) <= 1 + MOST_FACTORS, f"{term!r:.80} is not a term of a size")
            total += _int32(term[0]) * math.prod(self._factor(factor, operations) for factor in term[1:])
            limits.spend(folding_steps=10_000 * len(item["size"]))
        require(max(capacity(total), -least(total)) <= INT32_MAX, f"the size {total} does not fit in 32 bits")
        return total

    def _factor(self, item: Any, operations: list[str]) -> int:
        require(len(_typed(item, dict)) == 1, f"{item!r:.80} is not a factor of a size")
        ((function, operands),) = item.items()
        if function not in _SIZE_FUNCTIONS:
            return self._length(item).size
        operations.append(function)
        require(len(operations) <= MOST_OPERATIONS, f"a size has more than {MOST_OPERATIONS} operations")
        require(len(_typed(operands, list)) == 2, f"{function} takes two sizes")
        left, right = (self._size(operand, operations) for operand in operands)
        require(function != "floor_div" or (not varies(right) and right > 0), f"a size cannot be divided by {right}")
        return _SIZE_FUNCTIONS[function](left, right)


def _lengths(items: Any) -> dict[int, Length]:
    lengths = {}
    for item in _typed(items, list):
        _with_keys(item, ("id", "name", "low", "high"))
        name, low, high = _text(item["name"]), _int32(item["low"]), _int32(item["high"])
        require(0 <= low <= high and high, f"the length {name!r:.80} cannot be {low}..{high}")
        lengths[_typed(item["id"], int)] = Length(name, low, high)
    return lengths


def _typed(value: Any, kind: Any) -> Any:
    require(isinstance(value, kind) and not isinstance(value, bool), f"{value!r:.80} is of the wrong type")
    return value


def _int32(value: Any) -> int:
    require(abs(_typed(value, int)) <= INT32_MAX, f"{value!r:.80} does not fit in 32 bits")
    return int(value)


def _text(value: Any) -> str:
    """JSON can spell a lone surrogate, which no file or terminal takes."""
    require(not any("\ud800" <= letter <= "\udfff" for letter in _typed(value, str)), f"{value!a:.80} is not text")
    return str(value)


def _with_keys(value: Any, required: Collection[str], optional: Collection[str] = ()) -> dict[str, Any]:
    for key in required:
        require(key in _typed(value, dict), f"the field {key!r} is missing")
    for key in _typed(value, dict):
        require(key in required or key in optional, f"there is no field {key!r:.80}")
    return dict(value)


@functools.cache
def _required_fields(class_name: str) -> list[str]:
    stored = STORED_CLASSES[class_name]
    defaults = {x.name for x in fields(stored.python_class) if (x.default, x.default_factory) != (MISSING, MISSING)}
    return [name for name, attribute in stored.attributes.items() if attribute not in defaults]


_field_types = functools.cache(get_type_hints)


def _is_of_type(value: Any, kind: Any) -> bool:
    """Whether a value fits a field's annotation. validate.py checks where a symbolic size may stand for an int."""
    origin, parts = get_origin(kind) or kind, get_args(kind)
    if origin in (Union, types.UnionType):
        return any(_is_of_type(value, part) for part in parts)
    if origin is tuple and isinstance(value, tuple):
        kinds = parts[:1] * len(value) if parts[-1] is ... else parts
        return len(kinds) == len(value) and all(map(_is_of_type, value, kinds))
    if kind is bool:
        return isinstance(value, int) and value in (0, 1)
    if kind is int:
        return isinstance(value, SymbolicSize) or (type(value) is int and -(2**63) <= value < 2**63)
    if kind is float:
        return isinstance(value, float) or (isinstance(value, int) and -(2**63) <= value < 2**64)
    if isinstance(alias := getattr(origin, "__value__", None), types.GenericAlias):  # NumPy's NDArray is such an alias.
        return _is_of_type(value, alias)
    return isinstance(value, origin)
