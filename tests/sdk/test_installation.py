from contextlib import closing

import pytest

from armplan import BoardError, Listener
from armplan.installation import Installation
from armplan.transports.local import LocalTransport

ODD_NAME = "../it's $(my) model"


class NoisyTransport(LocalTransport):
    noisy = False

    def send(self, path, data):
        super().send(path, data.replace(b"new", b"n3w") if self.noisy else data)


@pytest.fixture
def transport():
    with closing(NoisyTransport()) as transport:
        yield transport


def install(transport, version):
    installation = Installation(transport, ODD_NAME, {"runner": b"", "deep/down/weights": version})
    with installation.staged(Listener()):
        installation.switch_in()
    return f"{installation.current}/deep/down/weights"


def versions(transport):
    return sorted(transport.chore("list", "cat armplan/*/[vw]*/deep/down/weights").split())


def test_only_the_last_two_versions_stay(transport):
    for version in b"one\n", b"two\n", b"three\n", b"three\n":
        assert transport.fetch(install(transport, version)) == version
    assert versions(transport) == ["three", "two"]


def test_a_damaged_upload_keeps_the_old_version(transport):
    path = install(transport, b"old\n")
    transport.noisy = True
    with pytest.raises(BoardError, match="arrived damaged"):
        install(transport, b"new\n")
    assert transport.fetch(path) == b"old\n" and versions(transport) == ["old"]


def test_a_damaged_deployment_is_sent_again(transport):
    transport.send(install(transport, b"good"), b"rotten")
    assert transport.fetch(install(transport, b"good")) == b"good"
