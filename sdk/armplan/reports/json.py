"""Reports and errors as JSON, for programs."""

import json
from dataclasses import asdict, is_dataclass
from typing import Any

import numpy as np

from armplan_compiler.errors import ArmplanError
from armplan_compiler.importers import Diagnosis

from .gates import Gated

LISTED_VALUES = 1024


def as_json(report: object) -> str:
    if isinstance(report, Gated):  # Gates only add keys, so programs and `sdk compare` read the report as ever.
        report = _plain(report.report) | {"gates": report.verdicts, "exit_status": report.exit_status}
    return json.dumps(report, default=_plain, indent=2)


def error_as_json(error: ArmplanError) -> str:
    fields: dict[str, object] = {"error": str(error), "exit_status": error.exit_status}
    if isinstance(error, Diagnosis):
        fields |= {"inputs": error.inputs, "outputs": error.outputs, "obstacles": error.obstacles, "cut": error.cut}
        fields |= {"axes": error.axes, "dims": error.dims, "pins": error.pins}
    return as_json(fields)


def _plain(value: Any) -> Any:
    if is_dataclass(value) and not isinstance(value, type):
        return asdict(value)
    if isinstance(value, np.ndarray):
        fits = value.size <= LISTED_VALUES and np.isfinite(value).all()
        return {"dtype": value.dtype.name, "shape": value.shape, "values": value.tolist() if fits else None}
    return str(value)
