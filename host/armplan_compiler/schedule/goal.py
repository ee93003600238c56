"""What a plan is optimized for."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Goal:
    threads: int = 4
    """How many threads usually run the plan, and share the last-level cache. It runs on any number."""

    size: bool = False
    """The smallest weights and arena come before speed."""
