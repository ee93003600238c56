"""The metadata that Ultralytics' exporters write, into ONNX files and behind TFLite ones."""

from collections.abc import Mapping

from ...ir.labels import labels_in, parse_literal
from ...ir.metadata import Metadata
from ...ir.preprocessing import Preprocessing


def ultralytics_metadata(fields: Mapping[str, object]) -> Metadata:
    """Raises ValueError if the names cannot be read."""
    names, task = fields.get("names", []), fields.get("task")
    labels = labels_in(parse_literal(names) if isinstance(names, str) else names)
    if not (labels and task in ("detect", "segment", "pose", "obb", "classify")):
        return Metadata(labels)
    return Metadata(labels, str(task), Preprocessing("crop" if task == "classify" else "pad", scale=(1 / 255,)))
