"""What was typed on the command line, completed from armplan.toml and put in the API's terms."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from armplan_boards import Board
from armplan_compiler.bundle.manifest import Bundle
from armplan_compiler.errors import UsageError
from armplan_runtime.manifest import MANIFEST, SUMS

from ..api.choices import RECIPE_KEYS, with_choices
from ..api.model import Model, ModelOptions
from ..api.settings import BoardSettings, Settings, load_settings
from ..board.select import board_of
from ..text import parse_shape
from ..transports.target import Target

SSH_ONLY = ("identity", "accept_host_key", "replace_host_key", "legacy_ssh")


@dataclass(frozen=True)
class Flags:
    """Those that a command does not take keep these defaults."""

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
    identity: Path | None = None
    accept_host_key: bool = False
    replace_host_key: bool = False
    legacy_ssh: bool = False
    serial: str | None = None
    baud: int | None = None
    emulate: bool = False
    folder: str | None = None
    threads: int | None = None
    timeout: int | None = None

    runs: int = 0
    seconds: float = 0
    warmups: int = 0
    sweep: bool = False
    mhz: float | None = None

    classes: Path | None = None
    label_offset: int = 0
    limit: int | None = None
    beside: Path | None = None

    bundle: Path = Path()
    save: Path | None = None
    html: Path | None = None
    trace: Path | None = None

    @cached_property
    def named_bundle(self) -> Bundle | None:
        return Bundle.open(self.files[0]) if self._names_bundle() else None

    def source(self) -> Model | Path:
        if (bundle := self.named_bundle) is None:
            return self.model()
        if self.choices or self._typed_options() != ModelOptions():
            raise UsageError(f"{bundle.folder} is already compiled; give the model's options to `sdk compile`")
        if self.backend not in (None, bundle.backend):
            raise UsageError(
                f"{bundle.folder} was compiled for --backend {bundle.backend}; give the model's file instead"
            )
        return bundle.folder

    def model(self) -> Model:
        if self._names_bundle():
            raise UsageError(f"{self.files[0]} is a bundle, which is already compiled. Name the model's file.")
        typed, configured = self._typed_options(), self._model_settings.options
        options = replace(
            with_choices(configured, self.choices),
            inputs={**configured.inputs, **typed.inputs},
            outputs=typed.outputs or configured.outputs,
            constants={**configured.constants, **typed.constants},
            precision=typed.precision or configured.precision,
            backend=self.chosen_backend(),
        )
        for_int8 = {"calibration", *RECIPE_KEYS} - ({"max_error"} if options.precision == "fp16" else set())
        idle = [key for key in self.choices if key in for_int8]
        if idle and not options.quantize:
            raise UsageError(f"{_as_flag(idle[0])} has no effect without --quantize int8. Add that, or leave it out.")
        return Model(*(self.files or self._settings.model), options=options)

    def chosen_backend(self) -> str | None:
        if self.backend or self._names_bundle():
            return self.backend
        return self._board_settings.backend or self._settings.options.backend

    def chosen_board(self) -> Board | str | None:
        return self.board or (board_of(self.named_bundle, None) if self.named_bundle else self._settings.board)

    def on_board(self, default: str) -> "Flags":
        """As if --board were given, where nothing else names one."""
        return self if self.chosen_board() else replace(self, board=default)

    def chosen_threads(self) -> int | None:
        return self._board_settings.threads if self.threads is None else self.threads

    def sample(self) -> Path | None:
        return self.data or self._model_settings.data

    def model_files(self) -> list[Path]:
        if bundle := self.named_bundle:
            return [bundle.folder / name for name in bundle.files]
        return list(self.files or self._settings.model)

    def deployed_name(self) -> str | None:
        """Of the model that the arguments or armplan.toml name: by its files, its bundle, or as `status` lists it."""
        if self._names_bundle():
            return self.files[0].resolve().name
        is_caffe2_pair = len(self.files) == 2 and all(file.is_file() for file in self.files)
        if len(self.files) > 1 and not is_caffe2_pair:
            raise UsageError(f"name one model at a time, not {len(self.files)}")
        return min((file.stem if file.is_file() else file.name for file in self.model_files()), default=None)

    def target(self) -> Target:
        if len(self.hosts) > 1:
            raise UsageError("this command takes one --host; deploy, probe, status, rollback and remove take several")
        return self.targets()[0]

    def targets(self) -> list[Target]:
        return [self._target(host) for host in self.hosts] or [self._target(None)]

    def idle_notices(self) -> list[str]:
        """About typed flags that this kind of target has no use for."""
        target = self.targets()[0]
        needs = dict.fromkeys(SSH_ONLY, "--host") if target.host is None else {}
        needs |= {"baud": "--serial"} if target.serial is None else {}
        needs |= {} if target.is_remote else {"folder": "--host or --serial"}
        return [f"{_as_flag(key)} has no effect without {need}" for key, need in needs.items() if getattr(self, key)]

    @cached_property
    def _settings(self) -> Settings:
        return load_settings()

    @property
    def _model_settings(self) -> Settings:
        """Tensor names and data that were written for one model must not reach another."""
        named, configured = ({file.resolve() for file in files} for files in (self.files, self._settings.model))
        applies = not named or named == configured or not (configured or self._names_bundle())
        return self._settings if applies else Settings()

    @property
    def _board_settings(self) -> BoardSettings:
        board = self.chosen_board()
        return self._settings.boards.get(board.name if isinstance(board, Board) else board or "", BoardSettings())

    def _names_bundle(self) -> bool:
        return len(self.files) == 1 and any((self.files[0] / name).exists() for name in (MANIFEST, SUMS))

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

    def _target(self, host: str | None) -> Target:
        configured = self._board_settings.target
        if host is not None or self.serial is not None or self.emulate:
            configured = replace(configured, host=host, serial=self.serial, emulate=self.emulate)
        return replace(
            configured,
            **{key: getattr(self, key) or getattr(configured, key) for key in (*SSH_ONLY, "folder")},
            baud=configured.baud if self.baud is None else self.baud,
            timeout=configured.timeout if self.timeout is None else self.timeout,
        )


def _as_flag(key: str) -> str:
    return f"--{key.replace('_', '-')}"


def _assignments(flag: str, words: Iterable[str]) -> dict[str, str]:
    values: dict[str, str] = {}
    for word in words:
        name, _, value = word.rpartition("=") if "=" in word else (word, "", "")
        if values.setdefault(name, value) != value:
            raise UsageError(f"{flag} gives {name!r} two different values; keep one")
    return values
