"""Sizes that vary from run to run, within bounds that are fixed when compiling.

A `Length` is a run-time scalar, such as a count of tokens. A `SymbolicSize` is a polynomial in lengths, and stands
wherever an int does in a shape. Arithmetic on it stays symbolic, and a comparison is decided by its bounds. Whatever
would need its one true value raises LengthError, so no code can take the capacity for the length by accident.

Equality is structural: `tokens == 1` is false, even though one run may have a single token. So a shortcut for a
special size is not taken, and the general path must be right for that size too.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

from ..errors import LengthError

if TYPE_CHECKING:
    _Integer = int
else:
    _Integer = object  # A real int would hand its value to NumPy and range() without asking.

_serials = itertools.count()


@dataclass(frozen=True, eq=False)
class Length:
    name: str
    low: int
    high: int
    serial: int = field(default_factory=lambda: next(_serials), repr=False)
    """Orders lengths by when they were made, which is after any that they are measured from."""

    @property
    def size(self) -> int:
        return _size({(self,): 1})


@dataclass(frozen=True)
class Operation:
    """A part of a size that is no polynomial: "min", "max", or "floor_div" by a positive constant."""

    function: str
    left: int
    right: int


Factor: TypeAlias = Length | Operation
Monomial: TypeAlias = tuple[Factor, ...]
Terms: TypeAlias = Mapping[Monomial, int]
LengthValues: TypeAlias = Mapping[Length, int]


class SymbolicSize(_Integer):
    terms: Terms
    __array_priority__ = 1000  # NumPy's scalars then leave mixed arithmetic to this class.

    def __add__(self, other: int) -> int:
        total = Counter(self.terms)
        total.update(_terms(other))
        return _size(total)

    def __mul__(self, other: int) -> int:
        total: Counter[Monomial] = Counter()
        for (left, a), (right, b) in itertools.product(self.terms.items(), _terms(other).items()):
            total[tuple(sorted(left + right, key=_factor_key))] += a * b
        return _size(total)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> int:
        return self * -1

    def __abs__(self) -> int:
        return maximum(self, -self)

    def __sub__(self, other: int) -> int:
        return self + -other

    def __rsub__(self, other: int) -> int:
        return -self + other

    def __floordiv__(self, other: int) -> int:
        return _floor_div(self, other)

    def __rfloordiv__(self, other: int) -> int:
        return _floor_div(other, self)

    def __mod__(self, other: int) -> int:
        return self - self // other * other

    def __rmod__(self, other: int) -> int:
        return other - other // self * self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SymbolicSize) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(frozenset(self.terms.items()))

    def __bool__(self) -> bool:
        return True

    def __le__(self, other: int) -> bool:
        if always_at_most(self, other):
            return True
        if always_at_most(other + 1, self):
            return False
        raise LengthError(f"it depends on whether {self} is above {other}, which can differ from run to run")

    def __gt__(self, other: int) -> bool:
        return not self <= other

    def __lt__(self, other: int) -> bool:
        return self <= other - 1

    def __ge__(self, other: int) -> bool:
        return not self < other

    def _refuse(self, *others: Any) -> NoReturn:
        raise LengthError(f"it needs a fixed size where this model has {self}, which varies from run to run")

    __index__ = __int__ = __float__ = __truediv__ = __rtruediv__ = __pow__ = __rpow__ = _refuse

    def __format__(self, specification: str) -> str:
        return repr(self)

    def __repr__(self) -> str:
        return spell(self, lambda length: length.name, lambda part, a, b: f"{part.function}({a}, {b})")

    @cached_property
    def upper_bound(self) -> int:
        by_terms = sum(max(k * bound for bound in _monomial_bounds(factors)) for factors, k in self.terms.items())
        return min([by_terms, *itertools.islice(_bounds_by_cases(self), 1)])


def varies(*sizes: int) -> bool:
    return any(isinstance(size, SymbolicSize) for size in sizes)


def capacity(size: int) -> int:
    """The most that the size can be."""
    return size.upper_bound if isinstance(size, SymbolicSize) else size


def least(size: int) -> int:
    return -capacity(-size)


def capacities(shape: Iterable[int]) -> tuple[int, ...]:
    return tuple(map(capacity, shape))


def as_size(value: Any) -> int:
    """A Python int in place of a NumPy one."""
    return value if isinstance(value, SymbolicSize) else int(value)


def always_at_most(size: int, limit: int) -> bool:
    return capacity(size - limit) <= 0


def minimum(a: int, b: int) -> int:
    return a if always_at_most(a, b) else b if always_at_most(b, a) else _extreme("min", a, b)


def maximum(a: int, b: int) -> int:
    return b if always_at_most(a, b) else a if always_at_most(b, a) else _extreme("max", a, b)


def difference(a: int, b: int) -> int:
    """a - b, taken inside b if that is a minimum or a maximum, so that n - min(n, 1) equals max(n - 1, 0)."""
    match list(_terms(b).items()):
        case [((Operation("min", left, right),), 1)]:
            return maximum(a - left, a - right)
        case [((Operation("max", left, right),), 1)]:
            return minimum(a - left, a - right)
    return a - b


def length_of(size: int) -> Length | None:
    """The length, if the size is exactly one."""
    return next((length for length in lengths_in(size) if length.size == size), None)


def lengths_in(*sizes: int) -> Iterator[Length]:
    for factor in (
        factor for size in sizes if isinstance(size, SymbolicSize) for factor in itertools.chain(*size.terms)
    ):
        yield from [factor] if isinstance(factor, Length) else lengths_in(factor.left, factor.right)


def substitute(size: int, values: LengthValues) -> int:
    """The size once those lengths have these values."""
    if not isinstance(size, SymbolicSize):
        return size

    def value(factor: Factor) -> int:
        if isinstance(factor, Length):
            return values.get(factor, factor.size)
        return _FUNCTIONS[factor.function](substitute(factor.left, values), substitute(factor.right, values))

    return sum(k * math.prod(map(value, factors)) for factors, k in size.terms.items())


def spell(size: int, name: Callable[[Length], str], call: Callable[[Operation, str, str], str]) -> str:
    """The size as an expression, with the caller's spelling of lengths and functions."""

    def word(factor: Factor) -> str:
        if isinstance(factor, Length):
            return name(factor)
        return call(factor, spell(factor.left, name, call), spell(factor.right, name, call))

    text = ""
    for factors, k in sorted(_terms(size).items(), key=lambda term: _monomial_key(term[0]), reverse=True):
        words = [str(abs(k))] * (abs(k) != 1 or not factors) + [word(factor) for factor in factors]
        text += ((" - " if k < 0 else " + ") if text else "-" * (k < 0)) + " * ".join(words)
    return text or "0"


_FUNCTIONS: dict[str, Callable[[int, int], int]] = {"min": minimum, "max": maximum, "floor_div": operator.floordiv}


def _size(terms: Terms) -> int:
    terms = {factors: k for factors, k in terms.items() if k}
    if not any(terms):
        return terms.get((), 0)
    size = SymbolicSize()
    size.terms = terms
    return size


def _terms(size: int) -> Terms:
    if isinstance(size, SymbolicSize):
        return size.terms
    if not isinstance(size, Integral):
        raise LengthError("it computes with a length that varies from run to run, and needs a fixed size there")
    return {(): int(size)} if size else {}


def _factor_key(factor: Factor) -> tuple[Any, ...]:
    if isinstance(factor, Length):
        return "", factor.serial
    return factor.function, _size_key(factor.left), _size_key(factor.right)


def _monomial_key(factors: Monomial) -> tuple[Any, ...]:
    return len(factors), [_factor_key(factor) for factor in factors]


def _size_key(size: int) -> list[tuple[Any, ...]]:
    return sorted((_monomial_key(factors), k) for factors, k in _terms(size).items())


def _extreme(function: str, a: int, b: int) -> int:
    return _size({(Operation(function, *sorted((a, b), key=_size_key)),): 1})


def _floor_div(dividend: int, divisor: int) -> int:
    if isinstance(divisor, SymbolicSize):
        return _exact_quotient(dividend, divisor)
    if divisor < 0:
        return -dividend // -divisor
    terms, divisor = _terms(dividend), int(divisor)
    whole = _size({factors: k // divisor for factors, k in terms.items() if not factors or k % divisor == 0})
    rest = dividend - whole * divisor
    if least(rest) // divisor == capacity(rest) // divisor:
        return whole + least(rest) // divisor
    common = math.gcd(divisor, *_terms(rest).values())
    return whole + _size({(Operation("floor_div", rest // common if common > 1 else rest, divisor // common),): 1})


def _exact_quotient(dividend: int, divisor: SymbolicSize) -> int:
    """Polynomial long division."""
    quotient, rest, lead = 0, dividend, max(divisor.terms, key=_monomial_key)
    while terms := _terms(rest):
        top = max(terms, key=_monomial_key)
        if Counter(lead) - Counter(top) or terms[top] % divisor.terms[lead]:
            raise LengthError(f"it divides {dividend} by {divisor}, which varies from run to run")
        term = _size({tuple((Counter(top) - Counter(lead)).elements()): terms[top] // divisor.terms[lead]})
        quotient, rest = quotient + term, rest - term * divisor
    return quotient


def _monomial_bounds(factors: Monomial) -> list[int]:
    return [math.prod(corner) for corner in itertools.product(*map(_factor_bounds, factors))]


def _factor_bounds(factor: Factor) -> tuple[int, int]:
    if isinstance(factor, Length):
        return factor.low, factor.high
    function = _FUNCTIONS[factor.function]
    return function(least(factor.left), least(factor.right)), function(capacity(factor.left), capacity(factor.right))


def _bounds_by_cases(size: SymbolicSize) -> Iterator[int]:
    """Upper bounds from looking inside one operation. Bounding each term alone cannot show that min(n, 9) <= n."""
    for factors, k in sorted(size.terms.items(), key=lambda term: _monomial_key(term[0])):
        if len(factors) == 1 and isinstance(part := factors[0], Operation):
            rest = size - _size({factors: k})
            if part.function == "floor_div":
                yield (
                    capacity(rest * part.right + k * (part.left if k > 0 else part.left - part.right + 1)) // part.right
                )
            else:
                tightest = min if (part.function == "min") == (k > 0) else max
                yield tightest(capacity(rest + k * part.left), capacity(rest + k * part.right))
