"""Prints the words in a recording. It runs on the board, with the folder that compile.py wrote."""

import argparse
import json
import sys
import wave
from pathlib import Path

import numpy as np

RATE, WINDOW, HOP, BANDS = 16_000, 400, 160, 80
CHUNK = 30 * RATE


def read_audio(path):
    advice = "Convert it: sox INPUT -r 16000 -c 1 -b 16 OUTPUT.wav"
    try:
        with wave.open(path) as audio:
            if (audio.getframerate(), audio.getnchannels(), audio.getsampwidth()) != (RATE, 1, 2):
                sys.exit(f"{path} is not 16000 Hz, mono and 16-bit. {advice}")
            data = audio.readframes(audio.getnframes())
    except OSError as error:
        sys.exit(f"cannot read {path}: {error.strerror}")
    except (wave.Error, EOFError):
        sys.exit(f"{path} is not a WAV file of integer PCM. {advice}")
    return np.frombuffer(data, "<i2", len(data) // 2) / 32768


def mel_filters():
    """Triangles of equal area on Slaney's mel scale, which is linear up to 1 kHz and logarithmic above."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(RATE / 2 / 1000) / step, BANDS + 2)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp(step * (mels - 15)))
    frequencies = np.fft.rfftfreq(WINDOW, 1 / RATE)
    corners = zip(edges, edges[1:], edges[2:])
    return np.array([np.interp(frequencies, (a, b, c), (0, 2 / (c - a), 0)) for a, b, c in corners])


def log_mel(samples):
    """Whisper's features for up to 30 seconds, which silence fills out."""
    padded = np.pad(np.pad(samples, (0, CHUNK - len(samples))), WINDOW // 2, "reflect")
    frames = padded[np.arange(0, CHUNK, HOP)[:, None] + np.arange(WINDOW)]
    power = np.abs(np.fft.rfft(frames * np.hanning(WINDOW + 1)[:-1])) ** 2
    levels = np.log10(np.maximum(mel_filters() @ power.T, 1e-10))
    return ((np.maximum(levels, levels.max() - 8) + 4) / 4).astype(np.float32)[None]


def greedy_tokens(decoder, encoder_caches, prompt, config):
    """The decoder's own keys and values stay in its arena, so a step passes in one token and nothing else."""
    decoder.reset()
    for name, cache in encoder_caches.items():
        decoder.input_views[name.replace("present", "past_key_values")][...] = cache
    tokens = list(prompt)
    for position in range(config["max_length"] - 1):
        decoder.input_views["input_ids"][...] = tokens[position]
        decoder.invoke()
        if position + 1 < len(prompt):
            continue
        logits = decoder.output_views["logits"][0, 0].copy()
        logits[config["suppress_tokens"] + config["begin_suppress_tokens"] * (tokens == prompt)] = -np.inf
        tokens.append(int(logits.argmax()))
        if tokens[-1] == config["eos_token_id"]:
            break
    return tokens[len(prompt) :]


def text_of(tokens, vocabulary):
    """The vocabulary spells each byte as a character: itself if it prints, and otherwise one from U+0100 on."""
    printing = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printing]
    byte_of = {**{chr(byte): byte for byte in printing}, **{chr(256 + i): byte for i, byte in enumerate(others)}}
    pieces = {token: piece for piece, token in vocabulary.items() if piece != "<|endoftext|>"}
    return bytes(byte_of[char] for token in tokens for char in pieces.get(token, "")).decode(errors="replace").strip()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("audio", help="a WAV file: 16 kHz, mono, 16-bit")
    parser.add_argument("--language", default="en", help="the code of the language that is spoken [en]")
    parser.add_argument("--tokens", action="store_true", help="print the tokens in place of the text")
    arguments = parser.parse_args()
    folder, samples = arguments.folder, read_audio(arguments.audio)
    try:
        config, vocabulary = (
            json.loads((folder / name).read_bytes()) for name in ("generation_config.json", "vocab.json")
        )
    except OSError as error:
        sys.exit(f"cannot read {error.filename}: {error.strerror}. Give the folder that compile.py wrote.")
    languages = {name.strip("<|>"): token for name, token in config["lang_to_id"].items()}
    if arguments.language not in languages:
        sys.exit(f"--language must be one of {' '.join(languages)}")
    start, task = config["decoder_start_token_id"], config["task_to_id"]["transcribe"]
    prompt = [start, languages[arguments.language], task, config["no_timestamps_token_id"]]

    sys.path.insert(0, str(folder / "decoder"))
    from armplan_runtime import Model

    encoder, cross, decoder = (Model(folder / name) for name in ("encoder", "cross", "decoder"))
    for first in range(0, len(samples), CHUNK):
        encoded = encoder.run({"input_features": log_mel(samples[first : first + CHUNK])})["last_hidden_state"]
        tokens = greedy_tokens(decoder, cross.run({"encoder_hidden_states": encoded}), prompt, config)
        print(tokens if arguments.tokens else text_of(tokens, vocabulary), flush=True)


if __name__ == "__main__":
    main()
