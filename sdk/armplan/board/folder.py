"""Finds a folder on the board that is writable and lets programs run."""

from dataclasses import dataclass
from shlex import quote

from armplan_compiler.errors import BoardError

from ..listener import Listener
from ..transports.base import Transport

HOME = "armplan"
SHARED_PARENTS = ("/var/lib", "/data", "/var/tmp", "/tmp", "/dev/shm")
IN_MEMORY = ("tmpfs", "ramfs", "rootfs")
NOEXEC, UNWRITABLE = "is mounted noexec", "is not writable"

# The test program is empty, so a full disk is not mistaken for a read-only one, which would move deployments away.
EXAMINE = f"""found=
examine() {{
  usable=fresh; for sums in "$1"/*/current/.sums; do [ ! -e "$sums" ] || usable=used; done
  [ "$found$usable" != yesfresh ] || return 0
  place=$1; [ -e "$1" ] || place=$2
  test_program=$place/.armplan-$$
  if [ "$3" ] && [ -e "$1" ] && {{ [ -L "$1" ] || [ ! -O "$1" ]; }}; then state="belongs to another user"
  elif ! (: > "$test_program"); then state="{UNWRITABLE}"
  elif chmod +x "$test_program" && "$test_program"; then state=$usable found=yes
  else state="{NOEXEC}"; fi
  rm -f "$test_program"; printf '%s\\t%s\\t%s\\n' "$state" "$1" "$place"
}} 2> /dev/null
"""


@dataclass(frozen=True)
class Storage:
    folder: str = HOME
    """Absolute, or relative to the home folder. It need not exist yet."""

    free_bytes: int | None = None
    volatile: bool = False
    """It is in RAM, and is emptied at each boot."""

    passed_over: tuple[str, ...] = ()
    """Each preferred folder that was skipped, with the reason."""

    def announce(self, listener: Listener) -> None:
        if self.passed_over:
            listener.notice(f"using {display_path(self.folder)}, since {self.passed_over[0]}")


def find_storage(transport: Transport, chosen: str | None = None) -> Storage:
    """The usable folder that already holds deployments, or else the first usable one."""
    rows = _examine_usual(transport) if chosen is None else [_examine_chosen(transport, _as_operand(chosen))]
    problems: list[str] = []
    best = "used" if any(state == "used" for state, _, _ in rows) else "fresh"
    for state, folder, place in rows:
        if state == best:
            return Storage(folder, *free_space(transport, place), tuple(problems))
        if state != "fresh":
            problems.append(f"{display_path(folder)} {state}")
    raise BoardError(
        f"{transport.name} has no folder to run programs from: {'; '.join(problems)}.\n"
        "Give --folder one that is writable and not mounted noexec."
    )


def _examine_usual(transport: Transport) -> list[list[str]]:
    """For each folder: its state, its path, and the place that was tried, which is its parent until it exists."""
    shared = f'for up in {" ".join(SHARED_PARENTS)}; do [ ! -d $up ] || examine "$up/{HOME}-$(id -u)" $up shared; done'
    listing = transport.check_output("look for a folder", f"{EXAMINE}examine {HOME} .; {shared}")
    return [line.split("\t") for line in listing.splitlines()]


def _examine_chosen(transport: Transport, folder: str) -> list[str]:
    """The path is not read back, since it may hold tabs, newlines and bytes that are not text."""
    script = f"{EXAMINE}mkdir -p {quote(folder)} 2> /dev/null; examine {quote(folder)} {quote(folder)}"
    return [transport.check_output("look for a folder", script).partition("\t")[0], folder, folder]


def free_space(transport: Transport, folder: str) -> tuple[int | None, bool]:
    """The free bytes, which df cannot tell for an initramfs, and whether the folder is in RAM."""
    script = f"""
        set -- $(df -kP {quote(folder)} 2> /dev/null | awk 'NR == 2 {{ print $4, $6 }}')
        echo "$1"; awk -v place="${{2:-/}}" '$2 == place {{ kind = $3 }} END {{ print kind }}' /proc/mounts; echo
    """
    free, kind, *_ = transport.check_output("measure the free space", script).splitlines()
    return int(free) * 1024 if free.isdecimal() else None, kind in IN_MEMORY


def display_path(folder: str) -> str:
    return folder if folder.startswith("/") else f"~/{folder.removeprefix('./')}"


def _as_operand(folder: str) -> str:
    """Spells the path so that a shell neither takes it for an option nor looks it up in the PATH."""
    return folder.rstrip("/") or "/." if folder.startswith("/") else f"./{folder.removeprefix('~').strip('/')}"
