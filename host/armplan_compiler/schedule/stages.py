"""Groups steps into stages: chains that run band by band, so that their intermediate values stay in cache."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import pairwise

from armplan_boards.cores import Core

from ..ir.ops import Window
from ..ir.sizes import capacity, varies
from .buffers import Buffer
from .costs import USUAL_THREADS, Chain, Reach
from .program import Program, Repeat, Step

MAX_CHAIN_LENGTH = 16


@dataclass(frozen=True)
class Stage:
    steps: Sequence[Step]
    bands: Sequence[int]
    """For each step, the rows that it usually makes at a time."""

    windows: Mapping[Buffer, int]
    """The intermediate buffers that are kept as rolling windows, and the most rows that each must hold."""

    def is_overwritten(self, index: int) -> bool:
        """Whether the next step works in place on this one's output."""
        return index + 1 < len(self.steps) and self.steps[index].output not in self.windows


class Fusion(Enum):
    """How a step can be fused with the next: not at all, through a rolling window of rows, or in place."""

    NONE = auto()
    WINDOW = auto()
    IN_PLACE = auto()


def loop_stages(program: Program, stages: Sequence[Stage]) -> dict[Repeat, range]:
    """The indices of the stages that each loop repeats."""
    index_of = {step: index for index, stage in enumerate(stages) for step in stage.steps}
    return {loop: range(index_of[loop.first], index_of[loop.last] + 1) for loop in program.loops}


def form_stages(program: Program, core: Core) -> list[Stage]:
    steps = program.steps
    readers = Counter([*(buffer for step in steps for buffer in set(step.inputs)), *program.outputs.values()])
    fusions = [
        Fusion.NONE if following in program.unfused else _fusion_between(step, following, readers[step.output])
        for step, following in pairwise(steps)
    ]
    fusions.append(Fusion.NONE)
    cuts = _cheapest_cuts(steps, fusions, core)
    return [_stage(steps[start:end], fusions[start:end], band) for start, end, band in cuts]


def _fusion_between(step: Step, following: Step, readers: int) -> Fusion:
    buffer, access = step.output, following.access
    single_use = readers == 1 and buffer.parent is None and not buffer.has_parts
    if not (single_use and step.access and access and access.window and buffer in following.inputs):
        return Fusion.NONE
    if varies(buffer.strides.row, following.output.strides.row):  # Only the number of rows may vary in a chain.
        return Fusion.NONE
    if access.window != Window():
        return Fusion.NONE if buffer in following.inputs[1:] else Fusion.WINDOW
    output = following.output
    sources = [node for node, operand in zip(following.node.inputs, following.inputs, strict=True) if operand is buffer]
    if any(source.shape[:-1] != following.node.shape[:-1] for source in sources):
        return Fusion.NONE
    same_size = (buffer.pixel_bytes, buffer.node.size) == (output.pixel_bytes, output.node.size)
    return Fusion.IN_PLACE if access.in_place and same_size else Fusion.WINDOW


def _cheapest_cuts(steps: Sequence[Step], fusions: Sequence[Fusion], core: Core) -> list[tuple[int, int, int]]:
    """The start, end and band of each stage, by dynamic programming over where stages end."""
    best = [(0.0, 0, 0)]
    for end, last in enumerate(steps, 1):
        chain = Chain(last, core)
        choices = []
        for start in reversed(range(max(end - MAX_CHAIN_LENGTH, 0), end)):
            if start < end - 1:
                if fusions[start] is Fusion.NONE:
                    break
                chain.prepend(steps[start], overwritten=fusions[start] is Fusion.IN_PLACE)
            cost, band = chain.cheapest()
            # A cut before an in-place step needs a whole extra buffer. It can pay only if rows are fewer than threads.
            needless = fusions[start - 1] is Fusion.IN_PLACE and capacity(steps[start].output.rows) >= USUAL_THREADS
            choices.append((needless, best[start][0] + cost, start, band))
        best.append(min(choices)[1:])
    cuts = []
    end = len(steps)
    while end:
        _, start, band = best[end]
        cuts.append((start, end, band))
        end = start
    return cuts[::-1]


def _stage(steps: Sequence[Step], fusions: Sequence[Fusion], band: int) -> Stage:
    bands, windows = [band], {}
    most_rows = band
    for index in reversed(range(len(steps) - 1)):
        buffer, following = steps[index].output, steps[index + 1]
        reach = Reach.of(following)
        if fusions[index] is Fusion.IN_PLACE:
            buffer.put_inside(following.output, 0)
        else:
            windows[buffer] = reach.input_rows(most_rows)
        most_rows = min(reach.input_rows(most_rows), capacity(buffer.rows))
        bands.append(min(bands[-1] * reach.stride, capacity(buffer.rows)))
    return Stage(steps, bands[::-1], windows)
