"""Imports TFLite (LiteRT) flatbuffers. Importing an operator module adds its lowerings to the registry."""

from . import (  # noqa: F401
    arithmetic,
    control,
    detection,
    indexing,
    landmarks,
    layers,
    mediapipe,
    movement,
    recurrent,
    spectrum,
    svdf,
)
from .call import OPERATORS
from .reader import read

OPTIONS = ("signature", "carry_state")
"""The import options that `read` takes."""

__all__ = ["OPERATORS", "OPTIONS", "read"]
