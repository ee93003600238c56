"""Turns --state into the graph's state, for files that pass theirs out through outputs and back in through inputs."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ...errors import ModelError, UsageError
from ...ir.graph import Graph, State
from ...ir.sizes import least


def state_pairs(patterns: Mapping[str, str], inputs: Sequence[str]) -> dict[str, str]:
    """The name of the output that feeds each of the state's inputs."""
    pairs = {}
    for source, result in patterns.items():
        if source.count("*") != result.count("*"):
            raise UsageError(f"--state {source}={result}: each * must stand on both sides, as in 'past.*=present.*'")
        pattern = re.compile("(.*)".join(map(re.escape, source.split("*"))), re.DOTALL)
        matches = [match for match in map(pattern.fullmatch, inputs) if match]
        if not matches:
            raise UsageError(f"--state {source}={result}: no input has that name. The inputs are {list(inputs)}.")
        for match in matches:
            pairs[match[0]] = "".join(a + b for a, b in zip(result.split("*"), (*match.groups(), ""), strict=True))
    return pairs


def with_state(graph: Graph, pairs: Mapping[str, str]) -> Graph:
    """Takes the paired inputs and outputs out of the graph's interface."""
    state = {name: _state(graph, name, output) for name, output in pairs.items()}
    inputs = {name: node for name, node in graph.inputs.items() if name not in pairs}
    outputs = {name: node for name, node in graph.outputs.items() if name not in pairs.values()}
    if not outputs:
        raise UsageError("--state takes every output of the model, so a run would give nothing. Add an --output.")
    quantization = {name: steps for name, steps in graph.quantization.items() if name in inputs or name in outputs}
    return replace(graph, inputs=inputs, outputs=outputs, quantization=quantization, state={**graph.state, **state})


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
