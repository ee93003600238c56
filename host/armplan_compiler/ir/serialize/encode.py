"""Turns a graph into plain values. In JSON, a value other than a number, string, tuple or None is one of these:

    {"array": place in the file's arrays}     {"dtype": name}     {"range": [start, stop, step]}
    {stored class name: {field: value}}

Version 2 adds:

    {"length": id}                            one of the interface's "lengths"
    {"size": [[coefficient, factor...]...]}   a polynomial, whose factors are lengths or {function: [size, size]}
    {"graph": interface}                      a body, whose nodes come before the node that holds it
    {"int4": [shape, bytes]}                  an int8 array, with two values to a byte
    {"quantized": [shape, values, zero points]}   a Conv's weights, in units of its weight_scales
    {"again": place}                          an array that an earlier value has too, such as tied weights

It also lets a Rescale's leaks be negative.
"""

import hashlib
from collections import defaultdict
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from ..graph import Array, Graph, Node, Shape
from ..metadata import Metadata
from ..ops import Conv
from ..ops.rounding import Rescale
from ..sizes import Factor, Length, SymbolicSize
from ..stored_names import STORED_CLASSES, STORED_NAMES
from .container import StoredModel, StoredNode
from .narrow_arrays import FEWEST_VALUES, MOST_REPEATS, fits_in_nibbles, pack_nibbles


def encode(graph: Graph) -> StoredModel:
    encoder = _Encoder()
    interface = encoder.graph(graph)
    if encoder.length_ids:
        encoder.needs_version(2)
        interface["lengths"] = [
            {"id": encoder.length_ids[length], "name": length.name, "low": length.low, "high": length.high}
            for length in sorted(encoder.length_ids, key=lambda length: length.serial)
        ]
    return StoredModel(encoder.version, interface, encoder.nodes, encoder.arrays)


class _Encoder:
    def __init__(self) -> None:
        self.version = 1
        self.nodes: list[StoredNode] = []
        self.arrays: list[Array] = []
        self.length_ids: dict[Length, int] = {}
        self._places: dict[Node, int] = {}
        self._repeats: dict[tuple[str, Shape, bytes], list[int]] = defaultdict(list)

    def needs_version(self, version: int) -> None:
        self.version = max(self.version, version)

    def graph(self, graph: Graph) -> dict[str, Any]:
        places = self._places
        for node in graph.nodes:
            if node not in places:
                attributes, inputs = self._fields(node.op), [places[x] for x in node.inputs]
                places[node] = len(self.nodes)
                self.nodes.append(StoredNode(STORED_NAMES[type(node.op)], node.name, attributes, inputs))
        interface: dict[str, Any] = {
            "inputs": {name: places[node] for name, node in graph.inputs.items()},
            "outputs": {name: places[node] for name, node in graph.outputs.items()},
            "quantization": {name: self._fields(steps) for name, steps in graph.quantization.items()},
            "preprocessing": graph.preprocessing and self._fields(graph.preprocessing),
        }
        if graph.metadata != Metadata():
            interface["metadata"] = self._fields(graph.metadata)
        if graph.state:
            self.needs_version(2)
            interface["state"] = {
                name: {"value": places[state.value], "next": places[state.next], "initial": self._value(state.initial)}
                for name, state in graph.state.items()
            }
        if graph.measured:
            interface["measured"] = [
                {"length": self._value(length), "count": places[count]} for length, count in graph.measured.items()
            ]
        return interface

    def _fields(self, record: Any) -> dict[str, Any]:
        stored = STORED_CLASSES[STORED_NAMES[type(record)]]
        self.needs_version(stored.version)
        if isinstance(record, Rescale) and record.leaks is not None and record.leaks.min() < 0:
            self.needs_version(2)
        defaults: dict[str, Any] = {field.name: field.default for field in fields(record)}
        encoded = {}
        for name, attribute in stored.attributes.items():
            value, default = getattr(record, attribute), defaults[attribute]
            if name in stored.field_versions:
                if value is default or (default is not None and np.array_equal(value, default)):
                    continue
                self.needs_version(stored.field_versions[name])
            encoded[name] = (attribute == "weights" and self._quantized(record)) or self._value(value)
        return encoded

    def _quantized(self, op: Any) -> dict[str, Any] | None:
        if not (isinstance(op, Conv) and op.weights.size >= FEWEST_VALUES and (narrow := op.quantized_weights)):
            return None
        self.needs_version(2)
        return {"quantized": self._value((op.weights.shape, narrow.values, narrow.zero_points))}

    def _value(self, value: Any) -> Any:
        match value:
            case np.ndarray() if fits_in_nibbles(value):
                self.needs_version(2)
                return {"int4": self._value((value.shape, pack_nibbles(value)))}
            case np.ndarray():
                return self._array(value)
            case np.generic():
                return value.item()
            case np.dtype():
                return {"dtype": value.name}
            case range():
                return {"range": [value.start, value.stop, value.step]}
            case tuple() | list():
                return [self._value(item) for item in value]
            case Length():
                return {"length": self.length_ids.setdefault(value, len(self.length_ids))}
            case SymbolicSize():
                return {"size": [[k, *map(self._factor, factors)] for factors, k in value.terms.items()]}
            case Graph():
                self.needs_version(2)
                return {"graph": self.graph(value)}
        return {STORED_NAMES[type(value)]: self._fields(value)} if is_dataclass(value) else value

    def _array(self, array: Array) -> dict[str, int]:
        """Large arrays that are equal are stored once."""
        if array.size >= FEWEST_VALUES:
            repeats = self._repeats[array.dtype.str, array.shape, hashlib.sha256(array.tobytes()).digest()]
            if repeats:
                self.needs_version(2)
                return {"again": repeats.pop()}
            repeats += [len(self.arrays)] * MOST_REPEATS
        self.arrays.append(array)
        return {"array": len(self.arrays) - 1}

    def _factor(self, factor: Factor) -> Any:
        if isinstance(factor, Length):
            return self._value(factor)
        return {factor.function: [self._value(factor.left), self._value(factor.right)]}
