"""The graph language. Images are channels-last: batch, height, width, channels."""

from .compaction import CountNonZero, NonZero
from .detection import DecodeBoxes, PackDetections
from .elementwise import Binary, Cast, Clip, Unary, Where
from .integer import IntAdd, IntAveragePool, IntConv, IntMul, IntPRelu, IntResize, IntSoftmax, Lookup
from .loop import Loop, LoopResult
from .movement import Broadcast, Concat, Gather, Pad, Reshape, Scatter, Slice, Transpose
from .quantize import Dequantize, FakeQuantize, Quantize
from .reduction import ArgMax, CumSum, MatMul, Normalize, Reduce, Softmax, TopK
from .spatial import AveragePool, Conv, DepthwiseCorrelation, MaxPool, ResizeLinear, ResizeNearest, Window
from .suppression import CountDetections, ListDetections, SelectDetections

__all__ = [
    "ArgMax", "AveragePool", "Binary", "Broadcast", "Cast", "Clip", "Concat", "Conv", "CountDetections",
    "CountNonZero", "CumSum", "DecodeBoxes", "DepthwiseCorrelation", "Dequantize", "FakeQuantize",
    "Gather", "IntAdd", "IntAveragePool", "IntConv", "IntMul",
    "IntPRelu", "IntResize", "IntSoftmax", "ListDetections", "Lookup", "Loop", "LoopResult", "MatMul", "MaxPool",
    "NonZero", "Normalize", "PackDetections", "Pad", "Quantize", "Reduce", "Reshape", "ResizeLinear", "ResizeNearest",
    "Scatter", "SelectDetections", "Slice", "Softmax", "TopK", "Transpose", "Unary", "Where", "Window",
]  # fmt: skip
