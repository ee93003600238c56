"""What the user typed reaches the pipeline's shell unchanged, through a unit and through an init script."""

import os
import re
import shutil
import subprocess

import pytest

from armplan.deploy.service_files import WATCHER, ServiceSpec, init_script, systemd_unit

ODD = "date +%s%% %h; echo \"$HOME\" ${X} $$ 'it'\\''s' `id` \\x41 @name é 猫 \udcff \t\x1b\r\n# [Service] ;\nls \\"
SPEC = ServiceSpec("my.model-1", f"/home/{ODD}/current", ODD, "pi", f"/home/{ODD}")


@pytest.mark.parametrize("write", [systemd_unit, init_script])
def test_the_text_survives_a_terminal_and_records_what_it_is_for(write):
    lines = write(SPEC).splitlines()
    assert all(line.isascii() and line.isprintable() for line in lines)
    assert SPEC in map(ServiceSpec.from_record, lines)


def test_the_shell_reads_the_same_bytes():
    variables = init_script(SPEC).partition("is_running()")[0]
    script = f'{variables} printf "%s\\0" "$current" "$pipeline" "$HOME" "$watcher"'
    found = subprocess.run(["sh", "-c", script], capture_output=True, check=True).stdout
    assert os.fsdecode(found).split("\0") == [SPEC.current, ODD, SPEC.home, WATCHER, ""]


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
def test_systemd_reads_the_same_bytes(home):
    unit = home / f"{SPEC.name}.service"
    unit.write_text(systemd_unit(SPEC))
    command = ["systemd-analyze", "verify", "--man=no", unit]
    done = subprocess.run(command, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
    dump = subprocess.run(command, capture_output=True, env=os.environ | {"SYSTEMD_LOG_LEVEL": "debug"}).stdout
    words = re.findall(rb'"((?:[^"\\]|\\.)*)"', re.search(rb"Command Line: /bin/sh -c (.*)", dump)[1])
    unescaped = [re.sub(rb"\\(.)", _without_shell_escape, word).decode("unicode_escape") for word in words]
    # It replaces variables only when it starts the command, and $$ then becomes $.
    expected = [text.replace("$", "$$") for text in (WATCHER, SPEC.current, ODD)]
    assert [os.fsdecode(word.encode("latin-1")) for word in unescaped] == expected


def _without_shell_escape(escape):
    return escape[1] if escape[1] in b"$`" else escape[0]
