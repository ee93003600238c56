"""Turns the value of --board into a board profile."""

from dataclasses import replace

from armplan_boards import CORES, Board, BoardFileError, known_boards, load_board
from armplan_compiler.bundle.manifest import Bundle
from armplan_compiler.errors import UsageError

from ..transports.target import Target

AUTO = "auto"
UNPROBED = Board("board", "Stands in for --board auto until the board is reached", CORES["cortex-a9"], 1)


def board_to_reach(board: Board | str | None, target: Target) -> Board:
    if board != AUTO:
        return find_board(board)
    if target.emulate:
        raise UsageError("--board auto asks a real board what it is, so --emulate needs a name from `sdk boards`")
    if not target.is_remote:
        raise UsageError("--board auto asks a real board what it is, so give --host, --serial or --place")
    return UNPROBED


def find_board(board: Board | str | None) -> Board:
    if board is None:
        raise UsageError("name a board with --board: one of `sdk boards`, auto to ask it, or local for this machine")
    if board == AUTO:
        raise UsageError("--board auto needs a board to ask. `sdk probe --host ...` gives the name to use here.")
    try:
        if isinstance(board, str) and board in CORES:  # what `sdk probe` calls a board that has no profile
            return Board(board, f"Any board with {board} cores", CORES[board], 1)
        return board if isinstance(board, Board) else load_board(board)
    except BoardFileError as error:
        raise UsageError(str(error)) from None


def board_of(bundle: Bundle, requested: Board | str | None) -> Board:
    """A bundle serves any board with the core that it was built for."""
    if requested is None or requested == AUTO:
        own = Board(bundle.board, bundle.board, bundle.core, bundle.threads)
        return next(
            (replace(own, baud=known.baud, mhz=known.mhz) for known in known_boards() if known.name == own.name), own
        )
    board = find_board(requested)
    if board.core.name != bundle.core.name:
        raise UsageError(
            f"{bundle.folder} was compiled for {bundle.board} ({bundle.core.name}), not for {board.name} "
            f"({board.core.name}). Compile the model again for that board."
        )
    return board
