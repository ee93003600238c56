"""Writes the models of version_2/ that are not there yet. Those that are stand for what users hold, and never change.

    python make_version_2.py

A model's .npz holds its inputs and their results. For a model with state, "second/" holds the outputs of a
second run on the same inputs.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from armplan_compiler.importers.lowerings.movement import item_of
from armplan_compiler.importers.lowerings.quantization import dequantized_constant
from armplan_compiler.ir import builder, ops, reference
from armplan_compiler.ir.frames import Frame
from armplan_compiler.ir.graph import INT8, INT32, INT64, Graph, State, apply, constant, placeholder
from armplan_compiler.ir.lengths import measure, with_measured_lengths
from armplan_compiler.ir.loops import rolled_loop
from armplan_compiler.ir.metadata import Detection, Metadata
from armplan_compiler.ir.ops.rounding import Rescale
from armplan_compiler.ir.preprocessing import Preprocessing
from armplan_compiler.ir.serialize import write_model
from armplan_compiler.ir.sizes import Length

FOLDER = Path(__file__).resolve().with_name("version_2") / "models"
random = np.random.default_rng(0)


def floats(*shape):
    return random.uniform(-3, 3, shape).astype(np.float32)


def state():
    x, total, count = placeholder("x", (2, 3)), placeholder("total", (2, 3)), placeholder("count", (), INT32)
    past = placeholder("past", (Length("past", 0, 6).size, 3))
    present, next_total, next_count = builder.concat([past, x], 0), builder.add(total, x), builder.add(count, 1)
    remembered = {
        "total": State(total, next_total, floats(2, 3)),
        "count": State(count, next_count),
        "past": State(past, present),
    }
    outputs = {"y": builder.unary("tanh", next_total), "runs": next_count, "sums": builder.reduce("sum", present, [0])}
    return Graph({"x": x}, outputs, state=remembered), {"x": floats(2, 3)}


def lengths():
    rows, columns = Length("rows", 1, 9).size, Length("columns", 2, 4).size
    x, count = placeholder("x", (rows, columns)), placeholder("count", (1,), INT32)
    outputs = {
        "shape": constant([rows, rows * columns + 1], INT64),
        "flat": builder.reshape(x, (-1,)),
        "every_other": builder.narrow(x, 0, None, None, 2),
        "last_three": builder.narrow(x, 0, -3, None),
        "reversed": builder.narrow(x, 1, None, None, -1),
        "padded": builder.pad(x, [(0, 9 - rows), (0, 0)], 1.5),
        "measured": builder.narrow(constant(floats(5, 2)), 0, 0, measure(count, 5)),
    }
    return with_measured_lengths(Graph({"x": x, "count": count}, outputs)), {"x": floats(5, 3), "count": np.int32([3])}


def loop():
    """Its count and the size of its state are lengths."""
    steps, width = Length("steps", 1, 6).size, Length("width", 1, 4).size
    x = placeholder("x", (steps, width))

    def iterate(step, carried):
        total = builder.add(builder.mul(carried[0], 0.5), item_of(x, 0, step))
        return [total], [builder.unary("tanh", total)]

    (last,), (stacked,) = rolled_loop(steps, [builder.broadcast(constant(1, np.float32), (width,))], iterate)
    return Graph({"x": x}, {"last": last, "stacked": stacked}), {"x": floats(5, 3)}


def detections():
    boxes, scores, overlap = placeholder("boxes", (2, 9, 4)), placeholder("scores", (4, 9)), placeholder("overlap", ())
    picks = apply(ops.SelectDetections(5, min_score=0.1, max_overlap=0.0), boxes, scores, overlap)
    kept = measure(builder.reduce("sum", apply(ops.CountDetections(), picks), [0]), 20)
    mask, flat = builder.binary("less", 1, scores), builder.reshape(scores, [-1])
    places = apply(ops.NonZero(measure(apply(ops.CountNonZero(), mask), 36)), mask)
    outputs = {
        "listed": apply(ops.ListDetections(kept), builder.reshape(picks, (2, 2, 5))),
        "negated": apply(ops.Scatter(), flat, places, builder.unary("neg", builder.gather(flat, places))),
    }
    random = np.random.default_rng(1)
    inputs = {"boxes": random.normal([-2, -2, 2, 2], 1, (2, 9, 4)), "scores": random.normal(0, 2, (4, 9))}
    inputs = {name: np.asarray(x, np.float32) for name, x in (inputs | {"overlap": 0.4}).items()}
    return with_measured_lengths(Graph({"boxes": boxes, "scores": scores, "overlap": overlap}, outputs)), inputs


def prelu():
    x, rng = placeholder("x", (1, 3, 3, 4), INT8), np.random.default_rng(1)
    slopes, rescale = constant([-128, -9, 30, 127], INT8), Rescale.by([0.01, 0.02, 0.005, 0.01], 4)
    leaky = replace(rescale, leaks=rescale.multipliers // np.int32([-1, -3, 2, 5]))
    weights = rng.integers(-50, 50, (4, 1, 1, 4), np.int16)
    outputs = {
        "separate": apply(ops.IntPRelu((7, -20), 128, 9000, Rescale.by(1e-4, -30)), x, slopes),
        "negative_leaks": apply(ops.IntConv(weights, np.int32([5, -9, 0, 70]), ops.Window(), 1, -3, leaky), x),
    }
    return Graph({"x": x}, outputs), {"x": rng.integers(-128, 128, x.shape, INT8)}


def single_shot_detector():
    random = np.random.default_rng(2)
    offsets, scores = placeholder("offsets", (9, 4)), placeholder("scores", (9, 3))
    boxes = apply(ops.DecodeBoxes((10.0, 9.0, 5.0, 4.0)), offsets, constant(random.uniform(0.2, 1, (9, 4)), np.float32))
    best = builder.reshape(builder.reduce("max", scores, [1]), (1, 9))
    picks = builder.reshape(apply(ops.SelectDetections(6, min_score=0.5, max_overlap=0.2), boxes, best), [6])
    rows = builder.gather(scores, picks)
    packed = apply(ops.PackDetections(14), picks, boxes, apply(ops.TopK(2), rows), rows)
    inputs = {
        name: random.normal(size=shape).astype(np.float32) for name, shape in [("offsets", (9, 4)), ("scores", (9, 3))]
    }
    return Graph({"offsets": offsets, "scores": scores}, {"packed": packed}), inputs


def narrow_weights():
    random, x = np.random.default_rng(3), placeholder("x", (3, 80))
    scales, zeros = (
        part.repeat(32, 1)[:, :80] for part in (random.uniform(0.01, 0.02, (64, 3)), random.integers(0, 16, (64, 3)))
    )
    in_blocks = dequantized_constant(random.integers(0, 16, (64, 80)), scales, zeros)
    by_channel = dequantized_constant(random.integers(-127, 128, (64, 80)), scales[:, 0])
    outputs = {
        "blocks": builder.dense(apply(ops.FakeQuantize(per_row=True, symmetric=True, block=32), x), in_blocks),
        "tensor": builder.dense(apply(ops.FakeQuantize(), x), by_channel),
    }
    return Graph({"x": x}, outputs), {"x": random.normal(size=x.shape).astype(np.float32)}


def rms_normalization():
    x = placeholder("x", (2, 5))
    inputs = {"x": np.random.default_rng(3).normal(1, 2, x.shape).astype(np.float32)}
    return Graph({"x": x}, {"y": apply(ops.Normalize(0.1, centred=False), x)}), inputs


def camera():
    """Its scores are the means of red, green and blue. It has a folder of its own, as its plan takes other inputs."""
    image = placeholder("image", (1, 4, 4, 3))
    outputs = {
        "detection_boxes": constant([[[0.25, 0, 0.5, 0.5], [0.5, 0.5, 0.75, 1], [0, 0, 1, 1]]], np.float32),
        "detection_scores": builder.reshape(builder.reduce("mean", image, [1, 2]), (1, 3)),
        "detection_classes": constant([[1, 2, 2]], np.float32),
    }
    frame, detection = Frame(8, 4, "nv12", 10, "bt709-full"), Detection("ssd", 0.125, 0.5, 2)
    metadata = Metadata(("cat", "dog"), "detect", Preprocessing("pad", scale=(1 / 255,)), True, frame, detection)
    return Graph({"image": image}, outputs, metadata=metadata)


def scatter_sums():
    x, updates = placeholder("x", (3, 2)), placeholder("updates", (3, 2))
    sums = apply(ops.Scatter(accumulate=True), x, constant([2, 0, 2], INT32), updates)
    inputs = dict(zip(("x", "updates"), np.arange(12, dtype=np.float32).reshape(2, 3, 2), strict=True))
    return Graph({"x": x, "updates": updates}, {"sums": sums}), inputs


def depthwise_correlation():
    random, x, weights = np.random.default_rng(4), placeholder("x", (1, 5, 6, 3)), placeholder("weights", (2, 3, 3))
    y = apply(ops.DepthwiseCorrelation(ops.Window((2, 3), (2, 1), (1, 2))), x, weights)
    inputs = {"x": x, "weights": weights}
    return Graph(inputs, {"y": y}), {name: random.normal(size=x.shape).astype(np.float32) for name, x in inputs.items()}


MODELS = [
    depthwise_correlation,
    scatter_sums,
    rms_normalization,
    narrow_weights,
    state,
    lengths,
    loop,
    detections,
    prelu,
    single_shot_detector,
]

if __name__ == "__main__":
    for model in MODELS:
        if not (file := FOLDER / f"{model.__name__}.armplan").exists():
            graph, inputs = model()
            first, second = reference.run_sequence(graph, [inputs] * 2)
            roles = {"input": inputs, "output": first, "second": second if graph.state else {}}
            arrays = {f"{role}/{name}": x for role, named in roles.items() for name, x in named.items()}
            write_model(graph, file)
            np.savez_compressed(file.with_suffix(".npz"), **arrays)
    if not (file := FOLDER.with_name("adapted") / "camera.armplan").exists():
        file.parent.mkdir(exist_ok=True)
        write_model(camera(), file)
