"""Lengths that the data decides, and the rules that make a graph's lengths and state sound."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from threading import Lock
from weakref import WeakSet

from . import builder
from .graph import INT32, Constant, Graph, Node, Op, Sizes, require, topological_order
from .sizes import Length, capacity, length_of, lengths_in, varies


@dataclass(frozen=True, eq=False)
class _Measured(Length):
    count: Node = field(kw_only=True, repr=False)
    """As it was imported. Once the graph exists, `Graph.measured` has the current node."""


_in_use: WeakSet[_Measured] = WeakSet()
_in_use_lock = Lock()


def measure(count: Node, most: int) -> int:
    """The size that a one-element integer tensor holds at run time, which must be from 0 to `most`.

    Counts that are computed alike give the same length, so that what one mask selects from two tensors can be joined.
    """
    scalar = builder.reshape(count, ())
    if scalar.sizes is not None:
        size: int = scalar.sizes.item()
        return size
    if capacity(most) <= 0:
        return 0
    # Buffers are sized by the bound, so the plan enforces it even if the caller's reasoning is wrong.
    bounded = builder.cast(builder.clip(scalar, 0, capacity(most)), INT32)
    with _in_use_lock:
        length = next((old for old in _in_use if _computed_alike(old.count, bounded)), None)
        length = length or _Measured(count.name, 0, capacity(most), count=bounded)
        _in_use.add(length)
    return length.size


def is_measured(length: Length) -> bool:
    """Whether `measure` made it, as opposed to the model's interface."""
    return isinstance(length, _Measured)


def _computed_alike(first: Node, second: Node) -> bool:
    pending, seen = [(first, second)], set()
    while pending:
        a, b = pair = pending.pop()
        if a is b or pair in seen:
            continue
        if (a.shape, a.dtype, len(a.inputs)) != (b.shape, b.dtype, len(b.inputs)) or not _same_operator(a.op, b.op):
            return False
        seen.add(pair)
        pending += zip(a.inputs, b.inputs, strict=True)
    return True


def _same_operator(a: Op, b: Op) -> bool:
    if isinstance(a, Constant) and isinstance(b, Constant):
        return a.data.tobytes() == b.data.tobytes()
    return a.values == b.values if isinstance(a, Sizes) and isinstance(b, Sizes) else a == b


def with_measured_lengths(graph: Graph) -> Graph:
    """Adds the lengths from `measure` that the graph's nodes use, with whatever is needed to compute them."""
    found: dict[Length, Node] = {}
    pending = _measured_in(graph.nodes)
    while pending:
        found |= {length: length.count for length in pending}
        pending = _measured_in(topological_order(length.count for length in pending)) - set(found)
    return replace(graph, measured=dict(sorted(found.items(), key=lambda item: item[0].serial)))


def after_measured(graph: Graph) -> set[Node]:
    """The nodes whose size or value may change when a length that the data decides does."""
    after: set[Node] = set()
    for node in graph.nodes if graph.measured else ():
        if not graph.measured.keys().isdisjoint(node.lengths) or not after.isdisjoint(node.inputs):
            after.add(node)
    return after


def require_sound_lengths(graph: Graph) -> None:
    """Every length must have one value in each run, and the state's must be known before the run starts."""
    for name, state in graph.state.items():
        value, following = state.value, state.next
        described = f"the state {name!r} is {value.dtype}{list(value.shape)}"
        fits = (value.dtype, value.rank) == (following.dtype, following.rank) and all(
            after == graph.next_lengths[length]
            if (length := length_of(before))
            else before == after and not varies(after)
            for before, after in zip(value.shape, following.shape, strict=True)
        )
        require(
            fits,
            f"{described}, but its next value is {following.dtype}{list(following.shape)}. "
            "If an axis grows, give it a range with --dim",
        )
        require(
            graph.measured.keys().isdisjoint(lengths_in(*following.shape)),
            f"{described}, and the data decides its next size, which state does not allow. Leave it out of --state",
        )
    unset = {length for node in graph.nodes for length in node.lengths} - set(graph.lengths)
    for length in sorted(unset, key=lambda length: length.serial):
        require(
            False, f"no input or state has an axis of exactly {length.name!r}, so nothing sets it. Fix it with --dim"
        )


def _measured_in(nodes: Iterable[Node]) -> set[_Measured]:
    return {length for node in nodes for length in node.lengths if isinstance(length, _Measured)}
