"""The `.armplan` files of the release open, and give the results that the release gave on `local`."""

import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import armplan
from armplan import Preprocessing
from armplan_compiler.errors import ModelError, UsageError
from armplan_compiler.importers import ImportOptions, import_model
from armplan_compiler.ir import reference, serialize
from armplan_compiler.ir.serialize.container import pack, unpack, version_of
from armplan_compiler.passes import simplify
from support.float_networks import Noise, every_integer_operator, quantized

MODELS = sorted(Path(__file__).parent.glob("version_*/models/*.armplan"))
STORED = Path(__file__).parent / "version_1/models/quantized_network.armplan"
each_model = pytest.mark.parametrize("file", MODELS, ids=lambda file: file.stem)


def recorded(file, role):
    with np.load(file.with_suffix(".npz")) as arrays:
        return {key.removeprefix(role): arrays[key] for key in arrays if key.startswith(role)}


def assert_as_released(outputs, file, role="output/"):
    expected = recorded(file, role)
    assert list(outputs) == list(expected)
    for name, wanted in expected.items():
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(outputs[name], wanted, rtol=1e-5, atol=1e-5, err_msg=name, strict=True)
        else:
            np.testing.assert_array_equal(outputs[name], wanted, err_msg=name, strict=True)


@each_model
def test_a_stored_model_compiles_to_the_released_results(file):
    assert_as_released(armplan.Job(armplan.Model(file), "local").run(recorded(file, "input/")).outputs, file)


@each_model
def test_the_reference_gives_the_released_results(file):
    assert_as_released(reference.run(import_model([file]), recorded(file, "input/")), file)


@each_model
def test_a_stored_model_is_written_back_to_the_same_bytes(file, tmp_path):
    """This also holds the fields that change no result, such as a convolution's weight scales."""
    serialize.write_model(import_model([file]), tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == file.read_bytes()


@pytest.mark.parametrize(
    ("name", "preprocessing"),
    [
        ("quantized_network", Preprocessing(mean=(127.5,), scale=(1 / 127.5,), built_in=True)),
        (
            "spatial",
            Preprocessing(resize="stretch", crop=0.5, channels="bgr", mean=(1, 2, 3), scale=(0.5, 0.25, 0.125)),
        ),
        ("integer", Preprocessing(resize="pad", mean=(127.5,), built_in=True)),
        ("unary", None),
    ],
)
def test_the_stored_image_options(name, preprocessing):
    assert armplan.Job(armplan.Model(STORED.with_stem(name)), "local").preprocessing == preprocessing


def test_the_stored_quantization_of_inputs_and_outputs():
    found = armplan.inspect(armplan.Model(STORED.with_stem("integer")))
    steps = {x.name: x.quantization for x in (*found.inputs, *found.outputs) if x.quantization}
    assert {name: (x.scale, x.zero_point) for name, x in steps.items()} == {"a": (0.05, -3), "quantize": (0.03, 120)}


def test_a_round_trip_keeps_names_and_bytes(tmp_path):
    graph, _ = quantized(every_integer_operator, keep_float=["gate"])
    serialize.write_model(graph, tmp_path / "model")
    again, (sample,) = import_model([tmp_path / "model"]), Noise().read([0])
    assert list(map(repr, again.nodes)) == list(map(repr, graph.nodes))
    np.testing.assert_array_equal(reference.run(simplify(again), sample)["y"], reference.run(graph, sample)["y"])


@pytest.mark.parametrize("damage", [lambda x: x[:-9], lambda x: x[:8], lambda x: x[:900] + b"?" + x[901:]])
def test_damage_is_noticed(damage, tmp_path):
    (tmp_path / "model").write_bytes(damage(STORED.read_bytes()))
    with pytest.raises(ModelError, match="cut short or damaged"):
        import_model([tmp_path / "model"])


def test_an_unknown_operator_is_refused(tmp_path):
    content = STORED.read_bytes()[:-4].replace(b"IntAdd", b"IntFoo")
    (tmp_path / "model").write_bytes(content + zlib.crc32(content).to_bytes(4, "little"))
    with pytest.raises(ModelError, match="not a model that this armplan wrote"):
        import_model([tmp_path / "model"])


def test_another_version_is_named(tmp_path):
    (tmp_path / "model").write_bytes(pack(replace(unpack(STORED.read_bytes()), version=3)))
    with pytest.raises(ModelError, match="has format version 3, and this armplan reads versions 1 to 2"):
        import_model([tmp_path / "model"])


@each_model
def test_a_model_has_the_version_of_its_folder(file):
    assert file.parents[1].name == f"version_{version_of(file.read_bytes())}"


@pytest.mark.parametrize("file", [file for file in MODELS if recorded(file, "second/")], ids=lambda file: file.stem)
def test_stored_state_carries_to_the_second_run(file):
    _, second = reference.run_sequence(import_model([file]), [recorded(file, "input/")] * 2)
    assert_as_released(second, file, "second/")


def test_cuts_are_refused():
    with pytest.raises(UsageError, match="fixed inputs and outputs"):
        import_model([STORED], ImportOptions(outputs=["first"]))


def test_a_stored_frame_and_detection_reach_the_plan():
    frame = np.full((6, 10), 128, np.uint8)
    frame[:4] = 102  # Grey at 0.4 covers half of the padded image.
    job = armplan.Job(armplan.Model(STORED.parents[2] / "version_2/adapted/camera.armplan"), "local")
    assert [(x.label, round(x.score, 5), x.box) for x in job.run({"image": frame}).predictions] == [
        ("cat", 0.2, (0, 0, 4, 2)),
        ("dog", 0.2, (4, 2, 8, 4)),
    ]
