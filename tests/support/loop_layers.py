"""Layers written as plain loops over channels-last images, to judge the importers by."""

import numpy as np


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def standardized(x, axes, epsilon):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


def nchw(x):
    return np.moveaxis(x, -1, 1)


def patches(x, size, strides=None, pads=None, dilations=None, fill=0):
    """[batch, *places, *window, channels]"""
    ones = [1] * len(size)
    strides, dilations = np.array(strides or ones), np.array(dilations or ones)
    x = np.pad(x, [(0, 0), *(pads or [(0, 0)] * len(size)), (0, 0)], constant_values=fill)
    counts = (np.array(x.shape[1:-1]) - (np.array(size) - 1) * dilations - 1) // strides + 1
    result = np.zeros((len(x), *counts, *size, x.shape[-1]), x.dtype)
    for place in np.ndindex(*counts):
        for tap in np.ndindex(*size):
            result[:, *place, *tap] = x[:, *(place * strides + tap * dilations)]
    return result


def conv(x, weights, **window):
    """Weights are [*window, inputs per group, outputs]."""
    groups = x.shape[-1] // weights.shape[-2]
    taken = np.split(patches(x, weights.shape[:-2], **window), groups, -1)
    filters = np.split(weights, groups, -1)
    return np.concatenate([np.tensordot(a, b, weights.ndim - 1) for a, b in zip(taken, filters, strict=True)], -1)


def pool(function, x, size, **window):
    """The function is np.nanmax or np.nanmean: padding takes no part."""
    return function(patches(x, size, fill=np.nan, **window), tuple(range(-len(size) - 1, -1)))


def scattered(x, weights, stride):
    """A transposed convolution's full result, for weights [height, width, outputs, inputs]."""
    height, width, outputs, _ = weights.shape
    result = np.zeros((len(x), (x.shape[1] - 1) * stride + height, (x.shape[2] - 1) * stride + width, outputs), x.dtype)
    for row, column in np.ndindex(x.shape[1:3]):
        top, left = row * stride, column * stride
        result[:, top : top + height, left : left + width] += np.einsum("ni,hwoi->nhwo", x[:, row, column], weights)
    return result


def interpolated(x, rows, columns):
    for axis, places in (1, rows), (2, columns):
        x = np.apply_along_axis(lambda line, at=places: np.interp(at, np.arange(len(line)), line), axis, x)
    return x.astype(np.float32)


def local_response_norm(x, radius, bias, alpha, beta):
    sums = [(x[..., max(c - radius, 0) : c + radius + 1] ** 2).sum(-1) for c in range(x.shape[-1])]
    return x / (bias + alpha * np.stack(sums, -1)) ** beta


def assert_matches(actual, expected, name=""):
    expected = np.asarray(expected)
    expected = expected.astype(np.float32) if expected.dtype == np.float64 else expected
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), name
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=2e-5, err_msg=name)
