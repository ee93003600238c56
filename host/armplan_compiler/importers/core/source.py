"""A model as its file describes it, and what the user asks of its import."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from ...errors import ArmplanError, InternalError
from ...ir.graph import Array, DType, Quantization, Shape
from ...ir.metadata import Metadata
from .checks import require_text
from .operations import MALFORMED, Body
from .registry import OperatorRegistry

GivenShape: TypeAlias = Sequence[int | str]
"""Sizes, and names from `dims`."""


@dataclass(frozen=True)
class ImportOptions:
    inputs: Mapping[str, GivenShape | None] = field(default_factory=dict)
    """Fixes the shape of an input, or makes an inner tensor an input."""

    outputs: Sequence[str] = ()
    constants: Mapping[str, str | Array] = field(default_factory=dict)
    """Pins tensors to values: arrays, or text such as `false`, `0.5` and `1,2,3`."""

    dims: Mapping[str, str] = field(default_factory=dict)
    """For axes that the file names: a size, a range such as `1..128`, or a sum such as `past+1`."""

    state: Mapping[str, str] = field(default_factory=dict)
    """Inputs, each with the output that becomes its next value. A * in both stands for the same text."""

    signature: str | None = None
    """Which of the file's entry points to import."""

    carry_state: bool = False
    """Recurrent layers that take a whole sequence start from the state that the run before left, not from zero."""


@dataclass(frozen=True)
class ModelFile:
    path: Path
    content: bytes = field(repr=False)


@dataclass(frozen=True)
class Declared:
    """What the file says about a tensor. None stands for what it leaves open."""

    dtype: DType | None = None
    shape: tuple[int | None, ...] | None = None
    quantization: Quantization | None = None
    axis_names: tuple[str, ...] = ()
    """For each axis, the file's name for it, or an empty one."""


@dataclass(frozen=True)
class Variable:
    """A value that the file keeps from one run to the next, as the names of three tensors of the main body."""

    initial: str
    """A constant, or what is computed from constants. It gives the variable's shape and dtype too."""

    value: str
    """What a run starts with. Nothing in the body defines it."""

    next: str
    """What a run leaves. It is `value` itself if no run writes to the variable."""


@dataclass(frozen=True, eq=False)
class Source:
    operators: OperatorRegistry[Any]
    body: Body
    inputs: Sequence[str]
    declared: Mapping[str, Declared] = field(default_factory=dict)
    """The types of the inputs, and of any other tensors that the file describes."""

    aliases: Mapping[str, str] = field(default_factory=dict)
    """Maps a tensor's other names, which users may type and `inputs` and `body.outputs` may use, to its own."""

    never_outputs: frozenset[str] = frozenset()
    """Kinds of operation that are left out when outputs are inferred, such as assignments and savers."""

    notices: Sequence[str] = ()
    variables: Mapping[str, Variable] = field(default_factory=dict)
    """Their names become those of the graph's state, so they differ from those of the inputs."""

    signatures: Sequence[str] = ()
    """The entry points that --signature chooses from."""

    external_bytes: int = 0
    """The size of the weights that lie in other files."""

    shape_faults: Callable[[Mapping[str, Shape]], Mapping[str, str]] = lambda shapes: {}
    """From the inputs' shapes: for each input that the model does not take at its shape, the reason."""

    suggested_dims: Sequence[Mapping[str, str]] = ()
    """Values for --dim that the file itself suggests, best first."""

    metadata: Metadata = field(default_factory=Metadata)

    def __post_init__(self) -> None:
        require_text([*self.inputs, *self.body.outputs, *self.body.constants])

    def tensor(self, name: str) -> str:
        return self.aliases.get(name, name)


def reader(read: Callable[..., Source]) -> Callable[..., Source]:
    """Marks a format's `read` function. An exception that is not a refusal of the file becomes an InternalError."""

    @functools.wraps(read)
    def guarded(files: Sequence[ModelFile], **options: Any) -> Source:
        try:
            return read(files, **options)
        except (ArmplanError, MemoryError, *MALFORMED):
            raise
        except Exception as error:
            raise InternalError(f"reading {' and '.join(str(file.path) for file in files)}", error) from error

    return guarded
