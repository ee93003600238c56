"""The example's plan finds the shapes that were drawn, in a stream of NV12 frames on an emulated Zynq."""

import json
import runpy
import shutil
import subprocess

import cv2
import numpy as np

from armplan_boards import load_board
from support.plans import emulator
from support.sdk_command import EXAMPLE, sdk

CAMERA = EXAMPLE.parent / "camera"


def as_nv12(picture):
    planes = cv2.cvtColor(np.asarray(picture), cv2.COLOR_RGB2YUV_I420)
    return planes[: picture.height].tobytes() + planes[picture.height :].reshape(2, -1).T.tobytes()


def test_each_frames_shapes_are_named_and_placed(home):
    scenes = runpy.run_path(CAMERA / "scenes.py")
    scenes["write_labelled"](home / "labelled", 12)
    for name in "armplan.toml", "shapes.onnx":
        shutil.copy(CAMERA / name, home)
    options = "--quantize", "int8", "--calibration", "labelled/images", "--data", "labelled/images/0.jpg"
    sdk("compile", *options, "-o", "bundle")
    sdk("deploy", "bundle")
    video = [scenes["scene"](scenes["VIDEO_SEED"], frame) for frame in range(0, 50, 10)]
    command = [*emulator(load_board("zynq").core), "bundle/runner", "stream", "--json"]
    lines = subprocess.check_output(command, input=b"".join(as_nv12(picture) for picture, _ in video)).splitlines()
    for line, (_, shapes) in zip(lines, video, strict=True):
        found = json.loads(line)["predictions"]
        assert len(found) == len(shapes)
        for shape in shapes:
            (match,) = (one for one in found if np.allclose(one["box"], shape.box, atol=10))
            assert match["label"] == scenes["NAMES"][shape.kind]
