"""Lengths that the data decides, against ONNX Runtime. Each model runs where it finds many, one and nothing."""

import numpy as np
import pytest

from armplan_boards import CORES
from armplan_compiler.backends.cpu import CpuBackend
from armplan_compiler.errors import ModelError
from armplan_compiler.importers import import_model
from armplan_compiler.ir import reference
from armplan_compiler.ir.sizes import capacities, varies
from armplan_compiler.passes import simplify
from armplan_compiler.schedule.planner import make_schedule
from support.onnx_models import assert_matches_onnx_runtime, model_of, noise, run_onnx_runtime, saved

NUMBERS = {
    **{f"i{value}": np.int64(value) for value in (0, 1, 2, 9)},
    **{f"v{value}": np.int64([value]) for value in (0, 1, 2, 5)},
    "huge": np.int64([2**63 - 1]),
    "zero": np.float32(0),
    "half": np.float32([0.5]),
    "third": np.float32([1 / 3]),
}
MASKED = "mask = Greater(s, zero) found = NonZero(mask) places = Transpose(found) rows = GatherND(x, places) "
COUNTED = "n = Shape<end=1>(rows) "
SUMMED = "above = Greater(s, zero) ones = Cast<to=7>(above) n = ReduceSum(ones) "


def branches(then, otherwise):
    return (
        f"size = Size(rows) empty = Equal(size, i0) y = If<then_branch = a() => (float[] t) {{ {then} }}, "
        f"else_branch = b() => (float[] e) {{ {otherwise} }}>(empty)"
    )


NOTHING = "t = Constant<value = float[0, 4] {}>()"
AFTER_A_MASK = {
    "coordinates": "m = Greater(x, zero) k = Compress<axis=0>(m, mask) r = Unsqueeze(k, v1) "
    "c = NonZero(r) y = Cast<to=1>(c)",
    "compress flat": "y = Compress(x, mask)",
    "compress by a longer mask": "y = Compress<axis=1>(x, mask)",
    "one mask made twice": "again = Greater(s, zero) u = Unsqueeze(s, v1) "
    "c = Compress<axis=0>(u, again) y = Concat<axis=1>(rows, c)",
    "expanded mask": "u = Unsqueeze(mask, v1) d = Shape(x) m = Expand(u, d) f = NonZero(m) p = Transpose(f) "
    "g = GatherND(x, p) to = Constant<value_ints=[-1, 4]>() r = Reshape(g, to) y = Add(r, rows)",
    "mask of a mask": "c = Gather<axis=1>(rows, i1) m = Less(c, zero) y = Compress<axis=0>(rows, m)",
    "gather elements": "best = ArgMax<axis=1>(rows) y = GatherElements<axis=1>(rows, best)",
    "scatter": "new = Neg(rows) y = ScatterND(x, places, new)",
    "scatter into what varies": "best = ArgMax<axis=1>(rows) new = Cast<to=1>(best) "
    "y = ScatterElements<axis=1>(rows, best, new)",
    "scatter and add": 'y = ScatterND<reduction="add">(x, places, rows)',
    "top k": COUNTED + "k = Min(n, v5) y, order = TopK<axis=0>(rows, k)",
    "top k of a sum": SUMMED + "y, order = TopK(s, n)",
    "slice to a sum": SUMMED + "y = Slice(x, v1, n)",
    "slice to a negative end": SUMMED + "end = Neg(n) ends = Concat<axis=0>(end, v2) "
    "starts = Concat<axis=0>(v0, v0) y = Slice(x, starts, ends)",
    "pad or crop": COUNTED + "more = Sub(v5, n) pads = Concat<axis=0>(v0, v0, more, v0) y = Pad(rows, pads)",
    "join": "y = Concat<axis=0>(rows, x, rows)",
    "softmax": "y = Softmax<axis=0>(rows)",
    **{kind: f"y = Reduce{kind}<axes=[0]>(rows)" for kind in ("Max", "Min", "Prod", "Mean", "L2", "LogSumExp")},
    "product of depth 0": "t = Transpose(rows) y = MatMul(t, rows)",
    "mask in a loop": "y = Loop<body = c(int64 i, bool on, float[12] t) => (bool go, float[12] next) { "
    "go = Identity(on) m = Greater(t, zero) k = Compress(t, m) top = ReduceL1(k) part = Mul(top, third) "
    'next = Sub(t, part) }>(i9, "", s)',
    "if, with an empty side": branches(NOTHING, "top = ReduceMax(rows) e = Sub(rows, top)"),
    "if, with a filler row": branches("t = Slice(x, v0, v1)", "e = Neg(rows)"),
    "if, around the first row": branches("t = Gather(x, i2)", "e = Gather(rows, i0)"),
}  # fmt: skip


def masked_model(body, folder):
    return saved(model_of(f"(float[12, 4] x, float[12] s) => (float[] y) {{ {MASKED} {body} }}", **NUMBERS), folder)


@pytest.mark.parametrize("name", AFTER_A_MASK)
def test_after_a_mask(name, tmp_path):
    path = masked_model(AFTER_A_MASK[name], tmp_path)
    graph = simplify(import_model([path]))
    make_schedule(graph, CpuBackend(CORES["cortex-a9"]))
    for count in 0, 1, 7, 12:
        inputs = {"x": noise(12, 4), "s": np.random.default_rng(0).permutation(np.arange(12, dtype="f") + count - 11)}
        expected = run_onnx_runtime(path, inputs)["y"]
        np.testing.assert_allclose(reference.run(graph, inputs)["y"], expected, 1e-5, 1e-6, strict=True)


def test_padding_to_a_number_of_rows_gives_a_fixed_shape(tmp_path):
    assert import_model([masked_model(AFTER_A_MASK["pad or crop"], tmp_path)]).outputs["y"].shape == (5, 4)


def test_different_masks_have_different_lengths(tmp_path):
    body = "other = Greater(s, half) c = Compress<axis=0>(x, other) y = Add(rows, c)"
    with pytest.raises(ModelError, match=r"do not broadcast.* the data decides the length of 'c' and 'found'"):
        import_model([masked_model(body, tmp_path)])


def test_no_option_is_advised_for_a_length_that_the_data_decides(tmp_path):
    body = "r = Transpose(rows) u = Unsqueeze(r, v0) y = MaxPool<kernel_shape=[2]>(u)"
    with pytest.raises(ModelError, match=r"at the least length\. Here the data decides") as refusal:
        import_model([masked_model(body, tmp_path)])
    assert "--dim" not in str(refusal.value)


def test_branches_of_different_ranks_are_refused(tmp_path):
    with pytest.raises(ModelError, match=r"its branches give float32\[12\] and float32\[found, 4\]"):
        import_model([masked_model(branches("t = Neg(s)", "e = Neg(rows)"), tmp_path)])


@pytest.mark.parametrize("centres", [0, 1])
@pytest.mark.parametrize(
    "operands",
    ["", ", v0, half", ", v5", ", huge, third", ", v5, third, half", ', huge, "", half', ", most, overlap, least"],
)
def test_suppression(operands, centres, tmp_path):
    """Corners on a grid, in any order, and few distinct scores give ties and values exactly at the thresholds."""
    ports = "(float[2, 40, 4] boxes, float[2, 3, 40] scores, int64[1] most, float[1] overlap, float[1] least)"
    body = f"y = NonMaxSuppression<center_point_box={centres}>(boxes, scores{operands})"
    path, random = (
        saved(model_of(f"{ports} => (int64[] y) {{ {body} }}", **NUMBERS), tmp_path),
        np.random.default_rng(0),
    )
    for most, highest in (4, 8), (99, 8), (-1, 8), (4, 3):
        boxes, scores = random.integers(-1, 6, (2, 40, 4)), random.integers(-2, highest, (2, 3, 40)) / 4
        given = {"boxes": boxes, "scores": scores, "overlap": [0.25], "least": [0.5]}
        given = {name: np.float32(value) for name, value in given.items()}
        assert_matches_onnx_runtime(path, most=np.int64([most]), **given)


def test_a_large_detector_needs_little_more_memory_than_its_worst_result(tmp_path):
    body = "y = NonMaxSuppression(boxes, scores, huge, half, third)"
    text = f"(float[1, 8400, 4] boxes, float[1, 80, 8400] scores) => (int64[] y) {{ {body} }}"
    graph = simplify(import_model([saved(model_of(text, **NUMBERS), tmp_path)]))
    assert varies(*graph.outputs["y"].shape) and capacities(graph.outputs["y"].shape) == (80 * 8400, 3)
    scores_indices_and_result = 80 * 8400 * (4 + 4 + 3 * 8)
    assert make_schedule(graph, CpuBackend(CORES["cortex-a9"])).arena.size < 1.02 * scores_indices_and_result
