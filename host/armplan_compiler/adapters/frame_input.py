"""Makes a graph take a camera's frame in place of its image, and folds what it first does to pixels into that.

    ConvertFrame -> sub -> mul -> Quantize      =>      ConvertFrame, with other values

Folding is exact, since the operator lists its result for every level of every channel.
"""

from dataclasses import replace

import numpy as np

from ..errors import UsageError
from ..ir import builder
from ..ir.frames import Frame
from ..ir.graph import FLOAT32, INT8, UINT8, Array, Graph, Node, apply, named, placeholder
from ..ir.pixels import pixel_values
from ..ir.preprocessing import ImageLayout, Preprocessing
from ..ir.rewrite import Uses, as_pass, rebuilt, with_inputs_replaced
from ..ir.signature import tensors_of
from ..ir.sizes import varies
from ..passes.helpers.patterns import variables
from .convert_frame import ConvertFrame, as_line


def image_input(graph: Graph, flag: str) -> tuple[str, ImageLayout]:
    """`flag` is the option that needs one."""
    layouts = {name: ImageLayout.of(x.shape) for name, x in graph.inputs.items() if not varies(*x.shape)}
    if len(found := [(name, layout) for name, layout in layouts.items() if layout]) != 1:
        inputs = ", ".join(f"{name!r} {list(node.shape)}" for name, node in graph.inputs.items()) or "nothing"
        raise UsageError(
            f"{flag} needs exactly one input that is a grey or colour image of fixed size, with a batch of 1, but the "
            f"model takes {inputs}. Fix its sizes with --input or --dim, or leave the option out."
        )
    return found[0]


def frame_conversion(graph: Graph, frame: Frame) -> ConvertFrame:
    """It gives the values of the graph's image input, in that input's dtype and with channels last."""
    name, layout = image_input(graph, "--frame")
    (tensor,), steps = tensors_of(graph, {name: graph.inputs[name]}), graph.image_options or Preprocessing()
    values = pixel_values(tensor, layout, steps)
    return ConvertFrame(frame, steps.fit(frame.size, layout.size), values, steps.channels == "bgr")


def with_frame_input(graph: Graph, frame: Frame) -> Graph:
    (name, layout), op = image_input(graph, "--frame"), frame_conversion(graph, frame)
    old, new = graph.inputs[name], placeholder(name, frame.shape, UINT8)
    if not _has_kernel(op.values):
        steps, tensor = graph.image_options or Preprocessing(), tensors_of(graph, {name: old})[0]
        op = replace(op, values=pixel_values(replace(tensor, dtype=FLOAT32), layout, steps))
    if not _has_kernel(op.values):
        raise UsageError("--mean and --scale take pixels beyond the range of float32. Check those numbers.")
    with named(name):
        image = builder.cast(apply(op, new), old.dtype)
        image = builder.reshape(builder.move_axis(image, 3, 1) if layout.channels_first else image, old.shape)
    return replace(
        with_inputs_replaced(graph, {old: image}),
        inputs={**graph.inputs, name: new},
        quantization={key: steps for key, steps in graph.quantization.items() if key != name},
        axis_names={key: axes for key, axes in graph.axis_names.items() if key != name},
        frames={name: frame},
    )


def fold_into_frame(graph: Graph) -> Graph:
    return _fold_one_step(graph) if graph.frames else graph


@as_pass
def _fold_one_step(node: Node, uses: Uses) -> Node | None:
    if not node.op.elementwise or len(sources := variables(node)) != 1:
        return None
    (image,) = sources
    if not isinstance(image.op, ConvertFrame) or uses(image) > 1 or node.shape != image.shape:
        return None
    if any(x.data is not None and x.size != (x.shape or (1,))[-1] for x in node.inputs):
        return None  # The constant differs from pixel to pixel.
    levels = image.op.values.T
    values = np.asarray(node.op.evaluate(*(levels if x.data is None else x.data.ravel() for x in node.inputs)))
    values = values.astype(node.dtype).T
    return rebuilt(image, replace(image.op, values=values), *image.inputs) if _has_kernel(values) else None


def _has_kernel(values: Array) -> bool:
    return values.dtype in (INT8, UINT8) or (values.dtype == FLOAT32 and as_line(values) is not None)
