"""Imports ONNX models. Importing an operator module adds its lowerings to the registry."""

from . import (  # noqa: F401
    attention,
    block_quantized,
    classical,
    control,
    detection,
    elementwise,
    experimental,
    group_query_attention,
    indexing,
    integer_products,
    layers,
    linear,
    loops,
    movement,
    normalization,
    quantized,
    recurrent,
    reductions,
    resize,
    runtime_attention,
    sequences,
    signals,
)
from .call import OPERATORS
from .reader import read

__all__ = ["OPERATORS", "read"]
