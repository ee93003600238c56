"""How long work tells its caller where it is."""

from collections.abc import Callable
from typing import TypeAlias

Progress: TypeAlias = Callable[[str], None]
"""Told of each long step as it starts."""


def silent(step: str) -> None:
    """The Progress of a caller that shows none."""
