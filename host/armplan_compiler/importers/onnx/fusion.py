"""Finds the five nodes in which a dynamically quantized layer is written, and reads them as one.

    DynamicQuantizeLinear -> MatMulInteger or ConvInteger -> Cast -> Mul(Mul(its scale, the weights' scale))

The nodes before the last stay in the list, for any other node that reads them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import permutations
from typing import Any

from onnx import TensorProto

from ..core.operations import Operation

DYNAMIC_MATMUL, DYNAMIC_CONV = "com.microsoft.DynamicQuantizeMatMul", "DynamicQuantizeLinear+ConvInteger"
"""Both take the real input, the weights, their scale and zero point, and the first a bias."""

DYNAMIC_ATTENTION = "DynamicQuantizeLinear+com.microsoft.QAttention"
"""It has the inputs of QAttention, but the first is real and has no scale or zero point."""

FUSED_KINDS = {"MatMulInteger": DYNAMIC_MATMUL, "ConvInteger": DYNAMIC_CONV}


def fuse_dynamic_quantization(operations: Sequence[Operation[Any]]) -> list[Operation[Any]]:
    producers = {name: operation for operation in operations for name in operation.outputs}

    def made_by(name: str, *kinds: str) -> Operation[Any] | None:
        found = producers.get(name)
        return found if found and found.kind in kinds and found.inputs else None

    def real_input(values: str, scale: str, zero_point: str) -> str | None:
        source = made_by(values, "DynamicQuantizeLinear")
        return source.inputs[0] if source and list(source.outputs) == [values, scale, zero_point] else None

    def fusions(last: Operation[Any]) -> Iterator[Operation[Any]]:
        if last.kind == "com.microsoft.MatMulIntegerToFloat":
            values, weights, scale, weight_scale, zero_point, *others = _padded(last.inputs, 7)
            if x := real_input(values, scale, zero_point):
                yield replace(last, kind=DYNAMIC_MATMUL, inputs=[x, weights, weight_scale, *others])
        if last.kind == "com.microsoft.QAttention":
            values, weights, bias, scale, weight_scale, mask, zero_point, *others = _padded(last.inputs, 7)
            if x := real_input(values, scale, zero_point):
                inputs = [x, weights, bias, "", weight_scale, mask, "", *others]
                yield replace(last, kind=DYNAMIC_ATTENTION, inputs=inputs)
        for sums, scales in permutations(last.inputs) if last.kind == "Mul" and len(last.inputs) == 2 else ():
            cast, factors = made_by(sums, "Cast"), made_by(scales, "Mul")
            product = made_by(cast.inputs[0], *FUSED_KINDS) if cast and _is_to_float32(cast) else None
            if product and factors and len(factors.inputs) == 2 and len(product.inputs) <= 4:
                values, weights, zero_point, weight_zero_point = _padded(product.inputs, 4)
                for scale, weight_scale in permutations(factors.inputs):
                    if x := real_input(values, scale, zero_point):
                        inputs = [x, weights, weight_scale, weight_zero_point]
                        yield replace(product, kind=FUSED_KINDS[product.kind], inputs=inputs, outputs=last.outputs)

    return [next(fusions(operation), operation) for operation in operations]


def _padded(inputs: Sequence[str], count: int) -> list[str]:
    return [*inputs, *[""] * (count - len(inputs))]


def _is_to_float32(cast: Operation[Any]) -> bool:
    target = cast.detail.attributes.get("to")
    return target is not None and bool(target.i == TensorProto.FLOAT)
