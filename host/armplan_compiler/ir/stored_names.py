"""The names that an `.armplan` file gives to operators and to their fields.

Users keep these files, so a stored name never changes. After renaming a class or an attribute, change only the right
side of its entry. What version 1 of the format lacks is marked with `since`. A new field needs a default that gives
older files their old meaning, and is written only where it has another value.

The `function` of Unary, Binary and Reduce, and the `resize` and `channels` of Preprocessing, are stored as they are,
so those words are part of the format too. tests/released holds files that use every name and every such word.
"""

from __future__ import annotations

from . import ops
from .frames import Frame
from .graph import Constant, Input, Quantization, Sizes
from .metadata import Detection, Metadata
from .ops.movement import SymbolicRange
from .ops.rounding import Rescale
from .preprocessing import Preprocessing


class StoredClass:
    """A class, its number of inputs, and its fields in the order in which they are written, as `stored="attribute"`.

    The reader checks each field against its annotation. A field may hold a Length, a symbolic size or a whole Graph.
    """

    def __init__(self, python_class: type, inputs: int | range = 1, /, **attributes: str) -> None:
        self.python_class = python_class
        self.inputs = range(inputs, inputs + 1) if isinstance(inputs, int) else inputs
        self.attributes = attributes
        self.version = 1
        self.field_versions: dict[str, int] = {}

    def since(self, version: int, /, **attributes: str) -> StoredClass:
        """Adds the fields that this version of the format brought. With none, it brought the class."""
        self.attributes |= attributes
        self.field_versions |= dict.fromkeys(attributes, version)
        self.version = self.version if attributes else version
        return self


ONE_OR_MORE = range(1, 2**32)
_FILTER = {"weights": "weights", "bias": "bias", "window": "window", "groups": "groups"}

OPERATORS = {
    "Input": StoredClass(Input, 0, shape="shape", dtype="dtype"),
    "Constant": StoredClass(Constant, 0, data="data", step="step"),
    "ArgMax": StoredClass(ops.ArgMax, axis="axis", smallest="smallest"),
    "AveragePool": StoredClass(ops.AveragePool, window="window", count_pads="count_pads"),
    "Binary": StoredClass(ops.Binary, 2, function="function"),
    "Broadcast": StoredClass(ops.Broadcast, shape="shape"),
    "Cast": StoredClass(ops.Cast, dtype="dtype"),
    "Clip": StoredClass(ops.Clip, low="low", high="high"),
    "Concat": StoredClass(ops.Concat, ONE_OR_MORE, axis="axis"),
    "Conv": StoredClass(ops.Conv, **_FILTER, low="low", high="high", weight_scales="weight_scales"),
    "CountDetections": StoredClass(ops.CountDetections).since(2),
    "CountNonZero": StoredClass(ops.CountNonZero).since(2),
    "CumSum": StoredClass(ops.CumSum, axis="axis"),
    "DecodeBoxes": StoredClass(ops.DecodeBoxes, 2, scales="scales").since(2),
    "DepthwiseCorrelation": StoredClass(ops.DepthwiseCorrelation, 2, window="window").since(2),
    "Dequantize": StoredClass(ops.Dequantize, quantization="quantization"),
    "FakeQuantize": StoredClass(ops.FakeQuantize, per_row="per_row", symmetric="symmetric", block="block").since(2),
    "Gather": StoredClass(ops.Gather, 2, axis="axis"),
    "IntAdd": StoredClass(
        ops.IntAdd, 2, zeros="zeros", factors="factors", shift="shift", zero_point="zero_point", low="low", high="high"
    ),
    "IntAveragePool": StoredClass(ops.IntAveragePool, window="window", input_zero="input_zero", rescale="rescale"),
    "IntConv": StoredClass(ops.IntConv, **_FILTER, input_zero="input_zero", rescale="rescale"),
    "IntMul": StoredClass(ops.IntMul, 2, zeros="zeros", rescale="rescale"),
    "IntPRelu": StoredClass(
        ops.IntPRelu, 2, zeros="zeros", slope_step="slope_step", one="one", rescale="rescale"
    ).since(2),
    "IntResize": StoredClass(ops.IntResize, rows="rows", columns="columns"),
    "IntSoftmax": StoredClass(ops.IntSoftmax, powers="powers", levels="levels", zero_point="zero_point"),
    "ListDetections": StoredClass(ops.ListDetections, count="count").since(2),
    "Lookup": StoredClass(ops.Lookup, table="table"),
    "Loop": StoredClass(
        ops.Loop, ONE_OR_MORE, body="body", count="count", counter="counter", outer_lengths="outer_lengths"
    ).since(2),
    "LoopResult": StoredClass(ops.LoopResult, index="index", shape="shape", dtype="dtype").since(2),
    "MatMul": StoredClass(ops.MatMul, 2),
    "MaxPool": StoredClass(ops.MaxPool, window="window"),
    "NonZero": StoredClass(ops.NonZero, count="count").since(2),
    "Normalize": StoredClass(ops.Normalize, epsilon="epsilon").since(2, centred="centred"),
    "PackDetections": StoredClass(ops.PackDetections, 4, rows="rows").since(2),
    "Pad": StoredClass(ops.Pad, pads="pads", value="value"),
    "Quantize": StoredClass(ops.Quantize, quantization="quantization", dtype="dtype"),
    "Reduce": StoredClass(ops.Reduce, function="function", axes="axes"),
    "Reshape": StoredClass(ops.Reshape, shape="shape"),
    "ResizeLinear": StoredClass(ops.ResizeLinear, rows="rows", columns="columns"),
    "ResizeNearest": StoredClass(ops.ResizeNearest, rows="rows", columns="columns"),
    "Scatter": StoredClass(ops.Scatter, 3).since(2).since(2, accumulate="accumulate"),
    "SelectDetections": StoredClass(
        ops.SelectDetections, range(2, 4), limit="limit", min_score="min_score", max_overlap="max_overlap"
    ),
    "Sizes": StoredClass(Sizes, 0, values="values", shape="shape", dtype="dtype").since(2),
    "Slice": StoredClass(ops.Slice, ranges="ranges"),
    "Softmax": StoredClass(ops.Softmax, axis="axis"),
    "TopK": StoredClass(ops.TopK, count="count", smallest="smallest"),
    "Transpose": StoredClass(ops.Transpose, order="order"),
    "Unary": StoredClass(ops.Unary, function="function"),
    "Where": StoredClass(ops.Where, 3),
}

RECORDS = {
    "Detection": StoredClass(
        Detection, head="head", min_score="min_score", max_overlap="max_overlap", max_detections="max_detections"
    ).since(2),
    "Frame": StoredClass(
        Frame, width="width", height="height", format="format", stride="stride", colors="colors"
    ).since(2),
    "Metadata": StoredClass(
        Metadata,
        labels="labels",
        task="task",
        preprocessing="preprocessing",
        has_normalized_boxes="has_normalized_boxes",
        frame="frame",
        detection="detection",
    ).since(2),
    "Preprocessing": StoredClass(
        Preprocessing,
        resize="resize",
        crop="crop",
        channels="channels",
        mean="mean",
        scale="scale",
        built_in="built_in",
    ),
    "Quantization": StoredClass(Quantization, scale="scale", zero_point="zero_point"),
    "Rescale": StoredClass(
        Rescale,
        multipliers="multipliers",
        shift="shift",
        zero_point="zero_point",
        low="low",
        high="high",
        leaks="leaks",
    ),
    "SymbolicRange": StoredClass(SymbolicRange, start="start", count="count", step="step").since(2),
    "Window": StoredClass(ops.Window, size="size", strides="strides", dilations="dilations", pads="pads"),
}
"""The values with fields of their own that an operator, or the model's interface, holds."""

STORED_CLASSES = OPERATORS | RECORDS
STORED_NAMES = {stored.python_class: name for name, stored in STORED_CLASSES.items()}
