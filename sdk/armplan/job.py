"""A model or bundle on one board: deploy it, run it, or time it there."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock

from armplan_boards import Board
from armplan_boards.board import MAX_THREADS
from armplan_compiler.bundle import Bundle, tensors_of, write_bundle
from armplan_compiler.errors import UsageError
from armplan_compiler.graph import Array, Graph
from armplan_compiler.opencl.support import require_opencl
from armplan_runtime.manifest import RUNNER, WEIGHTS

from .board_choice import UNPROBED, board_of, board_to_reach
from .board_fit import board_to_build, check_runs, with_found_gpu
from .board_memory import check_memory
from .board_python import python_use
from .check import Agreement, Check
from .data import Data, describe, fit_inputs, write_arrays
from .fleet import Fleet, on_each
from .installation import Installation, deployed_files
from .listener import SILENT, Listener
from .measuring.stopwatch import MAX_MHZ, MAX_SECONDS, WARMUPS, Repeats, Stopwatch
from .model import Model
from .probe import System, probe
from .remote import RemoteModel
from .reports import NS_PER_MS, BackendBenchmarks, Benchmark, Conditions, Deployment, Placement, Profile, Run, Tuning
from .runner import Runner
from .spelling import check_range
from .storage import shown
from .target import Target
from .transports.base import Transport
from .transports.local import LocalTransport

DEPLOY_REPEATS = Repeats(runs=50, seconds=2)
TUNING_SECONDS = 300

_compiling = Lock()
"""Boards take turns, so that all but the first of a kind find the build in the cache."""


@dataclass(frozen=True)
class _Session:
    bundle: Bundle
    installation: Installation
    runner: Runner
    setting: Conditions
    system: System | None
    """None on this machine and in the emulator."""

    @property
    def conditions(self) -> Conditions:
        return replace(self.setting, device=self.runner.watch.device)


class Job:
    """Each method connects, compiles and uploads by itself. Only `deploy` leaves the model on the board."""

    def __init__(
        self,
        source: Model | Path | str,
        board: Board | str | None = None,
        target: Target | None = None,
        threads: int | None = None,
        listener: Listener = SILENT,
    ) -> None:
        """`source` is a model, or the folder of a bundle, which knows its own board."""
        self._source: Graph | Bundle
        self._max_error = source.options.recipe.max_error if isinstance(source, Model) else None
        if isinstance(source, Model):
            self._board = board_to_reach(board, target or Target())
            (target or Target()).check(self._board.name, self._board.core)  # before a calibration that takes minutes
            if source.options.backend == "opencl" and (self._board.gpu or not (target and target.is_remote)):
                require_opencl(self._board)
            self._source, self._name = source.graph(listener), source.name
            self.inputs = tensors_of(self._source, self._source.inputs)
            self.outputs = tensors_of(self._source, self._source.outputs)
        else:
            self._source, self._name = Bundle.open(source), Path(source).resolve().name
            self._board = board_of(self._source, board)
            self.inputs, self.outputs = self._source.inputs, self._source.outputs
        self.preprocessing = self._source.preprocessing
        self._target = target or Target()
        self._target.check(self._board.name, self._board.core)
        self._asked_board, self._asked_threads = self._board, threads
        self._threads = self._board.threads if threads is None else threads
        check_range("--threads", self._threads, 1, MAX_THREADS)
        check_range("--timeout", self._target.timeout, 1, MAX_SECONDS)
        self._listener = listener

    def deploy(self, data: Data = None) -> Deployment:
        """Raises CheckError, and leaves the board as it was, unless its results match the host's."""
        return self._deploy(self._check(data))

    def deploy_to(self, targets: Sequence[Target], data: Data = None) -> Fleet[Deployment]:
        """Deploys to all of these at once, in place of the job's own target."""
        check = self._check(data)

        def deploy(target: Target, listener: Listener) -> Deployment:
            target.check(self._asked_board.name, self._asked_board.core)
            job = copy(self)
            job._target, job._listener = target, listener
            return job._deploy(check)

        return on_each(targets, deploy, self._listener)

    def _deploy(self, check: Check) -> Deployment:
        with self._session(check.inputs, check) as session:
            self._listener.step("Checking the results")
            outputs, _ = session.runner.run()
            agreements = check.judge(outputs, session.conditions.target)
            latency = self._stopwatch(session).latency(DEPLOY_REPEATS, self._threads)
            system = session.system
            python = python_use(system, session.installation.absolute_current(), self.inputs) if system else None
            session.installation.switch_in()
        folder = session.installation.current if self._target.is_remote else None
        if session.system and session.system.storage.volatile:
            self._listener.notice(f"{shown(session.system.storage.folder)} is in RAM: deploy again after each boot")
        placement = Placement.of(session.bundle.backend, session.bundle.layers)
        return Deployment(session.conditions, folder, agreements, latency, session.installation.sent, python, placement)

    def run(self, data: Data = None, save: Path | None = None) -> Run:
        if data is None and self.inputs:
            wanted = ", ".join(f"{tensor.name!r} ({describe(tensor)})" for tensor in self.inputs)
            raise UsageError(f"give --data IN.npz, with an array for each input: {wanted}")
        if save is not None and (save.is_dir() or not save.parent.is_dir()):
            raise UsageError(f"cannot write {save}. Give --save the name of a file in a folder that exists.")
        with self._session(self._inputs(data)) as session:
            self._listener.step("Running")
            outputs, first_ns = session.runner.run()
        if save is not None:
            write_arrays(save, outputs)
        return Run(session.conditions, outputs, first_ns / NS_PER_MS)

    def load(self) -> RemoteModel:
        """Compiles and uploads once, for any number of runs."""
        stack = ExitStack()
        session = stack.enter_context(self._session(None))
        return RemoteModel(session.bundle, session.runner, self._threads, stack.close)

    def bench(
        self, data: Data = None, runs: int = 200, seconds: float = 10, warmups: int = WARMUPS, sweep: bool = False
    ) -> Benchmark:
        """With `sweep`, also times every smaller count of threads."""
        repeats = Repeats(runs, seconds, warmups)
        with self._session(self._inputs(data)) as session:
            return self._stopwatch(session).bench(repeats, sweep)

    def bench_backends(
        self, data: Data = None, runs: int = 200, seconds: float = 10, warmups: int = WARMUPS, sweep: bool = False
    ) -> BackendBenchmarks:
        """Times the CPU's plan and the GPU's. A CPU without fp16 runs float32 in its place."""
        if not isinstance(graph := self._source, Graph):
            raise UsageError("a bundle has only the back end that it was compiled for; give the model's file instead")
        job, inputs = copy(self), self._inputs(data)
        job._source = replace(graph, backend="opencl")
        on_gpu = job.bench(inputs, runs, seconds, warmups, sweep)
        job._source = replace(graph, backend="cpu", half_precision=graph.half_precision and job._board.core.fp16)
        if job._source.half_precision != graph.half_precision:
            self._listener.notice(f"the CPU of {job._board.name} has no fp16, so it is timed in float32")
        return BackendBenchmarks.of(job.bench(inputs, runs, seconds, warmups, sweep), on_gpu)

    def tune(self, data: Data = None, seconds: float = TUNING_SECONDS) -> Tuning:
        """Times each GPU kernel's blockings and work groups, and stores the winners on the board if their results hold.

        Whatever opens a plan with the same layers there, as the same user, then takes them.
        """
        if self._source.backend != "opencl":
            raise UsageError(
                "only OpenCL plans are tuned; the CPU's are settled when compiling. Give --backend opencl."
            )
        check_range("--seconds", seconds, 0, MAX_SECONDS)
        check = self._check(data)
        agreements: list[Agreement] = []
        with self._session(check.inputs) as session:
            stopwatch, board = self._stopwatch(session), session.conditions.target
            before = stopwatch.latency(DEPLOY_REPEATS, self._threads)
            self._listener.step(f"Tuning, for up to {seconds:g} seconds")
            found = session.runner.tune(
                seconds, lambda outputs: agreements.extend(check.judge(outputs, board, "stored"))
            )
            after = stopwatch.latency(DEPLOY_REPEATS, self._threads)
        counts = found["program_count"], found["programs_tuned"]
        return Tuning(session.conditions, found["tuning_path"], *counts, tuple(agreements), before, after)

    def profile(
        self, data: Data = None, runs: int = 200, seconds: float = 10, warmups: int = WARMUPS, mhz: float | None = None
    ) -> Profile:
        """`mhz` is the clock that the peak rate is worked out from, for a board that does not report its own."""
        repeats = Repeats(runs, seconds, warmups)
        if mhz is not None:
            check_range("--mhz", mhz, 1, MAX_MHZ)
        with self._session(self._inputs(data)) as session:
            return self._stopwatch(session).profile(repeats, mhz)

    def _inputs(self, data: Data) -> dict[str, Array]:
        return fit_inputs(data, self.inputs, self._listener, self.preprocessing)

    def _check(self, data: Data) -> Check:
        if isinstance(self._source, Graph):
            return Check.of(self._source, self._inputs(data), self._listener, self._max_error)
        if data is not None:
            raise UsageError("a bundle is checked with the sample stored in it; give --data to `sdk compile` instead")
        return Check.of_bundle(self._source)

    def _stopwatch(self, session: _Session) -> Stopwatch:
        return Stopwatch(self._name, session.bundle, session.runner, session.conditions, self._listener)

    @contextmanager
    def _session(self, inputs: Mapping[str, Array] | None, check: Check | None = None) -> Iterator[_Session]:
        """Connects first, so that an unreachable board costs no compile. With a check, sends the whole bundle."""
        with ExitStack() as stack:
            transport = stack.enter_context(closing(self._target.connect(self._board.core, self._listener)))
            system = None if isinstance(transport, LocalTransport) else self._adapt_to(transport)
            bundle = self._source
            if isinstance(bundle, Graph):
                scratch = Path(stack.enter_context(TemporaryDirectory(prefix="armplan-")))
                extras = check.as_files() if check else {}
                with _compiling:
                    bundle = write_bundle(bundle, self._board, scratch / "bundle", self._listener.step, extras)
            names = deployed_files(bundle) if check else (RUNNER, WEIGHTS)
            files = {name: (bundle.folder / name).read_bytes() for name in names}
            installation = Installation(transport, self._name, files, system.storage if system else None)
            vet = partial(check_memory, bundle, self._threads, system) if system else None
            stack.enter_context(installation.staged(self._listener, vet))
            runner = Runner(transport, bundle, installation, self._threads, self._target.timeout, self._listener)
            if inputs is not None:
                runner.give(inputs)
            conditions = Conditions(
                self._board.name, transport.name, self._threads, self._target.emulate, bundle.backend
            )
            yield _Session(bundle, installation, runner, conditions, system)

    def _adapt_to(self, transport: Transport) -> System:
        self._listener.step(f"Probing {transport.name}")
        system = probe(transport, self._target.folder)
        if isinstance(self._source, Bundle):
            check_runs(self._source.core, system, self._listener)
        else:
            requested = None if self._asked_board is UNPROBED else self._asked_board
            self._board = with_found_gpu(board_to_build(requested, system, self._listener), system)
            self._threads = self._asked_threads or self._board.threads
        system.storage.announce(self._listener)
        return system
