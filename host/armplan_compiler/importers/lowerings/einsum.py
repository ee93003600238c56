"""Einstein summation, as transposes, sums and matrix products."""

import math
import string
from collections import Counter
from collections.abc import Sequence

import numpy as np

from ...ir import builder
from ...ir.graph import INT32, Node, constant, require


def einsum(equation: str, operands: Sequence[Node]) -> Node:
    """Follows `numpy.einsum`. The operands are multiplied from left to right."""
    terms, output = _parse(equation, operands)
    (x, labels), *others = (_diagonal(x, term) for x, term in zip(operands, terms, strict=True))
    for index, (y, term) in enumerate(others):
        needed = output + "".join(later for _, later in others[index + 1 :])
        x, labels = _multiply(*_summed(x, labels, needed + term), *_summed(y, term, needed + labels), needed)
    x, labels = _summed(x, labels, output)
    return builder.transpose(x, map(labels.index, output))


def _parse(equation: str, operands: Sequence[Node]) -> tuple[list[str], str]:
    """Returns the labels of each operand and of the result, with unused letters in place of the ellipsis."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    require(len(terms) == len(operands), f"{equation!r} does not fit {len(operands)} operands")
    ellipsis_ranks = [x.rank - len(term.replace("...", "")) for x, term in zip(operands, terms, strict=True)]
    ellipsis_labels = "".join(letter for letter in string.ascii_letters if letter not in equation)[
        : max(ellipsis_ranks)
    ]
    if not arrow:
        right = "..." + "".join(sorted(label for label, n in Counter(left).items() if n == 1 and label.isalpha()))
    terms = [
        term.replace("...", ellipsis_labels[len(ellipsis_labels) - count :])
        for term, count in zip(terms, ellipsis_ranks, strict=True)
    ]
    output = right.replace("...", ellipsis_labels)
    fits = [len(term) for term in terms] == [x.rank for x in operands] and set(output) <= set("".join(terms))
    fits = fits and set("".join(terms)) <= set(string.ascii_letters)
    require(fits, f"{equation!r} does not fit {' and '.join(str(list(x.shape)) for x in operands)}")
    return terms, output


def _diagonal(x: Node, term: str) -> tuple[Node, str]:
    labels = "".join(dict.fromkeys(term))
    if labels == term:
        return x, term
    require(len(set(zip(term, x.shape, strict=True))) == len(labels), f"{list(x.shape)} has no diagonal {term!r}")
    offsets = np.einsum(f"{term}->{labels}", np.arange(x.size).reshape(x.shape))
    return builder.gather(builder.reshape(x, [-1]), constant(offsets, INT32)), labels


def _summed(x: Node, labels: str, needed: str) -> tuple[Node, str]:
    axes = [axis for axis, label in enumerate(labels) if label not in needed]
    return builder.reduce("sum", x, axes, keep_axes=False), "".join(label for label in labels if label in needed)


def _multiply(a: Node, a_labels: str, b: Node, b_labels: str, needed: str) -> tuple[Node, str]:
    if a.data is not None and b.data is None:  # Weights go on the right, where they make a fully connected layer.
        return _multiply(b, b_labels, a, a_labels, needed)
    sizes = dict(zip(a_labels, a.shape, strict=True))
    sizes |= {label: size for label, size in zip(b_labels, b.shape, strict=True) if sizes.get(label, 1) == 1}
    batch = "".join(label for label in a_labels if label in b_labels and label in needed)
    inner = "".join(label for label in a_labels if label in b_labels and label not in needed)
    rows = "".join(label for label in a_labels if label not in b_labels)
    columns = "".join(label for label in b_labels if label not in a_labels)

    def matrices(x: Node, labels: str, *groups: str) -> Node:
        full = builder.broadcast(x, (sizes[label] for label in labels))
        ordered = builder.transpose(full, map(labels.index, "".join(groups)))
        return builder.reshape(ordered, (math.prod(sizes[label] for label in group) for group in groups))

    product = builder.matmul(matrices(a, a_labels, batch, rows, inner), matrices(b, b_labels, batch, inner, columns))
    labels = batch + rows + columns
    return builder.reshape(product, (sizes[label] for label in labels)), labels
