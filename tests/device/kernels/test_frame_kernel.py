"""Converting frames gives the reference's bytes, for every layout of planes and every way of resizing."""

import itertools

import numpy as np
import pytest

from armplan_compiler.adapters.convert_frame import ConvertFrame
from armplan_compiler.ir import builder
from armplan_compiler.ir.frames import COLOR_SPACES, FORMATS, Frame
from armplan_compiler.ir.graph import apply
from armplan_compiler.ir.preprocessing import Preprocessing
from support.convolutions import window
from support.kernel_cases import Cases

GEOMETRIES = [
    ((40, 6), (40, 6), "crop"),  # no blending
    ((38, 10), (38, 16), "pad"),
    ((20, 30), (45, 9), "pad"),  # a picture narrower than a vector, between bars
    ((70, 12), (33, 7), "stretch"),
    ((400, 8), (17, 3), "stretch"),  # a window for every pixel or two
    ((10, 4), (37, 13), "crop"),  # enlarged, so that rows are shared
    ((2, 2), (1, 1), "stretch"),
]
LEVELS = np.arange(256)


def value_tables(random):
    for channels in 3, 1:
        yield (LEVELS + np.array([[128], [0], [7]])[:channels]).astype(np.int8)
        yield random.integers(256, size=(channels, 256), dtype=np.uint8)
        yield ((LEVELS - random.uniform(0, 255, (channels, 1))) / random.uniform(50, 99, (channels, 1))).astype("f4")


@pytest.mark.parametrize("core", ["portable", "cortex-a9", "cortex-a53"])
def test_frames(core, shrink_cache):
    shrink_cache(core, 1024)
    cases = Cases()
    tables, colors = itertools.cycle(list(value_tables(cases.random))), itertools.cycle(COLOR_SPACES)
    for index, (name, (picture, size, resize)) in enumerate(itertools.product(FORMATS, GEOMETRIES)):
        stride = 4 * picture[0] + 6 if index % 5 == 0 else None
        frame = Frame(*picture, name, stride, next(colors) if FORMATS[name].is_yuv else None)
        op = ConvertFrame(frame, Preprocessing(resize).fit(picture, size), next(tables), is_bgr=index % 4 == 1)
        source, tolerance = cases.any(frame.shape, "uint8"), 2e-6 * (op.values.dtype.kind == "f")
        (cases.check_between if index % 11 < 3 else cases.check)(op, source, atol=tolerance)
        if tolerance and index % 4 == 0:
            weights = cases.known((4, 3, 3, len(op.values)))
            in_a_chain = builder.conv(apply(op, source), weights, None, window(3, stride=2))
            cases.check(in_a_chain.op, *in_a_chain.inputs, atol=1e-3)
    cases.run(core, threads=2)
