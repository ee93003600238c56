import shutil

import numpy as np
import onnx
import pytest

from armplan_compiler.errors import ModelError
from armplan_compiler.importers import ImportOptions, import_model
from armplan_compiler.ir import ops, reference
from armplan_compiler.ir.graph import Quantization
from support.onnx_models import assert_matches_onnx_runtime, model_of, noise, saved

PRODUCT = "(float[2,3] x) => (float[2,4] y) {y = MatMul(x, w)}"
EXTERNAL = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}


def test_initializers_listed_as_inputs_are_constants(tmp_path):
    model = model_of("(float[N,3] x, float[3,4] w) => (float[N,4] y) {y = MatMul(x, w)}", w=noise(3, 4))
    graph = assert_matches_onnx_runtime(saved(model, tmp_path))
    assert {name: node.shape for name, node in graph.inputs.items()} == {"x": (1, 3)}


def test_sparse_initializer(tmp_path):
    model = model_of(PRODUCT)
    values, indices = onnx.numpy_helper.from_array(noise(2), "w"), onnx.numpy_helper.from_array(np.array([1, 10]))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [3, 4]))
    assert_matches_onnx_runtime(saved(model, tmp_path))


def test_external_data(tmp_path):
    assert_matches_onnx_runtime(saved(model_of(PRODUCT, unused=noise(7), w=noise(3, 4)), tmp_path, **EXTERNAL))


def test_external_data_linked_from_a_download_cache(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    blobs.mkdir()
    snapshot.mkdir()
    saved(model_of(PRODUCT, w=noise(3, 4)), blobs, **EXTERNAL)
    for number, blob in enumerate(list(blobs.iterdir())):
        (snapshot / blob.name).symlink_to(blob.rename(blobs / str(number)))
    outputs = reference.run(import_model([snapshot / "model.onnx"]), {"x": noise(2, 3)})
    np.testing.assert_allclose(outputs["y"], noise(2, 3) @ noise(3, 4), rtol=1e-5)


def test_a_linked_model_cannot_name_the_files_beside_its_target(tmp_path):
    (blobs := tmp_path / "blobs").mkdir()
    model = onnx.load(saved(model_of(PRODUCT, w=noise(3, 4)), blobs, **EXTERNAL), load_external_data=False)
    (tmp_path / "snapshot").mkdir()
    (link := tmp_path / "snapshot/model.onnx").symlink_to(blobs / "model.onnx")
    for location in "../blobs/weights.bin", str(blobs / "weights.bin"):
        model.graph.initializer[0].external_data[0].value = location
        link.write_bytes(model.SerializeToString())
        with pytest.raises(ModelError, match="outside the model's folder"):
            import_model([link])


@pytest.mark.parametrize(
    "location", ["../weights.bin", "{outside}/weights.bin", "link.bin", "up/weights.bin", "a/../../weights.bin"]
)
def test_external_data_may_not_leave_the_folder(location, tmp_path):
    model = onnx.load(saved(model_of(PRODUCT, w=noise(3, 4)), tmp_path, **EXTERNAL), load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location.format(outside=tmp_path)
    (folder := tmp_path / "inner").mkdir()
    (folder / "link.bin").symlink_to(tmp_path / "weights.bin")
    (folder / "up").symlink_to(tmp_path)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(ModelError, match="outside the model's folder"):
        import_model([folder / "model.onnx"])


def test_missing_or_short_external_data(tmp_path):
    path = saved(model_of(PRODUCT, w=noise(3, 4)), tmp_path, **EXTERNAL)
    (tmp_path / "weights.bin").write_bytes(bytes(20))
    with pytest.raises(ModelError, match="'w': its data is cut short"):
        import_model([path])
    (tmp_path / "elsewhere").mkdir()
    with pytest.raises(ModelError, match=r"'weights\.bin' is missing"):
        import_model([tmp_path / shutil.copy(path, tmp_path / "elsewhere")])


def test_every_cut_of_a_file_is_refused(tmp_path):
    content = model_of("(float[2] x) => (float[2] y) {y = Relu(x)}").SerializeToString()
    for length in range(1, content.index(b"com.microsoft") - 6):
        (tmp_path / "cut.onnx").write_bytes(content[:length])
        with pytest.raises(ModelError):
            import_model([tmp_path / "cut.onnx"])


def test_float16_is_cast_only_at_the_ends(tmp_path):
    text = """(float16[1,2,5,5] x) => (float16[] y, float[] z) {
        c = Conv(x, w) i = Identity(c) r = ThresholdedRelu<alpha=0.0>(i) y = Add(r, c) z = Cast<to=1>(r)
    }"""
    path = saved(model_of(text, w=noise(3, 2, 3, 3, dtype=np.float16)), tmp_path)
    assert_matches_onnx_runtime(path, atol=0.02)
    graph = import_model([path])
    narrow = [node for node in graph.nodes if node.dtype == np.float16]
    assert narrow == [graph.inputs["x"], graph.outputs["y"]]


def test_if_on_a_constant_never_reads_the_other_branch(tmp_path):
    text = """(float[3] x, bool flag) => (float[3] y) {
        y = If<then_branch = t() => (float a) {a = Neg(x)}, else_branch = e() => (float b) {b = local.Odd(x)}>(flag)
    }"""
    path = saved(model_of(text), tmp_path)
    assert import_model([path], ImportOptions(constants={"flag": "true"})).outputs["y"].op == ops.Unary("neg")
    with pytest.raises(ModelError, match=r"unsupported operator local\.Odd"):
        import_model([path], ImportOptions(constants={"flag": "false"}))


def test_local_functions_nest_and_pass_attributes(tmp_path):
    text = """(float[2,3] x) => (float[2,3] y) {a = local.Outer<slope=0.5>(x, top) y = local.Outer(a)}
    <domain: "local", opset_import: ["": 17, "local": 1]>
    Outer<slope: float = 0.25>(x, top) => (y) {a = local.Inner<k: float = @slope>(x) y = Clip(a, , top)}
    <domain: "local", opset_import: ["": 17]>
    Inner<k>(a) => (x) {x = LeakyRelu<alpha: float = @k>(a)}"""
    x = noise(2, 3)
    graph = import_model([saved(model_of(text, top=np.float32(0.3)), tmp_path)])
    np.testing.assert_allclose(reference.run(graph, {"x": x})["y"], np.where(x < 0, x / 8, np.minimum(x, 0.3)))


def test_quantized_ends_say_what_their_integers_mean(tmp_path):
    text = "(uint8[4] x) => (uint8[4] y) {r = DequantizeLinear(x, s, z) e = Exp(r) y = QuantizeLinear(e, s)}"
    graph = import_model([saved(model_of(text, s=np.float32(0.5), z=np.uint8(7)), tmp_path)])
    assert graph.quantization == {"x": Quantization(0.5, 7), "y": Quantization(0.5, 0)}


ENDLESS = '{y = local.Again(x)} <domain: "local", opset_import: ["local": 1]> Again(x) => (y) {y = local.Again(x)}'


@pytest.mark.parametrize(
    ("opset", "body", "message"),
    [
        (1, "{y = Pad<paddings=[0, 0, 1, 0, 0, 0]>(x)}", "two different orders"),
        (999, "{y = Relu(x)}", "opset 999.*upgrade onnx"),
        (13, "{y = Add<broadcast=1, axis=0>(x, x)}", "does not define its attribute axis, broadcast"),
        (13, "{y = Conv<group=2>(x, x)}", "Conv 'y': weights .* do not fit"),
        (13, "{s = Cast<to=7>(x) y = Reshape(x, s)}", "Reshape 'y': its shape must be known"),
        (13, "{y = Cast<to=17>(x)}", "float8"),
        (13, "{y = SequenceConstruct(x)}", "output 'y'"),
        (13, ENDLESS, "calls itself"),
    ],
)
def test_refusals(opset, body, message, tmp_path):
    with pytest.raises(ModelError, match=message):
        import_model([saved(model_of(f"(float[1,1,2] x) => (float[] y) {body}", opset), tmp_path)])
