"""The C API of armplan.h, through cffi."""

from __future__ import annotations

import os
import platform
import struct
import warnings
from functools import lru_cache
from pathlib import Path
from typing import Any, Mapping

from cffi import FFI

from .manifest import LIBRARY, WEIGHTS, BundleError

ffi = FFI()
ffi.cdef("""
    typedef struct {
        const char *name, *dtype;
        int32_t rank;
        const int32_t *shape;
        uint32_t bytes, offset;
    } ap_tensor;

    typedef struct {
        const char *name, *driver, *tuning_path;
        int32_t is_gpu;
    } ap_device;

    extern const char armplan_plan[1];
    const char *ap_status_text(int status);
    int32_t ap_input_count(const void *plan);
    int32_t ap_output_count(const void *plan);
    int32_t ap_layer_count(const void *plan);
    const ap_tensor *ap_input_tensor(const void *plan, int32_t index);
    const ap_tensor *ap_output_tensor(const void *plan, int32_t index);
    int ap_open(const void *plan, const char *weights_path, int32_t threads, void **model);
    void ap_close(void *model);
    void *ap_input(void *model, int32_t index);
    void *ap_output(void *model, int32_t index);
    int ap_set_input_shape(void *model, int32_t index, const int32_t *shape);
    size_t ap_output_shape(void *model, int32_t index, int32_t *shape);
    int32_t ap_state_length(void *model, const char *name);
    int ap_run(void *model);
    int ap_run_on(void *model, const char *input);
    void ap_reset(void *model);
    int ap_profile(void *model, uint64_t *layer_nanoseconds);
    const ap_device *ap_device_of(void *model);
""")

MAX_THREADS = 64
_UNREADABLE_WEIGHTS = 3
BAD_SHAPE, STATE_FULL = 12, 13


def load_library(folder: Path, target: Mapping[str, Any]) -> Any:
    try:
        return _opened(_spelled_by_inode(folder.resolve() / LIBRARY))
    except UnicodeEncodeError:
        raise BundleError(f"cffi cannot load from {folder}, whose path is not UTF-8. Rename or move it.") from None
    except OSError as error:
        raise BundleError(
            f"cannot load {folder / LIBRARY}, which was built for {target['board']} ({target['architecture']}), into "
            f"this {8 * struct.calcsize('P')}-bit Python on {platform.machine()}. If those differ, compile the model "
            f"for this board; if not, copy the bundle again. The loader said: {error.strerror or _last_clause(error)}"
        ) from None


def open_model(library: Any, folder: Path, threads: int) -> Any:
    """An ap_model, which is closed when nothing refers to it."""
    opened = ffi.new("void **")
    status = library.ap_open(library.armplan_plan, os.fsencode(folder / WEIGHTS), threads, opened)
    if status == _UNREADABLE_WEIGHTS:
        raise BundleError(f"cannot read {folder / WEIGHTS}: {os.strerror(ffi.errno)}. Copy the bundle again.")
    if status:
        raise BundleError(f"cannot open the bundle {folder}: {text(library.ap_status_text(status))}.")
    return ffi.gc(opened[0], lambda model: library.ap_close(model))


def device_name(library: Any, model: Any) -> str:
    device = library.ap_device_of(model)
    name = text(device.name)
    if not device.is_gpu:
        warnings.warn(f"the OpenCL device {name} is not a GPU", RuntimeWarning, stacklevel=3)
    return name


def memory_of(model: Any, pointer: Any, size: int) -> Any:
    """Part of the arena, as a buffer that keeps the model open for as long as it lives."""
    return ffi.buffer(ffi.gc(pointer, lambda _: model), size)


def text(pointer: Any) -> str:
    string = ffi.string(pointer)
    assert isinstance(string, bytes)
    return string.decode(errors="replace")


@lru_cache(maxsize=None)
def _opened(path: str) -> Any:
    """cffi keeps every library object that it makes, so each file gets only one."""
    return ffi.dlopen(path)


def _spelled_by_inode(path: Path) -> str:
    """dlopen answers a path it has seen with the library it loaded then, even if the bundle was since recompiled.

    So each file gets a spelling of its own, with the bits of its inode written as "./" and "/".
    """
    bits = f"{path.stat().st_ino:b}".replace("1", "./").replace("0", "/")
    return f"{path.parent}/{bits}{path.name}"


def _last_clause(error: OSError) -> str:
    return str(error).split(".  Additionally")[0].rpartition(f"{LIBRARY}: ")[2]
