"""Scripts written against the `sdk` command of release 0.1.0 keep working. Flags, choices and keys may be added."""

import json
import os
from importlib.metadata import entry_points
from pathlib import Path

import pytest

from support import public_json
from support.opencl_drivers import offering
from support.public_flags import describe_flags, entry_point

INTERFACE = Path(__file__).parent / "interface"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """An empty home and working folder. The build cache stays warm."""
    monkeypatch.setenv("XDG_CACHE_HOME", os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    monkeypatch.chdir(tmp_path)


def test_the_installed_command_is_the_one_that_is_checked():
    (script,) = entry_points(group="console_scripts", name="sdk")
    assert script.load() is entry_point()


def test_every_released_flag_is_read_as_it_was():
    current, released = describe_flags(), json.loads((INTERFACE / "flags.json").read_text())
    assert [flag for flag in released if flag not in current] == []
    for flag, described in released.items():
        now = dict(current[flag])
        if "choices" in now:
            now["choices"] = [choice for choice in described.get("choices", now["choices"]) if choice in now["choices"]]
        assert now == described, flag


def test_no_released_command_has_gained_a_required_flag():
    released = json.loads((INTERFACE / "flags.json").read_text())
    added = {flag: described for flag, described in describe_flags().items() if flag not in released}
    required = [flag for flag, described in added.items() if described.get("required")]
    assert [flag for flag in required if f"sdk {flag.split()[1]} --json" in released] == []


def assert_keys_are_kept(reports):
    released = json.loads((INTERFACE / "json_keys.json").read_text())
    missing = {command: public_json.missing_keys(released[command], report) for command, report in reports.items()}
    assert {command: keys for command, keys in missing.items() if keys} == {}


def test_local_commands_and_errors_print_the_released_keys():
    assert_keys_are_kept(public_json.local_reports())


def test_commands_over_ssh_print_the_released_keys():
    assert_keys_are_kept(public_json.ssh_reports())


def test_opencl_commands_print_the_released_keys(tmp_path, monkeypatch):
    for name, value in offering("oclgrind", tmp_path).items():
        monkeypatch.setenv(name, value)
    assert_keys_are_kept(public_json.opencl_reports())
