from pathlib import Path

import pytest

from armplan_compiler.bundle.toolchain import cache_folder


@pytest.fixture(scope="session")
def version_1():
    """Files as users hold them. A later format adds a folder beside this one, which never changes."""
    return Path(__file__).with_name("version_1")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """An empty home and working folder, with no agent. The build cache stays warm."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache_folder().parent))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".ssh").mkdir()
    return tmp_path
