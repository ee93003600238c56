"""A model's input and output tensors, and the check that arrays match them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Mapping, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray


class InputError(ValueError):
    """The arrays are not the ones that the model takes."""


class Tensor(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    scale: float | None = None
    """For a quantized tensor, real value = scale * (stored value - zero_point)."""

    zero_point: int | None = None


def tensors_from(entries: list[dict[str, Any]]) -> dict[str, Tensor]:
    """Reads the inputs or the outputs of plan.json."""
    return {e["name"]: Tensor(tuple(e["shape"]), np.dtype(e["dtype"]), **e["quantization"] or {}) for e in entries}


def check_inputs(tensors: Mapping[str, Tensor], inputs: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    if not isinstance(inputs, Mapping):
        raise InputError(f"give a dict of arrays with the keys {list(tensors)}, not {type(inputs).__name__}")
    if set(inputs) != set(tensors):
        raise InputError(f"the model's inputs are {list(tensors)}, but it was given {list(inputs)}")
    arrays = {name: np.asarray(inputs[name]) for name in tensors}
    for name, tensor in tensors.items():
        array = arrays[name]
        if array.shape != tensor.shape:
            raise InputError(f"input {name!r} must have shape {tensor.shape}, not {array.shape}")
        if not np.can_cast(array.dtype, tensor.dtype, "equiv"):
            raise InputError(f"input {name!r} must be {tensor.dtype}, not {array.dtype}: {_conversion(tensor)}")
    return arrays


def _conversion(tensor: Tensor) -> str:
    if tensor.scale is None:
        return f"convert it with astype('{tensor.dtype}')"
    return f"quantize it as round(value / {tensor.scale:g}) + {tensor.zero_point}"
