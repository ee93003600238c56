"""Which board a command means."""

from armplan_boards import Board, BoardFileError, load_board
from armplan_compiler.bundle import Bundle
from armplan_compiler.errors import UsageError


def find_board(board: Board | str | None) -> Board:
    if board is None:
        raise UsageError("name a board with --board: one of `sdk boards`, or local for this machine")
    try:
        return board if isinstance(board, Board) else load_board(board)
    except BoardFileError as error:
        raise UsageError(str(error)) from None


def board_of(bundle: Bundle, requested: Board | str | None) -> Board:
    """A bundle serves any board with the core that it was built for."""
    if requested is None:
        return Board(bundle.board, bundle.board, bundle.core, bundle.threads)
    board = find_board(requested)
    if board.core.name != bundle.core.name:
        raise UsageError(
            f"{bundle.folder} was compiled for {bundle.board} ({bundle.core.name}), not for {board.name} "
            f"({board.core.name}). Compile the model again for that board."
        )
    return board
