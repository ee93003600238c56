"""A small program for each PyTorch operator. `pytorch_results` holds what PyTorch gives for them."""

from math import inf, nan

from support.pytorch_programs import (
    Namespace,
    ScalarType,
    aten,
    flags,
    floats,
    integers,
    ops,
    positives,
    python,
    stored,
    values,
    weights,
)

INT8, UINT8, INT32, INT64, FLOAT16, FLOAT32 = map(ScalarType, ["int8", "uint8", "int32", "int64", "float16", "float32"])
torch, quantized = Namespace("torch"), ops.quantized_decomposed

vector, matrix, square, cube = floats(3), floats(2, 3), floats(3, 3), floats(2, 3, 2)
other, unit, positive, wide = floats(2, 3), floats(2, 3, low=-0.9, high=0.9), positives(2, 3), floats(8, low=-8, high=8)
whole, divisors, mask = integers(2, 3), values([2, -3, 4]), values([[True, False, True], [False, False, True]])
line, image, volume = floats(1, 2, 5), floats(1, 2, 4, 5), floats(1, 1, 3, 4, 3)
plane, odd = floats(1, 1, 5, 5), values([nan, inf, -inf, 0.0, 1.5])
picks, pairs = values([2, 0]), values([[2, 0, 1], [1, 1, 0]])


def each(names, overload="default", /, **arguments):
    return [getattr(getattr(aten, name), overload)(**arguments) for name in names.split()]


def copy_of(x):
    return aten.clone(self=x)


ELEMENTWISE = [
    *each("abs absolute neg negative asinh atan arctan cos cosh erf erfc exp exp2 expm1 sigmoid sin sinh", self=matrix),
    *each("tanh special_erf special_expit floor ceil trunc fix round frac square deg2rad rad2deg sgn", self=matrix),
    *each("acos arccos asin arcsin atanh tan", self=unit),
    *each("log log2 log10 log1p sqrt rsqrt reciprocal", self=positive),
    *each("isnan isinf isposinf isneginf isfinite sign nan_to_num logical_not", self=odd),
    *each("sigmoid abs floor bitwise_not isnan", self=whole),
    aten.floor(self=aten.log2(self=values([2.0**n for n in range(-3, 30, 2)]))),
    aten.acosh(self=floats(3, low=1, high=3)),
    aten.round.decimals(self=matrix, decimals=1),
    aten.logit(self=unit, eps=0.1),
    aten.nan_to_num(self=odd, nan=1.0, posinf=2.0, neginf=-inf),
    *each("add sub subtract rsub", "Tensor", self=matrix, other=vector, alpha=2),
    *each("mul multiply div divide true_divide remainder fmod", "Tensor", self=matrix, other=divisors),
    *each("add mul div remainder fmod bitwise_and bitwise_or bitwise_xor", "Tensor", self=whole, other=divisors),
    *each("add mul rsub div", "Scalar", self=whole, other=0.5),
    *each("__and__ __or__ __xor__ add mul", "Tensor", self=mask, other=flags(3)),
    *each("logical_and logical_or logical_xor", self=mask, other=values([0.0, 2.0, 1.0])),
    *each("maximum minimum atan2 arctan2 hypot logaddexp floor_divide", self=matrix, other=other),
    *each("bitwise_left_shift bitwise_right_shift", "Tensor", self=whole, other=values([0, 1, 2])),
    *each("__lshift__ __rshift__", "Scalar", self=whole, other=1),
    *each("eq ne lt le gt ge not_equal less less_equal greater greater_equal", "Tensor", self=whole, other=divisors),
    *each("ne lt ge", "Scalar", self=odd, other=1.5),
    aten.gt.Scalar(self=whole, other=-0.5),
    aten.add.Tensor(
        self=integers(3, low=100, high=255, dtype="uint8"), other=integers(3, low=156, high=255, dtype="uint8")
    ),
    *(
        aten.div.Tensor_mode(self=x, other=divisors, rounding_mode=mode)
        for x in (whole, matrix)
        for mode in ("trunc", "floor")
    ),
    *(aten.pow.Tensor_Scalar(self=positive, exponent=exponent) for exponent in (1, 2, 3, 0.5, -0.5, -1.5)),
    aten.pow.Tensor_Scalar(self=whole, exponent=3),
    aten.pow.Scalar(self=10.0, exponent=whole),
    *each("addcmul addcdiv", self=matrix, tensor1=vector, tensor2=positive, value=0.5),
    aten.lerp.Scalar(self=matrix, end=other, weight=0.3),
    *each("clamp clip", self=matrix, min=-0.5, max=1),
    aten.clamp(self=whole, min=0.5),
    aten.clamp.Tensor(self=matrix, min=vector, max=other),
    aten.clamp_min(self=whole, min=0),
    aten.clamp_max(self=matrix, max=0),
    aten.where.self(condition=mask, self=whole, other=vector),
    aten.where.Scalar(condition=mask, self=0.0, other=-inf),
    aten.masked_fill.Scalar(self=matrix, mask=flags(3), value=-inf),
]

ACTIVATIONS = [
    *each("relu relu6 hardtanh leaky_relu elu celu selu gelu silu mish hardswish hardsigmoid softplus", self=wide),
    *each("log_sigmoid hardshrink softshrink glu rrelu", self=wide),
    aten.elu(self=wide, alpha=0.5, scale=2, input_scale=0.3),
    aten.celu(self=wide, alpha=2.0),
    aten.gelu(self=wide, approximate="tanh"),
    aten.softplus(self=wide, beta=0.5, threshold=1),
    aten.threshold(self=wide, threshold=1, value=-3),
    aten.prelu(self=cube, weight=weights(3)),
    *each("softmax log_softmax", "int", self=cube, dim=1),
    *each("special_softmax special_log_softmax", self=matrix, dim=0),
    *each("_softmax _log_softmax", self=matrix, dim=-1, half_to_float=False),
    aten._safe_softmax(self=values([[-inf, -inf], [1, -inf]]), dim=1),
    *each("dropout feature_dropout alpha_dropout feature_alpha_dropout native_dropout", input=cube, p=0.5, train=False),
]

CREATION = [
    *each("zeros ones", size=[2, 1], dtype=INT32),
    *each("new_zeros new_ones", self=whole, size=[2]),
    *each("zeros_like ones_like zero tril triu", self=matrix),
    *(
        aten.fill.Scalar(self=x, value=2)
        for x in each("new_empty", self=matrix, size=[2]) + each("empty_like", self=whole)
    ),
    aten.fill.Tensor(self=aten.empty.memory_format(size=[2]), value=floats()),
    aten.zero(self=aten.empty_strided(size=[2], stride=[1])),
    aten.zero(self=aten.new_empty_strided(self=matrix, size=[2], stride=[1])),
    aten.zero(self=aten.empty_permuted(size=[2, 1], physical_layout=[1, 0])),
    aten.full(size=[2], fill_value=True),
    aten.new_full(self=matrix, size=[], fill_value=7),
    aten.full_like(self=whole, fill_value=2.5),
    aten.scalar_tensor(s=3),
    aten.arange(end=4),
    aten.arange.start_step(start=1, end=0, step=-0.3),
    aten.linspace(start=-1, end=1, steps=4),
    aten.eye.m(n=2, m=3),
    *each("hann_window hamming_window blackman_window", window_length=5),
    aten.hann_window.periodic(window_length=4, periodic=False),
    aten.triu(self=cube, diagonal=-1),
    aten.one_hot(self=picks, num_classes=3),
    aten.meshgrid.indexing(tensors=[vector, floats(2), floats(1)], indexing="xy"),
    aten.cartesian_prod(tensors=[vector, floats(2)]),
    *each("alias alias_copy clone contiguous detach detach_copy lift_fresh lift_fresh_copy positive", self=vector),
    aten.resolve_conj(self=vector),
    aten.to.dtype(self=wide, dtype=INT32),
    aten._to_copy(self=matrix, dtype=FLOAT16),
    aten.type_as(self=mask, other=matrix),
    aten.copy(self=matrix, src=divisors),
]

VIEWS = [
    *each("view view_copy _unsafe_view", self=cube, size=[3, -1]),
    aten._reshape_alias(self=matrix, size=[6], stride=[1]),
    aten.reshape(self=cube, shape=[-1]),
    *each("view_as reshape_as", self=matrix, other=floats(3, 2)),
    aten.flatten.using_ints(self=cube, start_dim=1),
    *each("ravel t t_copy numpy_T mT fliplr flipud rot90", self=matrix),
    aten.unflatten.int(self=wide, dim=0, sizes=[2, -1]),
    *each("squeeze squeeze_copy", "dims", self=floats(1, 2, 1), dim=[0, 1]),
    aten.squeeze(self=floats(1, 2, 1)),
    *each("unsqueeze unsqueeze_copy", self=vector, dim=-1),
    *each("permute permute_copy", self=cube, dims=[1, -1, 0]),
    *each("transpose transpose_copy", "int", self=cube, dim0=0, dim1=-2),
    aten.swapdims(self=cube, dim0=0, dim1=2),
    aten.swapaxes(self=cube, axis0=1, axis1=2),
    *each("movedim moveaxis", "intlist", self=cube, source=[0, 1], destination=[-1, 0]),
    *each("expand expand_copy broadcast_to", self=floats(2, 1), size=[2, -1, 2]),
    aten.expand_as(self=vector, other=matrix),
    *each("select select_copy", "int", self=cube, dim=1, index=-1),
    *each("slice slice_copy", "Tensor", self=wide, dim=0, start=-7, end=2**63 - 1, step=3),
    *each("narrow narrow_copy", self=matrix, dim=1, start=-2, length=2),
    *each("split split_copy unsafe_split", "Tensor", self=wide, split_size=3),
    *each("split_with_sizes split_with_sizes_copy unsafe_split_with_sizes", self=matrix, split_sizes=[1, 2], dim=1),
    *each("chunk unsafe_chunk", self=wide, chunks=5),
    aten.tensor_split.sections(self=wide, sections=3),
    aten.tensor_split.indices(self=wide, indices=[1, 5]),
    *each("unbind unbind_copy", "int", self=matrix, dim=1),
    *each("diagonal diagonal_copy", self=cube, offset=-1, dim1=1, dim2=0),
    aten.diagonal(self=matrix, offset=1),
    *each("unfold unfold_copy", self=cube, dimension=1, size=2, step=1),
    aten.unfold(self=wide, dimension=0, size=3, step=3),
    *each("as_strided as_strided_copy", self=cube, size=[2, 2], stride=[1, 3], storage_offset=2),
    aten.as_strided(self=aten.permute(self=cube, dims=[2, 0, 1]), size=[3, 4], stride=[1, 3]),
]

MOVEMENT = [
    *each("cat concat concatenate stack", tensors=[matrix, whole], dim=-1),
    aten.cat(tensors=[floats(0), matrix], dim=1),
    *each("hstack vstack row_stack", tensors=[vector, vector]),
    aten.broadcast_tensors(tensors=[vector, floats(2, 1)]),
    *each("atleast_1d atleast_2d", self=floats()),
    aten.repeat(self=vector, repeats=[2, 2]),
    aten.tile(self=matrix, dims=[2]),
    aten.repeat_interleave.self_int(self=matrix, repeats=2, dim=1),
    aten.repeat_interleave.self_Tensor(self=vector, repeats=stored(values([2, 0, 1])), output_size=3),
    aten.flip(self=cube, dims=[0, -1]),
    *(aten.rot90(self=cube, k=k, dims=[2, 1]) for k in (2, -1)),
    aten.roll(self=matrix, shifts=[1, -4], dims=[0, 1]),
    aten.roll(self=matrix, shifts=[2]),
    aten.constant_pad_nd(self=matrix, pad=[1, -1, 0, 1], value=3),
    *(aten.pad(self=line, pad=[2, 1], mode=mode) for mode in ("constant", "reflect", "replicate", "circular")),
    *each("reflection_pad1d replication_pad1d", self=matrix, padding=[2, 1]),
    *each("reflection_pad2d replication_pad2d", self=floats(1, 2, 3), padding=[2, 0, 1, 1]),
    *each("reflection_pad3d replication_pad3d", self=floats(1, 2, 2, 2), padding=[1, 0, 0, 1, 1, 0]),
    aten.pixel_shuffle(self=floats(8, 1, 2), upscale_factor=2),
    aten.pixel_unshuffle(self=floats(1, 2, 2, 4), downscale_factor=2),
    *each("channel_shuffle native_channel_shuffle", self=floats(1, 6, 1, 2), groups=2),
    aten.im2col(self=image, kernel_size=[2, 2], dilation=[1, 2], padding=[1, 0], stride=[3, 2]),
    aten.col2im(
        self=floats(1, 4, 4), output_size=[3, 4], kernel_size=[2, 2], dilation=[1, 1], padding=[0, 0], stride=[1, 2]
    ),
]

INDEXING = [
    *each("index _unsafe_index", "Tensor", self=cube, indices=[None, values([[-1, 0]])]),
    aten.index.Tensor(self=cube, indices=[None, values([[2], [0]]), values([1, -2])]),
    aten.index.Tensor(self=floats(2, 2, 2, 3), indices=[None, values([1, 0, 1]), None, values([0, 2, 2])]),
    aten.index.Tensor(self=cube, indices=[mask]),
    aten.index_select(self=matrix, dim=1, index=picks),
    aten.gather(self=square, dim=0, index=pairs),
    aten.take(self=matrix, index=picks),
    aten.take_along_dim(self=matrix, indices=values([[2, 0]]), dim=1),
    aten.embedding(weight=weights(3, 2), indices=pairs, padding_idx=0),
    *(
        operator(weight=weights(3, 2), indices=values([2, 0, 1, 1]), offsets=values([0, 3, 3]), mode=mode)[0]
        for mode, operator in enumerate([aten.embedding_bag, aten._embedding_bag, aten._embedding_bag_forward_only])
    ),
    *each("nonzero nonzero_numpy", self=mask),
    aten.masked_select(self=matrix, mask=mask),
    aten.topk(self=cube, k=2, dim=1),
    aten.topk(self=wide, k=3, largest=False),
    *each("sort argsort", self=matrix, dim=0, descending=True),
    aten.sort.stable(self=values([1, 0, 1, 0]), stable=True),
    *(aten.bucketize.Tensor(self=whole, boundaries=values([-2, 0, 3]), right=right) for right in (False, True)),
    aten.searchsorted.Tensor(sorted_sequence=values([[-1.0, 1.0], [0.0, 0.5]]), self=matrix),
    aten.isin.Tensor_Tensor(elements=pairs, test_elements=picks),
    ops.torchvision.nms(
        dets=values([[0, 0, 2, 2], [0, 0.1, 2, 2], [3, 3, 4, 4.0]]), scores=values([-0.5, 0.7, 0.9]), iou_threshold=0.5
    ),
]

SCATTERS = [
    aten.slice_scatter(self=matrix, src=floats(2, 1), dim=1, start=1, end=2),
    aten.slice_scatter(self=wide, src=vector, start=1, step=3),
    aten.select_scatter(self=matrix, src=vector, dim=0, index=-1),
    aten.diagonal_scatter(self=square, src=floats(2), offset=1),
    aten.as_strided_scatter(self=wide, src=floats(2, 2), size=[2, 2], stride=[1, 4], storage_offset=1),
    aten.fill_diagonal_(self=copy_of(matrix), fill_value=9),
    aten.diag_embed(self=matrix, offset=-1, dim1=0, dim2=2),
    *(aten.diag(self=x, diagonal=1) for x in (vector, square)),
    *each("index_put _unsafe_index_put", self=cube, indices=[values([1, 0]), picks], values=floats(2)),
    aten.index_put(self=cube, indices=[values([1, 1]), values([0, 0])], values=floats(2, 2), accumulate=True),
    aten.index_put(self=wide, indices=[stored(values([5, 1, 5, -3]))], values=floats(4), accumulate=True),
    aten.index_put(self=cube, indices=[mask], values=floats()),
    aten.index_put(self=matrix, indices=[mask], values=aten.index.Tensor(self=other, indices=[mask])),
    aten.index_put(self=cube, indices=[None, stored(picks)], values=floats(2, 2, 2)),
    aten.index_copy(self=cube, dim=1, index=picks, source=floats(2, 2, 2)),
    aten.index_fill.int_Scalar(self=matrix, dim=1, index=picks, value=4),
    aten.index_add(self=matrix, dim=1, index=values([2, 2]), source=floats(2, 2), alpha=2),
    aten.scatter.src(self=square, dim=1, index=values([[2, 0]]), src=matrix),
    aten.scatter.value(self=square, dim=0, index=pairs, value=5),
    aten.scatter_add(self=square, dim=1, index=pairs, src=matrix),
    *(
        aten.scatter_reduce.two(self=square, dim=1, index=pairs, src=matrix, reduce=reduce, include_self=include_self)
        for reduce, include_self in [("prod", True), ("mean", True), ("mean", False), ("amax", False)]
    ),
    aten.masked_scatter(self=matrix, mask=mask, source=wide),
]

IN_PLACE = [
    (aten.relu_(self=(x := copy_of(matrix))), x),
    (
        before := aten.neg(self=(x := copy_of(matrix))),
        aten.mul_.Scalar(self=x, other=3),
        aten.add.Tensor(self=before, other=x),
    ),
    (aten.sigmoid_(self=aten.select.int(self=(x := copy_of(matrix)), dim=1, index=1)), x),
    (aten.copy_(self=aten.slice.Tensor(self=aten.t(self=(x := copy_of(matrix))), step=2), src=floats(2)), x),
    (
        row := aten.select.int(self=(x := copy_of(matrix)), dim=0, index=0),
        aten.zero_(self=aten.narrow(self=x, dim=1, start=0, length=2)),
        row,
    ),
    (aten.neg_(self=(parts := aten.chunk(self=(x := copy_of(wide)), chunks=2))[1]), aten.exp_(self=parts[0]), x),
    (aten.fill_.Scalar(self=aten.diagonal(self=(x := copy_of(square))), value=0), x),
    (aten.abs_(self=aten.flatten.using_ints(self=(x := copy_of(matrix)))), x),
    (aten.abs_(self=aten.flatten.using_ints(self=aten.t(self=(x := copy_of(matrix))))), x),
    (aten.abs_(self=aten.contiguous(self=aten.t(self=(x := copy_of(matrix))))), x),
    (aten.abs_(self=aten.to.dtype(self=(x := copy_of(matrix)), dtype=FLOAT32)), x),
    (aten.abs_(self=aten.to.dtype(self=(x := copy_of(matrix)), dtype=FLOAT32, copy=True)), x),
    (aten.abs_(self=aten.dropout(input=(x := copy_of(matrix)), p=0.5, train=False)), x),
    (aten.__ior__.Tensor(self=(x := copy_of(mask)), other=flags(3)), x),
    (aten.add.out(self=matrix, other=other, out=(x := copy_of(unit))), x),
    (
        aten.index_put_(
            self=aten.select.int(self=(x := copy_of(cube)), dim=2, index=0), indices=[mask], values=floats()
        ),
        x,
    ),
]

REDUCTIONS = [
    *each("sum prod mean max min argmax argmin var std median count_nonzero amax aminmax linalg_norm", self=matrix),
    *each("sum any all", self=mask),
    *each("max min median", "dim", self=cube, dim=1, keepdim=True),
    *each("mean var std var_mean std_mean", "dim", self=cube, dim=[0, -1]),
    *each("any all", "dim", self=mask, dim=0),
    *each("amax amin logsumexp special_logsumexp linalg_vector_norm", self=cube, dim=[1], keepdim=True),
    aten.frobenius_norm.dim(self=cube, dim=[0, 1]),
    aten.sum.dim_IntList(self=cube, dim=[], keepdim=True),
    aten.prod.dim_int(self=whole, dim=1),
    aten.max.other(self=matrix, other=vector),
    aten.argmax(self=cube, dim=1, keepdim=True),
    aten.var.correction(self=cube, dim=[1], correction=0),
    aten.var.dim(self=cube, dim=[1], unbiased=False),
    *(aten.linalg_vector_norm(self=matrix, ord=order, dim=[1]) for order in (0, 1, 3, -1, inf, -inf)),
    aten.linalg_norm(self=matrix, ord=1, dim=[0]),
    aten.norm.ScalarOpt_dim(self=matrix, p=2, dim=[0]),
    *each("cumsum cumprod", self=matrix, dim=1),
    aten.cumsum(self=mask, dim=0),
    aten.diff(self=matrix, n=2, prepend=other),
]

LINEAR = [
    aten.linear(input=cube, weight=weights(3, 2), bias=weights(3)),
    aten.linear(input=vector, weight=matrix),
    *each("matmul linalg_matmul", self=matrix, other=cube),
    aten.mm(self=matrix, mat2=square),
    aten.bmm(self=cube, mat2=floats(2, 2, 1)),
    aten.mv(self=matrix, vec=vector),
    aten.dot(self=vector, tensor=floats(3)),
    *each("outer ger", self=picks, vec2=vector),
    aten.addmm(self=vector, mat1=matrix, mat2=weights(3, 3), beta=0.5, alpha=2),
    aten.baddbmm(self=values([nan]), batch1=cube, batch2=floats(2, 2, 1), beta=0),
    aten.addmv(self=floats(2), mat=matrix, vec=vector),
    aten.einsum(equation="b i j, ...i -> j b ...", tensors=[cube, matrix]),
    aten.bilinear(input1=matrix, input2=floats(2, 2), weight=weights(2, 3, 2), bias=weights(2)),
    aten._trilinear(i1=matrix, i2=cube, i3=floats(2, 2), expand1=[1, 3], expand2=[0], expand3=[1, 2], sumdim=[2, 3]),
    aten.tensordot(self=cube, other=matrix, dims_self=[1], dims_other=[-1]),
    aten.linalg_cross(self=matrix, other=other),
    *each("cosine_similarity pairwise_distance cdist", x1=matrix, x2=other),
    aten._cdist_forward(x1=matrix, x2=square, p=1.0, compute_mode=None),
    *each("pdist _pdist_forward", self=square),
    *each("scaled_dot_product_attention", query=line, key=floats(1, 3, 5), value=floats(1, 3, 2), is_causal=True),
    aten.scaled_dot_product_attention(
        query=floats(1, 4, 2, 2),
        key=floats(1, 2, 3, 2),
        value=floats(1, 2, 3, 1),
        attn_mask=values([[True, False, True], [False, False, False]]),
        scale=0.3,
        enable_gqa=True,
    ),
    *(
        step[0]
        for step in each(
            "_scaled_dot_product_attention_math _scaled_dot_product_flash_attention_for_cpu",
            query=floats(1, 1, 2, 2),
            key=floats(1, 1, 3, 2),
            value=floats(1, 1, 3, 2),
            attn_mask=matrix,
        )
    ),
]

STRIDED = {"stride": [2, 2], "padding": [1, 0], "dilation": [1, 1], "groups": 2}
pooled = aten.max_pool2d_with_indices(self=image, kernel_size=[2])
LAYERS = [
    aten.conv1d(input=floats(2, 5), weight=weights(3, 2, 2), bias=vector, dilation=[2]),
    aten.conv2d(input=image, weight=weights(2, 1, 3, 2), bias=weights(2), **STRIDED),
    aten.conv2d.padding(input=image, weight=weights(1, 2, 2, 4), padding="same"),
    aten.conv3d(input=volume, weight=weights(2, 1, 2, 3, 2), stride=[2]),
    aten.conv_transpose1d(input=line, weight=weights(2, 1, 3), stride=[2], padding=[1], output_padding=[1]),
    aten.conv_transpose2d.input(input=floats(1, 2, 2, 2), weight=weights(2, 2, 3, 2), bias=weights(4), **STRIDED),
    aten.conv_transpose3d.input(input=floats(1, 1, 2, 1, 2), weight=weights(1, 1, 2, 2, 2)),
    *(
        aten.convolution(
            input=floats(1, 2, 3, 2),
            weight=weights(2, 1, 2, 2),
            bias=None,
            transposed=transposed,
            output_padding=[0, 0],
            **STRIDED,
        )
        for transposed in (False, True)
    ),
    aten._convolution.deprecated(
        input=image,
        weight=weights(2, 1, 2, 2),
        bias=None,
        transposed=False,
        output_padding=[0, 0],
        **STRIDED,
        benchmark=False,
        deterministic=False,
        cudnn_enabled=True,
    ),
    *each("max_pool1d avg_pool1d", self=line, kernel_size=[2], ceil_mode=True),
    *each("max_pool2d avg_pool2d", self=plane, kernel_size=[3, 2], stride=[3, 2], padding=[1, 0], ceil_mode=True),
    *each("max_pool3d avg_pool3d", self=volume, kernel_size=[2, 2, 2], padding=[1, 0, 0]),
    aten.max_pool1d_with_indices(self=line, kernel_size=[2]),
    aten.max_pool2d_with_indices(self=plane, kernel_size=[2], stride=[1], dilation=[2]),
    aten.max_pool3d_with_indices(self=volume, kernel_size=[2]),
    aten.avg_pool2d(self=plane, kernel_size=[3], stride=[2], padding=[1], count_include_pad=False),
    aten.avg_pool2d(self=floats(1, 3, 3), kernel_size=[2], ceil_mode=True, divisor_override=3),
    aten.adaptive_avg_pool1d(self=line, output_size=[1]),
    *each("adaptive_avg_pool2d _adaptive_avg_pool2d", self=image, output_size=[3, 2]),
    aten.adaptive_avg_pool2d(self=floats(1, 2, 3), output_size=[3, 4]),
    *each("adaptive_avg_pool3d _adaptive_avg_pool3d", self=volume, output_size=[1, 2, 3]),
    aten.adaptive_max_pool1d(self=line, output_size=[3]),
    aten.adaptive_max_pool2d(self=image, output_size=[1, 1]),
    aten.adaptive_max_pool3d(self=volume, output_size=[1, 2, 1]),
    aten.adaptive_max_pool2d(self=aten.floor(self=image), output_size=[3, 2]),
    aten.max_pool2d_with_indices(self=aten.floor(self=image), kernel_size=[3], stride=[2], padding=[1], ceil_mode=True),
    aten.max_unpool2d(self=pooled[0], indices=pooled[1], output_size=[4, 5]),
    aten.max_unpool3d(
        self=floats(2, 1, 1, 1),
        indices=values([[[[7]]], [[[2]]]]),
        output_size=[2] * 3,
        stride=[2] * 3,
        padding=[0] * 3,
    ),
    aten.conv2d(input=image, weight=floats(2, 1, 3, 2), bias=floats(2), **STRIDED),
    aten.conv_transpose2d.input(input=floats(1, 2, 2, 2), weight=floats(2, 2, 3, 2), bias=floats(4), **STRIDED),
    *(
        ops.torchvision.roi_align(
            input=floats(2, 2, 4, 5),
            rois=values([[1, 1, 2, 9, 7.5], [0, -4, -3, 25, 5], [1, 6, 1, 6.2, 3]]),
            spatial_scale=0.5,
            pooled_height=1,
            pooled_width=2,
            sampling_ratio=ratio,
            aligned=aligned,
        )
        for ratio, aligned in ((-1, True), (-1, False), (2, True))
    ),
    *(
        ops.torchvision.deform_conv2d(
            input=image,
            weight=weights(1, 2, 2, 3),
            offset=floats(1, 24, 3, 2),
            mask=floats(1, 12, 3, 2) if use_mask else floats(1, 1),
            bias=weights(1),
            **{"stride_h": 2, "stride_w": 2, "pad_h": 1, "pad_w": 0, "dilation_h": 1, "dilation_w": 1},
            groups=1,
            offset_groups=2,
            use_mask=use_mask,
        )
        for use_mask in (False, True)
    ),
]

AFFINE = {"input": cube, "weight": weights(3), "bias": weights(3), "eps": 0.1}
STATISTICS = {"running_mean": weights(3), "running_var": stored(positives(3)), "momentum": 0.1}
NO_STATISTICS = {"running_mean": None, "running_var": None, "momentum": 0.1}
NORMALIZATION = [
    aten.batch_norm(**AFFINE, **STATISTICS, training=False, cudnn_enabled=True),
    aten.batch_norm(**AFFINE, **NO_STATISTICS, training=True, cudnn_enabled=True),
    *(
        step[0]
        for step in each(
            "native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_functional",
            **AFFINE,
            **STATISTICS,
            training=False,
        )
    ),
    *(step[0] for step in each("_native_batch_norm_legit_no_training _batch_norm_no_update", **AFFINE, **STATISTICS)),
    aten.instance_norm(**AFFINE, **NO_STATISTICS, use_input_stats=True, cudnn_enabled=True),
    aten.instance_norm(**AFFINE, **STATISTICS, use_input_stats=False, cudnn_enabled=True),
    aten.group_norm(input=floats(1, 4, 3), num_groups=2, weight=weights(4), bias=weights(4)),
    aten.native_group_norm(**AFFINE, N=2, C=3, HxW=2, group=1)[0],
    aten.layer_norm(input=cube, normalized_shape=[3, 2], weight=weights(3, 2)),
    aten.native_layer_norm(input=matrix, normalized_shape=[3], weight=None, bias=weights(3), eps=0.1)[0],
    aten.rms_norm(input=matrix, normalized_shape=[3], weight=weights(3)),
    aten._fused_rms_norm(input=matrix, normalized_shape=[3], weight=None, eps=0.1)[0],
    aten._weight_norm(v=cube, g=floats(1, 3, 1), dim=1),
    aten._weight_norm_interface(v=matrix, g=floats(2, 1))[0],
]


def recurrent(operator, gates, hx, layers=1, directions=1, biases=True, projected=0, batch_first=False, steps=3):
    outputs, params = projected or 2, []
    for run in range(layers * directions):
        params += [weights(2 * gates, 3 if run < directions else outputs * directions), weights(2 * gates, outputs)]
        params += [weights(2 * gates), weights(2 * gates)] * biases + [weights(projected, 2)] * bool(projected)
    x = floats(1, steps, 3) if batch_first else floats(steps, 1, 3)
    options = {"dropout": 0.0, "train": False, "bidirectional": directions == 2, "batch_first": batch_first}
    return operator.input(input=x, hx=hx, params=params, has_biases=biases, num_layers=layers, **options)


def cell(operator, gates, hx):
    biases = {"b_ih": weights(2 * gates), "b_hh": weights(2 * gates)}
    return operator(input=matrix, hx=hx, w_ih=weights(2 * gates, 3), w_hh=weights(2 * gates, 2), **biases)


RECURRENT = [
    recurrent(aten.lstm, 4, [floats(4, 1, 2), floats(4, 1, 2)], layers=2, directions=2, batch_first=True),
    recurrent(aten.lstm, 4, [floats(1, 1, 1), floats(1, 1, 2)], biases=False, projected=1),
    recurrent(aten.gru, 3, floats(2, 1, 2), directions=2, steps=8),
    recurrent(aten.rnn_tanh, 1, floats(1, 1, 2)),
    recurrent(aten.rnn_relu, 1, floats(2, 1, 2), layers=2, biases=False),
    cell(aten.lstm_cell, 4, [floats(2, 2), floats(2, 2)]),
    cell(aten.gru_cell, 3, floats(2, 2)),
    cell(aten.rnn_tanh_cell, 1, floats(2, 2)),
    cell(aten.rnn_relu_cell, 1, floats(2, 2)),
]

SMOOTH = "upsample_bilinear2d upsample_bicubic2d _upsample_bilinear2d_aa _upsample_bicubic2d_aa"
small, grid = floats(1, 1, 3, 4), floats(1, 2, 3, 2, low=-1.4, high=1.4)
RESIZING = [
    *each("upsample_nearest1d _upsample_nearest_exact1d", self=line, output_size=[7]),
    *each(
        "upsample_nearest2d _upsample_nearest_exact2d", "vec", input=small, output_size=None, scale_factors=[1.5, 0.8]
    ),
    aten.upsample_nearest2d.vec(input=small, output_size=None, scale_factors=[1.3, 2.2]),
    *each("upsample_nearest3d _upsample_nearest_exact3d", self=volume, output_size=[2, 5, 1]),
    *each("upsample_nearest1d _upsample_nearest_exact1d", "vec", input=line, output_size=None, scale_factors=[1.19]),
    aten.upsample_linear1d(self=line, output_size=[7], align_corners=False, scales=1.5),
    *each(SMOOTH, "vec", input=small, output_size=[5, 2], align_corners=False, scale_factors=None),
    *each(SMOOTH, "vec", input=small, output_size=[2, 5], align_corners=True, scale_factors=None),
    *each(SMOOTH, "vec", input=small, output_size=None, align_corners=False, scale_factors=[1.2, 0.6]),
    aten.upsample_trilinear3d(self=volume, output_size=[4, 2, 2], align_corners=False),
    aten.grid_sampler(input=image, grid=grid, interpolation_mode=0, padding_mode=0, align_corners=False),
    aten.grid_sampler_2d(input=image, grid=grid, interpolation_mode=1, padding_mode=2, align_corners=True),
    aten.grid_sampler_3d(
        input=volume, grid=floats(1, 1, 2, 2, 3), interpolation_mode=0, padding_mode=1, align_corners=False
    ),
    *(
        aten.affine_grid_generator(theta=floats(1, 2, 3), size=[1, 1, 2, 3], align_corners=align)
        for align in (False, True)
    ),
]

BYTES = {"quant_min": -128, "quant_max": 127, "dtype": INT8}
bytes_, scales, zeros = (
    integers(2, 4, low=-128, high=128, dtype="int8"),
    stored(values([0.01, 0.02])),
    stored(values([0, 3])),
)
by_token = {"scales": positives(2, 1), "zero_points": integers(2, 1), **BYTES}
by_group = {"scales": stored(positives(2, 2)), "zero_points": stored(integers(2, 2)), "group_size": 2, **BYTES}
QUANTIZED = [
    quantized.quantize_per_tensor(input=wide, scale=0.05, zero_point=3, **BYTES),
    quantized.quantize_per_tensor(input=wide, scale=0.05, zero_point=60, quant_min=0, quant_max=127, dtype=UINT8),
    quantized.dequantize_per_tensor(input=bytes_, scale=0.05, zero_point=3, **BYTES),
    quantized.quantize_per_channel(input=matrix, scales=scales, zero_points=zeros, axis=0, **BYTES),
    quantized.dequantize_per_channel(input=stored(bytes_), scales=scales, zero_points=None, axis=0, **BYTES),
    quantized.quantize_per_token(input=floats(2, 4, low=-9, high=9), **by_token),
    quantized.dequantize_per_token(input=bytes_, **by_token, output_dtype=FLOAT32),
    quantized.quantize_per_channel_group(input=floats(2, 4, low=-9, high=9), **by_group),
    quantized.dequantize_per_channel_group(input=stored(bytes_), **by_group, output_dtype=FLOAT32),
    *(
        quantized.quantize_per_tensor.tensor(input=wide, scale=chosen[0], zero_point=chosen[1], **BYTES)
        for operator in (quantized.choose_qparams, quantized.choose_qparams_symmetric)
        for chosen in [operator.tensor(input=wide, eps=1e-6, **BYTES)]
    ),
    aten.fake_quantize_per_tensor_affine(self=wide, scale=0.5, zero_point=1, quant_min=-8, quant_max=7),
    aten.fake_quantize_per_channel_affine(
        self=matrix, scale=scales, zero_point=stored(values([0, 3], "int32")), axis=0, quant_min=0, quant_max=255
    ),
]

three, count = aten.sym_size.int(self=matrix, dim=1), aten.item(self=values(2))
SCALARS = [
    aten.sym_numel(self=cube),
    aten.size.int(self=cube, dim=-2),
    *(getattr(python, name)(a=three, b=2) for name in ["add", "sub", "mul", "floordiv", "mod", "pow", "and_", "or_"]),
    *(getattr(python, name)(a=count, b=2) for name in ["eq", "ne", "lt", "le", "gt", "ge"]),
    *(function(a=python.neg(a=count), b=three) for function in (torch.sym_max, torch.sym_min)),
    torch.sym_ite(b=torch.sym_not(a=python.eq(a=count, b=3)), t=three, f=count),
    aten.zeros(size=[torch.sym_int(a=python.truediv(a=torch.sym_float(a=three), b=0.7)), 1]),
    Namespace("math").trunc(x=python.mul(a=count, b=1.7)),
    *(aten.mul.Tensor(self=vector, other=root(a=three)) for root in (torch.sym_sqrt, torch._sym_sqrt)),
    aten.mul.Tensor(self=vector, other=aten._local_scalar_dense(self=floats(1))),
    aten.slice.Tensor(self=wide, end=count),
    aten.narrow(self=wide, dim=0, start=count, length=3),
    aten.select.int(self=wide, dim=0, index=count),
    (aten._assert_scalar(self=python.ge(a=count, b=0), assert_msg=""), aten.topk(self=wide, k=count)),
]

z, w = aten.view_as_complex(self=floats(2, 3, 2)), aten.complex(real=vector, imag=floats(3))
COMPLEX_RESULTS = [
    *each("add sub mul div", "Tensor", self=z, other=w),
    *each("add mul", "Tensor", self=z, other=vector),
    aten.div.Tensor(self=matrix, other=w),
    aten.polar(abs=positive, angle=matrix),
    *(aten.resolve_conj(self=step) for step in each("conj _conj conj_physical", self=z)),
    aten.cat(tensors=[z, matrix], dim=-1),
    aten.split.Tensor(self=z, split_size=2, dim=-1)[1],
    aten.index.Tensor(self=z, indices=[None, picks]),
    aten.to.dtype(self=whole, dtype=ScalarType("complex64")),
    *each("fft_rfft fft_rfft2 fft_rfftn fft_fft", self=cube, norm="ortho"),
    *each("fft_fft2 fft_fftn fft_ifft fft_ifft2 fft_ifftn", self=z),
    aten.fft_fft(self=z, n=3, dim=0, norm="forward"),
    aten._fft_r2c(self=matrix, dim=[0, 1], normalization=1, onesided=True),
    aten._fft_c2c(self=z, dim=[1], normalization=0, forward=False),
    aten.stft(self=floats(1, 12), n_fft=6, hop_length=3, win_length=3, window=weights(3), return_complex=True),
]
COMPLEX = [
    *each("real imag abs angle fft_irfft fft_irfft2 fft_irfftn", self=z),
    aten._fft_c2r(self=z, dim=[1], normalization=2, last_dim_size=5),
    aten.stft(self=wide, n_fft=4, normalized=True, return_complex=False),
    *(aten.view_as_real(self=result) for result in COMPLEX_RESULTS),
]

ROWS = [
    *ELEMENTWISE, *ACTIVATIONS, *CREATION, *VIEWS, *MOVEMENT, *INDEXING, *SCATTERS, *IN_PLACE, *REDUCTIONS, *LINEAR,
    *LAYERS, *NORMALIZATION, *RECURRENT, *RESIZING, *QUANTIZED, *SCALARS, *COMPLEX,
]  # fmt: skip
