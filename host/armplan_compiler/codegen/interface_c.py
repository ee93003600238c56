"""The part of plan.c that describes the model to the runtime: its inputs, outputs, labels, state and lengths."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from armplan_runtime.meaning import Meaning

from ..ir.graph import Graph, Node, Quantization
from ..ir.reference import initial_state
from ..ir.sizes import capacities, capacity, varies
from ..schedule.buffers import Buffer
from ..schedule.kernel import Field, InlineArray
from ..schedule.planner import Schedule
from . import c_text
from .initializers import Initializers


@dataclass
class PlanParts:
    """Members of the `ap_plan`, and the definitions that they refer to."""

    members: dict[str, Field] = field(default_factory=dict)
    definitions: list[str] = field(default_factory=list)

    def add_table(self, struct: str, name: str, rows: list[str]) -> None:
        if rows:
            self.members |= {f"{name}s": f"{name}s", f"{name}_count": len(rows)}
            self.definitions.append(c_text.table(f"static const {struct} {name}s[]", rows))

    def add_function(self, name: str, parameters: str, lines: list[str]) -> None:
        if lines:
            self.members[name] = name
            self.definitions.append(c_text.function(f"static void {name}({parameters})", lines))


def add_interface(parts: PlanParts, schedule: Schedule, initializers: Initializers) -> None:
    graph, program, arena = schedule.graph, schedule.program, schedule.arena

    def tensors(nodes: Mapping[str, Node], buffers: Mapping[str, Buffer]) -> list[str]:
        return [initializers.of(_tensor(name, node, arena.address(buffers[name]))) for name, node in nodes.items()]

    parts.add_table("ap_tensor", "input", tensors(graph.inputs, program.inputs))
    parts.add_table("ap_tensor", "output", tensors(graph.outputs, program.outputs))
    parts.add_table("char *const", "label", [c_text.string(label) for label in graph.labels])
    if graph.meaning:
        parts.members["meaning"] = f"&(const ap_meaning){initializers.of(_meaning(graph, graph.meaning))}"
    states: list[Field] = [
        {
            "offset": arena.address(program.state[name]),
            "bytes": value.nbytes,
            "initial": value if any(value.tobytes()) else 0,
            "capacity_bytes": program.state[name].buffer_bytes,
        }
        for name, value in initial_state(graph).items()
    ]
    parts.add_table("ap_state", "state", [initializers.of(state) for state in states])
    if program.lengths:
        parts.members["lengths_offset"] = arena.address(program.lengths)
        _add_lengths(parts, schedule, initializers)


def _tensor(name: str, node: Node, offset: int) -> Field:
    members: dict[str, Field] = {
        "name": c_text.string(name),
        "dtype": c_text.string(node.dtype.name),
        "rank": node.rank,
        "shape": InlineArray("int32_t", capacities(node.shape)),
        "bytes": math.prod(capacities(node.shape)) * node.dtype.itemsize,
        "offset": offset,
    }
    return members | ({"varies": 1} if varies(*node.shape) else {})


def _meaning(graph: Graph, meaning: Meaning) -> Field:
    outputs = {"scores": meaning.scores, "boxes": meaning.boxes, "classes": meaning.classes}
    steps = graph.quantization.get(meaning.scores, Quantization(1.0, 0))
    return {
        "task": f"AP_{meaning.task.upper()}",
        **{role: -1 if name is None else list(graph.outputs).index(name) for role, name in outputs.items()},
        "capacity": capacity(graph.outputs[meaning.scores].size),
        "scale": steps.scale,
        "zero_point": steps.zero_point,
    }


def _add_lengths(parts: PlanParts, schedule: Schedule, initializers: Initializers) -> None:
    graph = schedule.graph
    places = {length: (list(graph.inputs).index(name), axis) for length, (name, axis) in graph.input_lengths.items()}
    rows = [
        initializers.of([c_text.string(length.name), length.low, length.high, *places.get(length, (-1, 0))])
        for length in graph.named_lengths
    ]
    parts.add_table("ap_length", "length", rows)
    shapes = [
        f"if (tensor == {index}) shape[{axis}] = {initializers.of(size)};"
        for index, node in enumerate([*graph.inputs.values(), *graph.outputs.values()])
        for axis, size in enumerate(node.shape)
        if varies(size)
    ]
    parts.add_function("shape_at", "const int32_t *length, int32_t tensor, int32_t *shape", shapes)
    advances = [
        f"next[{graph.lengths.index(length)}] = {initializers.of(size)};" for length, size in graph.next_lengths.items()
    ]
    parts.add_function(
        "advance", "const int32_t *length, int32_t *next", ["(void)length;", *advances] if advances else []
    )
