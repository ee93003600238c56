"""Reports everything that keeps a model from being imported, and suggests a cut that avoids it."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Mapping, Sequence

from ...errors import ModelError
from ...ir.graph import Constant, Input, Node
from .source import Declared, Source
from .values import Blocked, Obstacle


class Diagnosis(ModelError):
    def __init__(self, label: str, source: Source, outputs: Mapping[str, Node | Blocked]) -> None:
        blocked = _upstream(value for value in outputs.values() if isinstance(value, Blocked))
        self.obstacles = list(dict.fromkeys(value.obstacle for value in blocked if value.obstacle))
        self.inputs = {name: source.declared.get(source.tensor(name), Declared()) for name in source.inputs}
        self.outputs = list(outputs)
        self.cut = _cut_before(blocked, outputs) or _cut_after(blocked, outputs, source)
        """The command-line arguments that cut every obstacle out of the model. It is empty if no cut does."""

        super().__init__("\n".join([f"{label} cannot be compiled:", *self._findings(), *self._advice()]))

    @property
    def unsupported(self) -> dict[str, list[str]]:
        """The names of the nodes that use each unsupported operator."""
        return {kind: nodes for (kind, reason), nodes in self._groups().items() if reason == Obstacle.UNSUPPORTED}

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

    def _advice(self) -> Iterable[str]:
        if self.cut:
            side = "before" if self.cut[0] == "--output" else "after"
            yield f"To compile the part {side} that, and do the rest in your own code, add: {shlex.join(self.cut)}"
        elif self.unsupported:
            yield "Export the model without these operators. docs/operators.md lists the supported ones."


def _upstream(roots: Iterable[Blocked]) -> list[Blocked]:
    """Returns the blocked values that these depend on, roughly in the order of the model."""
    seen: dict[Blocked, None] = {}
    pending = list(roots)
    while pending:
        if (value := pending.pop()) not in seen:
            seen[value] = None
            pending += value.causes
    return list(reversed(seen))


def _cut_before(blocked: Sequence[Blocked], outputs: Mapping[str, Node | Blocked]) -> list[str]:
    imported = {name: node for value in blocked for name, node in value.imported_inputs.items()}
    imported |= {name: value for name, value in outputs.items() if isinstance(value, Node)}
    names = [name for name, node in imported.items() if not isinstance(node.op, Constant | Input)]
    return [argument for name in names for argument in ("--output", name)]


def _cut_after(blocked: Sequence[Blocked], outputs: Mapping[str, Node | Blocked], source: Source) -> list[str]:
    """Suggests new inputs for a model that begins with something unsupported, such as image decoding."""
    faulty = [value for value in blocked if value.obstacle]
    earlier = set(_upstream(cause for value in faulty for cause in value.causes))
    last = [value for value in faulty if value not in earlier]
    if any(not value.outputs or value in outputs.values() for value in last):
        return []
    arguments = []
    for name in (value.outputs[0] for value in last):
        shape = source.declared.get(name, Declared()).shape
        without_shape = f"{name}=" if "=" in name else name  # --input splits its value at the last "=".
        arguments += ["--input", without_shape if shape is not None and None not in shape[1:] else f"{name}=SHAPE"]
    return arguments
