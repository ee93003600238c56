"""The pools' NumPy reference, against the definition that visits every tap."""

import functools
import time

import numpy as np
import pytest

from armplan_compiler.ir import ops
from armplan_compiler.ir.graph import apply, constant
from armplan_compiler.ir.ops.rounding import Rescale


def random_window(generator):
    def pair(low, high):
        return tuple(generator.integers(low, high, 2, endpoint=True).tolist())

    window = ops.Window(pair(1, 14), pair(1, 4), pair(1, 3), (pair(0, 9), pair(0, 9)))
    return window, (2, *(max(window.span(i) - sum(window.pads[i]), 1) + pair(0, 30)[0] for i in (0, 1)), 3)


@pytest.mark.parametrize("seed", range(40))
def test_every_window_holds_its_own_taps_and_no_others(seed):
    generator = np.random.default_rng(seed)
    window, shape = random_window(generator)
    whole = generator.integers(-128, 128, shape, np.int32)
    real = whole.astype(np.float64)
    real.flat[generator.integers(0, real.size, 4)] = np.inf, -np.inf, np.nan, 2.0**100
    with np.errstate(invalid="ignore"):
        for x, combine, identity in (
            (whole, np.add, 0), (real, np.add, 0),
            (whole.astype(np.int8), np.maximum, -128), (real, np.maximum, -np.inf),
        ):  # fmt: skip
            expected = functools.reduce(combine, window.taps(x, identity))
            np.testing.assert_array_equal(window.reduce(x, combine, identity), expected, strict=True)


WIDE = ops.Window((401, 401), pads=((200, 200), (200, 200)))


@pytest.mark.parametrize(
    ("pool", "dtype"),
    [
        (ops.MaxPool(WIDE), np.float32),
        (ops.AveragePool(WIDE), np.float32),
        (ops.IntAveragePool(WIDE, 0, Rescale.by(1 / 401**2, 0)), np.int8),
    ],
    ids=["max", "average", "integer"],
)
def test_a_wide_window_is_quick_and_within_the_folding_limit(pool, dtype):
    """Tap by tap, this is 40 billion steps."""
    start = time.process_time()
    pooled = apply(pool, constant(np.ones((1, 500, 500, 1), dtype)))
    assert pooled.data[0, 250, 250, 0] == 1
    assert time.process_time() - start < 2
