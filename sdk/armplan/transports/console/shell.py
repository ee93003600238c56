"""Drives the console's shell: prompts, the login and typed commands, over a line that may garble any of them."""

import re
import secrets
import time
from collections.abc import Callable
from enum import Enum

from armplan_compiler.errors import BoardError

from ...listener import Listener
from .line import Line

ENTER, CTRL_C, ERASE_LINE, RESUME_OUTPUT = b"\r", b"\x03", b"\x15", b"\x11"
QUIET_SECONDS = 0.15
PROMPT_SECONDS = 1.0
ANSWER_SECONDS = 5.0
LOGIN_SECONDS = 15.0
PASSWORD_TRIES = 3
COMMAND_TRIES = 8

KERNEL_LINE = r"\[ *\d+\.\d+\][^\n]*\n"
TERMINAL_CODE = r"\x1b\[[0-9;?]*[A-Za-z]|\x1b\][^\a]*\a|[\r\a]"
NOISE = re.compile(f"{KERNEL_LINE}|{TERMINAL_CODE}")


class Prompt(Enum):
    """How the text on the screen ends. The first to match counts."""

    BOOTLOADER = r"(^|\n)(=>|(Zynq|ZynqMP|Versal|U-Boot|u-boot)[\w -]*>) "
    NEW_PASSWORD = r"(?i)(new|current|old|create)[^\n]* password: ?"
    PASSWORD = r"(?i)password: ?"
    LOGIN = r"(?<!Last )login: ?"
    UNFINISHED_COMMAND = r"(^|\n)> "
    SHELL = r"[#$%>\u276f] ?"


class Shell:
    def __init__(self, line: Line, user: str, listener: Listener) -> None:
        self._line = line
        self._user = user
        self._listener = listener
        self._received = bytearray()
        self._logged_in = False

    def find(self, seconds: float) -> None:
        """Takes the open shell, or logs in. A program that holds the console is never interrupted."""
        deadline = time.monotonic() + seconds
        received = b""
        while time.monotonic() < deadline:
            prompt = self._prompt_after(RESUME_OUTPUT + ERASE_LINE + ENTER, PROMPT_SECONDS)
            received += self._received
            if prompt is Prompt.LOGIN:
                prompt = self._log_in()
            if prompt is Prompt.SHELL:
                return
            if prompt is Prompt.UNFINISHED_COMMAND:
                self.interrupt()
            elif prompt is Prompt.NEW_PASSWORD:
                raise self._expired()
            elif prompt is Prompt.BOOTLOADER:
                raise BoardError(
                    f"the board on {self._line.name} is waiting in its bootloader. "
                    "Type `boot` there or reset it, wait for Linux to start, then retry."
                )
        raise BoardError(f"no prompt on {self._line.name} within {seconds:g} seconds: {self._diagnosis(received)}")

    def ask(self, command: str, is_right: Callable[[str], bool] = lambda answer: False) -> str:
        """The output of a command that is safe to repeat: the first that `is_right` accepts, or that comes twice."""
        answers = []
        for _ in range(COMMAND_TRIES):
            mark = secrets.token_hex(2)
            typed = f' echo {mark}"<$({command})>"'  # its echo has a quote after the mark, so cannot match
            self.enter(typed)
            found = self._wait_for(f"{mark}<([^>]*)>", ANSWER_SECONDS + self._line.seconds_for(2 * len(typed)))
            if found is None:
                self.interrupt()
                self.find(LOGIN_SECONDS)
            elif is_right(found[1]) or found[1] in answers:
                return found[1]
            else:
                answers.append(found[1])
        raise self.garbled()

    def enter(self, command: str) -> None:
        self._press(ERASE_LINE + command.encode() + ENTER)

    def interrupt(self) -> None:
        """Drops a garbled command, or ends the receiver."""
        self._prompt_after(RESUME_OUTPUT + 3 * CTRL_C, PROMPT_SECONDS)

    def leave(self) -> None:
        """A console that asked for a login asks again."""
        if self._logged_in:
            self._prompt_after(b" exit" + ENTER, PROMPT_SECONDS)

    def garbled(self) -> BoardError:
        return BoardError(
            f"the shell on {self._line.name} keeps garbling what is typed. Check the cable's ground wire and --baud, "
            "and that no other program reads the port."
        )

    def _log_in(self) -> Prompt | None:
        who = f"{self._user} on {self._line.name}"
        for _ in range(PASSWORD_TRIES):
            prompt = self._prompt_after(self._user.encode() + ENTER, LOGIN_SECONDS)
            if prompt is Prompt.PASSWORD:
                prompt = self._prompt_after(self._password(who).encode() + ENTER, LOGIN_SECONDS)
            if prompt is not Prompt.LOGIN:
                self._logged_in = True
                return prompt
        raise BoardError(f"the login of {who} was refused. Check the password, and the user in --serial USER@DEVICE.")

    def _password(self, who: str) -> str:
        password = self._listener.ask_secret(f"Password for {who}")
        if password is None:
            self._press(CTRL_C)
            raise BoardError(
                f"{who} needs a password. Run this in a terminal to type it, or log in on the console first. "
                "To be another user, give --serial USER@DEVICE."
            )
        return password

    def _expired(self) -> BoardError:
        self._press(CTRL_C)
        return BoardError(
            f"the password of {self._user} on {self._line.name} has expired. Log in with a terminal, such as "
            f"`python -m serial.tools.miniterm {self._line.name} {self._line.baud}`, choose a new one, then retry."
        )

    def _diagnosis(self, received: bytes) -> str:
        if not received:
            return "it is silent. Check the board's power, the cable, and that this is the console's port."
        if sum(byte == 0 or byte > 127 for byte in received) > len(received) / 4:
            return f"it is unreadable at {self._line.baud} baud. Set --baud: 1500000 for Rockchip, 115200 for most."
        return "the board is still starting, or a program holds the console. Wait, or stop that program."

    def _prompt_after(self, keys: bytes, seconds: float) -> Prompt | None:
        """A prompt counts once nothing follows it."""
        self._press(keys)
        deadline = time.monotonic() + seconds
        screen, changed = "", time.monotonic()
        while time.monotonic() < deadline:
            if (latest := self._read_screen()) != screen:
                screen, changed = latest, time.monotonic()
            elif time.monotonic() - changed > QUIET_SECONDS:
                for prompt in Prompt:
                    if re.search(rf"{prompt.value}\Z", screen):
                        return prompt
        return None

    def _wait_for(self, pattern: str, seconds: float) -> re.Match[str] | None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            if found := re.search(pattern, self._read_screen()):
                return found
        return None

    def _press(self, keys: bytes) -> None:
        self._received.clear()
        self._line.write(keys)

    def _read_screen(self) -> str:
        self._received += self._line.read()
        return NOISE.sub("", self._received.decode(errors="replace"))
