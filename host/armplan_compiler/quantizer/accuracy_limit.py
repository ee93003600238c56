"""Enforces --max-error, and without it warns of a large error."""

from ..errors import CheckError
from ..progress import Reporter
from .accuracy import Report
from .recipe import Recipe

LARGE_ERROR = 0.2


def require_accuracy(report: Report, recipe: Recipe, reporter: Reporter) -> None:
    if not report.outputs:
        reporter.warn(
            f"the error in {report.precision} was not measured, for want of samples. "
            "Give --calibration about 100 real ones, which also makes the weights' rounding more accurate."
        )
        return
    worst = max(report.outputs, key=lambda output: output.error)
    if worst.error <= (recipe.max_error or LARGE_ERROR):
        return
    loss = f"in {report.precision} the output {worst.name!r} has an error of {worst.error:.3g} against float"
    layers = ", ".join(repr(layer.name) for layer in report.layers[:3])
    remedy = "--keep-float NAME" if recipe.auto_float else "--keep-float NAME, or --auto-float with --max-error"
    remedy = f"--quantize int8, or {remedy}" if report.int4_layers else remedy
    advice = f"The worst layers are {layers}. Check the data's mean and scale, then try {remedy}."
    if recipe.max_error is not None:
        raise CheckError(f"{loss}, past --max-error {recipe.max_error:g}. Nothing was written or deployed.\n{advice}")
    reporter.warn(f"{loss}, which may ruin its answers. {advice}")
