"""How long work tells its caller where it is."""

from collections.abc import Callable
from typing import Protocol, TypeAlias

Progress: TypeAlias = Callable[[str], None]
"""Is called as each long step starts."""

Notify: TypeAlias = Callable[[str], None]
"""Is called with each choice that is made on the user's behalf."""


def silent(text: str) -> None:
    """The Progress or Notify of a caller that shows nothing."""


class Reporter(Protocol):
    """Whoever shows the user what the compiler does and decides."""

    def step(self, description: str) -> None: ...

    def notice(self, text: str) -> None: ...

    def warn(self, text: str) -> None: ...
