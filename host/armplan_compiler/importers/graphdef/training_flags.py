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
_PASS_THROUGH = (
    *SWITCHES, "Identity", "IdentityN", "StopGradient", "Enter", "PlaceholderWithDefault", "Squeeze", "Reshape",
    "Cast", "LogicalNot", "LogicalAnd", "LogicalOr", "Equal", "NotEqual",
)  # fmt: skip

Use: TypeAlias = tuple[Operation[Record], int]


def only_selects_branches(body: Body, name: str, is_scalar: bool) -> bool:
    """A tensor of unknown shape that feeds a Select may be a mask, so that alone does not make it a flag."""
    conditionals = {*SWITCHES, *CONDITIONALS, *(_SELECTS if is_scalar else ())}
    uses = list(_UseFinder().final_uses(body, name))
    selecting = all(
        operation.kind in (*conditionals, *_SELECTS) and index == (operation.kind in SWITCHES)
        for operation, index in uses
    )
    return selecting and any(operation.kind in conditionals for operation, _ in uses)


@dataclass
class _UseFinder:
    seen: set[tuple[Body, str]] = field(default_factory=set)
    uses: dict[Body, dict[str, list[Use]]] = field(default_factory=dict)

    def final_uses(self, body: Body, name: str, depth: int = 0) -> Iterator[Use]:
        """Yields the tensor's consumers, looking through pass-through operators and into and out of functions."""
        limits.require_nesting(depth)
        pending = [name]
        while pending:
            if (body, tensor := pending.pop()) in self.seen:
                continue
            self.seen.add((body, tensor))
            for operation, index in self._uses_in(body)[tensor]:
                first_argument = int(operation.kind in CONDITIONALS)
                if operation.kind in (*CALLS, *CONDITIONALS) and index >= first_argument:
                    for function in callees(operation):
                        parameter = item_at(function.parameters, index - first_argument, "parameter")
                        yield from self.final_uses(function.body, parameter, depth + 1)
                        results = zip(function.body.outputs, operation.outputs, strict=False)
                        pending += [outer for inner, outer in results if (function.body, inner) in self.seen]
                elif operation.kind in _PASS_THROUGH and not (operation.kind in SWITCHES and index == 1):
                    pending += (
                        operation.outputs[index : index + 1] if operation.kind == "IdentityN" else operation.outputs
                    )
                else:
                    yield operation, index

    def _uses_in(self, body: Body) -> dict[str, list[Use]]:
        if body not in self.uses:
            self.uses[body] = defaultdict(list)
            for operation in body.operations:
                for index, name in enumerate(operation.inputs):
                    self.uses[body][name].append((operation, index))
        return self.uses[body]
