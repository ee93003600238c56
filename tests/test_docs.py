"""The manual's links lead somewhere, and the commands, flags, files and messages that it names exist."""

import re
import shlex
from pathlib import Path

import pytest

import armplan
import armplan_boards
import armplan_runtime
from armplan.cli import main
from armplan_boards import load_board
from armplan_compiler.backends.cpu import CpuBackend
from armplan_compiler.codegen.generate import generate_plan
from armplan_compiler.importers import import_model
from armplan_compiler.passes import simplify
from armplan_compiler.schedule.planner import make_schedule

ROOT = Path(__file__).parents[1]
README, DOCS, TESTS = ROOT / "README.md", ROOT / "docs", ROOT / "tests"
PAGES = [README, *sorted(DOCS.glob("*.md")), *sorted(ROOT.glob("examples/*/README.md"))]
PRODUCT = [path for top in ("sdk", "host", "device", "boards") for path in (ROOT / top).rglob("*")]
HEADER = ROOT / "device/armplan_runtime/native/runtime/armplan.h"
BLOCK = re.compile(r"^```.*?^```", re.DOTALL | re.MULTILINE)
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]*")
# pytest's, pip's, Optimum's and v4l2-ctl's
FLAGS_OF_OTHERS = {"--fenced", "--gcc", "--oclgrind", "--no-deps", "--task", "--stream-mmap", "--stream-to"}

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def text(page):
    return page.read_text(encoding="utf-8")


def prose(page):
    return BLOCK.sub("", text(page))


def spans(markdown):
    return re.findall(r"`([^`]+)`", markdown)


def links(page):
    return re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def excerpts(page, languages):
    found = re.findall(rf"^```(?:{languages})\n(.*?)^```", text(page), re.DOTALL | re.MULTILINE)
    assert found
    return found


def absent_from(whole, parts):
    """Indentation and line breaks do not count."""
    words = " ".join(whole.split())
    return [part for part in parts if " ".join(part.split()) not in words]


def flags_of(command):
    return {flag for option in command.params for flag in option.opts} | {"--help"}


def flags_of_programs(page):
    """Those of the runner, and of the programs that lie beside the page."""
    in_c = "".join(text(path) for path in PRODUCT if path.suffix == ".c")
    beside = "".join(map(text, page.parent.glob("*.py")))
    names = re.findall(r'\{"([a-z-]+)", \w+_argument', in_c) + re.findall(r'add_argument\("--([a-z-]+)', beside)
    return {f"--{name}" for name in names}


@each_page
def test_links_resolve(page):
    for name, anchor in links(page):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_the_readme_leads_to_every_page():
    assert set(PAGES) - {ROOT / name for name, _ in links(README)} == {README}


def test_the_readmes_figures_are_those_of_the_pages():
    figures = re.findall(r"\*\*([\d.,%]+)\*\*", text(README))
    pages = text(DOCS / "performance.md") + text(DOCS / "quantization.md")
    assert figures and not [figure for figure in figures if figure not in pages]


@each_page
def test_commands_and_flags_exist(page):
    every_flag = {flag for command in main.commands.values() for flag in flags_of(command)}
    assert set(FLAG.findall(text(page))) <= every_flag | flags_of_programs(page) | FLAGS_OF_OTHERS
    for line in spans(prose(page)) + "\n".join(BLOCK.findall(text(page))).replace("\\\n", "").splitlines():
        if line.startswith(("sdk ", "$ sdk ")):
            _, name, *words = shlex.split(line.removeprefix("$ "), comments=True)
            assert name in main.commands, line
            assert {word for word in words if word.startswith("-")} <= flags_of(main.commands[name]), line


def test_every_command_and_flag_is_described():
    described = set(FLAG.findall("\n".join(map(text, PAGES))))
    for name, command in main.commands.items():
        assert f"| `sdk {name}" in text(DOCS / "commands.md")
        options = [option.opts for option in command.params if option.param_type_name == "option"]
        assert not [flags for flags in options if "-o" not in flags and described.isdisjoint(flags)]


def test_the_python_names_exist():
    names = re.findall(r"\barmplan\.(?!toml|h\b)(\w+)", text(DOCS / "python.md"))
    assert names and not [name for name in names if not hasattr(armplan, name)]


def test_every_public_name_is_described():
    packages = [name for package in (armplan, armplan_boards, armplan_runtime) for name in package.__all__]
    methods = [name for kind in (armplan.Job, armplan.Device, armplan.RemoteModel) for name in vars(kind)]
    functions = re.findall(r"^AP_API .*?(\w+)\(", text(HEADER), re.MULTILINE)
    for page, names in ("python.md", packages + methods), ("c.md", functions):
        described = set(re.findall(r"\w+", " ".join(spans(prose(DOCS / page)))))
        assert names and not [name for name in names if name not in described and not name.startswith("_")]


def test_the_source_files_exist():
    sources = [
        path
        for path in [*PRODUCT, *TESTS.rglob("*"), *ROOT.glob("benchmarks/*")]
        if path.is_file() and path.suffix != ".pyc"
    ]
    paths = {path.as_posix() for path in sources} | {f"{folder}/" for path in sources for folder in path.parents}
    generated = {"plan.c", "plan.h"}
    for page in DOCS / "architecture.md", DOCS / "extending.md", DOCS / "testing.md":
        words = " ".join(spans(prose(page))).split()
        names = {word for word in words if re.fullmatch(r"[a-z_/]+(/|\.py|\.c|\.cl|\.h)", word)} - generated
        assert names and not [name for name in names if not any(path.endswith(f"/{name}") for path in paths)]


@each_page
def test_paths_from_the_root_exist(page):
    words = " ".join(spans(prose(page))).split()
    tops = ("sdk/", "host/", "device/", "boards/", "tests/", "benchmarks/", "examples/", "scripts/")
    assert not [word for word in words if word.startswith(tops) and not (ROOT / word).exists()]


def test_the_walkthrough_shows_what_the_compiler_makes():
    imported = import_model([ROOT / "examples/digits/digits.tflite"])
    simplified = simplify(imported)
    plan = generate_plan(make_schedule(simplified, CpuBackend(load_board("zynq").core)))
    made = "\n".join([*map(repr, imported.nodes), *map(repr, simplified.nodes), plan.sources["plan.c"]])
    assert not absent_from(made, excerpts(DOCS / "architecture.md", "text|c"))


def test_the_examples_of_extensions_are_the_products():
    sources = "\n".join(text(path) for path in PRODUCT if path.suffix == ".py")
    assert not absent_from(sources, excerpts(DOCS / "extending.md", "python|text"))


def test_the_quoted_messages_are_the_products():
    sources = "\n".join(text(path) for path in PRODUCT if path.suffix in (".py", ".c"))
    said = re.sub(r'"\n\s*f?"', "", sources)  # joins strings that go on in the next line
    first_cells = re.findall(r"^\| (`.*?) \|", text(DOCS / "troubleshooting.md"), re.MULTILINE)
    assert first_cells and not [words for words in spans(" ".join(first_cells)) if words not in said]
