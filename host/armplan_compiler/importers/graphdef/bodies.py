"""The main graph and the library's functions as bodies, whose tensors are called "node", "node:1", "node:2"..."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from ... import limits
from ...ir.graph import require
from ..core.checks import require_intact, require_text
from ..core.operations import Body, Operation
from ..core.protobuf import Message
from .attributes import attribute

SWITCHES = ("Switch", "RefSwitch")
MERGES = ("Merge", "RefMerge")

_BATCH_NORM = "y batch_mean batch_variance reserve_space_1 reserve_space_2 reserve_space_3"
_LSTM = "i cs f o ci co h"
OUTPUT_NAMES = {
    "Switch": "output_false output_true", "RefSwitch": "output_false output_true",
    "Merge": "output value_index", "RefMerge": "output value_index",
    "FusedBatchNorm": _BATCH_NORM, "FusedBatchNormV2": _BATCH_NORM, "FusedBatchNormV3": _BATCH_NORM,
    "TopK": "values indices", "TopKV2": "values indices", "ListDiff": "out idx", "TensorArrayV3": "handle flow",
    "LSTMBlockCell": _LSTM, "BlockLSTM": _LSTM, "BlockLSTMV2": _LSTM, "GRUBlockCell": "r u c h",
    "MaxPoolWithArgmax": "output argmax", "NonMaxSuppressionV4": "selected_indices valid_outputs",
    "NonMaxSuppressionV5": "selected_indices selected_scores valid_outputs",
    "CombinedNonMaxSuppression": "nmsed_boxes nmsed_scores nmsed_classes valid_detections",
}  # fmt: skip
"""The output names of the supported operators that have several. Inside a function, outputs go by these names."""


@dataclass(frozen=True)
class Record:
    node: Message
    library: Library


@dataclass(frozen=True)
class Function:
    parameters: Sequence[str]
    body: Body


@dataclass(eq=False)
class Library:
    definitions: dict[str, Message]
    _functions: dict[str, Function] = field(default_factory=dict)

    def function(self, name: str) -> Function:
        require(name in self.definitions, f"the function {name!r} is not in the file's library")
        if name not in self._functions:
            definition = self.definitions[name]
            returned = {entry.key: entry.value for entry in definition.ret}
            require_intact(
                all(output.name in returned for output in definition.signature.output_arg),
                f"the function {name!r} does not return all its outputs",
            )
            results = [returned[output.name] for output in definition.signature.output_arg]
            parameters = [parameter.name for parameter in definition.signature.input_arg]
            self._functions[name] = Function(parameters, self.body(definition.node_def, results))
        return self._functions[name]

    def body(self, nodes: Sequence[Message], results: Sequence[str] = ()) -> Body:
        references = [reference for node in nodes for reference in node.input]
        require_text([*(node.name for node in nodes), *references, *results])
        require_intact(all(references), "a node has an input with no name")
        by_name = {node.name: node for node in nodes}
        counts = Counter({node.name: _output_count(node) for node in nodes})

        def tensor(reference: str) -> str:
            name, *place = reference.split(":")
            index = int(place[-1]) if place and re.fullmatch("[0-9]{1,18}", place[-1]) else 0
            if place and name in by_name and by_name[name].op in OUTPUT_NAMES and not place[0].isdigit():
                names = OUTPUT_NAMES[by_name[name].op].split()
                require_intact(place[0] in names, f"the node {name!r} has no output {place[0]!r}")
                index += names.index(place[0])
            counts[name] = max(counts[name], index + 1)
            return tensor_name(name, index)

        inputs = {node.name: [tensor(text) for text in node.input if text[0] != "^"] for node in nodes}
        outputs = [tensor(result) for result in results]

        def controls(node: Message) -> list[str]:
            """A control dependency on a Switch is one on its inputs, since it runs even though one output is dead."""
            names = [text[1:] for text in node.input if text[0] == "^" and text[1:] in by_name]
            found = [source for name in names for source in (inputs[name] if by_name[name].op in SWITCHES else [name])]
            return [] if node.op in MERGES else found

        limits.require_nodes(counts.total() - len(counts))
        operations = [
            Operation(
                "PartitionedCall" if node.op in self.definitions else node.op,
                node.name,
                inputs[node.name],
                [tensor_name(node.name, index) for index in range(counts[node.name])],
                Record(node, self),
                controls(node),
            )
            for node in nodes
        ]
        return Body(operations, outputs=outputs)


def tensor_name(node: str, index: int) -> str:
    return f"{node}:{index}" if index else node


def callees(operation: Operation[Record]) -> list[Function]:
    """The function that a call runs, or the branches that an If or Case selects by its first input."""
    node, library = operation.detail.node, operation.detail.library
    if operation.kind.endswith("If"):
        names = [attribute(node, "else_branch", str), attribute(node, "then_branch", str)]
    elif operation.kind.endswith("Case"):
        names = attribute(node, "branches", list[str])
        require_intact(names, "it has no branches")
    else:
        names = [node.op if node.op in library.definitions else attribute(node, "f", str)]
    return [library.function(name) for name in names]


def _output_count(node: Message) -> int:
    if node.op in OUTPUT_NAMES:
        return len(OUTPUT_NAMES[node.op].split())
    for key in "num_split", "num", "Tout", "component_types", "output_types":
        found = attribute(node, key, object, None)
        if isinstance(found, list | int):
            return max(len(found) if isinstance(found, list) else found, 1)
    return max(len(node.input), 1) if node.op in ("IdentityN", "ShapeN", "While", "StatelessWhile") else 1
