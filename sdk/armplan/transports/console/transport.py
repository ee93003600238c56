"""Scripts and files over the console, through the receiver."""

import gzip
import hashlib
import io
import itertools
import os
import tarfile
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from shlex import quote

from armplan_compiler.errors import BoardError

from ...listener import Listener
from ..base import COMMAND_SECONDS, Completed, Transport
from .bootstrap import RECEIVER, install_receiver
from .frames import BLOCK, CRC, IDLE_SECONDS, RUNNING, SPAN, Kind, Link, Message
from .line import Line
from .shell import ANSWER_SECONDS, COMMAND_TRIES, LOGIN_SECONDS, Shell

DEFAULT_USER = "root"
RUN_JOB = b'exec </dev/null >out 2>err; job=$(gunzip <job) && cd "${HOME:-/}" && eval "$job"'
PROGRESS_SECONDS = 10.0
SIGNALLED = 128
ELF = b"\x7fELF"


class SerialTransport(Transport):
    def __init__(self, address: str, baud: int, seconds: float, listener: Listener) -> None:
        """`address` is [user@]device."""
        user, _, self.name = address.rpartition("@")
        self._listener = listener
        self._jobs = itertools.count(1)
        self._receiving = self._lost = False
        self._keeps_uploads = True
        listener.step(f"Connecting to {self.name}")
        with ExitStack() as self._on_close:
            self._line = Line(self.name, baud)
            self._on_close.callback(self._line.close)
            self._link = Link(self._line)
            self._shell = Shell(self._line, user or DEFAULT_USER, listener)
            self._shell.find(min(seconds, LOGIN_SECONDS))
            self._on_close.callback(self._release_console)
            self._folder = install_receiver(self._shell, self.name)
            self._write("run", RUN_JOB)
            self._on_close = self._on_close.pop_all()

    def execute(self, script: str, seconds: float) -> Completed:
        self._write("job", gzip.compress(f"{script}\nexit $?".encode(errors="surrogateescape"), mtime=0))
        status = self._run(". ./run", seconds)
        output, errors = (self._read(file).decode(errors="replace") for file in ("out", "err"))
        signal, code = status & 0x7F, status >> 8
        return Completed(SIGNALLED + signal if signal else code, output, errors)

    def send(self, path: str, data: bytes) -> None:
        self._upload(f"write {path}", data, f">{quote(path)}")

    def send_all(self, folder: str, files: Mapping[str, bytes]) -> None:
        self._upload(f"unpack files in {folder}", _archive(files), f"| (cd {quote(folder)} && tar xf -)")

    def fetch(self, path: str) -> bytes:
        self.check_output(f"read {path}", f"cat {quote(path)} >{self._folder}/fetched")
        return self._read("fetched")

    def close(self) -> None:
        if not self._lost:
            with suppress(BoardError):
                self._remove_files()
        self._on_close.close()

    def _remove_files(self) -> None:
        """This goes through the receiver, since line noise could change what a typed `rm` removes."""
        files = f"p[0-9]* t run job out err fetched {RECEIVER} {'' if self._keeps_uploads else 'upload-*'}"
        self._run(f"exec 2>&-; rm -f {files}; rmdir {self._folder}", COMMAND_SECONDS)

    def _run(self, command: str, seconds: float) -> int:
        """Runs a command in the receiver's folder, and returns its wait status."""
        self._ask(Message(Kind.START, next(self._jobs), command.encode()))
        deadline = time.monotonic() + seconds
        while (status := self._ask(Message(Kind.STATUS)).number) == RUNNING:
            if time.monotonic() > deadline:
                self._ask(Message(Kind.START, next(self._jobs)))
                raise self.timeout_error(seconds)
        return status

    def _release_console(self) -> None:
        with suppress(BoardError):  # a lost line has its own message
            self._shell.interrupt()
            self._shell.leave()

    def _upload(self, purpose: str, data: bytes, destination: str) -> None:
        """The data goes through a file named after its hash, so that an interrupted upload can resume."""
        upload = f"upload-{hashlib.sha256(data).hexdigest()[:8]}"
        self._keeps_uploads = True
        self._write(upload, gzip.compress(data, mtime=0))
        self._keeps_uploads = False
        self.check_output(purpose, f'f={self._folder}/{upload}; gunzip <"$f" {destination} && rm "$f"')

    def _write(self, file: str, data: bytes) -> None:
        had = self._ask(Message(Kind.CREATE, len(data), file.encode())).number
        present = self._spans_of(data) if had == len(data) and len(data) > SPAN else set()
        if present:
            self._listener.notice(f"resuming: {min(len(present) * SPAN / len(data), 1):.0%} is already on the board")
        missing = [at for at in range(0, len(data), BLOCK) if at - at % SPAN not in present]
        writes = [Message(Kind.WRITE, at, data[at : at + BLOCK]) for at in missing]
        started = reported = time.monotonic()
        for done, _ in enumerate(self._exchange(writes), 1):
            if time.monotonic() - reported > PROGRESS_SECONDS:
                reported = time.monotonic()
                left = (reported - started) * (len(writes) - done) / done
                self._listener.step(f"Sending to {self.name}: {done / len(writes):.0%}, about {left:.0f} s to go")

    def _spans_of(self, data: bytes) -> set[int]:
        """The offsets at which the open file already agrees with the data."""
        return {
            asked.number
            for asked, answer in self._exchange([Message(Kind.CHECKSUM, at) for at in range(0, len(data), SPAN)])
            if answer.data == CRC.pack(zlib.crc32(data[asked.number : asked.number + SPAN]))
        }

    def _read(self, file: str) -> bytes:
        size = self._ask(Message(Kind.OPEN, 0, file.encode())).number
        blocks = dict(self._exchange([Message(Kind.READ, at) for at in range(0, size, BLOCK)]))
        return b"".join(blocks[asked].data for asked in sorted(blocks))

    def _ask(self, request: Message) -> Message:
        ((_, answer),) = self._exchange([request])
        return answer

    def _exchange(self, requests: Sequence[Message]) -> Iterator[tuple[Message, Message]]:
        if self._lost:
            raise self._line.lost()
        refusal = 0
        try:
            if time.monotonic() - self._link.last_answered > IDLE_SECONDS / 2:
                self._start_receiver()
            for request, answer in self._link.exchange(requests):
                if refusal := min(answer.number, 0):
                    break
                yield request, answer
        except BoardError:
            self._lost = True
            raise
        if refusal:
            self._keeps_uploads = False
            raise BoardError(f"cannot use {self._folder} on {self.name}: {os.strerror(-refusal)}. Make room there.")

    def _start_receiver(self) -> None:
        """This is also needed after a pause, such as a compile, in which an idle receiver may have exited."""
        for _ in range(COMMAND_TRIES):
            if self._receiving:
                self._shell.interrupt()
                self._shell.find(LOGIN_SECONDS)
            self._receiving = True
            self._shell.enter(f" (cd {self._folder} && exec ./{RECEIVER})")
            if self._link.wait_until_ready(ANSWER_SECONDS):
                return
        raise self._shell.garbled()


def _archive(files: Mapping[str, bytes]) -> bytes:
    """Dated 1970, so that it is the same each time, and never in the future of a board without a clock."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.USTAR_FORMAT) as archive:
        # The runner and the library share code, which gzip finds only if they are close together.
        for path, data in sorted(files.items(), key=lambda file: (file[1].startswith(ELF), len(file[1]))):
            member = tarfile.TarInfo(path)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()
