import pytest

from armplan_compiler.ir import reference
from armplan_compiler.passes import simplify
from support.graphdef_rows import ROWS
from support.graphdefs import imported
from support.loop_layers import assert_matches
from support.plans import run_plan


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.op)
def test_operator_gives_the_expected_values(row, tmp_path):
    text, inputs, expected = row.written("result")
    outputs = reference.run(imported(tmp_path, text, outputs=list(expected)), inputs)
    for name, value in expected.items():
        assert_matches(outputs[name], value)


def test_every_operator_runs_in_a_plan(tmp_path):
    texts, inputs, expected = zip(*(row.written(f"{row.op}_{index}") for index, row in enumerate(ROWS)), strict=True)
    given, wanted = ({name: value for part in parts for name, value in part.items()} for parts in (inputs, expected))
    graph = simplify(imported(tmp_path, *texts, outputs=list(wanted)))
    outputs = run_plan(graph, "portable", {name: given[name] for name in graph.inputs})
    for name, value in wanted.items():
        assert_matches(outputs[name], value, name)
