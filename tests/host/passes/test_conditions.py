"""Each pass on both sides of the condition under which it keeps values, with ONNX Runtime's results as expected."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper, parser

from armplan_compiler.importers import import_model
from armplan_compiler.ir import builder, reference
from armplan_compiler.ir.graph import placeholder
from armplan_compiler.passes import simplify
from support.onnx_models import run_onnx_runtime
from support.passes import graph_of, layers, noise

LOWEST = np.finfo(np.float32).min
NOT_FINITE = [np.nan, np.inf, -np.inf, -2, 0, 3]
IMAGE, FILTERS = noise(1, 4, 5, 6), noise(4, 4, 3, 3) / 6
BYTES = np.arange(-128, 128, dtype=np.int8).reshape(1, 4, 8, 8)


@pytest.fixture
def simplified(tmp_path):
    """Takes nodes in ONNX's syntax, and returns the layers that remain once it has checked the output y.

    Operands whose names start with x are inputs, and the others are constants.
    """

    def check(text, atol=0, **operands):
        arrays = {name: np.asarray(value) for name, value in operands.items()}
        arrays = {name: x.astype(np.float32) if x.dtype == np.float64 else x for name, x in arrays.items()}
        inputs = {name: x for name, x in arrays.items() if name.startswith("x")}
        graph = helper.make_graph(
            [parser.parse_node(node) for node in text.split(";")],
            "case",
            [
                helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
                for n, x in inputs.items()
            ],
            [helper.make_empty_tensor_value_info("y")],
            [numpy_helper.from_array(x, name) for name, x in arrays.items() if name not in inputs],
        )
        path = tmp_path / "model.onnx"
        onnx.save(helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)]), path)
        result = simplify(import_model([path]))
        actual, expected = reference.run(result, inputs)["y"], run_onnx_runtime(path, inputs)["y"]
        assert actual.dtype == expected.dtype
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=1e-5, atol=atol, strict=True)
        return layers(result)

    return check


class TestMergeScales:
    CHAIN = "s = Mul(x, a); t = Add(s, b); u = Mul(t, c); y = Add(u, d)"

    def test_ordinary_chain_merges(self, simplified):
        assert simplified(self.CHAIN, x=[0.0, 9, 255], a=1 / 255, b=-0.45, c=4.4, d=0.1) == {"mul": 1, "add": 1}

    @pytest.mark.parametrize(("large", "count"), [(-8.0, 2), (-1e4, 3), (-1e9, 3), (LOWEST, 3)])
    def test_bias_survives_a_mask(self, simplified, large, count):
        text = "s = Sub(one, x); t = Mul(s, large); y = Add(t, bias)"
        assert simplified(text, x=[1.0, 1, 0], one=1.0, large=large, bias=[0.3, -2.1, 1]).total() == count

    @pytest.mark.parametrize(("epsilon", "count"), [(0.1, 2), (1e-5, 3), (1e-8, 3)])
    def test_epsilon_survives_a_cancellation(self, simplified, epsilon, count):
        text = "s = Mul(x, half); t = Sub(s, one); y = Add(t, epsilon)"
        assert simplified(text, x=[2.0, 3], half=0.5, one=1.0, epsilon=epsilon).total() == count

    @pytest.mark.parametrize(("fraction", "count"), [(0.875, 2), (0.8566, 3)])
    def test_offset_in_two_parts(self, simplified, fraction, count):
        text, x = "s = Sub(x, whole); t = Sub(s, fraction); y = Div(t, std)", 48 + fraction + 2e-4 * noise(8)
        assert simplified(text, x=x, whole=48.0, fraction=fraction, std=2e-4).total() == count

    @pytest.mark.parametrize(("shift", "count"), [(2.0, 0), (1.5 * 2**23, 2)])
    def test_adding_and_subtracting_may_round(self, simplified, shift, count):
        assert simplified("s = Add(x, b); y = Sub(s, b)", x=[0.3, 1.7], b=shift).total() == count

    @pytest.mark.parametrize(("x", "scale", "count"), [(1.0, 1e-6, 1), (1e30, 1e-25, 2), (1e-30, 1e25, 2)])
    def test_merged_scale_stays_in_range(self, simplified, x, scale, count):
        assert simplified("s = Mul(x, a); y = Mul(s, a)", x=[x], a=scale) == {"mul": count}

    @pytest.mark.parametrize(("last", "count"), [("Neg(u)", 1), ("Floor(u)", 2), ("Cast<to=6>(u)", 2)])
    def test_last_bit_is_kept_before_a_jump(self, simplified, last, count):
        text = f"s = Mul(x, a); t = Mul(s, b); u = Abs(t); y = {last}"
        assert simplified(text, x=np.arange(2000.0), a=1 / 41, b=41.0)["mul"] == count

    def test_zero_times_infinity_is_nan(self, simplified):
        assert simplified("s = Mul(x, a); y = Mul(s, b)", x=NOT_FINITE, a=0.0, b=2.0) == {"mul": 1}


class TestFoldScales:
    WEIGHTS = noise(3, 2)

    @pytest.mark.parametrize(
        ("mean", "std", "folds"), [(0.45, 0.22, True), (124.0, 58.0, True), (48.86, 2e-4, False), (1.0, 1e-3, False)]
    )
    def test_standardized_input(self, simplified, mean, std, folds):
        text = "s = Sub(x, mean); t = Div(s, std); y = MatMul(t, w)"
        left = simplified(text, 2e-6, x=mean + std * noise(8, 3), mean=mean, std=std, w=self.WEIGHTS)
        assert (left == {"Conv": 1}) == folds

    def test_mean_without_a_scale_stays(self, simplified):
        x = 2.35 + 1e-4 * noise(8, 3)
        assert "sub" in simplified("s = Sub(x, mean); y = MatMul(s, w)", 1e-10, x=x, mean=2.35, w=self.WEIGHTS)

    def test_shift_before_large_weights_stays(self, simplified):
        text, x = "s = Sub(x, mean); t = Mul(s, a); y = MatMul(t, w)", 2.35 + 1e-4 * noise(8, 3)
        assert "sub" in simplified(text, 2e-6, x=x, mean=2.35, a=2.0, w=self.WEIGHTS * 5e3)

    @pytest.mark.parametrize("pad", [0, 1])
    def test_padding_is_not_shifted(self, simplified, pad):
        text = f"s = Sub(x, b); t = Mul(s, a); y = Conv<pads=[{pad}, 0, 0, 0]>(t, w)"
        left = simplified(text, 1e-5, x=IMAGE, a=2.0, b=0.5, w=FILTERS)
        assert (left["sub"], left["mul"]) == (pad, 0)

    @pytest.mark.parametrize(("mean", "std", "folds"), [(0.5, 2.0, True), (3000.0, 2000.0, True), (48.86, 2e-4, False)])
    def test_standardized_output(self, simplified, mean, std, folds):
        text = "s = MatMul(x, w); t = Sub(s, mean); y = Div(t, std)"
        left = simplified(text, 1e-6, x=mean + std * noise(8, 3), w=np.eye(3), mean=mean, std=std)
        assert (left == {"Conv": 1}) == folds

    def test_bias_survives_a_mask_that_a_layer_computes(self, simplified):
        text = "s = MatMul(x, w); t = Sub(one, s); u = Mul(t, large); y = Add(u, bias)"
        assert "add" in simplified(text, x=[[1.0, 0]], w=np.eye(2), one=1.0, large=-1e9, bias=0.3)

    def test_adding_and_subtracting_may_round(self, simplified):
        text = "s = MatMul(x, w); t = Add(s, b); y = Sub(t, b)"
        assert simplified(text, x=noise(8, 3), w=self.WEIGHTS, b=1.5 * 2**23).total() == 3

    @pytest.mark.parametrize("text", ["s = Mul(x, a); y = MatMul(s, w)", "s = MatMul(x, w); y = Mul(s, a)"])
    @pytest.mark.parametrize(("x", "factor", "folds"), [(1, 1e-6, True), (1e30, 1e-25, False), (1e-30, 1e25, False)])
    def test_weights_stay_in_range(self, simplified, text, x, factor, folds):
        left = simplified(text, x=np.full((1, 3), float(x)), a=factor, w=np.abs(self.WEIGHTS) * factor)
        assert (left == {"Conv": 1}) == folds

    def test_batch_norm_with_dead_channels_folds(self, simplified):
        text = "s = Conv(x, w); t = BatchNormalization(s, scale, b, b, variance); y = Relu(t)"
        statistics = {"scale": [1e-38, 0, 1, 0.5], "b": noise(4) / 4, "variance": [1.0, 1, 1, 0]}
        assert simplified(text, 1e-4, x=IMAGE, w=FILTERS, **statistics).keys() == {"Conv", "Transpose"}


class TestRecogniseActivations:
    @pytest.mark.parametrize(
        ("text", "fuses"),
        [
            ("c = Greater(x, zero); s = Mul(x, a); y = Where(c, x, s)", True),
            ("s = Mul(x, a); y = Max(s, x)", True),
            ("c = Less(x, zero); s = Where(c, a, one); y = Mul(s, x)", True),
            ("c = Greater(x, zero); y = Where(c, x, zero)", False),
            ("c = Less(x, zero); y = Where(c, zero, x)", False),
            ("s = Mul(x, zero); y = Max(s, x)", False),
            ("s = Relu(x); y = Max(s, x)", False),
        ],
    )
    def test_nan_and_infinity_keep_their_results(self, simplified, text, fuses):
        assert ("prelu" in simplified(text, x=NOT_FINITE, zero=0.0, one=1.0, a=0.1)) == fuses

    def test_bump_between_the_samples_is_kept(self, simplified):
        text = "s = Mul(x, a); t = Sub(s, b); u = Abs(t); v = Sub(one, u); w = Relu(v); y = Add(w, x)"
        assert "prelu" not in simplified(text, x=[1.0, 500], a=0.01, b=5.0, one=1.0)

    def test_small_exponential_tail_is_kept(self, simplified):
        text = "c = Less(x, zero); s = Tanh(x); t = Mul(s, a); y = Where(c, t, x)"
        assert "prelu" not in simplified(text, x=[-1e6, -1, 1], zero=0.0, a=1e-7)

    @pytest.mark.parametrize(("root", "fuses"), [(1.4142135, True), (1.414, False)])
    def test_constants_must_be_exact(self, simplified, root, fuses):
        text = "s = Div(x, root); t = Erf(s); u = Add(t, one); v = Mul(x, u); y = Mul(v, half)"
        assert ("gelu" in simplified(text, 2e-7, x=[*NOT_FINITE, -1], root=root, one=1.0, half=0.5)) == fuses


@pytest.mark.parametrize(("axis", "epsilon", "fuses"), [(1, 1e-5, True), (0, 1e-5, False), (1, [1, 1e-5, 1, 1], False)])
def test_recognise_layer_norm(simplified, axis, epsilon, fuses):
    text = "m = ReduceMean(x, axes); c = Sub(x, m); s = Mul(c, c); v = ReduceMean(s, axes); w = Add(v, epsilon);"
    x = np.concatenate([noise(2, 4), [[7, 7, 7, 7], [0, np.inf, 1, 2]]])
    left = simplified(f"{text} r = Sqrt(w); y = Div(c, r)", 1e-6, x=x, axes=[axis], epsilon=epsilon)
    assert ("Normalize" in left) == fuses


@pytest.mark.parametrize(
    ("ending", "fuses"),
    [
        ("r = Sqrt(w); y = Div(x, r)", True),
        ("r = Sqrt(w); f = Div(one, r); y = Mul(x, f)", True),
        ("r = Sqrt(w); f = Reciprocal(r); y = Mul(f, x)", True),
        ("f = Pow(w, power); y = Mul(x, f)", True),
        ("r = Sqrt(w); f = Div(two, r); y = Mul(x, f)", False),
        ("r = Sqrt(w); a = Abs(x); y = Div(a, r)", False),
    ],
)
def test_recognise_rms_norm(simplified, ending, fuses):
    text = f"s = Pow(x, two); v = ReduceMean(s, axes); w = Add(v, epsilon); {ending}"
    x = np.concatenate([noise(2, 4) + 1, [[0, 0, 0, 0], [0, np.inf, 1, 2]]])
    left = simplified(text, 1e-6, x=x, axes=[1], epsilon=1e-5, one=1.0, two=2.0, power=-0.5)
    assert ("Normalize" in left) == fuses


class TestFoldPads:
    PADS = (0, 0, 1, 1, 0, 0, 1, 1)

    @pytest.mark.parametrize(
        ("before", "value", "folds"),
        [
            ("Relu", 0.0, True),
            ("Identity", -np.inf, True),
            ("Tanh", LOWEST, True),
            ("Tanh", 0.0, False),
            ("Identity", 0.0, False),
        ],
    )
    def test_maximum(self, simplified, before, value, folds):
        text = f"s = {before}(x); t = Pad(s, pads, value); y = MaxPool<kernel_shape=[2, 2]>(t)"
        assert ("Pad" not in simplified(text, x=IMAGE, pads=self.PADS, value=value)) == folds

    def test_lowest_float_is_above_minus_infinity(self, simplified):
        text = "t = Pad(x, pads, value); y = MaxPool<kernel_shape=[2, 2]>(t)"
        x = np.ones((1, 1, 2, 2))
        x[0, 0, 0, 0] = -np.inf
        assert "Pad" in simplified(text, x=x, pads=self.PADS, value=LOWEST)

    @pytest.mark.parametrize("counted", [0, 1])
    def test_average(self, simplified, counted):
        pool = f"AveragePool<kernel_shape=[3, 3], pads=[1, 1, 1, 1], count_include_pad={counted}>"
        assert ("Pad" not in simplified(f"t = Pad(x, pads); y = {pool}(t)", 1e-6, x=IMAGE, pads=self.PADS)) == counted

    @pytest.mark.parametrize(("value", "weight", "folds"), [(0.0, 1, True), (1.0, 1, False), (0.0, np.inf, False)])
    def test_convolution(self, simplified, value, weight, folds):
        text, weights = "t = Pad(x, pads, value); y = Conv(t, w)", np.full((1, 4, 1, 1), float(weight))
        assert ("Pad" not in simplified(text, x=np.abs(IMAGE), pads=self.PADS, value=value, w=weights)) == folds


class TestCanonicalize:
    @pytest.mark.parametrize(("limit", "kind"), [(0.5, "Clip"), (np.nan, "max"), (np.arange(6.0), "max")])
    def test_maximum(self, simplified, limit, kind):
        assert simplified("y = Max(x, limit)", x=NOT_FINITE, limit=limit) == {kind: 1}

    @pytest.mark.parametrize(("factor", "count"), [(np.ones(6), 0), (np.ones((2, 1)), 1), (1.0000001, 1)])
    def test_product_with_one(self, simplified, factor, count):
        assert simplified("s = Mul(a, x); y = Ceil(s)", x=NOT_FINITE, a=factor)["mul"] == count

    @pytest.mark.parametrize("second", [(0.5, 2.0), (2.0, 3.0)], ids=["overlapping", "disjoint"])
    def test_clips_merge(self, simplified, second):
        text = "s = Clip(x, a, b); y = Clip(s, c, d)"
        assert simplified(text, x=NOT_FINITE, a=0.0, b=1.0, c=second[0], d=second[1]) == {"Clip": 1}

    @pytest.mark.parametrize(("between", "count"), [("INT64", 0), ("INT16", 2), ("FLOAT", 2), ("BOOL", 2)])
    def test_casts(self, simplified, between, count):
        text = f"s = Cast<to={getattr(onnx.TensorProto, between)}>(x); t = Cast<to=6>(s); y = Sub(t, x)"
        assert simplified(text, x=np.int32([2**24 + 1, -70000]))["Cast"] == count

    def test_int64_does_not_fit_in_float64(self):
        """Importers compute in float32, so this graph is built by hand."""
        graph = simplify(graph_of(builder.cast(builder.cast(placeholder("x", (1,), np.int64), np.float64), np.int64)))
        assert reference.run(graph, {"x": np.array([2**53 + 1])})["y0"] == 2**53


@pytest.mark.parametrize(("last", "clips"), [("Relu(s)", 0), ("Clip(s, a, b)", 0), ("Relu(s); y = Add(y0, s)", 1)])
def test_fold_clips(simplified, last, clips):
    text = f"s = MatMul(x, w); {'y0' if clips else 'y'} = {last}"
    assert simplified(text, x=np.reshape(NOT_FINITE, (6, 1)), w=[[2.0]], a=1.0, b=-1.0)["Clip"] == clips


@pytest.mark.parametrize(("axis", "transposes"), [(1, 1), (2, 2)])
def test_fold_flatten(simplified, axis, transposes):
    text = f"s = Conv(x, w); t = Flatten<axis={axis}>(s); y = MatMul(t, m)"
    assert simplified(text, 1e-5, x=IMAGE, w=FILTERS, m=noise(48 if axis == 1 else 12, 2))["Transpose"] == transposes


@pytest.mark.parametrize(("middle", "transposes"), [("Softmax<axis=1>(s)", 2), ("Reshape(s, shape)", 3)])
def test_cancel_transposes(simplified, middle, transposes):
    text = f"s = Conv(x, w); t = {middle}; y = Conv(t, w)"
    assert simplified(text, 1e-5, x=noise(1, 4, 7, 8), w=FILTERS, shape=[1, 4, 6, 5])["Transpose"] <= transposes


@pytest.mark.parametrize(("scale", "folds"), [(noise(4, 1, 1), True), (noise(6), False)], ids=["channels", "columns"])
def test_hoist_transposes(simplified, scale, folds):
    assert ("mul" not in simplified("s = Mul(x, a); y = Conv(s, w)", 1e-5, x=IMAGE, a=scale, w=FILTERS)) == folds


@pytest.mark.parametrize(("shape", "transposes"), [((1, 5), 0), ((2, 5), 1)])
def test_reshape_transposes(simplified, shape, transposes):
    assert simplified("y = Transpose(x)", x=noise(*shape))["Transpose"] == transposes


@pytest.mark.parametrize(("shape", "folds"), [([2, 3, 4], True), ([2, 4, 3], False)])
def test_sink_reshapes(simplified, shape, folds):
    text = "s = MatMul(x, w); t = Reshape(s, shape); y = Add(t, b)"
    left = simplified(text, 1e-6, x=noise(6, 2), w=noise(2, 4), shape=shape, b=noise(shape[-1]))
    assert ("add" not in left) == folds


@pytest.mark.parametrize(("other", "count"), [(0.0, 1), (-0.0, 2)])
def test_eliminate_common_subexpressions(simplified, other, count):
    text = "s = Div(x, a); t = Div(x, b); y = Add(s, t)"
    assert simplified(text, x=[1.0], a=0.0, b=other)["div"] == count


class TestMergeMovements:
    @pytest.mark.parametrize(("value", "count"), [(0.0, 1), (1.0, 2)])
    def test_pads(self, simplified, value, count):
        text = "s = Pad(x, pads); y = Pad(s, pads, value)"
        assert simplified(text, x=NOT_FINITE, pads=[1, 2], value=value) == {"Pad": count}

    @pytest.mark.parametrize(("parts", "count"), [("s, t", 0), ("t, s", 1)])
    def test_slices(self, simplified, parts, count):
        text = f"s, t = Split<num_outputs=2>(x); u = Concat<axis=0>({parts}); y = Neg(u)"
        assert simplified(text, x=NOT_FINITE)["Concat"] == count


class TestIntegerLowering:
    """Results may be one step from ONNX Runtime's only where an operator's arithmetic moves to integers."""

    @staticmethod
    def between(middle):
        return f"s = DequantizeLinear(x, scale, zero); {middle}; y = QuantizeLinear(t, out, zero)"

    @pytest.mark.parametrize("dtype", [np.int8, np.uint8])
    def test_selection_runs_on_bytes(self, simplified, dtype):
        text = self.between("t = MaxPool<kernel_shape=[2, 2]>(s)")
        left = simplified(text, x=BYTES.view(dtype), scale=0.1, out=0.1, zero=dtype(3))
        assert not left.keys() & {"Quantize", "Dequantize"}

    def test_unsigned_sum_wraps_around(self, simplified):
        text = "s = QuantizeLinear(x, scale, zero); t = Add(s, s); y = DequantizeLinear(t, scale, zero)"
        assert "Dequantize" in simplified(text, x=[1.0, 100, 200], scale=1.0, zero=np.uint8(3))

    @pytest.mark.parametrize(("value", "on_bytes"), [(0.5, True), (0.3, False), (1e3, False)])
    def test_padded_value_must_be_a_byte(self, simplified, value, on_bytes):
        text = "s = DequantizeLinear(x, scale); t = Pad(s, pads, value); y = ArgMax(t)"
        left = simplified(text, x=np.int8([-3, 1]), scale=0.25, pads=[0, 1], value=value)
        assert ("Dequantize" not in left) == on_bytes

    @pytest.mark.parametrize(("scale", "on_bytes"), [(1e30, True), (1e37, False)])
    def test_bytes_that_overflow_lose_their_order(self, simplified, scale, on_bytes):
        left = simplified("s = DequantizeLinear(x, scale); y = ArgMax(s)", x=np.int8([100, 120]), scale=scale)
        assert ("Dequantize" not in left) == on_bytes

    @pytest.mark.parametrize(("middle", "hoisted"), [("Relu(x)", True), ("Neg(x)", False)])
    def test_quantize_passes_only_what_keeps_order(self, simplified, middle, hoisted):
        text = f"t = {middle}; y = QuantizeLinear(t, out, zero)"
        assert ("Lookup" in simplified(text, x=NOT_FINITE[1:], out=0.1, zero=np.int8(3))) == hoisted

    @pytest.mark.parametrize(("factor", "is_table"), [(1.3, True), (noise(8), False)], ids=["scalar", "vector"])
    def test_table_needs_one_function_for_all_elements(self, simplified, factor, is_table):
        text = self.between("u = Mul(s, a); t = Sin(u)")
        left = simplified(text, x=BYTES, scale=0.1, out=0.01, zero=np.int8(3), a=factor)
        assert (left == {"Lookup": 1}) == is_table

    @pytest.mark.parametrize(("low", "tables"), [("Relu(u)", 0), ("Abs(u)", 1)])
    def test_table_folds_only_if_it_clamps(self, simplified, low, tables):
        text = "r = DequantizeLinear(x2, scale, zero); v = Add(s, r); q = QuantizeLinear(v, out, zero);"
        text = self.between(f"{text} u = DequantizeLinear(q, out, zero); t = {low}")
        left = simplified(text, x=BYTES, x2=BYTES[:, ::-1], scale=0.25, out=0.25, zero=np.int8(3))
        assert (left["IntAdd"], left["Lookup"]) == (1, tables)

    @pytest.mark.parametrize(("out", "in_integers"), [(0.2, True), (1e-4, False)])
    def test_sum(self, simplified, out, in_integers):
        text = self.between("r = DequantizeLinear(x2, other, zero); t = Sub(s, r)")
        left = simplified(text, 1, x=BYTES, x2=BYTES, scale=0.1, other=0.10003, out=out, zero=np.int8(3))
        assert ("IntAdd" in left) == in_integers

    @pytest.mark.parametrize(("out", "in_integers"), [(1 / 256, True), (1e-9, False)])
    def test_softmax(self, simplified, out, in_integers):
        text = self.between("t = Softmax(s)")
        left = simplified(text, 1, x=BYTES.ravel(), scale=0.1, out=out, zero=np.int8(-128))
        assert ("IntSoftmax" in left) == in_integers

    @pytest.mark.parametrize(("out", "in_integers"), [(0.1, True), (0.01, False)])
    def test_resize(self, simplified, out, in_integers):
        text = self.between('t = Resize<mode="linear">(s, "", factors)').replace('""', "")
        left = simplified(text, 1, x=BYTES, scale=0.1, out=out, zero=np.int8(3), factors=[1.0, 1, 2, 2])
        assert ("IntResize" in left) == in_integers

    @pytest.mark.parametrize(("out", "in_integers"), [(0.5, True), (1e-8, False)])
    def test_convolution(self, simplified, out, in_integers):
        text = self.between("w = DequantizeLinear(stored, step); t = Conv(s, w)")
        weights = {"stored": np.int8(FILTERS * 100), "step": 0.01}
        left = simplified(text, 1, x=BYTES, scale=0.1, out=out, zero=np.int8(3), **weights)
        assert ("IntConv" in left) == in_integers
