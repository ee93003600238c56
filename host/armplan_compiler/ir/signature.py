"""A plan's inputs and outputs, and their bytes as the runner reads and writes them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..errors import ModelError
from .graph import Array, DType, Graph, Node, Quantization, Shape

MAX_NAME_BYTES = 65_000
"""A member of a ZIP archive, and so of an .npz file, has a name of less than 64 KiB."""


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: Shape
    dtype: DType
    quantization: Quantization | None = None

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def pack_tensors(tensors: Sequence[Tensor], arrays: Mapping[str, Array]) -> bytes:
    """As the runner reads its inputs. The arrays must have the tensors' shapes and dtypes."""
    return b"".join(arrays[tensor.name].astype(tensor.dtype, casting="equiv").tobytes() for tensor in tensors)


def unpack_tensors(tensors: Sequence[Tensor], data: bytes) -> dict[str, Array]:
    """As the runner writes its outputs."""
    arrays, start = {}, 0
    for tensor in tensors:
        arrays[tensor.name] = (
            np.frombuffer(data[start : start + tensor.nbytes], tensor.dtype).reshape(tensor.shape).copy()
        )
        start += tensor.nbytes
    return arrays


def tensors_of(graph: Graph, nodes: Mapping[str, Node]) -> tuple[Tensor, ...]:
    return tuple(Tensor(name, node.shape, node.dtype, graph.quantization.get(name)) for name, node in nodes.items())


def require_storable_names(graph: Graph, file: Path) -> None:
    """The names of inputs and outputs become keys in .npz files and strings in C, which would cut some short."""
    names = [*graph.inputs, *graph.outputs]
    if unfit := [name for name in names if "\0" in name or len(name.encode()) > MAX_NAME_BYTES]:
        raise ModelError(
            f"{file} has an input or output named {unfit[0]!r:.80}, but such a name can hold no NUL and at most "
            f"{MAX_NAME_BYTES:,} bytes. Rename the tensor, and export the model again."
        )
