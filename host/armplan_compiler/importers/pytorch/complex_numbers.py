"""Complex tensors and Fourier transforms. A complex tensor is a real one with a last axis for its two parts.

An operator that has a complex argument or result is of a kind of its own, so none takes that axis for a true one.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from ...ir import builder
from ...ir.graph import FLOAT32, Node, require
from ...ir.ops.elementwise import broadcast_shape
from ..core.checks import look_up, positive, require_same_length
from ..core.operations import Body
from ..lowerings import fourier, movement
from . import views
from .call import COMPLEX, OPERATORS, Function, TorchCall, aten
from .elementwise import hypot
from .movement import pad_
from .schema import Reference, flattened

PART_BY_PART = """
    _to_copy _unsafe_view alias cat clone contiguous detach expand flatten flip index index_select lift_fresh_copy mean
    narrow neg permute repeat reshape resolve_conj roll select slice split split_with_sizes squeeze stack sum t to
    transpose unbind unflatten unsqueeze view
"""
FFTS = [f"fft_{kind}{axes}" for kind in ("fft", "ifft", "rfft", "irfft") for axes in ("", "2", "n")]
ROOTS_BY_NORM = {None: 0, "backward": 0, "ortho": 1, "forward": 2}
"""How many times a forward transform divides by the root of its size. With its inverse, that makes twice."""


def _complex(*names: str, note: str = "") -> Callable[[Function], Function]:
    return aten(*(name + COMPLEX for name in names), note=note)


def _is_complex(argument: Any) -> bool:
    return isinstance(argument, Reference) and argument.type is not None and argument.type.is_complex


def _parts(x: Node, is_complex: bool = True) -> tuple[Node, Node]:
    if not is_complex:
        return builder.cast(x, FLOAT32), movement.filled(x.shape, 0, FLOAT32)
    require(x.shape[-1:] == (2,), f"{list(x.shape)} does not hold complex numbers")
    return movement.item_of(x, -1, 0), movement.item_of(x, -1, 1)


@_complex("complex")
def from_parts(real: Node, imag: Node) -> Node:
    return movement.stack([builder.broadcast(part, broadcast_shape(real, imag)) for part in (real, imag)], -1)


@OPERATORS.add(*(f"aten.{name}{COMPLEX}" for name in PART_BY_PART.split()))
def part_by_part(call: TorchCall) -> list[Node | None]:
    """Runs the real operator on each of the two parts."""
    require(call.result_type.is_complex, "it drops an imaginary part; take .real instead")
    tensors = [x for x in flattened(call.detail.arguments.values()) if isinstance(x, Reference)]
    pairs = {
        x.name: _parts(call.input(index), _is_complex(x))
        for index, x in enumerate(tensors)
        if x.type and (x.type.dtype.kind in "fc" or call.name.startswith(("cat", "stack")) or not index)
    }
    types = [recorded and replace(recorded, dtype_name="float32") for recorded in call.detail.types]
    real = replace(call.operation, kind=call.kind.removesuffix(COMPLEX), detail=replace(call.detail, types=types))
    body = Body([real], outputs=list(filter(None, real.outputs)))
    results = map(from_parts, *(call.run(body, {name: pair[side] for name, pair in pairs.items()}) for side in (0, 1)))
    return [next(results) if name else None for name in real.outputs]


@_complex("view_as_real", "view_as_complex")
def same_layout(x: Node) -> Node:
    return x


@_complex("real")
def real_part(x: Node) -> Node:
    return _parts(x)[0]


@_complex("imag")
def imaginary_part(x: Node) -> Node:
    return _parts(x)[1]


@_complex("abs")
def magnitude(x: Node) -> Node:
    return hypot(*_parts(x))


@_complex("angle")
def phase(x: Node) -> Node:
    return builder.binary("atan2", *_parts(x)[::-1])


@_complex("polar")
def polar(abs: Node, angle: Node) -> Node:
    return from_parts(*(builder.mul(abs, builder.unary(function, angle)) for function in ("cos", "sin")))


@_complex("conj", "_conj", "conj_physical")
def conjugate(x: Node) -> Node:
    return builder.mul(x, [1, -1])


@_complex("add", "sub", "mul", "div")
def arithmetic(call: TorchCall, x: Node, other: Node) -> Node:
    function = call.name.removesuffix(COMPLEX)
    is_complex = [_is_complex(call.detail.arguments.get(name)) for name in ("self", "other")]
    (a, b), (c, d) = map(_parts, (x, other), is_complex)
    if function in ("add", "sub"):
        return from_parts(builder.binary(function, a, c), builder.binary(function, b, d))
    if not is_complex[1]:
        return builder.binary(function, x, movement.unsqueeze(c, [-1]))
    if function == "div":
        squared = builder.add(builder.mul(c, c), builder.mul(d, d))
        c, d = builder.div(c, squared), builder.div(builder.unary("neg", d), squared)
    return from_parts(
        builder.sub(builder.mul(a, c), builder.mul(b, d)), builder.add(builder.mul(a, d), builder.mul(b, c))
    )


def _transformed(
    x: Node, axes: Sequence[int], points: Sequence[int], inverse: bool, onesided: bool, roots: int
) -> Node:
    """x has a last axis for its parts. Of a one-sided transform's axes, only the last is halved."""
    require_same_length("axes and sizes", axes, points)
    require(axes and max(axes) < x.rank - 1, f"it cannot transform axes {list(axes)}")
    steps = [(axis, size, onesided and axis == axes[-1]) for axis, size in zip(axes, points, strict=True)]
    for axis, size, is_halved in steps if inverse else reversed(steps):
        x = builder.move_axis(fourier.transform(builder.move_axis(x, axis, -2), size, inverse, is_halved), -2, axis)
    x = builder.mul(x, math.sqrt(math.prod(points)) ** (2 * inverse - roots))
    return movement.squeeze(x, [-1]) if inverse and onesided else x


def _signal(call: TorchCall, x: Node, dim: Sequence[int]) -> tuple[Node, list[int]]:
    """Returns x with a last axis for its parts, and the axes counted from the front."""
    is_complex = _is_complex(call.detail.arguments.get("self"))
    real = _parts(x, is_complex)[0]
    return x if is_complex else movement.unsqueeze(real, [-1]), [builder.axis_of(real, axis) for axis in dim]


@_complex(*FFTS, note=fourier.NOTE)
def fft(
    call: TorchCall,
    x: Node,
    n: int | None = None,
    s: list[int] | None = None,
    dim: list[int] | None = None,
    norm: str | None = None,
) -> Node:
    name, sizes = call.name.removesuffix(COMPLEX).removeprefix("fft_"), s or ([] if n is None else [n])
    inverse, onesided, roots = name.startswith("i"), "r" in name, look_up(ROOTS_BY_NORM, norm, "norm")
    count = {"t": 1, "2": 2, "n": len(sizes) or len(call.result_type.shape)}[name[-1]]
    x, axes = _signal(call, x, dim or range(-count, 0))
    whole = [2 * x.shape[axis] - 2 if inverse and onesided and axis == axes[-1] else x.shape[axis] for axis in axes]
    points = [full if size == -1 else size for full, size in zip(whole, sizes or whole, strict=False)]
    return _transformed(x, axes, points, inverse, onesided, 2 - roots if inverse else roots)


@_complex("_fft_r2c", "_fft_c2c", "_fft_c2r", note=fourier.NOTE)
def core_fft(
    call: TorchCall,
    x: Node,
    dim: list[int],
    normalization: int,
    onesided: bool = False,
    forward: bool = True,
    last_dim_size: int | None = None,
) -> Node:
    x, axes = _signal(call, x, dim)
    points, roots = [x.shape[axis] for axis in axes], look_up({0: 0, 1: 1, 2: 2}, normalization, "normalization")
    if last_dim_size is None:
        return _transformed(x, axes, points, not forward, onesided, roots)
    return _transformed(x, axes, [*points[:-1], last_dim_size], inverse=True, onesided=True, roots=roots)


@aten("stft", f"stft{COMPLEX}", note=fourier.NOTE)
def stft(
    call: TorchCall,
    x: Node,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Node | None = None,
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
) -> Node:
    require(not any(map(_is_complex, call.detail.arguments.values())), "its signal and its window must be real")
    window = window or movement.filled([win_length or n_fft], 1, FLOAT32)
    margin = positive(n_fft, "size") - window.size
    frames = builder.mul(
        views.unfold(x, -1, n_fft, hop_length or n_fft // 4), pad_(window, [margin // 2, -(-margin // 2)])
    )
    spectra = _transformed(
        movement.unsqueeze(frames, [-1]), [x.rank], [n_fft], False, onesided is not False, normalized
    )
    return views.transpose(spectra, -3, -2)
