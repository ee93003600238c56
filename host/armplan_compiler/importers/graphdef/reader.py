"""Describes a GraphDef file: its operations, its inputs and what it says of each tensor."""

from collections.abc import Sequence

import numpy as np

from ... import limits
from ...ir.graph import BOOL, FLOAT32, INT32, UINT8, DType, require
from ..core.operations import Body, Operation
from ..core.protobuf import Message
from ..core.source import Declared, ModelFile, Source, reader
from .attributes import attribute
from .bodies import Library, Record
from .call import OPERATORS
from .schema import SCHEMA
from .training_flags import only_selects_branches

PLACEHOLDERS = ("Placeholder", "PlaceholderV2")
FIRST_VERSION_WITH_SCALAR_INPUTS = 22
"""In older graphs, a placeholder's empty shape meant an unknown shape."""

NEVER_OUTPUTS = frozenset({
    "NoOp", "Assert", "Assign", "AssignAdd", "AssignSub", "AssignVariableOp", "AssignAddVariableOp",
    "AssignSubVariableOp", "Save", "SaveV2", "SaveSlices", "MergeV2Checkpoints", "RestoreV2", "MergeSummary",
    "ScalarSummary", "HistogramSummary", "ImageSummary", "IsVariableInitialized", "VarIsInitializedOp", "Switch",
    "RefSwitch", "PrintV2",
})  # fmt: skip
_FIXED_TYPES = {
    **dict.fromkeys(["DecodeJpeg", "DecodeBmp", "DecodeGif", "DecodePng", "DecodeImage"], UINT8),
    **dict.fromkeys(["Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual", "LogicalNot"], BOOL),
    **dict.fromkeys(["ResizeBilinear", "ResizeBicubic", "ResizeArea", "CropAndResize", "ComplexAbs"], FLOAT32),
    **dict.fromkeys(["Dequantize"], FLOAT32),
    **dict.fromkeys(["Shape", "Size", "Rank"], INT32),
}
_TYPE_ATTRIBUTES = ("Tout", "component_types", "output_types", "DstT", "out_type", "output_type", "dtype")


@reader
def read(files: Sequence[ModelFile]) -> Source:
    (file,) = files
    graph = SCHEMA.parse("GraphDef", file)
    require(graph.node, f"{file.path} is a GraphDef with no nodes. Export the model again.")
    limits.require_nodes(len(graph.node))
    library = Library({function.signature.name: function for function in graph.library.function})
    body = library.body(graph.node)
    declared = {
        name: Declared(_dtype(operation.detail.node, index), _shape(operation, index, graph.versions.producer))
        for operation in body.operations
        for index, name in enumerate(operation.outputs)
    }
    inputs = {
        operation.name: operation
        for operation in body.operations
        if operation.kind in PLACEHOLDERS and not _is_flag(body, operation.name, declared[operation.name])
    }
    return Source(
        OPERATORS,
        Body([operation for operation in body.operations if operation.name not in inputs]),
        list(inputs),
        declared,
        aliases={f"{operation.name}:0": operation.name for operation in body.operations},
        never_outputs=NEVER_OUTPUTS,
    )


def _is_flag(body: Body, name: str, declared: Declared) -> bool:
    single = declared.dtype == BOOL and declared.shape in (None, (), (1,))
    return single and only_selects_branches(body, name, is_scalar=declared.shape == ())


def _dtype(node: Message, index: int) -> DType | None:
    """Guesses an output's dtype, which matters only where the graph is cut after a node that cannot be imported."""
    stated = (attribute(node, key, object, None) for key in _TYPE_ATTRIBUTES)
    found = next(
        (dtype for dtype in stated if dtype is not None), _FIXED_TYPES.get(node.op, attribute(node, "T", object, None))
    )
    found = found[index] if isinstance(found, list) and index < len(found) else found
    return found if isinstance(found, np.dtype) else None


def _shape(operation: Operation[Record], index: int, version: int) -> tuple[int | None, ...] | None:
    node = operation.detail.node
    noted = attribute(node, "_output_shapes", list, [])
    shape = attribute(node, "shape", tuple, None) if node.op.startswith("Placeholder") else None
    if shape == () and 0 < version < FIRST_VERSION_WITH_SCALAR_INPUTS:
        shape = None
    shape = noted[index] if shape is None and index < len(noted) else shape
    return shape if isinstance(shape, tuple) else None
