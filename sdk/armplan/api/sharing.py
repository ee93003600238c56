"""Runs a model on an evaluation's samples: on one board, or divided among like boards."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Protocol, TypeAlias, TypeVar

from armplan_compiler.errors import BoardError, UsageError

from ..deploy.fleet import Outcome, on_each
from ..listener import Listener
from ..transports.target import Target
from .job import Job
from .remote_model import RemoteModel

Result = TypeVar("Result")
Work: TypeAlias = Callable[[RemoteModel, Sequence[int], Listener], Iterator[Result]]
"""Yields a result for each of these samples."""


class Boards(Protocol):
    def map(self, job: Job, indices: Sequence[int], work: Work[Result]) -> list[Result]: ...


@dataclass(frozen=True)
class OneBoard:
    listener: Listener

    def map(self, job: Job, indices: Sequence[int], work: Work[Result]) -> list[Result]:
        with job.load() as model:
            return list(work(model, indices, self.listener))


class AllBoardsFailed(BoardError):
    pass


@dataclass
class LikeBoards:
    """They run the same plan, so it does not matter which of them takes a sample."""

    targets: list[Target]
    listener: Listener
    failures: list[Outcome[None]] = field(default_factory=list)
    shares: dict[str, int] = field(default_factory=dict)
    """How many samples each has run for the last model."""

    def map(self, job: Job, indices: Sequence[int], work: Work[Result]) -> list[Result]:
        """The samples that a failed board leaves go to the others."""
        results: dict[int, Result] = {}
        self.shares = {str(target.name): 0 for target in self.targets}
        while left := [index for index in indices if index not in results]:
            if not self.targets:
                raise AllBoardsFailed
            self._divide(job, left, work, results)
        return [results[index] for index in indices]

    def _divide(self, job: Job, indices: Sequence[int], work: Work[Result], results: dict[int, Result]) -> None:
        working = self.targets[: len(indices)]

        def run_share(target: Target, listener: Listener) -> None:
            share = indices[working.index(target) :: len(working)]
            with job.on(target, listener).load() as model:
                for index, result in zip(share, work(model, share, listener), strict=True):
                    results[index] = result
                    self.shares[str(target.name)] += 1

        for target, outcome in zip(working, on_each(working, run_share, self.listener).boards, strict=True):
            if outcome.error and outcome.exit_status == UsageError.exit_status:  # The data would fail on any board.
                raise UsageError(outcome.error)
            if outcome.error:
                self.failures.append(outcome)
                self.targets.remove(target)


@contextmanager
def grouped(
    job: Job, targets: Sequence[Target], listener: Listener
) -> Iterator[tuple[list[LikeBoards], list[Outcome[None]]]]:
    """Yields the boards by their kind, and those that could not be reached. Places are held until the block ends."""
    with ExitStack() as stack:

        def reach(target: Target, listener: Listener) -> tuple[str, Target]:
            held = stack.enter_context(target.held(listener))
            return job.on(held, listener).probed_board().name, held

        outcomes, kinds = on_each(targets, reach, listener).boards, defaultdict(list)
        for kind, target in (outcome.report for outcome in outcomes if outcome.report):
            kinds[kind].append(target)
        failures: list[Outcome[None]] = [Outcome(x.host, None, x.error, x.exit_status) for x in outcomes if x.error]
        yield [LikeBoards(alike, listener) for alike in kinds.values()], failures
