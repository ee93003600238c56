"""Where values are stored: in memory of their own, or as views into other buffers."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from ..ir.graph import Node
from ..ir.sizes import capacity
from .kernel import Strides, image_shape

ALIGNMENT = 64


def aligned(size: int) -> int:
    return size + -size % ALIGNMENT


@dataclass(frozen=True)
class Halo:
    """Padding that is stored around an image, with every byte set to `byte`.

    There are `gap` pixels before each row, and after the last. They serve both as that row's left padding and as the
    right padding of the row above it.
    """

    byte: int
    top: int = 0
    bottom: int = 0
    gap: int = 0

    def covering(self, other: Halo) -> Halo:
        return Halo(self.byte, max(self.top, other.top), max(self.bottom, other.bottom), max(self.gap, other.gap))


class Buffer:
    """The storage of a node's value.

    Buffers form trees: only a root is allocated, and the others are views into it. A dense (contiguous) view is a
    range of its dense parent's bytes. Any other view is a range of its parent's channels, and has its parent's
    strides. So a tree with a halo has no dense member.
    """

    def __init__(self, node: Node, dense: bool = False, pinned: bool = False) -> None:
        self.node = node
        self.rows, self.width, channels = image_shape(node.shape) if node.size else (0, 0, 0)
        self.pixel_bytes = channels * node.dtype.itemsize
        self.dense = dense
        self.halo: Halo | None = None
        """Only a root has a halo, which its views share."""

        self.parent: Buffer | None = None
        self.offset = 0
        self.has_parts = False
        self.pinned = pinned
        """It must stay a root: the caller, the weights file or the next run expects it at an address of its own."""

    def put_inside(self, parent: Buffer, offset: int) -> Buffer:
        self.parent, self.offset = parent, offset
        parent.has_parts = True
        return self

    def make_dense(self) -> bool:
        """Constrains the buffer to be contiguous. Returns False if it already has a halo or is a strided view."""
        self.dense |= self.parent is None and self.halo is None
        return self.dense

    def add_halo(self, halo: Halo) -> bool:
        """Gives the root at least this halo. Returns False if the root is dense, or is padded with another byte."""
        root = self.root
        if root.dense or (root.halo and root.halo.byte != halo.byte):
            return False
        root.halo = halo.covering(root.halo or halo)
        return True

    @property
    def root(self) -> Buffer:
        *_, root = self._path_to_root()
        return root

    @property
    def strides(self) -> Strides:
        buffer = next(buffer for buffer in self._path_to_root() if buffer.dense or not buffer.parent)
        gap = buffer.halo.gap if buffer.halo else 0
        return Strides((buffer.width + gap) * buffer.pixel_bytes, buffer.pixel_bytes)

    @property
    def start(self) -> int:
        """The byte offset of its first pixel in its root's allocation."""
        *inner, root = self._path_to_root()
        return sum(buffer.offset for buffer in inner) + root.bytes_for(root.halo.top if root.halo else 0)

    @property
    def buffer_bytes(self) -> int:
        """With bounded axes at their capacity."""
        return capacity(self.bytes_for(self.rows + (self.halo.top + self.halo.bottom if self.halo else 0)))

    def bytes_for(self, rows: int) -> int:
        """The size of that many of a root's rows, with the gaps on both sides of them."""
        gap = self.halo.gap if self.halo else 0
        return (rows * (self.width + gap) + gap) * self.pixel_bytes

    def _path_to_root(self) -> Iterator[Buffer]:
        """Yields the buffers from this one to its root, with path halving, as concatenations can nest very deeply."""
        buffer = self
        while parent := buffer.parent:
            if parent.parent and parent.dense == buffer.dense:
                buffer.offset += parent.offset
                buffer.parent = parent = parent.parent
            yield buffer
            buffer = parent
        yield buffer
