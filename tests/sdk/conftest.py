import functools

import pytest

from armplan_compiler.bundle.toolchain import cache_folder
from support.sdk_command import DIGITS, SEVEN, sdk
from support.stateful_models import CACHE, CACHE_FLAGS, save_model


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """An empty home and working folder, with no agent. The build cache stays warm."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache_folder().parent))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".ssh").mkdir()
    return tmp_path


@pytest.fixture(scope="session")
def bundle_for(tmp_path_factory):
    @functools.cache
    def build(board):
        folder = tmp_path_factory.mktemp("bundle") / "digits"
        sdk("compile", DIGITS, "--board", board, "--data", SEVEN, "-o", folder)
        return folder

    return build


@pytest.fixture(scope="session")
def model_with_cache(tmp_path_factory):
    """The file of a model whose state grows, and its bundle for this machine."""
    folder = tmp_path_factory.mktemp("cache")
    file = save_model(CACHE, folder / "cache.onnx")
    sdk("compile", file, *CACHE_FLAGS, "--board", "local", "-o", folder / "bundle")
    return file, folder / "bundle"
