import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from armplan import BoardError, Listener
from armplan.board.folder import HOME
from armplan.board.root import Root
from armplan.deploy.upload import Installation
from armplan.deploy.versions import remove, rollback, status
from armplan.transports.local import LocalTransport

ODD_NAME = "../it's $(my) model"


class NoisyTransport(LocalTransport):
    noisy = False
    fatal_step = None
    """The switch's shell is killed before this one of its changes to the disk."""

    def execute(self, script, seconds):
        if self.fatal_step and "sync" in script:
            count = f"steps=$((steps + 1)); [ $steps != {self.fatal_step} ] || kill -KILL $$"
            tools = (f'{tool}() {{ {count}; command {tool} "$@"; }}\n' for tool in ("ln", "mv", "rm", "sync"))
            script = "".join(["steps=0\n", *tools, script])
        return super().execute(script, seconds)

    def send(self, path, data):
        super().send(path, data.replace(b"new", b"n3w") if self.noisy else data)


@pytest.fixture
def transport():
    with closing(NoisyTransport()) as transport:
        yield transport


def install(transport, version):
    installation = Installation(transport, ODD_NAME, {"runner": b"", "deep/down/weights": version})
    with installation.staged(Listener()):
        installation.activate()
    return f"{installation.current}/deep/down/weights"


def versions(transport):
    return sorted(transport.check_output("list", "cat armplan/*/[vw]*/deep/down/weights").split())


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
    transport.check_output("lose the list", "rm armplan/*/current/.sums")
    install(transport, b"good")
    assert not status(transport, HOME, ODD_NAME).models[0].current.damaged


def deployed(transport):
    """What the two links lead to, once both are verified."""
    (model,) = status(transport, HOME, ODD_NAME).models
    assert not model.current.damaged and not model.previous.damaged
    return [transport.fetch(f"{model.folder}/{link}/deep/down/weights") for link in (".", ".previous")]


def test_a_switch_that_is_killed_at_each_step(transport):
    outcomes = []
    for step in itertools.count(1):
        transport.fatal_step = None
        for version in b"older\n", b"old\n":
            install(transport, version)
        assert versions(transport) == ["old", "older"]
        transport.fatal_step = step
        try:
            install(transport, b"new\n")
            break
        except BoardError:
            outcomes.append(deployed(transport))
    before, after = [b"old\n", b"older\n"], [b"new\n", b"old\n"]
    assert before in outcomes and after in outcomes and all(outcome in (before, after) for outcome in outcomes)


def test_deployments_and_rollbacks_at_once(transport):
    contents = [b"%d\n" % number for number in range(6)]
    for version in contents[:2]:
        install(transport, version)

    def change(version):
        try:
            return install(transport, version) if version else rollback(transport, HOME, None)
        except BoardError:
            assert not version  # the version to go back to may be deleted meanwhile

    for _ in range(3):
        with ThreadPoolExecutor() as pool:
            list(pool.map(change, [*contents, None, None]))
        (model,) = status(transport, HOME, None).models
        assert not model.current.damaged and transport.fetch(f"{model.folder}/deep/down/weights") in contents
    for version in b"a\n", b"b\n":
        install(transport, version)
    assert versions(transport) == ["a", "b"]


def test_a_command_in_progress_survives_deployments(transport):
    bench = Installation(transport, ODD_NAME, {"weights": b"mine"})
    with bench.staged(Listener()):
        for version in b"one", b"two", b"three":
            install(transport, version)
        assert transport.fetch(f"{bench.folder}/weights") == b"mine"


def test_a_damaged_version_is_reported_and_not_rolled_back_to(transport):
    path = install(transport, b"old")
    with pytest.raises(BoardError, match="only one version"):
        rollback(transport, HOME, None)
    install(transport, b"new")
    transport.send(path.replace("current", "previous"), b"rotten")
    found = status(transport, HOME, None)
    assert found.models[0].previous.damaged == ("deep/down/weights",)
    assert found.exit_status == 4 and "there is no rollback" in found.remedies[0]
    with pytest.raises(BoardError, match="current one stays"):
        rollback(transport, HOME, None)
    assert transport.fetch(path) == b"new"


DAMAGE = {
    "deep/down/weights": "echo rotten > current/deep/down/weights",
    ".sums": "rm current/.sums",
    ".sums cut short": "dd if=/dev/null of=current/.sums bs=100 seek=1",
    "the whole folder": "rm -r $(cd current; pwd -P)",
}


def damage_the_second_version(transport, damage):
    for version in b"a\n", b"b\n":
        install(transport, version)
    transport.check_output("do damage", f"cd armplan/*; {DAMAGE[damage]}")


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_version_does_not_displace_the_rollback(transport, damage):
    damage_the_second_version(transport, damage)
    install(transport, b"b\n")
    assert deployed(transport) == [b"b\n", b"a\n"] and versions(transport) == ["a", "b"]


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_a_failing_status_with_a_remedy(transport, damage):
    damage_the_second_version(transport, damage)
    found = status(transport, HOME, None)
    assert [model.current.damaged for model in found.models] == [(damage.removesuffix(" cut short"),)]
    assert found.exit_status == 4 and "Deploy it again" in found.remedies[0]
    if damage != "the whole folder":
        assert "sdk rollback" in found.remedies[0] and rollback(transport, HOME, None).exit_status == 0
        assert deployed(transport)[0] == b"a\n"


def test_remove_takes_one_model_and_spares_the_users_files(transport):
    for name in "模型", "网络":
        installation = Installation(transport, name, {"weights": b""})
        with installation.staged(Listener()):
            installation.activate()
    notes = installation.current.replace("current", "notes")
    transport.send(notes, b"mine")
    with pytest.raises(BoardError, match="several models"):
        rollback(transport, HOME, None)
    root = Root(transport, Listener(), False)
    remove(transport, HOME, "网络", root)
    assert len(status(transport, HOME, None).models) == 1 and transport.fetch(notes) == b"mine"
    with pytest.raises(BoardError, match="is not deployed"):
        remove(transport, HOME, "..", root)
