"""A one-layer decoder with the ports and operators of Optimum's exports: grouped-query, scaled keys, a causal mask."""

import numpy as np

from support.onnx_models import model_of, noise, run_onnx_runtime

HEADS, GROUPS, DEPTH, MEMORY = 4, 2, 6, 7
WIDTH = HEADS * DEPTH
CAPACITY = 21

PORTS = f"""(
    int64[batch_size, sequence_length] input_ids,
    float[batch_size, "past_sequence_length + 1"] attention_mask,
    float[batch_size, {GROUPS}, past_sequence_length, {DEPTH}] "past_key_values.0.decoder.key",
    float[batch_size, {GROUPS}, past_sequence_length, {DEPTH}] "past_key_values.0.decoder.value",
    float[batch_size, {HEADS}, encoder_sequence_length, {DEPTH}] "past_key_values.0.encoder.key"
"""
CACHES = '"present.0.decoder.key", "present.0.decoder.value"'

STEP = """
    x = Gather(table, input_ids)
    q0 = MatMul(x, wq) q1 = Reshape(q0, heads) q = Transpose<perm=[0,2,1,3]>(q1)
    k0 = MatMul(x, wk) k1 = Reshape(k0, heads) k2 = Transpose<perm=[0,2,1,3]>(k1)
    v0 = MatMul(x, wv) v1 = Reshape(v0, heads) v2 = Transpose<perm=[0,2,1,3]>(v1)
    {keys} = Concat<axis=-2>("past_key_values.0.decoder.key", k2)
    {values} = Concat<axis=-2>("past_key_values.0.decoder.value", v2)
    k3 = Unsqueeze({keys}, third) k4 = Expand(k3, repeats) k5 = Reshape(k4, joined)
    v3 = Unsqueeze({values}, third) v4 = Expand(v3, repeats) v = Reshape(v4, joined)
    k6 = Transpose<perm=[0,1,3,2]>(k5) k = Mul(k6, scale) scaled = Mul(q, scale)
    scores = MatMul(scaled, k)
    size = Shape<start=2>(scores) blocked = ConstantOfShape<value=float[1] {{-1e9}}>(size)
    past = Shape<start=2, end=3>("past_key_values.0.decoder.key") past0 = Squeeze(past) first = Add(past0, one)
    causal = Trilu(blocked, first) bias = Add(causal, attention_mask) masked = Add(scores, bias)
    weights = Softmax(masked) attended = MatMul(weights, v)
    memory = Transpose<perm=[0,1,3,2]>("past_key_values.0.encoder.key")
    cross0 = MatMul(attended, memory) cross1 = Softmax(cross0) cross = MatMul(cross1, "past_key_values.0.encoder.key")
    both = Add(attended, cross) o0 = Transpose<perm=[0,2,1,3]>(both) o = Reshape(o0, flat)
    {logits} = MatMul(o, wo)
"""
PLAIN_STEP = STEP.format(keys='"present.0.decoder.key"', values='"present.0.decoder.value"', logits="logits")

EXPORTS = {
    "with past": f"{PORTS}) => (logits, {CACHES}) {{{PLAIN_STEP}}}",
    "passed through": f"""{PORTS}) => (logits, {CACHES}, "present.0.encoder.key") {{{PLAIN_STEP}
        "present.0.encoder.key" = Identity("past_key_values.0.encoder.key")}}""",
    "merged": f"""{PORTS}, bool[1] use_cache_branch) => (logits, {CACHES}, "present.0.encoder.key") {{
        logits, {CACHES}, "present.0.encoder.key" = If<
            then_branch = with_past() => (l, a, b, c) {{{STEP.format(keys="a", values="b", logits="l")}
                c = Identity(empty)}},
            else_branch = first_step() => (l, a, b, c) {{x = Gather(table, input_ids) l = MatMul(x, wo)
                k0 = MatMul(x, wk) k1 = Reshape(k0, heads) a = Transpose<perm=[0,2,1,3]>(k1) b = Neg(a) c = Neg(a)}}
        >(use_cache_branch)}}""",
}

WEIGHTS = {
    "table": noise(30, WIDTH), "wq": noise(WIDTH, WIDTH) / 4, "wo": noise(WIDTH, 30) / 4,
    "wk": noise(WIDTH, GROUPS * DEPTH) / 4, "wv": noise(GROUPS * DEPTH, WIDTH).T / 4,
    "heads": [0, 0, -1, DEPTH], "flat": [0, 0, WIDTH], "joined": [0, HEADS, -1, DEPTH], "third": [2], "one": 1,
    "repeats": [1, 1, HEADS // GROUPS, 1, 1], "scale": np.float32(DEPTH**-0.25),
    "empty": np.zeros((0, HEADS, 1, DEPTH), np.float32),
}  # fmt: skip


def decoder(export):
    return model_of(EXPORTS[export], **WEIGHTS)


def options_for(export, tokens="1"):
    dims = {"sequence_length": tokens, "past_sequence_length": f"0..{CAPACITY}", "encoder_sequence_length": str(MEMORY)}
    if tokens != "1":
        dims["past_sequence_length + 1"] = "past_sequence_length+sequence_length"
    constants = {"use_cache_branch": "true"} if export == "merged" else {}
    return {"dims": dims, "constants": constants, "state": {"past_key_values.*": "present.*"}}


def steps_of(counts):
    """Each step takes that many tokens."""
    return [
        {
            "input_ids": np.arange(total - count, total)[None],
            "attention_mask": noise(1, total),
            "past_key_values.0.encoder.key": noise(1, HEADS, MEMORY, DEPTH),
        }
        for count, total in zip(counts, np.cumsum(counts), strict=True)
    ]


def logits_of_onnx_runtime(path, export, steps):
    carried = {f"past_key_values.0.decoder.{kind}": noise(1, GROUPS, 0, DEPTH) for kind in ("key", "value")}
    branch = {"use_cache_branch": np.array([True])} if export == "merged" else {}
    for step in steps:
        outputs = run_onnx_runtime(path, step | carried | branch)
        carried = {name: outputs[name.replace("past_key_values", "present")] for name in carried}
        yield outputs["logits"]
