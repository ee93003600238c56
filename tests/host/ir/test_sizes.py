import itertools
import operator
import random

import numpy as np
import pytest

from armplan_compiler.errors import LengthError
from armplan_compiler.ir import builder, reference
from armplan_compiler.ir.graph import INT64, Graph, constant, placeholder
from armplan_compiler.ir.sizes import Length, capacity, least, maximum, minimum, substitute

A, B = Length("a", 1, 7), Length("b", 0, 4)
EVERY_RUN = [{A: a, B: b} for a in range(1, 8) for b in range(5)]
FUNCTIONS = [operator.add, operator.sub, operator.mul, minimum, maximum]


def random_formula(rng, depth):
    if not depth:
        number = rng.randint(-3, 6)
        return rng.choice([lambda a, b: a, lambda a, b: b, lambda a, b: number])
    left, right = random_formula(rng, depth - 1), random_formula(rng, rng.randrange(depth))
    if rng.random() < 0.3:
        function, divisor = rng.choice([operator.floordiv, operator.mod]), rng.choice([-2, 2, 3, 4])
        return lambda a, b: function(left(a, b), divisor)
    function = rng.choice(FUNCTIONS)
    return lambda a, b: function(left(a, b), right(a, b))


def test_symbolic_arithmetic_and_its_bounds_agree_with_integers():
    rng = random.Random(0)
    for _ in range(300):
        formula = random_formula(rng, 3)
        size = formula(A.size, B.size)
        values = [formula(run[A], run[B]) for run in EVERY_RUN]
        assert [substitute(size, run) for run in EVERY_RUN] == values, size
        assert least(size) <= min(values) and max(values) <= capacity(size), size


def test_equal_sizes_are_recognised():
    a, b = A.size, B.size
    assert (a + b) * 64 * (a + 1) // (a + b) == 64 * a + 64
    assert (2 * a + 3) // 2 == a + 1 and a - a == 0 and minimum(a, 7) == a
    assert minimum(a, 4) <= a and a // 2 < a


@pytest.mark.parametrize("use", [int, float, range, np.zeros, lambda n: n / 2, lambda n: n > 3, lambda n: n * 0.5])
def test_a_length_is_never_taken_for_its_capacity(use):
    with pytest.raises(LengthError):
        use(A.size)


def test_slices_of_a_bounded_axis_are_pythons():
    x = placeholder("x", (A.size,), INT64)
    ends = [None, 0, 2, 9, -1, -3, -9]
    parts = [slice(*part) for part in itertools.product(ends, ends, [1, 2, -1, -3])]
    graph = Graph({"x": x}, {str(part): builder.select(x, part) for part in parts})
    for data in map(np.arange, range(1, 8)):
        results = reference.run(graph, {"x": data})
        assert [results[str(part)].tolist() for part in parts] == [data[part].tolist() for part in parts]


def test_shape_arithmetic_stays_symbolic():
    shape = constant((1, A.size, 6), INT64)
    doubled = builder.mul(builder.gather(shape, constant([1, 2])), 2)
    kept = builder.where(builder.binary("equal", doubled, -1), constant(1, INT64), doubled)
    assert builder.known_sizes(kept, "shape") == [2 * A.size, 12]
    assert builder.gather(shape, constant(2)).data == 6
    assert builder.binary("equal", shape, 3).sizes is None
