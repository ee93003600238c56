"""What every report's text is made with. The other modules here register a function for each kind of report."""

from collections.abc import Iterable, Mapping, Sequence
from functools import singledispatch

from rich.cells import cell_len

from armplan_compiler.ir.length_rules import spell_lengths

from ...text import counted, printable
from ..types import Conditions, Placement


@singledispatch
def as_text(report: object) -> Iterable[str]:
    raise NotImplementedError(type(report))


def table(alignments: str, rows: Sequence[Sequence[str]]) -> Iterable[str]:
    """Never wraps or cuts a cell, so that names can be copied and searched for."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        gaps = (" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        columns = zip(row, gaps, alignments, strict=True)
        yield "  ".join(cell + gap if side == "<" else gap + cell for cell, gap, side in columns).rstrip()


def where(conditions: Conditions) -> str:
    return f"on {place(conditions)} with {counted(conditions.threads, 'thread')}"


def at_lengths(lengths: Mapping[str, int]) -> str:
    return f" at {spell_lengths(lengths)}" if lengths else ""


def place(conditions: Conditions) -> str:
    return f"{conditions.target} ({conditions.device.name})" if conditions.device else conditions.target


def placement_lines(placement: Placement | None) -> Iterable[str]:
    if placement:
        share = f", with {placement.gpu_macs_share:.1%} of the MACs" if placement.gpu_macs_share else ""
        rest = f" The CPU runs {', '.join(placement.cpu_operators)}." if placement.cpu_operators else ""
        yield f"OpenCL runs {counted(placement.gpu_layers, 'layer')}{share}.{rest}"


def caveat_lines(conditions: Conditions) -> Iterable[str]:
    if conditions.emulated:
        yield f"These are emulated times: they say nothing about a real {conditions.board}."
