"""Reports about a model, as text."""

from collections.abc import Iterable, Sequence

import numpy as np

from armplan_compiler.ir.graph import Array
from armplan_compiler.ir.signature import AxisRange, Tensor
from armplan_compiler.quantizer import Report
from armplan_runtime.meaning import Prediction

from ...data.inputs import describe
from ...text import counted, format_size
from ..types import Compilation, DetectionEvaluation, Evaluation, Inspection, QuantizedModel, Run
from .common import as_text, caveat_lines, placement_lines, table, where

SHOWN_VALUES = 12


@as_text.register
def _inspection(report: Inspection) -> Iterable[str]:
    roles = {"input": report.inputs, "state": report.state, "output": report.outputs}
    yield from table("<<<<", [_tensor_row(role, x, report.axes.get(x.name)) for role in roles for x in roles[role]])
    yield ""
    rows = [(group.kind, str(group.count), f"{group.macs:,}" if group.macs else "") for group in report.operators]
    yield from table("<>>", [("operator", "count", "MACs"), *rows])
    yield ""
    is_bounded = any(axis.least != axis.most for axes in report.axes.values() for axis in axes)
    yield f"{report.macs:,} MACs in all{', at the greatest lengths' * is_bounded}. Every operator is supported."
    yield from placement_lines(report.placement)


@as_text.register
def _compilation(report: Compilation) -> Iterable[str]:
    yield (
        f"Wrote {report.folder} for {report.board}: {counted(report.layers, 'layer')}, "
        f"{format_size(report.weights_bytes)} of weights, {format_size(report.arena_bytes)} of arena."
    )
    yield from placement_lines(report.placement)


@as_text.register
def _quantized_model(report: QuantizedModel) -> Iterable[str]:
    found = report.accuracy
    yield from _errors(found) if found.outputs else ["There were no samples, so the error was not measured."]
    if found.dynamic_layers:
        yield f"Input scales are taken per row at run time in {counted(len(found.dynamic_layers), 'dense layer')}."
    if found.tables:
        yield f"Quantized the tables of {counted(len(found.tables), 'embedding lookup')}."
    if found.int4_layers:
        yield f"Weights are int4 in {len(found.int4_layers)} of those, and int8 in any other quantized layer."
    if found.kept_float:
        yield f"Kept in float: {', '.join(found.kept_float)}."
    rest = f" Still in float: {', '.join(found.float_operators)}." if found.float_operators else ""
    yield f"{found.integer_macs_share:.1%} of the MACs are in integers.{rest}"
    yield f"Wrote {report.file}: {format_size(report.file_bytes)}."


def _errors(found: Report) -> Iterable[str]:
    layers = [
        (f"{x.own:.4f}", f"{x.accumulated:.4f}", x.kind + " int4" * (x.name in found.int4_layers), x.name)
        for x in found.layers
    ]
    yield from table(">><<", [("own error", "accumulated", "operator", "layer"), *layers])
    yield ""
    outputs = [(f"{x.error:.4f}", "" if x.same_top1 is None else f"{x.same_top1:.1%}", x.name) for x in found.outputs]
    yield from table(">><", [("error", "same top-1", "output"), *outputs])
    yield ""
    compared_on = (
        f"{found.held_out_samples} more" if found.held_out_samples else "the same ones, which understates the error"
    )
    yield f"Calibrated on {counted(found.calibration_samples, 'sample')}, and compared with float on {compared_on}."


def score_rows(report: Evaluation | DetectionEvaluation) -> list[tuple[str, ...]]:
    """With the heading first."""
    if isinstance(report, Evaluation):
        return [("model", "top-1", "top-5"), *((x.model, f"{x.top1:.2%}", f"{x.top5:.2%}") for x in report.scores)]
    rows = [(x.model, f"{x.map:.4f}", f"{x.map50:.4f}", f"{x.map75:.4f}") for x in report.scores]
    return [("model", "mAP", "mAP@0.5", "mAP@0.75"), *rows]


@as_text.register
def _evaluation(report: Evaluation) -> Iterable[str]:
    yield from table("<>>", score_rows(report))
    first, *others = report.scores
    yield f"Over {counted(report.samples, 'sample')}."
    for score in others:
        yield f"{score.model} gives the same answer as {first.model} on {score.same_top1:.1%} of them."


@as_text.register
def _detection_evaluation(report: DetectionEvaluation) -> Iterable[str]:
    yield from table("<>>>", score_rows(report))
    yield f"Over {counted(report.samples, 'image')} with {counted(report.boxes, 'object')}."


@as_text.register
def _run(report: Run) -> Iterable[str]:
    yield from table("<<<", [(name, describe(array), _summary(array)) for name, array in report.outputs.items()])
    if report.predictions is not None:
        yield from ("", *_prediction_lines(report.predictions), "")
    runs = "One cold run" if report.steps is None else f"The first of {counted(report.steps, 'step')}"
    yield f"{runs} {where(report.conditions)}: {report.first_ms:.3f} ms."
    yield from caveat_lines(report.conditions)


def _prediction_lines(predictions: Sequence[Prediction]) -> Iterable[str]:
    if not predictions:
        return ["Nothing was found."]
    sides = ("left", "top", "right", "bottom") if predictions[0].box else ()
    rows = [
        (f"{x.score:.3f}", str(x.class_index), *(f"{side:.0f}" for side in x.box or ()), x.label or "")
        for x in predictions
    ]
    return table(">" * (2 + len(sides)) + "<", [("score", "class", *sides, "label"), *rows])


def _tensor_row(role: str, tensor: Tensor, axes: Sequence[AxisRange] | None) -> tuple[str, ...]:
    steps = tensor.quantization
    meaning = f"scale {steps.scale:.9g}, zero point {steps.zero_point}" if steps else str(tensor.frame or "")
    shape = f"{tensor.dtype.name} [{', '.join(map(str, axes))}]" if axes else describe(tensor)
    return role, tensor.name, shape, meaning


def _summary(array: Array) -> str:
    if array.size <= SHOWN_VALUES:
        return " ".join(f"{value:.4g}" if isinstance(value, float) else str(value) for value in array.ravel().tolist())
    peak = [int(index) for index in np.unravel_index(array.argmax(), array.shape)]
    return f"from {float(array.min()):.4g} to {float(array.max()):.4g}, largest at {peak}"
