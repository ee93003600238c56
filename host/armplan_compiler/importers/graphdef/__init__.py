"""TensorFlow's frozen GraphDef, binary or text."""

from . import arithmetic, arrays, atrous, audio, control_flow, dropout, layers, quantization, recurrent, tensor_lists  # noqa: F401
from .call import OPERATORS
from .reader import read

__all__ = ["OPERATORS", "read"]
