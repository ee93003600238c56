"""Gives a quantized graph int8 or uint8 inputs and outputs, in place of float ones."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ..ir import builder, ops
from ..ir.graph import FLOAT32, UINT8, Array, DType, Graph, Node, Quantization, apply, named, placeholder
from ..ir.preprocessing import ImageLayout, Preprocessing
from ..ir.rewrite import with_inputs_replaced
from .ranges import Histogram, covering
from .samples import Sample

UNLIKE_RANGE_RATIO = 8
"""Parts of an output whose ranges differ by this factor cannot share one scale."""


def with_integer_inputs(graph: Graph, dtype: DType, scales: Mapping[Node, Quantization]) -> Graph:
    """Where the graph's preprocessing is known, the input takes raw pixels, and the graph normalizes them."""
    inputs, quantization, made = dict(graph.inputs), dict(graph.quantization), {}
    images = graph.preprocessing
    for name, old in graph.inputs.items():
        if old.dtype.kind != "f":
            continue
        layout = ImageLayout.of(old.shape) if images and len(inputs) == 1 else None
        quantization[name] = _for_type(Quantization(1, -128) if layout else scales[old], dtype)
        inputs[name] = placeholder(name, old.shape, dtype)
        with named(name):
            real = apply(ops.Dequantize(quantization[name]), inputs[name])
            if layout and images:
                real, images = _normalized(real, images, layout), replace(images, built_in=True)
            made[old] = builder.cast(real, old.dtype)
    return replace(with_inputs_replaced(graph, made), inputs=inputs, quantization=quantization, preprocessing=images)


def with_integer_outputs(
    graph: Graph, dtype: DType, histograms: Mapping[str, Histogram], widths: Mapping[str, Array]
) -> Graph:
    """`widths` has the ranges of the groups of like values, for each output that has several."""
    outputs, quantization = dict(graph.outputs), dict(graph.quantization)
    for name, node in graph.outputs.items():
        parts = [width for width in widths.get(name, ()) if width]
        if node.dtype.kind != "f" or (parts and min(parts) * UNLIKE_RANGE_RATIO < max(parts)):
            continue
        seen = histograms[name]
        steps = node.op.quantization if isinstance(node.op, ops.Dequantize) else covering(seen.low, seen.high)
        if isinstance(node.op, ops.Softmax):
            steps = covering(0, 1)
        quantization[name] = _for_type(steps, dtype)
        with named(node.name):
            outputs[name] = apply(ops.Quantize(quantization[name], dtype), builder.cast(node, FLOAT32))
    return replace(graph, outputs=outputs, quantization=quantization)


def encode(sample: Sample, graph: Graph) -> dict[str, Array]:
    """Converts the float model's inputs to the types that the quantized graph takes."""
    encoded = dict(sample)
    for name, node in graph.inputs.items():
        if sample[name].dtype != node.dtype:
            real, images = sample[name].astype(FLOAT32), graph.preprocessing
            if images and images.built_in and (layout := ImageLayout.of(node.shape)):
                mean, scale = images.per_channel(layout)
                real = real / scale + mean
            encoded[name] = ops.Quantize(graph.quantization[name], node.dtype).evaluate(real)
    return encoded


def decode(outputs: Sample, quantization: Mapping[str, Quantization]) -> dict[str, Array]:
    return {
        name: ops.Dequantize(quantization[name]).evaluate(array) if name in quantization else array
        for name, array in outputs.items()
    }


def _for_type(signed: Quantization, dtype: DType) -> Quantization:
    return replace(signed, zero_point=signed.zero_point + 128) if dtype == UINT8 else signed


def _normalized(pixels: Node, images: Preprocessing, layout: ImageLayout) -> Node:
    mean, scale = images.per_channel(layout)
    centred = builder.sub(pixels, mean) if mean.any() else pixels
    return builder.mul(centred, scale) if np.any(scale != 1) else centred
