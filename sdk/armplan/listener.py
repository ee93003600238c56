"""Callbacks for progress, notices, warnings and prompts."""

import warnings


class Listener:
    """Shows nothing and answers nothing. Subclass it to follow progress or to answer SSH's questions."""

    def step(self, description: str) -> None:
        """A long step begins, and the one before it is over."""

    def notice(self, text: str) -> None:
        """A choice was made on the user's behalf."""

    def warn(self, text: str) -> None:
        """The results may be poor. This one is not silent by default."""
        warnings.warn(text, stacklevel=2)

    def confirm(self, question: str) -> bool:
        return False

    def ask_secret(self, prompt: str) -> str | None:
        return None


SILENT = Listener()
