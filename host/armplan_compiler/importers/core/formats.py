"""Detects a model's format from its content, and explains how to export from a format that cannot be imported."""

import re
from collections.abc import Sequence
from pathlib import Path

from ... import limits
from ...errors import ModelError, UsageError
from .source import ModelFile

SAVED_MODEL = """a TensorFlow SavedModel. Export it where TensorFlow is installed:
  converter = tf.lite.TFLiteConverter.from_saved_model("path/to/saved_model_folder")
  open("model.tflite", "wb").write(converter.convert())"""
CHECKPOINT = """part of a TensorFlow checkpoint. Freeze it where TensorFlow is installed:
  v1 = tf.compat.v1
  with v1.Session(graph=tf.Graph()) as session:
      v1.train.import_meta_graph("model.ckpt.meta").restore(session, "model.ckpt")
      frozen = v1.graph_util.convert_variables_to_constants(session, session.graph_def, ["OUTPUT_NAME"])
  open("model.pb", "wb").write(frozen.SerializeToString())"""
KERAS = """a Keras model. Export it where TensorFlow is installed:
  converter = tf.lite.TFLiteConverter.from_keras_model(tf.keras.models.load_model("path/to/model"))
  open("model.tflite", "wb").write(converter.convert())"""
EXPORT_PT2 = """\
  program = torch.export.export(model.eval(), (example_input,))
  torch.export.save(program, "model.pt2")"""
PYTORCH = (
    f"a PyTorch file, but not an exported program. Load the model in PyTorch 2.9 or later, and export it:\n{EXPORT_PT2}"
)
EXECUTORCH = f"an ExecuTorch program. Export the model that it was made from, with PyTorch 2.9 or later:\n{EXPORT_PT2}"
OLD_PT2 = (
    "a PyTorch program of the older kind, whose weights only a pickle can open. Export it again with PyTorch 2.9 or "
    f"later:\n{EXPORT_PT2}"
)
LFS_POINTER = "a Git LFS pointer, not the model itself. Fetch the model with `git lfs pull`."
ARCHIVE = "an archive. Unpack it, and name the model file inside."
UNKNOWN = (
    "not a model that can be read. The formats are TFLite, ONNX, PyTorch's .pt2, TensorFlow GraphDef (binary, or "
    "UTF-8 text) and Caffe2. Check the path, or export the model as one of these."
)

_TEXT = rb"(\xef\xbb\xbf)?(\s|#[^\n]*+)*+"
_VARINT = rb"[\x80-\xff]{0,9}[\x00-\x7f]"
_ZIP = rb"PK\x03\x04.{26}"
_PT2 = _ZIP + rb"([^/]*/data/(weights|constants)/|.*/archive_format)"
"""Its first entry or, in one that was packed again, any entry."""

UNSUPPORTED_FORMATS = [
    (rb"\x08\x01\x12|" + _TEXT + rb"(saved_model_schema_version|meta_graphs)\b", SAVED_MODEL),
    (_TEXT + rb"(model_checkpoint_path|meta_info_def)\b", CHECKPOINT),
    (rb"\x89HDF|PK\x03\x04.{26}(metadata\.json|config\.json|model\.weights\.h5)", KERAS),
    (_ZIP + rb"(serialized_exported_program|serialized_state_dict)", OLD_PT2),
    (_ZIP + rb"[^/]*/(data\.pkl|data/|version|code/|\.data/)|\x80[\x02-\x05]", PYTORCH),
    (rb".{4}ET\d\d", EXECUTORCH),
    (rb'.{4}\x00{4}\{"', PYTORCH),
    (rb"version https://git-lfs", LFS_POINTER),
    (rb"PK\x03\x04|\x1f\x8b", ARCHIVE),
]
# Protobuf files have no signature, so they are told apart by their first field.
SIGNATURES = [
    (rb".{4}TFL3", "tflite"),
    (_TEXT + rb"(node|library|versions)\s*:?\s*[{<]", "graphdef"),
    (_TEXT + rb"(name\s*:|op\s*:?\s*\{|external_input\s*:)", "caffe2"),
    (rb"\x08", "onnx"),
    (_PT2, "pytorch"),
    (rb"\x0a" + _VARINT + rb"\x0a|\x22[\x00-\x10][\x08\x0a]", "graphdef"),
    (rb"\x0a[\x00-\x7f][ -~]*(\x12|\Z)|\x12" + _VARINT + rb"[\x0a\x12]", "caffe2"),
]
CHECKPOINT_NAME = re.compile(r".*\.(meta|index|data-\d+-of-\d+)")


def load(path: Path) -> ModelFile:
    try:
        if path.is_dir():
            raise ModelError(f"{path} is {_describe_folder(path)}")
        if path.with_name(f"{path.name}.index").exists():
            raise ModelError(f"{path} is {CHECKPOINT}")
        limits.require_file(path, size := path.stat().st_size)
        with path.open("rb") as file:
            content = file.read(size or limits.FILE_BYTES + 1)  # A pipe or device has no size, and may never end.
    except OSError as error:
        raise ModelError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    limits.require_file(path, len(content))
    if not content:
        raise ModelError(f"{path} is empty. Copy or export the model again.")
    return ModelFile(path, content)


def recognise(files: Sequence[ModelFile]) -> str:
    """Returns the name of the package that reads these files."""
    formats = [_format_of(file) for file in files]
    if len(files) != 1 and formats != ["caffe2", "caffe2"]:
        raise UsageError(f"A model is one file, or Caffe2's init and predict nets, but {len(files)} files are given.")
    return formats[0]


def _format_of(file: ModelFile) -> str:
    if CHECKPOINT_NAME.fullmatch(file.path.name):
        raise ModelError(f"{file.path} is {CHECKPOINT}")
    for pattern, description in () if re.match(_PT2, file.content, re.DOTALL) else UNSUPPORTED_FORMATS:
        if re.match(pattern, file.content, re.DOTALL):
            raise ModelError(f"{file.path} is {description}")
    for pattern, package in SIGNATURES:
        if re.match(pattern, file.content, re.DOTALL):
            return package
    raise ModelError(f"{file.path} is {UNKNOWN}")


def _describe_folder(path: Path) -> str:
    if any(path.glob("saved_model.pb*")):
        return SAVED_MODEL
    if any(path.glob("*.index")):
        return CHECKPOINT
    return "a folder. Name the model file inside it."
