"""Python programs written against release 0.1.0 keep working. Additions pass, and all other changes fail.

The snapshots in interface/ were taken from that release, and are never taken again from later code.
"""

import json
import subprocess
import sys
import typing
from importlib import import_module
from pathlib import Path

import numpy as np
import numpy.typing
import pytest

from support.public_names import accepts_same_calls, describe_packages

RELEASED = json.loads((Path(__file__).parent / "interface/python.json").read_text())


def test_every_released_name_is_there_and_takes_the_same_calls():
    current = describe_packages()
    changes = []
    for name, released in RELEASED.items():
        now = current.get(name, "missing")
        is_called = isinstance(released, list) and isinstance(now, list)
        if not (accepts_same_calls(released, now) if is_called else released == now):
            changes.append(f"{name}: was {released}, is {now}")
    assert not changes, "\n".join(changes)


@pytest.mark.parametrize(
    ("current", "is_compatible"),
    [
        (["a", "b=1", "keyword c=2"], True),
        (["a", "b=1", "d=3", "keyword c=2"], True),
        (["a", "b=1", "keyword d=3", "keyword c=2"], True),
        (["a", "b=1", "keyword c=2", "keyword d"], False),
        (["a", "d=3", "b=1", "keyword c=2"], False),
        (["a", "b=2", "keyword c=2"], False),
        (["a", "keyword b=1", "keyword c=2"], False),
        (["z", "b=1", "keyword c=2"], False),
        (["a", "b=1"], False),
    ],
)
def test_only_optional_arguments_at_the_end_may_be_added(current, is_compatible):
    assert accepts_same_calls(["a", "b=1", "keyword c=2"], current) == is_compatible


def test_the_type_that_the_released_examples_import_is_still_there():
    assert typing.get_origin(import_module("armplan_compiler.graph").Array) in (np.ndarray, np.typing.NDArray)


@pytest.mark.parametrize(
    ("words", "expected"),
    [(["armplan", "--help"], "Usage: sdk"), (["armplan_compiler.importers.catalogue"], "Conv")],
)
def test_the_modules_that_the_released_docs_run_still_run(words, expected):
    assert expected in subprocess.run([sys.executable, "-m", *words], check=True, capture_output=True, text=True).stdout
