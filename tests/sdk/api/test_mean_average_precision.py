"""`sdk eval` gives the mAP that pycocotools gives for ONNX Runtime's outputs and OpenCV's suppression."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import ImageOps
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from support.cameras import HEIGHT, NAMES, WIDTH, clipped, expected_detections, scene, yolo
from support.sdk_command import refusal, report, sdk

SIZE, BAR = (WIDTH, 48), 8
CATEGORIES = [17, 3, 10]
"""COCO's id for each of the model's classes."""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A model and its bundle, with true boxes that are some of its own, displaced, and the results of the judges."""
    folder, random = tmp_path_factory.mktemp("boxes"), np.random.default_rng(0)
    file, true, results = yolo(folder).rename(folder / "net.onnx"), [], []
    for part in "images", "labels":
        (folder / part).mkdir()
    for index in range(1, 9):
        (picture := scene(index, SIZE)).save(folder / f"images/{index}.png")
        found = expected_detections(file, ImageOps.pad(picture, (WIDTH, HEIGHT)), 0.001) - [0, 0, 0, BAR, 0, BAR]
        lines = []
        for rank, (kind, score, *corners) in enumerate(clipped(found, SIZE).tolist()):
            start, sides = np.array(corners[:2]), np.subtract(corners[2:], corners[:2])
            entry = {"image_id": index, "category_id": CATEGORIES[int(kind)], "bbox": [*start, *sides]}
            results.append(entry | {"score": score})
            if index > 1 and rank in (0, 1, 3, 6, 15) and sides.min() > 4:
                start = start + sides * random.uniform(0, 0.15, 2)
                true.append(entry | {"bbox": [*start, *sides], "id": len(true) + 1, "area": sides.prod(), "iscrowd": 0})
                lines.append(" ".join(map(str, [int(kind), *(start + sides / 2) / SIZE, *sides / SIZE])))
        (folder / f"labels/{index}.txt").write_bytes(("\ufeff" + "\r\n".join(lines)).encode())
    images = [{"id": index, "file_name": f"{index}.png", "width": WIDTH, "height": 48} for index in range(1, 9)]
    categories = [{"id": number, "name": name} for number, name in zip(CATEGORIES, NAMES, strict=True)]
    crowded = [entry | {"iscrowd": int(entry["id"] % 4 == 0)} for entry in true]
    for name, annotations in ("plain", true), ("crowded", crowded):
        content = {"info": {}, "images": images, "categories": categories, "annotations": annotations}
        (folder / f"{name}.json").write_text(json.dumps(content))
    (folder / "results.json").write_text(json.dumps(results))
    sdk("compile", file, "--board", "local", "--min-score", 0.001, "-o", folder / "bundle")
    return folder


def judged(file):
    truth = COCO(str(file))
    metric = COCOeval(truth, truth.loadRes(str(file.with_name("results.json"))), "bbox")
    metric.evaluate()
    metric.accumulate()
    metric.summarize()
    assert 0.05 < metric.stats[0] < 0.9
    return pytest.approx(metric.stats[:3].tolist(), abs=0.001)


def figures(score):
    return [score["map"], score["map50"], score["map75"]]


@pytest.mark.parametrize(("data", "same_as"), [("crowded.json", "crowded.json"), ("images", "plain.json")])
def test_coco_and_yolo_labels(data, same_as, folder):
    (score,) = report("eval", folder / "bundle", "--data", folder / data)["scores"]
    print(figures(score), judged(folder / same_as))
    assert figures(score) == judged(folder / same_as)


def test_float_stands_beside_int8_and_frames_change_nothing(folder):
    options = "--quantize", "int8", "--calibration", folder / "images", "--frame", f"{WIDTH}x48:rgb"
    real, quantized = report("eval", folder / "net.onnx", *options, "--data", folder / "plain.json")["scores"]
    assert (real["model"], quantized["model"], figures(real)) == ("float", "int8", judged(folder / "plain.json"))
    assert 0 < abs(quantized["map"] - real["map"]) < 0.15


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"cat"', '"kitten"', "'kitten' is not one of the model's labels"),
        ('"bbox"', '"box"', "'bbox' is missing"),
        ('"height": 48', '"height": 96', "its boxes are for 96x96"),
        ("1.png", "gone.png", "Give its folder as --images"),
    ],
)
def test_a_coco_file_that_does_not_fit_is_refused(old, new, message, folder):
    Path("wrong.json").write_text((folder / "plain.json").read_text().replace(old, new))
    assert message in refusal(2, "eval", folder / "bundle", "--data", "wrong.json", "--images", folder / "images")


@pytest.mark.parametrize(
    ("line", "message"), [("0 48 24 10 10", "as shares of the image"), ("3 .5 .5 .1 .1", "the model's classes, 0 to 2")]
)
def test_a_wrong_yolo_label_is_refused(line, message, folder, home):
    scene(0).save("0.png")
    Path("0.txt").write_text(line)
    assert message in refusal(2, "eval", folder / "bundle", "--data", home)
