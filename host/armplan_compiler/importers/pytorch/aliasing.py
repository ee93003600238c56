"""Which operators give a view of their first argument, and which write to an argument.

The file does not say. These are the rules of ATen's native_functions.yaml, and they cover unsupported operators too:
a write through a view that went unnoticed would give a wrong result, not an error.
"""

import math
from collections.abc import Mapping
from typing import Any

from .schema import Reference, TensorType, flattened

_ALWAYS_VIEWS = """
    _conj _neg_view _reshape_alias _unsafe_view adjoint alias alpha_dropout as_strided atleast_1d atleast_2d atleast_3d
    broadcast_to chunk conj detach diagonal dropout dsplit expand expand_as feature_alpha_dropout feature_dropout
    hsplit imag lift_fresh linalg_diagonal matrix_H mH moveaxis movedim mT narrow numpy_T permute pin_memory positive
    real requires_grad resolve_conj resolve_neg select slice split split_with_sizes squeeze swapaxes swapdims t
    tensor_split transpose unbind unflatten unfold unsafe_chunk unsafe_split unsafe_split_with_sizes unsqueeze view
    view_as view_as_complex view_as_real vsplit
"""
VIEWS = {f"aten.{name}" for name in _ALWAYS_VIEWS.split()}
RESHAPES = {"aten.reshape", "aten.reshape_as", "aten.flatten", "aten.ravel"}
CONVERSIONS = {"aten.to", "aten.type_as", "aten.contiguous"}
IN_PLACE_OPERATORS = {f"aten.__i{name}__": f"aten.__{name}__" for name in ("and", "or", "xor", "lshift", "rshift")}


def without_write(kind: str) -> str:
    """The operator that computes what an in-place one writes."""
    return IN_PLACE_OPERATORS.get(
        kind, kind.removesuffix("_") if kind.startswith("aten.") and kind[-2:] != "__" else kind
    )


def is_view(kind: str, arguments: Mapping[Any, Any], result: TensorType | None) -> bool:
    source = next(iter(arguments.values()), None)
    if not (isinstance(source, Reference) and source.type and result):
        return False
    if kind in CONVERSIONS:
        is_same = (source.type.dtype_name, source.type.strides) == (result.dtype_name, result.strides)
        return is_same and arguments.get("copy") is not True
    return kind in VIEWS or (kind in RESHAPES and _reshapes_in_place(source.type, result))


def _reshapes_in_place(source: TensorType, result: TensorType) -> bool:
    """It copies if a new axis would span two old ones that are not adjacent in memory."""
    boundaries = {math.prod(result.example_shape[axis:]) for axis in range(len(result.shape))}
    axes = [axis for axis in zip(source.example_shape, source.strides, strict=False) if axis[0] != 1]
    return all(
        axes[axis - 1][1] == math.prod(axes[axis]) or math.prod(size for size, _ in axes[axis:]) in boundaries
        for axis in range(1, len(axes))
    )


def written_by(kind: str, arguments: Mapping[Any, Any], has_results: bool) -> list[Reference]:
    """A custom operator with no result can only be there to write to its arguments. One of ATen's is an assertion."""
    if not has_results and not kind.startswith(("aten.", "profiler.")):
        written = list(arguments.values())
    elif "out" in arguments:
        written = [arguments["out"]]
    else:
        written = list(arguments.values())[: without_write(kind) != kind and without_write(kind) not in VIEWS]
    return [x for x in flattened(written) if isinstance(x, Reference) and x.type]
