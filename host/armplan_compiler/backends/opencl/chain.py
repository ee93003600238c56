"""A layer and the elementwise operators after it, as the one operator that a GPU kernel computes."""

from __future__ import annotations

from dataclasses import dataclass

from ...ir.graph import Array, Node, Op, TensorType


@dataclass(frozen=True, eq=False)
class Chain(Op):
    links: tuple[Node, ...]
    """Each is read only by the next, and has its shape."""

    @staticmethod
    def of(node: Node) -> Chain:
        return node.op if isinstance(node.op, Chain) else Chain((node,))

    @property
    def head(self) -> Node:
        return self.links[0]

    @property
    def sources(self) -> list[Node]:
        """What its inputs stand for: those of the head, then all else that the other links read."""
        known = {*self.head.inputs, *self.links}
        others = (source for link in self.links[1:] for source in link.inputs if source not in known)
        return [*self.head.inputs, *dict.fromkeys(others)]

    def infer(self, *inputs: Node) -> TensorType:
        return self.links[-1].shape, self.links[-1].dtype

    def evaluate(self, *arrays: Array) -> Array:
        values = dict(zip(self.sources, arrays, strict=True))
        for link in self.links:
            values[link] = link.op.evaluate(*(values[source] for source in link.inputs)).astype(link.dtype)
        return values[self.links[-1]]

    def macs(self, node: Node) -> int:
        return self.head.op.macs(self.head)

    @property
    def kind(self) -> str:
        return " + ".join(link.op.kind for link in self.links)
