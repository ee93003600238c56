"""The registry of TensorFlow's operators, and the Call that their lowerings receive."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...ir.graph import Node, require
from ..core.checks import REQUIRED, item_at
from ..core.registry import Call, OperatorRegistry
from ..core.walker import Scope
from ..lowerings.windows import channels_first, channels_last
from .attributes import COMPLEX64, attribute
from .bodies import Record

COMPLEX_READERS = (
    "Real", "Imag", "ComplexAbs", "Mul", "Exp", "Identity", "Shape", "Reshape", "Squeeze", "ExpandDims", "Transpose",
    "Slice", "StridedSlice",
)  # fmt: skip


class GraphDefCall(Call[Record]):
    @property
    def inputs(self) -> list[Node]:
        require(self.operation.inputs, "it has no inputs")
        return [self._checked(x) for x in self._scope.nodes(self.operation.inputs)]

    def input(self, index: int) -> Node:
        return self._checked(super().input(index))

    def _checked(self, x: Node) -> Node:
        require(x.dtype != COMPLEX64 or self.kind in COMPLEX_READERS, "it is not supported on complex numbers")
        return x

    def attribute(self, key: str, kind: Any, default: Any = REQUIRED) -> Any:
        return attribute(self.detail.node, key, kind, default)

    def produced_by(self, index: int, *kinds: str) -> GraphDefCall | None:
        """Returns the producer of this input if it is one of these operators. Identity nodes are skipped."""
        passed = {self.operation}
        operation = self.producer(item_at(self.operation.inputs, index, "input"))
        while operation and operation.kind == "Identity" and operation not in passed:
            passed.add(operation)
            operation = self.producer(item_at(operation.inputs, 0, "input"))
        return GraphDefCall(operation, self._scope) if operation and operation.kind in kinds else None

    @property
    def is_channels_first(self) -> bool:
        layout: str = self.attribute("data_format", str, "NHWC")
        require(layout in ("NHWC", "NDHWC", "NCHW", "NCDHW"), f"the data format {layout} is not supported")
        return layout.startswith("NC")

    def image(self, index: int = 0) -> Node:
        """The input with its channels last."""
        return channels_last(self.input(index)) if self.is_channels_first else self.input(index)

    def to_source_layout(self, image: Node) -> Node:
        return channels_first(image) if self.is_channels_first else image

    def spatial(self, per_axis: Sequence[Any], neutral: Any = None) -> list[Any]:
        """Returns the entries for the spatial axes.

        If `neutral` is given, the batch and channel entries must equal it.
        """
        require(len(per_axis) >= 2, f"{list(per_axis)} needs an entry for each axis")
        batch, *middle, last = per_axis
        channels, *kept = (*middle, last) if self.is_channels_first else (last, *middle)
        require(neutral is None or batch == channels == neutral, f"{list(per_axis)} acts on the batch or the channels")
        return kept

    @property
    def scope(self) -> Scope:
        return self._scope


OPERATORS = OperatorRegistry("TensorFlow GraphDef", GraphDefCall)
