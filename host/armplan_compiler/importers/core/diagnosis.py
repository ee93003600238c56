"""Reports everything that keeps a model from being imported, with the options that avoid it."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias

from ...errors import ArmplanError, ModelError
from ...ir.graph import Graph, Node
from ...ir.signature import AxisRange
from .source import Declared, ImportOptions, Source
from .values import Blocked, Obstacle

Attempt: TypeAlias = Callable[[ImportOptions], Graph | ArmplanError]
"""Imports the model again with other options, so that advice is tried before it is given."""


class Diagnosis(ModelError):
    def __init__(self, label: str, source: Source, outputs: Mapping[str, Node | Blocked]) -> None:
        self.built = outputs
        self.blocked = upstream(value for value in outputs.values() if isinstance(value, Blocked))
        self.obstacles = list(dict.fromkeys(value.obstacle for value in self.blocked if value.obstacle))
        self.inputs = {name: source.declared.get(source.tensor(name), Declared()) for name in source.inputs}
        self.outputs = list(outputs)
        self.cut: list[str] = []
        """The command-line arguments that cut every obstacle out and keep most of the model, if any do."""

        self.pins: list[str] = []
        """The command-line arguments that remove obstacles by pinning inputs, if any do."""

        self.dims: list[str] = []
        """The command-line arguments that give sizes to the axes that the file names and leaves open."""

        self.axes: dict[str, tuple[AxisRange, ...]] = {}
        """For each input with named axes, their names and the sizes that the options give them."""

        self.shows_axes = False
        self.signatures = source.signatures
        super().__init__("\n".join([f"{label} cannot be compiled:", *self._findings()]))

    def __str__(self) -> str:
        return "\n".join([super().__str__(), *self._axes(), *self._advice()])

    @property
    def unsupported(self) -> dict[str, list[str]]:
        """The names of the nodes that use each unsupported operator."""
        return {kind: nodes for (kind, reason), nodes in self._groups().items() if reason == Obstacle.UNSUPPORTED}

    @property
    def _lacks_sizes(self) -> bool:
        return any(argument.endswith("=N") for argument in self.dims)

    def _groups(self) -> dict[tuple[str, str], list[str]]:
        groups: dict[tuple[str, str], list[str]] = {}
        for obstacle in self.obstacles:
            groups.setdefault((obstacle.kind, obstacle.reason), []).append(obstacle.node)
        return groups

    def _findings(self) -> Iterable[str]:
        for (kind, reason), nodes in self._groups().items():
            if reason == Obstacle.UNSUPPORTED:
                count = "1 node:" if len(nodes) == 1 else f"{len(nodes)} nodes, such as"
                yield f"  unsupported operator {kind} ({count} {nodes[0]!r})"
            else:
                others = f" and {len(nodes) - 1} more" if len(nodes) > 1 else ""
                yield f"  {kind} {nodes[0]!r}{others}: {reason}"

    def _axes(self) -> Iterable[str]:
        if self.axes and (self.shows_axes or self.dims):
            yield "The axes of its inputs are:"
            yield from (f"  {name} [{', '.join(map(str, axes))}]" for name, axes in self.axes.items())

    def _advice(self) -> Iterable[str]:
        if len(self.signatures) > 1:
            yield f"The file has several signatures. Choose with --signature: {', '.join(map(repr, self.signatures))}."
        if self.dims:
            sizes = "a size, or a range such as 1..128, for each N" if self._lacks_sizes else "the sizes that you need"
            yield f"To fix or bound the open axes, add this, with {sizes}: {shlex.join(self.dims)}"
        if self.pins:
            yield f"To pin what decides that, add this, with the values that you run it with: {shlex.join(self.pins)}"
        if self.cut:
            side = "before" if self.cut[0] == "--output" else "after"
            yield f"To compile the part {side} that, and do the rest in your own code, add: {shlex.join(self.cut)}"
        elif self.unsupported and not self.pins:
            yield "Export the model without these operators. docs/operators.md lists the supported ones."


def upstream(roots: Iterable[Blocked]) -> list[Blocked]:
    """Returns the blocked values that these depend on, roughly in the order of the model."""
    seen: dict[Blocked, None] = {}
    pending = list(roots)
    while pending:
        if (value := pending.pop()) not in seen:
            seen[value] = None
            pending += value.causes
    return list(reversed(seen))
