"""The handler of each command: it calls the API with the command's arguments, and returns a report."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from armplan_boards import Board
from armplan_compiler.errors import UsageError

from .. import api
from ..api.device import Device
from ..api.job import Job
from ..api.model import Model, ModelOptions
from ..board.select import AUTO
from ..data.labels import LabelledData
from ..deploy.fleet import Fleet, on_each
from ..listener import Listener
from ..output_files import check_destination
from ..transports.target import Target
from .arguments import Arguments


@dataclass(frozen=True)
class Handlers:
    args: Arguments
    listener: Listener

    def boards(self) -> list[Board]:
        return api.boards()

    def inspect(self) -> api.Inspection:
        return api.inspect(self.args.model(), self.listener)

    def estimate(self) -> api.Estimate:
        model = self.args.overriding(board=None).model()
        report = api.estimate(model, self.args["board"] or (), self.args["mhz"], self.listener)
        if self.args["save"]:
            api.save_json(report, self.args["save"])
        return report

    def compile(self) -> api.Compilation:
        args = self.args
        return api.compile(
            args.model(), args.chosen_board(), args["bundle"], args.sample(), self.listener, self._sequence
        )

    def quantize(self) -> api.QuantizedModel:
        args = self.args
        if args["quantize"] == "none":
            raise UsageError("`sdk quantize` makes only int8 or int4. Leave out --quantize none.")
        model = args.model(always_quantized=True)
        if args["backend"]:
            model.options.check()
            self.listener.notice("the file serves every back end and records none: give --backend when you deploy it")
        return api.quantize(model, args["save"], self.listener)

    def evaluate(self) -> api.Evaluation | api.DetectionEvaluation | Fleet[Any]:
        args = self.args.with_default_board("local")
        sources = [args.source()]
        if beside := args["beside"]:
            on_same_backend = ModelOptions(backend=args.chosen_backend())
            sources.append(beside if beside.is_dir() else Model(beside, options=on_same_backend))
        data = LabelledData(args["data"], args["classes"], args["label_offset"], args["limit"], args["images"])
        self._report_unused_flags(args)
        board, threads = args.chosen_board(), args.chosen_threads()
        if len(args.remotes) > 1:
            return api.evaluate_on(args.targets(), sources, data, board, threads, self.listener)
        return api.evaluate(sources, data, board, args.target(), threads, self.listener)

    def deploy(self) -> api.Deployment | Fleet[api.Deployment]:
        job, sample = self._job(**self.args.first_remote), self.args.sample()
        if len(self.args.remotes) > 1:
            return job.deploy_to(self.args.targets(), sample, self._sequence)
        return job.deploy(sample, self._sequence)

    def run(self) -> api.Run:
        args = self.args
        self._check_destinations({"--save": args["save"], "--draw": args["draw"]})
        return self._job().run(args.sample(), args["save"], self._sequence, args["draw"])

    def bench(self) -> api.Benchmark | api.BackendBenchmarks | Fleet[Any]:
        args, on_both = self.args, self.args.chosen_backend() == "all"
        job = self._job(**args.first_remote, **({"backend": "opencl"} if on_both else {}))
        repeats, sample = (args["runs"], args["seconds"], args["warmups"]), args.sample()

        def bench(job: Job) -> api.Benchmark | api.BackendBenchmarks:
            return (job.bench_backends if on_both else job.bench)(sample, *repeats, bool(args["sweep"]), self._sequence)

        fleet = job.on_each(args.targets(), bench) if len(args.remotes) > 1 else None
        report = fleet or bench(job)
        if args["save"]:
            api.save_json(report, args["save"])
        return report

    def profile(self) -> api.Profile:
        args = self.args
        self._check_destinations({"--save": args["save"], "--html": args["html"], "--trace": args["trace"]})
        repeats = args["runs"], args["seconds"], args["warmups"]
        report = self._job().profile(args.sample(), *repeats, args["mhz"], self._sequence)
        for save, file in (api.save_json, args["save"]), (api.save_html, args["html"]), (api.save_trace, args["trace"]):
            if file:
                save(report, file)
        return report

    def tune(self) -> api.Tuning:
        return self._job(backend=self.args["backend"] or "opencl").tune(self.args.sample(), self.args["seconds"])

    def compare(self) -> api.Comparison:
        return api.compare(self.args.files)

    def probe(self) -> object:
        return self._on_boards(Device.probe)

    def selftest(self) -> api.SelfTest:
        args = self.args.with_default_board(AUTO)
        self._report_unused_flags(args)
        board, save = args.chosen_board(), args["save"] or Path("selftest.json")
        return api.selftest(board, args.target(), args.chosen_threads(), args["backend"], save, self.listener)

    def status(self) -> object:
        name = self.args.deployed_name() if self.args.files else None
        return self._on_boards(lambda board: board.status(name))

    def rollback(self) -> object:
        name = self.args.deployed_name()
        return self._on_boards(lambda board: board.rollback(name))

    def remove(self) -> object:
        name = self.args.deployed_name()
        if name is None:
            raise UsageError("name the model to remove; `sdk status` lists them")
        remove = Device.remove_service if self.args["service"] else Device.remove
        return self._on_boards(lambda board: remove(board, name, bool(self.args["yes"])))

    def service(self) -> object:
        name, pipeline = self.args.deployed_name(), self.args["pipeline"]
        if self.args["print"]:
            return self._on_boards(lambda board: board.service_file(pipeline, name))
        return self._on_boards(lambda board: board.install_service(pipeline, name, bool(self.args["yes"])))

    def gated(self, measure: Callable[[], object]) -> object:
        """The limits and file names are checked first, so that a typing mistake wastes no run."""
        args, gates = self.args, self.args.gates()
        self._check_destinations({f"--{name}": args[name] for name in ("save", "markdown", "junit")})
        gated = api.gate(report := measure(), gates)
        for save, file in (api.save_markdown, args["markdown"]), (api.save_junit, args["junit"]):
            if file:
                save(gated, file)
        return report if gates == api.Gates() else gated

    @property
    def _sequence(self) -> bool:
        return bool(self.args["sequence"])

    def _job(self, **overrides: Any) -> Job:
        args = self.args.overriding(**overrides)
        self._report_unused_flags(args)
        return Job(args.source(), args.chosen_board(), args.target(), args.chosen_threads(), self.listener)

    def _on_boards(self, action: Callable[[Device], object]) -> object:
        args = self.args.with_default_board(AUTO)

        def perform(target: Target, listener: Listener) -> object:
            return action(Device(target, args.chosen_board() or AUTO, listener))

        self._report_unused_flags(args)
        first, *others = args.targets()
        return on_each([first, *others], perform, self.listener) if others else perform(first, self.listener)

    def _report_unused_flags(self, args: Arguments) -> None:
        for notice in args.unused_flag_notices():
            self.listener.notice(notice)

    def _check_destinations(self, files: Mapping[str, Path | None]) -> None:
        named = {flag: file for flag, file in files.items() if file}
        for flag, file in named.items():
            check_destination(flag, file, self.args.model_files())
        if len({file.resolve() for file in named.values()}) < len(named):
            raise UsageError(f"{' and '.join(named)} each need a file of their own")
