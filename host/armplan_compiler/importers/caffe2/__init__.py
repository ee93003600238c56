"""Caffe2's pair of nets: init, which fills the weights, and predict."""

from . import arithmetic, arrays, layers  # noqa: F401
from .call import OPERATORS
from .reading import read

__all__ = ["OPERATORS", "read"]
