"""Where values are kept: in buffers of their own, or inside other tensors."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from ..ir.graph import Node
from .kernel import Strides, image_shape


@dataclass(frozen=True)
class Halo:
    """Pixels around an image that all hold one byte.

    A gap of pixels before each row, and after the last, is both that row's left halo and the right halo of the row
    above it.
    """

    byte: int
    top: int = 0
    bottom: int = 0
    gap: int = 0

    def covering(self, other: Halo) -> Halo:
        return Halo(self.byte, max(self.top, other.top), max(self.bottom, other.bottom), max(self.gap, other.gap))


class Tensor:
    """The storage of a node's value.

    Tensors form trees, and only a root has a buffer. A dense tensor is a run of its dense parent's bytes. Any other
    child is a range of its parent's channels, and has its strides. So a tree with a halo has no dense member.
    """

    def __init__(self, node: Node, dense: bool = False) -> None:
        self.node = node
        self.rows, self.width, channels = image_shape(node.shape) if node.size else (0, 0, 0)
        self.pixel_bytes = channels * node.dtype.itemsize
        self.dense = dense
        self.halo: Halo | None = None
        """Only a root has one. It serves the whole tree."""

        self.parent: Tensor | None = None
        self.offset = 0
        self.has_parts = False

    def put_inside(self, parent: Tensor, offset: int) -> Tensor:
        self.parent, self.offset = parent, offset
        parent.has_parts = True
        return self

    def make_dense(self) -> bool:
        """Promises to have no gaps, unless it is too late for that."""
        self.dense |= self.parent is None and self.halo is None
        return self.dense

    def add_halo(self, halo: Halo) -> bool:
        """Promises at least this halo, unless it is too late for that."""
        root = self.root
        if root.dense or (root.halo and root.halo.byte != halo.byte):
            return False
        root.halo = halo.covering(root.halo or halo)
        return True

    @property
    def root(self) -> Tensor:
        *_, root = self._lineage()
        return root

    @property
    def strides(self) -> Strides:
        tensor = next(tensor for tensor in self._lineage() if tensor.dense or not tensor.parent)
        gap = tensor.halo.gap if tensor.halo else 0
        return Strides((tensor.width + gap) * tensor.pixel_bytes, tensor.pixel_bytes)

    @property
    def start(self) -> int:
        """Where its first pixel lies in its root's buffer."""
        *inner, root = self._lineage()
        return sum(tensor.offset for tensor in inner) + root.bytes_for(root.halo.top if root.halo else 0)

    @property
    def buffer_bytes(self) -> int:
        return self.bytes_for(self.rows + (self.halo.top + self.halo.bottom if self.halo else 0))

    def bytes_for(self, rows: int) -> int:
        """The size of that many of a root's rows, with the gaps on both sides of them."""
        gap = self.halo.gap if self.halo else 0
        return (rows * (self.width + gap) + gap) * self.pixel_bytes

    def _lineage(self) -> Iterator[Tensor]:
        """From itself to its root. Each walk halves the way, since concatenations can nest thousands deep."""
        tensor = self
        while parent := tensor.parent:
            if parent.parent and parent.dense == tensor.dense:
                tensor.offset += parent.offset
                tensor.parent = parent = parent.parent
            yield tensor
            tensor = parent
        yield tensor
