"""Formats the graph's element types and numbers as OpenCL C."""

import math

import numpy as np

from ...ir.graph import DType

STORED = {
    "float32": "float", "float16": "half", "bool": "uchar", "int8": "char", "uint8": "uchar", "int16": "short",
    "int32": "int", "int64": "long",
}  # fmt: skip
"""The types that tensors on the GPU can have."""


def stored_type(dtype: DType) -> str:
    return "uint" if dtype == np.uint32 else STORED[dtype.name]


def vector_type(dtype: DType) -> str:
    """The OpenCL type that four elements have once they are loaded."""
    return "float4" if dtype.kind == "f" else "long4" if dtype.itemsize == 8 else "int4"


def number(value: object) -> str:
    """Floats are rounded to float32. Negative numbers come in brackets, so that they can follow any operator."""
    if isinstance(value, float | np.floating):
        with np.errstate(over="ignore"):
            single = np.float32(value)
        text = "NAN" if math.isnan(single) else f"{single!s}f".replace("inff", "INFINITY")
    else:
        assert isinstance(value, int | np.integer | np.bool_)
        text = {-(2**31): "INT_MIN", -(2**63): "LONG_MIN"}.get(int(value), f"{int(value)}")
    return f"({text})" if text.startswith("-") else text


def vector(value: object, dtype: DType) -> str:
    """The value, as that type holds it, in all four lanes."""
    with np.errstate(over="ignore"):
        return f"({vector_type(dtype)})({number(np.array(value).astype(dtype)[()])})"
