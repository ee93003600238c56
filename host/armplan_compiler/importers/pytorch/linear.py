"""Matrix products and distances."""

import string

import numpy as np

from ... import limits
from ...ir import builder
from ...ir.graph import INT32, Node, constant, require
from ...ir.ops.elementwise import broadcast_shape
from ..core.checks import require_same_length, with_rank
from ..lowerings import movement
from ..lowerings.einsum import einsum
from ..lowerings.reductions import p_norm
from .call import aten
from .elementwise import scaled


@aten("linear")
def linear(x: Node, weight: Node, bias: Node | None = None) -> Node:
    product = builder.matmul(x, builder.transpose(weight, range(weight.rank)[::-1]))
    return builder.add(product, bias) if bias else product


@aten("matmul", "linalg_matmul")
def matmul(x: Node, other: Node) -> Node:
    return builder.matmul(x, other)


@aten("mm", "bmm")
def mm(x: Node, mat2: Node) -> Node:
    return builder.matmul(x, mat2)


@aten("mv")
def mv(x: Node, vec: Node) -> Node:
    return builder.matmul(x, vec)


@aten("dot")
def dot(x: Node, tensor: Node) -> Node:
    return builder.matmul(x, tensor)


@aten("outer", "ger")
def outer(x: Node, vec2: Node) -> Node:
    dtype = "float32" if "f" in (x.dtype.kind, vec2.dtype.kind) else "int64"
    return builder.mul(movement.unsqueeze(builder.cast(x, dtype), [-1]), builder.cast(vec2, dtype))


@aten("addmm")
def addmm(x: Node, mat1: Node, mat2: Node, beta: Node | None = None, alpha: Node | None = None) -> Node:
    """With a beta of 0, x is not read, and may hold anything."""
    product = scaled(builder.matmul(mat1, mat2), alpha)
    is_ignored = beta and beta.data is not None and not beta.data.any()
    return product if is_ignored else builder.add(product, scaled(x, beta))


@aten("baddbmm")
def baddbmm(x: Node, batch1: Node, batch2: Node, beta: Node | None = None, alpha: Node | None = None) -> Node:
    return addmm(x, batch1, batch2, beta, alpha)


@aten("addmv")
def addmv(x: Node, mat: Node, vec: Node, beta: Node | None = None, alpha: Node | None = None) -> Node:
    return addmm(x, mat, vec, beta, alpha)


@aten("einsum")
def einsum_(equation: str, tensors: list[Node], path: list[int] | None = None) -> Node:
    return einsum(equation, tensors)


@aten("bilinear")
def bilinear(input1: Node, input2: Node, weight: Node, bias: Node | None = None) -> Node:
    product = einsum("...i,oij,...j->...o", [input1, weight, input2])
    return builder.add(product, bias) if bias else product


@aten("_trilinear")
def trilinear(
    i1: Node,
    i2: Node,
    i3: Node,
    expand1: list[int],
    expand2: list[int],
    expand3: list[int],
    sumdim: list[int],
    unroll_dim: int = 1,
) -> Node:
    """Each operand lacks the axes in its list."""
    labels = string.ascii_letters[: i1.rank + len(expand1)]
    *terms, result = (_without(labels, axes) for axes in (expand1, expand2, expand3, sumdim))
    return einsum(f"{','.join(terms)}->{result}", [i1, i2, i3])


def _without(labels: str, axes: list[int]) -> str:
    return "".join(label for axis, label in enumerate(labels) if axis not in axes)


@aten("tensordot")
def tensordot(x: Node, other: Node, dims_self: list[int], dims_other: list[int]) -> Node:
    require_same_length("axes of both operands", dims_self, dims_other)
    require(x.rank + other.rank <= len(string.ascii_letters), "its operands have too many axes")
    left, right = string.ascii_letters[: x.rank], list(string.ascii_letters[x.rank : x.rank + other.rank])
    for a, b in zip(dims_self, dims_other, strict=True):
        right[builder.axis_of(other, b)] = left[builder.axis_of(x, a)]
    return einsum(f"{left},{''.join(right)}", [x, other])


@aten("linalg_cross")
def cross(x: Node, other: Node, dim: int = -1) -> Node:
    def term(first: list[int], second: list[int]) -> Node:
        return builder.mul(builder.gather(x, constant(first), dim), builder.gather(other, constant(second), dim))

    return builder.sub(term([1, 2, 0], [2, 0, 1]), term([2, 0, 1], [1, 2, 0]))


@aten("cosine_similarity")
def cosine_similarity(x1: Node, x2: Node, dim: int = 1, eps: float = 1e-8) -> Node:
    a, b = (builder.broadcast(x, broadcast_shape(x1, x2)) for x in (x1, x2))
    a, b = (builder.div(x, builder.clip(p_norm(x, [builder.axis_of(x, dim)], 2), eps)) for x in (a, b))
    return builder.reduce("sum", builder.mul(a, b), [dim], keep_axes=False)


@aten("pairwise_distance")
def pairwise_distance(x1: Node, x2: Node, p: float = 2, eps: float = 1e-6, keepdim: bool = False) -> Node:
    gaps = builder.add(builder.sub(x1, x2), eps) if eps else builder.sub(x1, x2)
    distances = p_norm(gaps, [builder.axis_of(gaps, -1)], p)
    return distances if keepdim else movement.squeeze(distances, [-1])


@aten("cdist", "_cdist_forward")
def cdist(x1: Node, x2: Node, p: float = 2, compute_mode: int | None = None) -> Node:
    return pairwise_distance(movement.unsqueeze(x1, [-2]), movement.unsqueeze(x2, [-3]), p, eps=0)


@aten("pdist", "_pdist_forward")
def pdist(x: Node, p: float = 2) -> Node:
    count = int(with_rank(x, 2).shape[0])
    limits.require_tensor((count, count), itemsize=8)
    first, second = (builder.gather(x, constant(rows, INT32)) for rows in np.triu_indices(count, 1))
    return pairwise_distance(first, second, p, eps=0)
