"""The kernels for tensors of any rank and dtype, against the reference."""

from itertools import permutations, product

import numpy as np
import pytest

from armplan_compiler.ir import builder, ops
from armplan_compiler.ir.ops.elementwise import BINARY, BITWISE, FLOAT_BINARY, INTEGER_UNARY, UNARY
from support.kernel_cases import SPECIAL_FLOATS, Cases
from support.plans import CORE_NAMES

pytestmark = pytest.mark.parametrize("core", CORE_NAMES)

ULP = 2.0**-23
SMALLEST_NORMAL = 2.0**-126
DTYPES = ["bool", *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64))]
DTYPES += ["float16", "float32", "float64"]


def edge_values(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        values = [*SPECIAL_FLOATS, 0.1, 7, -300.7, 65519, 65520, 2049, 2051, 3e-8, 2e-5, 2.0**31, 3e9, -(2.0**63)]
        with np.errstate(over="ignore"):
            return np.array(values).astype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    limits = np.iinfo(dtype)
    values = [limits.min, limits.max, 0, 1, -1, 2, -2, 7, -7, 100, 2049, 2**60 + 2**36 + 1]
    return np.array([value for value in values if limits.min <= value <= limits.max], dtype)


def test_unary_functions(core):
    cases = Cases()
    sweep = [*np.linspace(-12, 12, 2001), *np.linspace(-110, 88.7, 501), *np.geomspace(1e-12, 1, 50), 89, 200]
    x = cases.given([*SPECIAL_FLOATS, *sweep], "float32")
    moderate = cases.given([*SPECIAL_FLOATS, *np.linspace(-80, 80, 2001)], "float32")
    for function in UNARY.keys() - {"not", "gelu", "gelu_tanh", "silu"}:
        cases.check(ops.Unary(function), x, rtol=5 * ULP, atol=SMALLEST_NORMAL)
    cases.check(ops.Unary("silu"), moderate, rtol=5 * ULP)
    # For negative x the reference cancels 1 against erf or tanh, so it is itself good only to a few units of 1.
    for function in "gelu", "gelu_tanh":
        cases.check(ops.Unary(function), x, rtol=5 * ULP, atol=4 * ULP)
    for function, dtype in [*product(INTEGER_UNARY, ("int32", "int64")), ("not", "bool")]:
        cases.check(ops.Unary(function), cases.given(edge_values(dtype)))
    cases.run(core)


def test_binary_functions_and_selection(core):
    cases = Cases()
    for dtype, functions in [
        ("float32", BINARY.keys() - BITWISE.keys() - {"mul", "prelu"}),
        ("int32", BINARY.keys() - FLOAT_BINARY.keys()),
        ("int64", BINARY.keys() - FLOAT_BINARY.keys()),
        ("bool", BITWISE),
    ]:
        values = edge_values(dtype)
        a, b = cases.given(values[:, None]), cases.given(values[None])
        for function in sorted(functions):
            inexact = {"rtol": 3 * ULP, "atol": SMALLEST_NORMAL} if function in ("pow", "atan2") else {}
            cases.check(ops.Binary(function), a, b, **inexact)
    for dtype in "int8", "float16", "float32", "int64":
        for shapes in [(), (), ()], [(5, 7), (7,), ()], [(2, 1, 1, 6), (2, 3, 4, 6), (4, 1)], [(1, 2, 5, 3)] * 3:
            cases.check(ops.Where(), cases.any(shapes[0], "bool"), *(cases.any(shape, dtype) for shape in shapes[1:]))
    cases.check_between(ops.Where(), cases.any((1, 2, 5, 3), "bool"), cases.known((3,)), cases.strided((1, 2, 5, 3)))
    cases.run(core)


def test_casts(core):
    cases = Cases()
    for old in DTYPES:
        x = cases.given(np.concatenate([edge_values(old), cases.array(40, old)]))
        for new in DTYPES:
            cases.check(ops.Cast(np.dtype(new)), x)
    halves = np.arange(0, 2**16, 7, np.uint16).view(np.float16)
    halves = halves[np.isfinite(halves)]
    cases.check(ops.Cast(np.dtype("float32")), cases.given(halves))
    cases.check(ops.Cast(np.dtype("float16")), cases.given(halves.astype(np.float32) * (1 + 2**-11)))
    cases.check_between(ops.Cast(np.dtype("int16")), cases.strided((1, 3, 4, 5)))
    cases.run(core)


def test_movement(core):
    cases = Cases()
    for dtype in "uint8", "float32":
        for channels in 2, 3, 4, 5, 8, 19, 70:
            cases.check(ops.Transpose((0, 2, 3, 1)), cases.any((2, channels, 9, 11), dtype))
            cases.check(ops.Transpose((0, 3, 1, 2)), cases.any((1, 9, 11, channels), dtype))
        for shape in (1, 3, 5, 37), (1, 4, 2, 16), (1, 2, 3, 3):
            cases.check(ops.Transpose((0, 2, 3, 1)), cases.strided(shape, dtype))
        cases.check_between(ops.Transpose((0, 2, 3, 1)), cases.any((1, 3, 5, 37), dtype))
        x = cases.any((2, 3, 4, 5), dtype)
        for order in permutations(range(4)):
            cases.check(ops.Transpose(order), x)
    for dtype in "bool", "int16", "float32", "int64":
        cases.check(ops.Transpose((0, 1, 4, 2, 5, 3)), cases.any((2, 3, 2, 2, 5, 7), dtype))
        x = cases.any((4, 5, 23), dtype)
        cases.check(ops.Slice((range(3, -1, -1), range(1, 5, 2), range(22, 0, -3))), x)
        cases.check(ops.Slice((range(1, 4), range(2, 4), range(1, 22))), x)
        cases.check(ops.Slice((range(2, 3), range(4, 5), range(0, 23, 2))), x)
        for shape in (1, 1, 1), (3, 1, 17), (1, 4, 1):
            cases.check(ops.Broadcast((3, 4, 17)), cases.any(shape, dtype))
        cases.check(ops.Concat(1), x, cases.any((4, 1, 23), dtype), x)
        cases.check(ops.Concat(1), *(cases.any((9, 1), dtype) for _ in range(3)))
        for axis, index_type in product(range(3), ("int32", "int64")):
            cases.check(ops.Gather(axis), x, cases.given(edge_values(index_type)[None]))
        cases.check(ops.Gather(1), cases.known((3, 4), dtype), cases.given(-2, "int32"))
    cases.run(core)


def test_reductions_and_products(core):
    cases = Cases()
    axes = [(0,), (1,), (3,), (0, 2), (1, 3), (1, 2), (0, 1, 2, 3)]
    for dtype, chosen in product(("float32", "int32", "int64"), axes):
        x = cases.any((3, 2, 5, 19), dtype)
        sums = {"rtol": 2e-6, "atol": 1e-5} if dtype == "float32" else {}
        for function in "max", "min":
            cases.check(ops.Reduce(function, chosen), x)
        for function in ("sum", "prod", "mean") if sums else ("sum", "prod"):
            cases.check(ops.Reduce(function, chosen), x, **sums)
        cases.check(ops.CumSum(chosen[-1]), x)
    for chosen in (0, 2, 4), (1, 3, 5), (6,):
        cases.check(ops.Reduce("max", chosen), cases.any((2, 3, 2, 3, 2, 3, 1)))
    tenths = cases.given(np.full((20001, 3), 0.1, "float32"))
    cases.check(ops.Reduce("sum", (0,)), tenths, rtol=3e-6)
    cases.check(ops.Reduce("mean", (0, 1)), tenths, rtol=3e-6)
    cases.check(ops.Reduce("max", (1,)), cases.given(np.reshape(SPECIAL_FLOATS, (5, 3)), "float32"))
    for rows, depth, columns in (1, 1, 1), (4, 8, 16), (7, 13, 39), (9, 3, 2), (1, 5, 53), (67, 10, 23):
        for dtype, close in ("float32", {"rtol": 2e-6, "atol": 1e-5}), ("int32", {}), ("int64", {}):
            a, b = cases.any((2, rows, depth), dtype), cases.any((2, depth, columns), dtype)
            cases.check(ops.MatMul(), a, b, **close)
    for rows, depth, columns in (1, 8, 5), (4, 13, 7), (3, 2, 9), (2, 64, 4), (37, 13, 41):
        transposed = builder.transpose(cases.any((columns, 2, 1, depth)), (1, 2, 3, 0))
        repeated = builder.reshape(builder.broadcast(transposed, (2, 3, depth, columns)), (6, depth, columns))
        cases.check(ops.MatMul(), cases.any((6, rows, depth)), repeated, rtol=2e-6, atol=2e-5)
    cases.run(core)


def test_rankings(core):
    cases = Cases()
    for dtype, smallest in product(("float32", "int32", "int64", "int8", "uint8", "bool"), (False, True)):
        for length in 1, 5, 16, 21, 256, 300:
            x = cases.given(cases.random.choice(edge_values(dtype), (9, length)))
            cases.check(ops.ArgMax(1, smallest), x)
            cases.check(ops.ArgMax(1, smallest), cases.any((9, length), dtype))
            cases.check(ops.TopK(length // 3 + 1, smallest), x)
        cases.check(ops.ArgMax(0, smallest), x)
        cases.check(ops.TopK(300, smallest), x)
    corners = cases.random.integers(0, 8, (90, 2))
    boxes = np.concatenate([corners, corners + cases.random.integers(-1, 6, (90, 2))], 1).astype("float32") / 10
    scores = cases.random.integers(-3, 10, (4, 90)).astype("float32") / 10
    boxes[3, 0], boxes[5, 2], scores[0, :3], scores[1] = np.nan, np.inf, (np.nan, np.inf, -np.inf), -1
    for limit, min_score, max_overlap in (5, 0.3, 0.5), (100, -np.inf, 0.25), (40, 0, 0):
        cases.check(ops.SelectDetections(limit, min_score, max_overlap), cases.given(boxes), cases.given(scores))
    cases.run(core)


def test_threads_share_the_work(core):
    cases = Cases()
    x = cases.any((7, 101, 203))
    cases.check(ops.Transpose((0, 2, 1)), x)
    cases.check(ops.Transpose((1, 0, 2)), x)
    cases.check(ops.Concat(1), x, x)
    cases.check(ops.Binary("add"), x, cases.any((101, 1)))
    cases.check(ops.Gather(1), x, cases.given(np.arange(100, -1, -1), "int32"))
    cases.check(ops.Reduce("max", (1,)), x)
    cases.check(ops.ArgMax(2), x)
    cases.check(ops.TopK(3), x)
    cases.check(ops.CumSum(1), x)
    cases.check(ops.Softmax(2), x, rtol=3e-6)
    cases.check(ops.MatMul(), x, cases.any((7, 203, 3)), atol=2e-4)
    cases.run(core, threads=3)


def check_random_layout(cases):
    """A random shape through every kernel whose loops the host merges."""
    random = cases.random
    shape = tuple(random.choice([1, 1, 2, 3, 4, 7], random.integers(1, 6)).tolist())
    rank, dtype = len(shape), random.choice(["int8", "float32"])

    def operand(dtype):
        sizes = tuple(size if random.random() < 0.7 else 1 for size in shape)[random.integers(rank) // 2 :]
        return random.choice([cases.any, cases.known, cases.strided])(sizes, dtype)

    x = cases.strided(shape, dtype)
    subtract = ops.IntAdd((1, 2), (9000, -7000), 14, 3) if dtype == "int8" else ops.Binary("sub")
    cases.check_between(subtract, x, operand(dtype))
    cases.check(subtract, operand(dtype), operand(dtype))
    cases.check(ops.Where(), operand("bool"), operand(dtype), x)
    cases.check(ops.Transpose(tuple(random.permutation(rank).tolist())), x)
    cases.check(ops.Slice(tuple(range(size)[:: random.choice([1, 1, 2, -1])] for size in shape)), x)
    cases.check(ops.Broadcast(tuple(size if size > 1 else int(random.integers(1, 4)) for size in shape)), x)
    cases.check(ops.Pad(tuple(tuple(random.choice([0, 0, 0, 2], 2).tolist()) for _ in shape), 5), x)
    cases.check(ops.Reduce("min", tuple(np.flatnonzero(random.random(rank) < 0.5).tolist())), cases.any(shape))


def test_random_layouts(core):
    cases = Cases(seed=CORE_NAMES.index(core))
    for _ in range(25):
        check_random_layout(cases)
    cases.run(core)
