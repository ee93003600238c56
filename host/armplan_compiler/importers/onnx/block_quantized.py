"""ONNX Runtime's operators for weights of 2, 4 or 8 bits, with a scale for each block."""

import numpy as np

from ...ir import builder
from ...ir.graph import FLOAT32, UINT8, Array, Node, constant, require
from ...ir.weights import spread
from ..core.checks import REQUIRED, positive
from ..lowerings.quantization import ACTIVATION_BLOCK, dequantized_constant, fake_quantize
from .call import OPERATORS, OnnxCall

INT8_ACCURACY = 4
"""The accuracy level that lets the activations be rounded to int8."""


def _unpacked(packed: Array, bits: int) -> Array:
    """Each byte of the last axis holds several values, from its low bits up."""
    require(packed.dtype == UINT8 and packed.ndim, f"its packed values must be uint8, not {packed.dtype}")
    values = packed[..., None] >> np.arange(0, 8, bits, dtype=UINT8) & 2**bits - 1
    return np.reshape(values, (*packed.shape[:-1], -1))


def _as_rows(array: Array, rows: int, columns: int, what: str) -> Array:
    require(array.size == rows * columns, f"its {what} of {list(array.shape)} do not fit {rows} rows of {columns}")
    return array.reshape(rows, columns)


@OPERATORS.add("com.microsoft.MatMulNBits", note="constant weights")
def matmul_n_bits(call: OnnxCall) -> Node:
    x, bits = call.input(0), call.enum_attribute("bits", 4, 8, 2)
    outputs, depth, size = (positive(call.attribute(name, REQUIRED), name) for name in ("N", "K", "block_size"))
    require(size % 16 == 0, f"its block size of {size} is not a multiple of 16")
    require(not call.has(4), "its weights are in another order (g_idx); quantize the model without act_order")
    blocks = -(-depth // size)
    values = _unpacked(_as_rows(call.constant(1, "weights"), outputs, blocks * size * bits // 8, "weights"), bits)
    scales = _as_rows(builder.known(call.input(2), "scales"), outputs, blocks, "scales")
    zeros = call.constant(3, "zero points") if call.has(3) else np.full(scales.shape, 2.0 ** (bits - 1), FLOAT32)
    if zeros.dtype == UINT8:
        zeros = _unpacked(_as_rows(zeros, outputs, -(-blocks * bits // 8), "zero points"), bits)[:, :blocks]
    zeros = _as_rows(zeros, outputs, blocks, "zero points")
    weights = _dequantized(values[:, :depth], scales, zeros, size)
    if call.attribute("accuracy_level") == INT8_ACCURACY:
        x = fake_quantize(x, per_row=True, symmetric=True, block=min(size, ACTIVATION_BLOCK))
    product = builder.dense(x, weights)
    return builder.add(product, call.input(5)) if call.has(5) else product


@OPERATORS.add("com.microsoft.GatherBlockQuantized", note="rows of a constant matrix")
def gather_block_quantized(call: OnnxCall) -> Node:
    table, bits = call.raw_input(0).data, call.enum_attribute("bits", 4, 8, 2)
    require(table is not None and table.ndim == 2, "its table must be a constant matrix")
    assert table is not None
    call.enum_attribute("gather_axis", 0, -2)
    call.enum_attribute("quantize_axis", 1, -1)
    size, is_packed = positive(call.attribute("block_size", 128), "block size"), table.dtype == UINT8
    values = _unpacked(table, bits) if is_packed else table.astype(np.int8)
    rows, blocks = len(values), -(-values.shape[1] // size)
    scales = _as_rows(builder.known(call.input(2), "scales"), rows, blocks, "scales")
    zeros = np.full(scales.shape, 2 ** (bits - 1) if is_packed else 0)
    if call.has(3):
        zeros = builder.known(call.raw_input(3), "zero points")
        zeros = _unpacked(zeros, bits)[..., :blocks] if is_packed else zeros.astype(np.int8)
    return builder.gather(
        _dequantized(values, scales, _as_rows(zeros, rows, blocks, "zero points"), size), call.input(1)
    )


def _dequantized(values: Array, scales: Array, zeros: Array, size: int) -> Node:
    steps, offsets = (np.broadcast_to(spread(part, size, values.shape[1]), values.shape) for part in (scales, zeros))
    if (zeros == np.rint(zeros)).all():
        return dequantized_constant(values, steps, offsets)
    return builder.mul(builder.sub(constant(values, FLOAT32), constant(offsets, FLOAT32)), constant(steps))
