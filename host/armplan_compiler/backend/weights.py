"""The weights file: a digest, then every distinct constant array once."""

import hashlib

from ..graph import Array
from .arena import ALIGNMENT, OVERREAD, require_addressable

DIGEST_BYTES = 16


class WeightsFile:
    def __init__(self) -> None:
        self._content = bytearray(ALIGNMENT)
        self._offsets: dict[bytes, int] = {}

    def add(self, array: Array) -> int:
        """Where the array's bytes are in the file."""
        data = array.tobytes()
        digest = hashlib.sha256(data).digest()
        if digest not in self._offsets:
            self._offsets[digest] = len(self._content)
            self._content += data
            self._content += bytes(-len(data) % ALIGNMENT)
            require_addressable(len(self._content) + OVERREAD, "weights")
        return self._offsets[digest]

    def to_bytes(self) -> bytes:
        digest = hashlib.sha256(b"".join(self._offsets)).digest()[:DIGEST_BYTES]
        return b"".join([digest, memoryview(self._content)[DIGEST_BYTES:], bytes(OVERREAD)])
