"""Calls a compiled bundle from Python. Needs only NumPy and cffi."""

from .manifest import BundleError
from .model import InputError, Model, Tensor

__all__ = ["BundleError", "InputError", "Model", "Tensor"]
