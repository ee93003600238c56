"""Imports TFLite (LiteRT) flatbuffers. Importing an operator module adds its lowerings to the registry."""

from . import arithmetic, control, detection, indexing, landmarks, layers, mediapipe, movement, recurrent, spectrum  # noqa: F401
from .call import OPERATORS
from .reader import read

__all__ = ["OPERATORS", "read"]
