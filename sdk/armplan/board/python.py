"""How to call a deployed model from the board's Python, or what that Python lacks."""

from collections.abc import Sequence
from dataclasses import dataclass

from armplan_compiler.ir.length_rules import LengthRules
from armplan_compiler.ir.signature import Tensor
from armplan_runtime.requirements import OLDEST_PYTHON, how_to_install

from .probe import System

OTHER_WAYS = "The runner needs no Python."


@dataclass(frozen=True)
class PythonUse:
    interpreter: str | None
    program: str
    """Runs the model once, on zeros of the least lengths."""

    obstacle: str | None
    """What stops that program on this board, and the remedy."""


def python_use(system: System, folder: str, inputs: Sequence[Tensor], rules: LengthRules | None = None) -> PythonUse:
    """`folder` is absolute. Python's own quoting keeps any name intact."""
    rules = rules or LengthRules()
    shapes = rules.shapes_at(rules.next_run(rules.first_state, 0, 0) or rules.longest())
    arrays = ", ".join(f"{x.name!a}: np.zeros({shapes.get(x.name, x.shape)}, {x.dtype.name!a})" for x in inputs)
    lines = [
        "import sys",
        f"sys.path.insert(0, {folder!a})",
        "import numpy as np",
        "from armplan_runtime import Model",
        f"model = Model({folder!a})",
        f"outputs = model.run({{{arrays}}})",
    ]
    return PythonUse(system.python.path if system.python else None, "\n".join(lines), _unmet_requirement(system))


def _unmet_requirement(system: System) -> str | None:
    python = system.python
    if python is None:
        return f"the board has no Python 3. To get it, install python3-numpy and python3-cffi there. {OTHER_WAYS}"
    if system.soft_float:
        return f"libplan.so is hard-float, so this soft-float Python cannot load it. {OTHER_WAYS}"
    if system.libc == "musl":
        return "libplan.so is for glibc. Run `make libplan.so CC=YOUR_MUSL_GCC` in a bundle, then deploy that bundle."
    if tuple(map(int, python.version.split(".")[:2])) < OLDEST_PYTHON:
        needed = ".".join(map(str, OLDEST_PYTHON))
        return f"the board has Python {python.version}, and armplan_runtime needs {needed} or later. {OTHER_WAYS}"
    if missing := [name for name, found in (("NumPy", python.numpy), ("cffi", python.cffi)) if not found]:
        return f"{python.path} lacks {' and '.join(missing)}. {how_to_install()}"
    return None
