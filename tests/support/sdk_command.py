"""Calls the `sdk` command in this process, and makes bundles misbehave."""

import json
import shutil
from pathlib import Path

from click.testing import CliRunner

from armplan.cli import main
from armplan.data.inputs import read_arrays, write_arrays
from armplan_runtime.manifest import write_sums

EXAMPLE = Path(__file__).parents[2] / "examples/digits"
DIGITS = EXAMPLE / "digits.tflite"
SEVEN = EXAMPLE / "samples/7.npz"


def sdk(*words, status=0, color=False):
    result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False, color=color)
    assert result.exit_code == status, result.output
    return result


def report(*words):
    return json.loads(sdk(*words, "--json").stdout)


def refusal(status, *words):
    result = sdk(*words, status=status)
    assert not result.stdout and result.stderr.count("Error: ") == 1
    return result.stderr


def with_wrong_answer(bundle, folder):
    shutil.copytree(bundle, folder)
    arrays = read_arrays(folder / "check.npz")
    write_arrays(folder / "check.npz", arrays | {"exact/probabilities": arrays["exact/probabilities"] + 1})
    return folder


def with_runner(bundle, folder, script):
    shutil.copytree(bundle, folder)
    (folder / "runner").write_text(f"#!/bin/sh\n{script}\n")
    write_sums(folder)
    return folder


def without_runner_modes(bundle, folder, *modes):
    """A copy whose runner is taken to be an older one."""
    manifest = json.loads((shutil.copytree(bundle, folder) / "plan.json").read_text())
    manifest["runner_modes"] = [mode for mode in manifest["runner_modes"] if mode not in modes]
    (folder / "plan.json").write_text(json.dumps(manifest))
    write_sums(folder)
    return folder
