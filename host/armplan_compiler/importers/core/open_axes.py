"""Lists the axes that a refused file names, and suggests `--dim` for those that it leaves open."""

from collections.abc import Iterator
from dataclasses import replace

from ...errors import ArmplanError
from ...ir.graph import Graph
from ...ir.signature import AxisRange, axis_ranges
from .diagnosis import Attempt, Diagnosis
from .dims import Dims, names_in
from .source import ImportOptions, Source
from .values import Obstacle

USUAL_CAPACITY = 128
USUAL_IMAGE_SIDE = 224


def named_axes(diagnosis: Diagnosis, options: ImportOptions) -> dict[str, tuple[AxisRange, ...]]:
    dims = Dims(options.dims)
    return {
        name: axis_ranges(
            dims.shape_of(name, given)
            if (given := options.inputs.get(name))
            else dims.applied_to(declared).shape or (),
            declared.axis_names,
        )
        for name, declared in diagnosis.inputs.items()
        if any(declared.axis_names)
    }


def suggest_dims(diagnosis: Diagnosis, source: Source, options: ImportOptions, attempt: Attempt) -> list[str]:
    """Gives values with which the model imports. If none is found, each value reads N."""
    if all(obstacle.reason != Obstacle.OPEN_AXES for obstacle in diagnosis.obstacles):
        return []
    dims = Dims(options.dims)
    shapes = [
        [name if size is None else "" for size, name in zip(declared.shape, declared.axis_names, strict=True)]
        for tensor, original in diagnosis.inputs.items()
        if not options.inputs.get(tensor) and tensor not in options.constants
        if (declared := dims.applied_to(original)).shape and declared.axis_names
    ]

    def open_names(axes: Iterator[str]) -> list[str]:
        return [name for axis in axes for name in names_in(axis) if name and name not in options.dims]

    inner = open_names(axis for shape in shapes for axis in shape[1:])
    batch = {name: "1" for name in open_names(shape[0] for shape in shapes) if name not in inner}
    is_image = any(len(shape) == 4 and sum(map(bool, shape[1:])) > 1 for shape in shapes)
    own = [{name: values.get(name, "1") for name in inner} for values in source.suggested_dims]
    working = (
        values
        for values in (*own, *_guesses(inner, is_image))
        if _lacks_only_pins(attempt(replace(options, dims={**options.dims, **batch, **values})))
    )
    chosen = batch | next(working, dict.fromkeys(inner, "N"))
    return [argument for name, value in chosen.items() for argument in ("--dim", f"{name}={value}")]


def _lacks_only_pins(result: Graph | ArmplanError) -> bool:
    if isinstance(result, Diagnosis):
        return all(obstacle.needs_constant for obstacle in result.obstacles)
    return isinstance(result, Graph)


def _guesses(names: list[str], is_image: bool) -> Iterator[dict[str, str]]:
    """A decoder's past starts empty, and its step may take only one token."""
    past = {name: f"0..{USUAL_CAPACITY}" for name in names if "past" in name}
    if not is_image:
        yield dict.fromkeys(names, f"1..{USUAL_CAPACITY}") | past
    yield dict.fromkeys(names, "1" if past else str(USUAL_IMAGE_SIDE)) | past
