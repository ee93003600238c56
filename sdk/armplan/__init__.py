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
    api = None if name.startswith("_") else import_module(".api", __name__)
    if api is None or name not in api.__all__:
        raise AttributeError(f"module 'armplan' has no attribute {name!r}")
    return getattr(api, name)
