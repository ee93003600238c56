"""Prints when speech starts and stops in a stream of audio. It runs on the board, with Silero VAD."""

import argparse
import sys
import wave

import numpy as np

RATE, SAMPLE_BYTES = 16_000, 2
FRAME, CONTEXT = 512, 64  # Each run takes 32 ms of new samples, after the last few of the frame before.
STARTS_ABOVE, ENDS_BELOW = 0.5, 0.35
PAUSE_FRAMES = 8  # A quarter of a second. Shorter pauses are part of the speech.


def open_audio(path):
    """Returns a function that reads up to that many samples."""
    if path == "-":
        if sys.stdin.buffer.peek(4)[:4] != b"RIFF":
            return lambda count: sys.stdin.buffer.read(count * SAMPLE_BYTES)
        path = sys.stdin.buffer
    advice = "Convert it: sox INPUT -r 16000 -c 1 -b 16 OUTPUT.wav"
    try:
        audio = wave.open(path)  # noqa: SIM115
    except OSError as error:
        sys.exit(f"cannot read {path}: {error.strerror}")
    except (wave.Error, EOFError):
        sys.exit(f"the audio is not a WAV file of integer PCM. {advice}")
    rate, channels, width = audio.getframerate(), audio.getnchannels(), audio.getsampwidth()
    if (rate, channels, width) != (RATE, 1, SAMPLE_BYTES):
        sys.exit(f"the audio is {rate} Hz, {channels}-channel, {8 * width}-bit, not 16000 Hz, mono, 16-bit. {advice}")
    return audio.readframes


def speech_probabilities(model, read):
    """One for each frame. The network's own memory stays inside the model, from one run to the next."""
    window = np.zeros((1, CONTEXT + FRAME), np.float32)
    while data := read(FRAME):
        window[0, :CONTEXT] = window[0, -CONTEXT:]
        window[0, CONTEXT:] = np.frombuffer(data.ljust(FRAME * SAMPLE_BYTES, b"\0"), "<i2") / 32768
        yield model.run({"input": window})["output"].item()


def changes(probabilities):
    """Each start and end of speech, with the number of its frame."""
    spoken_until = None
    for frame, probability in enumerate(probabilities):
        if spoken_until is None:
            if probability > STARTS_ABOVE:
                spoken_until = frame + 1
                yield "speech", frame
        elif probability >= ENDS_BELOW:
            spoken_until = frame + 1
        elif frame + 1 - spoken_until >= PAUSE_FRAMES:
            yield "silence", spoken_until
            spoken_until = None
    if spoken_until is not None:
        yield "silence", spoken_until


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle")
    parser.add_argument("audio", nargs="?", default="-", help="a WAV file; by default WAV or raw PCM on standard input")
    arguments = parser.parse_args()
    sys.path.insert(0, arguments.bundle)
    from armplan_runtime import BundleError, Model

    try:
        model = Model(arguments.bundle)
    except BundleError as error:
        sys.exit(str(error))
    with model:
        if not model.state or {name: x.shape for name, x in model.inputs.items()} != {"input": (1, CONTEXT + FRAME)}:
            sys.exit(f"{arguments.bundle} is not Silero VAD with its state inside. Compile it as README.md shows.")
        for event, frame in changes(speech_probabilities(model, open_audio(arguments.audio))):
            print(f"{frame * FRAME / RATE:7.2f} s  {event}", flush=True)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
