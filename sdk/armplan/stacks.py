"""Arrays whose samples are stacked along the first axis, read from .npy and .npz files a sample at a time."""

import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TypeAlias

import numpy as np
from numpy.lib import format as npy

from armplan_compiler.errors import UsageError
from armplan_compiler.graph import Array, DType, Shape

LONE_ARRAY = "arr_0"


@dataclass(frozen=True)
class StoredArray:
    file: Path
    member: str | None
    shape: Shape
    dtype: DType


Stack: TypeAlias = StoredArray | Array


def stacks_in(data: Path | Mapping[str, Array]) -> dict[str, Stack]:
    if not isinstance(data, Path):
        return {name: np.asarray(array) for name, array in data.items()}
    with _explained(data):
        if not zipfile.is_zipfile(data):
            return {LONE_ARRAY: _described(data, None)}
        with zipfile.ZipFile(data) as archive:
            return {member.removesuffix(".npy"): _described(data, member) for member in archive.namelist()}


def pieces(stack: Stack, shape: Shape, indices: Sequence[int]) -> Iterator[Array]:
    """Cuts the array into consecutive pieces of that shape, and gives the chosen ones."""
    if not isinstance(stack, StoredArray):
        yield from (stack.reshape(-1, *shape)[index, ...] for index in indices)
        return
    size = math.prod(shape) * stack.dtype.itemsize
    with _explained(stack.file), _opened(stack.file, stack.member) as stream:
        if _header(stream)[1]:  # in Fortran order, no sample lies in one piece
            stream.seek(0)
            yield from pieces(np.ascontiguousarray(npy.read_array(stream)), shape, indices)
            return
        start = stream.tell()
        for index in indices:
            stream.seek(start + index * size)
            yield np.frombuffer(stream.read(size), stack.dtype).reshape(shape)


def _described(file: Path, member: str | None) -> StoredArray:
    with _opened(file, member) as stream:
        shape, _, dtype = _header(stream)
    return StoredArray(file, member, shape, dtype)


def _header(stream: IO[bytes]) -> tuple[Shape, bool, DType]:
    read = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    return read(stream)


@contextmanager
def _opened(file: Path, member: str | None) -> Iterator[IO[bytes]]:
    with ExitStack() as stack:
        stream = file.open("rb") if member is None else stack.enter_context(zipfile.ZipFile(file)).open(member)
        yield stack.enter_context(stream)


@contextmanager
def _explained(file: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"cannot read {file}: {error.strerror}. Check the path.") from None
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError):
        raise UsageError(f"{file} is not a whole .npz or .npy file. Expected one, or a folder of images.") from None
