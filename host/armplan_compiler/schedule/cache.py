"""A coarse simulation of the last-level cache, in blocks of many lines."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import chain

BLOCKS = 256
SIZES = (0.55, 1.05)
"""A real cache loses some lines long before it is full, so its misses are the mean of two ideal ones of these sizes."""

Extent = tuple[float, float]
"""The first address and the number of bytes."""


class Cache:
    """A block hits if its reuse distance, the distinct blocks touched since, is less than the cache's size."""

    def __init__(self, size_bytes: int) -> None:
        self._block_bytes = max(size_bytes // BLOCKS, 1)
        self._caches = [lru_cache(round(BLOCKS * size))(int) for size in SIZES]

    def missed_bytes(self, extents: Sequence[Extent]) -> float:
        """Passes over the extents side by side, as a kernel does over its operands."""
        size = self._block_bytes
        streams = [
            range(int(start // size), int((start + length - 1) // size) + 1) for start, length in extents if length
        ]
        turns = min(1 + sum(map(len, streams)) * 8 // BLOCKS, BLOCKS)
        parts = (x[len(x) * turn // turns : len(x) * (turn + 1) // turns] for turn in range(turns) for x in streams)
        blocks, misses = list(chain.from_iterable(parts)), 0
        for cache in self._caches:
            before = cache.cache_info().misses
            for block in blocks:
                cache(block)
            misses += cache.cache_info().misses - before
        return misses * size / len(SIZES)
