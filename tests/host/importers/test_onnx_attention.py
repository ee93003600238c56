"""Attention operators that a file names, against ONNX Runtime. ONNX's own also have their node tests."""

import numpy as np
import pytest

from armplan_boards import CORES
from armplan_compiler.backends.cpu import CpuBackend
from armplan_compiler.errors import ModelError
from armplan_compiler.importers import ImportOptions, import_model
from armplan_compiler.ir.sizes import lengths_in
from armplan_compiler.passes import simplify
from armplan_compiler.schedule.planner import make_schedule
from support.onnx_models import assert_matches_onnx_runtime, model_of, noise, run_onnx_runtime, saved
from support.plans import run_sequence

ANGLES = noise(12, 8)
GIVEN = {
    "x": noise(2, 3, 32), "packed": noise(2, 3, 64), "one": noise(2, 1, 64),
    "k": noise(2, 5, 32), "v": noise(2, 5, 32)[::-1],
    "new_k": noise(2, 3, 16), "new_v": noise(2, 3, 16)[::-1], "heads": noise(2, 2, 3, 16),
    "past": noise(2, 2, 2, 4, 16), "past_k": noise(2, 2, 4, 16), "past_v": noise(2, 2, 4, 16)[::-1],
    "shared_k": noise(2, 1, 4, 16), "shared_v": noise(2, 1, 4, 16)[::-1],
    "bias": noise(1, 2, 3, 3), "long_bias": noise(2, 1, 3, 7), "bytes": noise(2, 3, 32, dtype=np.uint8),
    "ends": np.int32([2, 0]), "ends_and_starts": np.int32([3, 2, 1, 0]), "flags": np.int32([[0, 1, 1], [1, 0, 0]]),
    "square": np.int32((noise(2, 3, 3) > 0) | np.eye(3, dtype=bool)), "long_flags": np.int32(noise(2, 9) > -1),
    "dummy": np.int32([[0], [0]]),
    "positions": np.int64([[4, 9, 2], [0, 1, 7]]), "position": np.int64([[7], [1]]), "start": np.int64([5]),
    "last_2": np.int32([2, 2]), "last_4": np.int32([4, 4]), "ragged": np.int32([3, 1]),
}  # fmt: skip
CONSTANTS = {
    "w": noise(32, 96) / 6, "b": noise(96), "cos": np.cos(ANGLES), "sin": np.sin(ANGLES), "sinks": noise(2),
    "few_cos": np.cos(ANGLES[:, :2]), "few_sin": np.sin(ANGLES[:, :2]), "w8": noise(32, 96, dtype=np.int8) // 2,
    "steps": np.abs(noise(96)) / 200, "step": np.float32(0.01), "zero": np.uint8(120),
    "three": np.int32(3), "four": np.int32(4), "five": np.int32(5), "seven": np.int32(7),
}  # fmt: skip

MS = "com.microsoft"
GROUPED = f"y, keys, values = {MS}.GroupQueryAttention<num_heads=2, kv_num_heads=1"
NODES = [
    f"y = {MS}.Attention<num_heads=2>(x, w, b, ends)",
    f"y = {MS}.Attention<num_heads=2, mask_filter_value=-2.0, scale=0.4>(x, w, b, ends_and_starts)",
    f"y = {MS}.Attention<num_heads=4, unidirectional=1>(x, w, b, flags)",
    f'y = {MS}.Attention<num_heads=2, qkv_hidden_sizes=[40, 40, 16]>(x, w, b, square, "", bias)',
    f"y = {MS}.Attention<num_heads=2>(x, w, b, dummy)",
    f'y, keys = {MS}.Attention<num_heads=2, unidirectional=1>(x, w, b, "", past)',
    f"y = {MS}.QAttention<num_heads=2>(bytes, w8, b, step, steps, flags, zero)",
    f"q, s, z = DynamicQuantizeLinear(x) y = {MS}.QAttention<num_heads=2>(q, w8, b, s, steps, flags, z)",
    f"y = {MS}.MultiHeadAttention<num_heads=2>(x, k, v, b, ends)",
    f"y = {MS}.MultiHeadAttention<num_heads=2, unidirectional=1>(x, x, x)",
    f"y = {MS}.MultiHeadAttention<num_heads=2>(x, past_k, past_v, b)",
    f'y, keys, values = {MS}.MultiHeadAttention<num_heads=2>(x, k, v, b, long_flags, "", past_k, past_v)',
    f'y, keys, values = {MS}.MultiHeadAttention<num_heads=2, unidirectional=1>(x, x, x,'
    ' "", "", long_bias, past_k, past_v)',
    f'{GROUPED}>(x, new_k, new_v, "", "", last_2, three)',
    f'{GROUPED}, do_rotary=1>(packed, "", "", shared_k, shared_v, last_2, three, cos, sin)',
    f'{GROUPED}, do_rotary=1, rotary_interleaved=1>(one, "", "", shared_k, shared_v, ragged, four, cos, sin)',
    f'{GROUPED}, local_window_size=2, softcap=0.7, scale=0.5>(one, "", "", shared_k, shared_v, ragged, four)',
    f'{GROUPED}, do_rotary=1>(packed, "", "", "", "", last_2, three, cos, sin, positions)',
    f'{GROUPED}, causal=0>(x, new_k, new_v, "", "", last_2, three, "", "", "", bias)',
    f'{GROUPED}>(x, new_k, new_v, "", "", last_2, three, "", "", "", "", sinks)',
    f'{GROUPED}, smooth_softmax=1>(x, new_k, new_v, "", "", last_2, three)',
    f'{GROUPED}, do_rotary=1>(one, "", "", shared_k, shared_v, last_4, five, cos, sin, position)',
    f"y = {MS}.RotaryEmbedding(x, positions, cos, sin)",
    f"y = {MS}.RotaryEmbedding<interleaved=1>(heads, start, cos, sin)",
    f"y = {MS}.RotaryEmbedding<num_heads=4, rotary_embedding_dim=4>(x, positions, few_cos, few_sin)",
    'y, keys, values = Attention<is_causal=1>(heads, heads, heads, long_bias, past_k, past_v)',
    "y = RotaryEmbedding<num_heads=2>(x, cos, sin, positions)",
]  # fmt: skip


def model_with(nodes, folder):
    words = set(nodes.replace("(", " ").replace(")", " ").replace(",", " ").split())
    given = {name: np.ascontiguousarray(array) for name, array in GIVEN.items() if name in words}
    ports = ", ".join(f"{str(x.dtype).replace('float32', 'float')}{list(x.shape)} {name}" for name, x in given.items())
    # Where a sequence ends before the cache does, the rest of the cache may hold anything.
    outputs = ["y"] if words & {"ragged", "shared_k"} else sorted(words & {"y", "keys", "values"})
    constants = {name: array for name, array in CONSTANTS.items() if name in words}
    return saved(model_of(f"({ports}) => ({', '.join(outputs)}) {{{nodes}}}", 23, **constants), folder), given


@pytest.mark.parametrize("nodes", NODES)
def test_a_node_matches_onnx_runtime_and_is_fused(nodes, tmp_path):
    path, given = model_with(nodes, tmp_path)
    # Scores that are all lowered by 10,000 keep only ten bits after the point.
    graph = assert_matches_onnx_runtime(path, atol=2e-3 if "ends)" in nodes else 2e-5, **given)
    kinds = {node.op.kind for node in CpuBackend(CORES["cortex-a53"]).select_kernels(graph).order}
    assert ("Softmax" in kinds) == ("sinks" in nodes or "smooth" in nodes)
    assert "neg" not in kinds


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        (f"y = {MS}.Attention<num_heads=2, do_rotary=1>(x, w, b)", "do_rotary is not supported"),
        (f"y = {MS}.Attention<num_heads=5>(x, w, b)", "does not hold 5 heads"),
        (f"y = {MS}.Attention<num_heads=2>(x, w, b, long_flags)", "do not broadcast"),
        (f"y = {MS}.MultiHeadAttention<num_heads=2>(past)", "packed"),
        (f'{GROUPED}>(one, "", "", shared_k, shared_v, ragged, seven)', "neither its past of 4 plus its 1 new"),
        (f"y = {MS}.RotaryEmbedding(heads, positions, few_cos, few_sin)", "turns 16 channels"),
    ],
)
def test_what_cannot_be_honoured_is_refused(nodes, message, tmp_path):
    with pytest.raises(ModelError, match=message):
        import_model([model_with(nodes, tmp_path)[0]])


DECODER = f"""(
    float[1, new, 64] x, int64[1, total] attention_mask, float[1, 1, old, 16] past_k, float[1, 1, old, 16] past_v
) => (y, present_k, present_v) {{
    count = ReduceSum(attention_mask, second) last = Sub(count, second) seqlens = Cast<to=6>(last)
    size = Shape(attention_mask) length = Gather(size, index) total = Cast<to=6>(length)
    y, present_k, present_v = {MS}.GroupQueryAttention<num_heads=2, kv_num_heads=1, do_rotary=1>(
        x, "", "", past_k, past_v, seqlens, total, cos, sin)
}}"""


@pytest.mark.parametrize("is_pinned", [True, False])
def test_a_grouped_decoder_keeps_its_cache_as_state(is_pinned, tmp_path):
    path = saved(model_of(DECODER, cos=CONSTANTS["cos"], sin=CONSTANTS["sin"], second=[1], index=1), tmp_path)
    dims, pins = {"new": "1..7", "old": "0..12", "total": "old+new"}, {"attention_mask": "1"} if is_pinned else {}
    notices = []
    options = ImportOptions(dims=dims, constants=pins, state={"past_*": "present_*"})
    graph = simplify(import_model([path], options, notices.append))
    steps = [
        {"x": noise(1, new, 64) + total, "attention_mask": np.ones((1, total), np.int64)}
        for new, total in ((7, 7), (1, 8), (2, 10), (1, 11))
    ]
    if not is_pinned:
        steps[-1]["attention_mask"][0, -2:] = 0
    state = {f"past_{kind}": noise(1, 1, 0, 16) for kind in "kv"}
    for step, actual in zip(steps, run_sequence(graph, "portable", steps), strict=True):
        expected = run_onnx_runtime(path, step | state)
        state = {name: expected[name.replace("past", "present")] for name in state}
        np.testing.assert_allclose(actual["y"], expected["y"], rtol=1e-3, atol=1e-3)
    layers = [step.node for step in make_schedule(graph, CpuBackend(CORES["cortex-a53"])).program.steps]
    copies_cache = any(length.name == "old" for layer in layers for length in lengths_in(*layer.shape))
    assert copies_cache == any("--set attention_mask=1" in text for text in notices) == (not is_pinned)
