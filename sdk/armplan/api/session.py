"""One connection to a board: connect, probe, compile for what is there, upload, and clean up."""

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
    listener, target = spec.listener, spec.target
    with ExitStack() as stack:
        transport = stack.enter_context(closing(target.connect(spec.board.core, listener, spec.board.baud)))
        board, system = _probed(spec, transport) if target.is_remote else (spec.board, None)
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
        initial_conditions = Conditions(board.name, transport.name, threads, target.emulate, bundle.backend)
        timer = Timer(spec.name, bundle, runner, inputs, initial_conditions, listener, board.mhz)
        yield Session(board, system, bundle, check, installation, runner, timer)


def _probed(spec: JobSpec, transport: Transport) -> tuple[Board, System]:
    spec.listener.step(f"Probing {transport.name}")
    board, system = spec.board, probe(transport, spec.target.folder)
    if isinstance(spec.source, Bundle):
        check_runs(spec.source.core, system, spec.listener)
    else:
        board = with_found_gpu(board_to_build(None if board is UNPROBED else board, system, spec.listener), system)
    system.storage.announce(spec.listener)
    return board, system
