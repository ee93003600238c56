"""Finds training flags: boolean inputs, of any name, that only select branches."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

from ... import limits
from ..core.checks import item_at
from ..core.operations import Body, Operation
from .bodies import SWITCHES, Record, callees

CALLS = ("PartitionedCall", "StatefulPartitionedCall")
CONDITIONALS = ("If", "StatelessIf", "Case", "StatelessCase")
_SELECTS = ("Select", "SelectV2")
_RELAYS = (
    *SWITCHES, "Identity", "IdentityN", "StopGradient", "Enter", "PlaceholderWithDefault", "Squeeze", "Reshape",
    "Cast", "LogicalNot", "LogicalAnd", "LogicalOr", "Equal", "NotEqual",
)  # fmt: skip

Reader: TypeAlias = tuple[Operation[Record], int]


def only_selects(body: Body, name: str, is_scalar: bool) -> bool:
    """A tensor of unknown shape that feeds a Select may be a mask, so that alone does not make it a flag."""
    choosers = {*SWITCHES, *CONDITIONALS, *(_SELECTS if is_scalar else ())}
    uses = list(_Tracer().final_readers(body, name))
    selecting = all(
        operation.kind in (*choosers, *_SELECTS) and index == (operation.kind in SWITCHES) for operation, index in uses
    )
    return selecting and any(operation.kind in choosers for operation, _ in uses)


@dataclass
class _Tracer:
    seen: set[tuple[Body, str]] = field(default_factory=set)
    readers: dict[Body, dict[str, list[Reader]]] = field(default_factory=dict)

    def final_readers(self, body: Body, name: str, depth: int = 0) -> Iterator[Reader]:
        """What reads the tensor, once relays and the arguments and results of functions are followed."""
        limits.require_nesting(depth)
        pending = [name]
        while pending:
            if (body, tensor := pending.pop()) in self.seen:
                continue
            self.seen.add((body, tensor))
            for operation, index in self._readers_in(body)[tensor]:
                first_argument = int(operation.kind in CONDITIONALS)
                if operation.kind in (*CALLS, *CONDITIONALS) and index >= first_argument:
                    for function in callees(operation):
                        parameter = item_at(function.parameters, index - first_argument, "parameter")
                        yield from self.final_readers(function.body, parameter, depth + 1)
                        results = zip(function.body.outputs, operation.outputs, strict=False)
                        pending += [outer for inner, outer in results if (function.body, inner) in self.seen]
                elif operation.kind in _RELAYS and not (operation.kind in SWITCHES and index == 1):
                    pending += (
                        operation.outputs[index : index + 1] if operation.kind == "IdentityN" else operation.outputs
                    )
                else:
                    yield operation, index

    def _readers_in(self, body: Body) -> dict[str, list[Reader]]:
        if body not in self.readers:
            self.readers[body] = defaultdict(list)
            for operation in body.operations:
                for index, name in enumerate(operation.inputs):
                    self.readers[body][name].append((operation, index))
        return self.readers[body]
