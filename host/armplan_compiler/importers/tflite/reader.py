"""Describes a flatbuffer's subgraphs for the walker."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import tflite

from ... import limits
from ...errors import UsageError
from ...ir.graph import Array
from ...ir.metadata import Metadata
from ..core.checks import item_at, require_intact
from ..core.operations import Body, Operation
from ..core.source import ModelFile, Source, reader
from .call import OPERATORS, Record, Subgraph
from .flatbuffer import root_table
from .metadata import read_metadata
from .single_assignment import with_variables
from .tensors import Tensor, vector

BUILTIN_NAMES: dict[int, str] = {code: name for name, code in vars(tflite.BuiltinOperator).items() if name.isupper()}
LEFT_OUT = -1


@reader
def read(files: Sequence[ModelFile], signature: str | None = None, carry_state: bool = False) -> Source:
    content = files[0].content
    model = root_table(tflite.Model, content)
    kinds = [_kind(model.OperatorCodes(index)) for index in range(model.OperatorCodesLength())]
    buffers = [_bytes(model.Buffers(index), content) for index in range(model.BuffersLength())]
    subgraphs: list[Subgraph] = []
    operators = 0
    for record in map(model.Subgraphs, range(model.SubgraphsLength())):
        require_intact(record.OperatorsLength() <= len(content))
        limits.require_nodes(operators := operators + record.OperatorsLength())
        subgraphs.append(_subgraph(record, kinds, buffers, carry_state))
    signatures = _signatures(model, len(content))
    chosen = _chosen(signatures, signature, files[0])
    index = chosen.SubgraphIndex() if chosen else 0
    main = item_at(subgraphs, index, "subgraph")
    body, variables = with_variables(subgraphs, index)
    declared = {tensor.name: tensor.declared() for tensor in main.tensors}
    notices = []
    if len(signatures) > 1 and not chosen:
        first = [f", {name!r}," for name, record in signatures.items() if record.SubgraphIndex() == 0]
        notices.append(
            f"The file has {len(signatures)} signatures. Only its first subgraph{first[0] if first else ''} is "
            f"compiled. Choose another with --signature: {', '.join(map(repr, signatures))}."
        )
    aliases = _aliases(chosen, main) if chosen else {}
    try:
        metadata = read_metadata(content, model, buffers, [declared[name].dtype for name in main.inputs])
    except Exception:  # The ZIP and flatbuffer readers fail in many ways, and the model runs without its metadata.
        metadata = Metadata()
        notices.append("The file's metadata is damaged, and is left out. Give --labels and the image options yourself.")
    return Source(
        OPERATORS,
        body,
        main.inputs,
        declared,
        aliases,
        notices=notices,
        variables=variables,
        signatures=[*signatures],
        metadata=metadata,
    )


def _signatures(model: Any, file_size: int) -> dict[str, Any]:
    require_intact(model.SignatureDefsLength() <= file_size)
    records = map(model.SignatureDefs, range(model.SignatureDefsLength()))
    return {str(record.SignatureKey() or b"", "utf-8", "replace"): record for record in records}


def _chosen(signatures: dict[str, Any], name: str | None, file: ModelFile) -> Any:
    if name is not None and name not in signatures:
        choices = f"It has {', '.join(map(repr, signatures))}." if signatures else "It has none, so leave that out."
        raise UsageError(f"--signature {name}: {file.path} has no signature of that name. {choices}")
    return None if name is None else signatures[name]


def _aliases(signature: Any, subgraph: Subgraph) -> dict[str, str]:
    """The signature's own names for its inputs and outputs, where each stands for one tensor."""
    inputs = map(signature.Inputs, range(signature.InputsLength()))
    outputs = map(signature.Outputs, range(signature.OutputsLength()))
    named = defaultdict(set)
    for port in itertools.chain(inputs, outputs):
        tensor = item_at(subgraph.tensors, port.TensorIndex(), "tensor")
        named[str(port.Name() or b"", "utf-8", "replace")].add(tensor.name)
    taken = {tensor.name for tensor in subgraph.tensors}
    return {name: tensors.pop() for name, tensors in named.items() if len(tensors) == 1 and name not in taken}


def _kind(code: Any) -> str:
    number = code.BuiltinCode()
    if number == tflite.BuiltinOperator.CUSTOM:
        return str(code.CustomCode() or b"", "utf-8", "replace")
    return BUILTIN_NAMES.get(number, f"BUILTIN_{number}")


def _bytes(buffer: Any, content: bytes) -> Array:
    """Large models keep their buffers after the flatbuffer."""
    if buffer.Offset() > 1:
        require_intact(buffer.Offset() + buffer.Size() <= len(content))
        return np.frombuffer(content, np.uint8, buffer.Size(), buffer.Offset())
    return vector(buffer.DataAsNumpy())


def _subgraph(record: Any, kinds: list[str], buffers: list[Array], carry_state: bool) -> Subgraph:
    inputs, outputs = vector(record.InputsAsNumpy()).tolist(), vector(record.OutputsAsNumpy()).tolist()
    records = [record.Tensors(index) for index in range(record.TensorsLength())]
    names = _unique_names(records, first=[*inputs, *outputs])
    tensors: list[Tensor] = []
    for index, tensor in enumerate(records):
        tensors.append(Tensor(names[index], tensor, item_at(buffers, tensor.Buffer(), "buffer"), siblings=tensors))

    def tensor_at(index: int) -> Tensor:
        return item_at(tensors, index, "tensor")

    operations = []
    for operator in map(record.Operators, range(record.OperatorsLength())):
        sources = [None if index == LEFT_OUT else tensor_at(index) for index in vector(operator.InputsAsNumpy())]
        results = [tensor_at(index) for index in vector(operator.OutputsAsNumpy())]
        kind = item_at(kinds, operator.OpcodeIndex(), "operator code")
        operations.append(
            Operation(
                kind,
                results[0].name if results else kind,
                [tensor.name if tensor else "" for tensor in sources],
                [tensor.name for tensor in results],
                Record(operator, sources, results, carry_state),
            )
        )
    constants = {tensor.name: tensor.decode for tensor in tensors if tensor.is_constant}
    body = Body(operations, constants, [tensors[index].name for index in outputs])
    return Subgraph(body, [tensors[index].name for index in inputs], tensors)


def _unique_names(records: list[Any], first: list[int]) -> dict[int, str]:
    """Stripped files omit names, and converters repeat them. In a clash, inputs and outputs keep their names."""
    claimed: dict[str, int] = {}
    for index in dict.fromkeys([*first, *range(len(records))]):
        name = str(item_at(records, index, "tensor").Name() or b"", "utf-8", "replace") or f"tensor_{index}"
        while name in claimed:
            name += f"_{index}"
        claimed[name] = index
    return {index: name for name, index in claimed.items()}
