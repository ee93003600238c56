"""What each command does with its flags."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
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
from .arguments import Flags


@dataclass(frozen=True)
class Request:
    flags: Flags
    listener: Listener

    def boards(self) -> list[Board]:
        return api.boards()

    def inspect(self) -> api.Inspection:
        return api.inspect(self.flags.model(), self.listener)

    def compile(self) -> api.Compilation:
        flags = self.flags
        return api.compile(flags.model(), flags.chosen_board(), flags.bundle, flags.sample(), self.listener)

    def quantize(self) -> api.QuantizedModel:
        flags = self.flags
        assert flags.save
        if (kind := flags.choices.get("quantize", "int8")) != "int8":
            raise UsageError(f"`sdk quantize` makes only int8. Leave out --quantize {kind}.")
        model = replace(flags, choices={**flags.choices, "quantize": "int8"}).model()
        if flags.backend:
            model.options.check()
            self.listener.notice("the file serves every back end and records none: give --backend when you deploy it")
        return api.quantize(model, flags.save, self.listener)

    def evaluate(self) -> api.Evaluation:
        flags = self.flags.on_board("local")
        assert flags.data
        sources = [flags.source()]
        if flags.beside:
            on_same_backend = ModelOptions(backend=flags.chosen_backend())
            sources.append(flags.beside if flags.beside.is_dir() else Model(flags.beside, options=on_same_backend))
        data = LabelledData(flags.data, flags.classes, flags.label_offset, flags.limit)
        self._mention_idle(flags)
        return api.evaluate(sources, data, flags.chosen_board(), flags.target(), flags.chosen_threads(), self.listener)

    def deploy(self) -> api.Deployment | Fleet[api.Deployment]:
        job, sample = self._job(hosts=self.flags.hosts[:1]), self.flags.sample()
        return job.deploy_to(self.flags.targets(), sample) if len(self.flags.hosts) > 1 else job.deploy(sample)

    def run(self) -> api.Run:
        self._check_destinations({"--save": self.flags.save})
        return self._job().run(self.flags.sample(), self.flags.save)

    def bench(self) -> api.Benchmark | api.BackendBenchmarks:
        flags = self.flags
        self._check_destinations({"--save": flags.save})
        bench = self._job(backend="opencl").bench_backends if flags.chosen_backend() == "all" else self._job().bench
        report = bench(flags.sample(), flags.runs, flags.seconds, flags.warmups, flags.sweep)
        if flags.save:
            api.save_json(report, flags.save)
        return report

    def profile(self) -> api.Profile:
        flags = self.flags
        self._check_destinations({"--save": flags.save, "--html": flags.html, "--trace": flags.trace})
        report = self._job().profile(flags.sample(), flags.runs, flags.seconds, flags.warmups, flags.mhz)
        for save, file in (api.save_json, flags.save), (api.save_html, flags.html), (api.save_trace, flags.trace):
            if file:
                save(report, file)
        return report

    def tune(self) -> api.Tuning:
        return self._job(backend=self.flags.backend or "opencl").tune(self.flags.sample(), self.flags.seconds)

    def compare(self) -> api.Comparison:
        return api.compare(self.flags.files)

    def probe(self) -> object:
        return self._on_boards(Device.probe)

    def status(self) -> object:
        name = self.flags.deployed_name() if self.flags.files else None
        return self._on_boards(lambda board: board.status(name))

    def rollback(self) -> object:
        name = self.flags.deployed_name()
        return self._on_boards(lambda board: board.rollback(name))

    def remove(self) -> object:
        name = self.flags.deployed_name()
        if name is None:
            raise UsageError("name the model to remove; `sdk status` lists them")
        return self._on_boards(lambda board: board.remove(name))

    def _job(self, **overrides: Any) -> Job:
        flags = replace(self.flags, **overrides)
        self._mention_idle(flags)
        return Job(flags.source(), flags.chosen_board(), flags.target(), flags.chosen_threads(), self.listener)

    def _on_boards(self, action: Callable[[Device], object]) -> object:
        flags = self.flags.on_board(AUTO)

        def perform(target: Target, listener: Listener) -> object:
            return action(Device(target, flags.chosen_board() or AUTO, listener))

        self._mention_idle(flags)
        first, *others = flags.targets()
        return on_each([first, *others], perform, self.listener) if others else perform(first, self.listener)

    def _mention_idle(self, flags: Flags) -> None:
        for notice in flags.idle_notices():
            self.listener.notice(notice)

    def _check_destinations(self, files: Mapping[str, Path | None]) -> None:
        named = {flag: file for flag, file in files.items() if file}
        for flag, file in named.items():
            check_destination(flag, file, self.flags.model_files())
        if len({file.resolve() for file in named.values()}) < len(named):
            raise UsageError("--save, --html and --trace each need a file of their own")
