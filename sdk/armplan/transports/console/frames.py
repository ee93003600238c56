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
"""Requests under way at once: enough to keep the line busy, and less than a terminal's 4 KB of input."""

NUDGE_SECONDS = 0.4
PATIENCE_SECONDS = 15.0

HEADER = struct.Struct("<HHi")
CRC = struct.Struct("<I")
EDGE, ESCAPE, FLIP = b"#", b"}", 0x40
# Also flow control, and each key that submits a line: should a shell get a frame, it runs nothing.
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
    return EDGE + RESERVED.sub(lambda byte: ESCAPE + bytes([byte[0][0] ^ FLIP]), body) + EDGE


def decode(frame: bytes) -> tuple[Message, int] | None:
    """The message and identifier between two edges, or None for noise."""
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

    def greeted(self, seconds: float) -> bool:
        """Whether a receiver that is starting says so in time."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            if list(self._answers()):
                return True
        return False

    def exchange(self, requests: Sequence[Message]) -> Iterator[tuple[Message, Message]]:
        """Each request with its answer, in any order.

        The line keeps order, so an answer shows that all unanswered requests before it were lost. After a silence, a
        ping draws such an answer. So a slow line never gets a request twice.
        """
        waiting = deque(requests)
        under_way: dict[int, Message | None] = {}
        progressed = nudged = time.monotonic()
        while waiting or any(under_way.values()):
            while waiting and len(under_way) < WINDOW:
                request = waiting.popleft()
                under_way[self._send(request)] = request
            for answer, identifier in self._answers():
                if identifier not in under_way:
                    continue
                for earlier in list(itertools.takewhile(identifier.__ne__, under_way)):
                    if lost := under_way.pop(earlier):
                        waiting.appendleft(lost)
                if answered := under_way.pop(identifier):
                    yield answered, answer
                    progressed = nudged = time.monotonic()
            if time.monotonic() - progressed > PATIENCE_SECONDS:
                raise self._line.lost()
            if time.monotonic() - nudged > NUDGE_SECONDS + self._line.seconds_for(2 * BLOCK):
                under_way[self._send(Message(Kind.PING))] = None
                nudged = time.monotonic()

    def _send(self, request: Message) -> int:
        identifier = next(self._identifiers)
        self._line.write(encode(request, identifier))
        return identifier

    def _answers(self) -> Iterator[tuple[Message, int]]:
        *frames, self._unfinished = (self._unfinished + self._line.read()).split(EDGE)
        for decoded in filter(None, map(decode, frames)):
            if decoded[0].kind == Kind.ANSWER:
                self.last_answered = time.monotonic()
                yield decoded
