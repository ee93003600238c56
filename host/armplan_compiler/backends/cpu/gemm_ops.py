"""The operators that only the CPU back end has, for dynamic quantization, shared weights and partial sums."""

from dataclasses import dataclass

from ...ir import ops
from ...ir.graph import FLOAT32, INT8, INT32, Array, DType, Node, Op, Quantization, TensorType
from .neon.block_microkernels import BLOCK_TRAILER_BYTES

ROW_PARAMETER_BYTES = 16


class _KernelOnly(Op):
    def evaluate(self, *arrays: Array) -> Array:
        raise AssertionError(f"{self.kind} is judged by the operators that it replaces")


@dataclass(frozen=True)
class TensorRange(_KernelOnly):
    """The least and the largest value of each of several parts of a tensor, which threads can share."""

    parts: int

    def infer(self, *inputs: Node) -> TensorType:
        return (self.parts, 2), FLOAT32


@dataclass(frozen=True)
class FakeQuantizeTensor(_KernelOnly, ops.FakeQuantize):
    """Its second input is the first one's TensorRange."""

    def infer(self, *inputs: Node) -> TensorType:
        return inputs[0].shape, FLOAT32

    @property
    def kind(self) -> str:
        return "FakeQuantize"


@dataclass(frozen=True)
class QuantizeRows(_KernelOnly):
    """Packs the values under each pixel's window as int8, with their scales, as dynamic_quantize.h describes.

    The scale is that of a second input, which is a TensorRange, or else each row's or each block's own.
    """

    window: ops.Window
    depth: int
    """How many values a row has, with its padding."""

    block: int = 0
    symmetric: bool = False
    needs_sum: bool = False
    given: Quantization | None = None
    """For an input that is int8 already."""

    def infer(self, *inputs: Node) -> TensorType:
        trailers = self.depth // self.block * BLOCK_TRAILER_BYTES if self.block else ROW_PARAMETER_BYTES
        return self.window.output_shape(inputs[0].shape, self.depth + trailers), INT8


@dataclass(frozen=True, eq=False)
class SharedConv(ops.Conv):
    """A dense layer whose weights are packed in one layout, whatever its rows, since other nodes read them too."""


@dataclass(frozen=True, eq=False)
class DynamicConv(_KernelOnly, SharedConv):
    """Multiplies the rows of a QuantizeRows by quantized weights, in integers, and gives floats."""

    block: int = 0

    def infer(self, *inputs: Node) -> TensorType:
        return (*inputs[0].shape[:3], len(self.weights)), FLOAT32


@dataclass(frozen=True, eq=False)
class GatherWeights(_KernelOnly):
    """Gathers rows of the layer's weights as they are stored, by its one input, and adds the offset to integers."""

    layer: SharedConv
    dtype: DType
    offset: int

    def infer(self, *inputs: Node) -> TensorType:
        return (*inputs[0].shape, self.layer.weights.shape[3]), self.dtype

    @property
    def kind(self) -> str:
        return "Gather"


@dataclass(frozen=True, eq=False)
class PartialSums(_KernelOnly, ops.IntConv):
    """Gives its int32 sums, and does not use its rescale."""

    def infer(self, *inputs: Node) -> TensorType:
        return super().infer(*inputs)[0], INT32


class WithAddend(_KernelOnly):
    """A convolution whose second input is added to its sums."""

    def infer(self, *inputs: Node) -> TensorType:
        return inputs[1].shape, inputs[0].dtype


@dataclass(frozen=True, eq=False)
class ConvWithAddend(WithAddend, ops.Conv): ...


@dataclass(frozen=True, eq=False)
class IntConvWithAddend(WithAddend, ops.IntConv): ...
