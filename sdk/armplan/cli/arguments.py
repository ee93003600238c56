"""What was typed on the command line, completed from armplan.toml and put in the API's terms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from armplan_boards import Board
from armplan_compiler.bundle.manifest import Bundle
from armplan_compiler.errors import UsageError
from armplan_runtime.manifest import MANIFEST, SUMS

from ..api.model import Model, ModelOptions
from ..api.settings import BoardSettings, Settings, load_settings, with_options
from ..board.select import board_of
from ..options import FP16, HOST, INT8, OPTIONS, PLACE, SERIAL, Option, options_filling
from ..reports.gates import Gates
from ..transports.target import Target

OPTION_NAMES = {option.name for option in OPTIONS}
REPEATED_TARGETS = ("host", "place")


@dataclass(frozen=True)
class Arguments:
    values: Mapping[str, Any]
    """By option name, in the order typed. An option that was not typed is here only if its row has a default."""

    def __getitem__(self, name: str) -> Any:
        """None for an option that was not given, or that this command does not take."""
        if name not in OPTION_NAMES:
            raise KeyError(name)
        return self.values.get(name)

    def overriding(self, **values: Any) -> "Arguments":
        return Arguments({**self.values, **values})

    @property
    def files(self) -> Sequence[Path]:
        return self["files"] or ()

    @property
    def remotes(self) -> list[tuple[str, str]]:
        """Each --host and --place, as its option's name and its value."""
        return [(name, value) for name in REPEATED_TARGETS for value in self[name] or ()]

    @property
    def first_remote(self) -> dict[str, tuple[str, ...]]:
        """The overrides that leave only the first of those."""
        return dict.fromkeys(REPEATED_TARGETS, ()) | {name: (value,) for name, value in self.remotes[:1]}

    @cached_property
    def named_bundle(self) -> Bundle | None:
        return Bundle.open(self.files[0]) if self._names_bundle() else None

    def source(self) -> Model | Path:
        if (bundle := self.named_bundle) is None:
            return self.model()
        if any(option.name != "backend" for option in self._given(ModelOptions)):
            raise UsageError(f"{bundle.folder} is already compiled; give the model's options to `sdk compile`")
        if self["backend"] not in (None, bundle.backend):
            raise UsageError(
                f"{bundle.folder} was compiled for --backend {bundle.backend}; give the model's file instead"
            )
        return bundle.folder

    def model(self, always_quantized: bool = False) -> Model:
        if self._names_bundle():
            raise UsageError(f"{self.files[0]} is a bundle, which is already compiled. Name the model's file.")
        typed = self._parsed(ModelOptions)
        options = replace(with_options(self._model_settings.options, typed), backend=self.chosen_backend())
        in_effect = {INT8: bool(options.quantize) or always_quantized, FP16: options.precision == "fp16"}
        if unused := self._without_effect(ModelOptions, in_effect):
            flag, needed = unused[0].flag, unused[0].needs[0]
            raise UsageError(f"{flag} has no effect without {needed}. Add that, or leave it out.")
        return Model(*(self.files or self._settings.model), options=options)

    def chosen_backend(self) -> str | None:
        typed: str | None = self["backend"]
        if typed or self._names_bundle():
            return typed
        return self._board_settings.backend or self._settings.options.backend

    def chosen_board(self) -> Board | str | None:
        return self["board"] or (board_of(self.named_bundle, None) if self.named_bundle else self._settings.board)

    def with_default_board(self, default: str) -> "Arguments":
        """Uses `default` if neither --board, the bundle nor armplan.toml names a board."""
        return self if self.chosen_board() else self.overriding(board=default)

    def chosen_threads(self) -> int | None:
        return self._board_settings.threads if self["threads"] is None else self["threads"]

    def sample(self) -> Path | None:
        return self["data"] or self._model_settings.data

    def model_files(self) -> list[Path]:
        if bundle := self.named_bundle:
            return [bundle.folder / name for name in bundle.files]
        return list(self.files or self._settings.model)

    def deployed_name(self) -> str | None:
        """The model's name on the board. Users give its files, its bundle, or the name that `status` lists."""
        if self._names_bundle():
            return self.files[0].resolve().name
        is_caffe2_pair = len(self.files) == 2 and all(file.is_file() for file in self.files)
        if len(self.files) > 1 and not is_caffe2_pair:
            raise UsageError(f"name one model at a time, not {len(self.files)}")
        return min((file.stem if file.is_file() else file.name for file in self.model_files()), default=None)

    def target(self) -> Target:
        if len(self.remotes) > 1:
            raise UsageError("this command takes one --host or --place. Run it once for each board.")
        return self.targets()[0]

    def targets(self) -> list[Target]:
        """One for each --host and --place."""
        typed = {name: value for name, value in self._parsed(Target).items() if name not in REPEATED_TARGETS}
        per_target = [typed | {name: value} for name, value in self.remotes] or [typed]
        return [with_options(self._board_settings.target, values) for values in per_target]

    def gates(self) -> Gates:
        fields = {option.name: str(option.field).partition(".")[2] for option in options_filling(Gates)}
        return Gates(**{fields[name]: value for name, value in self._parsed(Gates).items()})

    def unused_flag_notices(self) -> list[str]:
        """A notice for each typed flag that has no effect on this kind of target, grouped by what it needs."""
        target = self.targets()[0]
        kinds = {HOST: target.host, SERIAL: target.serial, PLACE: target.place}
        unused = self._without_effect(Target, {flag: name is not None for flag, name in kinds.items()})
        return [
            f"{option.flag} has no effect without {' or '.join(option.needs)}"
            for option in sorted(unused, key=lambda option: (len(option.needs), option.needs, OPTIONS.index(option)))
            if self[option.name]
        ]

    @cached_property
    def _settings(self) -> Settings:
        return load_settings()

    @property
    def _model_settings(self) -> Settings:
        """Empty if armplan.toml is about another model, whose tensor names and data would not fit this one."""
        named, configured = ({file.resolve() for file in files} for files in (self.files, self._settings.model))
        applies = not named or named == configured or not (configured or self._names_bundle())
        return self._settings if applies else Settings()

    @property
    def _board_settings(self) -> BoardSettings:
        board = self.chosen_board()
        return self._settings.boards.get(board.name if isinstance(board, Board) else board or "", BoardSettings())

    def _names_bundle(self) -> bool:
        return len(self.files) == 1 and any((self.files[0] / name).exists() for name in (MANIFEST, SUMS))

    def _given(self, api_class: type) -> list[Option]:
        options = {option.name: option for option in options_filling(api_class)}
        return [options[name] for name in self.values if name in options]

    def _parsed(self, api_class: type) -> dict[str, Any]:
        return {option.name: option.type.from_flag(option.flag, self[option.name]) for option in self._given(api_class)}

    def _without_effect(self, api_class: type, in_effect: Mapping[str, bool]) -> list[Option]:
        given = self._given(api_class)
        return [option for option in given if option.needs and not any(in_effect[flag] for flag in option.needs)]
