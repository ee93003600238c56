"""Fourier transforms and mel filters. A signal's last axis holds the real and any imaginary part."""

import numpy as np

from ... import limits
from ...ir import builder
from ...ir.graph import INT64, Node, constant
from ...ir.sizes import maximum
from ..core.checks import positive, with_min_rank
from ..lowerings import fourier
from ..lowerings.movement import unsqueeze
from .call import OPERATORS, OnnxCall
from .tensors import dtype_of


@OPERATORS.add("DFT", note=fourier.NOTE)
def dft(call: OnnxCall) -> Node:
    x, axis = call.input(0), call.integer(2, "axis") if call.has(2) else call.attribute("axis", -2)
    inverse, onesided = bool(call.attribute("inverse")), bool(call.attribute("onesided"))
    length = builder.size_of(x, axis)
    points = call.integer(1, "length") if call.has(1) else 2 * (length - 1) if inverse and onesided else length
    return builder.move_axis(fourier.transform(builder.move_axis(x, axis, -2), points, inverse, onesided), -2, axis)


@OPERATORS.add("STFT", note=fourier.NOTE)
def stft(call: OnnxCall) -> Node:
    signal, step, window = call.input(0), positive(call.integer(1, "frame step"), "frame step"), call.optional(2)
    signal = with_min_rank(signal if signal.rank == 3 else unsqueeze(signal, [-1]), 3)
    points = call.integer(3, "frame length") if call.has(3) else window.size if window else signal.shape[1]
    count = maximum((signal.shape[1] - positive(int(points), "frame length")) // step + 1, 0)
    starts = builder.reshape(builder.mul(builder.arange(count, INT64), step), (count, 1))
    frames = builder.gather(signal, builder.add(starts, builder.arange(points, INT64)), 1)
    tapered = builder.mul(frames, unsqueeze(window, [-1])) if window else frames
    return fourier.transform(tapered, points, inverse=False, onesided=bool(call.attribute("onesided")))


@OPERATORS.add("MelWeightMatrix", shape_from_data=True)
def mel_weight_matrix(call: OnnxCall) -> Node:
    bands, points, rate = (positive(call.integer(index, "sizes and rate"), "sizes and rate") for index in range(3))
    lowest, highest = call.scalar(3, "lower edge"), call.scalar(4, "upper edge")
    limits.require_tensor((points // 2 + 1, bands), itemsize=8)
    low_mel, high_mel = (2595 * np.log10(1 + hertz / 700) for hertz in (lowest, highest))
    mels = np.linspace(low_mel, high_mel, bands + 2, endpoint=False)
    edges = (points + 1) * 700 * (10 ** (mels / 2595) - 1) // rate
    left, centre, right, bins = edges[:-2], edges[1:-1], edges[2:], np.arange(points // 2 + 1)[:, None]
    distance = np.maximum(
        (centre - bins) / np.maximum(centre - left, 1), (bins - centre) / np.maximum(right - centre, 1)
    )
    return constant(np.maximum(1 - distance, 0), dtype_of(call.attribute("output_datatype")))
