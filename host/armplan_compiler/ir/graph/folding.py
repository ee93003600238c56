"""Makes nodes, and folds those whose value is known when compiling."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ... import limits
from ...errors import LengthError, ModelError
from ..sizes import as_size, capacities, varies
from .node import FLOAT32, INT32, INT64, Array, Constant, DType, Input, Node, Op, Sizes, require

MOST_FOLDED_SIZES = 256

_layer_name: ContextVar[str] = ContextVar("layer_name", default="")


@contextmanager
def named(name: str) -> Iterator[None]:
    """Nodes made inside the block take this name."""
    token = _layer_name.set(name)
    try:
        yield
    finally:
        _layer_name.reset(token)


def placeholder(name: str, shape: Iterable[int], dtype: DTypeLike = FLOAT32) -> Node:
    op = Input(tuple(map(as_size, shape)), np.dtype(dtype))
    limits.require_tensor(capacities(op.shape), op.dtype.itemsize)
    return Node(op, (), op.shape, op.dtype, name)


def constant(value: ArrayLike, dtype: DTypeLike | None = None, step: ArrayLike | None = None) -> Node:
    if not isinstance(value, np.ndarray | np.generic | float) and varies(*(objects := np.array(value, object)).flat):
        return _holding_sizes(objects, np.dtype(dtype or INT64))
    if isinstance(value, float) and dtype is not None and np.dtype(dtype).kind in "iu":
        require(math.isfinite(value), f"{value} does not fit in {np.dtype(dtype)}")
    try:
        data = np.asarray(value, dtype)
    except OverflowError:
        raise ModelError(f"{value!s:.80} does not fit in {np.dtype(dtype)}") from None
    limits.require_tensor(data.shape, data.itemsize)
    limits.spend(constant_bytes=data.nbytes)
    return _holding(data, step)


def _holding(data: Array, step: ArrayLike | None = None) -> Node:
    steps = None if step is None else np.broadcast_to(np.asarray(step, FLOAT32), data.shape)
    return Node(Constant(data, steps), (), data.shape, data.dtype, _layer_name.get())


def _holding_sizes(values: Array, dtype: DType) -> Node:
    if not varies(*values.flat):
        return _holding(values.astype(dtype))
    if dtype not in (INT32, INT64):
        raise LengthError(f"it needs {values.tolist()} as a {dtype} constant, but that varies from run to run")
    op = Sizes(tuple(map(as_size, values.flat)), values.shape, dtype)
    return Node(op, (), op.shape, dtype, _layer_name.get())


def _folded_sizes(node: Node) -> Node | None:
    """Shape arithmetic stays symbolic for as long as the bounds decide it. After that it runs on the board."""
    operands = (node, *node.inputs)
    if any(x.dtype.kind not in "bi" or varies(*x.shape) or x.size > MOST_FOLDED_SIZES for x in operands):
        return None
    try:
        values = node.op.evaluate_sizes(*(x.sizes for x in node.inputs if x.sizes is not None))
        return None if values is None else _holding_sizes(np.asarray(values, object), node.dtype)
    except LengthError:
        return None


def apply(op: Op, *inputs: Node) -> Node:
    """A node for the operator, or its value where that is already known."""
    shape, dtype = op.infer(*inputs)
    node = Node(op, inputs, tuple(map(as_size, shape)), dtype, _layer_name.get())
    limits.require_tensor(capacities(node.shape), dtype.itemsize)
    if 0 in node.shape and not varies(*node.shape):
        limits.spend_on_folding(0, 0)
        return _holding(np.empty(node.shape, dtype))
    known = [source.op for source in inputs if isinstance(source.op, Constant)]
    if len(known) < len(inputs) or node.lengths:
        limits.spend(nodes=1)
        is_arithmetic_on_sizes = all(x.is_known for x in inputs) and not node.lengths
        return (_folded_sizes(node) if is_arithmetic_on_sizes else None) or node
    first, *others = known
    is_view = op.moves_data and not others and node.size <= first.data.size
    limits.spend_on_folding(0 if is_view else node.nbytes, op.steps(node))
    arrays = [other.data for other in others]
    step = op.evaluate(first.step, *arrays) if op.moves_data and first.step is not None else None
    with np.errstate(all="ignore"):
        return _holding(np.asarray(op.evaluate(first.data, *arrays), dtype), step)
