"""Settles a model's inputs and outputs from its file and the user's options, and builds what lies between."""

import difflib
import json
import shlex
from contextlib import suppress

import numpy as np

from ... import limits
from ...errors import ModelError, UsageError
from ...ir.graph import FLOAT32, Array, Graph, Node, Shape, constant, in_order, named, placeholder
from ...progress import Notify
from .diagnosis import Diagnosis
from .source import Declared, ImportOptions, Source
from .values import DEAD, Blocked, Obstacle
from .walker import PastLimit, Scope

LISTED_NAMES = 20


def build_graph(source: Source, options: ImportOptions, label: str, notify: Notify) -> Graph:
    _check_names(source, options)
    notices = list(source.notices)
    inputs, pinned = _given_tensors(source, options, label)
    scope = Scope(label, source.body, source.operators.table, _by_tensor(source, inputs | pinned))
    names = list(options.outputs or source.body.outputs)
    if not names:
        names = [_infer_output(source, scope, label)]
        notices.append(f"The file declares no outputs, so {names[0]!r} is taken. Choose others with --output.")
    built = {name: _output(scope, name, source.tensor(name)) for name in names}
    outputs = {name: value for name, value in built.items() if isinstance(value, Node)}
    if len(outputs) < len(built):
        raise Diagnosis(label, source, built)

    is_whole = names == list(source.body.outputs) and inputs.keys() <= set(source.inputs)
    used = set(in_order(outputs.values()))
    kept = {
        name: node
        for name, node in inputs.items()
        if isinstance(node, Node) and (is_whole or node in used or name in options.inputs)
    }
    quantization = {name: found for name in kept | outputs if (found := _declared(source, name).quantization)}
    for notice in *notices, *scope.notices:
        notify(notice)
    return Graph(kept, outputs, quantization)


def _declared(source: Source, name: str) -> Declared:
    return source.declared.get(source.tensor(name), Declared())


def _by_tensor(source: Source, values: dict[str, Node | Blocked]) -> dict[str, Node | Blocked]:
    return {source.tensor(name): value for name, value in values.items()}


def _check_names(source: Source, options: ImportOptions) -> None:
    tensors = {*source.inputs, *source.body.producers, *source.body.constants, *source.aliases}
    for flag, names in ("--input", options.inputs), ("--output", options.outputs), ("--set", options.constants):
        for name in names:
            if name not in tensors:
                close = difflib.get_close_matches(name, tensors)
                ends = source.inputs if flag != "--output" else source.body.outputs or _loose_ends(source)
                hint = f"Did you mean {_listed(close)}?" if close else f"It has {_listed(list(ends)) or 'none'}."
                raise UsageError(f"{flag} {name}: the model has no tensor of that name. {hint}")
    if both := options.inputs.keys() & options.constants.keys():
        raise UsageError(f"{_listed(sorted(both))} is given to both --input and --set. Keep one of them.")


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - LISTED_NAMES} more" if len(names) > LISTED_NAMES else ""
    return ", ".join(map(repr, names[:LISTED_NAMES])) + more


def _given_tensors(
    source: Source, options: ImportOptions, label: str
) -> tuple[dict[str, Node | Blocked], dict[str, Node | Blocked]]:
    """The inputs, and the tensors pinned to constants."""
    typed = {source.tensor(name): name for name in [*options.inputs, *options.constants]}
    own = [typed.get(source.tensor(name), name) for name in source.inputs]
    inputs = {
        name: _input(name, _declared(source, name), options.inputs.get(name))
        for name in own
        if name not in options.constants
    }
    pinned: dict[str, Node | Blocked] = {
        name: _pinned(name, _declared(source, name), value) for name, value in options.constants.items() if name in own
    }
    given = _by_tensor(source, inputs | pinned)

    def describe(name: str) -> Declared:
        """What is cut away spends nothing of the model's budget."""
        with limits.budget(), suppress(PastLimit):
            scope = Scope(label, source.body, source.operators.table, given)
            if isinstance(value := scope.build(source.tensor(name)), Node):
                return Declared(value.dtype, value.shape)
        return _declared(source, name)

    for name, value in options.constants.items():
        if name not in own:
            pinned[name] = _pinned(name, describe(name), value)
    for name, shape in options.inputs.items():
        if name not in own:
            found = describe(name)
            inputs[name] = _input(name, found if shape is None else Declared(found.dtype), shape)
    return inputs, pinned


def _input(name: str, declared: Declared, given: Shape | None) -> Node | Blocked:
    dtype, sizes = declared.dtype or FLOAT32, declared.shape
    if dtype.kind not in "biuf":
        return Blocked(Obstacle("input", name, "it does not hold plain numbers; cut the model after it with --input"))
    if given is not None:
        if sizes is not None and len(sizes) != len(given):
            raise UsageError(f"--input {name}: the shape needs {len(sizes)} sizes, as in {_pattern(sizes)}.")
        sizes = given
    if sizes is None or None in sizes[1:]:
        flag = shlex.join(["--input", f"{name}={'1x224x224x3' if sizes is None else _pattern(sizes)}"])
        advice = f"as in {flag}" if sizes is None else f"with a number for each N: {flag}"
        return Blocked(Obstacle("input", name, f"the file leaves its shape open. Give it, {advice}"))
    try:
        return placeholder(name, [1 if size is None else size for size in sizes], dtype)
    except ModelError as error:
        return Blocked(Obstacle("input", name, str(error)))


def _pattern(sizes: tuple[int | None, ...]) -> str:
    return "x".join(str(size) if size is not None else "N" if axis else "1" for axis, size in enumerate(sizes))


def _pinned(name: str, declared: Declared, given: str | Array) -> Node:
    dtype = declared.dtype or FLOAT32
    try:
        values = _parse(given) if isinstance(given, str) else np.asarray(given)
        converted = values.astype(dtype)
        if isinstance(given, str) and declared.shape is not None:
            converted = _shaped(converted, declared.shape)
        exact = values.dtype.kind in "biuf" and (dtype.kind == "f" or np.array_equal(values.astype(dtype), values))
    except (ValueError, TypeError, OverflowError):
        exact = False
    if not exact:
        shape = f" of shape {_pattern(declared.shape)}" if declared.shape else ""
        raise UsageError(f"--set {name}={given}: that is no {dtype} value{shape}. Write it as false, 0.5 or 1,2,3.")
    with named(name):
        return constant(converted)


def _parse(text: str) -> Array:
    values = json.loads(f"[{text.lower()}]")
    return np.asarray(values[0] if len(values) == 1 else values)


def _shaped(values: Array, sizes: tuple[int | None, ...]) -> Array:
    """One value fills the tensor."""
    if values.size == 1:
        return np.broadcast_to(values.reshape(()), [1 if size is None else size for size in sizes])
    if values.ndim == len(sizes) and all(size in (None, n) for size, n in zip(sizes, values.shape, strict=True)):
        return values
    return values.reshape([-1 if size is None else size for size in sizes])


def _loose_ends(source: Source) -> list[str]:
    """The first output of each operation whose results nothing reads."""
    operations = source.body.operations
    read = {name for operation in operations for name in (*operation.inputs, *operation.controls)}
    return [
        operation.outputs[0]
        for operation in operations
        if operation.inputs and operation.outputs and operation.kind not in source.never_outputs
        if read.isdisjoint(operation.outputs)
    ]


def _infer_output(source: Source, scope: Scope, label: str) -> str:
    trial = {name: scope.build(name) for name in _loose_ends(source)}
    live = [name for name, value in trial.items() if value is not DEAD]
    varying = [name for name in live if not (isinstance(value := trial[name], Node) and value.data is not None)]
    candidates = varying or live
    if len(candidates) != 1:
        choice = f"The candidates are {_listed(candidates)}." if candidates else "No tensor looks like one."
        raise ModelError(f"{label} does not declare its outputs. Name each with --output NAME. {choice}")
    return candidates[0]


def _output(scope: Scope, name: str, tensor: str) -> Node | Blocked:
    value = scope.build(tensor)
    if isinstance(value, Node) and value.dtype.kind not in "biuf":
        return Blocked(Obstacle("output", name, "it does not hold plain numbers; choose another"))
    if isinstance(value, Node | Blocked):
        return value
    return Blocked(Obstacle("output", name, "it is on a branch that is not taken; choose another, or use --set"))
