"""Requests to the receiver, repeated until they are answered. The protocol is at the top of receiver.c."""

import itertools
import re
import struct
import time
import zlib
from collections import deque
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

from .line import Line

BLOCK = 512
SPAN = 16 * BLOCK
RUNNING = 1 << 16
IDLE_SECONDS = 20.0

WINDOW = 6
"""The most requests in flight at once: enough to keep the line busy, and less than a terminal's 4 KB of input."""

PING_SECONDS = 0.4
TIMEOUT_SECONDS = 15.0

HEADER = struct.Struct("<HHi")
CRC = struct.Struct("<I")
DELIMITER, ESCAPE, FLIP = b"#", b"}", 0x40
# Flow control and every key that submits a line are escaped too, so a shell that gets a frame runs nothing.
RESERVED = re.compile(rb"[#}\x11\x13\n\r\x03\x04\x0f\x18\x1b]")
ESCAPED = re.compile(rb"}(.)", re.DOTALL)


class Kind(IntEnum):
    PING, CREATE, OPEN, WRITE, READ, CHECKSUM, START, STATUS, ANSWER = range(9)


class Message(NamedTuple):
    kind: int
    number: int = 0
    data: bytes = b""


def encode(message: Message, identifier: int) -> bytes:
    body = HEADER.pack(message.kind, identifier, message.number) + message.data
    body += CRC.pack(zlib.crc32(body))
    return DELIMITER + RESERVED.sub(lambda byte: ESCAPE + bytes([byte[0][0] ^ FLIP]), body) + DELIMITER


def decode(frame: bytes) -> tuple[Message, int] | None:
    """The message and identifier between two delimiters, or None for noise."""
    plain = ESCAPED.sub(lambda pair: bytes([pair[1][0] ^ FLIP]), frame)
    body, crc = plain[: -CRC.size], plain[-CRC.size :]
    if len(body) < HEADER.size or crc != CRC.pack(zlib.crc32(body)):
        return None
    kind, identifier, number = HEADER.unpack_from(body)
    return Message(kind, number, body[HEADER.size :]), identifier


class Link:
    def __init__(self, line: Line) -> None:
        self._line = line
        self._identifiers = itertools.cycle(range(1 << 16))
        self._unfinished = b""
        self.last_answered = 0.0

    def wait_until_ready(self, seconds: float) -> bool:
        """Returns whether the receiver announced itself in time."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            if list(self._answers()):
                return True
        return False

    def exchange(self, requests: Sequence[Message]) -> Iterator[tuple[Message, Message]]:
        """Each request with its answer, in any order.

        The line keeps order, so an answer shows that all unanswered requests before it were lost. After a silence, a
        ping prompts such an answer. So a slow line never gets a request twice.
        """
        waiting = deque(requests)
        in_flight: dict[int, Message | None] = {}
        progressed = pinged = time.monotonic()
        while waiting or any(in_flight.values()):
            while waiting and len(in_flight) < WINDOW:
                request = waiting.popleft()
                in_flight[self._send(request)] = request
            for answer, identifier in self._answers():
                if identifier not in in_flight:
                    continue
                for earlier in list(itertools.takewhile(identifier.__ne__, in_flight)):
                    if lost := in_flight.pop(earlier):
                        waiting.appendleft(lost)
                if answered := in_flight.pop(identifier):
                    yield answered, answer
                    progressed = pinged = time.monotonic()
            if time.monotonic() - progressed > TIMEOUT_SECONDS:
                raise self._line.lost()
            if time.monotonic() - pinged > PING_SECONDS + self._line.seconds_for(2 * BLOCK):
                in_flight[self._send(Message(Kind.PING))] = None
                pinged = time.monotonic()

    def _send(self, request: Message) -> int:
        identifier = next(self._identifiers)
        self._line.write(encode(request, identifier))
        return identifier

    def _answers(self) -> Iterator[tuple[Message, int]]:
        *frames, self._unfinished = (self._unfinished + self._line.read()).split(DELIMITER)
        for decoded in filter(None, map(decode, frames)):
            if decoded[0].kind == Kind.ANSWER:
                self.last_answered = time.monotonic()
                yield decoded
