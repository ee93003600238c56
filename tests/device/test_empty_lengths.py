"""Every kernel that takes a varying size, in runs where the data makes that size 0 or 1."""

import numpy as np
import pytest

from armplan_boards import CORES
from armplan_compiler.bundle.makefile import makefile
from armplan_compiler.bundle.sources import gather_sources, write_files
from armplan_compiler.ir import builder, ops, reference
from armplan_compiler.ir.graph import FLOAT32, INT8, INT32, INT64, Graph, Quantization, apply, constant, placeholder
from armplan_compiler.ir.lengths import measure, with_measured_lengths
from armplan_compiler.ir.sizes import minimum
from support.gcc import make
from support.planning import make_plan
from support.plans import run_in, run_sequence, write_data

RANDOM = np.random.default_rng(0)
COUNTS = [9, 0, 1, 0, 5]
"""A full run comes first, so that stale values lie past the length of each later one."""


def noise(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def along_one_axis(x, axis):
    """The results of every operator that takes x's type, working along the axis that varies."""
    size, last = x.shape[axis], builder.move_axis(x, axis, -1)
    others = [index for index in range(x.rank) if index != axis]

    def padded(before, after):
        return builder.pad(x, [(before, after) if index == axis else (0, 1) for index in range(x.rank)], 3)

    yield from (last, padded(1, 2), padded(0, 4 - size), apply(ops.ArgMax(axis), x), apply(ops.ArgMax(others[0]), x))
    yield from (apply(ops.TopK(minimum(size, 3)), last), builder.gather(x, constant([0, -1], INT32), axis))
    yield from (builder.narrow(x, axis, *bounds) for bounds in ((1, None), (-2, None), (None, None, -2)))
    yield builder.concat([x, builder.gather(x, constant([0], INT32), axis), x], axis)
    if x.dtype != INT8:
        yield from (
            builder.reduce(name, x, axes) for name in ("sum", "prod", "max", "min") for axes in ([axis], [0, 2])
        )
        yield from (apply(ops.CumSum(axis), x), builder.matmul(last, builder.transpose(last, (0, 2, 1))))
        yield builder.where(builder.binary("less", x, 0), x, builder.reduce("max", x, others[:1]))
    if x.dtype == FLOAT32:
        yield from (builder.reduce("mean", x, [axis]), builder.softmax(x, axis), apply(ops.Normalize(1e-3), last))


def every_kernel():
    x, count = placeholder("x", (9, 2, 3)), placeholder("count", (), INT32)
    kept = builder.narrow(x, 0, 0, size := measure(count, 9))
    levels = apply(ops.Quantize(Quantization(0.05, 3)), kept)
    typed = [kept, levels, *(builder.cast(builder.mul(kept, 3), dtype) for dtype in (INT32, INT64))]
    results = [y for x in typed for axis in (0, 2) for y in along_one_axis(builder.move_axis(x, 0, axis), axis)]
    results += along_one_axis(builder.move_axis(kept, 0, 1), 1)

    rows, mask = builder.reshape(kept, (size, 6)), builder.binary("less", 0, kept)
    picks = apply(
        ops.SelectDetections(4, -1, 0.3),
        builder.narrow(rows, 1, 0, 4),
        builder.transpose(builder.narrow(rows, 1, 4, 6), (1, 0)),
    )
    places = apply(ops.NonZero(measure(apply(ops.CountNonZero(), mask), 54)), mask)
    powers = np.rint(np.exp(-0.03 * np.arange(256)) * 2**24).astype(np.uint32)
    results += [
        apply(
            ops.ListDetections(measure(builder.reduce("sum", apply(ops.CountDetections(), picks), [0]), 8)),
            builder.reshape(picks, (1, 2, 4)),
        ),
        apply(ops.Scatter(), constant(noise(60)), places, builder.gather(builder.reshape(kept, [-1]), places)),
        apply(ops.Scatter(), rows, constant([0, 3], INT32), constant(noise(2, 6))),
        builder.unary("tanh", builder.dense(rows, constant(noise(5, 6)))),
        builder.conv(builder.reshape(kept, (1, size, 2, 3)), constant(noise(4, 1, 1, 3)), None, ops.Window()),
        apply(ops.IntSoftmax(powers, 256, -128), builder.move_axis(levels, 0, -1)),
        apply(ops.Dequantize(Quantization(0.1, 0)), apply(ops.Lookup(np.arange(-128, 128, dtype=INT8)), levels)),
        builder.broadcast(constant(noise(2, 1, 3)), (2, size, 3)),
        constant([size, 2 * size], INT64),
    ]
    outputs = {f"{index}: {y.op.kind} to {y.dtype}": y for index, y in enumerate(results)}
    return with_measured_lengths(Graph({"x": x, "count": count}, outputs))


@pytest.fixture(scope="module")
def runs():
    graph, steps = every_kernel(), [{"x": noise(9, 2, 3), "count": np.int32(count)} for count in COUNTS]
    return graph, steps, list(reference.run_sequence(graph, steps))


def assert_equal(actual, expected, count):
    for name, array in expected.items():
        tolerance = 1e-4 * (array.dtype.kind == "f")
        np.testing.assert_allclose(actual[name], array, tolerance, tolerance, strict=True, err_msg=f"{name}, {count}")


@pytest.mark.parametrize("core", ["portable", "cortex-a9", "cortex-a76"])
def test_results(core, runs):
    graph, steps, expected = runs
    for results in zip(run_sequence(graph, core, steps, threads=2), expected, COUNTS, strict=True):
        assert_equal(*results)


@pytest.mark.slow
def test_sanitizers_find_nothing(runs, tmp_path):
    (graph, steps, expected), core = runs, CORES["portable"]
    sources = gather_sources(plan := make_plan(graph, core))
    write_files({**sources.files, "Makefile": makefile(sources, core)}, tmp_path)
    flags = "-O0 -fsanitize=address,undefined -fno-sanitize-recover=all"
    make(tmp_path, core, f"CFLAGS={flags}", f"LDFLAGS={flags}", "runner")
    for inputs, wanted, count in zip(steps, expected, COUNTS, strict=True):
        write_data(graph, plan, inputs, tmp_path)
        assert_equal(run_in(tmp_path, graph, ["./runner", "run", "weights", 2, "inputs", "outputs"]), wanted, count)
