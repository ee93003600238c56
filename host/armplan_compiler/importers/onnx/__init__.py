"""ONNX models. Importing each family of operators adds it to the table."""

from . import (  # noqa: F401
    control,
    indexing,
    linear,
    maths,
    movement,
    networks,
    quantized,
    recurrent,
    reductions,
    resize,
    sequences,
    signals,
)
from .call import OPERATORS
from .reader import read

__all__ = ["OPERATORS", "read"]
