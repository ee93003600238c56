"""Runs the built-in networks on a board, against the host's reference and against their predicted times."""

from collections.abc import Iterator
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from armplan_boards import Board
from armplan_boards.board import MAX_THREADS
from armplan_compiler.errors import BoardError, CheckError, UsageError
from armplan_compiler.ir.graph import Array
from armplan_compiler.pipeline import SourceModel

from ..board.select import board_to_reach
from ..deploy.check_inputs import Interface, RunInputs
from ..listener import SILENT, Listener
from ..output_files import check_destination
from ..reports.files import save_json
from ..reports.types import Profile
from ..selftests.networks import FRAME, NETWORKS, Network
from ..selftests.report import Case, SelfTest, TimedLayer, anonymous, shared_facts
from ..text import check_range
from ..transports.target import Target
from .model import Model, ModelOptions, prepare
from .session import Connection, JobSpec, connect, session_on
from .timing import Repeats

REPEATS = Repeats(runs=10, seconds=0.5, warmups=1)
TIMED_LAYERS = 3
BACKENDS = {"cpu": ("cpu",), "opencl": ("opencl",), "all": ("cpu", "opencl")}


class _Quiet(Listener):
    """Advice about calibration data and the like is not for the user, who did not choose these networks."""

    def warn(self, text: str) -> None:
        pass


def selftest(
    board: Board | str | None = None,
    target: Target | None = None,
    threads: int | None = None,
    backend: str | None = None,
    save: Path | str | None = None,
    listener: Listener = SILENT,
) -> SelfTest:
    """A case that fails does not stop the others. By default the GPU is tested too, if the probe finds a driver."""
    target = target or Target()
    if backend is not None and backend not in BACKENDS:
        raise UsageError(f"the backend is cpu, opencl or all, not {backend!r}")
    if threads is not None:
        check_range("--threads", threads, 1, MAX_THREADS)
    if save is not None:
        check_destination("--save", Path(save))
    board = board_to_reach(board, target)
    target.check(board.name, board.core)
    cases: list[Case] = []
    warnings: list[str] = []
    with connect(board, target, listener) as connection, TemporaryDirectory(prefix="armplan-") as folder:
        board, system = connection.board, connection.system
        for network, precision, on in variants(board, backend or ("all" if system and system.opencl else "cpu")):
            listener.step(f"Testing {network.name} in {precision} on the {'CPU' if on == 'cpu' else 'GPU'}")
            source, sample = prepared(network, precision, on, Path(folder))
            spec = JobSpec("selftest", source, board, target, threads, _Quiet())
            inputs = RunInputs(sample, Interface.of(source.optimized.graph), _Quiet())
            case, profile = _run(Case(network.name, precision, on), spec, connection, inputs)
            cases.append(case)
            warnings += profile.warnings if profile else ()
            warnings += [case.device.warning] if case.device and case.device.warning else ()
    report = SelfTest(
        armplan=version("armplan"),
        board=Path(board.name).name,
        core=board.core.name,
        emulated=target.emulate,
        system=shared_facts(system) if system else None,
        cases=tuple(cases),
        warnings=tuple(dict.fromkeys(warnings)),
        exit_status=max(case.exit_status for case in cases),
        file=None if save is None else Path(save).name,
    )
    if save is not None:
        save_json(report, save)
    return report


def variants(board: Board, backend: str) -> Iterator[tuple[Network, str, str]]:
    for on in BACKENDS[backend]:
        for network in NETWORKS:
            for precision in network.precisions:
                if precision != "fp16" or board.core.fp16 or on == "opencl":
                    yield network, precision, on


def prepared(network: Network, precision: str, backend: str, folder: Path) -> tuple[SourceModel, dict[str, Array]]:
    file, sample = network.save(folder)
    options = ModelOptions(precision=precision, backend=backend, frame=FRAME if network.takes_frame else None)
    if precision.startswith("int"):
        stacked = {name: array[None] for name, array in sample.items()}
        options = replace(options, precision=None, quantize=precision, calibration=stacked)
    return prepare(Model(file, options=options), _Quiet()), sample


def _run(case: Case, spec: JobSpec, connection: Connection, inputs: RunInputs) -> tuple[Case, Profile | None]:
    try:
        with session_on(connection, spec, inputs, checked=True) as session:
            bundle, check = session.bundle, session.check
            assert check
            kernels = tuple(sorted({layer.kernel for layer in bundle.layers}))
            case = replace(case, kernels=kernels, predicted_cycles=bundle.predicted_cycles)
            for threads in sorted({1, session.conditions.threads}):
                results = session.runner.with_threads(threads).run_sequence([step.inputs for step in check.steps])
                check.judge_steps(results.outputs, f"the board with --threads {threads}", "changed")
                case = replace(case, threads=(*case.threads, threads))
            profile = session.timer.on_threads(1).profile(REPEATS, None)
    except (BoardError, CheckError) as error:
        message = anonymous(str(error), connection.transport.name, *filter(None, [spec.target.host]))
        return replace(case, error=message, exit_status=error.exit_status), None
    return replace(case, layers=_costliest(profile), device=profile.conditions.device), profile


def _costliest(profile: Profile) -> tuple[TimedLayer, ...]:
    mhz = profile.prediction.mhz if profile.prediction else None
    layers = sorted(profile.layers, key=lambda layer: -(layer.predicted_cycles or layer.macs))[:TIMED_LAYERS]
    return tuple(
        TimedLayer(x.name, x.kernel, x.mean_ms, x.predicted_cycles / mhz / 1000 if x.predicted_cycles and mhz else None)
        for x in layers
    )
