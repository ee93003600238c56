"""What pip installs, and what the command loads before it has work to do."""

import ast
import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import entry_points, packages_distributions
from pathlib import Path

import pytest

from armplan.cli import main
from support.folders import contents
from support.sdk_command import EXAMPLE, sdk

CHECKOUT = Path(__file__).parents[2]
SOURCE_ROOTS = ("sdk", "host", "device", "boards")
USERS_ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
"""Taken before the tests hide the home folder, where pip's settings may be."""

MODULES_LOADED_BY_HELP = """
import sys
at_start = set(sys.modules)
from armplan.cli import main
for words in [], *([name] for name in main.commands):
    assert main([*words, "--help"], standalone_mode=False) == 0
print(*set(sys.modules) - at_start, file=sys.stderr)
"""

needs_git = pytest.mark.skipif(not (shutil.which("git") and (CHECKOUT / ".git").exists()), reason="needs a git clone")


def run(*words, **options):
    done = subprocess.run(words, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done


def test_help_loads_only_click_and_the_flags():
    loaded = run(sys.executable, "-c", MODULES_LOADED_BY_HELP).stderr.split()
    beyond_python = {name for name in loaded if name.partition(".")[0] not in {*sys.stdlib_module_names, "click"}}
    assert beyond_python == {
        "armplan",
        "armplan.cli",
        "armplan.cli.commands",
        "armplan.option_types",
        "armplan.options",
        "armplan.text",
        "armplan_compiler",
        "armplan_compiler.errors",
    }


def test_the_module_is_the_same_command():
    (script,) = entry_points(group="console_scripts", name="sdk")
    assert script.load() is main
    assert run(sys.executable, "-m", "armplan", "--help").stdout.startswith("Usage: sdk [OPTIONS] COMMAND")
    assert run(sys.executable, "-m", "armplan", "boards").stdout == sdk("boards").stdout


def imported_packages(file):
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def test_every_package_that_the_source_imports_is_a_declared_dependency():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    requirements = [*project["dependencies"], *project["optional-dependencies"]["labgrid"]]
    declared = {re.match(r"[\w.-]+", requirement)[0].lower() for requirement in requirements}
    provided = {package for package, names in packages_distributions().items() if declared & {*map(str.lower, names)}}
    files = [file for root in SOURCE_ROOTS for file in (CHECKOUT / root).rglob("*.py")]
    imported = {package for file in files for package in imported_packages(file) if not package.startswith("armplan")}
    assert "numpy" in imported
    assert imported - sys.stdlib_module_names - provided == set()


def tracked(*paths):
    names = run("git", "ls-files", "-z", *paths, cwd=CHECKOUT).stdout.split("\0")
    return [name for name in names if (CHECKOUT / name).is_file()]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from a copy, since setuptools would pack whatever an earlier build left in the checkout."""
    pytest.importorskip("setuptools", "70.1")
    copy = tmp_path_factory.mktemp("source")
    for name in tracked("pyproject.toml", "README.md", *SOURCE_ROOTS):
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(CHECKOUT / name, copy / name)
    run(sys.executable, "-c", "from setuptools.build_meta import build_wheel; build_wheel('dist')", cwd=copy)
    return next(copy.glob("dist/*.whl"))


@needs_git
def test_the_wheel_holds_every_source_file_and_nothing_else(wheel):
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert packed == {name.partition("/")[2] for name in tracked(*SOURCE_ROOTS)}
    assert all(name.startswith("armplan") for name in packed)


@needs_git
@pytest.mark.slow
@pytest.mark.parametrize(("origin", "board"), [("wheel", "zynq"), ("git", "local")])
def test_the_example_deploys_from_a_clean_read_only_installation(origin, board, wheel, home):
    venv, example = home / "my venv", shutil.copytree(EXAMPLE, home / "digits")
    run(sys.executable, "-m", "venv", venv)
    requirement = wheel if origin == "wheel" else f"git+{CHECKOUT.as_uri()}"
    run(venv / "bin/python", "-m", "pip", "install", "--no-compile", requirement, env=USERS_ENVIRONMENT)
    run("chmod", "-R", "a-w", venv)
    without_privileges = ["unshare", "--user"] if os.geteuid() == 0 else []

    def installed(*words):
        clean = {"HOME": str(home), "PATH": os.defpath}
        return run(*without_privileges, venv / "bin/sdk", *words, "--board", board, cwd=example, env=clean).stdout

    assert "probabilities  identical" in installed("deploy")
    installed("profile", "--runs", "1", "--html", "page.html")
    assert "conv2" in (example / "page.html").read_text()

    # Another path to the compiler, whose C library is built anew, changes no byte of the bundle.
    installed("compile", "-o", home / "theirs")
    run(sys.executable, "-m", "armplan", "compile", "--board", board, "-o", home / "ours", cwd=EXAMPLE)
    assert contents(home / "theirs") == contents(home / "ours")
