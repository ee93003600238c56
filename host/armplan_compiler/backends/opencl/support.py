"""Which boards can run an OpenCL plan at all."""

import re

from armplan_boards import Board

from ...errors import BoardError

_WITHOUT_COMPUTE = re.compile(r"mali[- ]?[234]\d0", re.IGNORECASE)
"""Mali's Utgard family cannot run compute kernels."""


def require_opencl(board: Board) -> None:
    if board.gpu and _WITHOUT_COMPUTE.match(board.gpu):
        raise BoardError(
            f"{board.name}'s {board.gpu} has no OpenCL: that GPU can only draw, whatever the driver. "
            "Use --backend cpu, which runs NEON kernels on all its cores."
        )
    if not board.gpu and board.core.architecture != "native":
        raise BoardError(
            f"{board.name} has no GPU that runs OpenCL. Use --backend cpu. If yours has an OpenCL driver, give "
            '--board a profile of your own with a line such as gpu = "Mali-G52".'
        )
