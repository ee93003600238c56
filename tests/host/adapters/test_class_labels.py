"""Labels as people save them, and as model files carry them."""

import io
import json
import zipfile

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from armplan import Model, ModelOptions, Preprocessing, UsageError
from armplan.data.label_file import read_labels
from armplan_compiler.ir.labels import fit_labels
from support import tflite_models
from support.cameras import NAMES, ULTRALYTICS, yolo
from support.serial_board import ScriptedListener


@pytest.mark.parametrize(
    "text",
    [
        "cat\ndog\ntraffic light",
        "\ufeffcat \r\ndog\r\n traffic light\r\n\r\n",
        "0 cat\n1 dog\n2 traffic light\n",
        "1: cat\n2: dog\n3: traffic light\n",
        "???\ncat\ndog\ntraffic light\n",
        "cat\n\ndog\n\ntraffic light\n",
        json.dumps(NAMES),
        json.dumps({"id2label": dict(enumerate(NAMES))}),
        ULTRALYTICS["names"],
    ],
)
def test_every_way_to_write_them_gives_the_same_labels(text, tmp_path):
    (tmp_path / "labels").write_bytes(text.encode())
    assert fit_labels(read_labels(tmp_path / "labels"), 3) == tuple(NAMES)


def test_numbers_that_are_part_of_the_names_stay(tmp_path):
    (tmp_path / "labels").write_text("1 star\n2 stars\n3 stars\n")
    assert read_labels(tmp_path / "labels") == ("1 star", "2 stars", "3 stars")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.txt", "\n", "holds no labels"),
        ("a.txt", "0 cat\n2 dog\n1 bird\n", "1 is out of order"),
        ("a.txt", "{'a': 1}", "neither a list of names"),
        ("a.yaml", "names: [cat]", "does not read .yaml"),
        ("a.txt", "cat\ndog\n", "there are 2 labels.*has 3 classes.*background"),
    ],
)
def test_labels_that_could_name_the_wrong_class_are_refused(name, text, message, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(UsageError, match=message):
        Model(yolo(tmp_path), options=ModelOptions(labels=tmp_path / name, detect=True)).graph()


def test_an_ultralytics_export_brings_its_labels_and_image_options(tmp_path):
    graph = Model(yolo(tmp_path), options=ModelOptions(detect=True)).graph()
    assert (graph.labels, graph.preprocessing) == (tuple(NAMES), Preprocessing("pad", scale=(1 / 255,)))
    options = ModelOptions(detect=True, labels=["a", "b", "c"], preprocessing=Preprocessing("stretch"))
    graph = Model(yolo(tmp_path), options=options).graph()
    assert (graph.labels, graph.preprocessing) == (("a", "b", "c"), Preprocessing("stretch", scale=(1 / 255,)))


@pytest.mark.parametrize("names", ["who knows", "['', '']", "['too', 'few']"])
def test_a_files_labels_that_do_not_fit_are_left_out(names, tmp_path):
    file = yolo(tmp_path, metadata={"task": "detect", "names": names})
    assert Model(file, options=ModelOptions(detect=True)).graph().labels == ("",) * 3


def packed(builder, value):
    """A dict is a table by the places of its fields, and an int is a byte in one."""
    if isinstance(value, str | np.ndarray):
        return builder.CreateString(value) if isinstance(value, str) else builder.CreateNumpyVector(value)
    if isinstance(value, list):
        items = [packed(builder, item) for item in value]
        builder.StartVector(4, len(items), 4)
        for item in reversed(items):
            builder.PrependUOffsetTRelative(item)
        return builder.EndVector()
    fields = {place: x if isinstance(x, int) else packed(builder, x) for place, x in value.items()}
    builder.StartObject(max(value) + 1)
    for place, x in fields.items():
        (builder.PrependUint8Slot if isinstance(value[place], int) else builder.PrependUOffsetTRelativeSlot)(
            place, x, 0
        )
    return builder.EndObject()


def tflite_classifier(folder, files, damage=lambda buffer: buffer):
    builder, normalization = flatbuffers.Builder(), {0: 1, 1: {0: np.float32([127.5]), 1: np.float32([64])}}
    listed = [{0: "readme.txt", 2: 1}, {0: "labels.txt", 2: 2}]
    builder.Finish(packed(builder, {3: [{2: [{4: [normalization]}], 3: [{6: listed}]}]}), b"M001")
    model = tflite_models.Model(tflite_models.op("MEAN", tflite_models.live(1, 4, 4, 3), np.int32([1, 2])))
    model.record.metadata = [schema.MetadataT("TFLITE_METADATA", len(model.record.buffers))]
    model.record.buffers.append(schema.BufferT(data=np.frombuffer(damage(builder.Output()), np.uint8)))
    content = io.BytesIO(model.content)
    with zipfile.ZipFile(content, "a") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    (folder / "model.tflite").write_bytes(content.getvalue())
    return Model(folder / "model.tflite")


def test_tflites_metadata(tmp_path):
    graph = tflite_classifier(tmp_path, {"readme.txt": "a\nb\nc", "labels.txt": "\r\n".join(NAMES)}).graph()
    assert (graph.labels, graph.meaning.task) == (tuple(NAMES), "classification")
    assert graph.preprocessing == Preprocessing(mean=(127.5,), scale=(1 / 64,))


def test_what_ultralytics_appends_to_a_tflite_file(tmp_path):
    graph = tflite_classifier(tmp_path, {"metadata.json": json.dumps({"task": "classify", "names": NAMES})}).graph()
    assert (graph.labels, graph.preprocessing) == (tuple(NAMES), Preprocessing(scale=(1 / 255,)))


def test_damaged_metadata_is_left_out_with_a_notice(tmp_path):
    listener = ScriptedListener()
    assert not tflite_classifier(tmp_path, {}, lambda buffer: buffer[:20]).graph(listener).labels
    assert "metadata is damaged" in listener.notices[0]
