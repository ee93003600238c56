"""Gathers from an embedding table in the type that the file stores it in, and widens only the rows that it picks.

    Gather(float32 table)      =>      Cast(Gather(float16 table))
                                       (Cast(Gather(int8 table)) - Gather(zero points)) * Gather(scales)

This is exact if float16 holds every value, or if the values are whole multiples of a scale for each row or block.
"""

from ..ir import builder
from ..ir.graph import FLOAT16, FLOAT32, Constant, Node, constant
from ..ir.rewrite import Uses, as_pass
from ..ir.sizes import capacity
from ..ir.weights import QuantizedWeights, is_float16, scales_of
from .helpers.patterns import is_table_lookup

FEWEST_VALUES = 4096


@as_pass
def narrow_tables(node: Node, uses: Uses) -> Node | None:
    if not is_worth_narrowing(node):
        return None
    table, indices = node.inputs
    assert isinstance(table.op, Constant)
    if table.op.step is not None and (narrow := QuantizedWeights.of(table.op.data, scales_of(table.op.step))):
        return _dequantized_rows(narrow, indices)
    if is_float16(table.op.data):
        return builder.cast(builder.gather(constant(table.op.data.astype(FLOAT16)), indices), FLOAT32)
    return None


def is_worth_narrowing(node: Node) -> bool:
    """Whether it looks up rows of a large float32 table, and makes no more values than the table has."""
    is_lookup = is_table_lookup(node) and node.dtype == FLOAT32
    return is_lookup and node.inputs[0].size >= max(FEWEST_VALUES, capacity(node.size))


def _dequantized_rows(table: QuantizedWeights, indices: Node) -> Node:
    depth, blocks = table.values.shape[1], table.scales.shape[1]
    rows = builder.cast(builder.gather(constant(table.values), indices), FLOAT32)
    padded = builder.pad(rows, [*[(0, 0)] * indices.rank, (0, blocks * table.block - depth)])
    real = builder.reshape(padded, (*indices.shape, blocks, table.block))
    if table.zero_points is not None:
        zeros = builder.gather(constant(table.zero_points[..., None]), indices)
        real = builder.sub(real, builder.cast(zeros, FLOAT32))
    real = builder.mul(real, builder.gather(constant(table.scales[..., None]), indices))
    return builder.narrow(builder.reshape(real, padded.shape), -1, 0, depth)
