"""Audio front ends. A Fourier transform of fixed length is a product with a constant matrix."""

import math

import numpy as np

from ... import limits
from ...ir import builder
from ...ir.graph import FLOAT32, INT32, Array, Node, constant, require
from ..core.checks import positive
from ..lowerings.movement import split
from .call import OPERATORS, GraphDefCall
from .complex_numbers import pair, squared_magnitude

LOG_FLOOR = 1e-12


def _spectrum(frames: Node, length: int, window: Array | None = None) -> Node:
    """The frames are cut or padded with zeros to this length."""
    frames = builder.narrow(frames, -1, 0, positive(length, "transform length"))
    limits.require_tensor((length, frames.shape[-1]), itemsize=8)
    angles = -2 * np.pi / length * np.outer(np.arange(length // 2 + 1), np.arange(frames.shape[-1]))
    basis = np.concatenate([np.cos(angles), np.sin(angles)])
    return pair(*split(builder.dense(frames, constant(basis if window is None else basis * window, FLOAT32)), -1, 2))


@OPERATORS.add("RFFT")
def rfft(call: GraphDefCall) -> Node:
    return _spectrum(call.input(0), call.integer(1, "length"))


@OPERATORS.add("AudioSpectrogram")
def audio_spectrogram(call: GraphDefCall) -> Node:
    """Turns [samples, channels] into [channels, frames, frequencies], with a periodic Hann window."""
    samples = call.input(0)
    size, stride = (positive(call.attribute(key, int), key) for key in ("window_size", "stride"))
    require(samples.rank == 2 and samples.shape[0] >= size, f"{list(samples.shape)} holds no window of {size} samples")
    starts = np.arange(0, samples.shape[0] - size + 1, stride)
    limits.require_tensor((len(starts), size))
    indices = starts[:, None] + np.arange(size)
    frames = builder.gather(builder.transpose(samples, (1, 0)), constant(indices, INT32), 1)
    power = squared_magnitude(_spectrum(frames, 1 << (size - 1).bit_length(), np.hanning(size + 1)[:-1]))
    return power if call.attribute("magnitude_squared", bool, False) else builder.unary("sqrt", power)


@OPERATORS.add("Mfcc", note="The sample rate must be a constant, or pinned with --set.")
def mfcc(call: GraphDefCall) -> Node:
    power, rate = call.input(0), call.integer(1, "sample rate")
    bands, count = call.attribute("filterbank_channel_count", int, 40), call.attribute("dct_coefficient_count", int, 13)
    require(builder.size_of(power, -1) > 1, "its spectrogram needs at least two frequencies")
    require(min(bands, count, rate) > 0, "its channel count, coefficient count and sample rate must be positive")
    limits.require_tensor((bands, max(count, power.shape[-1])), itemsize=8)
    hertz = call.attribute("lower_frequency_limit", float, 20.0), call.attribute("upper_frequency_limit", float, 4000.0)
    require(all(map(math.isfinite, hertz)), "its frequency limits must be finite")
    filters = _mel_filters(power.shape[-1], rate, bands, *hertz)
    energies = builder.dense(builder.unary("sqrt", power), constant(filters, FLOAT32))
    cosines = math.sqrt(2 / bands) * np.cos(np.pi / bands * np.outer(np.arange(count), np.arange(bands) + 0.5))
    return builder.dense(builder.unary("log", builder.clip(energies, LOG_FLOOR)), constant(cosines, FLOAT32))


def _mel_filters(bins: int, rate: int, bands: int, lowest: float, highest: float) -> Array:
    """Returns triangular filters that are evenly spaced on the mel scale, as [bands, bins]."""
    index, hertz_per_bin = np.arange(bins), rate / 2 / (bins - 1)
    low, high = np.log1p(np.array([lowest, highest]) / 700)
    positions = (np.log1p(index * hertz_per_bin / 700) - low) / (high - low) * (bands + 1)
    used = (int(1.5 + lowest / hertz_per_bin) <= index) & (index <= int(highest / hertz_per_bin))
    return np.asarray(np.maximum(1 - np.abs(positions - np.arange(1, bands + 1)[:, None]), 0) * used)
