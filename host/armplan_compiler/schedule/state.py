"""Decides whether a state's next value can be computed straight into the state's own buffer."""

from collections.abc import Sequence

from .buffers import Buffer
from .program import Step


def overwrite_in_place(old: Buffer, new: Buffer, steps: Sequence[Step]) -> Step | None:
    """Moves the new value's buffer onto the old one's, if every reader of the old value is done by then.

    Returns the first step that writes the new value, or None if it needs a copy at the end of the run.
    """
    root = new.root
    if root.pinned or root.node.nbytes != new.node.nbytes or not root.dense or not new.node.size:
        return None
    first = next(index for index, step in enumerate(steps) if step.output.root is root)
    writer = steps[first]
    if any(operand.root is old for step in steps[first + 1 :] for operand in step.inputs):
        return None
    if not all(_may_overwrite(writer, operand) for operand in writer.inputs if operand.root is old):
        return None
    root.put_inside(old, 0)
    return writer


def _may_overwrite(step: Step, operand: Buffer) -> bool:
    """An elementwise kernel may overwrite an input whose elements lie exactly where its output's do."""
    output = step.output
    same_elements = (operand.node.shape, operand.node.dtype) == (output.node.shape, output.node.dtype)
    same_places = operand.start == output.start == 0 and operand.strides == output.strides
    return bool(step.access and step.access.in_place and same_elements and same_places)
