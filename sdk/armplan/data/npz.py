"""Arrays in .npy and .npz files, read whole or, where samples are stacked in them, a sample at a time."""

import lzma
import math
import tokenize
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
from armplan_compiler.ir.graph import Array, DType, Shape

LONE_ARRAY = "arr_0"
CHUNK_BYTES = 1 << 20
DAMAGE = (
    zipfile.BadZipFile, zlib.error, lzma.LZMAError, tokenize.TokenError, SyntaxError, EOFError, ValueError, TypeError,
    LookupError, OverflowError, RuntimeError,
)  # fmt: skip
"""What zipfile, its codecs and NumPy's header parser raise."""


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
        with data.open("rb") as stream:
            if stream.peek().startswith(npy.MAGIC_PREFIX):
                return {LONE_ARRAY: _described(data, None, stream, data.stat().st_size)}
        with zipfile.ZipFile(data) as archive:
            return {
                entry.filename.removesuffix(".npy"): _described(
                    data, entry.filename, archive.open(entry), entry.file_size
                )
                for entry in archive.infolist()
            }


def whole(stack: Stack) -> Array:
    if not isinstance(stack, StoredArray):
        return stack
    with _explained(stack.file), _opened(stack.file, stack.member) as stream:
        array = npy.read_array(stream, allow_pickle=False)
        _check_sum(stack, stream)
    return array


def pieces(stack: Stack, shape: Shape, indices: Sequence[int]) -> Iterator[Array]:
    """Cuts the array into consecutive pieces of that shape, and gives the chosen ones."""
    if not isinstance(stack, StoredArray):
        yield from (stack.reshape(-1, *shape)[index, ...] for index in indices)
        return
    size = math.prod(shape) * stack.dtype.itemsize
    with _explained(stack.file), _opened(stack.file, stack.member) as stream:
        if _header(stream)[1]:  # in Fortran order, no sample lies in one piece
            yield from pieces(np.ascontiguousarray(whole(stack)), shape, indices)
            return
        start = stream.tell()
        _check_sum(stack, stream)
        for index in indices:
            stream.seek(start + index * size)
            yield np.frombuffer(stream.read(size), stack.dtype).reshape(shape)


def _check_sum(stack: StoredArray, stream: IO[bytes]) -> None:
    """zipfile checks a member's CRC on reaching its end."""
    while stack.member and stream.read(CHUNK_BYTES):
        pass


def _described(file: Path, member: str | None, stream: IO[bytes], size: int) -> StoredArray:
    shape, _, dtype = _header(stream)
    is_held = dtype.hasobject or math.prod(shape) * dtype.itemsize <= size - stream.tell()
    if min(shape, default=0) < 0 or not is_held:
        raise ValueError("the header promises more than the file holds")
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
    except (OSError, *DAMAGE) as error:
        if isinstance(error, OSError) and error.filename:  # a bad offset or stream names no file
            raise UsageError(f"cannot read {file}: {error.strerror}. Check the path.") from None
        raise UsageError(
            f"{file} is not a whole .npz or .npy file of numbers. Expected images, or what "
            "numpy.savez(FILE, **{INPUT_NAME: array}) writes. Copy or write it again."
        ) from None
