"""The Fourier transform at the front of audio models.

The graph has no complex numbers. So the operator that makes them real again looks back to the transform, past
any reshapes, and computes its parts as products with tables of cosines and sines.
"""

import numpy as np

from ... import limits
from ...errors import ModelError
from ...ir import builder
from ...ir.graph import FLOAT32, Node, constant, require
from ...ir.sizes import varies
from ..core.checks import item_at
from ..core.operations import Body, Operation
from .call import OPERATORS, Record, TfliteCall

NOTE = "RFFT2D must lead to COMPLEX_ABS, REAL or IMAG, through reshapes only"


@OPERATORS.add("RFFT2D", note=NOTE)
def rfft2d(call: TfliteCall) -> Node:
    raise ModelError(f"complex tensors are not supported: {NOTE}")


@OPERATORS.add("COMPLEX_ABS", "REAL", "IMAG", lazy=True, note="after RFFT2D")
def real_from_complex(call: TfliteCall) -> Node:
    reshapes: list[Operation[Record]] = []
    source = call.producer(item_at(call.operation.inputs, 0, "input"))
    while source and source.kind in ("RESHAPE", "SQUEEZE", "EXPAND_DIMS") and source not in reshapes:
        reshapes.append(source)
        source = call.producer(item_at(source.inputs, 0, "input"))
    if not source or source.kind != "RFFT2D":
        call.input(0)
        raise ModelError(f"complex tensors are not supported: {NOTE}")
    require(len(source.inputs) == 2, f"the RFFT2D before it takes 2 inputs, not {len(source.inputs)}")
    signal, lengths = call.run(Body([], outputs=source.inputs), {})
    require(lengths.dtype.kind == "i", f"its transform length must be an integer, not {lengths.dtype}")
    real, imaginary = _transform(signal, builder.known(lengths, "transform length").reshape(-1).tolist())
    magnitude = builder.unary("sqrt", builder.add(builder.mul(real, real), builder.mul(imaginary, imaginary)))
    part = {"REAL": real, "IMAG": imaginary, "COMPLEX_ABS": magnitude}[call.operation.kind]
    return call.run(Body(reshapes, outputs=call.operation.inputs), {source.outputs[0]: part})[0]


def _transform(x: Node, lengths: list[int]) -> tuple[Node, Node]:
    """Each axis is cut, or padded with zeros, to its length."""
    fits = x.rank >= 2 and len(lengths) == 2 and min(*lengths, x.size) > 0
    require(fits, f"cannot transform {list(x.shape)} with lengths {lengths}")
    rows, columns = lengths
    x = builder.narrow(builder.narrow(x, -2, 0, rows), -1, 0, columns)
    require(not varies(*x.shape[-2:]), f"the last two axes of {list(x.shape)} must be fixed. Fix them with --dim")
    for old, new in zip(x.shape[-2:], lengths, strict=True):
        limits.require_tensor((old, max(old, new)), itemsize=16)
    across = np.fft.rfft(np.eye(x.shape[-1]), columns)
    real, imaginary = (builder.matmul(x, constant(part, FLOAT32)) for part in (across.real, across.imag))
    if x.shape[-2] == rows == 1:
        return real, imaginary
    down = np.fft.fft(np.eye(x.shape[-2]), rows).T
    cosines, sines = constant(down.real, FLOAT32), constant(down.imag, FLOAT32)
    return (
        builder.sub(builder.matmul(cosines, real), builder.matmul(sines, imaginary)),
        builder.add(builder.matmul(cosines, imaginary), builder.matmul(sines, real)),
    )
