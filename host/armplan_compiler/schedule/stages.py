"""Groups steps into stages: chains that run band by band, so that their intermediate values stay in cache."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import pairwise
from typing import NamedTuple

from ..ir.ops import Window
from ..ir.sizes import varies
from .buffers import Buffer, aligned
from .chain import Chain
from .costs import CostModel, StepFigures
from .kernel import Candidate
from .liveness import Liveness
from .program import Program, Reach, Step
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

    def last_reader(self, index: int) -> int:
        """Of a step's output, within the stage."""
        return max((at for at, step in enumerate(self.steps) if self.steps[index].output in step.inputs), default=index)


class Fusion(Enum):
    """How a step can be fused with the next: not at all, through a rolling window of rows, or in place."""

    NONE = auto()
    WINDOW = auto()
    IN_PLACE = auto()


class Joint(NamedTuple):
    fusion: Fusion = Fusion.NONE
    shortcut: int = 0
    """How many steps on the output is read a second time, as at the end of a residual block. 0 if it is not."""


def form_stages(program: Program, model: CostModel) -> list[Stage]:
    """Picks the cuts, the bands and each step's candidate together."""
    steps, joints = program.steps, [*_joints(program), Joint()]
    chosen = best_stages(list(_options(program, joints, model)), model.goal)
    return [_stage(steps[x.start : x.end], joints[x.start : x.end], x, model) for x in chosen]


def _joints(program: Program) -> Iterator[Joint]:
    steps, outputs, readers = program.steps, set(program.outputs.values()), defaultdict(list)
    for index, step in enumerate(steps):
        for buffer in set(step.inputs):
            readers[buffer].append(index)
    for index, (step, following) in enumerate(pairwise(steps)):
        others = [reader for reader in readers[step.output] if reader != index + 1]
        if step.output not in following.inputs or step.output in outputs or following in program.unfused:
            yield Joint()
        elif (fusion := _fusion_between(step, following)) is Fusion.NONE or not others:
            yield Joint(fusion)
        else:
            is_near = len(others) == 1 and 0 < (distance := others[0] - index) < MAX_CHAIN_LENGTH
            is_shortcut = is_near and _is_residual_block(steps[index : index + distance + 1])
            yield Joint(Fusion.WINDOW, distance) if is_shortcut else Joint()


def _is_residual_block(steps: Sequence[Step]) -> bool:
    """Whether the rows that the last step reads of the first's output are among those made for the steps between."""
    source, last = steps[0].output, steps[-1]
    keeps_rows = all(step.output.rows == source.rows and Reach.of(step).stride == 1 for step in steps[1:])
    return keeps_rows and last.access is not None and last.access.window == Window() and _reads_by_pixel(last, source)


def _reads_by_pixel(step: Step, buffer: Buffer) -> bool:
    sources = (node for node, operand in zip(step.node.inputs, step.inputs, strict=True) if operand is buffer)
    return all(source.shape[:-1] == step.node.shape[:-1] for source in sources)


def _fusion_between(step: Step, following: Step) -> Fusion:
    buffer, access = step.output, following.access
    if buffer.parent or buffer.has_parts or not (step.access and access and access.window):
        return Fusion.NONE
    if varies(buffer.strides.row, following.output.strides.row):  # Only the number of rows may vary in a chain.
        return Fusion.NONE
    if access.window != Window():
        return Fusion.NONE if buffer in following.inputs[1:] else Fusion.WINDOW
    output = following.output
    if not _reads_by_pixel(following, buffer):
        return Fusion.NONE
    same_size = (buffer.pixel_bytes, buffer.node.size) == (output.pixel_bytes, output.node.size)
    return Fusion.IN_PLACE if access.in_place and same_size else Fusion.WINDOW


def _options(program: Program, joints: Sequence[Joint], model: CostModel) -> Iterator[StageOption]:
    """Yields the stages worth considering, in the order of their ends."""
    liveness = Liveness(program, [[step] for step in program.steps])
    carried_bytes = liveness.carried_bytes()
    recent: list[StepFigures] = []
    for end, last in enumerate(program.steps, 1):
        joins_previous = end > 1 and joints[end - 2].fusion is not Fusion.NONE
        recent = [StepFigures(last), *recent[: MAX_CHAIN_LENGTH - 1 if joins_previous else 0]]
        output = last.output.root
        for length, chains in enumerate(_chains(recent, joints[max(end - MAX_CHAIN_LENGTH, 0) : end][::-1], model), 1):
            start = end - length
            live_bytes = carried_bytes[start] + (output.buffer_bytes if liveness.ranges[output][0] >= start else 0)
            lowest = float("inf")
            for chain in sorted(chains, key=lambda chain: chain.scratch_bytes):
                if (cost := chain.total()) < lowest:
                    lowest = cost
                    yield StageOption(start, end, cost, live_bytes, chain.scratch_bytes, chain.band, chain.lean)


def _chains(steps: Sequence[StepFigures], joints: Sequence[Joint], model: CostModel) -> Iterator[list[Chain]]:
    """Takes steps from the last backwards. Yields the ways to run the last alone, then the last two, and so on."""
    last = steps[0]
    yield [Chain(model, last, last.rows, lean, alone=True) for lean in (False, True)]
    if len(steps) == 1:
        return
    chains = [Chain(model, last, band, lean) for band in _bands(last, model) for lean in (False, True)]
    for length, (step, joint) in enumerate(zip(steps[1:], joints[1:], strict=False), 1):
        if joint.shortcut > length:
            return
        chains = [_prepended(chain, step, joint) for chain in chains]
        yield chains
        chains = [x for x in chains if x.band == chains[0].band or x.scratch_bytes <= model.core.l2_bytes]


def _prepended(chain: Chain, step: StepFigures, joint: Joint) -> Chain:
    return chain.prepended(step, overwritten=joint.fusion is Fusion.IN_PLACE, readers=2 if joint.shortcut else 1)


def _bands(last: StepFigures, model: CostModel) -> list[int]:
    """Leaves out the bands that are too short to repay a call, and those that cannot stay in the cache."""
    rows, cache_bytes = last.rows, model.core.l2_bytes
    tall = (24 << doublings for doublings in range((rows // 24).bit_length()))
    bands = sorted({*(band for band in SHORT_BANDS if band < rows), *tall, -(-rows // 4), -(-rows // 2), rows})
    worthwhile = [band for band in bands if band * last.row_bytes >= min(cache_bytes // 256, 1024)] or [rows]
    return [band for band in worthwhile if band * last.row_bytes <= cache_bytes] or worthwhile[:1]


def _stage(steps: Sequence[Step], joints: Sequence[Joint], option: StageOption, model: CostModel) -> Stage:
    """A step that the next overwrites takes that one's strides, so the kernels are asked again."""
    for index in reversed(range(len(steps) - 1)):
        if joints[index].fusion is Fusion.IN_PLACE:
            steps[index].output.put_inside(steps[index + 1].output, 0)
    chain = Chain(model, StepFigures(steps[-1]), option.band, option.lean, alone=len(steps) == 1)
    for index in reversed(range(len(steps) - 1)):
        chain = _prepended(chain, StepFigures(steps[index]), joints[index])
    windows, offset = {}, chain.kernel_scratch
    for step, link in zip(steps, chain.links, strict=True):
        if link.window_rows is not None:
            windows[step.output] = offset
            offset += aligned(step.output.bytes_for(link.window_rows))
    candidates, bands, cycles = zip(*((x.choice.candidate, x.band, x.cycles) for x in chain.links), strict=True)
    return Stage(steps, candidates, bands, cycles, windows, offset)
