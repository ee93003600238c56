"""Imports a Caffe2 model, which is two nets: the init net fills the weights, and the predict net computes."""

from . import arithmetic, arrays, layers, quantized, recurrent  # noqa: F401
from .call import OPERATORS
from .reader import read

__all__ = ["OPERATORS", "read"]
