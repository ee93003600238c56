"""The one operator that only the scheduler makes."""

from dataclasses import dataclass

from ..ir.graph import Array, Node, Op, TensorType


@dataclass(frozen=True)
class Copy(Op):
    """The same values in other storage: with a halo, inside a concatenation, or dense again."""

    elementwise = True

    def infer(self, *inputs: Node) -> TensorType:
        return inputs[0].shape, inputs[0].dtype

    def evaluate(self, *arrays: Array) -> Array:
        return arrays[0]
