"""Matrix products."""

import math
from collections import Counter
from typing import TypeAlias

import numpy as np

from ... import build
from ...graph import Node, constant, require
from ..composite.movement import squeeze
from .call import OPERATORS, OnnxCall

Labelled: TypeAlias = tuple[Node, str]
"""A tensor, with a letter for each axis."""

ELLIPSIS_LETTERS = "".join(map(chr, range(0x100, 0x140)))


@OPERATORS.add("MatMul")
def matmul(call: OnnxCall) -> Node:
    return build.matmul(call.input(0), call.input(1))


@OPERATORS.add("Gemm")
def gemm(call: OnnxCall) -> Node:
    return general_product(call, call.input(0), call.input(1), call.optional(2))


def general_product(call: OnnxCall, a: Node, b: Node, c: Node | None) -> Node:
    """alpha * a @ b + beta * c, with Gemm's attributes."""
    require(a.rank == b.rank == 2, f"{list(a.shape)} and {list(b.shape)} are not both matrices")
    a = build.transpose(a, (1, 0)) if call.attribute("transA") else a
    b = build.transpose(b, (1, 0)) if call.attribute("transB") else b
    alpha, beta = call.attribute("alpha", 1), call.attribute("beta", 1)
    require(a.dtype.kind == "f" or alpha % 1 == beta % 1 == 0, "integer matrices need whole alpha and beta")
    product = build.matmul(a, b) if alpha == 1 else build.mul(build.matmul(a, b), alpha)
    return product if c is None or beta == 0 else build.add(product, c if beta == 1 else build.mul(c, beta))


@OPERATORS.add("Einsum")
def einsum(call: OnnxCall) -> Node:
    inputs = call.inputs
    left, arrow, right = call.attribute("equation").replace(" ", "").partition("->")
    terms = [_spelled_out(term, x.rank) for term, x in zip(left.split(","), inputs, strict=True)]
    counts = Counter("".join(terms))
    batch = "".join(letter for letter in ELLIPSIS_LETTERS if letter in counts)
    lone = "".join(sorted(letter for letter, count in counts.items() if count == 1 and letter not in batch))
    wanted = right.replace("...", batch) if arrow else batch + lone
    result, *others = (_without_repeats(x, term) for x, term in zip(inputs, terms, strict=True))
    for index, other in enumerate(others):
        result = _contract(result, other, wanted + "".join(letters for _, letters in others[index + 1 :]))
    x, letters = _summed(result, wanted)
    return build.transpose(x, map(letters.index, wanted))


def _spelled_out(term: str, rank: int) -> str:
    hidden = rank - len(term.replace("...", ""))
    letters = term.replace("...", ELLIPSIS_LETTERS[len(ELLIPSIS_LETTERS) - hidden :])
    require(len(letters) == rank, f"the term {term!r} does not fit a tensor of {rank} axes")
    return letters


def _without_repeats(x: Node, letters: str) -> Labelled:
    """A repeated letter takes the diagonal."""
    distinct = "".join(dict.fromkeys(letters))
    if distinct == letters:
        return x, letters
    offsets = np.einsum(np.arange(x.size).reshape(x.shape), [*map(distinct.index, letters)], [*range(len(distinct))])
    return build.gather(build.reshape(x, [-1]), constant(offsets)), distinct


def _summed(operand: Labelled, kept: str) -> Labelled:
    x, letters = operand
    axes = [axis for axis, letter in enumerate(letters) if letter not in kept]
    return squeeze(build.reduce("sum", x, axes), axes), "".join(letter for letter in letters if letter in kept)


def _contract(first: Labelled, second: Labelled, needed: str) -> Labelled:
    """One batched matrix product, over the shared letters that are not needed later."""
    (a, a_letters), (b, b_letters) = _summed(first, needed + second[1]), _summed(second, needed + first[1])
    sizes: dict[str, int] = {}
    for letter, size in zip(a_letters + b_letters, a.shape + b.shape, strict=True):
        sizes[letter] = np.broadcast_shapes(sizes.get(letter, 1), size)[0]
    shared = [letter for letter in a_letters if letter in b_letters]
    batch, inner = ([letter for letter in shared if (letter in needed) == kept] for kept in (True, False))
    rows, columns = ([letter for letter in letters if letter not in shared] for letters in (a_letters, b_letters))

    def matrices(x: Node, letters: str, *groups: list[str]) -> Node:
        whole = build.broadcast(x, (sizes[letter] for letter in letters))
        ordered = build.transpose(whole, (letters.index(letter) for group in groups for letter in group))
        return build.reshape(ordered, (math.prod(sizes[letter] for letter in group) for group in groups))

    product = build.matmul(matrices(a, a_letters, batch, rows, inner), matrices(b, b_letters, batch, inner, columns))
    letters = "".join(batch + rows + columns)
    return build.reshape(product, (sizes[letter] for letter in letters)), letters
