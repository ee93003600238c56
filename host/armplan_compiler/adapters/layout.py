"""Makes a graph take and give its images as NHWC or as NCHW, whichever its file has."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from ..errors import UsageError
from ..ir import builder, ops
from ..ir.graph import Graph, Node, named, placeholder
from ..ir.ops.spatial import Filter, Resize
from ..ir.rewrite import with_inputs_replaced
from ..ir.sizes import varies
from ..progress import Notify

CHANNEL_AXES = {"nhwc": 3, "nchw": 1}
WINDOWED = Filter | Resize | ops.MaxPool | ops.AveragePool | ops.IntAveragePool
KEEPS_AXES = ops.Concat | ops.Pad | ops.Slice | ops.Softmax | ops.IntSoftmax | ops.Reduce

Order = tuple[int, ...]


def with_layout(graph: Graph, layout: str, notify: Notify) -> Graph:
    if layout not in CHANNEL_AXES:
        raise UsageError(f"--layout must be one of {', '.join(CHANNEL_AXES)}, not {layout!r}")
    found = {name: _channel_axis(x, graph.consumers.__getitem__, True) for name, x in _images(graph.inputs.items())}
    found |= {name: _channel_axis(x, lambda node: node.inputs, False) for name, x in _images(graph.outputs.items())}
    if unknown := [name for name, axis in found.items() if axis is None]:
        notify(f"--layout leaves {', '.join(map(repr, unknown))} unchanged: nothing shows which axis has the channels")
    elif not found:
        notify("--layout changes nothing: no input or output has four axes")
    wanted = CHANNEL_AXES[layout]
    order = (0, 2, 3, 1) if layout == "nhwc" else (0, 3, 1, 2)
    changed = {name for name, axis in found.items() if axis not in (None, wanted)}

    inputs, outputs, as_before = dict(graph.inputs), {}, {}
    for name in changed.intersection(inputs):
        old = inputs[name]
        inputs[name] = placeholder(name, (old.shape[axis] for axis in order), old.dtype)
        with named(name):
            as_before[old] = builder.transpose(inputs[name], map(order.index, range(4)))
    graph = with_inputs_replaced(graph, as_before)
    for name, node in graph.outputs.items():
        with named(node.name):
            outputs[name] = builder.transpose(node, order) if name in changed else node
    names = {key: tuple(axes[i] for i in order) if key in changed else axes for key, axes in graph.axis_names.items()}
    return replace(graph, inputs=inputs, outputs=outputs, axis_names=names)


def _images(ports: Iterable[tuple[str, Node]]) -> list[tuple[str, Node]]:
    return [(name, node) for name, node in ports if node.rank == 4]


def _channel_axis(port: Node, neighbours: Callable[[Node], Iterable[Node]], forwards: bool) -> int | None:
    """The axis, 1 or 3, that the nearest convolution, pooling or resize takes as channels. Else the shape may tell."""
    pending: list[tuple[Node, Order]] = [(node, (0, 1, 2, 3)) for node in (neighbours(port) if forwards else [port])]
    seen = set()
    for node, axes in pending:  # `axes` says which of the port's axes each of the node's is.
        if node in seen or node.rank != 4:
            continue
        seen.add(node)
        if isinstance(node.op, WINDOWED) and axes in ((0, 1, 2, 3), (0, 2, 3, 1)):
            return axes[3]
        if isinstance(node.op, ops.Transpose):
            order = node.op.order
            axes = tuple(axes[order[axis] if forwards else order.index(axis)] for axis in range(4))
        elif not (node.op.elementwise or isinstance(node.op, KEEPS_AXES)):
            continue
        pending += [(other, axes) for other in neighbours(node)]
    few = [axis for axis in (1, 3) if not varies(port.shape[axis]) and port.shape[axis] <= 4]
    return few[0] if len(few) == 1 else None
