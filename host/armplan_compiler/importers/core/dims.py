"""Turns --dim into the sizes of the axes that a file, or a shape in --input, names."""

import difflib
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

from ...errors import UsageError
from ...ir.graph import Shape
from ...ir.sizes import Length
from .source import Declared, GivenShape

_NUMBER = "[0-9]{1,18}"
_RANGE = re.compile(rf"({_NUMBER})\s*\.\.\s*({_NUMBER})")


def names_in(text: str) -> list[str]:
    """The names in a sum. Exporters also name axes by sums, such as "past_sequence_length + 1"."""
    return [word for word in _words(text) if not re.fullmatch(_NUMBER, word)]


def _words(text: str) -> list[str]:
    return [word.strip() for word in text.split("+")]


class Dims:
    def __init__(self, given: Mapping[str, str]) -> None:
        self._given = given
        self._sizes: dict[str, int] = {}
        for name, text in given.items():
            if bounds := _RANGE.fullmatch(text.strip()):
                low, high = map(int, bounds.groups())
                if low > high or not high:
                    raise UsageError(
                        f"--dim {name}={text}: a range goes from its least length to its greatest, above 0"
                    )
                self._sizes[name] = Length(name, low, high).size if low < high else low
        while pending := [name for name in given if name not in self._sizes]:
            found = {name: size for name in pending if (size := self._sum(given[name])) is not None}
            if not found:
                raise UsageError(
                    f"--dim {pending[0]}={given[pending[0]]}: give a size such as 32, a range such as 1..128, "
                    "or a sum of numbers and other names from --dim, such as past+1"
                )
            self._sizes |= found

    def size_of(self, axis_name: str) -> int | None:
        return self._sizes[axis_name] if axis_name in self._sizes else self._sum(axis_name)

    def applied_to(self, declared: Declared) -> Declared:
        if declared.shape is None or not declared.axis_names:
            return declared
        axes = zip(declared.shape, declared.axis_names, strict=True)
        return replace(declared, shape=tuple(self.size_of(name) if size is None else size for size, name in axes))

    def shape_of(self, tensor: str, given: GivenShape) -> Shape:
        def size(entry: int | str) -> int:
            found = self.size_of(entry) if isinstance(entry, str) else entry
            if found is None:
                raise UsageError(
                    f"--input {tensor}: its shape names {entry!r}. Put a number there, as in 1x224x224x3, or add "
                    f"--dim {entry}=1..128 with the range that you need. If a name has an x in it, put commas between "
                    "the sizes."
                )
            return found

        return tuple(map(size, given))

    def require_used(self, axis_names: Iterable[str]) -> None:
        """A misspelt name would leave its axis open, or silently at 1 if it is the first."""
        whole = dict.fromkeys(filter(None, axis_names))
        known = dict.fromkeys(part for name in whole for part in (name, *names_in(name)))
        summed = {part for name, text in self._given.items() for part in names_in(text) if part != name}
        for name in self._given:
            if name in known or name in summed:
                continue
            if close := difflib.get_close_matches(name, known, n=1):
                hint = f"Did you mean {close[0]!r}?"
            elif known:
                hint = f"The names are {', '.join(map(repr, known))}."
            else:
                hint = f"The file names no axes, so name one yourself, as in --input INPUT=1x{name}x40."
            raise UsageError(f"--dim {name}: no input has an axis of that name. {hint}")

    def _sum(self, text: str) -> int | None:
        if any(name not in self._sizes for name in names_in(text)):
            return None
        return sum(int(word) if re.fullmatch(_NUMBER, word) else self._sizes[word] for word in _words(text))
