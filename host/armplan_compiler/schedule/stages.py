"""Groups steps into stages: chains that run band by band, so that their intermediate values stay in cache."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import pairwise

from ..ir.ops import Window
from ..ir.sizes import varies
from .buffers import Buffer, aligned
from .chain import Chain
from .costs import CostModel, StepFigures
from .kernel import Candidate
from .liveness import Liveness
from .program import Program, Step
from .search import StageOption, best_stages

MAX_CHAIN_LENGTH = 16
SHORT_BANDS = (1, 2, 4, 6, 8, 12, 16)
"""Taller bands are 24 times a power of two, which divides into whole tiles of any height."""


@dataclass(frozen=True)
class Stage:
    steps: Sequence[Step]
    candidates: Sequence[Candidate]
    bands: Sequence[int]
    """For each step, the rows that it usually makes at a time."""

    cycles: Sequence[float]
    """For each step, what one thread takes if its operands, weights and scratch are in the cache when a call starts."""

    windows: Mapping[Buffer, int]
    """The intermediate buffers that are kept as rolling windows, and where each lies in a thread's scratch memory."""

    scratch_bytes: int

    def is_overwritten(self, index: int) -> bool:
        """Whether the next step works in place on this one's output."""
        return index + 1 < len(self.steps) and self.steps[index].output not in self.windows


class Fusion(Enum):
    """How a step can be fused with the next: not at all, through a rolling window of rows, or in place."""

    NONE = auto()
    WINDOW = auto()
    IN_PLACE = auto()


def form_stages(program: Program, model: CostModel) -> list[Stage]:
    """Picks the cuts, the bands and each step's candidate together."""
    steps = program.steps
    readers = Counter([*(buffer for step in steps for buffer in set(step.inputs)), *program.outputs.values()])
    fusions = [
        Fusion.NONE if following in program.unfused else _fusion_between(step, following, readers[step.output])
        for step, following in pairwise(steps)
    ]
    fusions.append(Fusion.NONE)
    chosen = best_stages(list(_options(program, fusions, model)), model.goal)
    return [_stage(steps[x.start : x.end], fusions[x.start : x.end], x, model) for x in chosen]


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


def _options(program: Program, fusions: Sequence[Fusion], model: CostModel) -> Iterator[StageOption]:
    """Yields the stages worth considering, in the order of their ends."""
    liveness = Liveness(program, [[step] for step in program.steps])
    carried_bytes = liveness.carried_bytes()
    recent: list[StepFigures] = []
    for end, last in enumerate(program.steps, 1):
        joins_previous = end > 1 and fusions[end - 2] is not Fusion.NONE
        recent = [StepFigures(last), *recent[: MAX_CHAIN_LENGTH - 1 if joins_previous else 0]]
        output = last.output.root
        for length, chains in enumerate(_chains(recent, fusions[max(end - MAX_CHAIN_LENGTH, 0) : end][::-1], model), 1):
            start = end - length
            live_bytes = carried_bytes[start] + (output.buffer_bytes if liveness.ranges[output][0] >= start else 0)
            lowest = float("inf")
            for chain in sorted(chains, key=lambda chain: chain.scratch_bytes):
                if (cost := chain.total()) < lowest:
                    lowest = cost
                    yield StageOption(start, end, cost, live_bytes, chain.scratch_bytes, chain.band, chain.lean)


def _chains(steps: Sequence[StepFigures], fusions: Sequence[Fusion], model: CostModel) -> Iterator[list[Chain]]:
    """Takes steps from the last backwards. Yields the ways to run the last alone, then the last two, and so on."""
    last = steps[0]
    yield [Chain(model, last, last.rows, lean, alone=True) for lean in (False, True)]
    if len(steps) == 1:
        return
    chains = [Chain(model, last, band, lean) for band in _bands(last, model) for lean in (False, True)]
    for step, fusion in zip(steps[1:], fusions[1:], strict=False):
        chains = [chain.prepended(step, overwritten=fusion is Fusion.IN_PLACE) for chain in chains]
        yield chains
        chains = [x for x in chains if x.band == chains[0].band or x.scratch_bytes <= model.core.l2_bytes]


def _bands(last: StepFigures, model: CostModel) -> list[int]:
    """Leaves out the bands that are too short to repay a call, and those that cannot stay in the cache."""
    rows, cache_bytes = last.rows, model.core.l2_bytes
    tall = (24 << doublings for doublings in range((rows // 24).bit_length()))
    bands = sorted({*(band for band in SHORT_BANDS if band < rows), *tall, -(-rows // 4), -(-rows // 2), rows})
    worthwhile = [band for band in bands if band * last.row_bytes >= min(cache_bytes // 256, 1024)] or [rows]
    return [band for band in worthwhile if band * last.row_bytes <= cache_bytes] or worthwhile[:1]


def _stage(steps: Sequence[Step], fusions: Sequence[Fusion], option: StageOption, model: CostModel) -> Stage:
    """A step that the next overwrites takes that one's strides, so the kernels are asked again."""
    for index in reversed(range(len(steps) - 1)):
        if fusions[index] is Fusion.IN_PLACE:
            steps[index].output.put_inside(steps[index + 1].output, 0)
    chain = Chain(model, StepFigures(steps[-1]), option.band, option.lean, alone=len(steps) == 1)
    for index in reversed(range(len(steps) - 1)):
        chain = chain.prepended(StepFigures(steps[index]), overwritten=fusions[index] is Fusion.IN_PLACE)
    windows, offset = {}, chain.kernel_scratch
    for step, link in zip(steps, chain.links, strict=True):
        if link.window_rows is not None:
            windows[step.output] = offset
            offset += aligned(step.output.bytes_for(link.window_rows))
    candidates, bands, cycles = zip(*((x.choice.candidate, x.band, x.cycles) for x in chain.links), strict=True)
    return Stage(steps, candidates, bands, cycles, windows, offset)
