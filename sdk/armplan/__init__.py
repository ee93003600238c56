"""Compiles neural networks to static NEON plans and deploys them to ARM Linux boards.

job = armplan.Job(armplan.Model("digits.tflite"), "zynq", armplan.Target(host="root@192.168.1.10"))
print(job.deploy().latency.median_ms)
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .api import *  # noqa: F403


def __getattr__(name: str) -> Any:
    """Loads the compiler on first use, which keeps `sdk --help` quick."""
    if name == "__all__" or (not name.startswith("_") and name in __dir__()):
        return getattr(import_module(".api", __name__), name)
    raise AttributeError(f"module 'armplan' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(import_module(".api", __name__).__all__)
