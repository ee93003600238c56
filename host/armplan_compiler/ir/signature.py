"""A plan's inputs and outputs, and their bytes as the runner reads and writes them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from .graph import Array, DType, Graph, Node, Quantization, Shape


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
