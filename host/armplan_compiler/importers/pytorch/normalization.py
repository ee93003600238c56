"""Batch, instance, group, layer, RMS and weight normalization."""

import math

import numpy as np

from ...ir import builder
from ...ir.graph import FLOAT32, Node, require
from ..core.checks import positive, with_min_rank
from ..lowerings import normalization
from ..lowerings.reductions import p_norm
from .activations import IN_TRAINING
from .call import aten

BATCH_NORMS = (
    "batch_norm", "native_batch_norm", "_native_batch_norm_legit", "_native_batch_norm_legit_no_training",
    "_native_batch_norm_legit_functional", "_batch_norm_no_update",
)  # fmt: skip


@aten(*BATCH_NORMS, note="not in training, unless it keeps no statistics")
def batch_norm(
    x: Node,
    weight: Node | None,
    bias: Node | None,
    eps: float,
    running_mean: Node | None = None,
    running_var: Node | None = None,
    training: bool = False,
) -> Node:
    if running_mean and running_var:
        require(not training, IN_TRAINING)
        return normalization.batch_norm(x, weight, bias, running_mean, running_var, eps, axis=1)
    normal = normalization.standardize(with_min_rank(x, 2), [0, *range(2, x.rank)], eps)
    return normalization.affine(normal, weight, bias, axis=1)


@aten("instance_norm")
def instance_norm(
    x: Node,
    weight: Node | None,
    bias: Node | None,
    running_mean: Node | None,
    running_var: Node | None,
    use_input_stats: bool,
    eps: float,
) -> Node:
    if use_input_stats:
        return group_norm(x, builder.size_of(x, 1), weight, bias, eps)
    return batch_norm(x, weight, bias, eps, running_mean, running_var)


@aten("group_norm")
def group_norm(
    x: Node, num_groups: int, weight: Node | None = None, bias: Node | None = None, eps: float = 1e-5
) -> Node:
    size = math.prod(with_min_rank(x, 2).shape[1:]) // positive(num_groups, "number of groups")
    normal = normalization.layer_norm(builder.reshape(x, (x.shape[0], num_groups, size)), 2, eps)
    return normalization.affine(builder.reshape(normal, x.shape), weight, bias, axis=1)


@aten("native_group_norm", note="without its statistics")
def native_group_norm(
    x: Node, weight: Node | None, bias: Node | None, N: int, C: int, HxW: int, group: int, eps: float
) -> Node:
    return group_norm(x, group, weight, bias, eps)


@aten("layer_norm")
@aten("native_layer_norm", note="without its statistics")
def layer_norm(
    x: Node, normalized_shape: list[int], weight: Node | None = None, bias: Node | None = None, eps: float = 1e-5
) -> Node:
    return normalization.affine(normalization.layer_norm(x, -len(normalized_shape), eps), weight, bias)


@aten("rms_norm", "_fused_rms_norm")
def rms_norm(x: Node, normalized_shape: list[int], weight: Node | None = None, eps: float | None = None) -> Node:
    epsilon = float(np.finfo(FLOAT32).eps) if eps is None else eps
    return normalization.affine(normalization.rms_norm(x, range(-len(normalized_shape), 0), epsilon), weight, None)


@aten("_weight_norm", "_weight_norm_interface")
def weight_norm(v: Node, g: Node, dim: int = 0) -> Node:
    """A dim of -1 stands for no axis."""
    axes = [axis for axis in range(v.rank) if dim == -1 or axis != builder.axis_of(v, dim)]
    return builder.mul(v, builder.div(g, p_norm(v, axes, 2)))
