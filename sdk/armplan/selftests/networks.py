"""The networks, in ONNX's text syntax. An input whose name starts with `w_` becomes a constant of seeded noise."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx.parser

from armplan_compiler.ir.graph import Array

HEADER = '<ir_version: 10, opset_import: ["" : 23]> selftest '
WEIGHT_PREFIX = "w_"

CONVOLUTIONS = """(
    float[1, 3, 96, 96] image, float[32, 3, 3, 3] w_stem, float[32] w_bias, float[96, 32, 1, 1] w_expand,
    float[96, 1, 3, 3] w_depthwise, float[32, 96, 1, 1] w_project, float[64, 32, 3, 3] w_reduce,
    float[64, 64, 3, 3] w_block, float[64, 1, 5, 5] w_wide, float[64, 64, 1, 1] w_gate, float[64, 1, 1] w_slope,
    float[24, 32, 3, 3] w_grouped, float[24, 8, 2, 2] w_upsample, float[100, 64] w_dense, float[6, 3, 3, 3] w_narrow
) => (
    float[1, 32, 48, 48] inverted, float[1, 64, 24, 24] block, float[1, 64, 12, 12] gated,
    float[1, 72, 24, 24] joined, float[1, 64, 20, 20] resized, float[1, 6, 22, 22] narrow, float[1, 100] classes
) <float zero = {0}, float six = {6}, float[4] double = {1, 1, 2, 2}, int64[4] twenty = {1, 64, 20, 20},
   int64[5] groups = {1, 2, 36, 24, 24}, int64[4] merged = {1, 72, 24, 24},
   int64[1] first = {0}, int64[1] sixth = {6}, int64[1] channels = {1}> {
    stem_sums = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> (image, w_stem, w_bias)
    stem = HardSwish(stem_sums)
    expand_sums = Conv(stem, w_expand)
    expand = Clip(expand_sums, zero, six)
    depthwise = Conv <group = 96, pads = [1, 1, 1, 1]> (expand, w_depthwise)
    project = Conv(depthwise, w_project)
    inverted = Add(project, stem)
    reduce = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> (inverted, w_reduce)
    block_sums = Conv <pads = [1, 1, 1, 1]> (reduce, w_block)
    shortcut = Add(block_sums, reduce)
    block = Relu(shortcut)
    largest = MaxPool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]> (block)
    wide = Conv <group = 64, pads = [2, 2, 2, 2]> (largest, w_wide)
    leaky = PRelu(wide, w_slope)
    squeezed = GlobalAveragePool(leaky)
    gate_sums = Conv(squeezed, w_gate)
    gate = Sigmoid(gate_sums)
    gated = Mul(leaky, gate)
    grouped = Conv <group = 2, dilations = [2, 2], pads = [2, 2, 2, 2]> (gated, w_grouped)
    upsample = ConvTranspose <strides = [2, 2]> (grouped, w_upsample)
    mean = AveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (gated)
    nearest = Resize <mode = "nearest"> (mean, "", double)
    both = Concat <axis = 1> (upsample, nearest)
    halves = Reshape(both, groups)
    shuffled = Transpose <perm = [0, 2, 1, 3, 4]> (halves)
    joined = Reshape(shuffled, merged)
    resized = Resize <mode = "linear"> (gated, "", "", twenty)
    few = Slice(upsample, first, sixth, channels)
    narrow = Conv <group = 2> (few, w_narrow)
    features = Flatten(squeezed)
    logits = Gemm <transB = 1> (features, w_dense)
    classes = Softmax(logits)
}"""

TRANSFORMER = """(
    int64[1, 48] tokens, float[200, 128] w_table, float[128] w_gain, float[128] w_shift, float[128, 128] w_query,
    float[128, 128] w_key, float[128, 128] w_value, float[1, 48, 16] w_cos, float[1, 48, 16] w_sin,
    float[128, 256] w_up, float[256, 128] w_down
) => (float[1, 48, 128] hidden, float[1, 200] next, float[1, 48, 48] similarity) <int64 last = {47}> {
    embedded = Gather(w_table, tokens)
    normalized = LayerNormalization(embedded, w_gain, w_shift)
    query = MatMul(normalized, w_query)
    key = MatMul(normalized, w_key)
    value = MatMul(normalized, w_value)
    turned_query = RotaryEmbedding <num_heads = 4> (query, w_cos, w_sin)
    turned_key = RotaryEmbedding <num_heads = 4> (key, w_cos, w_sin)
    attended = Attention <q_num_heads = 4, kv_num_heads = 4, is_causal = 1> (turned_query, turned_key, value)
    mixed = Add(attended, normalized)
    up = MatMul(mixed, w_up)
    activated = Gelu(up)
    hidden = MatMul(activated, w_down)
    row = Gather <axis = 1> (hidden, last)
    next = Gemm <transB = 1> (row, w_table)
    columns = Transpose <perm = [0, 2, 1]> (hidden)
    similarity = MatMul(hidden, columns)
}"""

TENSORS = """(
    float[64, 300] x, float[64, 300] y, int32[64, 300] counts, float[1, 40, 4] boxes, float[1, 3, 40] scores,
    float[1, 22, 9, 9] search, float[22, 1, 3, 3] template
) => (
    float[64, 300] curve, float[68, 306] padded, int32[64, 300] whole, float[1, 300] sums, float[64, 300] running,
    int64[64, 1] best, float[64, 5] top, int64[64, 5] ranks, float[64, 300] shares, int64[2, ?] places,
    int64[?, 3] kept, float[64, 300] scattered, float[1, 22, 7, 7] matches
) <int64[4] margins = {1, 2, 3, 4}, int64[1] rows = {0}, int64 along = {1}, int64[1] five = {5}, int32 seven = {7},
   float half = {0.5}, float high = {2.5}> {
    magnitude = Abs(x)
    root = Sqrt(magnitude)
    bent = Tanh(y)
    grown = Exp(bent)
    power = Pow(grown, bent)
    ratio = Div(root, grown)
    curve = Add(ratio, power)
    is_greater = Greater(x, y)
    chosen = Where(is_greater, x, bent)
    padded = Pad(chosen, margins)
    flags = Cast <to = 6> (is_greater)
    product = Mul(counts, seven)
    total = Add(product, flags)
    whole = Mod(total, seven)
    sums = ReduceSum(magnitude, rows)
    running = CumSum(magnitude, along)
    best = ArgMax <axis = 1> (x)
    top, ranks = TopK(y, five)
    shares = Softmax(x)
    is_high = Greater(x, high)
    places = NonZero(is_high)
    kept = NonMaxSuppression(boxes, scores, five, half)
    scattered = ScatterElements <axis = 1> (x, ranks, top)
    matches = Conv <group = 22> (search, template)
}"""

CAMERA = """(float[1, 3, 48, 64] image, float[8, 3, 3, 3] w_stem) => (float[1, 8, 46, 62] features) {
    features = Conv(image, w_stem)
}"""
FRAME, FRAME_SHAPE = "160x120:nv12", (180, 160)


@dataclass(frozen=True)
class Network:
    name: str
    text: str
    precisions: tuple[str, ...]
    takes_frame: bool = False

    def save(self, folder: Path) -> tuple[Path, dict[str, Array]]:
        """Writes the model, and returns its file with a sample of its inputs."""
        model, random = onnx.parser.parse_model(HEADER + self.text), np.random.default_rng(0)
        sample = {}
        for port in list(model.graph.input):
            shape = [axis.dim_value for axis in port.type.tensor_type.shape.dim]
            dtype = onnx.helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type)
            values = random.standard_normal(shape) if dtype.kind == "f" else random.integers(0, 200, shape)
            if port.name.startswith(WEIGHT_PREFIX):
                weights = (values / math.sqrt(math.prod(shape[1:]))).astype(dtype)
                model.graph.initializer.append(onnx.numpy_helper.from_array(weights, port.name))
                model.graph.input.remove(port)
            elif self.takes_frame:
                sample[port.name] = random.integers(0, 256, FRAME_SHAPE, np.uint8)
            else:
                sample[port.name] = values.astype(dtype)
        onnx.save(model, file := folder / f"{self.name}.onnx")
        return file, sample


NETWORKS = (
    Network("convolutions", CONVOLUTIONS, ("float32", "fp16", "int8")),
    Network("transformer", TRANSFORMER, ("float32", "int8", "int4")),
    Network("camera", CAMERA, ("int8",), takes_frame=True),
    Network("tensors", TENSORS, ("float32",)),
)
