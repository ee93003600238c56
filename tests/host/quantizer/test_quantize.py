import tracemalloc
from functools import reduce

import numpy as np
import pytest

from armplan_compiler.errors import UsageError
from armplan_compiler.importers import import_model
from armplan_compiler.importers.lowerings.movement import item_of
from armplan_compiler.ir import builder, ops, reference, serialize
from armplan_compiler.ir.graph import Quantization, apply, constant
from armplan_compiler.ir.loops import rolled_loop
from armplan_compiler.ir.preprocessing import Preprocessing
from armplan_compiler.ir.serialize.container import version_of
from armplan_compiler.quantizer import Recipe, quantize, range_search
from armplan_compiler.quantizer.bias_correction import StatisticsCollector, quantize_conv
from armplan_compiler.quantizer.ranges import Histogram, choose_range
from support.float_networks import SAME_3X3, Noise, conv, every_integer_operator, graph_of, max_pool, quantized, relu
from support.plans import run_plan

(UNSEEN,) = Noise().read([1000])
RAMP = np.linspace(0.5, 2, 8)


def kinds(graph):
    return [node.op.kind for node in graph.nodes]


def error_on_unseen(network, graph):
    expected, actual = (reference.run(one, UNSEEN)["y"] for one in (graph_of(network), graph))
    return np.sqrt(np.mean((actual - expected) ** 2)) / expected.std()


def between_convolutions(middle):
    return lambda x: conv(middle(conv(x, name="first")), name="last")


MIDDLES = {
    "relu6": lambda x: builder.clip(x, 0, 6),
    "hard swish": lambda x: builder.unary("hard_swish", x),
    "prelu": lambda x: builder.binary("prelu", x, RAMP / 2 - 0.5),
    "steep prelu": lambda x: builder.binary("prelu", x, RAMP - 0.8),
    "prelu after a sum": lambda x: builder.binary("prelu", builder.add(x, conv(x)), RAMP / 4),
    "leaky relu": lambda x: builder.binary("prelu", x, 0.1),
    "residual": lambda x: relu(builder.add(x, conv(relu(x)))),
    "difference": lambda x: builder.sub(x, conv(x)),
    "gate": lambda x: builder.mul(x, builder.unary("sigmoid", conv(builder.reduce("mean", x, (1, 2))))),
    "constant": lambda x: builder.add(x, constant(np.random.default_rng(0).normal(size=x.shape), "f")),
    "batch norm": lambda x: relu(builder.add(builder.mul(builder.add(x, conv(x)), RAMP), RAMP - 1)),
    "pools": lambda x: apply(ops.AveragePool(SAME_3X3), max_pool(x)),
    "concat": lambda x: builder.concat([x, relu(conv(x, gain=2))], 3),
    "shuffle": lambda x: builder.reshape(builder.transpose(builder.reshape(x, (64, 2, 4)), (0, 2, 1)), x.shape),
    "resize": lambda x: apply(ops.ResizeLinear(np.linspace(0, 7, 15), np.linspace(0, 7, 15)), x),
    "-inf pad": lambda x: max_pool(builder.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)], -np.inf)),
    "-1e9 pad": lambda x: max_pool(builder.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)], -1e9)),
    "all zeros": lambda x: builder.add(x, conv(relu(conv(x, bias=-100, name="dead")))),
    "zero weights": lambda x: conv(x, gain=[0, 1] * 4),
}


@pytest.mark.parametrize("middle", MIDDLES)
def test_all_between_convolutions_runs_in_integers(middle):
    network = between_convolutions(MIDDLES[middle])
    graph, report = quantized(network)
    assert kinds(graph).count("Quantize") == kinds(graph).count("Dequantize") == 1
    assert report.float_operators == () and report.integer_macs_share == 1
    assert 0 < error_on_unseen(network, graph) < 0.04


@pytest.mark.parametrize("middle", ["residual", "pools", "concat", "shuffle", "resize"])
def test_movement_and_relu_after_a_sum_need_no_rescaling(middle):
    graph, _ = quantized(between_convolutions(MIDDLES[middle]))
    assert kinds(graph).count("Lookup") == (middle == "residual")  # the ReLU on a tensor that has two readers


@pytest.mark.parametrize(("middle", "separate"), [("prelu", 0), ("steep prelu", 1), ("prelu after a sum", 1)])
def test_a_prelu_joins_its_convolution_where_it_can(middle, separate, tmp_path):
    serialize.write_model(quantized(between_convolutions(MIDDLES[middle]))[0], tmp_path / "model")
    graph = import_model([tmp_path / "model"])
    assert version_of((tmp_path / "model").read_bytes()) == 2
    assert kinds(graph).count("IntPRelu") == separate and "Lookup" not in kinds(graph)
    np.testing.assert_array_equal(run_plan(graph, "cortex-a9", UNSEEN)["y"], reference.run(graph, UNSEEN)["y"])


def test_what_has_no_integer_kernel_is_reported():
    network = between_convolutions(lambda x: apply(ops.Normalize(1e-5), x))
    graph, report = quantized(network)
    assert report.float_operators == ("Normalize",) and error_on_unseen(network, graph) < 0.04


@pytest.mark.parametrize("core", ["portable", "cortex-a9"])
def test_the_plan_agrees_with_the_reference(core):
    graph, _ = quantized(every_integer_operator)
    np.testing.assert_allclose(run_plan(graph, core, UNSEEN)["y"], reference.run(graph, UNSEEN)["y"], rtol=1e-5)


def test_huge_weights_on_a_dead_channel_do_no_harm():
    def network(x):
        return conv(relu(conv(x, name="first", bias=[-100] + [0] * 7)), input_gain=np.array([1e4] + [1] * 7))

    assert error_on_unseen(network, quantized(network)[0]) < 0.03


def test_equalization_saves_quiet_channels():
    def network(x):
        loudness = np.array([50.0] + [1] * 7)
        return conv(relu(conv(x, name="first", gain=loudness, bias=0)), groups=8, gain=1 / loudness)

    assert error_on_unseen(network, quantized(network)[0]) < 0.06


def statistics(conv, inputs):
    collector = StatisticsCollector(conv, len(inputs))
    for x in inputs:
        collector.add(x)
    return collector.result()


def test_a_shrunken_input_is_made_up_for_without_silencing_a_sparse_relu():
    rng = np.random.default_rng(0)
    inputs = rng.exponential(size=(20, 1, 8, 8, 16)).astype("f")
    exact = ops.Conv(-rng.uniform(0.5, 1, (4, 1, 1, 16)).astype("f"), np.full(4, 9, "f"), ops.Window(), 1, low=0)
    result, batch = quantize_conv(exact, 0.9 * inputs, len(inputs), statistics(exact, inputs)), inputs[:, 0]
    assert result.in_network.evaluate(0.9 * batch).mean() == pytest.approx(exact.evaluate(batch).mean(), rel=0.01)
    assert result.alone.evaluate(batch).mean() == pytest.approx(exact.evaluate(batch).mean(), rel=0.01)


def test_rounding_beats_the_nearest_level_and_keeps_the_mean():
    rng = np.random.default_rng(0)
    inputs = (rng.normal(size=(20, 1, 8, 8, 2)) @ rng.normal(size=(2, 16)) + 3).astype("f")
    exact = ops.Conv(rng.normal(size=(4, 1, 1, 16)).astype("f"), np.zeros(4, "f"), ops.Window(), 1)
    fitted = quantize_conv(exact, inputs, len(inputs), statistics(exact, inputs)).in_network
    steps = fitted.weight_scales[:, None, None, None]
    nearest = ops.Conv(np.rint(exact.weights / steps) * steps, exact.bias, ops.Window(), 1)
    ours, theirs = (op.evaluate(inputs[:, 0]) - exact.evaluate(inputs[:, 0]) for op in (fitted, nearest))
    assert np.abs(ours.mean((0, 1, 2))).max() < 1e-4
    assert ours.var((0, 1, 2)).sum() < theirs.var((0, 1, 2)).sum() / 2


@pytest.mark.parametrize(
    ("recipe", "least", "most"),
    [({"ranges": "minmax"}, 3.999, 4.001), ({"ranges": "percentile", "percentile": 90}, 0.89, 0.91), ({}, 1, 2)],
)
def test_range_methods_on_an_outlier(recipe, least, most):
    histogram = Histogram()
    histogram.add(np.append(np.linspace(0, 1, 2_000_000), [4, -np.inf, np.nan]).astype("f"))
    low, high = choose_range(histogram, Recipe(**recipe))
    assert 0 <= low < 0.11 and least < high < most


class RareSpikes(Noise):
    """One sample in six has a single pixel that is far brighter than the rest."""

    def read(self, indices):
        for index, sample in zip(indices, super().read(indices), strict=True):
            sample["x"][0, 4, 4] += 12 * (index % 6 == 0)
            yield sample


def test_ranges_keep_rare_values_that_the_outputs_depend_on(monkeypatch):
    def network(x):
        features = conv(x, name="first", bias=0)
        spikes = relu(conv(features, 2, "spikes", bias=-3))
        return conv(max_pool(spikes), 2, "last")

    def error():
        samples = RareSpikes(30, (1, 96, 96, 3))
        return quantize(graph_of(network, samples.shape), samples, Recipe()).report.outputs[0].error

    searched = error()
    monkeypatch.setattr(range_search, "WIDENINGS", (0,))
    assert searched < error() / 2


def boxes_and_scores(x):
    features = relu(conv(x))
    return builder.concat(
        [conv(features, 4, "boxes", gain=300), builder.unary("sigmoid", conv(features, 1, "scores"))], 3
    )


@pytest.mark.parametrize("output_type", ["float", "uint8"])
def test_scores_survive_beside_boxes(output_type):
    notices = []
    graph, _ = quantized(boxes_and_scores, notify=notices.append, output_type=output_type)
    expected, actual = (reference.run(one, UNSEEN)["y"] for one in (graph_of(boxes_and_scores), graph))
    assert np.abs(actual - expected)[..., 4].max() < 0.01
    assert any("stays float" in notice for notice in notices) == (output_type == "uint8")


@pytest.mark.parametrize(("dtype", "offset"), [("uint8", 0), ("int8", -128)])
@pytest.mark.parametrize("mean", [(127.5,), (120, 127.5, 135)])
def test_a_byte_interface_takes_pixels(dtype, offset, mean):
    network, images = between_convolutions(relu), Preprocessing(mean=mean, scale=(1 / 127.5,))
    graph, report = quantized(network, preprocessing=images, input_type=dtype, output_type=dtype)
    pixels = np.random.default_rng(0).integers(10, 245, UNSEEN["x"].shape)
    stored, steps = reference.run(graph, {"x": (pixels + offset).astype(dtype)})["y"], graph.quantization["y"]
    expected = reference.run(graph_of(network), {"x": (pixels - mean) / 127.5})["y"]
    assert stored.dtype == dtype and graph.quantization["x"] == Quantization(1, offset)
    assert ((stored.astype(int) - steps.zero_point) * steps.scale - expected).std() < 0.03 * expected.std()
    assert report.outputs[0].error < 0.03
    assert len(mean) > 1 or all(node.dtype.kind != "f" for node in graph.nodes)


def fragile(x):
    """One layer's result is a small signal on a large offset, which the next layer removes."""
    signal = conv(relu(conv(x, name="first")), name="offset", bias=100)
    return conv(relu(conv(builder.unary("sin", signal), name="third")), name="last")


def test_the_report_and_keep_float():
    _, report = quantized(fragile)
    assert report.layers[0].name == "offset" and report.layers[0].own > 0.1 and report.outputs[0].error > 0.1
    last = next(layer for layer in report.layers if layer.name == "last")
    assert last.own < 0.03 < 0.1 < last.accumulated
    _, report = quantized(fragile, keep_float=["off*"])
    assert report.kept_float == ("offset",) and report.outputs[0].error < 0.03 and report.integer_macs_share < 1


def test_a_layer_is_not_blamed_for_correcting_an_earlier_one():
    """Noise before a square shifts the last layer's input. Its correction for that would be wrong for exact inputs."""

    def network(x):
        signal = builder.unary("sin", conv(x, name="offset", bias=100 * np.pi))
        return conv(builder.mul(signal, signal), name="last")

    last = next(layer for layer in quantized(network)[1].layers if layer.name == "last")
    assert last.own < 0.02 < 0.2 < last.accumulated


def test_auto_float_keeps_only_the_culprit():
    _, report = quantized(fragile, auto_float=True, max_error=0.04)
    assert report.kept_float == ("offset",) and report.outputs[0].error <= 0.04
    assert quantized(fragile, auto_float=True, max_error=5)[1].kept_float == ()


def test_outputs_are_judged_on_samples_that_did_not_calibrate():
    samples = Noise(50)
    _, report = quantized(between_convolutions(relu), samples)
    *calibrating, judging, _ = samples.readings
    assert (report.calibration_samples, report.held_out_samples, len(judging)) == (40, 10, 10)
    assert not any(set(judging) & set(reading) for reading in calibrating)


def test_memory_does_not_grow_with_the_samples():
    def peak(count):
        tracemalloc.start()
        quantize(graph_of(conv, (1, 32, 32, 3)), Noise(count, (1, 32, 32, 3)), Recipe(ranges="minmax"))
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(800) < 1.1 * peak(200)


def test_a_loop_between_convolutions_stays_in_float():
    def recurrent(x):
        def iterate(step, carried):
            total = builder.add(builder.mul(carried[0], 0.5), item_of(builder.reshape(x, (8, 64)), 0, step))
            return [total], [builder.unary("tanh", total)]

        _, (rows,) = rolled_loop(8, [constant(np.zeros(64), "f")], iterate)
        return builder.reshape(rows, x.shape)

    network = between_convolutions(recurrent)
    graph, _ = quantized(network, Noise(10))
    assert "Loop" in kinds(graph) and error_on_unseen(network, graph) < 0.04


def test_refusals():
    with pytest.raises(UsageError, match="names no layer; the nearest is 'offset'"):
        quantized(fragile, keep_float=["ofset"])
    with pytest.raises(UsageError, match="already quantized"):
        quantize(quantized(conv)[0], Noise(), Recipe())
    with pytest.raises(UsageError, match="no convolution"):
        quantized(relu)


@pytest.mark.parametrize(("low", "high"), [(-0.25, 6), (-np.inf, 0.25)])
def test_equalization_leaves_a_lopsided_clip_alone(low, high):
    def network(x):
        loudness = np.array([8.0] + [1] * 7)
        return conv(builder.clip(conv(x, name="first", gain=loudness), low, high), groups=8, gain=1 / loudness)

    assert error_on_unseen(network, quantized(network)[0]) < 0.06


def test_a_thousand_activations_after_the_last_layer():
    def network(x):
        return reduce(lambda y, name: builder.unary(name, y), ["tanh", "neg"] * 500, conv(x))

    assert quantized(network, Noise(2))[1].integer_macs_share == 1


def test_an_output_that_is_shuffled_again_and_again():
    def network(x):
        y = conv(x)
        for index in range(40):
            axis = 1 + index % 3
            y = builder.concat([builder.narrow(y, axis, 3, 8), builder.narrow(y, axis, 0, 3)], axis)
        return y

    assert quantized(network, Noise(2), output_type="int8")[0].outputs["y"].dtype == np.int8
