"""TensorList and TensorArray, in which loops keep their time steps.

They exist only when compiling, as constants that hold nodes. A TensorArray's elements are kept in its flow tensor,
which every read and write already passes along.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from ... import limits
from ...errors import ModelError
from ...ir.graph import FLOAT32, INT32, Node, constant, require
from ..core.checks import item_at, require_same_length
from ..core.values import Results
from ..lowerings.movement import stack, unstack
from .attributes import OPAQUE
from .call import OPERATORS, GraphDefCall


def _list(items: Iterable[Node | None]) -> Node:
    return constant(np.fromiter(items, OPAQUE))


def _empty_slots(count: int) -> list[Node | None]:
    limits.require_iterations(count)
    return [None] * max(count, 0)


def _items(call: GraphDefCall, index: int) -> list[Node | None]:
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


@OPERATORS.add("TensorListReserve")
def tensor_list_reserve(call: GraphDefCall) -> Node:
    return _list(_empty_slots(call.integer(1, "length")))


@OPERATORS.add("EmptyTensorList")
def empty_tensor_list(call: GraphDefCall) -> Node:
    return _list([])


@OPERATORS.add("TensorListFromTensor")
def tensor_list_from_tensor(call: GraphDefCall) -> Node:
    return _list(unstack(call.input(0), 0))


@OPERATORS.add("TensorListSetItem")
def tensor_list_set_item(call: GraphDefCall) -> Node:
    return _with_items(_items(call, 0), [call.integer(1, "index")], [call.input(2)])


@OPERATORS.add("TensorListPushBack")
def tensor_list_push_back(call: GraphDefCall) -> Node:
    return _list([*_items(call, 0), call.input(1)])


@OPERATORS.add("TensorListGetItem")
def tensor_list_get_item(call: GraphDefCall) -> Results:
    return _read(_items(call, 0), [call.integer(1, "index")])


@OPERATORS.add("TensorListGather")
def tensor_list_gather(call: GraphDefCall) -> Node:
    return stack(_read(_items(call, 0), call.integers(1, "indices")), 0)


@OPERATORS.add("TensorListStack")
def tensor_list_stack(call: GraphDefCall) -> Node:
    items = _items(call, 0)
    return stack(_read(items, range(len(items))), 0)


@OPERATORS.add("TensorListLength")
def tensor_list_length(call: GraphDefCall) -> Node:
    return constant(len(_items(call, 0)), INT32)


@OPERATORS.add("TensorArrayV3")
def tensor_array(call: GraphDefCall) -> Results:
    return [constant(0, FLOAT32), _list(_empty_slots(call.integer(0, "length")))]


@OPERATORS.add("TensorArrayWriteV3")
def tensor_array_write(call: GraphDefCall) -> Node:
    return _with_items(_items(call, 3), [call.integer(1, "index")], [call.input(2)])


@OPERATORS.add("TensorArrayScatterV3")
def tensor_array_scatter(call: GraphDefCall) -> Node:
    return _with_items(_items(call, 3), call.integers(1, "indices"), unstack(call.input(2), 0))


@OPERATORS.add("TensorArrayReadV3")
def tensor_array_read(call: GraphDefCall) -> Results:
    return _read(_items(call, 2), [call.integer(1, "index")])


@OPERATORS.add("TensorArrayGatherV3")
def tensor_array_gather(call: GraphDefCall) -> Node:
    return stack(_read(_items(call, 2), call.integers(1, "indices")), 0)


@OPERATORS.add("TensorArraySizeV3")
def tensor_array_size(call: GraphDefCall) -> Node:
    return constant(len(_items(call, 1)), INT32)
