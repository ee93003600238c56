"""Each PyTorch operator against what PyTorch gives for it."""

import numpy as np
import pytest

from armplan_compiler.importers import import_model
from armplan_compiler.importers.pytorch import OPERATORS
from armplan_compiler.ir import reference
from armplan_compiler.passes import simplify
from support.odd_operands import source_of
from support.pytorch_programs import saved, zipped
from support.pytorch_results import PROGRAMS, recorded


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """One for all the rows, since making a folder takes pytest longer than a row takes."""
    return tmp_path_factory.mktemp("rows")


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.steps[-1].target.removeprefix("torch.ops."))
def test_operator(program, folder):
    entries, expected = recorded(program)
    actual = reference.run(simplify(import_model([saved(entries, folder)])), program.inputs)
    assert list(actual) == list(expected)
    for name, array in expected.items():
        np.testing.assert_allclose(actual[name], array, rtol=1e-5, atol=2e-6, strict=True, err_msg=str(program))


def test_every_operator_has_a_row():
    """Those that share a function with a tested one, as the complex forms of views do, need none."""
    sources = [source_of("pytorch", [zipped(recorded(program)[0])]) for program in PROGRAMS]
    tested = {operation.kind for source in sources for operation in source.body.operations}
    functions = {OPERATORS.table[kind].run for kind in tested if kind.endswith("(complex)")}
    untested = {
        kind for kind, operator in OPERATORS.table.items() if kind not in tested and operator.run not in functions
    }
    assert untested == {"higher_order.cond"}, "test_pytorch_programs.py tests that one"
