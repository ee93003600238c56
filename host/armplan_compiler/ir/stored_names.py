"""The names that an `.armplan` file gives to operators and to their fields.

Users keep these files, so a stored name never changes. After renaming a class or an attribute, change only the right
side of its entry. A new field needs a default that gives older files their old meaning.

The `function` of Unary, Binary and Reduce, and the `resize` and `channels` of Preprocessing, are stored as they are,
so those words are part of the format too. tests/released holds files that use every name and every such word.
"""

from . import ops
from .graph import Constant, Input, Quantization
from .ops.rounding import Rescale
from .preprocessing import Preprocessing


class StoredClass:
    """A class, and its fields in the order in which they are written, as `stored_name="attribute"`."""

    def __init__(self, python_class: type, /, **attributes: str) -> None:
        self.python_class = python_class
        self.attributes = attributes


_FILTER = {"weights": "weights", "bias": "bias", "window": "window", "groups": "groups"}

OPERATORS = {
    "Input": StoredClass(Input, shape="shape", dtype="dtype"),
    "Constant": StoredClass(Constant, data="data", step="step"),
    "ArgMax": StoredClass(ops.ArgMax, axis="axis", smallest="smallest"),
    "AveragePool": StoredClass(ops.AveragePool, window="window", count_pads="count_pads"),
    "Binary": StoredClass(ops.Binary, function="function"),
    "Broadcast": StoredClass(ops.Broadcast, shape="shape"),
    "Cast": StoredClass(ops.Cast, dtype="dtype"),
    "Clip": StoredClass(ops.Clip, low="low", high="high"),
    "Concat": StoredClass(ops.Concat, axis="axis"),
    "Conv": StoredClass(ops.Conv, **_FILTER, low="low", high="high", weight_scales="weight_scales"),
    "CumSum": StoredClass(ops.CumSum, axis="axis"),
    "Dequantize": StoredClass(ops.Dequantize, quantization="quantization"),
    "Gather": StoredClass(ops.Gather, axis="axis"),
    "IntAdd": StoredClass(
        ops.IntAdd, zeros="zeros", factors="factors", shift="shift", zero_point="zero_point", low="low", high="high"
    ),
    "IntAveragePool": StoredClass(ops.IntAveragePool, window="window", input_zero="input_zero", rescale="rescale"),
    "IntConv": StoredClass(ops.IntConv, **_FILTER, input_zero="input_zero", rescale="rescale"),
    "IntMul": StoredClass(ops.IntMul, zeros="zeros", rescale="rescale"),
    "IntResize": StoredClass(ops.IntResize, rows="rows", columns="columns"),
    "IntSoftmax": StoredClass(ops.IntSoftmax, powers="powers", levels="levels", zero_point="zero_point"),
    "Lookup": StoredClass(ops.Lookup, table="table"),
    "MatMul": StoredClass(ops.MatMul),
    "MaxPool": StoredClass(ops.MaxPool, window="window"),
    "Normalize": StoredClass(ops.Normalize, epsilon="epsilon"),
    "Pad": StoredClass(ops.Pad, pads="pads", value="value"),
    "Quantize": StoredClass(ops.Quantize, quantization="quantization", dtype="dtype"),
    "Reduce": StoredClass(ops.Reduce, function="function", axes="axes"),
    "Reshape": StoredClass(ops.Reshape, shape="shape"),
    "ResizeLinear": StoredClass(ops.ResizeLinear, rows="rows", columns="columns"),
    "ResizeNearest": StoredClass(ops.ResizeNearest, rows="rows", columns="columns"),
    "SelectDetections": StoredClass(
        ops.SelectDetections, limit="limit", min_score="min_score", max_overlap="max_overlap"
    ),
    "Slice": StoredClass(ops.Slice, ranges="ranges"),
    "Softmax": StoredClass(ops.Softmax, axis="axis"),
    "TopK": StoredClass(ops.TopK, count="count", smallest="smallest"),
    "Transpose": StoredClass(ops.Transpose, order="order"),
    "Unary": StoredClass(ops.Unary, function="function"),
    "Where": StoredClass(ops.Where),
}

RECORDS = {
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
    "Window": StoredClass(ops.Window, size="size", strides="strides", dilations="dilations", pads="pads"),
}
"""The values with fields of their own that an operator, or the model's interface, holds."""

STORED_CLASSES = OPERATORS | RECORDS
STORED_NAMES = {stored.python_class: name for name, stored in STORED_CLASSES.items()}
