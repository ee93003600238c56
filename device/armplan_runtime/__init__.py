"""Calls a compiled bundle from Python. Needs only NumPy and cffi."""

from .manifest import BundleError
from .requirements import MODULES, how_to_install

try:
    from .meaning import Meaning, Prediction
    from .model import Model
    from .tensors import InputError, StateFullError, Tensor
except ModuleNotFoundError as error:
    if error.name not in MODULES:
        raise
    raise ModuleNotFoundError(f"armplan_runtime needs {error.name}. {how_to_install()}", name=error.name) from None

__all__ = ["BundleError", "InputError", "Meaning", "Model", "Prediction", "StateFullError", "Tensor"]
