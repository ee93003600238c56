"""For compatibility only: the one place that keeps the names which released examples import from private modules."""

from .ir.graph import Array

__all__ = ["Array"]
