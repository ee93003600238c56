"""Reads sample inputs a few at a time, and splits them into calibration and held-out sets."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol, TypeAlias

from ..ir.graph import Array
from ..progress import Progress

Sample: TypeAlias = Mapping[str, Array]

HELD_OUT_SHARE = 5
MOST_HELD_OUT = 100


class Samples(Protocol):
    @property
    def starts(self) -> Sequence[int]:
        """The index at which each sequence starts, from 0. State carries from each sample to the next within one."""

    def __len__(self) -> int: ...

    def read(self, indices: Sequence[int]) -> Iterator[Sample]:
        """Yields each sample as the model's inputs. The indices are in ascending order."""


def evenly_spaced(indices: Sequence[int], most: int) -> list[int]:
    """Picks from the whole sequence, since data is often sorted by class."""
    count = min(most, len(indices))
    return [indices[(2 * place + 1) * len(indices) // (2 * count)] for place in range(count)]


def split(count: int) -> tuple[list[int], list[int]]:
    """Returns the indices for calibration, and those held out to measure the error. A lone sample calibrates."""
    held_out = evenly_spaced(range(count), min(max(count // HELD_OUT_SHARE, 1), MOST_HELD_OUT, count - 1))
    return sorted(set(range(count)) - set(held_out)), held_out


def read_with_progress(samples: Samples, indices: Sequence[int], task: str, progress: Progress) -> Iterator[Sample]:
    interval = max(len(indices) // 4, 20)
    for done, sample in enumerate(samples.read(indices)):
        if done % interval == 0:
            progress(f"{task}: sample {done + 1} of {len(indices)}")
        yield sample
