"""Groups steps into stages: chains that run band by band, so that what lies between them stays in cache."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import pairwise

from armplan_boards.cores import Core

from ..ir.ops import Window
from .aliasing import Program, Step
from .buffers import Tensor
from .costs import USUAL_THREADS, Chain, Reach

LONGEST_CHAIN = 16


@dataclass(frozen=True)
class Stage:
    steps: Sequence[Step]
    bands: Sequence[int]
    """For each step, the rows that it usually makes at a time."""

    windows: Mapping[Tensor, int]
    """The tensors that never exist whole, and the most rows that each must hold."""

    def is_overwritten(self, index: int) -> bool:
        """Whether the next step works in place on this one's output."""
        return index + 1 < len(self.steps) and self.steps[index].output not in self.windows


class Link(Enum):
    """How a step can hand its output to the next one."""

    WHOLE = auto()
    WINDOW = auto()
    IN_PLACE = auto()


def form_stages(program: Program, core: Core) -> list[Stage]:
    steps = program.steps
    readers = Counter([*(tensor for step in steps for tensor in set(step.inputs)), *program.outputs.values()])
    links = [_link(step, following, readers[step.output]) for step, following in pairwise(steps)] + [Link.WHOLE]
    return [_stage(steps[start:end], links[start:end], band) for start, end, band in _cheapest_cuts(steps, links, core)]


def _link(step: Step, following: Step, readers: int) -> Link:
    tensor, access = step.output, following.access
    private = readers == 1 and tensor.parent is None and not tensor.has_parts
    if not (private and step.access and access and access.window and tensor in following.inputs):
        return Link.WHOLE
    if access.window != Window():
        return Link.WHOLE if tensor in following.inputs[1:] else Link.WINDOW
    output = following.output
    sources = [node for node, operand in zip(following.node.inputs, following.inputs, strict=True) if operand is tensor]
    if any(source.shape[:-1] != following.node.shape[:-1] for source in sources):
        return Link.WHOLE
    same_size = (tensor.pixel_bytes, tensor.node.size) == (output.pixel_bytes, output.node.size)
    return Link.IN_PLACE if access.in_place and same_size else Link.WINDOW


def _cheapest_cuts(steps: Sequence[Step], links: Sequence[Link], core: Core) -> list[tuple[int, int, int]]:
    """The start, end and band of each stage, by dynamic programming over where stages end."""
    best = [(0.0, 0, 0)]
    for end, last in enumerate(steps, 1):
        chain = Chain(last, core)
        choices = []
        for start in reversed(range(max(end - LONGEST_CHAIN, 0), end)):
            if start < end - 1:
                if links[start] is Link.WHOLE:
                    break
                chain.prepend(steps[start], overwritten=links[start] is Link.IN_PLACE)
            cost, band = chain.cheapest()
            # Cutting before a step that works in place would cost a whole tensor, and can only help threads.
            needless = links[start - 1] is Link.IN_PLACE and steps[start].output.rows >= USUAL_THREADS
            choices.append((needless, best[start][0] + cost, start, band))
        best.append(min(choices)[1:])
    cuts = []
    end = len(steps)
    while end:
        _, start, band = best[end]
        cuts.append((start, end, band))
        end = start
    return cuts[::-1]


def _stage(steps: Sequence[Step], links: Sequence[Link], band: int) -> Stage:
    bands, windows = [band], {}
    most_rows = band
    for index in reversed(range(len(steps) - 1)):
        tensor, following = steps[index].output, steps[index + 1]
        reach = Reach.of(following)
        if links[index] is Link.IN_PLACE:
            tensor.put_inside(following.output, 0)
        else:
            windows[tensor] = reach.input_rows(most_rows)
        most_rows = min(reach.input_rows(most_rows), tensor.rows)
        bands.append(min(bands[-1] * reach.stride, tensor.rows))
    return Stage(steps, bands[::-1], windows)
