"""A model or bundle on one board: deploy it, run it, or time it there."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from copy import copy
from dataclasses import replace
from pathlib import Path

from armplan_boards import Board
from armplan_boards.board import MAX_THREADS
from armplan_compiler.backends.opencl.support import require_opencl
from armplan_compiler.bundle.check import Agreement, Check, Reference
from armplan_compiler.bundle.manifest import Bundle
from armplan_compiler.errors import UsageError
from armplan_compiler.ir.signature import tensors_of
from armplan_compiler.pipeline import SourceModel
from armplan_runtime.manifest import MANIFEST

from ..board.folder import display_path
from ..board.python import python_use
from ..board.select import board_of, board_to_reach
from ..data.inputs import Data, describe, write_arrays
from ..data.sequences import SequenceData, join_steps
from ..deploy.check_inputs import Interface, RunInputs, stored_check
from ..deploy.fleet import Fleet, Report, on_each
from ..deploy.restarted_runner import RestartedRunner
from ..deploy.runner import MAX_SECONDS
from ..deploy.services import require_same_inputs
from ..listener import SILENT, Listener
from ..output_files import check_destination
from ..reports.drawing import check_drawing, draw_predictions
from ..reports.types import NS_PER_MS, BackendBenchmarks, Benchmark, Deployment, Placement, Profile, Run, Tuning
from ..text import check_range
from ..transports.target import Target
from .model import Model, prepare
from .non_finite import warn_of_non_finite
from .predictions import Picture, output_reader
from .remote_model import RemoteModel
from .session import JobSpec, connect_for, open_session
from .timing import MAX_MHZ, WARMUPS, Repeats

DEPLOY_REPEATS = Repeats(runs=50, seconds=2)
TUNING_SECONDS = 300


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
        target = target or Target()
        if threads is not None:
            check_range("--threads", threads, 1, MAX_THREADS)
        check_range("--timeout", target.timeout, 1, MAX_SECONDS)
        if isinstance(source, Model):
            board = board_to_reach(board, target)
            target.check(board.name, board.core)  # before a calibration that takes minutes
            if source.options.backend == "opencl" and (board.gpu or not target.is_remote):  # else the probe decides
                require_opencl(board)
            model = prepare(source, listener)
            spec, graph = JobSpec(source.name, model, board, target, threads, listener), model.optimized.graph
            self.inputs, self.outputs = tensors_of(graph, graph.inputs), tensors_of(graph, graph.outputs)
            self.preprocessing, self._backend = graph.preprocessing, model.options.backend
            self.meaning, self.labels = graph.meaning, graph.labels
            self._interface = Interface.of(graph)
        else:
            bundle = Bundle.open(source)
            spec = JobSpec(Path(source).resolve().name, bundle, board_of(bundle, board), target, threads, listener)
            target.check(spec.board.name, spec.board.core)
            self.inputs, self.outputs = bundle.inputs, bundle.outputs
            self.preprocessing, self._backend = bundle.preprocessing, bundle.backend
            self.meaning, self.labels = bundle.meaning, bundle.labels
            self._interface = Interface.of(bundle)
        self._spec, self._listener = spec, listener

    def deploy(self, data: SequenceData = None, sequence: bool = False) -> Deployment:
        """Raises CheckError, and leaves the board as it was, unless its results match the host's."""
        return _deploy(self._spec, *self._check_inputs(data, sequence))

    def deploy_to(
        self, targets: Sequence[Target], data: SequenceData = None, sequence: bool = False
    ) -> Fleet[Deployment]:
        """Deploys to all of these at once, in place of the job's own target."""
        inputs, stored = self._check_inputs(data, sequence)
        return self.on_each(targets, lambda job: _deploy(job._spec, inputs, stored))

    def on(self, target: Target, listener: Listener | None = None) -> "Job":
        """The same job for another target. The model is not imported or quantized again."""
        target.check(self._spec.board.name, self._spec.board.core)
        job = copy(self)
        job._listener = listener or self._listener
        job._spec = replace(self._spec, target=target, listener=job._listener)
        return job

    def on_each(self, targets: Sequence[Target], action: Callable[["Job"], Report]) -> Fleet[Report]:
        """Does something, such as `Job.bench`, on all of these at once. One board's failure stops no other."""
        return on_each(targets, lambda target, listener: action(self.on(target, listener)), self._listener)

    def probed_board(self) -> Board:
        """Connects, and says which profile the board's code would be built for."""
        with connect_for(self._spec) as connection:
            return connection.board

    def run(
        self,
        data: SequenceData = None,
        save: Path | str | None = None,
        sequence: bool = False,
        draw: Path | str | None = None,
    ) -> Run:
        """With `sequence`, the data holds a step for each run, and the state carries from one to the next.

        `draw` is a file for the picture with its predictions on it.
        """
        if data is None and self.inputs:
            wanted = ", ".join(f"{tensor.name!r} ({describe(tensor)})" for tensor in self.inputs)
            raise UsageError(f"give --data IN.npz, with an array for each input: {wanted}")
        if save is not None:
            check_destination("--save", Path(save))
        if draw is not None:
            check_drawing(Path(draw), [Path(data)] if isinstance(data, Path | str) else [])
        inputs = self._inputs(data, sequence)
        steps = inputs.steps
        picture = None if sequence else Picture.of(data, steps[0], self._interface)
        reader = output_reader(
            self._spec.source, self._interface, self.outputs, picture, draw is not None, self._listener
        )
        with open_session(self._spec, inputs) as session:
            self._listener.step("Running")
            done = session.runner.run_sequence(steps)
        outputs = join_steps(done.outputs) if sequence else done.outputs[0]
        warn_of_non_finite(done.outputs, steps, self._spec.source, self._listener)
        if save is not None:
            write_arrays(save, outputs)
        predictions = tuple(reader.read(outputs, picture)) if reader and not sequence else None
        if draw is not None and picture:
            draw_predictions(picture.image, predictions or (), Path(draw))
        return Run(
            session.conditions, outputs, done.first_ns / NS_PER_MS, len(steps) if sequence else None, predictions
        )

    def load(self) -> RemoteModel:
        """Compiles and uploads once, for any number of runs."""
        stack = ExitStack()
        session = stack.enter_context(open_session(self._spec, None))
        runner = session.runner.resident() or RestartedRunner(session.runner, bool(session.bundle.state))
        stack.callback(runner.close)
        threads = session.conditions.threads
        return RemoteModel(session.bundle, runner, threads, stack.close, self._listener, self._spec.source)

    def bench(
        self,
        data: SequenceData = None,
        runs: int = 200,
        seconds: float = 10,
        warmups: int = WARMUPS,
        sweep: bool = False,
        sequence: bool = False,
    ) -> Benchmark:
        """With `sweep`, also times every smaller count of threads. Of a sequence, the last step is timed."""
        repeats = Repeats(runs, seconds, warmups)
        with open_session(self._spec, self._inputs(data, sequence)) as session:
            return session.timer.bench(repeats, sweep)

    def bench_backends(
        self,
        data: SequenceData = None,
        runs: int = 200,
        seconds: float = 10,
        warmups: int = WARMUPS,
        sweep: bool = False,
        sequence: bool = False,
    ) -> BackendBenchmarks:
        """Times the CPU's plan and the GPU's. A CPU without fp16 runs float32 in its place."""
        if not isinstance(model := self._spec.source, SourceModel):
            raise UsageError("a bundle has only the back end that it was compiled for; give the model's file instead")
        repeats, inputs = Repeats(runs, seconds, warmups), self._inputs(data, sequence)
        half = model.options.half_precision
        with self._spec.target.held(self._listener) as target:  # tags could otherwise give two different boards
            spec = replace(self._spec, target=target)
            with open_session(replace(spec, source=model.on_backend("opencl", half)), inputs) as session:
                on_gpu = session.timer.bench(repeats, sweep)
            if half and not session.board.core.fp16:
                self._listener.notice(f"the CPU of {session.board.name} has no fp16, so it is timed in float32")
                half = False
            with open_session(replace(spec, source=model.on_backend("cpu", half)), inputs) as session:
                return BackendBenchmarks.of(session.timer.bench(repeats, sweep), on_gpu)

    def tune(self, data: Data = None, seconds: float = TUNING_SECONDS) -> Tuning:
        """Times each GPU kernel's blockings and work groups, and stores the fastest there if they pass the check.

        Whatever opens a plan with the same layers there, as the same user, then uses them.
        """
        if self._backend != "opencl":
            raise UsageError(
                "only OpenCL plans are tuned; CPU kernels are chosen when compiling. Give --backend opencl."
            )
        check_range("--seconds", seconds, 0, MAX_SECONDS)
        inputs, stored = self._check_inputs(data)
        agreements: list[Agreement] = []
        with open_session(self._spec, inputs, checked=True) as session:
            check, board = stored or session.check, session.conditions.target
            assert check
            before = session.timer.latency(DEPLOY_REPEATS)
            self._listener.step(f"Tuning, for up to {seconds:g} seconds")
            session.runner.send_inputs(check.inputs)
            found = session.runner.tune(
                seconds, lambda outputs: agreements.extend(check.judge(outputs, board, "stored")[Reference.OPTIMIZED])
            )
            after = session.timer.latency(DEPLOY_REPEATS)
        counts = found["program_count"], found["programs_tuned"]
        return Tuning(session.conditions, found["tuning_path"], *counts, tuple(agreements), before, after)

    def profile(
        self,
        data: SequenceData = None,
        runs: int = 200,
        seconds: float = 10,
        warmups: int = WARMUPS,
        mhz: float | None = None,
        sequence: bool = False,
    ) -> Profile:
        """`mhz` is the clock that the peak rate is worked out from, for a board that does not report its own."""
        repeats = Repeats(runs, seconds, warmups)
        if mhz is not None:
            check_range("--mhz", mhz, 1, MAX_MHZ)
        with open_session(self._spec, self._inputs(data, sequence)) as session:
            profile = session.timer.profile(repeats, mhz)
        if mhz is not None and profile.peak is None and profile.prediction is None:
            self._listener.notice("--mhz has no effect: no peak rate is known for this core, the emulator or a GPU")
        return profile

    def _inputs(self, data: SequenceData, sequence: bool = False) -> RunInputs:
        return RunInputs(data, self._interface, self._listener, sequence)

    def _check_inputs(self, data: SequenceData, sequence: bool = False) -> tuple[RunInputs, Check | None]:
        """A bundle brings its own check. A model's is made when it is compiled."""
        if not isinstance(self._spec.source, Bundle):
            return self._inputs(data, sequence), None
        if data is not None or sequence:
            raise UsageError("a bundle is checked with the sample stored in it; give --data to `sdk compile` instead")
        check = stored_check(self._spec.source)
        # The check starts with an empty cache, so its sample could allow no other to be timed.
        return self._inputs(None if self._interface.rules.carried else check.inputs), check


def _deploy(spec: JobSpec, inputs: RunInputs, stored: Check | None) -> Deployment:
    with open_session(spec, inputs, checked=True, deploying=True) as session:
        bundle, system, installation = session.bundle, session.system, session.installation
        if system:
            require_same_inputs(installation.store, (bundle.folder / MANIFEST).read_text)
        spec.listener.step("Checking the results")
        check = stored or session.check
        assert check
        results = session.runner.run_sequence([step.inputs for step in check.steps]).outputs
        verdict = check.judge_steps(results, session.conditions.target)
        latency = session.timer.latency(DEPLOY_REPEATS)
        python = (
            python_use(system, installation.store.absolute_current(), bundle.inputs, bundle.rules) if system else None
        )
        installation.activate()
    if system and system.storage.volatile:
        spec.listener.notice(f"{display_path(system.storage.folder)} is in RAM: deploy again after each boot")
    folder, placement = installation.current if system else None, Placement.of(bundle.backend, bundle.layers)
    return Deployment(
        session.conditions,
        folder,
        verdict[Reference.OPTIMIZED],
        latency,
        installation.sent,
        python,
        placement,
        imported_checks=verdict.get(Reference.IMPORTED, ()),
        float_checks=verdict.get(Reference.FLOAT, ()),
        checked_on_noise=check.on_noise,
        checked_steps=len(check.steps),
    )
