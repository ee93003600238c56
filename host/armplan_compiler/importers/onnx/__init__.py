"""ONNX models. Importing each family of operators adds it to the table."""

from . import control, indexing, linear, maths, movement, networks, quantized, recurrent, reductions, resize, signals
from .call import OPERATORS
from .reader import read

FAMILIES = (control, indexing, linear, maths, movement, networks, quantized, recurrent, reductions, resize, signals)

__all__ = ["OPERATORS", "read"]
