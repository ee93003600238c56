import numpy as np
import pytest

from armplan import CheckError
from armplan_compiler.bundle.check import Check, Rule
from armplan_compiler.ir import build
from armplan_compiler.ir.graph import FLOAT16, INT8, Graph, Quantization, apply, placeholder
from armplan_compiler.ir.ops import ArgMax, Cast, Dequantize, Quantize, Unary

STEPS = Quantization(0.1, 0)


def test_each_output_gets_the_strictest_rule_that_holds(tmp_path):
    x = placeholder("a/x", (1, 4), INT8)
    real = apply(Dequantize(STEPS), x)
    curved = apply(Unary("tanh"), real)
    outputs = {
        Rule.EXACT: real,
        Rule.FLOAT32: curved,
        Rule.FLOAT16: apply(Cast(FLOAT16), curved),
        Rule.QUANTIZED: apply(Dequantize(STEPS), apply(Quantize(STEPS), curved)),
        Rule.LABELS: apply(ArgMax(1), curved),
    }
    check = Check.of(Graph({"a/x": x}, outputs), {"a/x": np.int8([[1, 2, 9, 4]])}, half_precision=False)
    for name, data in check.as_files().items():
        (tmp_path / name).write_bytes(data)
    stored = Check.from_arrays(np.load(tmp_path / "check.npz"))
    assert stored.rules == {rule: rule for rule in Rule}
    assert stored.inputs["a/x"].tolist() == [[1, 2, 9, 4]] and stored.expected["labels"].item() == 2


def judge(rule, actual, expected):
    return Check({}, {"y": np.array(expected)}, {"y": rule}).judge({"y": np.array(actual)}, "the board")[0].error


@pytest.mark.parametrize(
    ("rule", "actual", "expected", "error"),
    [
        (Rule.FLOAT32, [np.nan, -np.inf, 10.001], [np.nan, -np.inf, 10.0], 1e-4),
        (Rule.FLOAT32, [0.0], [0.0], 0),
        (Rule.QUANTIZED, np.int8([-99, 101]), np.int8([-100, 100]), 0.01),
        (Rule.LABELS, [1] + [0] * 999, [0] * 1000, 0.001),
    ],
)
def test_close_results_hold(rule, actual, expected, error):
    assert judge(rule, actual, expected) == pytest.approx(error)


@pytest.mark.parametrize(
    ("rule", "actual", "expected"),
    [
        (Rule.EXACT, [1] + [0] * 999, [0] * 1000),
        (Rule.FLOAT32, [np.nan, 1.0], [1.0, 1.0]),
        (Rule.FLOAT32, [1.0, 1.0], [np.inf, 1.0]),
        (Rule.FLOAT32, [1.001], [1.0]),
        (Rule.FLOAT32, [0.1], [0.0]),
        (Rule.QUANTIZED, np.int8([127, 0]), np.int8([-128, 0])),
    ],
)
def test_wrong_results_fail(rule, actual, expected):
    with pytest.raises(CheckError, match="'y' is off by"):
        judge(rule, actual, expected)


@pytest.mark.parametrize(
    ("half_precision", "max_error", "limit"), [(True, None, 0.01), (True, 0.03, 0.03), (False, 0.03, 5e-4)]
)
def test_only_half_precision_takes_the_users_limit(tmp_path, half_precision, max_error, limit):
    x = placeholder("x", (2,))
    graph = Graph({"x": x}, {"y": build.add(x, 1)})
    for name, content in Check.of(graph, {"x": np.float32([0, 1])}, half_precision, max_error).as_files().items():
        (tmp_path / name).write_bytes(content)
    (agreement,) = Check.from_arrays(np.load(tmp_path / "check.npz")).judge({"y": np.float32([1, 2])}, "the board")
    assert agreement.limit == limit
