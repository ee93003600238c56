"""Whether a plan fits in the memory of a system that was probed."""

from collections.abc import Mapping

from armplan_compiler.bundle.manifest import Bundle
from armplan_compiler.errors import BoardError

from ..text import format_size
from .folder import display_path
from .probe import System

ASSUMED_SPARE_BYTES = 16 << 20
"""For a board that does not report its memory."""


def check_memory(bundle: Bundle, threads: int, system: System, uploads: Mapping[str, int]) -> None:
    """`uploads` is the size of each file that the board lacks. A board that does not report its memory passes."""
    total, available = system.memory_bytes, system.available_memory_bytes
    if total is None:
        return
    needs = _needs(bundle, threads, system, uploads)
    need, room = sum(needs.values()), total if available is None else available
    if need <= room:
        return
    parts = ", ".join(f"{format_size(size)} of {what}" for what, size in needs.items())
    has = format_size(total) if available is None else f"{format_size(available)} available of {format_size(total)}"
    helps = {
        "stop other programs on the board": need <= total,
        "give --threads 1": sum(_needs(bundle, 1, system, uploads).values()) <= room,
        f"give a --folder on a disk, as {display_path(system.storage.folder)} is in RAM": system.storage.volatile,
        "give --optimize size": True,
        "make the model smaller with --quantize int8 or smaller --input shapes": True,
    }
    ways = ", or ".join(way for way, helpful in helps.items() if helpful)
    raise BoardError(
        f"the model needs {format_size(need)} of memory ({parts}), but {system.target} ({bundle.board}) has {has}. "
        f"Nothing was sent.\nTo make it fit, {ways}."
    )


def spare_bytes(bundle: Bundle, threads: int, system: System, uploads: Mapping[str, int]) -> int:
    """The room for data files beside the running model. Memory always counts, since a console sends through /tmp."""
    memory, disk = system.available_memory_bytes or system.memory_bytes, system.storage.free_bytes
    spare = ASSUMED_SPARE_BYTES if memory is None else memory - sum(_needs(bundle, threads, system, uploads).values())
    return min(spare, disk - sum(uploads.values())) if disk else spare


def _needs(bundle: Bundle, threads: int, system: System, uploads: Mapping[str, int]) -> dict[str, int]:
    inputs, outputs = (sum(tensor.nbytes for tensor in tensors) for tensors in (bundle.inputs, bundle.outputs))
    activations = bundle.arena_bytes + (threads - 1) * bundle.scratch_bytes + inputs  # the runner keeps a copy
    # The GPU copies the weights. Their file's pages can then be dropped, unless the file itself is in RAM.
    weights = {"weights on the GPU" if bundle.backend == "opencl" else "weights": bundle.weights_bytes}
    if not system.storage.volatile:
        return weights | {"activations": activations}
    files = {"new files": sum(uploads.values()) + inputs + outputs}  # the CPU maps the weights from theirs
    return files | (weights if bundle.backend == "opencl" else {}) | {"activations": activations}
