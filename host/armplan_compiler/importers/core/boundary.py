"""Decides a model's inputs and outputs from its file and the user's options, and builds the graph between them."""

import difflib
import json
import shlex
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import zip_longest

import numpy as np

from ... import limits
from ...errors import ModelError, UsageError
from ...ir.builder import broadcast
from ...ir.graph import FLOAT32, Array, Graph, Node, Shape, constant, named, placeholder
from ...ir.lengths import require_sound_lengths, with_measured_lengths
from ...ir.sizes import Length, length_of, varies
from ...progress import Notify
from .diagnosis import Diagnosis
from .dims import Dims
from .source import Declared, ImportOptions, Source
from .state_ports import state_pairs, wildcard, with_known_size, with_state
from .values import DEAD, Blocked, Obstacle
from .variables import Variables, state_notice
from .walker import PastLimit, Scope

LISTED_NAMES = 20


def build_graph(source: Source, options: ImportOptions, label: str, notify: Notify) -> Graph:
    options = replace(options, outputs=[name for given in options.outputs for name in _matching_outputs(source, given)])
    _check_names(source, options)
    notices = list(source.notices)
    variables = Variables(source, label)
    inputs, pinned = _given_tensors(source, options, label, variables.starting_values)
    scope = Scope(
        label, source.body, source.operators.table, variables.starting_values | _by_tensor(source, inputs | pinned)
    )
    names = list(options.outputs or source.body.outputs)
    if not names:
        names = [_infer_output(source, scope, label)]
        notices.append(f"The file declares no outputs, so {names[0]!r} is taken. Choose others with --output.")
    pairs = state_pairs(options.state, list(inputs), _tensors(source))
    following = list(filter(None, pairs.values()))
    _check_tensors(source, "--state", following)
    built = {name: _output(scope, name, source) for name in [*names, *following]}
    built |= {name: with_known_size(name, built[name]) for name in following}
    outputs = {name: value for name, value in built.items() if isinstance(value, Node)}
    built |= {name: value for name, value in inputs.items() if name in pairs and isinstance(value, Blocked)}
    state, blocked = variables.state_for(outputs, scope)
    built |= blocked
    if len(outputs) < len(built):
        raise Diagnosis(label, source, built)

    is_whole = names == list(source.body.outputs) and inputs.keys() <= set(source.inputs)
    graph = with_measured_lengths(Graph({}, outputs, state=state))
    used = set(graph.nodes)
    given = {name: node for name, node in inputs.items() if isinstance(node, Node)}
    used |= {node for name, node in given.items() if is_whole or name in options.inputs or name in pairs}
    used |= _length_setters(given, used)
    kept = {name: node for name, node in given.items() if node in used}
    quantization = {name: found for name in kept | outputs if (found := _declared(source, name).quantization)}
    axis_names = {name: axes for name in kept | outputs if any(axes := _declared(source, name).axis_names)}
    metadata = source.metadata if kept.keys() <= set(source.inputs) else replace(source.metadata, preprocessing=None)
    graph = replace(graph, inputs=kept, quantization=quantization, axis_names=axis_names, metadata=metadata)
    graph = with_state(graph, pairs, notices.append) if pairs else graph
    require_sound_lengths(graph)
    if state:
        notices.append(state_notice(state))
    for notice in *notices, *scope.notices:
        notify(notice)
    return graph


def _length_setters(inputs: dict[str, Node], used: set[Node]) -> set[Node]:
    """An input that only a Shape reads still gives its lengths."""
    setters: dict[Length | None, Node] = {}
    for node in sorted(inputs.values(), key=lambda node: node not in used):
        for size in node.shape:
            setters.setdefault(length_of(size), node)
    return {setters[length] for node in used for length in node.lengths if length in setters}


def _matching_outputs(source: Source, name: str) -> list[str]:
    """A * stands for any text, unless a tensor has that very name."""
    if "*" not in name or name in _tensors(source):
        return [name]
    return list(filter(wildcard(name).fullmatch, source.body.outputs)) or [name]


def _tensors(source: Source) -> set[str]:
    return {*source.inputs, *source.body.producers, *source.body.constants, *source.aliases}


def _declared(source: Source, name: str) -> Declared:
    return source.declared.get(source.tensor(name), Declared())


def _by_tensor(source: Source, values: dict[str, Node | Blocked]) -> dict[str, Node | Blocked]:
    return {source.tensor(name): value for name, value in values.items()}


def _check_tensors(source: Source, flag: str, names: Iterable[str]) -> None:
    tensors = _tensors(source)
    for name in names:
        if name not in tensors:
            close = difflib.get_close_matches(name, tensors)
            names_output = flag in ("--output", "--state")
            choices = list(source.body.outputs or _unconsumed_outputs(source) if names_output else source.inputs)
            hint = f"Did you mean {_quoted_list(close)}?" if close else f"It has {_quoted_list(choices) or 'none'}."
            raise UsageError(f"{flag} {name}: the model has no tensor of that name. {hint}")


def _check_names(source: Source, options: ImportOptions) -> None:
    for flag, names in ("--input", options.inputs), ("--output", options.outputs), ("--set", options.constants):
        _check_tensors(source, flag, names)
    if both := options.inputs.keys() & options.constants.keys():
        raise UsageError(f"{_quoted_list(sorted(both))} is given to both --input and --set. Keep one of them.")


def _quoted_list(names: list[str]) -> str:
    more = f" and {len(names) - LISTED_NAMES} more" if len(names) > LISTED_NAMES else ""
    return ", ".join(map(repr, names[:LISTED_NAMES])) + more


def _given_tensors(
    source: Source, options: ImportOptions, label: str, variables: dict[str, Node | Blocked]
) -> tuple[dict[str, Node | Blocked], dict[str, Node | Blocked]]:
    """Returns the graph's inputs, and the tensors that the user pinned to constants."""
    user_names = {source.tensor(name): name for name in [*options.inputs, *options.constants]}
    model_inputs = [user_names.get(source.tensor(name), name) for name in source.inputs]
    dims = Dims(options.dims)
    shapes = {name: None if shape is None else dims.shape_of(name, shape) for name, shape in options.inputs.items()}
    dims.require_used(
        [
            *(axis for name in [*model_inputs, *options.inputs] for axis in _declared(source, name).axis_names),
            *(size for shape in options.inputs.values() for size in shape or () if isinstance(size, str)),
        ]
    )
    inputs = {
        name: _input(name, dims.applied_to(_declared(source, name)), shapes.get(name))
        for name in model_inputs
        if name not in options.constants
    }
    faults = source.shape_faults({name: x.shape for name, x in inputs.items() if isinstance(x, Node)})
    inputs |= {name: Blocked(Obstacle("input", name, fault)) for name, fault in faults.items()}
    pinned: dict[str, Node | Blocked] = {
        name: _pinned(name, dims.applied_to(_declared(source, name)), value)
        for name, value in options.constants.items()
        if name in model_inputs
    }
    given = variables | _by_tensor(source, inputs | pinned)

    def describe(name: str) -> Declared:
        """Finds an inner tensor's type. The part that is cut away does not count towards the model's limits."""
        with limits.budget(), suppress(PastLimit):
            scope = Scope(label, source.body, source.operators.table, given)
            if isinstance(value := scope.build(source.tensor(name)), Node):
                return Declared(value.dtype, value.shape)
        return dims.applied_to(_declared(source, name))

    for name, value in options.constants.items():
        if name not in model_inputs:
            pinned[name] = _pinned(name, describe(name), value)
    for name, shape in shapes.items():
        if name not in model_inputs:
            found = describe(name)
            inputs[name] = _input(name, found if shape is None else Declared(found.dtype), shape)
    return inputs, pinned


def _input(name: str, declared: Declared, given: Shape | None) -> Node | Blocked:
    dtype, sizes = declared.dtype or FLOAT32, declared.shape
    if dtype.kind not in "biuf":
        return Blocked(Obstacle("input", name, "it does not hold plain numbers; cut the model after it with --input"))
    if given is not None:
        if sizes is not None and len(sizes) != len(given):
            raise UsageError(f"--input {name}: the shape needs {len(sizes)} sizes, as in {_shape_template(sizes)}.")
        sizes = given
    if sizes is None or None in sizes[1:]:
        if sizes and all(size is not None or axis for size, axis in zip_longest(sizes[1:], declared.axis_names[1:])):
            return Blocked(Obstacle("input", name, Obstacle.OPEN_AXES))
        flag = shlex.join(["--input", f"{name}={'1x224x224x3' if sizes is None else _shape_template(sizes)}"])
        advice = f"as in {flag}" if sizes is None else f"with a number or a name from --dim for each N: {flag}"
        return Blocked(Obstacle("input", name, f"{Obstacle.OPEN_AXES}. Give it, {advice}"))
    try:
        return placeholder(name, [1 if size is None else size for size in sizes], dtype)
    except ModelError as error:
        return Blocked(Obstacle("input", name, str(error)))


def _shape_template(sizes: tuple[int | None, ...]) -> str:
    return "x".join(str(size) if size is not None else "N" if axis else "1" for axis, size in enumerate(sizes))


def _pinned(name: str, declared: Declared, given: str | Array) -> Node:
    dtype = declared.dtype or FLOAT32
    try:
        values = _parse(given) if isinstance(given, str) else np.asarray(given)
        converted = values.astype(dtype)
        if isinstance(given, str) and declared.shape is not None and values.size != 1:
            converted = _reshaped(converted, declared.shape)
        exact = values.dtype.kind in "biuf" and (dtype.kind == "f" or np.array_equal(values.astype(dtype), values))
    except (ValueError, TypeError, OverflowError):
        exact = False
    if not exact:
        shape = f" of shape {_shape_template(declared.shape)}" if declared.shape else ""
        advice = "Write it as false, 0.5 or 1,2,3."
        raise UsageError(f"--set {name}={given}: that is not a valid {dtype} value{shape}. {advice}")
    with named(name):
        if isinstance(given, str) and declared.shape is not None and values.size == 1:
            return broadcast(constant(converted.reshape(())), [1 if size is None else size for size in declared.shape])
        return constant(converted)


def _parse(text: str) -> Array:
    values = json.loads(f"[{text.lower()}]")
    return np.asarray(values[0] if len(values) == 1 else values)


def _reshaped(values: Array, sizes: tuple[int | None, ...]) -> Array:
    sizes = tuple(None if size is None or varies(size) else size for size in sizes)
    if values.ndim == len(sizes) and all(size in (None, n) for size, n in zip(sizes, values.shape, strict=True)):
        return values
    return values.reshape([-1 if size is None else size for size in sizes])


def _unconsumed_outputs(source: Source) -> list[str]:
    """Returns the first output of each operation whose results nothing reads."""
    operations = source.body.operations
    read = {name for operation in operations for name in (*operation.inputs, *operation.controls)}
    return [
        operation.outputs[0]
        for operation in operations
        if operation.inputs and operation.outputs and operation.kind not in source.never_outputs
        if read.isdisjoint(operation.outputs)
    ]


def _infer_output(source: Source, scope: Scope, label: str) -> str:
    built = {name: scope.build(name) for name in _unconsumed_outputs(source)}
    live = [name for name, value in built.items() if value is not DEAD]
    varying = [name for name in live if not (isinstance(value := built[name], Node) and value.data is not None)]
    candidates = varying or live
    if len(candidates) != 1:
        choice = f"The candidates are {_quoted_list(candidates)}." if candidates else "No tensor looks like one."
        raise ModelError(f"{label} does not declare its outputs. Name each with --output NAME. {choice}")
    return candidates[0]


def _output(scope: Scope, name: str, source: Source) -> Node | Blocked:
    value, dtype = scope.build(source.tensor(name)), _declared(source, name).dtype
    if isinstance(value, Node) and dtype is not None and dtype.name == "bfloat16":
        return Blocked(Obstacle("output", name, "it is bfloat16, which NumPy lacks; export it as float32"))
    if isinstance(value, Node) and value.dtype.kind not in "biuf":
        return Blocked(Obstacle("output", name, "it does not hold plain numbers; choose another"))
    if isinstance(value, Node | Blocked):
        return value
    return Blocked(Obstacle("output", name, "it is on a branch that is not taken; choose another, or use --set"))
