"""TensorFlow's frozen GraphDef, binary or text."""

from . import (  # noqa: F401
    arithmetic,
    arrays,
    atrous,
    audio,
    control_flow,
    detection,
    dropout,
    layers,
    loops,
    pool_indices,
    quantization,
    recurrent,
    tensor_lists,
)
from .call import OPERATORS
from .reader import read

__all__ = ["OPERATORS", "read"]
