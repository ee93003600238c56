"""Files that are not importable models get a message with the next step."""

import io
import pickle
import zipfile

import pytest

from armplan_compiler.errors import ModelError, UsageError
from armplan_compiler.importers import import_model
from support.tflite_models import Model, floats, live, op, options

TFLITE = Model(op("FULLY_CONNECTED", live(1, 4), floats(3, 4), floats(3), using=options("FullyConnected"))).content


def zipped(*names):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, "x")
    return content.getvalue()


FILES = {
    "empty.tflite": (b"", "is empty"),
    "notes.onnx": (b"<!DOCTYPE html>", "not a model that can be read"),
    "pointer.onnx": (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    "saved_model.pb": (b"\x08\x01\x12\x00", "from_saved_model"),
    "checkpoint": (b'model_checkpoint_path: "model.ckpt"', "convert_variables_to_constants"),
    "model.ckpt.meta": (b"\x0a\x02\x0a\x00", "convert_variables_to_constants"),
    "model.h5": (b"\x89HDF\r\n\x1a\n", "from_keras_model"),
    "model.keras": (zipped("metadata.json", "config.json"), "from_keras_model"),
    "model.pt": (zipped("model/data.pkl"), r"torch\.export\.save"),
    "old.pth": (pickle.dumps({}, 2), r"torch\.export\.save"),
    "old.pt2": (zipped("serialized_exported_program.json"), r"only a pickle.*torch\.export\.save"),
    "model.pte": (b"\x1c\0\0\0ET12", r"ExecuTorch.*torch\.export\.save"),
    "face.task": (zipped("detector.tflite"), "Unpack it"),
}


@pytest.mark.parametrize("name", FILES)
def test_other_files(name, tmp_path):
    content, advice = FILES[name]
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ModelError, match=f"(?s){name} .*{advice}"):
        import_model([tmp_path / name])


def test_missing_files_and_folders(tmp_path):
    with pytest.raises(ModelError, match="No such file"):
        import_model([tmp_path / "absent.tflite"])
    with pytest.raises(ModelError, match="is a folder"):
        import_model([tmp_path])
    (tmp_path / "saved_model.pb").touch()
    with pytest.raises(ModelError, match="SavedModel"):
        import_model([tmp_path])


def test_the_content_decides_the_format(tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(TFLITE + zipped("labels.txt"))
    assert import_model([path]).macs == 12
    with pytest.raises(UsageError, match="2 files are given"):
        import_model([path, path])


def test_a_file_cut_anywhere_is_refused(tmp_path):
    path = tmp_path / "cut.tflite"
    for length in range(8, len(TFLITE) - 8, 7):
        path.write_bytes(TFLITE[:length])
        with pytest.raises(ModelError, match="cut short"):
            import_model([path])
