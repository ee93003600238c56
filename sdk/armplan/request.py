"""One command line, completed from armplan.toml and put in the API's terms."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from armplan_boards import Board
from armplan_compiler.bundle import Bundle
from armplan_compiler.errors import UsageError
from armplan_runtime.manifest import MANIFEST, SUMS

from . import api
from .board_choice import AUTO
from .choices import RECIPE_KEYS, with_choices
from .device import Device
from .fleet import on_each
from .job import Job
from .labels import LabelledData
from .listener import Listener
from .measuring.comparison import Comparison
from .measuring.files import require_places
from .model import Model, ModelOptions
from .reports import BackendBenchmarks, Benchmark, Compilation, Evaluation, Inspection, Profile, QuantizedModel, Tuning
from .settings import BoardSettings, Settings, load_settings
from .spelling import parse_shape
from .target import Target


@dataclass
class Request:
    listener: Listener
    files: Sequence[Path] = ()
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    constants: Sequence[str] = ()
    choices: Mapping[str, Any] = field(default_factory=dict)
    precision: str | None = None
    backend: str | None = None
    board: str | None = None
    data: Path | None = None
    hosts: Sequence[str] = ()
    folder: str | None = None
    replace_host_key: bool = False
    legacy_ssh: bool = False
    identity: Path | None = None
    accept_host_key: bool = False
    serial: str | None = None
    baud: int | None = None
    emulate: bool = False
    threads: int | None = None
    timeout: int | None = None
    bundle: Path = Path()
    save: Path | None = None
    runs: int = 0
    seconds: float = 0
    classes: Path | None = None
    label_offset: int = 0
    limit: int | None = None
    beside: Path | None = None
    warmups: int = 0
    sweep: bool = False
    html: Path | None = None
    trace: Path | None = None
    mhz: float | None = None

    @property
    def host(self) -> str | None:
        if len(self.hosts) > 1:
            raise UsageError("this command takes one --host; deploy, probe, status, rollback and remove take several")
        return self.hosts[0] if self.hosts else None

    def boards(self) -> list[Board]:
        return api.boards()

    def inspect(self) -> Inspection:
        return api.inspect(self._model(), self.listener)

    def compile(self) -> Compilation:
        return api.compile(self._model(), self._board_name(), self.bundle, self.sample(), self.listener)

    def quantize(self) -> QuantizedModel:
        assert self.save
        return api.quantize(
            replace(self, choices={**self.choices, "quantize": "int8"})._model(), self.save, self.listener
        )

    def evaluate(self) -> Evaluation:
        assert self.data
        source, board, target, threads = self._placed(default_board="local")
        others = [] if self.beside is None else [self.beside if self.beside.is_dir() else Model(self.beside)]
        data = LabelledData(self.data, self.classes, self.label_offset, self.limit)
        return api.evaluate([source, *others], data, board, target, threads, self.listener)

    def job(self) -> Job:
        return Job(*self._placed(), self.listener)

    def _placed(self, default_board: str | None = None) -> tuple[Model | Path, str | None, Target, int | None]:
        source: Model | Path
        if self._names_bundle():
            if self.choices or self._typed_options() != ModelOptions():
                raise UsageError(f"{self.files[0]} is already compiled; give the model's options to `sdk compile`")
            source = self.files[0]
            if self.backend not in (None, built := Bundle.open(source).backend):
                raise UsageError(f"{source} was compiled for --backend {built}; give the model's file instead")
            board, name = self.board, self.board or Bundle.open(source).board
        else:
            source = self._model()
            board = self._board_name() or default_board
            name = board or ""
        configured = self._settings.boards.get(name, BoardSettings())
        threads = configured.threads if self.threads is None else self.threads
        return source, board, self._target(configured.target), threads

    def bench(self) -> Benchmark | BackendBenchmarks:
        require_places(self.save)
        bench = replace(self, backend="opencl").job().bench_backends if self.backend == "all" else self.job().bench
        report = bench(self.sample(), self.runs, self.seconds, self.warmups, self.sweep)
        if self.save:
            api.save_json(report, self.save)
        return report

    def profile(self) -> Profile:
        require_places(self.save, self.html, self.trace)
        report = self.job().profile(self.sample(), self.runs, self.seconds, self.warmups, self.mhz)
        for save, file in (api.save_json, self.save), (api.save_html, self.html), (api.save_trace, self.trace):
            if file:
                save(report, file)
        return report

    def tune(self) -> Tuning:
        return replace(self, backend=self.backend or "opencl").job().tune(self.sample(), self.seconds)

    def compare(self) -> Comparison:
        return api.compare(self.files)

    def deploy(self) -> object:
        job = replace(self, hosts=self.hosts[:1]).job()
        return job.deploy_to(self._targets(), self.sample()) if len(self.hosts) > 1 else job.deploy(self.sample())

    def on_boards(self, action: Callable[[Device], object]) -> object:
        def perform(target: Target, listener: Listener) -> object:
            return action(Device(target, self._board_name() or AUTO, listener))

        first, *others = self._targets()
        return on_each([first, *others], perform, self.listener) if others else perform(first, self.listener)

    def deployed_name(self) -> str | None:
        """Of the model that the arguments or armplan.toml name: by its files, its bundle, or as `status` lists it."""
        files = self.files or self._settings.model
        if self._names_bundle():
            return files[0].resolve().name
        return min((file.stem if file.is_file() else file.name for file in files), default=None)

    def sample(self) -> Path | None:
        return self.data or self._model_settings.data

    @cached_property
    def _settings(self) -> Settings:
        return load_settings()

    @property
    def _model_settings(self) -> Settings:
        """Tensor names and data that were written for one model must not reach another."""
        named, configured = ({file.resolve() for file in files} for files in (self.files, self._settings.model))
        applies = not named or named == configured or not (configured or self._names_bundle())
        return self._settings if applies else Settings()

    def _names_bundle(self) -> bool:
        return len(self.files) == 1 and any((self.files[0] / name).exists() for name in (MANIFEST, SUMS))

    def _model(self) -> Model:
        if self._names_bundle():
            raise UsageError(f"{self.files[0]} is a bundle, which is already compiled. Name the model's file.")
        typed, configured = self._typed_options(), self._model_settings.options
        board = self._settings.boards.get(self._board_name() or "", BoardSettings())
        options = replace(
            with_choices(configured, self.choices),
            inputs={**configured.inputs, **typed.inputs},
            outputs=typed.outputs or configured.outputs,
            constants={**configured.constants, **typed.constants},
            precision=typed.precision or configured.precision,
            backend=self.backend or board.backend or self._settings.options.backend,
        )
        for_int8 = {"calibration", *RECIPE_KEYS} - ({"max_error"} if options.precision == "fp16" else set())
        idle = [key.replace("_", "-") for key in self.choices if key in for_int8]
        if idle and not options.quantize:
            raise UsageError(f"--{idle[0]} has no effect without --quantize int8. Add that, or leave it out.")
        return Model(*(self.files or self._settings.model), options=options)

    def _typed_options(self) -> ModelOptions:
        if bare := [word for word in self.constants if "=" not in word]:
            raise UsageError(f"--set takes NAME=VALUE, such as is_training=false, not {bare[0]!r}")
        shapes = _assignments("--input", self.inputs)
        return ModelOptions(
            inputs={name: parse_shape(name, text) for name, text in shapes.items()},
            outputs=tuple(self.outputs),
            constants=_assignments("--set", self.constants),
            precision=self.precision,
        )

    def _board_name(self) -> str | None:
        return self.board or self._settings.board

    def _targets(self) -> list[Target]:
        name = self.board or (Bundle.open(self.files[0]).board if self._names_bundle() else self._settings.board)
        configured = self._settings.boards.get(name or AUTO, BoardSettings()).target
        return [request._target(configured) for request in [replace(self, hosts=[h]) for h in self.hosts] or [self]]

    def _target(self, configured: Target) -> Target:
        if self.host is not None or self.serial is not None or self.emulate:
            configured = replace(configured, host=self.host, serial=self.serial, emulate=self.emulate)
        return replace(
            configured,
            identity=self.identity or configured.identity,
            accept_host_key=self.accept_host_key or configured.accept_host_key,
            baud=configured.baud if self.baud is None else self.baud,
            replace_host_key=self.replace_host_key or configured.replace_host_key,
            legacy_ssh=self.legacy_ssh or configured.legacy_ssh,
            folder=self.folder or configured.folder,
            timeout=configured.timeout if self.timeout is None else self.timeout,
        )


def _assignments(flag: str, words: Iterable[str]) -> dict[str, str]:
    values: dict[str, str] = {}
    for word in words:
        name, _, value = word.rpartition("=") if "=" in word else (word, "", "")
        if values.setdefault(name, value) != value:
            raise UsageError(f"{flag} gives {name!r} two different values; keep one")
    return values
