import pytest

from support import gcc


def pytest_addoption(parser):
    parser.addoption("--gcc", action="store_true", help="build the plans of kernel tests with the Makefile and GCC")


@pytest.fixture(autouse=True)
def chosen_compiler(request, monkeypatch):
    if request.config.getoption("--gcc"):
        monkeypatch.setattr("support.plans.build_runner", gcc.build_runner)
