"""The check of a board's results.

A bundle holds no graph, so the check is prepared when compiling and stored beside the plan. expect.py makes the
expected outputs from the graphs and the inputs, with limits from rules.py, tolerance.py and rounding_noise.py, and
holds the passes to them (layers.py, for quantized graphs). judge.py compares a board's outputs with them, and
storage.py keeps them in check.npz.
"""

from .expect import Stages, prepare_check, require_same_results
from .judge import Check, Reference, Verdict
from .storage import FILE_NAME, check_files, read_check
from .tolerance import LIMITS, Agreement, Rule

__all__ = [
    "FILE_NAME", "LIMITS", "Agreement", "Check", "Reference", "Rule", "Stages", "Verdict", "check_files",
    "prepare_check", "read_check", "require_same_results",
]  # fmt: skip
