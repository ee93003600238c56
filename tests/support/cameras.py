"""OpenCV as the judge of frames, and small detectors with the heads of real ones."""

import cv2
import numpy as np
from onnx import helper
from PIL import Image

from support.onnx_models import model_of, noise, run_onnx_runtime, saved

TO_RGB = {
    "bgr": cv2.COLOR_BGR2RGB,
    "rgba": cv2.COLOR_RGBA2RGB,
    "bgra": cv2.COLOR_BGRA2RGB,
    "gray": cv2.COLOR_GRAY2RGB,
    "yuyv": cv2.COLOR_YUV2RGB_YUYV,
    "uyvy": cv2.COLOR_YUV2RGB_UYVY,
    "nv12": cv2.COLOR_YUV2RGB_NV12,
    "nv21": cv2.COLOR_YUV2RGB_NV21,
    "i420": cv2.COLOR_YUV2RGB_I420,
}
WIDTH, HEIGHT, STRIDES = 96, 64, (8, 16, 32)
NAMES = ["cat", "dog", "traffic light"]
ULTRALYTICS = {"task": "detect", "names": str(dict(enumerate(NAMES)))}


def opencv_rgb(data, format):
    return data if format == "rgb" else cv2.cvtColor(data, TO_RGB[format])


def scene(seed, size=(WIDTH, HEIGHT)):
    """Smooth patches of colour."""
    patches = np.random.default_rng(seed).integers(256, size=(5, 7, 3), dtype=np.uint8)
    return Image.fromarray(patches).resize(size, Image.Resampling.BICUBIC)


def as_input(picture):
    return np.float32(picture).transpose(2, 0, 1)[None] / 255


def yolo(folder, ending="y = Concat<axis=1>(centres, sides, scores)", columns=7, anchors=1, metadata=ULTRALYTICS):
    """`ending` makes y from the candidates' corners, centres, sides, logits and scores, each [1, columns, N]."""
    lines, cells = [], []
    for stride in STRIDES:
        lines.append(
            f"p{stride} = AveragePool<kernel_shape=[{stride}, {stride}], strides=[{stride}, {stride}]>(features) "
            f"c{stride} = Conv(p{stride}, w2, b2) f{stride} = Reshape(c{stride}, flat)"
        )
        grid = (np.indices((HEIGHT // stride, WIDTH // stride))[::-1].reshape(2, -1) + 0.5) * stride
        cells.append(np.tile(np.vstack([grid, np.full(grid.shape[1], stride)]), anchors))
    cells = np.float32(np.hstack(cells))
    text = f"""(float[1, 3, {HEIGHT}, {WIDTH}] images) => (float[1, ?, ?] y) {{
        centred = Sub(images, half) features = Conv<pads=[1, 1, 1, 1]>(centred, w1) {" ".join(lines)}
        all = Concat<axis=2>(f8, f16, f32) before, after, logits = Split<axis=1>(all, parts)
        near = Sigmoid(before) far = Sigmoid(after) up = Mul(near, reach) down = Mul(far, reach)
        first = Sub(cells, up) second = Add(cells, down) sides = Sub(second, first) both = Add(first, second)
        centres = Mul(both, half) scores = Sigmoid(logits) {ending}
    }}"""
    gains = np.repeat(np.float32([0.2] * 4 + [2] * (columns - 4)), anchors)
    constants = {
        "w1": noise(8, 3, 3, 3) / 3,
        "w2": noise(columns * anchors, 8, 1, 1) * gains[:, None, None, None],
        "b2": -gains,
        "flat": np.int64([1, columns, -1]),
        "parts": np.int64([2, 2, columns - 4]),
        "cells": cells[:2],
        "reach": 4 * cells[2],
        "half": np.float32(0.5),
        "size": np.float32([[WIDTH], [HEIGHT]]),
        "twenty": np.int64([20]),
        "one_grid": np.int64([WIDTH * HEIGHT // 8**2]),
        "row_shape": np.int64([-1]),
    }
    model = model_of(text, **{name: value for name, value in constants.items() if name in text})
    helper.set_model_props(model, metadata)
    return saved(model, folder)


def expected_detections(file, picture, min_score=0.25, max_overlap=0.45):
    """Rows of class, score and corners, from a `yolo` with the usual ending, ONNX Runtime and OpenCV's suppression."""
    rows = run_onnx_runtime(file, {"images": as_input(picture)})["y"][0].T
    return suppressed(rows[:, :4], rows[:, 4:], min_score, max_overlap)


def suppressed(centres_and_sides, scores, min_score=0.25, max_overlap=0.45):
    starts, sides = centres_and_sides[:, :2] - centres_and_sides[:, 2:] / 2, centres_and_sides[:, 2:]
    best, classes = scores.max(1), scores.argmax(1)
    kept = cv2.dnn.NMSBoxesBatched(np.hstack([starts, sides]).tolist(), best, classes, min_score, max_overlap)
    return np.column_stack([classes, best, starts, starts + sides])[list(kept)][:100]


def clipped(rows, size=(WIDTH, HEIGHT)):
    return np.hstack([rows[:, :2], rows[:, 2:].clip(0, size * 2)])


def as_rows(outputs):
    return np.column_stack([outputs["classes"], outputs["scores"], outputs["boxes"]])
