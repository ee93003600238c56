"""`sdk run` names a picture's classes or boxes, and draws them."""

import numpy as np
import pytest
from PIL import Image, ImageOps

from support.cameras import HEIGHT, NAMES, WIDTH, clipped, expected_detections, scene, yolo
from support.onnx_models import model_of, saved
from support.sdk_command import refusal, report, sdk

MEANS = "(float[1, 3, 8, 8] x) => (float[1, 3] y) { p = GlobalAveragePool(x) y = Flatten(p) }"
LOCAL = "--board", "local"


def rows_of(found):
    assert all(one["label"] == NAMES[one["class_index"]] for one in found["predictions"])
    return [[one["class_index"], one["score"], *one["box"]] for one in found["predictions"]]


@pytest.mark.parametrize("options", [[], ["--detect"], ["--detect", "--frame", f"{WIDTH}x48:bgr"]], ids=" ".join)
def test_boxes_are_in_the_pictures_pixels_with_the_letterbox_undone(options, home):
    file, picture = yolo(home), scene(2, (WIDTH, 48))
    picture.save("photo.png")
    expected = expected_detections(file, ImageOps.pad(picture, (WIDTH, HEIGHT))) - [0, 0, 0, 8, 0, 8]
    found = report("run", file, *LOCAL, *options, "--data", "photo.png", "--draw", "drawn.png")
    assert len(expected) > 3
    np.testing.assert_allclose(rows_of(found), clipped(expected, picture.size), atol=1e-3)
    _, _, left, _, right, bottom = rows_of(found)[0]
    edge = int((left + right) / 2), min(int(bottom), 47)
    assert Image.open("drawn.png").getpixel(edge) != picture.getpixel(edge)


def test_a_classifiers_labels_travel_in_its_bundle(home):
    (home / "labels.txt").write_text("red\ngreen\nblue\n")
    options = "--labels", "labels.txt", "--frame", "16x12:yuyv"
    sdk("compile", saved(model_of(MEANS), home), *LOCAL, *options, "-o", "bundle")
    for name, colour in ("green", (10, 200, 90)), ("blue", (0, 9, 99)):
        (home / "pictures" / name).mkdir(parents=True)
        Image.new("RGB", (40, 30), colour).save(f"pictures/{name}/0.png")
    lines = sdk("run", "bundle", "--data", "pictures/green/0.png").stdout.splitlines()
    assert [line.split()[1:] for line in lines[3:6]] == [["1", "green"], ["2", "blue"], ["0", "red"]]
    assert report("eval", "bundle", "--data", "pictures")["scores"][0]["top1"] == 1
    (home / "short.yuv").write_bytes(bytes(100))
    assert "one frame of 16x12:yuyv has 384" in refusal(2, "run", "bundle", "--data", "short.yuv")


def test_what_cannot_be_drawn_is_refused(home):
    file = yolo(home, "y = Concat<axis=1>(centres, sides, logits)")
    scene(0).save("photo.png")
    np.savez("in.npz", images=np.zeros((1, 3, HEIGHT, WIDTH), np.float32))
    assert "not recognised" in refusal(3, "run", file, *LOCAL, "--data", "photo.png", "--draw", "out.png")
    assert "needs one picture" in refusal(2, "run", file, *LOCAL, "--data", "in.npz", "--draw", "out.png")
    assert "ends in one of" in refusal(2, "run", file, *LOCAL, "--data", "photo.png", "--draw", "out.txt")
    assert "photo.png" in refusal(2, "run", file, *LOCAL, "--data", "photo.png", "--draw", "photo.png")
    assert not (home / "out.png").exists()
