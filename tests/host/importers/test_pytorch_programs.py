"""What surrounds a PyTorch program's operators: its archive, names, state, branches and sizes."""

import json
import pickle
import zipfile

import numpy as np
import pytest

from armplan_compiler import limits
from armplan_compiler.errors import ModelError
from armplan_compiler.importers import ImportOptions, import_model
from armplan_compiler.ir import reference
from support.pytorch_programs import entries_of, saved, tensor_meta, zipped

X = np.float32([[1, -2, 3], [-4, 5, -6]])
PROGRAM, WEIGHTS = "models/model.json", "data/weights/model_weights_config.json"
TOKENS = ("Symbol('s7', positive=True, integer=True)", 3)


def tensor(name):
    return {"as_tensor": {"name": name}}


def node(target, result, **arguments):
    inputs = [{"name": name, "arg": tensor(x) if isinstance(x, str) else x} for name, x in arguments.items()]
    return {"target": f"torch.ops.{target}", "inputs": inputs, "outputs": [tensor(result)]}


def graph(inputs, nodes, outputs, shape=(2, 3), **other_types):
    names = [*inputs.split(), *(x["outputs"][0]["as_tensor"]["name"] for x in nodes)]
    return {
        "inputs": list(map(tensor, inputs.split())),
        "nodes": nodes,
        "outputs": list(map(tensor, outputs.split())),
        "tensor_values": dict.fromkeys(names, tensor_meta("float32", shape)) | other_types,
    }


def added_to_weights():
    return entries_of(graph("w x", [node("aten.add.Tensor", "y", other="w", input="x")], "y"), {"w": X * 10})


def imported(entries, folder, **options):
    return import_model([saved(entries, folder)], ImportOptions(**options))


def result(entries, folder, x=X, **options):
    return reference.run(imported(entries, folder, **options), {"x": x})["output_0"]


def test_inputs_have_the_names_of_the_arguments_of_forward(tmp_path):
    entries, leaf = added_to_weights(), {"type": None, "children_spec": []}
    tree = {"type": "builtins.tuple", "children_spec": [{"type": "builtins.tuple", "children_spec": [leaf]}]}
    signature = {"forward_arg_names": ["pixelValues"], "in_spec": json.dumps([1, tree])}
    entries[PROGRAM]["graph_module"]["module_call_graph"] = [{"signature": signature}]
    model = imported(entries, tmp_path)
    assert (list(model.inputs), list(model.outputs)) == (["pixelValues"], ["output_0"])


def test_an_archive_that_was_packed_again_is_read(tmp_path):
    entries = dict(reversed(added_to_weights().items()))
    (tmp_path / "model.zip").write_bytes(zipped(entries, zipfile.ZIP_DEFLATED))
    np.testing.assert_array_equal(reference.run(import_model([tmp_path / "model.zip"]), {"x": X})["output_0"], X * 11)


def test_weights_are_read_by_their_type_offset_and_strides(tmp_path):
    entries = added_to_weights()
    entries["data/weights/w"] = (np.float32([9, *X.T.ravel()]).view(np.uint32) >> 16).astype(np.uint16).tobytes()
    entries[WEIGHTS]["config"]["w"]["tensor_meta"] = tensor_meta("bfloat16", (2, 3), strides=(1, 2), offset=1)
    np.testing.assert_array_equal(result(entries, tmp_path), X * 2)


class Trap:
    def __reduce__(self):
        return pytest.fail, ("a pickle was run",)


def test_no_pickle_is_run(tmp_path):
    entries = added_to_weights() | {"data/sample_inputs/model.pt": pickle.dumps(Trap())}
    np.testing.assert_array_equal(result(entries, tmp_path), X * 11)
    entries["data/weights/w"], entries[WEIGHTS]["config"]["w"]["use_pickle"] = pickle.dumps(Trap()), True
    with pytest.raises(ModelError, match="stored as a pickle"):
        imported(entries, tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda entries: entries[PROGRAM].update(schema_version={"major": 9, "minor": 1}), "version 9.1 of"),
        (lambda entries: entries.update({"data/weights/model.pt": b""}), r"(?s)older kind.*torch\.export\.save"),
        (lambda entries: entries.update(byteorder=b"big"), "big-endian"),
        (lambda entries: entries.pop(PROGRAM), "holds no program"),
        (lambda entries: entries.update({PROGRAM: b'{"graph_module": '}), "cut short or damaged"),
        (lambda entries: entries.pop("data/weights/w"), "cut short or damaged"),
        (lambda entries: entries.update({"data/weights/w": X.tobytes()[:-1]}), "cut short or damaged"),
        (lambda entries: entries.update({"data/weights/w": b""}), "real weights"),
        (
            lambda entries: entries[WEIGHTS]["config"]["w"].update(tensor_meta=tensor_meta("int8", [2**31], [0])),
            "past the limit",
        ),
    ],
)
def test_an_archive_that_cannot_be_read_is_explained(change, message, tmp_path):
    change(entries := added_to_weights())
    with pytest.raises(ModelError, match=message):
        imported(entries, tmp_path)


def test_a_cut_or_a_changed_weight_is_seen(tmp_path):
    content, path = zipped(added_to_weights()), tmp_path / "model.pt2"
    for damaged in content[:100], content[:-30], content.replace((X * 10).tobytes(), X.tobytes()):
        path.write_bytes(damaged)
        with pytest.raises(ModelError, match="cut short or damaged"):
            import_model([path])


@pytest.mark.parametrize("limit", ["FILE_BYTES", "PROGRAM_TEXT_BYTES"])
def test_the_limits_apply_to_what_an_archive_unpacks_to(limit, monkeypatch, tmp_path):
    entries = added_to_weights()
    entries[PROGRAM]["padding"] = " " * 10**5
    (tmp_path / "model.pt2").write_bytes(zipped(entries, zipfile.ZIP_DEFLATED))
    monkeypatch.setattr(limits, limit, 10**4)
    with pytest.raises(ModelError, match="limit"):
        import_model([tmp_path / "model.pt2"])


def test_every_blocker_is_listed(tmp_path):
    nodes = [node("aten.lgamma.default", "a", input="x"), node("aten.digamma_.default", "b", input="a")]
    nodes.append(node("aten.relu.default", "y", input="x", surprise={"as_int": 1}))
    with pytest.raises(ModelError) as refusal:
        imported(entries_of(graph("x", nodes, "a y"), {}), tmp_path)
    assert refusal.value.unsupported.keys() == {"aten.lgamma", "aten.digamma"}
    assert "its argument 'surprise' is not supported" in str(refusal.value)


@pytest.mark.parametrize("is_decomposed", [False, True])
def test_a_mutated_buffer_is_state(is_decomposed, tmp_path):
    add = node("aten.add.Tensor" if is_decomposed else "aten.add_.Tensor", "sum", input="total", other="x")
    nodes = [add, node("aten.neg.default", "y", input="sum")]
    entries = entries_of(graph("total x", nodes, "sum y" if is_decomposed else "y"), {"total": X * 10})
    if is_decomposed:
        specs = entries[PROGRAM]["graph_module"]["signature"]["output_specs"]
        specs[0] = {"buffer_mutation": {"arg": {"name": "sum"}, "buffer_name": "total"}}
    model = imported(entries, tmp_path)
    assert list(model.state) == ["total"]
    runs = reference.run_sequence(model, [{"x": X}] * 2)
    np.testing.assert_array_equal([run["output_0"] for run in runs], [X * -11, X * -12])


def test_a_written_input_gets_advice_that_works(tmp_path):
    nodes = [node("aten.add_.Tensor", "sum", input="total", other="x"), node("aten.neg.default", "y", input="sum")]
    path, notices = saved(entries_of(graph("total x", nodes, "y"), {}), tmp_path), []
    import_model([path], notify=notices.append)
    assert "--state 'total=sum'" in notices[0]
    runs = reference.run_sequence(import_model([path], ImportOptions(state={"total": "sum"})), [{"x": X}] * 2)
    np.testing.assert_array_equal([run["output_0"] for run in runs], [-X, -2 * X])


def test_a_condition_chooses_a_branch(tmp_path):
    first, second = (
        {"as_graph": {"graph": graph("x", [node(f"aten.{name}.default", "y", input="x")], "y")}}
        for name in ("relu", "neg")
    )
    operands = {"as_tensors": [{"name": "x"}]}
    nodes = [
        node("aten.all.default", "flag", input="x"),
        node("higher_order.cond", "y", flag="flag", first=first, second=second, operands=operands),
    ]
    entries = entries_of(graph("x", nodes, "y", flag=tensor_meta("bool", ())), {})
    np.testing.assert_array_equal(result(entries, tmp_path), X.clip(0))
    np.testing.assert_array_equal(result(entries, tmp_path, X - 1), 1 - X)


def with_symbolic_size():
    entries = entries_of(graph("x", [node("aten.neg.default", "y", input="x")], "y", shape=(2, TOKENS)), {})
    entries[PROGRAM]["range_constraints"] = {"s7": {"min_val": 2, "max_val": 40}}
    return entries


def test_a_symbolic_size_is_bounded_as_the_advice_says(tmp_path):
    with pytest.raises(ModelError, match=r"--dim s7=1\.\.40"):
        imported(with_symbolic_size(), tmp_path)
    (run,) = reference.run_sequence(imported(with_symbolic_size(), tmp_path, dims={"s7": "1..40"}), [{"x": X[:, :2]}])
    np.testing.assert_array_equal(run["output_0"], -X[:, :2])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dims": {"s7": "1..41"}}, "exported for s7 from 0 to 40"),
        ({"inputs": {"x": (3, 4)}}, "axis 0 cannot be 3"),
        ({"dims": {"s7": "5"}}, "holds only where"),
    ],
)
def test_a_size_that_was_not_exported_is_refused(options, message, tmp_path):
    entries = with_symbolic_size()
    entries[PROGRAM]["guards_code"] = ["L['x'].size()[1] % 5 != 0"]
    with pytest.raises(ModelError, match=message):
        imported(entries, tmp_path, **options)
