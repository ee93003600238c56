"""Failures that users can act on. Each message gives the cause and the next step."""


class ArmplanError(Exception):
    exit_status = 1


class InternalError(Exception):
    """A bug in armplan. It is not an ArmplanError, so that no handler takes it for a fault of the user's files."""

    def __init__(self, activity: str, cause: BaseException) -> None:
        super().__init__(activity, cause)

    def __str__(self) -> str:
        activity, cause = self.args
        return (
            f"Internal error while {activity}: {type(cause).__name__}: {cause}\n"
            "This is a bug in armplan. Please report it, with this traceback and the model if you can share it."
        )


class UsageError(ArmplanError):
    """A wrong argument, setting or data file."""

    exit_status = 2


class ModelError(ArmplanError):
    """The model cannot be read or compiled."""

    exit_status = 3


class LimitError(ModelError):
    """The model as a whole is past a limit, so there is no use in importing more of it."""


class LengthError(ModelError):
    """Something needs a fixed size where the model has a length that varies."""


class BoardError(ArmplanError):
    """The board cannot be reached or used."""

    exit_status = 4


class CheckError(ArmplanError):
    """The results are not what they should be."""

    exit_status = 5
