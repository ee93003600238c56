#!/usr/bin/env python3
"""Meters one cached layer of each C kernel, for the `Cycles` constants of the cost model.

For each core it prints the modelled cycles per element, and the planner's figure over that.
"""

import argparse
from collections.abc import Iterator

import layers
import meter
import numpy as np

from armplan_boards import load_board
from armplan_compiler.backends.cpu import CpuBackend
from armplan_compiler.codegen.generate import generate_plan
from armplan_compiler.ir import builder, ops
from armplan_compiler.ir.graph import Graph, Input, Node, Quantization, apply, placeholder, topological_order
from armplan_compiler.ir.ops.rounding import Rescale
from armplan_compiler.schedule.planner import make_schedule

IMAGE, SMALL = (1, 12, 16, 64), (1, 2, 8, 16)
VECTOR_FUNCTIONS = "neg", "hard_swish", "exp", "sigmoid", "silu", "tanh", "erf", "gelu", "gelu_tanh"


def cases() -> Iterator[Node]:
    x, y, small = placeholder("x", IMAGE), placeholder("y", IMAGE), placeholder("small", SMALL)
    a, b = placeholder("a", IMAGE, np.int8), placeholder("b", IMAGE, np.int8)
    whole, flags = placeholder("whole", IMAGE, np.int32), placeholder("flags", IMAGE, np.bool_)
    narrow, steps, rescale = placeholder("narrow", (1, 24, 24, 24)), Quantization(0.1, 3), Rescale.by(0.01, 3)
    yield from (builder.unary(name, x) for name in VECTOR_FUNCTIONS)
    yield from (builder.unary(name, small) for name in ("sqrt", "floor", "log"))
    yield from (apply(ops.Binary(name), x, y) for name in ("add", "prelu", "div", "less"))
    yield from (apply(ops.Binary(name), whole, whole) for name in ("add", "div"))
    yield from (apply(ops.Clip(0, 6), x), apply(ops.Where(), flags, x, y), apply(ops.Binary("and"), flags, flags))
    yield from (builder.cast(whole, np.float32), builder.cast(whole, np.int64), builder.cast(small, np.int16))
    yield apply(ops.Clip(0, 6), builder.add(y, x))
    yield builder.add(placeholder("wider", (1, 24, 24, 28)), apply(ops.Pad(((0, 0),) * 3 + ((0, 4),)), narrow))
    yield builder.mul(narrow, placeholder("factors", (24,)))
    yield from (apply(ops.Quantize(steps, np.dtype(np.int8)), x), apply(ops.Dequantize(steps), a))
    yield from (apply(ops.Lookup(table.astype(np.int8)), a) for table in (np.arange(256) ** 2, np.arange(256) ^ 128))
    yield from (apply(ops.IntAdd((1, 2), (9000, 8000), 14, 3), a, b), apply(ops.IntMul((1, 2), rescale), a, b))
    yield apply(ops.IntPRelu((1, 2), 3, 100, rescale), a, b)
    yield from (builder.transpose(image, order) for image in (x, a) for order in ((0, 3, 1, 2), (0, 2, 1, 3)))
    yield from (builder.transpose(placeholder(f"planes {k}", (1, 3, 64, 64), k), (0, 2, 3, 1)) for k in ("f4", "i1"))
    yield builder.transpose(placeholder("halves", (196, 2, 58), np.int8), (0, 2, 1))
    yield apply(ops.Pad(((0, 0),) * 3 + ((0, 4),)), narrow)
    yield from (apply(ops.MaxPool(ops.Window((n, n), (2, 2))), image) for n in (2, 3) for image in (x, narrow, a))
    yield from (
        apply(ops.AveragePool(ops.Window((12, 16))), x),
        apply(ops.IntAveragePool(ops.Window((12, 16)), 0, rescale), a),
    )
    yield from (apply(ops.Softmax(axis), x) for axis in (1, 3))
    yield from (apply(ops.Reduce("sum", (axis,)), x) for axis in (1, 3))
    yield from (apply(ops.ArgMax(axis), x) for axis in (1, 3))
    yield from (apply(op(np.arange(24) // 2, np.arange(32) // 2), x) for op in (ops.ResizeNearest, ops.ResizeLinear))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cores", nargs="+", choices=meter.CORES, default=list(meter.CORES))
    outputs = {f"y{index}": node for index, node in enumerate(cases())}
    graph = Graph({x.name: x for x in topological_order(outputs.values()) if isinstance(x.op, Input)}, outputs)
    lines: dict[int, str] = {}
    for core in (meter.CORES[name] for name in parser.parse_args().cores):
        schedule = make_schedule(graph, CpuBackend(load_board(core.board).core))
        plan, expected = generate_plan(schedule), [cycles for stage in schedule.stages for cycles in stage.cycles]
        usage = layers.usage_by_layer(core, layers.trace_plan(core, plan))
        for index, (layer, step) in enumerate(zip(plan.layers, schedule.program.steps, strict=True)):
            used, elements = usage[index], max(x.size for x in (step.node, *step.node.inputs))
            cycles = used.instructions * used.sampled_cycles / (used.sampled_instructions or np.nan)
            lines.setdefault(index, f"{layer.kernel:18}{'x'.join(map(str, layer.shape)):14}")
            lines[index] += f"{cycles / elements:8.2f} ({expected[index] / cycles:4.2f})"
    print("\n".join(lines.values()))


if __name__ == "__main__":
    main()
