"""Turns --dim into the sizes of the axes that a file names."""

import re
from collections.abc import Mapping

from ...errors import UsageError
from ...ir.sizes import Length

_RANGE = re.compile(r"([0-9]+)\s*\.\.\s*([0-9]+)")


class Dims:
    def __init__(self, given: Mapping[str, str]) -> None:
        self._sizes: dict[str, int] = {}
        for name, text in given.items():
            if bounds := _RANGE.fullmatch(text.strip()):
                low, high = map(int, bounds.groups())
                if low > high or not high:
                    raise UsageError(
                        f"--dim {name}={text}: a range goes from its least length to its greatest, above 0"
                    )
                self._sizes[name] = Length(name, low, high).size if low < high else low
        for name, text in given.items():
            if name not in self._sizes:
                if (size := self._sum(text)) is None:
                    raise UsageError(
                        f"--dim {name}={text}: give a size such as 32, a range such as 1..128, "
                        "or a sum of numbers and other names from --dim, such as past+1"
                    )
                self._sizes[name] = size

    def size_of(self, axis_name: str) -> int | None:
        """Exporters also name axes by sums, such as "past_sequence_length + 1"."""
        return self._sizes[axis_name] if axis_name in self._sizes else self._sum(axis_name)

    def _sum(self, text: str) -> int | None:
        words = [word.strip() for word in text.split("+")]
        if not all(word.isdecimal() or word in self._sizes for word in words):
            return None
        return sum(int(word) if word.isdecimal() else self._sizes[word] for word in words)
