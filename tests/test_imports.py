"""Imports run one way only, as docs/architecture.md says. Those inside functions or for types count too."""

import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

ROOT = Path(__file__).parents[1]
FOLDERS = [ROOT / name for name in ("boards", "device", "host", "sdk")]
COMPILER = "armplan_compiler"

PACKAGES = {
    "armplan_boards": set(),
    "armplan_runtime": set(),
    COMPILER: {"armplan_boards", "armplan_runtime"},
    "armplan": {"armplan_boards", "armplan_runtime", COMPILER},
}

BASE = {"errors", "limits", "native", "progress", "preprocessing", "graph", "ops", "build", "rewrite", "reference"}
BUILDING = {"sources", "makefile", "build_cache", "toolchain", "ports", "manifest", "replacing"}
STAGES = {
    **dict.fromkeys(BASE, BASE),
    "model_file": BASE,
    "importers": BASE | {"model_file"},
    "passes": BASE,
    "quantizer": BASE | {"passes"},
    "backend": BASE,
    "opencl": BASE | {"backend"},
    **dict.fromkeys(BUILDING | {"bundle"}, BASE | BUILDING | {"backend", "opencl"}),
}
"""What each part of the compiler may import, besides itself."""


def imports_under(*folders):
    """For each module, the modules there that it names."""
    paths = {
        ".".join(path.relative_to(folder).with_suffix("").parts).removesuffix(".__init__"): path
        for folder in folders
        for path in folder.glob("armplan*/**/*.py")
    }
    return {name: set(named_by(name, paths)) & paths.keys() - {name} for name in paths}


def named_by(module, paths):
    package = module if paths[module].stem == "__init__" else module.rpartition(".")[0]
    for node in ast.walk(ast.parse(paths[module].read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            yield from (inner if (inner := f"{source}.{alias.name}") in paths else source for alias in node.names)


def wrong_ways(imports, allowed, depth):
    """`depth` picks the part of a module's name that `allowed` is about."""

    def part(module):
        return module.split(".")[depth]

    return [
        f"{module} imports {source}"
        for module, sources in imports.items()
        for source in sorted(sources)
        if part(source) not in {part(module), *allowed.get(part(module), ())}
    ]


IMPORTS = imports_under(*FOLDERS)


def test_between_the_packages():
    assert {module.partition(".")[0] for module in IMPORTS} == PACKAGES.keys()
    assert wrong_ways(IMPORTS, PACKAGES, depth=0) == []


def test_between_the_compilers_stages():
    inside = {module for module in IMPORTS if module.startswith(f"{COMPILER}.")}
    assert wrong_ways({module: IMPORTS[module] & inside for module in inside}, STAGES, depth=1) == []


def test_no_modules_import_each_other():
    order = TopologicalSorter(IMPORTS).static_order()
    assert set(order) == IMPORTS.keys()


def test_every_spelling_of_an_import_is_seen(tmp_path):
    files = {
        "__init__": "from . import low\nimport numpy",
        "low": "def late():\n    from .deep.high import name",
        "deep/__init__": "import armplan.low",
        "deep/high": "from .. import low, name",
    }
    (tmp_path / "armplan/deep").mkdir(parents=True)
    for name, text in files.items():
        (tmp_path / f"armplan/{name}.py").write_text(text)
    imports = imports_under(tmp_path)
    assert imports == {
        "armplan": {"armplan.low"},
        "armplan.low": {"armplan.deep.high"},
        "armplan.deep": {"armplan.low"},
        "armplan.deep.high": {"armplan.low", "armplan"},
    }
    low_on_high = {"armplan.low": imports["armplan.low"], "armplan.deep": imports["armplan.deep"]}
    assert wrong_ways(low_on_high, {"deep": {"low"}}, depth=1) == ["armplan.low imports armplan.deep.high"]
