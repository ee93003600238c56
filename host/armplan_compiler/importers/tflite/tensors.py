"""The file's tensors: their types and quantization, and the decoding of dense, packed and sparse constants."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import tflite
from flatbuffers.number_types import Int32Flags

from ... import limits
from ...ir.graph import INT8, Array, DType, Node, Quantization, Shape, constant, require
from ..core.checks import decoding, item_at, require_intact
from ..core.source import Declared
from ..lowerings.quantization import dequantized_constant, from_bfloat16
from .flatbuffer import union_table

_PLAIN = "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 float32 float64 complex64".split()  # noqa: SIM905
DTYPES = {getattr(tflite.TensorType, name.upper()): np.dtype(name) for name in _PLAIN} | {tflite.TensorType.INT4: INT8}
INDEX_VECTORS = {
    tflite.SparseIndexVector.Int32Vector: tflite.Int32Vector,
    tflite.SparseIndexVector.Uint16Vector: tflite.Uint16Vector,
    tflite.SparseIndexVector.Uint8Vector: tflite.Uint8Vector,
}
BLOCKWISE = 2
DAMAGED_SPARSITY = "its sparse layout does not fit its shape; copy or export the model again"


def vector(found: Array | int) -> Array:
    """The schema's accessors give 0 for a vector that is left out."""
    return np.empty(0, np.uint8) if isinstance(found, int) else found


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    record: Any
    content: Array
    """The bytes of a constant."""

    siblings: Sequence["Tensor"] = ()
    """The subgraph's tensors, among which are the scales of weights that are quantized in blocks."""

    @cached_property
    def dtype(self) -> DType:
        return DTYPES.get(self.record.Type(), np.dtype(object))

    @property
    def shape(self) -> Shape:
        return tuple(map(int, vector(self.record.ShapeAsNumpy())))

    @cached_property
    def scales(self) -> Array:
        parameters = self.record.Quantization()
        return vector(parameters.ScaleAsNumpy() if parameters else 0)

    @property
    def zero_points(self) -> Array:
        found = vector(self.record.Quantization().ZeroPointAsNumpy())
        return found if found.size else np.zeros(1, np.int64)

    @cached_property
    def quantization(self) -> Quantization | None:
        """The per-tensor quantization, if there is one. Wider integers are plain numbers unless they are biases."""
        if self.dtype.name not in ("int8", "uint8", "int16") or self.scales.size != 1 or not self.scales[0]:
            return None
        return Quantization(float(self.scales[0]), int(self.zero_points[0]))

    @cached_property
    def is_per_channel(self) -> bool:
        return self.dtype.name in ("int8", "uint8", "int16") and self.scales.size > 1

    @cached_property
    def _blockwise(self) -> tuple[int, int, int] | None:
        """The fields of a BlockwiseQuantization, which the schema package lacks: two tensors' indices and a size."""
        parameters = self.record.Quantization()
        if not (parameters and parameters.DetailsType()):
            return None
        table = parameters.Details()
        require(table and parameters.DetailsType() == BLOCKWISE, "its custom quantization is not supported")
        with decoding():
            scales, zero_points, size = (int(table.GetSlot(slot, 0, Int32Flags)) for slot in (4, 6, 8))
        require_intact(size > 0)
        return scales, zero_points, size

    @property
    def block_size(self) -> int:
        """How many weights along the last axis share a scale, or 0 if they are not quantized in blocks."""
        return self._blockwise[2] if self._blockwise else 0

    @cached_property
    def is_variable(self) -> bool:
        return bool(self.record.IsVariable())

    @property
    def is_constant(self) -> bool:
        return (bool(self.content.size) or 0 in self.shape) and not self.is_variable

    def declared(self) -> Declared:
        sizes = vector(self.record.ShapeSignatureAsNumpy()).tolist() or self.shape
        return Declared(self.dtype, tuple(size if size >= 0 else None for size in sizes), self.quantization)

    def decode(self) -> Node:
        """Returns the constant as it is stored, except that one with per-channel quantization is dequantized."""
        if self.record.Type() == tflite.TensorType.BFLOAT16 and not self.record.Sparsity():
            limits.require_tensor(self.shape)
            require_intact(self.content.size == 2 * math.prod(self.shape))
            return constant(from_bfloat16(self.content.view(np.uint16)).reshape(self.shape))
        require(self.dtype.kind in "biuf", "it does not hold plain numbers")
        limits.require_tensor(self.shape, self.dtype.itemsize)
        parameters, sparsity = self.record.Quantization(), self.record.Sparsity()
        require_intact(self.content.size % self.dtype.itemsize == 0)
        values = self.content.view(self.dtype)
        if self.record.Type() == tflite.TensorType.INT4:
            values = np.stack([values << 4 >> 4, values >> 4], -1).reshape(-1)
        values = _densify(values, self.shape, sparsity) if sparsity else values[: math.prod(self.shape)]
        require_intact(values.size == math.prod(self.shape))
        values = values.reshape(self.shape)
        if self._blockwise:
            return self._from_blocks(values, *self._blockwise)
        if self.is_per_channel:
            axis = parameters.QuantizedDimension() if values.ndim > 1 else 0
            return dequantized_constant(values, self.scales, self.zero_points, axis)
        return constant(values)

    def _from_blocks(self, values: Array, scales_index: int, zero_points_index: int, size: int) -> Node:
        require(zero_points_index < 0, "its blocks have zero points, which LiteRT does not take either")
        stored = item_at(self.siblings, scales_index, "tensor")
        require_intact(stored.dtype.kind == "f" and values.ndim and values.shape[-1] % size == 0)
        require_intact(stored.content.size == values.size // size * stored.dtype.itemsize)
        return dequantized_constant(values, stored.content.view(stored.dtype).repeat(size).reshape(values.shape))


def _densify(values: Array, shape: Shape, sparsity: Any) -> Array:
    """The values are stored level by level. A level is an axis, or an axis within blocks, and is dense or CSR."""
    order, blocked = vector(sparsity.TraversalOrderAsNumpy()).tolist(), vector(sparsity.BlockMapAsNumpy()).tolist()
    is_permutation = sorted(order) == list(range(len(shape) + len(blocked)))
    require(shape and is_permutation and sparsity.DimMetadataLength() >= len(order), DAMAGED_SPARSITY)
    require(all(0 <= axis < len(shape) for axis in blocked), DAMAGED_SPARSITY)
    levels = [sparsity.DimMetadata(index) for index in range(len(order))]
    positions = np.zeros((1, 0), np.int64)
    for level in levels:
        if level.Format() == tflite.DimensionType.DENSE:
            require(level.DenseSize() >= 0 and len(positions) * level.DenseSize() <= math.prod(shape), DAMAGED_SPARSITY)
            counts, indices = np.array(level.DenseSize()), np.tile(np.arange(level.DenseSize()), len(positions))
        else:
            counts = np.diff(_index_vector(level.ArraySegmentsType(), level.ArraySegments()))
            indices = _index_vector(level.ArrayIndicesType(), level.ArrayIndices())
            require(len(counts) == len(positions) and (counts >= 0).all(), DAMAGED_SPARSITY)
            require(counts.sum() == len(indices) and min(indices, default=0) >= 0, DAMAGED_SPARSITY)
        positions = np.column_stack([positions.repeat(counts, 0), indices])
    coordinates = [positions[:, order.index(axis)] for axis in range(len(shape))]
    for block_axis, axis in enumerate(blocked, len(shape)):
        position = order.index(block_axis)
        coordinates[axis] = coordinates[axis] * levels[position].DenseSize() + positions[:, position]
    inside = all(((part >= 0) & (part < size)).all() for part, size in zip(coordinates, shape, strict=True))
    require(inside and len(values) >= len(positions), DAMAGED_SPARSITY)
    dense = np.zeros(shape, values.dtype)
    dense[tuple(coordinates)] = values[: len(positions)]
    return dense


def _index_vector(kind: int, table: Any) -> Array:
    require(kind in INDEX_VECTORS and table, DAMAGED_SPARSITY)
    return vector(union_table(INDEX_VECTORS[kind], table).ValuesAsNumpy()).astype(np.int64)
