"""Where a detector's outputs keep their boxes, scores and classes."""

from collections.abc import Mapping
from dataclasses import dataclass

from ..ir import builder
from ..ir.graph import Node


@dataclass(frozen=True)
class Columns:
    """Some columns of an output that has a row for each candidate, after any batch axis."""

    output: str
    start: int = 0
    stop: int | None = None
    transposed: bool = False
    """The output has a column for each candidate instead."""

    def best(self, outputs: Mapping[str, Node]) -> Node:
        """The largest of each candidate's values."""
        values, axis = self._values(outputs), int(not self.transposed)
        return builder.reshape(values if values.shape[axis] == 1 else builder.reduce("max", values, [axis]), [-1])

    def rows(self, outputs: Mapping[str, Node], candidates: Node) -> Node:
        """A row for each of these candidates."""
        gathered = builder.gather(self._values(outputs), candidates, int(self.transposed))
        return builder.transpose(gathered, (1, 0)) if self.transposed else gathered

    def _values(self, outputs: Mapping[str, Node]) -> Node:
        x = outputs[self.output]
        matrix = builder.reshape(x, x.shape[1:] if x.rank == 3 else (x.size, 1))
        return builder.narrow(matrix, int(not self.transposed), self.start, self.stop)


@dataclass(frozen=True)
class Head:
    kind: str
    """One of the words that --head takes."""

    boxes: Columns
    box_order: str
    """Corners as "xyxy" or "yxyx", or a centre and sides as "xywh"."""

    is_normalized: bool
    """The boxes are in shares of the image's sides, not in pixels."""

    scores: Columns
    class_count: int | None = None
    objectness: Columns | None = None
    """It multiplies the scores."""

    classes: Columns | None = None
    """For a head that has chosen its boxes itself, and gives one score for each. Others score every class."""

    first_class: int = 0
    """The number in `classes` of the first class that is not the background."""
