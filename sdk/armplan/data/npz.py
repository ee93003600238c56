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

NPY_ARRAY_NAME = "arr_0"
CHUNK_BYTES = 1 << 20
CORRUPTION_ERRORS = (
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


LazyArray: TypeAlias = StoredArray | Array


def open_arrays(data: Path | Mapping[str, Array]) -> dict[str, LazyArray]:
    if not isinstance(data, Path):
        return {name: np.asarray(array) for name, array in data.items()}
    with _read_errors(data):
        with data.open("rb") as stream:
            if stream.peek().startswith(npy.MAGIC_PREFIX):
                return {NPY_ARRAY_NAME: _stored_array(data, None, stream, data.stat().st_size)}
        with zipfile.ZipFile(data) as archive:
            return {
                entry.filename.removesuffix(".npy"): _stored_array(
                    data, entry.filename, archive.open(entry), entry.file_size
                )
                for entry in archive.infolist()
            }


def load_array(array: LazyArray) -> Array:
    if not isinstance(array, StoredArray):
        return array
    with _read_errors(array.file), _opened(array.file, array.member) as stream:
        values = npy.read_array(stream, allow_pickle=False)
        _verify_crc(array, stream)
    return values


def read_samples(array: LazyArray, shape: Shape, indices: Sequence[int]) -> Iterator[Array]:
    """Treats the array as consecutive samples of that shape, and yields those at the indices."""
    if not isinstance(array, StoredArray):
        yield from (array.reshape(-1, *shape)[index, ...] for index in indices)
        return
    size = math.prod(shape) * array.dtype.itemsize
    with _read_errors(array.file), _opened(array.file, array.member) as stream:
        if _header(stream)[1]:  # in Fortran order, a sample is not contiguous
            yield from read_samples(np.ascontiguousarray(load_array(array)), shape, indices)
            return
        start = stream.tell()
        _verify_crc(array, stream)
        for index in indices:
            stream.seek(start + index * size)
            yield np.frombuffer(stream.read(size), array.dtype).reshape(shape)


def _verify_crc(array: StoredArray, stream: IO[bytes]) -> None:
    """zipfile checks a member's CRC on reaching its end."""
    while array.member and stream.read(CHUNK_BYTES):
        pass


def _stored_array(file: Path, member: str | None, stream: IO[bytes], size: int) -> StoredArray:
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
    with ExitStack() as opened:
        stream = file.open("rb") if member is None else opened.enter_context(zipfile.ZipFile(file)).open(member)
        yield opened.enter_context(stream)


@contextmanager
def _read_errors(file: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, *CORRUPTION_ERRORS) as error:
        if isinstance(error, OSError) and error.filename:  # a bad offset or stream names no file
            raise UsageError(f"cannot read {file}: {error.strerror}. Check the path.") from None
        raise UsageError(
            f"{file} is not a whole .npz or .npy file of numbers. Expected what "
            "numpy.savez(FILE, **{INPUT_NAME: array}) writes, or an image with a suffix such as .png. "
            "Copy or write it again."
        ) from None
