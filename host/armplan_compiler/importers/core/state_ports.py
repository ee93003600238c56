"""Turns --state into the graph's state, for files that pass theirs out through outputs and back in through inputs."""

import re
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ...errors import ModelError, UsageError
from ...ir.graph import Graph, Node, State, topological_order
from ...ir.lengths import is_measured, with_measured_lengths
from ...ir.sizes import least, lengths_in
from ...progress import Notify
from .values import Blocked, Obstacle


def wildcard(pattern: str) -> re.Pattern[str]:
    return re.compile("(.*)".join(map(re.escape, pattern.split("*"))), re.DOTALL)


def state_pairs(patterns: Mapping[str, str], inputs: Sequence[str], tensors: Container[str]) -> dict[str, str]:
    """The name of the output that feeds each of the state's inputs. It is empty where a * finds the input alone."""
    pairs: dict[str, str] = {}
    for source, result in patterns.items():
        if source.count("*") != result.count("*"):
            raise UsageError(f"--state {source}={result}: each * must stand on both sides, as in 'past.*=present.*'")
        matches = [match for match in map(wildcard(source).fullmatch, inputs) if match]
        if not matches:
            raise UsageError(f"--state {source}={result}: no input has that name. The inputs are {list(inputs)}.")
        found = {
            match[0]: "".join(a + b for a, b in zip(result.split("*"), (*match.groups(), ""), strict=True))
            for match in matches
        }
        is_misspelt = not any(output in tensors for output in found.values())
        pairs |= {name: output if is_misspelt or output in tensors else "" for name, output in found.items()}
    return pairs


def with_known_size(name: str, following: Node | Blocked) -> Node | Blocked:
    """Blocks a state's next value if the data decides its size, as the unpinned branch of a merged decoder does."""
    if isinstance(following, Blocked) or not any(map(is_measured, lengths_in(*following.shape))):
        return following
    counts = with_measured_lengths(Graph({}, {name: following})).measured.values()
    reason = "its size depends on the input data, which state does not allow. Pin that, or leave it out of --state"
    return Blocked(Obstacle("output", name, reason), operands=list(counts))


def with_state(graph: Graph, pairs: Mapping[str, str], notify: Notify) -> Graph:
    """Takes the paired inputs and outputs out of the graph's interface."""
    state = {name: _state(graph, name, output) for name, output in pairs.items() if _is_updated(graph, name, output)}
    if unchanged := [name for name in pairs if name not in state]:
        more = f" and {len(unchanged) - 1} more like it" * (len(unchanged) > 1)
        notify(f"A run never updates {unchanged[0]!r}{more}, which as state would stay zero. It remains an input.")
    _require_read(graph, state)
    inputs = {name: node for name, node in graph.inputs.items() if name not in state}
    outputs = {name: node for name, node in graph.outputs.items() if name not in pairs.values()}
    if not outputs:
        raise UsageError("--state takes every output of the model, so a run would give nothing. Add an --output.")
    quantization = {name: steps for name, steps in graph.quantization.items() if name in inputs or name in outputs}
    return replace(graph, inputs=inputs, outputs=outputs, quantization=quantization, state={**graph.state, **state})


def _is_updated(graph: Graph, name: str, output: str) -> bool:
    """A decoder only reads the encoder's caches. Its outputs for them are missing, empty or the inputs themselves."""
    value, following = graph.inputs[name], graph.outputs.get(output)
    return following is not None and following is not value and bool(following.size or not value.size)


def _require_read(graph: Graph, state: Mapping[str, State]) -> None:
    values = [entry.value for entry in state.values()]
    lengths = {length for value in values for length in value.lengths}
    needed = topological_order(graph.results)
    if values and not any(node in values or node.lengths & lengths for node in needed):
        raise UsageError(
            f"--state: the model never reads {next(iter(state))!r}, so it would remember nothing. "
            "If an input chooses a branch, as use_cache_branch does, give it the other value with --set."
        )


def _state(graph: Graph, name: str, output: str) -> State:
    value, quantization = graph.inputs[name], graph.quantization.get(name)
    if quantization != graph.quantization.get(output):
        raise ModelError(
            f"the state {name!r} and its next value {output!r} are quantized differently, so one cannot stand for "
            "the other. Leave them out of --state, and convert between them in your own code."
        )
    zeros = (
        np.full([least(size) for size in value.shape], quantization.zero_point, value.dtype) if quantization else None
    )
    return State(value, graph.outputs[output], zeros)
