"""Fetches whisper-tiny and compiles it into a folder that transcribe.py runs. It runs on the host."""

import argparse
import shutil
from pathlib import Path

from huggingface_hub import hf_hub_download

import armplan

REPOSITORY = "Xenova/whisper-tiny"
ENCODER, DECODER = "onnx/encoder_model.onnx", "onnx/decoder_model_merged.onnx"

BUNDLES = {
    "encoder": (
        ENCODER,
        armplan.ModelOptions(outputs=["last_hidden_state"], dims={"feature_size": 80, "encoder_sequence_length": 3000}),
    ),
    # The decoder's first branch turns the encoder's output into the keys and values that every step attends to.
    "cross": (
        DECODER,
        armplan.ModelOptions(
            constants={"use_cache_branch": "false"},
            outputs=["present.*.encoder.*"],
            dims={"decoder_sequence_length": 1, "encoder_sequence_length / 2": 1500},
        ),
    ),
    "decoder": (
        DECODER,
        armplan.ModelOptions(
            constants={"use_cache_branch": "true"},
            outputs=["logits"],
            state={"past_key_values.*": "present.*"},
            dims={
                "decoder_sequence_length": 1,
                "past_decoder_sequence_length": (0, 447),
                "encoder_sequence_length_out": 1500,
            },
        ),
    ),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("board", help="a name from `sdk boards`, or local")
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name, (file, options) in BUNDLES.items():
        print(f"Compiling the {name} bundle", flush=True)
        model = armplan.Model(hf_hub_download(REPOSITORY, file), options=options)
        armplan.compile(model, arguments.board, arguments.folder / name)
    for file in "vocab.json", "generation_config.json":
        shutil.copyfile(hf_hub_download(REPOSITORY, file), arguments.folder / file)


if __name__ == "__main__":
    try:
        main()
    except armplan.ArmplanError as error:
        raise SystemExit(f"Error: {error}") from None
