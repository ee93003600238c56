"""Each limit is met by a small file, and `sdk inspect` must refuse it with its address space capped at 4 GB."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from armplan_boards import CORES
from armplan_compiler import limits
from armplan_compiler.errors import ModelError
from armplan_compiler.importers import ImportOptions, import_model
from armplan_compiler.ir import reference
from support import looping_models
from support.bundles import small_network
from support.graphdefs import Raw, const, node, placeholder
from support.onnx_models import model_of, noise, saved
from support.planning import make_plan
from support.tflite_models import Model, Tensor, floats, live, op

ROOT = Path(__file__).parents[2]
UNDER_A_CAP = """
import json, resource, sys, time
resource.setrlimit(resource.RLIMIT_AS, (4 * 10**9,) * 2)
from click.testing import CliRunner
from armplan.cli import main

for path in sys.argv[1:]:
    resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + 60, resource.RLIM_INFINITY))
    result = CliRunner().invoke(main, ["inspect", path], catch_exceptions=False)
    print(json.dumps([result.exit_code, result.stderr]))
"""


def onnx_file(nodes, shape=(1, 1, 8, 8), functions="", **constants):
    text = f"(float{list(shape)} x) => (float[] y) {{{nodes}}} {functions}"
    return model_of(text, **constants).SerializeToString()


def doubling_functions(depth):
    """The first stands for 2**depth nodes."""
    header = '<domain: "local", opset_import: ["": 17, "local": 1]>'
    calls = (f"{header} F{i}(x) => (y) {{a = local.F{i + 1}(x) y = local.F{i + 1}(a)}}" for i in range(depth))
    return f"{' '.join(calls)} {header} F{depth}(x) => (y) {{y = Sin(x)}}"


def sparse_onnx():
    model = onnx.load_from_string(onnx_file("y = Add(x, w)"))
    values, indices = onnx.numpy_helper.from_array(noise(1), "w"), onnx.numpy_helper.from_array(np.array([1]))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [10**5, 10**5]))
    return model.SerializeToString()


def graphdef(*nodes):
    return "".join([placeholder("x", [3]), *nodes]).encode()


def wide(count, each):
    """Tensors that all stay alive until the last node."""
    return " ".join(each.format(i=i) for i in range(count)) + f" y = Max({', '.join(f't{i}' for i in range(count))})"


TENSOR, NODES = r"a tensor of shape \[.*limit of 1 GiB. Give", "limit of 100,000 nodes.* Give"
ITERATIONS, BILLIONS = "limit of 10,000 iterations. Export", 2 * 10**9
ENDLESS = '<domain: "local", opset_import: ["local": 1]> F0(x) => (y) {y = local.F0(x)}'
REPEATED = Raw("tensor { dtype: DT_FLOAT float_val: [1, 2] tensor_shape { dim { size: 9000000000 } } }")
CASES = {
    "file": (lambda: b"\x08", "larger than the limit of 2 GiB.* export"),
    "rank": (lambda: onnx_file("y = Relu(x)", [1] * 33), "input 'x': a tensor of 33 axes .* limit of 32. Export"),
    "made rank": (lambda: onnx_file("y = Reshape(x, s)", [1], s=[1] * 5000), "Reshape 'y': .*5,000 axes"),
    "input": (lambda: Model(op("ABS", live(2, fields={"shape": [BILLIONS] * 2}))).content, f"input .*: {TENSOR}"),
    "activation": (lambda: onnx_file("y = Expand(x, s)", s=[10**8, 1, 1, 1]), f"Expand 'y': {TENSOR}"),
    "empty tensor": (lambda: onnx_file("y = Relu(x)", [0, 2**40]), f"input 'x': {TENSOR}"),
    "fill": (lambda: onnx_file("y = ConstantOfShape(s)", s=[10**5, 10**5]), f"ConstantOfShape 'y': {TENSOR}"),
    "range": (lambda: Model(op("RANGE", 0, BILLIONS, 1)).content, f"RANGE .*: {TENSOR}"),
    "one-hot": (lambda: Model(op("ONE_HOT", [1], BILLIONS, 1.0, 0.0, like=2)).content, f"ONE_HOT .*: {TENSOR}"),
    "resize": (lambda: onnx_file("y = Resize(x, , s)", s=np.float32([1, 1, 1e9, 1])), f"Resize 'y': {TENSOR}"),
    "mirror": (lambda: onnx_file('y = Pad<mode="edge">(x, p)', [8], p=[0, 10**10]), f"Pad 'y': {TENSOR}"),
    "sparse": (sparse_onnx, f"constant 'w': {TENSOR}"),
    "stored": (
        lambda: Model(op("MAXIMUM", live(1), Tensor(floats(1), fields={"shape": [BILLIONS]}))).content,
        f"constant .*: {TENSOR}",
    ),
    "repeated value": (lambda: graphdef(node("c", "Const", value=REPEATED), node("y", "Add", "x", "c")), TENSOR),
    "stride": (
        lambda: onnx_file(f"y = MaxPool<kernel_shape=[1,1], strides=[1,{2**40}]>(x)"),
        "MaxPool 'y': .*limit of 16,777,216. Export",
    ),
    "nodes in the file": (lambda: onnx_file("y = Sin(x) " * 100_001), NODES),
    "outputs of a node": (lambda: graphdef(node("y", "Unpack", "x", num=BILLIONS)), NODES),
    "time steps": (
        lambda: onnx_file("y = RNN<hidden_size=1>(x, w, w)", [10**8, 1, 1], w=noise(1, 1, 1)),
        f"RNN 'y': .*{ITERATIONS}",
    ),
    "functions": (lambda: onnx_file("y = local.F0(x)", functions=doubling_functions(40)), f"'y': .*{NODES}"),
    "batch": (lambda: onnx_file("y = MaxPool<kernel_shape=[2,2]>(x)", [5000, 1, 2, 2]), "'y', .*4,096 images. Give"),
    "batches": (
        lambda: onnx_file(wide(20, "t{i} = MaxPool<kernel_shape=[1,2], strides=[9,9{i}]>(x)"), [4000, 1, 2, 2]),
        f"with a batch of 4,000: .*{NODES}",
    ),
    "ONNX loop": (lambda: looping_models.onnx_loop(2**62).SerializeToString(), f"Loop 'y': .*{ITERATIONS}"),
    "list": (lambda: graphdef(const("n", BILLIONS), node("y", "TensorListReserve", "n", "n")), ITERATIONS),
    "nesting": (lambda: onnx_file("y = local.F0(x)", functions=ENDLESS), "limit of 50 levels. Export"),
    "nested text": (lambda: b"node { experimental_type { " + b"args { " * 5000, "limit of 50 levels"),
    "constants": (
        lambda: onnx_file(wide(3, "t{i} = ConstantOfShape(s)"), s=[250 * 10**6]),
        "ConstantOfShape 't2': the model's constants.* limit of 2 GiB. Give",
    ),
    "arena": (
        lambda: onnx_file(wide(3, "t{i} = Add(x, c{i})"), [2 * 10**8], **{f"c{i}": noise(1) + i for i in range(3)}),
        "activations need .* only 2 GiB. Give",
    ),
    "folding": (
        lambda: onnx_file("c = ConstantOfShape(s) y = MatMul(c, c)", s=[2, 2000, 2000]),
        "MatMul 'y': computing .* limit of 10,000,000,000 steps. Export",
    ),
}  # fmt: skip


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    for name, (content, _) in CASES.items():
        (folder / name).write_bytes(content())
    with (folder / "file").open("ab") as file:
        file.truncate(5 * limits.GIB)
    done = subprocess.run([sys.executable, "-c", UNDER_A_CAP, *CASES], cwd=folder, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return dict(zip(CASES, map(json.loads, done.stdout.splitlines()), strict=True))


@pytest.mark.parametrize("name", CASES)
def test_a_model_past_a_limit_is_refused(results, name):
    status, message = results[name]
    assert status == 3
    assert re.search(CASES[name][1], message), message


@pytest.mark.parametrize(
    "content",
    [
        lambda count: looping_models.tflite_while(count).content,
        lambda count: looping_models.graphdef_while(count).encode(),
        lambda count: looping_models.graphdef_frames(count).encode(),
    ],
)
def test_a_loop_that_counts_for_itself_stops_at_the_limits(content, tmp_path, monkeypatch):
    def imported(count):
        (tmp_path / "model").write_bytes(content(count))
        return import_model([tmp_path / "model"])

    monkeypatch.setattr(limits, "ITERATIONS", 20)
    assert imported(20).counters
    with pytest.raises(ModelError, match="limit of 20 iterations"):
        imported(21)
    monkeypatch.setattr(limits, "NODES", 12)
    with pytest.raises(ModelError, match="limit of 12 nodes"):
        imported(7)


def test_a_32_bit_board_must_address_the_arena_and_weights_together(monkeypatch):
    plan = make_plan(small_network(), CORES["cortex-a9"])
    monkeypatch.setattr(limits, "PLAN_BYTES", plan.arena_bytes + len(plan.weights))
    with pytest.raises(ModelError, match="together, on a 32-bit board"):
        make_plan(small_network(), CORES["cortex-a9"])
    monkeypatch.setattr(limits, "PLAN_BYTES", len(plan.weights))
    with pytest.raises(ModelError, match="can address only"):
        make_plan(small_network(), CORES["cortex-a53"])


def test_a_long_loop_within_the_limits_is_accepted(tmp_path):
    graph = import_model([saved(looping_models.onnx_loop(2000), tmp_path)])
    expected = x = noise(3)
    for _ in range(2000):
        expected = np.sin(expected)
    np.testing.assert_array_equal(reference.run(graph, {"x": x})["y"], expected)


def test_branches_that_read_each_other_need_no_recursion(tmp_path):
    branches = [f"t() => (float a) {{a = Neg(v{i})}}" for i in range(500)]
    chain = (f"v{i} = If<then_branch={branch}, else_branch={branch}>(c)" for i, branch in enumerate(branches, 1))
    (path := tmp_path / "model").write_bytes(onnx_file(f"v0 = Sin(x) {' '.join(chain)} y = Abs(v500)", c=True))
    assert len(import_model([path]).nodes) == 503


def test_a_part_past_a_limit_can_be_cut_away(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "NODES", 100)
    (path := tmp_path / "model").write_bytes(onnx_file("a = local.F0(x) y = Abs(a)", functions=doubling_functions(9)))
    with pytest.raises(ModelError, match="limit of 100 nodes"):
        import_model([path])
    assert len(import_model([path], ImportOptions({"a": (3,)})).nodes) == 2


def test_a_device_with_no_end_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "FILE_BYTES", 1000)
    with pytest.raises(ModelError, match="larger than the limit"):
        import_model([Path("/dev/zero")])


def test_the_manual_states_every_limit():
    table = (ROOT / "docs/formats.md").read_text().partition("## Limits")[2]
    for name, value in vars(limits).items():
        if name.isupper() and isinstance(value, int):
            assert (f"{value // limits.GIB} GiB" if value % limits.GIB == 0 else f" {value:,} ") in table, name
