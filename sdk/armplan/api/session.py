"""One connection to a board: connect, probe, compile for what is there, upload, and clean up."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock
from typing import NamedTuple

from armplan_boards import Board
from armplan_compiler.bundle.check import Check
from armplan_compiler.bundle.manifest import Bundle
from armplan_compiler.pipeline import SourceModel, compile_model
from armplan_runtime.manifest import RUNNER, WEIGHTS

from ..board.identify import board_to_build, check_runs, with_found_gpu
from ..board.memory import check_memory, spare_bytes
from ..board.probe import System, probe
from ..board.select import UNPROBED
from ..deploy.check_inputs import RunInputs
from ..deploy.runner import Runner
from ..deploy.upload import Installation, deployed_files
from ..listener import Listener
from ..reports.types import Conditions
from ..transports.base import Transport
from ..transports.target import Target
from .timing import Timer

_compiling = Lock()
"""One compile runs at a time, so that later boards of the same kind find the build in the cache."""


@dataclass(frozen=True)
class JobSpec:
    """What the user asked for. The probe may find that the board is a different one."""

    name: str
    source: SourceModel | Bundle
    board: Board
    target: Target
    threads: int | None
    listener: Listener


class Connection(NamedTuple):
    transport: Transport
    board: Board
    """What the probe found, where there was one."""

    system: System | None


@dataclass(frozen=True)
class Session:
    board: Board
    system: System | None
    """None on this machine and in the emulator."""

    bundle: Bundle
    check: Check | None
    """The reference results, if the model was compiled with them."""

    installation: Installation
    runner: Runner
    timer: Timer

    @property
    def conditions(self) -> Conditions:
        return self.timer.conditions


@contextmanager
def open_session(
    spec: JobSpec, inputs: RunInputs | None, checked: bool = False, deploying: bool = False
) -> Iterator[Session]:
    """Connects first, so that an unreachable board costs no compile. Only `deploying` sends the whole bundle."""
    with connect_for(spec) as connection, session_on(connection, spec, inputs, checked, deploying) as session:
        yield session


def connect_for(spec: JobSpec) -> AbstractContextManager[Connection]:
    return connect(spec.board, spec.target, spec.listener, spec.source if isinstance(spec.source, Bundle) else None)


@contextmanager
def connect(board: Board, target: Target, listener: Listener, bundle: Bundle | None = None) -> Iterator[Connection]:
    with closing(target.connect(board.core, listener, board.baud)) as transport:
        system = None
        if target.is_remote:
            listener.step(f"Probing {transport.name}")
            system = probe(transport, target.folder)
            if bundle:
                check_runs(bundle.core, system, listener)
            else:
                board = with_found_gpu(board_to_build(None if board is UNPROBED else board, system, listener), system)
            system.storage.announce(listener)
        yield Connection(transport, board, system)


@contextmanager
def session_on(
    connection: Connection, spec: JobSpec, inputs: RunInputs | None, checked: bool = False, deploying: bool = False
) -> Iterator[Session]:
    (transport, board, system), listener, target = connection, spec.listener, spec.target
    with ExitStack() as stack:
        threads = spec.threads or board.threads
        if isinstance(spec.source, Bundle):
            bundle, check = spec.source, None
        else:
            scratch = Path(stack.enter_context(TemporaryDirectory(prefix="armplan-")))
            with _compiling:
                bundle, check = compile_model(spec.source, board, scratch / "bundle", inputs, listener, checked)
        names = deployed_files(bundle) if deploying else (RUNNER, WEIGHTS)
        files = {name: (bundle.folder / name).read_bytes() for name in names}
        installation = Installation(transport, spec.name, files, system.storage if system else None)
        check_upload = partial(check_memory, bundle, threads, system) if system else None
        stack.enter_context(installation.staged(listener, check_upload))
        spare = spare_bytes(bundle, threads, system, installation.sent) if system else None
        runner = Runner(transport, bundle, installation, threads, target.timeout, listener, spare)
        initial_conditions = Conditions(
            board.name, transport.name, threads, target.emulate, bundle.backend, precision=bundle.precision
        )
        timer = Timer(spec.name, bundle, runner, inputs, initial_conditions, listener, board.mhz)
        yield Session(board, system, bundle, check, installation, runner, timer)
