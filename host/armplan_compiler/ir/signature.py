"""A plan's inputs and outputs, and their bytes as the runner reads and writes them."""

from __future__ import annotations

import io
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ..errors import ModelError
from .frames import Frame
from .graph import INT32, Array, DType, Graph, Node, Quantization, Shape
from .sizes import capacities, capacity, least, varies

MAX_NAME_BYTES = 65_000
"""A member of a ZIP archive, and so of an .npz file, has a name of less than 64 KiB."""


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: Shape
    dtype: DType
    quantization: Quantization | None = None
    axes: tuple[str | None, ...] = ()
    """Where the shape varies: for each axis that does, its length as text. `shape` then holds the capacities."""

    frame: Frame | None = None

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


@dataclass(frozen=True)
class AxisRange:
    """An axis as reports show it. One that nothing gives a size has no bounds."""

    name: str
    least: int | None
    most: int | None

    def __str__(self) -> str:
        bounds = "" if self.least is None else str(self.least) + f"..{self.most}" * (self.most != self.least)
        return "=".join(filter(None, (self.name, bounds))) or "?"


def axis_ranges(shape: Sequence[int | None], names: Sequence[str]) -> tuple[AxisRange, ...]:
    """A varying axis that the file does not name is called by its size, such as `past + 1`."""
    return tuple(
        AxisRange(name, None, None)
        if size is None
        else AxisRange(name or (repr(size) if varies(size) else ""), least(size), capacity(size))
        for size, name in zip(shape, [*names, *[""] * len(shape)], strict=False)
    )


def pack_tensors(tensors: Sequence[Tensor], arrays: Mapping[str, Array]) -> bytes:
    """One record of the runner's. The arrays must fit the tensors."""

    def packed(tensor: Tensor) -> bytes:
        array = arrays[tensor.name].astype(tensor.dtype, casting="equiv")
        return (np.array(array.shape, INT32).tobytes() if tensor.axes else b"") + array.tobytes()

    return b"".join(map(packed, tensors))


def unpack_tensors(tensors: Sequence[Tensor], data: bytes) -> dict[str, Array]:
    return read_record(tensors, io.BytesIO(data))


def read_record(tensors: Sequence[Tensor], stream: BinaryIO) -> dict[str, Array]:
    """Raises ValueError if the record is cut short."""

    def read(shape: Shape, dtype: DType) -> Array:
        return np.frombuffer(stream.read(math.prod(shape) * dtype.itemsize), dtype).reshape(shape).copy()

    return {x.name: read(tuple(read((len(x.shape),), INT32).tolist()) if x.axes else x.shape, x.dtype) for x in tensors}


def tensors_of(graph: Graph, nodes: Mapping[str, Node]) -> tuple[Tensor, ...]:
    def tensor(name: str, node: Node) -> Tensor:
        axes = tuple(repr(size) if varies(size) else None for size in node.shape) if varies(*node.shape) else ()
        frame = graph.frames.get(name) if node is graph.inputs.get(name) else None
        return Tensor(name, capacities(node.shape), node.dtype, graph.quantization.get(name), axes, frame)

    return tuple(tensor(name, node) for name, node in nodes.items())


def require_storable_names(graph: Graph, file: Path) -> None:
    """The names of inputs and outputs become keys in .npz files and strings in C, which would cut some short."""
    names = [*graph.inputs, *graph.outputs]
    if unfit := [name for name in names if "\0" in name or len(name.encode()) > MAX_NAME_BYTES]:
        raise ModelError(
            f"{file} has an input or output named {unfit[0]!r:.80}, but such a name can hold no NUL and at most "
            f"{MAX_NAME_BYTES:,} bytes. Rename the tensor, and export the model again."
        )
