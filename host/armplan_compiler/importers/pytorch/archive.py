"""The zip archive around a program: its JSON and its raw tensors. The pickles in it are never opened."""

import io
import json
import zipfile
import zlib
from functools import cached_property
from typing import Any

import numpy as np

from ... import limits
from ...errors import ModelError
from ...ir.graph import FLOAT32, Array, Node, constant, require
from ..core.checks import DAMAGED_DATA, DamagedError, decoding, require_intact
from ..core.formats import EXPORT_PT2, OLD_PT2
from ..core.source import ModelFile
from ..lowerings.quantization import from_bfloat16
from .schema import MAJOR_VERSION, Json, TensorType, checked, member, tensor_type

_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError)


class Archive:
    def __init__(self, file: ModelFile) -> None:
        self._path = file.path
        try:
            with decoding():
                self._zip = zipfile.ZipFile(io.BytesIO(file.content))
        except _ZIP_ERRORS as error:
            raise DamagedError(DAMAGED_DATA) from error
        limits.require_file(file.path, sum(entry.file_size for entry in self._zip.infolist()))
        self._entries = {entry.filename.partition("/")[2]: entry for entry in self._zip.infolist()}
        self._storages: dict[str, bytes] = {}
        require_intact(self._read("archive_format") == b"pt2")
        if "byteorder" in self._entries and self._read("byteorder") != b"little":
            raise ModelError(f"{file.path} was saved on a big-endian machine. Export it on a little-endian one.")
        self._stored = self._stored_tensors()

    def program(self) -> Json:
        program = self._json(f"models/{self._program_name}.json")
        version = member(program, "schema_version", dict)
        major, minor = member(version, "major", int), member(version, "minor", int)
        if major != MAJOR_VERSION:
            raise ModelError(
                f"{self._path} has version {major}.{minor} of PyTorch's export schema, and armplan reads version "
                f"{MAJOR_VERSION}. Export it with PyTorch 2.9 to 2.14, or upgrade armplan."
            )
        return program

    def tensor(self, name: str) -> Node:
        """A parameter, buffer or constant. Floats become float32, and a complex number a last axis of two of them."""
        require_intact(name in self._stored, f"the archive does not hold {name!r}; export the model again")
        folder, payload = self._stored[name]
        require(
            not member(payload, "use_pickle", bool),
            "it is stored as a pickle, which is never run; export the model with plain tensors, not subclasses",
        )
        stored, path = tensor_type(member(payload, "tensor_meta", dict)), folder + member(payload, "path_name", str)
        require(stored.dtype_name, "it is sparse, or of a type that is not supported; export it as float32 or int8")
        limits.require_tensor(stored.example_shape, stored.dtype.itemsize)
        if path not in self._storages:
            self._storages[path] = self._read(path)
        data = _elements(self._storages[path], stored)
        data = np.stack([data.real, data.imag], -1) if stored.is_complex else data
        return constant(data, FLOAT32 if data.dtype.kind == "f" else None)

    @cached_property
    def _program_name(self) -> str:
        names = [path[len("models/") : -len(".json")] for path in self._entries if _is_program(path)]
        if len(names) == 1 or "model" in names:
            return "model" if "model" in names else names[0]
        held = f"{len(names)} programs" if names else "no program, as a package of AOTInductor does"
        raise ModelError(f"{self._path} holds {held}. Save one program by itself:\n{EXPORT_PT2}")

    def _stored_tensors(self) -> dict[str, tuple[str, Any]]:
        if f"data/weights/{self._program_name}.pt" in self._entries:
            raise ModelError(f"{self._path} is {OLD_PT2}")
        found: dict[str, tuple[str, Any]] = {}
        for kind in "constants", "weights":
            config = member(self._json(f"data/{kind}/{self._program_name}_{kind}_config.json"), "config", dict)
            found |= {name: (f"data/{kind}/", payload) for name, payload in config.items()}
        return found

    def _json(self, path: str) -> Json:
        if path in self._entries:
            limits.require_program_text(self._entries[path].file_size)
        content = self._read(path)
        with decoding():
            parsed = json.loads(content)
        record: Json = checked(parsed, dict)
        return record

    def _read(self, path: str) -> bytes:
        """zipfile checks the entry's CRC-32. It can bound what it unpacks only for these two methods."""
        entry = self._entries.get(path)
        if entry is None or entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise DamagedError(DAMAGED_DATA)
        try:
            with decoding(), self._zip.open(entry) as file:
                return file.read(entry.file_size + 1)
        except _ZIP_ERRORS as error:
            raise DamagedError(DAMAGED_DATA) from error


def _is_program(path: str) -> bool:
    return path.startswith("models/") and path.endswith(".json")


def _elements(storage: bytes, stored: TensorType) -> Array:
    """Several tensors may share one storage, each with its own offset and strides."""
    if 0 in stored.example_shape:
        return np.empty(stored.example_shape, stored.dtype)
    require(storage, "the archive holds no values for it; export the model with real weights, not fake or meta ones")
    is_bfloat16 = stored.dtype_name == "bfloat16"
    dtype = np.dtype("uint16" if is_bfloat16 else "uint8" if stored.dtype_name == "bool" else stored.dtype)
    axes = list(zip(stored.example_shape, stored.strides, strict=True))
    last = stored.offset + sum((size - 1) * stride for size, stride in axes)
    require_intact(min(stored.offset, *stored.strides, 0) == 0 and (last + 1) * dtype.itemsize <= len(storage))
    strides = [stride * dtype.itemsize * (size > 1) for size, stride in axes]
    data: Array = np.ndarray(stored.example_shape, dtype, storage, stored.offset * dtype.itemsize, strides)
    return from_bfloat16(data) if is_bfloat16 else np.asarray(data, stored.dtype, order="C")
