"""The serial port, with its failures put in the user's terms."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

import serial

from armplan_compiler.errors import BoardError, UsageError

POLL_SECONDS = 0.02
STALL_SECONDS = 30.0
BITS_PER_BYTE = 10
SLOWEST_BAUD = 9600
ADVICE = {
    errno.ENOENT: "there is no such device. Check the cable; `python -m serial.tools.list_ports` lists the ports.",
    errno.EACCES: "permission denied. Join the group that owns it (often dialout), then log in again.",
    **dict.fromkeys((errno.EBUSY, errno.EAGAIN), "another program has it open. Close that terminal first."),
}


class Line:
    def __init__(self, device: str, baud: int) -> None:
        if baud < SLOWEST_BAUD:
            raise UsageError(f"--baud must be at least {SLOWEST_BAUD}, not {baud}. Most consoles run at 115200.")
        self.name = device
        self.baud = baud
        # pyserial refuses a time limit on writes over RFC 2217, whose socket has one of its own.
        stall_seconds = None if device.lower().startswith("rfc2217://") else STALL_SECONDS
        try:
            self._port = serial.serial_for_url(
                device, baud, timeout=POLL_SECONDS, write_timeout=stall_seconds, exclusive=True
            )
        except (ValueError, OverflowError) as error:
            raise UsageError(f"cannot open {device} at {baud} baud: {error}. Check --serial and --baud.") from None
        except OSError as error:
            advice = ADVICE.get(error.errno or 0, f"{error}. Check that it is a serial port.")
            raise BoardError(f"cannot open {device}: {advice}") from None

    def write(self, data: bytes) -> None:
        with self._port_errors():
            self._port.write(data)

    def read(self) -> bytes:
        """What has arrived, after a short wait if nothing has."""
        with self._port_errors():
            return self._port.read(self._port.in_waiting or 1)

    def seconds_for(self, byte_count: int) -> float:
        return byte_count * BITS_PER_BYTE / self.baud

    def close(self) -> None:
        self._port.close()

    def lost(self) -> BoardError:
        return BoardError(
            f"the console on {self.name} stopped answering. Check the board's power and the cable, and that no other "
            "program reads the port. Then repeat the command: an upload resumes where it stopped."
        )

    @contextmanager
    def _port_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise self.lost() from error
