import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import armplan
from armplan.data.images import ImageInput
from armplan.data.samples import open_samples
from armplan.listener import SILENT
from armplan_compiler.ir.signature import Tensor
from support.sdk_command import DIGITS, refusal, report, sdk

COLOURS = ["red", "green", "blue"]
NORMALIZE = ("--mean", "127.5", "--scale", "1/127.5")
QUANTIZE = ("quantize", "colours.onnx", "-o", "colours.armplan", *NORMALIZE)
PLANAR = Tensor("image", (1, 3, 2, 2), np.dtype("f"))


@pytest.fixture(autouse=True)
def pixels(home):
    """Writes a model that names a picture's strongest colour, and ten pictures of each."""
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 13]>
        colours (float[1,3,8,8] image) => (float[1,3] scores) <float[3,3,1,1] w = {2,-1,-1,-1,2,-1,-1,-1,2}> {
            mixed = Conv(image, w)
            positive = Relu(mixed)
            again = Conv(positive, w)
            pooled = GlobalAveragePool(again)
            scores = Flatten(pooled)
        }""")
    onnx.save(model, "colours.onnx")
    images = np.random.default_rng(0).integers(0, 150, (30, 8, 8, 3), np.uint8)
    for index, image in enumerate(images):
        image[..., index // 10] += 100
        Path("photos", COLOURS[index // 10]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"photos/{COLOURS[index // 10]}/{index}.PNG")
    return images


def test_from_photos_to_a_bundle_that_takes_one():
    Path("photos/notes.txt").write_text("stray")
    Path("photos/._0.png").write_text("hidden")
    result = sdk(*QUANTIZE, "--calibration", "photos", "--input-type", "uint8")
    assert "Calibrated on 24 samples" in result.stdout and "notes.txt" in result.stderr
    assert "Calibrating" in result.stderr and "WARNING" not in result.stderr
    sdk("compile", "colours.armplan", "--board", "local", "-o", "bundle")
    assert json.loads(Path("bundle/plan.json").read_text())["preprocessing"]["mean"] == [127.5]
    photo = ("--data", "photos/green/12.PNG")
    ours = report("run", "bundle", *photo)["outputs"]["scores"]["values"]
    exact = report("run", "colours.onnx", "--board", "local", *NORMALIZE, *photo)["outputs"]["scores"]["values"]
    np.testing.assert_allclose(ours, exact, atol=0.05)
    assert "records other image options" in refusal(2, "inspect", "colours.armplan", "--mean", "1")


def test_quantize_neither_ignores_a_flag_nor_replaces_its_data(pixels):
    np.save("pixels.npy", pixels)
    words = *QUANTIZE, "--calibration", "pixels.npy"
    assert "records none" in sdk(*words, "--backend", "opencl").stderr
    assert "cpu or opencl" in refusal(2, *words, "--backend", "gpu")
    assert "only int8" in refusal(2, *words, "--quantize", "none")
    assert "would be lost" in refusal(2, *words, "-o", "pixels.npy")


def test_settings_supply_the_options():
    Path("armplan.toml").write_text(
        'model = "colours.onnx"\nquantize = "int8"\ncalibration = "photos"\nmean = [1, 2, 3]\nscale = "1/255"\n'
        'keep-float = "again"'
    )
    assert "Quantize" in sdk("inspect").stdout and "Quantize" not in sdk("inspect", "--quantize", "none").stdout
    assert report("quantize", "-o", "out")["accuracy"]["kept_float"] == ["again"]
    assert armplan.Model("out").graph().preprocessing == armplan.Preprocessing(mean=(1, 2, 3), scale=(1 / 255,))


def test_eval_reads_each_kind_of_labels(pixels):
    labels = np.arange(30) // 10
    labels[:3] = 2
    np.savez("test.npz", images=pixels, labels=labels)
    found = report("eval", "colours.onnx", "--quantize", "int8", "--calibration", "test.npz", "--data", "test.npz")
    assert found["samples"] == 30
    assert found["scores"] == [{"model": name, "top1": 0.9, "top5": 1, "same_top1": 1} for name in ("float", "int8")]

    sdk("compile", "colours.onnx", "--board", "local", "-o", "bundle")
    Path("classes.txt").write_bytes("\ufeffred\r\ngreen\r\nblue\r\n".encode())
    Path("list.csv").write_bytes("\ufefffile,label\r\nphotos/red/0.PNG,1\r\n\r\nphotos\\blue\\20.PNG, 1\r\n".encode())

    def top1(*words):
        return report("eval", "bundle", "--data", *words)["scores"][0]["top1"]

    assert top1("photos", "--classes", "classes.txt", "--limit", 6) == 1
    assert armplan.evaluate(["bundle"], armplan.LabelledData("photos", "classes.txt", limit=3)).scores[0].top1 == 1
    assert top1("photos", "--limit", 6) == pytest.approx(1 / 3)  # sorted, only green keeps its number
    assert top1("list.csv", "--label-offset", -1) == 0.5
    assert "outside the model's classes" in refusal(2, "eval", "bundle", "--data", "test.npz", "--label-offset", 1)
    assert "has no label" in refusal(2, "eval", "bundle", "--data", "photos/red")


def test_a_large_error_is_loud_or_fatal(pixels):
    samples = pixels.transpose(0, 3, 1, 2).astype("f")
    samples[0] *= 1e4
    np.save("wild.npy", samples)
    assert "WARNING" in sdk("quantize", "colours.onnx", "--calibration", "wild.npy", "-o", "loud").stderr
    options = ("colours.onnx", "--quantize", "int8", "--calibration", "wild.npy", "--max-error", 0.1)
    assert "past --max-error 0.1" in refusal(5, "quantize", *options, "-o", "fatal")
    assert "past --max-error 0.1" in refusal(5, "deploy", *options, "--board", "local")
    assert not Path("fatal").exists()
    with pytest.warns(UserWarning, match="may ruin"):
        armplan.quantize(armplan.Model("colours.onnx", options=armplan.ModelOptions(calibration="wild.npy")), "loud")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"image": np.zeros((0, 3, 8, 8))}, "holds no samples"),
        ({"image": np.zeros((20, 8, 8, 3))}, "are 20x8x8x3, but must be Nx3x8x8. Transpose"),
        ({"image": np.zeros((3, 8, 8))}, "must be Nx3x8x8. Stack"),
        ({"image": np.full((20, 3, 8, 8), np.nan)}, "holds NaN"),
        ({"image": np.array(["text"])}, "must be numbers"),
        ({"a": np.zeros(1), "b": np.zeros(1)}, "no array for 'image'; it holds 'a', 'b'"),
    ],
)
def test_bad_arrays(arrays, message):
    np.savez("bad.npz", **arrays)
    said = refusal(2, *QUANTIZE, "--calibration", "bad.npz")
    assert message in said and "bad.npz" in said


def test_bad_files_and_flags():
    Path("empty").mkdir()
    assert "empty holds no samples" in refusal(2, *QUANTIZE, "--calibration", "empty")
    assert "cannot read absent" in refusal(2, *QUANTIZE, "--calibration", "absent")
    assert "not a whole .npz" in refusal(2, *QUANTIZE, "--calibration", "colours.onnx")
    assert "--calibration" in refusal(2, *QUANTIZE)
    assert "already quantized" in refusal(2, "quantize", DIGITS, "--calibration", "photos", "-o", "out")
    assert "would be lost" in refusal(2, "quantize", "colours.onnx", "--calibration", "photos", "-o", "colours.onnx")
    assert "without --quantize" in refusal(2, "inspect", "colours.onnx", "--calibration", "photos")
    assert "--max-error" in refusal(2, *QUANTIZE, "--auto-float")
    assert "--scale takes numbers" in refusal(2, *QUANTIZE, "--scale", "1/0")
    Path("photos/red/0.PNG").write_bytes(Path("photos/red/0.PNG").read_bytes()[:60])
    assert "0.PNG as an image" in refusal(2, *QUANTIZE, "--calibration", "photos")


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_arrays_are_read_a_sample_at_a_time(save, order):
    stack = np.arange(60).reshape(5, 3, 2, 2).astype(">f8", order=order)
    with Path("stack").open("wb") as file:
        save(file, stack)
    read = [sample["image"] for sample in open_samples("stack", [PLANAR], None, SILENT).read([1, 4])]
    np.testing.assert_array_equal(np.concatenate(read), stack[[1, 4]])


def seen(image, exif=b"", **preprocessing):
    image.save("picture.png", exif=exif)
    return ImageInput.of([PLANAR], armplan.Preprocessing(**preprocessing), SILENT).read(Path("picture.png"))[0]


@pytest.mark.parametrize(
    ("mode", "colour", "expected"),
    [("L", 7, [7, 7, 7]), ("RGBA", (1, 2, 3, 128), [1, 2, 3]), ("I;16", 0x4000, [64, 64, 64]), ("1", 1, [255] * 3)],
)
def test_image_modes(mode, colour, expected):
    assert seen(Image.new(mode, (9, 5), colour))[:, 0, 0].tolist() == expected


def test_preprocessing():
    colour = Image.new("RGB", (4, 2), (10, 20, 30))
    assert seen(colour, channels="bgr", mean=(0, 10, 20), scale=(2,))[:, 0, 0].tolist() == [60, 20, -20]
    assert sorted(seen(colour, resize="pad")[0, :, 0]) == [0, 10]
    framed = Image.fromarray(np.pad(np.array([[1, 2], [3, 4]], np.uint8), 1, constant_values=200))
    assert seen(framed, crop=0.5)[0].tolist() == [[1, 2], [3, 4]]
    turned = Image.Exif()
    turned[0x0112] = 6
    assert seen(framed, turned, crop=0.5)[0].tolist() == [[3, 1], [4, 2]]
    wide = Image.fromarray(np.array([[200, 200, 1, 2, 200, 200]] * 2, np.uint8))
    assert seen(wide)[0, 0].tolist() == [1, 2] and seen(wide, resize="stretch").min() > 100
