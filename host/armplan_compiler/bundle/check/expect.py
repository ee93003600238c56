"""Makes the expected outputs for a set of inputs, and holds the optimizer to them before any board is asked."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from threadpoolctl import threadpool_limits

from ...errors import CheckError
from ...ir import ops, reference
from ...ir.graph import FLOAT16, FLOAT32, Array, Constant, DType, Graph, Input, Node
from ...ir.output_error import ONE_GROUP, GroupFinder, near_tie_slack
from ...ir.preprocessing import ImageLayout
from ...ir.rewrite import Pass
from ...progress import Notify, silent
from .judge import ADVICE, PASS_ADVICE, Check, Expected, Reference, compare, describe, failures
from .layers import cut_at_quantize, require_same_layers
from .rounding_noise import with_all_noise, with_float_noise
from .tolerance import LIMITS, Expectation, Rule

Arrays = Mapping[str, Array]

PASS_LIMITS = LIMITS | {Rule.QUANTIZED: 0.01}
"""Between two graphs on the host. Rounding noise raises them where it must."""

BOARD_NOISE_RUNS, MOST_NOISE_RUNS = 2, 12

REPORTED_ERROR_MARGIN = 3
"""One sample may cost this many times the error that the quantizer measured over many."""

NEAR_TIE = 0.03
"""Quantizing may reorder scores that are within this share of the largest."""

WEAK_LIMIT = 0.5


@dataclass(frozen=True)
class Stages:
    """One model at several stages of the compiler."""

    optimized: Graph
    imported: Graph | None = None
    passes: Pass | None = None
    """What made the optimized graph from the imported one."""

    original: Graph | None = None
    """The float model, if armplan quantized it."""

    reported_errors: Mapping[str, float] = field(default_factory=dict)
    """What the quantizer measured against the original, by output."""


def prepare_check(
    stages: Stages, inputs: Arrays, on_noise: bool = False, half_limit: float | None = None, notify: Notify = silent
) -> Check:
    """Raises CheckError if the stages disagree. `half_limit` is given for a plan that runs in half precision."""
    with threadpool_limits(1):  # BLAS rounds differently for each count, which would change the bundle's bytes
        results = reference.run(stages.optimized, inputs)
        expected = {Reference.OPTIMIZED: _expect(stages.optimized, results, LIMITS)}
        if stages.imported:
            if stages.passes:
                _require_same_pieces(stages.imported, stages.passes, inputs)
            expected[Reference.IMPORTED] = _expect_as_before(stages.imported, inputs, results)
            # The quantizer's ranges and errors say nothing about noise.
            if stages.original and not on_noise:
                expected[Reference.FLOAT] = _expect_as_float(stages, stages.original, stages.imported, inputs, results)
        expected = _for_board(expected, stages.optimized, inputs, half_limit)
    # A quantized graph's limit against the imported one may be wide, since its layers were compared one by one.
    decisive = Reference.IMPORTED if stages.imported and not _is_quantized(stages.imported) else Reference.OPTIMIZED
    for name, one in expected[decisive].items():
        if (limit := one.limits.max()) >= max(WEAK_LIMIT, 2 * (half_limit or 0)):
            notify(f"the check shows little of {name!r}: on this input, rounding alone raises its limit to {limit:.2g}")
    return Check(inputs, expected, on_noise)


def require_same_results(before: Graph, after: Graph, passes: Pass, inputs: Arrays) -> None:
    """Raises CheckError if the passes that led from one graph to the other changed more than rounding explains."""
    with threadpool_limits(1):
        _require_same_pieces(before, passes, inputs)
        _expect_as_before(before, inputs, reference.run(after, inputs))


def _is_quantized(graph: Graph) -> bool:
    return any(isinstance(node.op, ops.Quantize) for node in graph.nodes)


def _require_same_pieces(graph: Graph, passes: Pass, inputs: Arrays) -> None:
    if _is_quantized(graph):
        pieces = cut_at_quantize(graph, inputs)
        require_same_layers(pieces, passes)
        _expect_as_before(pieces.tail, pieces.inputs, reference.run(passes(pieces.tail), pieces.inputs))


def _expect_as_before(before: Graph, inputs: Arrays, results: Arrays) -> Expected:
    plain = reference.run(before, inputs)
    expected = _cover_rounding(_expect(before, plain, PASS_LIMITS), before, inputs, plain, results)
    if wrong := failures(compare(results, expected)):
        raise CheckError(
            f"on the host, the optimized graph differs from the model as imported: {describe(wrong)}. "
            f"Nothing was written or deployed.\n{PASS_ADVICE}"
        )
    return expected


def _expect_as_float(stages: Stages, original: Graph, qdq: Graph, inputs: Arrays, results: Arrays) -> Expected:
    expected, real = {}, _real_inputs(inputs, original, qdq)
    slack = near_tie_slack(original, real, NEAR_TIE)
    for name, values in reference.run(original, real).items():
        rule = Rule.QUANTIZED if values.dtype.kind == "f" else Rule.LABELS
        if (dtype := qdq.outputs[name].dtype) != values.dtype:
            values = ops.Quantize(qdq.quantization[name], dtype).evaluate(values.astype(FLOAT32))
        elif name in slack:
            # Where a near tie fell the other way, the board must follow the quantized model.
            values = np.where(np.abs(results[name].astype(float) - values) <= slack[name], results[name], values)
        limit = max(LIMITS[rule], REPORTED_ERROR_MARGIN * stages.reported_errors[name])
        expected[name] = Expectation.grouped(values, rule, limit, _groups(qdq, {name: values})[name])
    covered = _cover_rounding(expected, qdq, inputs, results, results)
    if wrong := failures(compare(results, covered)):
        raise CheckError(
            f"on the host, the quantized model differs from its float original: {describe(wrong)}. "
            f"Nothing was written or deployed.\n{ADVICE[Reference.FLOAT]}"
        )
    return covered


def _real_inputs(inputs: Arrays, original: Graph, quantized: Graph) -> Arrays:
    """What the float model takes, where the quantized one takes bytes."""
    real, images = dict(inputs), quantized.preprocessing
    for name, node in original.inputs.items():
        if node.dtype != quantized.inputs[name].dtype:
            real[name] = ops.Dequantize(quantized.quantization[name]).evaluate(inputs[name])
            if images and images.built_in and (layout := ImageLayout.of(node.shape)):
                mean, scale = images.per_channel(layout)
                real[name] = (real[name] - mean) * scale
    return real


def _cover_rounding(expected: Expected, graph: Graph, inputs: Arrays, plain: Arrays, results: Arrays) -> Expected:
    """Tries other roundings of the graph only until the results hold, so the limits stay as low as they can."""
    for seed in range(MOST_NOISE_RUNS):
        wrong = {one.output for one in failures(compare(results, expected))}
        if not wrong:
            break
        noisy = reference.run(with_all_noise(graph, seed), inputs)
        expected = {
            name: one.allowing_noise(plain[name], noisy[name]) if name in wrong and one.rule is not Rule.EXACT else one
            for name, one in expected.items()
        }
    return expected


def _for_board(
    expected: Mapping[Reference, Expected], optimized: Graph, inputs: Arrays, half_limit: float | None
) -> dict[Reference, Expected]:
    """Adds the room that a board's own float arithmetic needs. Integer outputs need none."""
    plain = expected[Reference.OPTIMIZED]
    inexact = {name: optimized.outputs[name] for name, one in plain.items() if one.rule is not Rule.EXACT}
    seeds = range(BOARD_NOISE_RUNS if inexact else 0)
    runs = [reference.run(with_float_noise(replace(optimized, outputs=inexact), seed), inputs) for seed in seeds]

    def loosened(name: str, host: Expectation) -> Expectation:
        if half_limit is not None and host.rule in (Rule.FLOAT32, Rule.FLOAT16):
            board = host.in_half_precision(half_limit)
        else:
            board = replace(host, limits=np.full_like(host.limits, LIMITS[host.rule]))
        for noisy in runs:
            board = board.allowing_noise(plain[name].values, noisy[name])
        return board if host is plain[name] else replace(board, limits=board.limits + host.limits)

    return {
        source: {name: loosened(name, one) if name in inexact else one for name, one in outputs.items()}
        for source, outputs in expected.items()
    }


def _expect(graph: Graph, outputs: Arrays, limits: Mapping[Rule, float]) -> Expected:
    rules = _rules(graph)
    groups = _groups(graph, {name: outputs[name] for name, rule in rules.items() if rule is not Rule.EXACT})
    return {
        name: Expectation.grouped(outputs[name], rule, limits[rule], groups.get(name, ONE_GROUP))
        for name, rule in rules.items()
    }


def _groups(graph: Graph, outputs: Arrays) -> dict[str, Array]:
    if graph.lengths:
        return dict.fromkeys(outputs, ONE_GROUP)
    finder = GroupFinder(graph.outputs[name] for name in outputs)
    for name, values in outputs.items():
        real = ops.Dequantize(graph.quantization[name]).evaluate(values) if name in graph.quantization else values
        finder.add(graph.outputs[name], real)
    return {name: finder.groups(graph.outputs[name]) for name in outputs}


def _rules(graph: Graph) -> dict[str, Rule]:
    inexact_dtypes: dict[Node, set[DType]] = {}  # of the node and all before it, from the first float arithmetic on
    for node in graph.nodes:
        before = {dtype for source in node.inputs for dtype in inexact_dtypes[source]}
        inexact_dtypes[node] = before | {node.dtype} if before or _computes_in_float(node) else before
    return {name: _rule(node.dtype, inexact_dtypes[node]) for name, node in graph.outputs.items()}


def _rule(output: DType, inexact: set[DType]) -> Rule:
    if not inexact:
        return Rule.EXACT
    if output.kind == "b" or (output.kind != "f" and output.itemsize > 1):
        return Rule.LABELS
    if any(dtype.kind in "iu" and dtype.itemsize == 1 for dtype in inexact):
        return Rule.QUANTIZED
    return Rule.FLOAT16 if FLOAT16 in inexact else Rule.FLOAT32


def _computes_in_float(node: Node) -> bool:
    if isinstance(node.op, Input | Constant | ops.Quantize | ops.Dequantize) or node.op.moves_data:
        return False
    return node.dtype.kind == "f"
