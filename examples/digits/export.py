"""Writes the trained layers as an int8 TFLite model with a float input and output, without TensorFlow."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import flatbuffers
import numpy as np
import tflite
from numpy.typing import NDArray
from tflite import BuiltinOperator, TensorType

SCHEMA_VERSION = 3


class Layer(NamedTuple):
    weights: NDArray
    bias: NDArray


class ModelWriter:
    def __init__(self) -> None:
        self._builder = flatbuffers.Builder()
        self._buffers = [self._table("Buffer")]
        self._tensors: list[int] = []
        self._codes: list[int] = []
        self._operators: list[int] = []

    def tensor(
        self, name: str, shape: Sequence[int], dtype: str, scale: Any = None, zero: int = 0, data: NDArray | None = None
    ) -> int:
        fields = {}
        if scale is not None:
            scales = np.atleast_1d(scale).astype(np.float32)
            zeros = np.full(len(scales), zero, np.int64)
            fields["Quantization"] = self._table("QuantizationParameters", Scale=scales, ZeroPoint=zeros)
        if data is not None:
            fields["Buffer"] = len(self._buffers)
            self._buffers.append(self._table("Buffer", Data=data.astype(dtype).ravel().view(np.uint8)))
        kind = getattr(TensorType, dtype.upper())
        self._tensors.append(self._table("Tensor", Name=name, Shape=np.array(shape, np.int32), Type=kind, **fields))
        return len(self._tensors) - 1

    def operator(self, code: int, inputs: list[int], output: int, options: str = "", **values: Any) -> int:
        fields = {"Inputs": np.array(inputs, np.int32), "Outputs": np.array([output], np.int32)}
        if options:
            fields["BuiltinOptionsType"] = getattr(tflite.BuiltinOptions, options)
            fields["BuiltinOptions"] = self._table(options, **values)
        self._operators.append(self._table("Operator", OpcodeIndex=len(self._codes), **fields))
        self._codes.append(self._table("OperatorCode", DeprecatedBuiltinCode=code, BuiltinCode=code))
        return output

    def finish(self, first: int, last: int) -> bytes:
        ends = {"Inputs": np.array([first], np.int32), "Outputs": np.array([last], np.int32)}
        graph = self._table("SubGraph", Tensors=self._tensors, Operators=self._operators, **ends)
        parts = {"OperatorCodes": self._codes, "Subgraphs": [graph], "Buffers": self._buffers}
        self._builder.Finish(self._table("Model", Version=SCHEMA_VERSION, **parts), b"TFL3")
        return bytes(self._builder.Output())

    def _table(self, kind: str, **fields: Any) -> Any:
        stored = {name: self._store(value) for name, value in fields.items()}
        getattr(tflite, f"{kind}Start")(self._builder)
        for name, value in stored.items():
            getattr(tflite, f"{kind}Add{name}")(self._builder, value)
        return getattr(tflite, f"{kind}End")(self._builder)

    def _store(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._builder.CreateString(value)
        if isinstance(value, np.ndarray):
            return self._builder.CreateNumpyVector(value)
        if isinstance(value, list):
            self._builder.StartVector(4, len(value), 4)
            for table in reversed(value):
                self._builder.PrependUOffsetTRelative(table)
            return self._builder.EndVector()
        return value


def int8_range(values: NDArray) -> tuple[float, int]:
    low, high = min(values.min(), 0), max(values.max(), 0)
    scale = float(high - low) / 255
    return scale, round(-128 - low / scale)


def int8_tflite(layers: Sequence[Layer], activations: Sequence[NDArray]) -> bytes:
    """`activations` holds the training images and each layer's outputs for them, which set the 8-bit ranges."""
    model = ModelWriter()
    ranges = [int8_range(values) for values in activations]
    shapes = [(1, *values.shape[1:]) for values in activations]
    image = model.tensor("image", shapes[0], "float32")
    x = model.operator(BuiltinOperator.QUANTIZE, [image], model.tensor("pixels", shapes[0], "int8", *ranges[0]))
    for index, (weights, bias) in enumerate(layers):
        is_last = index == len(layers) - 1
        name = "logits" if is_last else f"conv{index + 1}"
        steps = np.abs(weights).max((1, 2, 3), keepdims=True) / 127
        bias_steps = steps.ravel() * ranges[index][0]
        shape = (len(bias), weights[0].size) if is_last else weights.shape
        inputs = [
            x,
            model.tensor(f"{name}/weights", shape, "int8", steps.ravel(), data=np.rint(weights / steps)),
            model.tensor(f"{name}/bias", bias.shape, "int32", bias_steps, data=np.rint(bias / bias_steps)),
        ]
        x = model.tensor(name, (1, len(bias)) if is_last else shapes[index + 1], "int8", *ranges[index + 1])
        if is_last:
            model.operator(BuiltinOperator.FULLY_CONNECTED, inputs, x, "FullyConnectedOptions")
        else:
            relu, valid = tflite.ActivationFunctionType.RELU, tflite.Padding.VALID
            options = {"Padding": valid, "StrideH": 1, "StrideW": 1, "FusedActivationFunction": relu}
            model.operator(BuiltinOperator.CONV_2D, inputs, x, "Conv2DOptions", **options)
    softmax = model.tensor("softmax", (1, 10), "int8", 1 / 256, -128)
    model.operator(BuiltinOperator.SOFTMAX, [x], softmax, "SoftmaxOptions", Beta=1.0)
    probabilities = model.tensor("probabilities", (1, 10), "float32")
    return model.finish(image, model.operator(BuiltinOperator.DEQUANTIZE, [softmax], probabilities))
