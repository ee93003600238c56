"""A layer and the elementwise operators after it, fused into one operator for one GPU kernel."""

from __future__ import annotations

from dataclasses import dataclass

from ...ir.graph import Array, Node, Op, TensorType


@dataclass(frozen=True, eq=False)
class FusedOp(Op):
    nodes: tuple[Node, ...]
    """Each node is read only by the next one, and all have the same shape."""

    @staticmethod
    def of(node: Node) -> FusedOp:
        return node.op if isinstance(node.op, FusedOp) else FusedOp((node,))

    @property
    def head(self) -> Node:
        return self.nodes[0]

    @property
    def sources(self) -> list[Node]:
        """The nodes that it reads: the head's inputs, then the other inputs of the nodes fused after it."""
        known = {*self.head.inputs, *self.nodes}
        others = (source for node in self.nodes[1:] for source in node.inputs if source not in known)
        return [*self.head.inputs, *dict.fromkeys(others)]

    def infer(self, *inputs: Node) -> TensorType:
        return self.nodes[-1].shape, self.nodes[-1].dtype

    def evaluate(self, *arrays: Array) -> Array:
        values = dict(zip(self.sources, arrays, strict=True))
        for node in self.nodes:
            values[node] = node.op.evaluate(*(values[source] for source in node.inputs)).astype(node.dtype)
        return values[self.nodes[-1]]

    def macs(self, node: Node) -> int:
        return self.head.op.macs(self.head)

    @property
    def kind(self) -> str:
        return " + ".join(node.op.kind for node in self.nodes)
