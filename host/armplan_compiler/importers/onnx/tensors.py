"""Stored tensors and their types."""

import math
import os
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from onnx import SparseTensorProto, TensorProto, TypeProto, helper, numpy_helper

from ... import limits
from ...errors import ModelError
from ...ir.graph import FLOAT32, Array, DType, Shape, require
from ..core.checks import decoding, require_intact, require_text
from ..core.source import Declared

BFLOAT16 = helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16)
"""Its values are held as float32, which has every one of them."""


def is_numpy_dtype(dtype: DType) -> bool:
    """False for strings, and for types that NumPy itself lacks, such as bfloat16 and int4."""
    return issubclass(dtype.type, np.integer | np.floating | np.bool_)


def require_numpy_dtype(dtype: DType) -> DType:
    require(dtype.kind != "O", "strings and sequences are not supported here")
    if not is_numpy_dtype(dtype):
        raise ModelError(f"{dtype} tensors are not supported; export the model in float32, float16 or int8")
    return dtype


def _numpy_dtype(code: int) -> DType:
    require_intact(code in helper.get_all_tensor_dtypes(), f"the installed onnx package has no data type {code}")
    return helper.tensor_dtype_to_np_dtype(code)


def dtype_of(code: int) -> DType:
    return FLOAT32 if code == TensorProto.BFLOAT16 else require_numpy_dtype(_numpy_dtype(code))


def declared(description: TypeProto) -> Declared:
    if not description.HasField("tensor_type"):
        return Declared(np.dtype(object) if description.WhichOneof("value") else None)
    tensor = description.tensor_type
    dtype = _numpy_dtype(tensor.elem_type) if tensor.elem_type else None
    sizes = (dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None for dim in tensor.shape.dim)
    return Declared(
        dtype if dtype is None or is_numpy_dtype(dtype) else np.dtype(object),
        tuple(sizes) if tensor.HasField("shape") else None,
        axis_names=tuple(dim.dim_param if isinstance(dim.dim_param, str) else "" for dim in tensor.shape.dim),
    )


def decode(tensor: TensorProto | SparseTensorProto, model_path: Path) -> Array:
    stored = tensor.values if isinstance(tensor, SparseTensorProto) else tensor
    itemsize = _numpy_dtype(stored.data_type).itemsize
    limits.require_tensor(tensor.dims, itemsize)
    if isinstance(tensor, SparseTensorProto):
        return _densify(decode(tensor.values, model_path), decode(tensor.indices, model_path), tuple(tensor.dims))
    if tensor.data_location == TensorProto.EXTERNAL:
        content = _external_bytes(tensor, model_path, math.prod(tensor.dims) * itemsize)
        tensor = TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=content)
    with decoding():
        values = numpy_helper.to_array(tensor)
    return values.astype(FLOAT32) if values.dtype == BFLOAT16 else values


def external_size(tensors: Iterable[TensorProto]) -> int:
    external = (tensor for tensor in tensors if tensor.data_location == TensorProto.EXTERNAL)
    return sum(math.prod(tensor.dims) * _numpy_dtype(tensor.data_type).itemsize for tensor in external)


def _densify(values: Array, indices: Array, shape: Shape) -> Array:
    """Each value has either an offset into the flattened tensor or a row of coordinates."""
    dense = np.zeros(shape, values.dtype)
    target, coordinates = (dense.reshape(-1), indices[:, None]) if indices.ndim == 1 else (dense, indices)
    require_intact(indices.dtype.kind == "i" and target.ndim and coordinates.shape == (values.size, target.ndim))
    require_intact(((coordinates >= 0) & (coordinates < target.shape)).all())
    target[tuple(coordinates.T)] = values.reshape(-1)
    return dense


def _external_bytes(tensor: TensorProto, model_path: Path, size: int) -> bytes:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    require_text(list(entries.values()))
    location = entries.get("location", "")
    require_intact(location and "\0" not in location, "it does not name its data file; export the model again")
    misplaced = f"its place in {location!r} is not valid; export the model again"
    numbers = entries.get("offset", "0"), entries.get("length", str(size))
    require(all(re.fullmatch("[0-9]{1,18}", number) for number in numbers), misplaced)
    offset, length = map(int, numbers)
    require(length <= size, misplaced)
    try:
        with _data_file(location, model_path).open("rb") as file:
            file.seek(offset)
            return file.read(length)
    except OSError as error:
        raise ModelError(f"its data file {location!r} cannot be read: {error.strerror}") from None


def _data_file(location: str, model_path: Path) -> Path:
    """A download cache links both the model and its data into another folder, so a link may lead there too."""
    stated, path = Path(os.path.normpath(location)), Path(os.path.realpath(model_path.parent / location))
    folders = model_path.parent.resolve(), model_path.resolve().parent
    inside = not stated.is_absolute() and ".." not in stated.parts and any(map(path.is_relative_to, folders))
    require(inside, f"its data file {location!r} is outside the model's folder; save the model with its data beside it")
    require(path.is_file(), f"its data file {location!r} is missing; copy it into the model's folder")
    return path
