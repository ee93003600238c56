"""The registry of Caffe2's operators, and the Call that their lowerings receive."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...ir.graph import Node, Quantization, require
from ..core.checks import text, typed
from ..core.protobuf import Message
from ..core.registry import Call, OperatorRegistry
from ..lowerings.windows import channels_first, channels_last

CHANNELS_LAST_BY_DEFAULT = ("Int8ResizeNearest", "Int8RoIAlign")


def argument(operator: Message, name: str, kind: Any, default: Any = None) -> Any:
    value = stored_argument(operator, name)
    if kind == list[str] and isinstance(value, list):
        value = [text(item) if isinstance(item, bytes) else item for item in value]
    return typed(name, text(value) if isinstance(value, bytes) else value, kind, default)


def stored_argument(operator: Message, name: str) -> Any:
    """An argument that holds nothing is an empty list."""
    for entry in operator.arg:
        if entry.name == name:
            for field in "f", "i", "s", "n":
                if entry.HasField(field):
                    return getattr(entry, field)
            return list(entry.floats or entry.ints or entry.strings)
    return None


@dataclass(frozen=True)
class Record:
    proto: Message
    quantizations: Sequence[Quantization | None]
    """Of the inputs. Caffe2 keeps a scale and a zero point in each 8-bit blob."""


class Caffe2Call(Call[Record]):
    def argument(self, name: str, kind: Any, default: Any = None) -> Any:
        return argument(self.detail.proto, name, kind, default)

    def required(self, name: str, kind: Any) -> Any:
        value = self.argument(name, kind)
        require(value is not None, f"its argument {name!r} is missing")
        return value

    @property
    def channel_axis(self) -> int:
        order = self.argument("order", str, "NHWC" if self.kind in CHANNELS_LAST_BY_DEFAULT else "NCHW").upper()
        require(order in ("NCHW", "NHWC"), f"the order {order} is not supported")
        return 1 if order == "NCHW" else -1

    def image(self, index: int = 0) -> Node:
        """The input with its channels last."""
        return channels_last(self.input(index)) if self.channel_axis == 1 else self.input(index)

    def to_source_layout(self, image: Node) -> Node:
        return channels_first(image) if self.channel_axis == 1 else image

    def viewed_as(self, call_type: type["Caffe2Call"]) -> "Caffe2Call":
        return call_type(self.operation, self._scope)


OPERATORS = OperatorRegistry("Caffe2", Caffe2Call)
