from pathlib import Path

from armplan_compiler.importers.catalogue import catalogue


def test_the_operators_page_is_current():
    page = (Path(__file__).parents[3] / "docs" / "operators.md").read_text()
    assert page == catalogue() + "\n", "run: python -m armplan_compiler.importers.catalogue > docs/operators.md"
