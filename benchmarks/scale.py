#!/usr/bin/env python3
"""Measures how the CPU time and peak memory of `sdk compile` grow with a model's layers and with its weights."""

import argparse
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from armplan_compiler.bundle.toolchain import cache_folder

SIDE, CHANNELS = 16, 8
LAYERS, MEGABYTES = (500, 5000), (10, 100)
HEAVY_LAYERS = 10

# A child inherits the peak memory of its parent, so a small process stands between this one and the command.
MEASURE = """
import resource, subprocess, sys
done = subprocess.run(sys.argv[1:], capture_output=True, text=True)
if done.returncode:
    sys.exit(done.stderr)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)
"""


class Network:
    """An NCHW ONNX model under construction. Its input is `image`."""

    def __init__(self, channels: int = CHANNELS) -> None:
        self.channels = channels
        self.nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []
        self._random = np.random.default_rng(0)

    def add(self, kind: str, *inputs: str | np.ndarray, **attributes: object) -> str:
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        self.nodes.append(helper.make_node(kind, names, [output := f"layer{len(self.nodes)}"], **attributes))
        return output

    def conv(self, x: str, size: int = 3, quantized: bool = False) -> str:
        shape, spread = (self.channels, self.channels, size, size), 1 / math.sqrt(self.channels * size * size)
        weights: str | np.ndarray = self._random.standard_normal(shape, np.float32) * spread
        if quantized:
            integers = self._random.integers(-127, 128, shape, np.int8)
            weights = self.add("DequantizeLinear", integers, np.array(spread / 73, np.float32))
        return self.add("Conv", x, weights, pads=[size // 2] * 4)

    def rounded(self, x: str) -> str:
        scale, zero = np.array(self._random.uniform(0.03, 0.04), np.float32), np.array(0, np.int8)
        return self.add("DequantizeLinear", self.add("QuantizeLinear", x, scale, zero), scale, zero)

    def save(self, output: str, path: Path) -> None:
        image = helper.make_tensor_value_info("image", TensorProto.FLOAT, (1, self.channels, SIDE, SIDE))
        result = helper.make_tensor_value_info(output, TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, "scale", [image], [result], self._constants)
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)

    def _constant(self, value: np.ndarray) -> str:
        self._constants.append(numpy_helper.from_array(value, f"constant{len(self._constants)}"))
        return self._constants[-1].name


def chain(net: Network, layers: int) -> str:
    x = "image"
    for _ in range(layers):
        x = net.add("Relu", net.conv(x))
    return x


def int8(net: Network, layers: int) -> str:
    x = net.rounded("image")
    for _ in range(layers):
        x = net.rounded(net.add("Relu", net.conv(x, quantized=True)))
    return x


def residual(net: Network, layers: int) -> str:
    x = "image"
    for _ in range(layers // 4):
        x = net.add("Tanh", net.add("Add", x, net.conv(net.add("Relu", net.conv(x)), 1)))
    return x


def transposes(net: Network, layers: int) -> str:
    """Two convolutions, whose transposes cancel only across all the layers between them."""
    x = first = net.conv("image")
    for _ in range(layers // 2 - 1):
        x = net.add("Add", net.add("Tanh", x), first)
    return net.conv(x)


def fan(net: Network, layers: int) -> str:
    return net.add("Concat", *(net.conv("image") for _ in range(layers)), axis=1)


def skips(net: Network, layers: int) -> str:
    """As a U-Net: a third of all the tensors are alive at once."""
    kept = ["image"]
    for _ in range(layers // 3):
        kept.append(net.conv(kept[-1]))
    x = kept.pop()
    for skip in reversed(kept):
        x = net.conv(net.add("Add", x, skip), 1)
    return x


Shape = Callable[[Network, int], str]
SHAPES: dict[str, Shape] = {shape.__name__: shape for shape in (chain, int8, residual, transposes, fan, skips)}
WEIGHT_BYTES = {"chain": 4, "int8": 1}


def write_model(shape: Shape, layers: int, channels: int, path: Path) -> None:
    net = Network(channels)
    net.save(shape(net, layers), path)


def measure(shape: Shape, layers: int, channels: int, board: str) -> tuple[float, float]:
    """CPU seconds of the command and its children, and the peak resident bytes of the largest of them."""
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch, "model.onnx")
        write_model(shape, layers, channels, model)
        command = [sys.executable, "-m", "armplan", "compile", model, "--board", board, "-o", Path(scratch, "bundle")]
        seconds, peak = subprocess.check_output([sys.executable, "-c", MEASURE, *command]).split()
    return float(seconds), float(peak)


def compare(label: str, shape: Shape, sizes: list[tuple[int, int]], board: str) -> None:
    (seconds, peak), (more_seconds, higher_peak) = (measure(shape, *size, board) for size in sizes)
    times = f"{seconds:.1f} | {more_seconds:.1f} ({more_seconds / seconds:.1f}x)"
    print(f"| {label} | {times} | {peak / 1e6:.0f} | {higher_peak / 1e6:.0f} ({higher_peak / peak:.1f}x) |", flush=True)


def compare_all(names: list[str], board: str) -> None:
    print("| Model | Seconds, small | Seconds, large | Peak MB, small | Peak MB, large |")
    for name in names:
        measure(SHAPES[name], 8, CHANNELS, board)  # compiles the kernels and the C library
        sizes = [(layers, CHANNELS) for layers in LAYERS]
        compare(f"`{name}`, {LAYERS[0]:,} and {LAYERS[1]:,} layers", SHAPES[name], sizes, board)
    for name in (name for name in names if name in WEIGHT_BYTES):
        bytes_per_pair = HEAVY_LAYERS * 9 * WEIGHT_BYTES[name]
        sizes = [(HEAVY_LAYERS, round(math.sqrt(size * 1e6 / bytes_per_pair))) for size in MEGABYTES]
        compare(f"`{name}`, {MEGABYTES[0]} and {MEGABYTES[1]} MB", SHAPES[name], sizes, board)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--board", default="rpi4")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as empty_cache:  # so that no plan was compiled before
        os.environ.setdefault("ZIG_GLOBAL_CACHE_DIR", str(cache_folder().with_name("zig")))
        os.environ["XDG_CACHE_HOME"] = empty_cache
        compare_all(args.shapes, args.board)


if __name__ == "__main__":
    main()
