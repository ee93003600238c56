"""The ways in which boards start programs at boot, and the shell commands that manage a service under each."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass

from .service_files import ServiceSpec, init_script, systemd_unit


@dataclass(frozen=True)
class InitSystem(ABC):
    is_in_use: str
    """A shell command that succeeds on a board that has it."""

    pattern: str
    """The path of a service's file, with {} for the service's name."""

    def file(self, name: str) -> str:
        return self.pattern.format(name)

    @abstractmethod
    def text(self, spec: ServiceSpec) -> str: ...

    @abstractmethod
    def start(self, name: str) -> str:
        """Starts it now and at each boot, in place of any earlier one, once its file is written."""

    @abstractmethod
    def remove(self, name: str) -> str: ...

    @abstractmethod
    def query(self, name: str) -> str:
        """Prints what `state_from` reads. It needs no root."""

    @abstractmethod
    def state_from(self, answer: str) -> tuple[str, int]:
        """running, restarting or stopped, and the number of restarts."""

    @abstractmethod
    def log(self, name: str) -> str: ...


class Systemd(InitSystem):
    def text(self, spec: ServiceSpec) -> str:
        return systemd_unit(spec)

    def start(self, name: str) -> str:
        return f"systemctl daemon-reload && systemctl enable {name}.service && systemctl restart {name}.service"

    def remove(self, name: str) -> str:
        return f"systemctl disable --now {name}.service && rm {self.file(name)} && systemctl daemon-reload"

    def query(self, name: str) -> str:
        return f"systemctl show -p ActiveState -p NRestarts {name}.service"

    def state_from(self, answer: str) -> tuple[str, int]:
        fields = dict(re.findall(r"^(\w+)=(.*)$", answer, re.MULTILINE))
        states = {"active": "running", "activating": "restarting", "deactivating": "restarting"}
        return states.get(fields.get("ActiveState", ""), "stopped"), int(fields.get("NRestarts") or 0)

    def log(self, name: str) -> str:
        return f"journalctl -u {name}.service"


class BusyBoxInit(InitSystem):
    """Its rcS runs every script in /etc/init.d whose name starts with S and a number."""

    def text(self, spec: ServiceSpec) -> str:
        return init_script(spec)

    def start(self, name: str) -> str:
        return f"chmod 755 {self.file(name)} && {self.file(name)} restart"

    def remove(self, name: str) -> str:
        return f"{self.file(name)} stop && rm -rf {self.file(name)} /var/run/{name}"

    def query(self, name: str) -> str:
        return f"sh {self.file(name)} status"

    def state_from(self, answer: str) -> tuple[str, int]:
        state, _, restarts = answer.strip().partition(" ")
        return state or "restarting", int(restarts or 0)  # The script's file of state is empty while it is rewritten.

    def log(self, name: str) -> str:
        return f"the system log (logread, or /var/log/messages), under {name}"


class RunLevels(BusyBoxInit):
    """Yocto and PetaLinux run the scripts that have links in /etc/rcN.d, with sysvinit or with BusyBox."""

    def start(self, name: str) -> str:
        link = f"case $d in *[2-5].d) order=S99;; *) order=K01;; esac; ln -sf ../init.d/{name} $d/${{order}}{name}"
        return f"for d in /etc/rc[0-6].d; do {link}; done && {super().start(name)}"

    def remove(self, name: str) -> str:
        return f"{super().remove(name)} /etc/rc[0-6].d/[SK][0-9][0-9]{name}"


SYSTEMD = Systemd("[ -d /run/systemd/system ]", "/etc/systemd/system/{}.service")
RUN_LEVELS = RunLevels("[ -d /etc/rc5.d ] && [ ! -d /run/openrc ]", "/etc/init.d/{}")
BUSYBOX = BusyBoxInit(r"awk '/init\.d\/S/ { found = 1 } END { exit !found }' /etc/init.d/rcS", "/etc/init.d/S99{}")
INIT_SYSTEMS: tuple[InitSystem, ...] = (SYSTEMD, RUN_LEVELS, BUSYBOX)
"""A board with systemd may keep the others' folders, so it comes first."""
