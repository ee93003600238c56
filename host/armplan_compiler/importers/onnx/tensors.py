"""Stored tensors and their types."""

import math
import os
from pathlib import Path

import numpy as np
from onnx import SparseTensorProto, TensorProto, TypeProto, helper, numpy_helper

from ... import limits
from ...errors import ModelError
from ...ir.graph import Array, DType, require
from ..core.source import Declared


def is_plain(dtype: DType) -> bool:
    """False for strings, and for types that NumPy itself lacks, such as bfloat16 and int4."""
    return issubclass(dtype.type, np.integer | np.floating | np.bool_)


def plain(dtype: DType) -> DType:
    require(dtype.kind != "O", "strings and sequences are not supported here")
    if not is_plain(dtype):
        raise ModelError(f"{dtype} tensors are not supported; export the model in float32, float16 or int8")
    return dtype


def dtype_of(code: int) -> DType:
    return plain(helper.tensor_dtype_to_np_dtype(code))


def declared(description: TypeProto) -> Declared:
    if not description.HasField("tensor_type"):
        return Declared(np.dtype(object) if description.WhichOneof("value") else None)
    tensor = description.tensor_type
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type) if tensor.elem_type else None
    sizes = (dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None for dim in tensor.shape.dim)
    return Declared(
        dtype if dtype is None or is_plain(dtype) else np.dtype(object),
        tuple(sizes) if tensor.HasField("shape") else None,
    )


def decode(tensor: TensorProto | SparseTensorProto, model_path: Path) -> Array:
    stored = tensor.values if isinstance(tensor, SparseTensorProto) else tensor
    itemsize = helper.tensor_dtype_to_np_dtype(stored.data_type).itemsize
    limits.require_tensor(tensor.dims, itemsize)
    if isinstance(tensor, SparseTensorProto):
        values, indices = decode(tensor.values, model_path), decode(tensor.indices, model_path)
        dense = np.zeros(tuple(tensor.dims), values.dtype)
        dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)] = values
        return dense
    if tensor.data_location == TensorProto.EXTERNAL:
        content = _external_bytes(tensor, model_path, math.prod(tensor.dims) * itemsize)
        tensor = TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=content)
    return numpy_helper.to_array(tensor)


def _external_bytes(tensor: TensorProto, model_path: Path, size: int) -> bytes:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location, offset, length = entries["location"], int(entries.get("offset", 0)), int(entries.get("length", size))
    require(offset >= 0 and 0 <= length <= size, f"its place in {location!r} is not valid; export the model again")
    try:
        with _data_file(location, model_path).open("rb") as file:
            file.seek(offset)
            return file.read(length)
    except OSError as error:
        raise ModelError(f"its data file {location!r} cannot be read: {error.strerror}") from None


def _data_file(location: str, model_path: Path) -> Path:
    """Download caches link both the model and its data into one other folder, so a link may lead there too."""
    stated, path = Path(os.path.normpath(location)), Path(os.path.realpath(model_path.parent / location))
    folders = model_path.parent.resolve(), model_path.resolve().parent
    inside = not stated.is_absolute() and ".." not in stated.parts and any(map(path.is_relative_to, folders))
    require(inside, f"its data file {location!r} is outside the model's folder; save the model with its data beside it")
    require(path.is_file(), f"its data file {location!r} is missing; copy it into the model's folder")
    return path
