"""The weights file: a digest, then every distinct constant array once."""

import hashlib
import io

import numpy as np

from ..ir.graph import Array
from ..limits import require_addressable
from ..schedule.arena import OVERREAD
from ..schedule.buffers import ALIGNMENT, aligned

DIGEST_BYTES = 16


class WeightsFile:
    def __init__(self) -> None:
        self._content = io.BytesIO()  # Its getvalue() does not copy.
        self._end = ALIGNMENT
        self._offsets: dict[bytes, int] = {}

    def add(self, array: Array) -> int:
        """Returns the offset of the array's bytes in the file."""
        data = array.ravel().view(np.uint8).data
        digest = hashlib.sha256(data).digest()
        if digest not in self._offsets:
            require_addressable(self._end + aligned(len(data)) + OVERREAD, "weights")
            self._offsets[digest] = self._end
            self._write(self._end, data)
            self._end += aligned(len(data))
        return self._offsets[digest]

    def to_bytes(self) -> bytes:
        self._write(0, hashlib.sha256(b"".join(self._offsets)).digest()[:DIGEST_BYTES])
        self._write(self._end, bytes(OVERREAD))
        return self._content.getvalue()

    def _write(self, offset: int, data: bytes | memoryview) -> None:
        """Any bytes skipped before the offset become zeros."""
        self._content.seek(offset)
        self._content.write(data)
