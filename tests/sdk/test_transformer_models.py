"""Published models with bounded axes and caches, against ONNX Runtime. The tests download them."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import armplan
from armplan_runtime import Model

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
WHISPER, SPEECH = ROOT / "examples/whisper", ROOT.parent / "shared/data/speech.wav"


def downloaded(repository, file):
    return pytest.importorskip("huggingface_hub").hf_hub_download(repository, file)


def run(session, inputs):
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, inputs), strict=True))


def test_one_minilm_bundle_serves_every_length(tmp_path):
    file = downloaded("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    options = armplan.ModelOptions(dims={"sequence_length": (1, 128)})
    armplan.compile(armplan.Model(file, options=options), "local", tmp_path / "bundle")
    model, session, random = Model(tmp_path / "bundle"), onnxruntime.InferenceSession(file), np.random.default_rng(0)
    for tokens in 128, 1, 7, 32:
        inputs = {
            "input_ids": random.integers(1000, 30000, (1, tokens)),
            "attention_mask": (np.arange(tokens) <= 0.8 * tokens).astype(np.int64)[None],
            "token_type_ids": random.integers(0, 2, (1, tokens)),
        }
        actual, expected = (outputs["last_hidden_state"] for outputs in (model.run(inputs), run(session, inputs)))
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4, strict=True)


def tokens_of_onnx_runtime(features, config):
    """As Optimum runs the merged decoder: the whole prompt through its first branch, then a token at a time."""
    encoder, decoder = (
        onnxruntime.InferenceSession(downloaded("Xenova/whisper-tiny", f"onnx/{name}.onnx"))
        for name in ("encoder_model", "decoder_model_merged")
    )
    inputs = {x.name: np.zeros((1, 6, 0, 64), np.float32) for x in decoder.get_inputs() if "past" in x.name}
    inputs["encoder_hidden_states"] = run(encoder, {"input_features": features})["last_hidden_state"]
    tokens = []
    while config["eos_token_id"] not in tokens:
        new = tokens[-1:] or [50258, 50259, 50359, 50363]
        outputs = run(decoder, inputs | {"input_ids": np.array([new]), "use_cache_branch": np.array([bool(tokens)])})
        logits, caches = outputs["logits"][0, -1], {name: x for name, x in outputs.items() if "present" in name}
        inputs |= {name.replace("present", "past_key_values"): x for name, x in caches.items() if x.size}
        logits[config["suppress_tokens"] + ([] if tokens else config["begin_suppress_tokens"])] = -np.inf
        tokens.append(int(logits.argmax()))
    return tokens


@pytest.mark.skipif(not SPEECH.exists(), reason="needs a recording")
def test_the_whisper_example_gives_the_tokens_of_onnx_runtime(tmp_path):
    config = json.loads(Path(downloaded("Xenova/whisper-tiny", "generation_config.json")).read_text())
    subprocess.run([sys.executable, WHISPER / "compile.py", "local", tmp_path], check=True)
    command = [sys.executable, WHISPER / "transcribe.py", tmp_path, SPEECH, "--tokens"]
    tokens, example = json.loads(subprocess.check_output(command)), runpy.run_path(WHISPER / "transcribe.py")
    assert tokens == tokens_of_onnx_runtime(example["log_mel"](example["read_audio"](str(SPEECH))), config)
    text = example["text_of"](tokens, json.loads((tmp_path / "vocab.json").read_bytes()))
    assert text.startswith("Turn on the kitchen lights and set a time")
