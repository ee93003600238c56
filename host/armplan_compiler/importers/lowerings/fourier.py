"""Fourier transforms, as products with a constant matrix. The last axis holds the real and any imaginary part."""

import numpy as np

from ...ir import builder
from ...ir.graph import FLOAT32, Node, constant, require

LONGEST_TRANSFORM = 4096
NOTE = f"a matrix product; at most {LONGEST_TRANSFORM} points"


def transform(x: Node, points: int, inverse: bool, onesided: bool) -> Node:
    """Transforms along the last axis but one. The matrix holds NumPy's transform of each unit impulse."""
    x = builder.narrow(x, -2, 0, max(points, 0))
    *batch, length, parts = x.shape
    require(min(points, length) > 0, "it must have at least one point")
    require(max(points, length) <= LONGEST_TRANSFORM, f"it has more than {LONGEST_TRANSFORM} points")
    require(parts in (1, 2), f"the last axis of {list(x.shape)} is neither real nor complex")
    units = np.kron(np.eye(length), np.array([[1], [1j]])[:parts])
    if inverse and onesided:
        matrix = np.fft.irfft(units, points)[..., None]
    else:
        spectra = (np.fft.ifft if inverse else np.fft.fft)(units, points)[:, : points // 2 + 1 if onesided else None]
        matrix = np.stack([spectra.real, spectra.imag], -1)
    product = builder.matmul(
        builder.reshape(x, (-1, length * parts)), constant(matrix.reshape(len(units), -1), FLOAT32)
    )
    return builder.reshape(product, (*batch, *matrix.shape[1:]))
