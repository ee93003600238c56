"""One visit to a board: connect, probe, compile for what is there, upload, and clean up."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock

from armplan_boards import Board
from armplan_compiler.bundle.check import Check
from armplan_compiler.bundle.manifest import Bundle
from armplan_compiler.pipeline import SourceModel, compile_model
from armplan_runtime.manifest import RUNNER, WEIGHTS

from ..board.identify import board_to_build, check_runs, with_found_gpu
from ..board.memory import check_memory
from ..board.probe import System, probe
from ..board.select import UNPROBED
from ..deploy.check_inputs import RunInputs
from ..deploy.runner import Runner
from ..deploy.upload import Installation, deployed_files
from ..listener import Listener
from ..reports.types import Conditions
from ..transports.base import Transport
from ..transports.target import Target
from .timing import Stopwatch

_compiling = Lock()
"""Boards take turns, so that all but the first of a kind find the build in the cache."""


@dataclass(frozen=True)
class Order:
    """What was asked for. The probe may find another board."""

    name: str
    source: SourceModel | Bundle
    board: Board
    target: Target
    threads: int | None
    listener: Listener


@dataclass(frozen=True)
class Session:
    board: Board
    system: System | None
    """None on this machine and in the emulator."""

    bundle: Bundle
    check: Check | None
    """Of a model that was compiled to be checked."""

    installation: Installation
    runner: Runner
    stopwatch: Stopwatch

    @property
    def conditions(self) -> Conditions:
        return self.stopwatch.conditions


@contextmanager
def open_session(
    order: Order, inputs: RunInputs | None, checked: bool = False, deploying: bool = False
) -> Iterator[Session]:
    """Connects first, so that an unreachable board costs no compile. Only `deploying` sends the whole bundle."""
    listener, target = order.listener, order.target
    with ExitStack() as stack:
        transport = stack.enter_context(closing(target.connect(order.board.core, listener, order.board.baud)))
        board, system = _probed(order, transport) if target.is_remote else (order.board, None)
        threads = order.threads or board.threads
        if isinstance(order.source, Bundle):
            bundle, check = order.source, None
        else:
            scratch = Path(stack.enter_context(TemporaryDirectory(prefix="armplan-")))
            check_inputs = (lambda: inputs.arrays) if inputs and checked else None
            with _compiling:
                bundle, check = compile_model(order.source, board, scratch / "bundle", check_inputs, listener)
        names = deployed_files(bundle) if deploying else (RUNNER, WEIGHTS)
        files = {name: (bundle.folder / name).read_bytes() for name in names}
        installation = Installation(transport, order.name, files, system.storage if system else None)
        vet = partial(check_memory, bundle, threads, system) if system else None
        stack.enter_context(installation.staged(listener, vet))
        runner = Runner(transport, bundle, installation, threads, target.timeout, listener)
        if inputs:
            runner.give(inputs.arrays)
        setting = Conditions(board.name, transport.name, threads, target.emulate, bundle.backend)
        stopwatch = Stopwatch(order.name, bundle, runner, setting, listener)
        yield Session(board, system, bundle, check, installation, runner, stopwatch)


def _probed(order: Order, transport: Transport) -> tuple[Board, System]:
    order.listener.step(f"Probing {transport.name}")
    board, system = order.board, probe(transport, order.target.folder)
    if isinstance(order.source, Bundle):
        check_runs(order.source.core, system, order.listener)
    else:
        board = with_found_gpu(board_to_build(None if board is UNPROBED else board, system, order.listener), system)
    system.storage.announce(order.listener)
    return board, system
