"""The example's program against ONNX Runtime with the state fed back by hand."""

import io
import runpy
import shutil
import subprocess
import sys
import wave
from contextlib import chdir

import numpy as np
import onnxruntime
import pytest

from armplan_runtime import Model
from support.sdk_command import EXAMPLE, sdk
from support.shared_data import SHARED

FOLDER = EXAMPLE.with_name("voice_activity")
SILERO, SPEECH = SHARED / "streams/silero_vad_state/model.onnx", SHARED / "data/speech.wav"
listen = runpy.run_path(str(FOLDER / "listen.py"))


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    if not (SILERO.exists() and SPEECH.exists()):
        pytest.skip("the shared model and recording are missing")
    with chdir(folder := tmp_path_factory.mktemp("voice_activity")):
        shutil.copy(FOLDER / "armplan.toml", folder)
        shutil.copy(SILERO, "silero_vad.onnx")
        sdk("compile", "--board", "local", "-o", "bundle")
    return folder / "bundle"


@pytest.fixture(scope="module")
def samples(bundle):
    """A second of silence, the sentence, two more seconds, and the sentence again."""
    with wave.open(str(SPEECH)) as file:
        sentence = file.readframes(file.getnframes())
    return bytes(32_000) + sentence + bytes(64_000) + sentence


def as_wav(samples, rate=16_000):
    with wave.open(content := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes(samples)
    return content.getvalue()


def run(*words, stdin=b""):
    return subprocess.run([sys.executable, FOLDER / "listen.py", *words], input=stdin, capture_output=True)


def test_its_probabilities_are_onnx_runtimes(bundle, samples):
    session, state, expected = onnxruntime.InferenceSession(SILERO), np.zeros((2, 1, 128), np.float32), []
    audio = np.pad(np.frombuffer(samples, "<i2").astype(np.float32) / 32768, (64, -(len(samples) // 2) % 512))
    for start in range(0, len(audio) - 64, 512):
        feeds = {"input": audio[None, start : start + 576], "state": state, "sr": np.array(16_000)}
        probability, state = session.run(["output", "stateN"], feeds)
        expected.append(probability.item())
    stream = io.BytesIO(samples)
    actual = list(listen["speech_probabilities"](Model(bundle), lambda count: stream.read(2 * count)))
    np.testing.assert_allclose(actual, expected, atol=5e-4)


def test_it_finds_both_sentences_in_a_file_or_a_pipe(bundle, samples, tmp_path):
    (tmp_path / "talk.wav").write_bytes(as_wav(samples))
    runs = run(bundle, tmp_path / "talk.wav"), run(bundle, stdin=samples), run(bundle, stdin=as_wav(samples))
    (text,) = {done.stdout.decode() for done in runs}
    times, _, events = zip(*map(str.split, text.splitlines()), strict=True)
    assert events == ("speech", "silence") * 2
    np.testing.assert_allclose(np.float32(times), [1, 4.59, 6.59, 10.17], atol=0.2)


def test_other_audio_is_refused(bundle):
    done = run(bundle, stdin=as_wav(bytes(2000), rate=44_100))
    assert done.returncode == 1 and b"44100 Hz" in done.stderr and b"Convert it" in done.stderr


def test_a_short_pause_does_not_end_the_speech():
    probabilities = [0.4, 0.9, *[0.1] * 7, 0.4, *[0.1] * 8, 0.45, 0.6]
    assert list(listen["changes"](probabilities)) == [("speech", 1), ("silence", 10), ("speech", 19), ("silence", 20)]
