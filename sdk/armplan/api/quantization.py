"""Quantizes a model from a user's data, and lets no large loss pass unnoticed."""

from dataclasses import replace

from armplan_compiler import quantizer
from armplan_compiler.errors import CheckError, UsageError
from armplan_compiler.ir.graph import Graph
from armplan_compiler.ir.signature import tensors_of
from armplan_compiler.quantizer import Recipe, Report

from ..data.samples import Dataset, open_samples
from ..listener import Listener

LARGE_ERROR = 0.2
ENOUGH_SAMPLES = 10


def quantized(graph: Graph, calibration: Dataset | None, recipe: Recipe, listener: Listener) -> tuple[Graph, Report]:
    quantizer.check_quantizable(graph)
    if calibration is None:
        raise UsageError("quantizing needs about 100 real samples. Give --calibration a folder of images, or an .npz.")
    samples = open_samples(calibration, tensors_of(graph, graph.inputs), graph.preprocessing, listener)
    if samples.image:
        graph = replace(graph, preprocessing=samples.image.preprocessing)
    if len(samples) < ENOUGH_SAMPLES:
        listener.warn(f"with only {len(samples)} to calibrate on, other samples may be clipped. Give about 100.")
    graph, report = quantizer.quantize(graph, samples, recipe, listener.step)
    _judge(report, recipe, listener)
    return graph, report


def _judge(report: Report, recipe: Recipe, listener: Listener) -> None:
    worst = max(report.outputs, key=lambda output: output.error)
    if worst.error <= (recipe.max_error or LARGE_ERROR):
        return
    loss = f"in int8 the output {worst.name!r} has an error of {worst.error:.3g} against float"
    layers = ", ".join(repr(layer.name) for layer in report.layers[:3])
    remedy = "--keep-float NAME" if recipe.auto_float else "--keep-float NAME, or --auto-float with --max-error"
    advice = f"The worst layers are {layers}. Check the data's mean and scale, then try {remedy}."
    if recipe.max_error is not None:
        raise CheckError(f"{loss}, past --max-error {recipe.max_error:g}. Nothing was written or deployed.\n{advice}")
    listener.warn(f"{loss}, which may ruin its answers. {advice}")
