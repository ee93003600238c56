"""Wrote version_1/. It must be run with commit 2b34f67, whose private modules it imports:

    git worktree add ../release 2b34f67
    PYTHONPATH=../release/sdk:../release/host:../release/device:../release/boards python make_fixtures.py

It needs an OpenCL driver, such as PoCL. The files stand for what users hold, so never write them again to make a test
pass. This script does not write the TOML files, without_optional_keys/ or models/quantized_network.armplan, which is
the tests' `every_integer_operator`, quantized with uint8 at both ends.
"""

import shutil
import tarfile
import tempfile
from contextlib import chdir, closing
from dataclasses import replace
from pathlib import Path

import numpy as np

import armplan
from armplan.installation import Installation
from armplan.listener import SILENT
from armplan.render import as_json
from armplan.storage import HOME
from armplan.transports.local import LocalTransport
from armplan.versions import status
from armplan_compiler import ops
from armplan_compiler.graph import Graph, Quantization, apply, constant, named, placeholder
from armplan_compiler.model_file import write_model
from armplan_compiler.ops.elementwise import BINARY, BITWISE, UNARY
from armplan_compiler.ops.reduction import REDUCTIONS
from armplan_compiler.ops.rounding import Rescale

FOLDER = Path(__file__).resolve().with_name("version_1")
WINDOW = ops.Window(size=(2, 3), strides=(2, 1), dilations=(1, 2), pads=((1, 0), (2, 1)))
POOL = ops.Window(size=(3, 2), strides=(1, 2), pads=((1, 1), (0, 1)))
ROWS, COLUMNS = np.array([0, 0.75, 3.5], np.float32), np.array([0.25, 4], np.float32)
random = np.random.default_rng(0)


def floats(*shape, low=-3, high=3):
    return random.uniform(low, high, shape).astype(np.float32)


def integers(*shape, low=-128, high=128, dtype=np.int8):
    return random.integers(low, high, shape).astype(dtype)


def model(data, outputs, **interface):
    """`outputs` takes a node for each array of `data`, and gives (operator, *its inputs) for each output."""
    inputs, nodes = {name: placeholder(name, x.shape, x.dtype) for name, x in data.items()}, {}
    for name, (op, *sources) in outputs(**inputs).items():
        with named(name):
            nodes[name] = apply(op, *sources)
    return Graph(inputs, nodes, **interface), data


def unary():
    def outputs(x, fraction, above_one, flags):
        domains = dict.fromkeys(["asin", "acos", "atanh", "tan"], fraction) | {"not": flags}
        domains |= dict.fromkeys(["log", "sqrt", "rsqrt", "acosh"], above_one)
        return {name: (ops.Unary(name), domains.get(name, x)) for name in UNARY}

    data = {"x": floats(12), "fraction": floats(12, low=-0.9, high=0.9), "above_one": floats(12, low=1.1, high=9)}
    return model(data | {"flags": floats(12) > 0}, outputs)


def binary():
    def outputs(a, b, base, i, j):
        operands = dict.fromkeys(BITWISE, (i, j)) | {"pow": (base, b)}
        return {name: (ops.Binary(name), *operands.get(name, (a, b))) for name in BINARY}

    data = {"a": floats(12), "b": floats(12), "base": floats(12, low=0.5)}
    data["b"][0] = data["a"][0]
    return model(data | {"i": integers(12, dtype=np.int32), "j": integers(12, dtype=np.int32)}, outputs)


def movement():
    def outputs(x, row, flags):
        kinds = "bool", "int8", "uint8", "int32", "int64", "float16"
        return {
            "reshape": (ops.Reshape((4, 6)), x),
            "transpose": (ops.Transpose((2, 0, 1)), x),
            "slice": (ops.Slice((range(1, 2), range(2, -1, -1), range(0, 4, 2))), x),
            "broadcast": (ops.Broadcast((2, 3, 4)), row),
            "gather": (ops.Gather(2), x, constant([3, -2, 0], np.int64)),
            "gather_wide": (ops.Gather(0), constant([1, -70_000, 300], np.int32), apply(cast("int32"), flags)),
            "concat": (ops.Concat(1), row, apply(ops.Unary("neg"), row)),
            "pad": (ops.Pad(((0, 1), (1, 0), (2, 1)), 1.5), row),
            "where": (ops.Where(), flags, x, row),
            "clip": (ops.Clip(-1.0, 2.0), x),
            "relu": (ops.Clip(0.0), x),
            **{f"to_{kind}": (cast("float32"), apply(cast(kind), x)) for kind in kinds},
        }

    def cast(kind):
        return ops.Cast(np.dtype(kind))

    return model({"x": floats(2, 3, 4), "row": floats(1, 1, 4), "flags": floats(4) > 0}, outputs)


def reduction():
    def outputs(x, y, boxes, scores):
        return {
            **{name: (ops.Reduce(name, (0, 2)), x) for name in REDUCTIONS},
            "arg_max": (ops.ArgMax(2), x),
            "arg_min": (ops.ArgMax(1, smallest=True), x),
            "largest": (ops.TopK(3), x),
            "smallest": (ops.TopK(2, smallest=True), x),
            "cum_sum": (ops.CumSum(1), x),
            "softmax": (ops.Softmax(1), x),
            "normalize": (ops.Normalize(0.25), x),
            "mat_mul": (ops.MatMul(), x, y),
            "detections": (ops.SelectDetections(3, min_score=0.3, max_overlap=0.6), boxes, scores),
        }

    boxes = np.array([[0, 0, 4, 4], [0, 0, 4, 3.5], [0, 0, 4, 2], [5, 5, 6, 6]], np.float32)
    scores = np.array([[0.9, 0.8, 0.7, 0.2], [0.1, 0.4, 0.2, 0.5]], np.float32)
    return model({"x": floats(2, 3, 4), "y": floats(2, 4, 2), "boxes": boxes, "scores": scores}, outputs)


def spatial():
    def outputs(x):
        scales = np.array([0.01, 0.02, 0.005, 0.015], np.float32)
        weights = integers(4, 2, 3, 2) * scales[:, None, None, None]
        return {
            "conv": (ops.Conv(weights, floats(4), WINDOW, 2, -4.0, 6.0, scales), x),
            "max_pool": (ops.MaxPool(WINDOW), x),
            "average": (ops.AveragePool(POOL), x),
            "average_with_pads": (ops.AveragePool(POOL, count_pads=True), x),
            "nearest": (ops.ResizeNearest(np.array([0, 0, 3], np.int32), np.array([4, 1], np.int32)), x),
            "linear": (ops.ResizeLinear(ROWS, COLUMNS), x),
            "dequantized_constant": (ops.Binary("add"), x, constant(integers(4) * scales, step=scales)),
        }

    images = armplan.Preprocessing("stretch", 0.5, "bgr", (1.0, 2.0, 3.0), (0.5, 0.25, 0.125))
    return model({"x": floats(1, 5, 5, 4)}, outputs, preprocessing=images)


def integer():
    def outputs(a, b, x):
        rescale = Rescale.by([0.002, 0.001, 0.003, 0.0015], 5, -20, 70)
        leaky = replace(rescale, leaks=rescale.multipliers // 4)
        weights = integers(4, 2, 3, 2, low=-255, high=256, dtype=np.int16)
        bias = integers(4, low=-9000, high=9000, dtype=np.int32)
        powers = np.rint(np.exp(-0.03 * np.arange(256)) * 2**16).astype(np.uint32)
        return {
            "conv": (ops.IntConv(weights, bias, WINDOW, 2, -3, leaky), a),
            "add": (ops.IntAdd((3, -7), (9000, -5000), 14, 4, -60, 70), a, b),
            "mul": (ops.IntMul((2, -5), Rescale.by(0.01, -6, -100, 90)), a, b),
            "average": (ops.IntAveragePool(POOL, 9, Rescale.by(1.25, -2, -120, 110)), a),
            "resize": (ops.IntResize(ROWS, COLUMNS), a),
            "softmax": (ops.IntSoftmax(powers, 200.0, -100), a),
            "lookup": (ops.Lookup(integers(256)), a),
            "quantize": (ops.Quantize(Quantization(0.03, 120), np.dtype("uint8")), x),
            "dequantize": (ops.Dequantize(Quantization(0.05, -3)), a),
        }

    return model(
        {"a": integers(1, 5, 5, 4), "b": integers(1, 5, 5, 4), "x": floats(12)},
        outputs,
        quantization={"a": Quantization(0.05, -3), "quantize": Quantization(0.03, 120)},
        preprocessing=armplan.Preprocessing("pad", mean=(127.5,), built_in=True),
    )


def classifier():
    """The bundles' model. Its outputs take each rule of check.npz."""

    def outputs(image):
        real = apply(ops.Dequantize(Quantization(0.02, 3)), image)
        with named("features"):
            features = apply(ops.Conv(floats(4, 2, 3, 3), floats(4), WINDOW, 1), real)
        return {
            "pooled": (ops.MaxPool(POOL), image),
            "scores": (ops.Unary("softplus"), features),
            "label": (ops.ArgMax(3), features),
            "rounded": (ops.Quantize(Quantization(0.25, -1)), features),
        }

    return model(
        {"image": integers(1, 5, 5, 3)},
        outputs,
        quantization={"image": Quantization(0.02, 3), "rounded": Quantization(0.25, -1)},
        preprocessing=armplan.Preprocessing("crop", 0.875, "bgr", (104.0, 117.0, 123.0), (0.02,)),
    )


def job(name, **options):
    source = armplan.Model(FOLDER / f"models/{name}.armplan", options=armplan.ModelOptions(**options))
    return source, armplan.Job(source, "local", threads=2)


def write_models():
    samples = {"quantized_network": {"x": (np.arange(192) * 37 % 256).astype(np.uint8).reshape(1, 8, 8, 3)}}
    for build in unary, binary, movement, reduction, spatial, integer, classifier:
        graph, samples[build.__name__] = build()
        write_model(graph, FOLDER / f"models/{build.__name__}.armplan")
    for name, inputs in samples.items():
        outputs = job(name)[1].run(inputs).outputs
        arrays = {f"input/{key}": x for key, x in inputs.items()} | {f"output/{key}": x for key, x in outputs.items()}
        np.savez_compressed(FOLDER / f"models/{name}.npz", **arrays)
    return samples["classifier"]


def archive(name, *folders):
    def anonymous(entry):
        is_built = Path(entry.name).name in ("runner", "libplan.so") and name == "bundles"
        return None if is_built else entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)

    with tarfile.open(FOLDER / f"{name}.tar.xz", "w:xz") as tar:
        for folder in folders:
            tar.add(folder, Path(folder).name, filter=anonymous)


def write_bundles(sample):
    """Whole, but for the two programs, which the tests build with the bundle's own Makefile and sources."""
    armplan.compile(job("classifier")[0], "local", "cpu", sample)
    armplan.compile(job("classifier", backend="opencl", precision="fp16")[0], "local", "opencl", sample)
    archive("bundles", "cpu", "opencl")


def write_measurements(sample):
    _, on_cpu = job("classifier")
    armplan.save_json(on_cpu.bench(sample, runs=20, sweep=True), FOLDER / "benchmark.json")
    armplan.save_json(on_cpu.bench_backends(sample, runs=20), FOLDER / "backends.json")
    armplan.save_json(on_cpu.profile(sample, runs=20), FOLDER / "profile.json")


def write_deployed_folder():
    """What two deployments of the model `net` leave on a board. Short files stand in for the bundles."""
    with closing(LocalTransport()) as board:
        for weights in b"old", b"new":
            files = {"weights.bin": weights, "runner": b"#!/bin/sh\n", "armplan_runtime/model.py": b"\n"}
            installation = Installation(board, "net", files)
            with installation.staged(SILENT):
                installation.switch_in()
        (FOLDER / "deployed_status.json").write_text(as_json(status(board, HOME, None)) + "\n")
        shutil.copytree(Path(board.chore("run pwd", "pwd").strip(), HOME), "armplan", symlinks=True)
    archive("deployed", "armplan")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        write_deployed_folder()
        sample = write_models()
        write_bundles(sample)
        write_measurements(sample)
