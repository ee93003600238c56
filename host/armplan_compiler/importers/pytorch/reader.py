"""Describes a `.pt2` program."""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from ...ir import builder
from ...ir.graph import INT64, Node, require
from ..core.checks import decoding, require_intact
from ..core.operations import Body
from ..core.registry import OperatorRegistry
from ..core.source import Declared, ModelFile, Source, Variable, reader
from .archive import Archive
from .call import OPERATORS, Record, TorchCall, with_arguments
from .exported_sizes import Axis, ExportedSizes
from .schema import Json, Reference, TensorType, arguments_in, checked, member, variant
from .single_assignment import WRITE_THROUGH_VIEW, Names, SingleAssignment, Tensor, type_in
from .writes import write_through_view

OUTPUT = "output"
STORED_NAMES = {"parameter": "parameter_name", "buffer": "buffer_name", "tensor_constant": "tensor_constant_name"}
MUTATED_NAMES = {
    "parameter_mutation": "parameter_name", "buffer_mutation": "buffer_name", "user_input_mutation": "user_input_name",
}  # fmt: skip
USER_INPUTS = ("user_input", "constant_input")


@reader
def read(files: Sequence[ModelFile]) -> Source:
    (file,) = files
    archive = Archive(file)
    program = archive.program()
    module = member(program, "graph_module", dict)
    names = Names()
    steps = SingleAssignment(names)
    tensors, inputs, stored = _placeholders(module, steps)
    first_versions = {tensor: tensor.version for tensor in tensors}
    outputs, mutated = _outputs(module, steps, steps.run(member(module, "graph", dict), tensors))

    constants: dict[str, Callable[[], Node]] = {}
    variables, input_names, notices = {}, [first_versions[tensor] for tensor in inputs.values()], []
    for key, tensor in (stored | inputs).items():
        first, last = first_versions[tensor], steps.current(mutated.get(key, tensor)).name
        if key in inputs and last != first:
            notices.append(_written_input_notice(first, last))
        elif last != first:
            initial = names.new(first, tensor.type)
            constants[initial] = partial(archive.tensor, key[1])
            variables[first if key[1] in input_names else key[1]] = Variable(initial, first, last)
        elif key in stored:
            constants[first] = partial(archive.tensor, key[1])

    declared = {name: _declared(tensor, name in input_names) for name, tensor in names.types.items()}
    sizes = ExportedSizes(program, {name: found for name in input_names if (found := names.types[name])})
    return Source(
        _with_internal_operators(),
        Body(steps.operations, constants, outputs),
        input_names,
        declared,
        notices=notices,
        variables=variables,
        shape_faults=sizes.faults,
        suggested_dims=sizes.suggestions(),
    )


Key = tuple[bool, str]
"""Whether a placeholder is the user's, and the name by which the signature refers to it."""


def _placeholders(module: Json, steps: SingleAssignment) -> tuple[list[Tensor], dict[Key, Tensor], dict[Key, Tensor]]:
    """Returns all of the graph's inputs, the user's, and those that the archive stores."""
    graph, specs = member(module, "graph", dict), _specs(module, "input_specs")
    values = arguments_in(graph, "inputs")
    require_intact(len(values) == len(specs))
    user_values = [value for value, (kind, _) in zip(values, specs, strict=True) if kind in USER_INPUTS]
    inputs = {
        (True, value.name): steps.new_tensor(name or value.name, type_in(graph, value))
        for value, name in zip(user_values, _forward_names(module, len(user_values)), strict=True)
        if isinstance(value, Reference)
    }
    tensors, stored = [], {}
    for value, (kind, spec) in zip(values, specs, strict=True):
        if not isinstance(value, Reference):
            tensors.append(steps.new_tensor(kind, None))
        else:
            tensors.append(inputs.get((True, value.name)) or steps.new_tensor(value.name, type_in(graph, value)))
        if kind in STORED_NAMES:
            stored[False, member(spec, STORED_NAMES[kind], str)] = tensors[-1]
    return tensors, inputs, stored


def _outputs(module: Json, steps: SingleAssignment, results: list[Any]) -> tuple[list[str], dict[Key, Tensor]]:
    """A decomposed program writes nothing in place, and gives what it leaves in a buffer as one more output."""
    specs = _specs(module, "output_specs")
    require_intact(len(specs) == len(results))
    outputs: list[str] = []
    mutated = {}
    for result, (kind, spec) in zip(results, specs, strict=True):
        if kind in MUTATED_NAMES:
            require_intact(isinstance(result, Tensor))
            mutated[kind == "user_input_mutation", member(spec, MUTATED_NAMES[kind], str)] = result
        elif kind != "token" and result is not None:
            value = steps.current(result) if isinstance(result, Tensor) else result
            tensor = result.type if isinstance(result, Tensor) else None
            outputs.append(steps.new_tensor(f"output_{len(outputs)}", tensor).version)
            steps.emit(OUTPUT, outputs[-1], Record({"x": value}, [None]), outputs[-1:])
    require(outputs, "the program returns nothing. Export a model whose forward returns its results.")
    return outputs, mutated


def _specs(module: Json, name: str) -> list[tuple[str, Any]]:
    return [variant(spec) for spec in member(member(module, "signature", dict), name, list)]


def _forward_names(module: Json, count: int) -> list[str]:
    """For each of the user's inputs, its argument of `forward`. It is empty for a tensor in a list or a dictionary."""
    calls = member(module, "module_call_graph", list)
    signature = member(calls[0], "signature", dict, {}) if calls else {}
    arguments, structure = member(signature, "forward_arg_names", list, []), member(signature, "in_spec", str, "[{}]")
    with decoding():
        tree = json.loads(structure)[-1]
    trees = [child for group in _children(tree) for child in _children(group)]
    names = [
        checked(name, str) if leaf is child else ""
        for name, child in zip(arguments, trees, strict=False)
        for leaf in _leaves(child)
    ]
    return names if len(names) == count else [""] * count


def _children(tree: Any) -> list[Any]:
    return list(member(tree, "children_spec", list, []))


def _leaves(tree: Any) -> Iterator[Any]:
    pending = [tree]
    while pending:
        if member(tree := pending.pop(), "type", str, None) is None:
            yield tree
        pending += _children(tree)


def _declared(tensor: TensorType | None, is_input: bool) -> Declared:
    if tensor is None:
        return Declared(INT64, ())
    shape = tuple(size if isinstance(size, int) else None for size in tensor.shape)
    axis_names = tuple(str(Axis.of(size) or "") for size in tensor.shape) if is_input else ()
    return Declared(tensor.dtype, shape, axis_names=axis_names)


def _written_input_notice(name: str, result: str) -> str:
    return (
        f"The program writes to its input {name!r}, which a plan leaves as it is. To keep the result for the next "
        f"run, add --state '{name}={result}'."
    )


def _output(call: TorchCall, x: Node) -> Node:
    """An output has the program's own float type again."""
    source = call.detail.arguments["x"]
    tensor = source.type if isinstance(source, Reference) else None
    require(not (tensor and tensor.is_complex), "it is complex; return torch.view_as_real of it instead")
    return builder.cast(x, tensor.dtype) if tensor else x


def _with_internal_operators() -> OperatorRegistry[TorchCall]:
    operators = OperatorRegistry(OPERATORS.format_name, TorchCall)
    operators.add(OUTPUT)(with_arguments(_output))
    operators.add(WRITE_THROUGH_VIEW)(with_arguments(write_through_view))
    operators.table |= OPERATORS.table
    return operators
