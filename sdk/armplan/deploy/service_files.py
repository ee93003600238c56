"""The text of a service: a systemd unit or an init script. Both are printable ASCII, whatever the user typed."""

from __future__ import annotations

import json
import os
import re
from dataclasses import asdict, dataclass
from pathlib import Path
from shlex import quote
from string import Template

RECORD_PREFIX = "# armplan-service "

# The pipeline's programs are left running when this exits; systemd, or the init script, ends them and starts again.
WATCHER = (
    'BUNDLE=$(cd "$1" && pwd -P) || exit; export BUNDLE PATH="$BUNDLE:$PATH"; sh -c "$2" & '
    'while kill -0 $! 2> /dev/null; do [ "$BUNDLE" -ef "$1" ] || { echo "the version has changed" >&2; exit; }; '
    'sleep 1; done; wait $!; echo "the pipeline ended with status $?" >&2; exit 1'
)


@dataclass(frozen=True)
class ServiceSpec:
    """Each file records this in a comment, so one that was printed and installed by hand is recognised too."""

    model: str
    """The name of its folder, which is safe in any shell."""

    current: str
    pipeline: str
    user: str
    home: str

    @property
    def name(self) -> str:
        return f"armplan-{self.model}"

    @property
    def record(self) -> str:
        return RECORD_PREFIX + json.dumps(asdict(self))

    @staticmethod
    def from_record(line: str) -> ServiceSpec | None:
        try:
            return ServiceSpec(**json.loads(line.removeprefix(RECORD_PREFIX)))
        except (ValueError, TypeError):
            return None


class _ScriptTemplate(Template):
    delimiter = "@"


def systemd_unit(spec: ServiceSpec) -> str:
    arguments = " ".join(map(_systemd_word, (WATCHER, spec.name, spec.current, spec.pipeline)))
    return f"""\
{spec.record}
[Unit]
Description=armplan pipeline for {spec.model}
After=network.target
StartLimitIntervalSec=0

[Service]
User={spec.user.replace("%", "%%")}
WorkingDirectory=~
ExecStart=/bin/sh -c {arguments}
SyslogIdentifier={spec.name}
IgnoreSIGPIPE=no
Restart=always
RestartSec=1
TimeoutStopSec=10

[Install]
WantedBy=multi-user.target
"""


def init_script(spec: ServiceSpec) -> str:
    template = _ScriptTemplate(Path(__file__).with_name("service_script.sh").read_text(encoding="ascii"))
    words = {key: _shell_word(text) for key, text in (asdict(spec) | {"watcher": WATCHER}).items()}
    return template.substitute(words, name=spec.name, record=spec.record)


def _systemd_word(text: str) -> str:
    """Even within quotes, systemd reads C's escapes, % as a specifier, and $ as a variable."""
    escapes = {"\\": "\\\\", '"': '\\"', "%": "%%", "$": "$$"}
    chars = os.fsencode(text).decode("latin-1")
    return (
        '"' + "".join(escapes.get(char, char if " " <= char <= "~" else f"\\x{ord(char):02x}") for char in chars) + '"'
    )


def _shell_word(text: str) -> str:
    def through_printf(unprintable: re.Match[str]) -> str:
        octal = "".join(f"\\{byte:03o}" for byte in os.fsencode(unprintable[0]))
        return f"""'"$(printf '{octal}')"'"""

    return re.sub(r"[^ -~\n]+", through_printf, quote(text))
