"""TensorList and TensorArray, in which loops keep their time steps.

They exist only when compiling, as constants that hold nodes: a vector with a node for each element, or a scalar with
one tensor whose rows are the elements. Only the second form can be indexed by a loop's counter. A TensorArray's
elements are kept in its flow tensor, which every read and write already passes along.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from ... import limits
from ...errors import ModelError
from ...ir.builder import size_of
from ...ir.graph import FLOAT32, INT32, Node, constant, require
from ...ir.sizes import always_at_most, least, varies
from ..core.checks import item_at, require_same_length
from ..core.values import Results
from ..lowerings.movement import filled, item_of, stack, unsqueeze, unstack, with_part
from .attributes import OPAQUE
from .call import OPERATORS, GraphDefCall


def _list(items: Iterable[Node | None]) -> Node:
    return constant(np.fromiter(items, OPAQUE))


def list_of_rows(rows: Node) -> Node:
    require(rows.rank, "a scalar has no rows to make a list of")
    return constant(np.array(rows, OPAQUE))


def rows_of(x: Node) -> Node | None:
    """The tensor that a list holds its elements in, if it has that form."""
    rows = x.data.item() if x.data is not None and x.dtype == OPAQUE and not x.rank else None
    return rows if isinstance(rows, Node) else None


def rows_before_writes(before: Node, after: Node) -> Node | None:
    """For a list that an iteration has written to, its first value as one tensor. Unwritten elements are zeros."""
    if after is before or before.data is None or after.data is None or not before.dtype == after.dtype == OPAQUE:
        return None
    if before.rank != 1 or after.shape != before.shape or any(x is not None for x in before.data):
        return rows_of(before)
    element = next((x for x in after.data if isinstance(x, Node)), None)
    return None if element is None else filled((before.size, *element.shape), 0, element.dtype)


def _empty_slots(count: int) -> list[Node | None]:
    limits.require_iterations(count)
    return [None] * max(count, 0)


def _items(call: GraphDefCall, index: int) -> list[Node | None]:
    if rows := rows_of(call.input(index)):
        require(not varies(rows.shape[0]), f"a list needs a fixed length, not {rows.shape[0]}. Fix that with --dim")
        return list(unstack(rows, 0))
    items = call.input(index).data
    if items is None or items.dtype != OPAQUE or items.ndim != 1 or not all(isinstance(x, Node | None) for x in items):
        raise ModelError(f"its input {index} is not a list that is known when compiling")
    return list(items)


def _with_items(items: list[Node | None], indices: Sequence[int], values: Sequence[Node]) -> Node:
    require(min(indices, default=0) >= 0, "an index into a list cannot be negative")
    require_same_length("indices and values", indices, values)
    items += _empty_slots(max(indices, default=-1) + 1 - len(items))
    for index, value in zip(indices, values, strict=True):
        items[index] = value
    return _list(items)


def _read(items: list[Node | None], indices: Iterable[int]) -> list[Node]:
    """An element that was never written is zero."""
    written = [item for item in items if item is not None]
    require(written, "the list is read before anything is written to it")
    zeros = constant(np.zeros(written[0].shape, written[0].dtype))
    return [item_at(items, index, "list element") or zeros for index in indices]


def _has_row(rows: Node, position: int) -> bool:
    return least(position) >= 0 and always_at_most(position + 1, rows.shape[0])


def _length(call: GraphDefCall, index: int) -> int:
    rows = rows_of(call.input(index))
    return rows.shape[0] if rows else len(_items(call, index))


def _get(call: GraphDefCall, index: int) -> Node:
    rows, position = rows_of(call.input(index)), call.integer(1, "index")
    if rows and _has_row(rows, position):
        return item_of(rows, 0, position)
    return _read(_items(call, index), [int(position)])[0]


def _set(call: GraphDefCall, index: int) -> Node:
    rows, position, value = rows_of(call.input(index)), call.integer(1, "index"), call.input(2)
    if rows and _has_row(rows, position) and (value.shape, value.dtype) == (rows.shape[1:], rows.dtype):
        return list_of_rows(with_part(rows, unsqueeze(value, [0]), 0, position))
    return _with_items(_items(call, index), [int(position)], [value])


def _gather(call: GraphDefCall, index: int, positions: Sequence[int]) -> Node:
    rows = rows_of(call.input(index))
    if rows and list(positions) == list(range(rows.shape[0])):
        return rows
    return stack(_read(_items(call, index), map(int, positions)), 0)


@OPERATORS.add("TensorListReserve")
def tensor_list_reserve(call: GraphDefCall) -> Node:
    return _list(_empty_slots(call.integer(1, "length")))


@OPERATORS.add("EmptyTensorList")
def empty_tensor_list(call: GraphDefCall) -> Node:
    return _list([])


@OPERATORS.add("TensorListFromTensor")
def tensor_list_from_tensor(call: GraphDefCall) -> Node:
    return list_of_rows(call.input(0))


@OPERATORS.add("TensorListSetItem")
def tensor_list_set_item(call: GraphDefCall) -> Node:
    return _set(call, 0)


@OPERATORS.add("TensorListPushBack")
def tensor_list_push_back(call: GraphDefCall) -> Node:
    return _list([*_items(call, 0), call.input(1)])


@OPERATORS.add("TensorListGetItem")
def tensor_list_get_item(call: GraphDefCall) -> Node:
    return _get(call, 0)


@OPERATORS.add("TensorListGather")
def tensor_list_gather(call: GraphDefCall) -> Node:
    return _gather(call, 0, call.integers(1, "indices"))


@OPERATORS.add("TensorListStack")
def tensor_list_stack(call: GraphDefCall) -> Node:
    return rows_of(call.input(0)) or _gather(call, 0, range(_length(call, 0)))


@OPERATORS.add("TensorListLength")
def tensor_list_length(call: GraphDefCall) -> Node:
    return constant(_length(call, 0), INT32)


@OPERATORS.add("TensorArrayV3")
def tensor_array(call: GraphDefCall) -> Results:
    return [constant(0, FLOAT32), _list(_empty_slots(call.integer(0, "length")))]


@OPERATORS.add("TensorArrayWriteV3")
def tensor_array_write(call: GraphDefCall) -> Node:
    return _set(call, 3)


@OPERATORS.add("TensorArrayScatterV3")
def tensor_array_scatter(call: GraphDefCall) -> Node:
    items, positions, rows = _items(call, 3), call.integers(1, "indices"), call.input(2)
    if positions == list(range(size_of(rows, 0))) and len(items) <= len(positions):
        return list_of_rows(rows)
    return _with_items(items, positions, unstack(rows, 0))


@OPERATORS.add("TensorArrayReadV3")
def tensor_array_read(call: GraphDefCall) -> Node:
    return _get(call, 2)


@OPERATORS.add("TensorArrayGatherV3")
def tensor_array_gather(call: GraphDefCall) -> Node:
    return _gather(call, 2, call.integers(1, "indices"))


@OPERATORS.add("TensorArraySizeV3")
def tensor_array_size(call: GraphDefCall) -> Node:
    return constant(_length(call, 1), INT32)
