"""TFLite (LiteRT) flatbuffers. Importing an operator module adds its functions to the table."""

from . import arithmetic, control, detection, indexing, landmarks, layers, mediapipe, movement, recurrent, spectrum  # noqa: F401
from .call import OPERATORS
from .reader import read

__all__ = ["OPERATORS", "read"]
