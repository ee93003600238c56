"""Imports PyTorch's `.pt2` programs. Importing an operator module adds its lowerings to the registry."""

from . import (  # noqa: F401
    activations,
    attention,
    complex_numbers,
    control,
    creation,
    elementwise,
    indexing,
    layers,
    linear,
    movement,
    normalization,
    quantized,
    recurrent,
    reductions,
    resize,
    scalars,
    views,
    vision,
    writes,
)
from .call import OPERATORS
from .reader import read

__all__ = ["OPERATORS", "read"]
