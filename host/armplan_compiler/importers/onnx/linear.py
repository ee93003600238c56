"""Matrix products."""

from ...ir import builder
from ...ir.graph import Node, require
from ..lowerings.einsum import einsum
from ..lowerings.movement import as_matrix
from .call import OPERATORS, OnnxCall


@OPERATORS.add("MatMul")
def matmul(call: OnnxCall) -> Node:
    return builder.matmul(call.input(0), call.input(1))


@OPERATORS.add("com.microsoft.FusedMatMul", "com.microsoft.TransposeMatMul")
def fused_matmul(call: OnnxCall) -> Node:
    def operand(index: int, letter: str) -> Node:
        x = call.input(index)
        if call.attribute(f"transBatch{letter}"):
            require(x.rank > 2, f"{list(x.shape)} has no batch axes to transpose")
            x = builder.move_axis(x, 0, -2)
        return builder.move_axis(x, -1, -2) if call.attribute(f"trans{letter}") and x.rank > 1 else x

    product, alpha = builder.matmul(operand(0, "A"), operand(1, "B")), call.attribute("alpha", 1)
    return product if alpha == 1 else builder.mul(product, alpha)


@OPERATORS.add("Gemm")
def gemm(call: OnnxCall) -> Node:
    """Early exports from Caffe2 leave it to flatten its operands, as Caffe2's own layer does."""
    a, b = (as_matrix(x, 1) if call.opset < 7 and x.rank > 2 else x for x in map(call.input, range(2)))
    return general_product(call, a, b, call.optional(2))


def general_product(call: OnnxCall, a: Node, b: Node, c: Node | None) -> Node:
    """alpha * a @ b + beta * c, with Gemm's attributes."""
    require(b.rank == 2, f"its second input, {list(b.shape)}, is not a matrix")
    a = builder.move_axis(a, -1, -2) if call.attribute("transA") and a.rank > 1 else a
    b = builder.transpose(b, (1, 0)) if call.attribute("transB") else b
    alpha, beta = call.attribute("alpha", 1), call.attribute("beta", 1)
    require(a.dtype.kind == "f" or alpha % 1 == beta % 1 == 0, "integer matrices need whole alpha and beta")
    product = builder.matmul(a, b) if alpha == 1 else builder.mul(builder.matmul(a, b), alpha)
    return product if c is None or beta == 0 else builder.add(product, c if beta == 1 else builder.mul(c, beta))


@OPERATORS.add("Einsum")
def einsum_(call: OnnxCall) -> Node:
    return einsum(call.attribute("equation"), call.inputs)
