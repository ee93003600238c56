"""How large a model may be. Each limit is checked before the memory or time that it guards is spent.

docs/formats.md states them for users.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from .errors import LimitError, ModelError

GIB = 2**30

FILE_BYTES = 2 * GIB
PROGRAM_TEXT_BYTES = GIB // 2
RANK = 32
TENSOR_BYTES = GIB
WINDOW = 2**24
BATCH = 4096
NODES = 100_000
ITERATIONS = 10_000
NESTED_ITERATIONS = 100_000
NESTING = 50
CONSTANT_BYTES = 2 * GIB
FOLDING_STEPS = 10**10
STEPS_PER_OPERATOR = 20_000
PLAN_BYTES = 2 * GIB
"""The limit for the arena and for the weights, since offsets are 32-bit. On a 32-bit board it limits their sum."""

SMALLER = "Give smaller shapes with --input, or cut the model with --output"


def require_file(path: Path, size: int) -> None:
    if size > FILE_BYTES:
        raise ModelError(
            f"{path} is larger than the limit of {FILE_BYTES // GIB} GiB for a model file. "
            "Check the path, or export a smaller or quantized model."
        )


def require_program_text(size: int) -> None:
    if size > PROGRAM_TEXT_BYTES:
        raise LimitError(
            f"its graph's JSON is past the limit of {PROGRAM_TEXT_BYTES // 2**20} MiB. Export a smaller model"
        )


def require_tensor(shape: Iterable[int], itemsize: int = 4) -> None:
    sizes = list(map(int, shape))
    if len(sizes) > RANK:
        raise ModelError(f"a tensor of {len(sizes):,} axes is past the limit of {RANK}. Export it with fewer")
    if min(sizes, default=0) < 0:
        raise ModelError(f"a tensor cannot have the shape {sizes}")
    # An empty tensor's other sizes reach the plan too.
    if math.prod(filter(None, sizes)) * itemsize > TENSOR_BYTES:
        raise ModelError(f"a tensor of shape {sizes} is past the limit of {TENSOR_BYTES // GIB} GiB. {SMALLER}")


def require_window(taps: int, steps: Iterable[int]) -> None:
    """`taps` is the window's size, and `steps` are its strides, dilations and pads."""
    if (largest := max(taps, *map(abs, steps))) > WINDOW:
        raise ModelError(
            f"its window's size, stride or padding of {largest:,} is past the limit of {WINDOW:,}. "
            "Export it with a smaller one"
        )


def require_batch(images: int) -> None:
    if images > BATCH:
        raise LimitError(f"a layer with a window is past the limit of {BATCH:,} images. {SMALLER}")


def require_iterations(count: int) -> None:
    if count > ITERATIONS:
        raise LimitError(f"the loop runs past the limit of {ITERATIONS:,} iterations. Export a shorter one")


def require_nested_iterations(count: int) -> None:
    if count > NESTED_ITERATIONS:
        raise LimitError(
            f"its nested loops run past the limit of {NESTED_ITERATIONS:,} iterations. Export shorter ones"
        )


def require_nesting(depth: int) -> None:
    if depth > NESTING:
        raise LimitError(
            f"it calls itself, or its subgraphs nest past the limit of {NESTING} levels. Export the model flattened"
        )


def require_nodes(count: int) -> None:
    if count > NODES:
        raise LimitError(
            f"the model is past the limit of {NODES:,} nodes, counting unrolled loops and batches. {SMALLER}"
        )


def require_addressable(size: int, what: str) -> int:
    if size >= PLAN_BYTES:
        raise ModelError(
            f"the model's {what} need {size:,} bytes, but a plan can address only {PLAN_BYTES // GIB} GiB. "
            "Give smaller shapes with --input, or quantize the model."
        )
    return size


@dataclass
class _Spent:
    operations: int = 0
    nodes: int = 0
    constant_bytes: int = 0
    folding_steps: int = 0


_spent: ContextVar[_Spent | None] = ContextVar("spent", default=None)


@contextmanager
def budget() -> Iterator[None]:
    """What is spent inside the block adds up, so that many small steps cannot get around the limits."""
    token = _spent.set(_Spent())
    try:
        yield
    finally:
        _spent.reset(token)


def spend_on_folding(size: int, steps: int) -> None:
    """However small its tensors, an operator takes about as long to fold as 20,000 arithmetic steps."""
    spend(constant_bytes=size, folding_steps=max(steps, STEPS_PER_OPERATOR))


def spend(operations: int = 0, nodes: int = 0, constant_bytes: int = 0, folding_steps: int = 0) -> None:
    """`operations` counts the source file's operators, and `nodes` counts the graph nodes that they become."""
    spent = _spent.get() or _Spent()
    spent.operations += operations
    spent.nodes += nodes
    spent.constant_bytes += constant_bytes
    spent.folding_steps += folding_steps
    require_nodes(max(spent.operations, spent.nodes))
    if spent.constant_bytes > CONSTANT_BYTES:
        raise LimitError(
            f"the model's constants, stored and computed, are past the limit of {CONSTANT_BYTES // GIB} GiB. {SMALLER}"
        )
    if spent.folding_steps > FOLDING_STEPS:
        raise LimitError(
            f"computing the model's constants is past the limit of {FOLDING_STEPS:,} steps. "
            "Export it with its constants folded"
        )
