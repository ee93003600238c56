"""Work grows linearly with the layers, counted in lines run, and the weights are not copied needlessly."""

import sys
import tracemalloc
from itertools import accumulate

import numpy as np
import pytest

from armplan_boards import CORES
from armplan_compiler.backends.cpu import CpuBackend
from armplan_compiler.bundle.check import Stages, prepare_check
from armplan_compiler.codegen.weights import WeightsFile
from armplan_compiler.importers.lowerings.quantization import dequantize, dequantized_constant, quantize
from armplan_compiler.ir import builder, ops
from armplan_compiler.ir.graph import INT8, Graph, Quantization, apply, placeholder
from armplan_compiler.passes import simplify
from armplan_compiler.passes.merge_movements import merge_movements
from armplan_compiler.schedule.aliasing import assign_buffers
from armplan_compiler.schedule.arena import lay_out_arena
from armplan_compiler.schedule.costs import CostModel
from armplan_compiler.schedule.stages import form_stages
from support.convolutions import float_conv, window
from support.planning import make_opencl_plan

X = placeholder("x", (1, 2, 2, 4))


def activations(count):
    return list(accumulate(range(count), lambda x, _: builder.unary("tanh", x), initial=X))[1:]


def nested_concats(count):
    *_, whole = accumulate(activations(count), lambda whole, part: builder.concat([whole, part], 3))
    graph = Graph({"x": X}, {"y": whole})

    def lay_out():
        program = assign_buffers(CpuBackend(CORES["portable"]).select_kernels(graph))
        arena = lay_out_arena(program, form_stages(program, CostModel(CORES["portable"])))
        places = [(arena.address(step.output) - arena.address(program.outputs["y"])) for step in program.steps]
        assert places == list(range(0, 16 * count, 16))
        assert {step.output.strides.pixel for step in program.steps} == {16 * count}

    return lay_out


def one_tensor_repeated(count):
    graph = Graph({"x": X}, {"y": builder.concat(activations(1) * count, 3)})

    def assign():
        assert len(assign_buffers(CpuBackend(CORES["portable"]).select_kernels(graph)).steps) == count

    return assign


def stacked_and_unstacked(count):
    parts = activations(count)
    stack = builder.concat(parts, 0)
    graph = Graph({"x": X}, {str(index): builder.narrow(stack, 0, index, index + 1) for index in range(count)})

    def unstack():
        assert list(merge_movements(graph).outputs.values()) == parts

    return unstack


def many_outputs(count):
    graph = Graph({"x": X}, {str(index): node for index, node in enumerate(activations(count))})
    return lambda: prepare_check(Stages(graph), {"x": np.ones(X.shape)})


def alternating_sides(count):
    rng, x = np.random.default_rng(0), X
    for _ in range(count // 4):
        x = builder.unary("tanh", apply(ops.CumSum(1), builder.unary("tanh", float_conv(rng, x, 4, window()))))
    return lambda: make_opencl_plan(Graph({"x": X}, {"y": x}), CORES["portable"])


def lines_run(work):
    count = 0

    def trace(frame, event, argument):
        nonlocal count
        count += 1
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(before)
    return count


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "prepare", [nested_concats, one_tensor_repeated, stacked_and_unstacked, many_outputs, alternating_sides]
)
def test_four_times_the_layers_are_four_times_the_work(prepare):
    prepare(2)()  # what happens once in a process does not count
    assert lines_run(prepare(400)) < 4.4 * lines_run(prepare(100))


def test_a_large_int8_layer_is_held_once_in_float32_and_once_in_int16():
    stored, steps = np.random.default_rng(0).integers(-127, 128, (2048, 4096), np.int8), Quantization(0.1, 0)
    x = placeholder("x", (1, 4096), INT8)

    def lower():
        y = builder.dense(dequantize(x, steps), dequantized_constant(stored, 1e-4))
        graph = simplify(Graph({"x": x}, {"y": quantize(y, steps, INT8)}))
        (layer,) = (node.op for node in graph.nodes if isinstance(node.op, ops.IntConv))
        assert np.array_equal(layer.weights[:, 0, 0], stored)

    assert peak_bytes(lower) < 8 * stored.size


def test_the_weights_file_is_held_once():
    arrays = [np.full(100_000, index, np.float32) for index in range(20)]

    def write():
        file = WeightsFile()
        offsets = list(map(file.add, arrays))
        assert np.frombuffer(file.to_bytes(), np.float32)[np.array(offsets) // 4].tolist() == list(range(20))

    assert peak_bytes(write) < 1.2 * sum(array.nbytes for array in arrays)
