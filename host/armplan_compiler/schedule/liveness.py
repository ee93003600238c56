"""When each buffer must hold its value."""

from collections.abc import Collection, Sequence

import numpy as np

from .buffers import Buffer
from .program import Program, Repeat, Step


def loop_ranges(program: Program, stages: Sequence[Sequence[Step]]) -> dict[Repeat, range]:
    """The indices of the stages that each loop repeats."""
    index_of = {step: index for index, steps in enumerate(stages) for step in steps}
    return {loop: range(index_of[loop.first], index_of[loop.last] + 1) for loop in program.loops}


class Liveness:
    """The first and last stage of each root buffer. Time -1 is before a run, and the last time is after it.

    An input's bytes are free after its last reader. But a plan with state keeps its inputs, since some stay the same
    through a sequence, and so does one that uses the GPU, whose tuning repeats a run.
    """

    def __init__(self, program: Program, stages: Sequence[Sequence[Step]], windows: Collection[Buffer] = ()) -> None:
        self.after_run = after_run = len(stages)
        inputs = [buffer.root for buffer in program.inputs.values()]
        kept_inputs = inputs if program.state or program.gpu_buffers else []
        lasting = [*program.state.values(), *filter(None, [program.lengths]), *kept_inputs]
        self.ranges = dict.fromkeys(inputs, (-1, -1)) | {buffer.root: (-1, after_run) for buffer in lasting}
        for time, steps in enumerate(stages):
            for buffer in (operand.root for step in steps for operand in (*step.inputs, step.output)):
                if buffer not in windows and buffer.node.data is None:
                    self._extend(buffer, time)
        for buffer in program.outputs.values():
            self._extend(buffer.root, after_run)
        for loop in loop_ranges(program, stages).values():
            # A buffer that is live on the way into or out of a loop must last through all of every iteration.
            for buffer, (start, end) in self.ranges.items():
                if start < loop.start <= end or start < loop.stop <= end:
                    self.ranges[buffer] = min(start, loop.start), max(end, loop[-1])

    def _extend(self, buffer: Buffer, time: int) -> None:
        start, end = self.ranges.get(buffer, (time, time))
        self.ranges[buffer] = start, max(end, time)

    def carried_bytes(self) -> list[int]:
        """For each stage, the size of the buffers that were live before it and still are."""
        changes = np.zeros(self.after_run + 2, np.int64)
        for buffer, (start, end) in self.ranges.items():
            changes[start + 1] += buffer.buffer_bytes
            changes[end + 1] -= buffer.buffer_bytes
        return list(map(int, changes.cumsum()))
