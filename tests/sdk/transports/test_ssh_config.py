"""The settings that armplan connects with are those that `ssh -G` prints."""

import shutil
import subprocess

import pytest

from armplan.transports.ssh.config import Trust, resolve
from armplan_compiler.errors import UsageError

pytestmark = pytest.mark.skipif(not shutil.which("ssh"), reason="openssh-client is not installed")

AWKWARD = {
    "a trailing comment": ("Host desk # mine\n HostName 10.0.0.1 # lab\n Port=2200", "desk", "port", "2200"),
    "an Include under another host": ("Host other\n Include more.conf\nHost *\n Port 23", "desk", "port", "23"),
    "an Include that applies": ("Include more.conf", "desk", "port", "99"),
    "the first proxy wins": ("ProxyCommand relay %r\nProxyJump gate", "me@desk", "proxycommand", "relay %r"),
    "a jump before a command": ("Host desk\n ProxyJump gate\n ProxyCommand relay", "desk", "proxyjump", "gate"),
    "Match user": ("Match user pi\n Port 24\nMatch all\n Port 25", "pi@desk", "port", "24"),
    "Match another user": ("Match user pi\n Port 24\nMatch all\n Port 25", "root@desk", "port", "25"),
    "a negated pattern": ("Host * !desk\n User nobody\nHost desk\n User me", "desk", "user", "me"),
    "a token in the name": ("HostName %h.lab", "desk:26", "hostname", "desk.lab"),
}


@pytest.mark.parametrize("case", AWKWARD)
def test_awkward_configs(home, case):
    text, address, keyword, value = AWKWARD[case]
    (home / ".ssh/config").write_text(f"{text}\n")
    (home / ".ssh/more.conf").write_text("Host desk\n Port 99\n")
    printed = subprocess.check_output(["ssh", "-GTF", home / ".ssh/config", f"ssh://{address}"], text=True)
    expected, found = dict(line.partition(" ")[::2] for line in printed.splitlines()), resolve(address, None, Trust())
    assert expected[keyword] == value
    assert (found.user, found.host, str(found.port)) == (expected["user"], expected["hostname"], expected["port"])
    assert (found.jump and found.jump.host) == expected.get("proxyjump")
    assert found.proxy_command == (expected.get("proxycommand", "").replace("%r", found.user) or None)


def test_files_with_tokens_and_spaces(home):
    (home / ".ssh/key of pi").touch()
    files = f'UserKnownHostsFile "{home}/lab hosts" ~/.ssh/known_hosts'
    (home / ".ssh/config").write_text(f'IdentityFile "~/.ssh/key of %r"\nIdentitiesOnly yes\n{files}\n')
    found = resolve("pi@desk", None, Trust())
    assert (found.key_files, found.identities_only) == ((home / ".ssh/key of pi",), True)
    assert found.known_hosts[:2] == (home / "lab hosts", home / ".ssh/known_hosts")


def test_a_config_that_openssh_refuses_is_named(home):
    (home / ".ssh/config").write_text("\ufeffHost desk\n")
    with pytest.raises(UsageError, match=r"line 1.*byte-order mark"):
        resolve("desk", None, Trust())


def test_without_openssh(home, monkeypatch):
    (home / ".ssh/config").write_text("\ufeffHost desk\r\n HostName 10.0.0.1\r\n User pi\r\n Port 27\r\n")
    monkeypatch.setenv("PATH", "")
    assert str(resolve("desk", None, Trust())) == "pi@10.0.0.1:27"
