"""Board profiles: what to build for, and how to recognise the board."""

from .board import Board, BoardFileError, known_boards, load_board
from .cores import CORES, Core

__all__ = ["CORES", "Board", "BoardFileError", "Core", "known_boards", "load_board"]
