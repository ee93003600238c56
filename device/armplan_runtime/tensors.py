"""A model's input and output tensors, and the check that arrays match them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Mapping, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray


class InputError(ValueError):
    """The arrays are not the ones that the model takes."""


class StateFullError(InputError):
    """The run would make the state, such as a key-value cache, longer than its capacity. The state is unchanged."""


class Tensor(NamedTuple):
    shape: tuple[int, ...]
    """With each bounded axis at its capacity."""

    dtype: np.dtype[Any]
    scale: float | None = None
    """For a quantized tensor, real value = scale * (stored value - zero_point)."""

    zero_point: int | None = None


def tensors_from(entries: list[dict[str, Any]]) -> dict[str, Tensor]:
    """Reads the inputs or the outputs of plan.json."""
    return {e["name"]: Tensor(tuple(e["shape"]), np.dtype(e["dtype"]), **e["quantization"] or {}) for e in entries}


def bounded_axes_from(entries: list[dict[str, Any]]) -> dict[str, tuple[str | None, ...]]:
    """For each tensor whose shape varies, the length along each axis as text, or None where it is fixed."""
    return {entry["name"]: tuple(entry["axes"]) for entry in entries if "axes" in entry}


def check_inputs(
    tensors: Mapping[str, Tensor],
    inputs: Mapping[str, NDArray[Any]],
    bounded_axes: Mapping[str, tuple[str | None, ...]] | None = None,
) -> dict[str, NDArray[Any]]:
    """The lengths of bounded axes are left to the plan, which knows how they must agree."""
    if not isinstance(inputs, Mapping):
        raise InputError(f"give a dict of arrays with the keys {list(tensors)}, not {type(inputs).__name__}")
    if set(inputs) != set(tensors):
        raise InputError(f"the model's inputs are {list(tensors)}, but it was given {list(inputs)}")
    arrays = {name: np.asarray(inputs[name]) for name in tensors}
    for name, tensor in tensors.items():
        array = arrays[name]
        axes = (bounded_axes or {}).get(name) or (None,) * len(tensor.shape)
        wanted = tuple(size if axis is None else axis for axis, size in zip(axes, tensor.shape))
        if array.ndim != len(axes) or any(axis is None and a != b for axis, a, b in zip(axes, array.shape, wanted)):
            raise InputError(f"input {name!r} must have shape {wanted}, not {array.shape}")
        if not np.can_cast(array.dtype, tensor.dtype, "equiv"):
            raise InputError(f"input {name!r} must be {tensor.dtype}, not {array.dtype}: {_conversion(tensor)}")
    return arrays


def _conversion(tensor: Tensor) -> str:
    if tensor.scale is None:
        return f"convert it with astype('{tensor.dtype}')"
    return f"quantize it as round(value / {tensor.scale:g}) + {tensor.zero_point}"
