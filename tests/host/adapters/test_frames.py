"""A graph that takes frames gives what OpenCV, or calibration, makes of them."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from armplan.data.frames import as_frame, as_picture
from armplan.data.images import ImageInput
from armplan.data.samples import open_calibration
from armplan.listener import SILENT
from armplan_boards import CORES
from armplan_compiler.adapters.convert_frame import ConvertFrame
from armplan_compiler.adapters.frame_input import fold_into_frame, with_frame_input
from armplan_compiler.errors import UsageError
from armplan_compiler.ir import builder, ops, reference
from armplan_compiler.ir.frames import FORMATS, Frame
from armplan_compiler.ir.graph import Graph, Quantization, apply, constant, placeholder
from armplan_compiler.ir.metadata import Metadata
from armplan_compiler.ir.preprocessing import Preprocessing
from armplan_compiler.ir.signature import tensors_of
from armplan_compiler.ir.sizes import Length
from armplan_compiler.passes import simplify
from support.cameras import opencv_rgb, scene
from support.convolutions import window
from support.onnx_models import noise
from support.planning import make_plan


def identity(shape, dtype="float32", **steps):
    x = placeholder("image", shape, dtype)
    return Graph({"image": x}, {"y": x}, preprocessing=Preprocessing(**steps))


def converted(graph, frame, data):
    return reference.run(with_frame_input(graph, frame), {"image": data})["y"]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("size", [(64, 48), (27, 31), (150, 100)])
def test_any_bytes_give_the_pixels_of_opencv(format, size):
    frame = Frame(64, 48, format)
    data = noise(*frame.shape, dtype=np.uint8)
    expected = cv2.resize(opencv_rgb(data, format), size, interpolation=cv2.INTER_LINEAR)
    errors = converted(identity((1, *size[::-1], 3), resize="stretch"), frame, data)[0] - expected
    assert np.abs(errors).max() <= (2 if size != frame.size else frame.is_yuv)
    assert abs(errors.mean()) < 0.3


@pytest.mark.parametrize(("format", "stride"), [("bgr", 200), ("yuyv", 130), ("nv12", 80), ("i420", 80)])
def test_padding_after_each_row_is_skipped(format, stride):
    dense, padded, graph = Frame(64, 48, format), Frame(64, 48, format, stride), identity((1, 20, 20, 3))
    data = noise(*dense.shape, dtype=np.uint8)
    planes = [data[:48].reshape(48, -1), data[48:].reshape(-1, 32 if format == "i420" else 64)]
    strides = stride, stride // 2 if format == "i420" else stride
    rows = [np.pad(x, [(0, 0), (0, n - x.shape[1])], constant_values=255) for x, n in zip(planes, strides, strict=True)]
    wide = np.concatenate([x.ravel() for x in rows]).reshape(padded.shape)
    np.testing.assert_array_equal(converted(graph, padded, wide), converted(graph, dense, data))


@pytest.mark.parametrize(
    ("colors", "red", "green"),
    [
        ("bt601", (81, 90, 240), (145, 54, 34)),
        ("bt709", (63, 102, 240), (173, 42, 26)),
        ("bt601-full", (76, 85, 255), (150, 44, 21)),
        ("bt709-full", (54, 99, 255), (182, 30, 12)),
    ],
)
def test_the_colour_bars_of_each_standard(colors, red, green):
    data = np.uint8([[y, u, y, v] for y, u, v in (red, green)]).reshape(2, 2, 2)
    pixels = converted(identity((1, 2, 2, 3)), Frame(2, 2, "yuyv", colors=colors), data)
    np.testing.assert_allclose(pixels[0, :, 0], [[255, 0, 0], [0, 255, 0]], atol=2)


@pytest.mark.parametrize("resize", ["crop", "stretch", "pad"])
@pytest.mark.parametrize(
    ("shape", "format", "steps"),
    [
        ((1, 3, 61, 50), "rgb", {"channels": "bgr", "mean": (10, 20, 30), "scale": (1, 0.5, -1), "crop": 0.8}),
        ((1, 45, 96, 1), "bgr", {}),
        ((1, 45, 96, 1), "nv12", {"mean": (128,)}),
    ],
)
def test_the_image_options_mean_what_they_do_in_calibration(shape, format, steps, resize):
    graph, picture, frame = identity(shape, resize=resize, **steps), scene(0, (120, 90)), Frame(120, 90, format)
    expected = ImageInput.of(tensors_of(graph, graph.inputs), graph.preprocessing, SILENT).from_picture(picture)
    errors = converted(graph, frame, as_frame(picture, frame)) - expected
    assert np.abs(errors).max() <= 6 and np.abs(errors).mean() < 1  # Pillow also smooths what it shrinks.


@pytest.mark.parametrize("format", FORMATS)
def test_a_picture_becomes_a_frame_that_opencv_reads(format):
    frame, picture = Frame(640, 480, format), scene(1, (640, 480))
    data, expected = as_frame(picture, frame), picture.convert("L").convert("RGB") if format == "gray" else picture
    for pixels in opencv_rgb(data, format), as_picture(data, frame):
        np.testing.assert_allclose(np.int16(pixels), np.int16(expected), atol=6 * frame.is_yuv)


def test_calibrating_on_stacked_frames_sees_what_the_plan_does():
    frame, frames = Frame(64, 48, "nv12"), noise(10, 72, 64, dtype=np.uint8)
    graph = replace(identity((1, 3, 20, 20), resize="pad", mean=(1, 2, 3)), metadata=Metadata(frame=frame))
    samples, recorded = open_calibration({"frames": frames}, SILENT, graph)
    assert (len(samples), recorded) == (10, graph.preprocessing)
    np.testing.assert_array_equal(next(samples.read([7]))["image"], converted(graph, frame, frames[7]), strict=True)


@pytest.mark.parametrize("dtype", ["float16", "uint8", "int8", "int32"])
def test_inputs_of_other_types_get_their_own(dtype):
    data = noise(4, 6, 3, dtype=np.uint8)
    expected = (data.astype(int) - 128 * (dtype == "int8")).astype(dtype)[None]
    np.testing.assert_array_equal(
        converted(identity((1, 4, 6, 3), dtype), Frame(6, 4, "rgb"), data), expected, strict=True
    )


def test_normalizing_and_quantizing_are_one_step_of_the_first_chain():
    image, steps = placeholder("image", (1, 3, 224, 224)), Quantization(0.02, -3)
    x = builder.div(builder.sub(image, np.reshape([0.4, 0.5, 0.3], (3, 1, 1))), 0.25)
    x = builder.transpose(apply(ops.Dequantize(steps), apply(ops.Quantize(steps), x)), (0, 2, 3, 1))
    weights = constant(np.rint(noise(8, 3, 3, 3) * 20) / 64, step=1 / 64)
    y = apply(ops.Quantize(Quantization(0.1, 0)), builder.conv(x, weights, None, window(3, stride=2)))
    frame, graph = (
        Frame(640, 480, "nv12"),
        Graph({"image": image}, {"y": y}, preprocessing=Preprocessing(scale=(1 / 255,))),
    )
    unfolded = simplify(with_frame_input(graph, frame))
    folded, inputs = fold_into_frame(unfolded), {"image": noise(*frame.shape, dtype=np.uint8)}
    np.testing.assert_array_equal(reference.run(folded, inputs)["y"], reference.run(unfolded, inputs)["y"])
    layers = make_plan(folded, CORES["cortex-a53"]).layers
    assert layers[0].name == "image"
    assert [(layer.kind, layer.dtype, layer.stage) for layer in layers] == [
        ("ConvertFrame", "int8", 0),
        ("Conv 3x3", "int8", 0),
    ]


@pytest.mark.parametrize(
    "first_step",
    [
        lambda x: builder.unary("sqrt", x),
        lambda x: builder.sub(x, noise(3, 1)),
        lambda x: builder.add(x, builder.mul(x, x)),
    ],
    ids=["not a line", "differs by column", "read twice"],
)
def test_what_the_kernel_cannot_do_is_not_folded(first_step):
    graph = identity((1, 3, 3, 3))
    graph = with_frame_input(replace(graph, outputs={"y": first_step(graph.inputs["image"])}), Frame(4, 4, "rgb"))
    assert not isinstance(fold_into_frame(graph).outputs["y"].op, ConvertFrame)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["640x480"], "WIDTHxHEIGHT:FORMAT"),
        (["640x480:mjpg"], "takes the formats rgb"),
        (["0x480:rgb"], "each side"),
        (["640x481:nv12"], "width and height must be even"),
        (["641x481:yuyv"], "width must be even"),
        (["640x480:rgb", 640], "must be from 1920"),
        (["640x480:i420", 641], "must be even"),
        (["640x480:rgb", None, "bt709"], "not YUV"),
        (["640x480:nv12", None, "bt2020"], "one of bt601"),
    ],
)
def test_a_wrong_frame_is_refused(words, message):
    with pytest.raises(UsageError, match=message):
        Frame.parse(*words)


@pytest.mark.parametrize("shape", [(1, 40), (2, 8, 8, 3), (1, Length("rows", 4, 9).size, 8, 3)])
def test_a_model_without_one_fixed_image_is_refused(shape):
    with pytest.raises(UsageError, match="--frame needs exactly one input"):
        with_frame_input(identity(shape), Frame(8, 8, "rgb"))
