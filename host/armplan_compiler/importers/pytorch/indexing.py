"""Operators that read by indices, or that produce them."""

from collections.abc import Sequence

from ...ir import builder
from ...ir.graph import BOOL, INT32, INT64, UINT8, Node, constant, require
from ...ir.ops.elementwise import broadcast_shapes
from ...ir.sizes import minimum
from ..core.checks import look_up, with_rank
from ..lowerings import counts, indexing, masks, movement, suppression
from ..lowerings.reductions import identity_element
from ..lowerings.scatter import scatter
from . import views
from .call import TorchCall, aten, operator
from .elementwise import compared, in_common_type

BAG_REDUCTIONS = {0: "sum", 1: "sum", 2: "max"}
BAG_MEAN = 1


class Subscript:
    """NumPy's advanced indexing, where None stands for a whole axis and a mask for the coordinates that it selects."""

    def __init__(self, x: Node, indices: Sequence[Node | None]) -> None:
        expanded: list[Node | None] = []
        for index in indices:
            if index and index.dtype in (BOOL, UINT8):
                covered = x.shape[len(expanded) : len(expanded) + index.rank]
                require(index.shape == covered, f"a mask of {list(index.shape)} does not fit {list(x.shape)}")
                expanded += movement.unstack(masks.true_coordinates(index, axis=0), 0)
            else:
                expanded.append(index)
        self._x = x
        self.indices = {axis: index for axis, index in enumerate(expanded) if index}
        self.axes = list(self.indices)
        require(self.axes and len(expanded) <= x.rank, f"{len(expanded)} indices do not fit {list(x.shape)}")

    @property
    def first_result_axis(self) -> int:
        """The indices' axes take the place of the indexed ones if those are adjacent, and else go first."""
        return self.axes[0] if self.axes[-1] - self.axes[0] < len(self.axes) else 0

    @property
    def offsets(self) -> Node:
        """Into the indexed axes, taken together as one."""
        offsets = constant(0, INT32)
        for axis, index in self.indices.items():
            size = self._x.shape[axis]
            offsets = builder.add(builder.mul(offsets, size), indexing.normalize_indices(index, size))
        return offsets


@aten("index", "_unsafe_index")
def index_(x: Node, indices: list[Node | None]) -> Node:
    subscript = Subscript(x, indices)
    axes, first = subscript.axes, subscript.first_result_axis
    if len(axes) == 1:
        return builder.gather(x, subscript.indices[first], first)
    together = views.move_axes(x, axes, list(range(first, first + len(axes))))
    return builder.gather(views.flatten(together, first, first + len(axes) - 1), subscript.offsets, first)


@aten("index_select")
def index_select(x: Node, dim: int, index: Node) -> Node:
    return builder.gather(x, views.flatten(index), dim)


@aten("gather")
def gather(x: Node, dim: int, index: Node) -> Node:
    return indexing.gather_elements(x, index, dim)


@aten("take")
def take(x: Node, index: Node) -> Node:
    return builder.gather(views.flatten(x), index)


@aten("take_along_dim")
def take_along_dim(x: Node, indices: Node, dim: int | None = None) -> Node:
    if dim is None:
        return take(x, views.flatten(indices))
    axis = builder.axis_of(x, dim)
    require(x.rank == indices.rank, f"indices {list(indices.shape)} do not fit {list(x.shape)}")
    shape = broadcast_shapes(indices.shape, (*x.shape[:axis], 1, *x.shape[axis + 1 :]))
    whole = builder.broadcast(x, (*shape[:axis], x.shape[axis], *shape[axis + 1 :]))
    return indexing.gather_elements(whole, builder.broadcast(indices, shape), axis)


@aten("embedding")
def embedding(weight: Node, indices: Node, padding_idx: int = -1) -> Node:
    return builder.gather(weight, indices)


@aten("embedding_bag", "_embedding_bag", "_embedding_bag_forward_only", note="the maximum only for small tensors")
def embedding_bag(
    weight: Node,
    indices: Node,
    offsets: Node,
    mode: int = 0,
    per_sample_weights: Node | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Node:
    """A row that is in no bag has an offset that the scatter never finds."""
    rows, function = builder.gather(with_rank(weight, 2), with_rank(indices, 1)), look_up(BAG_REDUCTIONS, mode, "mode")
    rows = builder.mul(rows, movement.unsqueeze(per_sample_weights, [-1])) if per_sample_weights else rows
    started = compared("le", with_rank(offsets, 1), builder.reshape(builder.arange(indices.size), (indices.size, 1)))
    bags = builder.sub(builder.reduce("sum", builder.cast(started, INT32), [1], keep_axes=False), 1)
    if padding_idx is not None and padding_idx >= 0:
        bags = builder.where(builder.binary("equal", indices, padding_idx), constant(-1, INT32), bags)
    shape, ones = (offsets.size - include_last_offset, weight.shape[1]), movement.filled(bags.shape, 1, weight.dtype)
    results = scatter(
        builder.broadcast(identity_element(function, weight.dtype), shape), shape[1], bags, rows, function
    )
    sizes = scatter(movement.filled((shape[0], 1), 0, weight.dtype), 1, bags, ones, "sum")
    results = builder.div(results, sizes) if mode == BAG_MEAN else results
    return builder.where(builder.cast(sizes, BOOL), results, constant(0, weight.dtype))


@aten("nonzero")
def nonzero(x: Node) -> Node:
    return masks.true_coordinates(x, axis=1)


@aten("nonzero_numpy")
def nonzero_by_axis(x: Node) -> list[Node]:
    return movement.unstack(masks.true_coordinates(x, axis=0), 0)


@aten("masked_select")
def masked_select(x: Node, mask: Node) -> Node:
    shape = broadcast_shapes(x.shape, mask.shape)
    return masks.compress(views.flatten(builder.broadcast(x, shape)), builder.broadcast(mask, shape), 0)


@aten("topk", note="NaN sorts last")
def top_k(x: Node, k: int | Node, dim: int = -1, largest: bool = True, sorted: bool = True) -> tuple[Node, Node]:
    return indexing.top_k(x, counts.count_up_to(k, builder.size_of(x, dim)), dim, not largest)


@aten("sort", "argsort", note="NaN sorts last")
def sort(
    call: TorchCall, x: Node, dim: int = -1, descending: bool = False, stable: bool | None = None
) -> Sequence[Node]:
    return indexing.top_k(x, builder.size_of(x, dim), dim, not descending)[call.name == "argsort" :]


@aten("searchsorted", note="compares every pair")
def search_sorted(sorted_sequence: Node, x: Node, right: bool = False, side: str | None = None) -> Node:
    bounds = sorted_sequence if sorted_sequence.rank == 1 else movement.unsqueeze(sorted_sequence, [-2])
    is_before = compared("lt" if right or side == "right" else "le", movement.unsqueeze(x, [-1]), bounds)
    return builder.reduce("sum", builder.cast(builder.unary("not", is_before), INT32), [-1], keep_axes=False)


@aten("bucketize", note="compares every pair")
def bucketize(x: Node, boundaries: Node, right: bool = False) -> Node:
    return search_sorted(boundaries, x, right)


@aten("isin", note="compares every pair")
def is_in(elements: Node, test_elements: Node, invert: bool = False) -> Node:
    matches = builder.binary("equal", *in_common_type(movement.unsqueeze(elements, [-1]), views.flatten(test_elements)))
    found = builder.reduce("sum", builder.cast(matches, INT32), [-1], keep_axes=False)
    return builder.binary("equal", found, 0) if invert else found


@operator("torchvision.nms")
def non_max_suppression(dets: Node, scores: Node, iou_threshold: Node) -> Node:
    if not with_rank(scores, 1).size:
        return movement.filled([0], 0, INT64)
    rows = builder.reshape(scores, (1, scores.size))
    picks = suppression.select_boxes(dets, rows, scores.size, builder.cast(iou_threshold, dets.dtype), None)
    return builder.narrow(views.flatten(picks), 0, 0, minimum(suppression.detection_count(picks), scores.size))
