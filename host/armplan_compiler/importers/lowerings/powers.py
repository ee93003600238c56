"""Powers of floats and of integers."""

from ...ir import builder
from ...ir.graph import BOOL, FLOAT32, INT64, Node, constant


def power(base: Node, exponent: Node) -> Node:
    """The result has the base's type. Whole powers of integers avoid float32, which is exact only up to 2**24."""
    if "f" not in (base.dtype.kind, exponent.dtype.kind):
        return _integer_power(base, builder.cast(exponent, INT64))
    exponent = builder.cast(exponent, FLOAT32)
    rounded = builder.cast(builder.binary("pow", builder.cast(base, FLOAT32), exponent), base.dtype)
    if base.dtype.kind == "f":
        return rounded
    is_whole = builder.binary("equal", builder.unary("floor", exponent), exponent)
    if is_whole.data is not None and not is_whole.data.any():
        return rounded
    return builder.where(is_whole, _integer_power(base, builder.cast(exponent, INT64)), rounded)


def _integer_power(base: Node, exponent: Node) -> Node:
    """Uses exponentiation by squaring.

    Past an exponent of 63 only the powers of 0, 1 and -1 fit, and its parity decides those.
    """
    bits = builder.binary("min", builder.unary("abs", exponent), builder.add(builder.binary("and", exponent, 1), 62))
    result = constant(1, base.dtype)
    for bit in range(6):
        result = builder.where(
            builder.cast(builder.binary("and", bits, 1 << bit), BOOL), builder.mul(result, base), result
        )
        base = builder.mul(base, base)
    return builder.where(builder.binary("less", exponent, 0), builder.div(1, result), result)
