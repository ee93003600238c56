"""Makes the expected outputs for a sequence of inputs, and holds the optimizer to them before any board is asked."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from threadpoolctl import threadpool_limits

from ...errors import CheckError
from ...ir import ops, reference
from ...ir.graph import FLOAT32, Array, Graph
from ...ir.lengths import after_measured
from ...ir.preprocessing import ImageLayout
from ...ir.range_groups import ONE_GROUP, GroupFinder
from ...ir.rewrite import Pass
from ...ir.runs import Run, run_steps
from ...ir.selections import near_tie_slack
from ...progress import Notify, silent
from .judge import ADVICE, PASS_ADVICE, Check, Expected, Output, Reference, by_step, compare, describe, failures
from .layers import cut_at_quantize, require_same_layers
from .near_ties import find_near_ties
from .rounding_noise import with_all_noise, with_float_noise
from .rules import after_measured_lengths, row_axis, rules_of
from .tolerance import LIMITS, Expectation, Rule
from .wide_range import without_overflow

Arrays = Mapping[str, Array]
Steps = Sequence[Arrays]
Results = Mapping[Output, Array]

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
    stages: Stages,
    inputs: Arrays | Steps,
    on_noise: bool = False,
    half_limit: float | None = None,
    notify: Notify = silent,
) -> Check:
    """Raises CheckError if the stages disagree. `half_limit` is given for a plan that runs in half precision."""
    steps = [inputs] if isinstance(inputs, Mapping) else inputs
    with threadpool_limits(1):  # BLAS rounds differently for each count, which would change the bundle's bytes
        runs = list(run_steps(stages.optimized, steps))
        results, expected = _outputs(runs), {Reference.OPTIMIZED: _expect(runs, LIMITS)}
        if stages.imported:
            expected[Reference.IMPORTED] = _expect_as_before(stages.imported, steps, results, stages.passes, notify)
            # The quantizer's ranges and errors say nothing about noise, nor about which rows a selection keeps.
            if stages.original and not on_noise and not after_measured_lengths(stages.original):
                expected[Reference.FLOAT] = _expect_as_float(stages, stages.original, stages.imported, steps, results)
        expected = _for_board(expected, runs, steps, half_limit)
    # A quantized graph's limit against the imported one may be wide, since its layers were compared one by one.
    decisive = Reference.IMPORTED if stages.imported and not _is_quantized(stages.imported) else Reference.OPTIMIZED
    _notify_if_weak(expected[decisive], max(WEAK_LIMIT, 2 * (half_limit or 0)), notify)

    def of_step(outputs: Expected, index: int) -> dict[str, Expectation]:
        return {key.name: one for key, one in outputs.items() if (key.step or 0) == index}

    first, *later = (
        Check(step, {source: of_step(outputs, index) for source, outputs in expected.items()}, on_noise)
        for index, step in enumerate(steps)
    )
    return replace(first, later_steps=tuple(later))


def require_same_results(before: Graph, after: Graph, passes: Pass, inputs: Arrays | Steps) -> None:
    """Raises CheckError if the passes that led from one graph to the other changed more than rounding explains."""
    steps = [inputs] if isinstance(inputs, Mapping) else inputs
    with threadpool_limits(1):
        _expect_as_before(before, steps, _run(after, steps), passes)


def _notify_if_weak(expected: Expected, weak_limit: float, notify: Notify) -> None:
    causes = {}
    for key, one in expected.items():
        if (limit := one.limits.max()) >= weak_limit:
            causes[key.name] = f"rounding alone raises its limit to {limit:.2g}"
        elif one.row_axis is not None and one.spare_rows > WEAK_LIMIT * (rows := one.values.shape[one.row_axis]):
            causes[key.name] = f"near ties may change {one.spare_rows} rows, and it has {rows}"
    for name, cause in causes.items():
        notify(f"the check shows little of {name!r}: on this input, {cause}")


def _outputs(runs: Iterable[Run]) -> Results:
    return by_step([run.outputs for run in runs])


def _run(graph: Graph, steps: Steps) -> Results:
    return by_step(list(reference.run_sequence(graph, steps)))


def _is_quantized(graph: Graph) -> bool:
    return any(isinstance(node.op, ops.Quantize) for node in graph.nodes)


def _require_same_pieces(runs: Sequence[Run], passes: Pass) -> None:
    """For the first and the last run that has no empty tensor, and up to any length that the data decides."""
    graph, after = runs[0].graph, after_measured(runs[0].graph)
    before = [node for node in graph.nodes if node not in after]
    outputs = {name: node for name, node in graph.outputs.items() if node not in after}
    full = [run for run in runs if all(run.fixed_nodes[node].size for node in before if node.size)]
    for run in full[:1] + full[1:][-1:]:
        fixed = run.fixed_nodes
        whole = replace(run.fixed_graph, outputs={name: fixed[node] for name, node in outputs.items()})
        pieces = cut_at_quantize(whole, run.sources, [fixed[x] for x in before if isinstance(x.op, ops.Quantize)])
        require_same_layers(pieces, passes)
        _expect_as_before(pieces.tail, [pieces.inputs], _run(passes(pieces.tail), [pieces.inputs]))


def _expect_as_before(
    before: Graph, steps: Steps, results: Results, passes: Pass | None = None, notify: Notify = silent
) -> Expected:
    runs = list(run_steps(before, steps))
    if passes and _is_quantized(before):
        _require_same_pieces(runs, passes)
    expected = _cover_rounding(_expect(runs, PASS_LIMITS), before, steps, _outputs(runs), results)
    if not (wrong := failures(compare(results, expected))):
        return expected
    unbounded = _expect(_past_overflows(runs, steps, results), PASS_LIMITS)
    unbounded = _cover_rounding(unbounded, before, steps, _outputs(runs), results)
    if failures(compare(results, unbounded)):
        raise CheckError(
            f"on the host, the optimized graph differs from the model as imported: "
            f"{describe(wrong, results, expected)}. Nothing was written or deployed.\n{PASS_ADVICE}"
        )
    for name in dict.fromkeys(one.output for one in wrong.values()):
        notify(
            f"on this input, the model as written overflows float32 on the way to {name!r}, or underflows it. "
            "The plan merges those operators and avoids that, so its results differ from your framework's there"
        )
    return unbounded


def _past_overflows(runs: Sequence[Run], steps: Steps, results: Results) -> list[Run]:
    """The runs, with each value as it is without an overflow on the way, where the results are nearer to that."""
    outputs = [dict(run.outputs) for run in runs]
    for key, wide in _run(without_overflow(runs[0].graph), steps).items():
        of_run, found = outputs[key.step or 0], results[key].astype(float)
        if (plain := of_run[key.name]).shape == wide.shape == found.shape:
            of_run[key.name] = np.where(_distance(found, wide) < _distance(found, plain), wide, plain)
        elif wide.shape == found.shape:
            of_run[key.name] = wide
    return [replace(run, outputs=one) for run, one in zip(runs, outputs, strict=True)]


def _distance(a: Array, b: Array) -> Array:
    with np.errstate(invalid="ignore"):
        apart = np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf)
    return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, apart)


def _expect_as_float(stages: Stages, original: Graph, qdq: Graph, steps: Steps, results: Results) -> Expected:
    by_run = []
    for index, run in enumerate(run_steps(original, [_real_inputs(step, original, qdq) for step in steps])):
        found = {key.name: values for key, values in results.items() if (key.step or 0) == index}
        slack, of_run = near_tie_slack(run.fixed_graph, run.sources, NEAR_TIE), {}
        quantized = replace(run, graph=qdq)
        for name, values in run.outputs.items():
            rule = Rule.QUANTIZED if values.dtype.kind == "f" else Rule.LABELS
            if (dtype := qdq.outputs[name].dtype) != values.dtype:
                values = ops.Quantize(qdq.quantization[name], dtype).evaluate(values.astype(FLOAT32))
            elif name in slack:
                # Where a near tie fell the other way, the board must follow the quantized model.
                values = np.where(np.abs(found[name].astype(float) - values) <= slack[name], found[name], values)
            limit = max(LIMITS[rule], REPORTED_ERROR_MARGIN * stages.reported_errors[name])
            of_run[name] = Expectation.grouped(values, rule, limit, _groups(quantized, {name: values})[name])
        by_run.append(of_run)
    covered = _cover_rounding(_on_common_scales(by_run), qdq, steps, results, results)
    if wrong := failures(compare(results, covered)):
        raise CheckError(
            f"on the host, the quantized model differs from its float original: {describe(wrong, results, covered)}. "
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


def _cover_rounding(expected: Expected, graph: Graph, steps: Steps, plain: Results, results: Results) -> Expected:
    """Tries other roundings of the graph only until the results hold, so the limits stay as low as they can."""
    for seed in range(MOST_NOISE_RUNS):
        wrong = {one.output for one in failures(compare(results, expected)).values() if one.rule is not Rule.EXACT}
        if not wrong:
            break
        noisy = _run(with_all_noise(graph, seed), steps)
        expected = {
            key: one.allowing_noise(plain[key], noisy[key]) if key.name in wrong else one
            for key, one in expected.items()
        }
    return expected


def _for_board(
    expected: Mapping[Reference, Expected], runs: Sequence[Run], steps: Steps, half_limit: float | None
) -> dict[Reference, Expected]:
    """Adds the room that a board's own float arithmetic needs. Integer outputs need none."""
    plain, optimized = expected[Reference.OPTIMIZED], runs[0].graph
    inexact = {key.name: optimized.outputs[key.name] for key, one in plain.items() if one.rule is not Rule.EXACT}
    graph = replace(optimized, outputs=inexact)
    noisy_runs = [_run(with_float_noise(graph, seed), steps) for seed in range(BOARD_NOISE_RUNS if inexact else 0)]

    def at_board_limit(host: Expectation) -> Expectation:
        if half_limit is not None and host.rule in (Rule.FLOAT32, Rule.FLOAT16):
            return host.in_half_precision(half_limit)
        return replace(host, limits=np.full_like(host.limits, LIMITS[host.rule]))

    ties = find_near_ties(graph, runs, steps, {key: at_board_limit(one) for key, one in plain.items()}, half_limit)

    def loosened(key: Output, host: Expectation) -> Expectation:
        board = replace(at_board_limit(host), spare_rows=0 if host.row_axis is None else ties.spare_rows[key.step])
        for noisy in (*noisy_runs, *ties.other_results):
            if key in noisy:
                board = board.allowing_noise(plain[key].values, noisy[key])
        if host is plain[key]:
            return board
        return replace(board, limits=board.limits + host.limits, spare_rows=board.spare_rows + host.spare_rows)

    return {
        source: {key: loosened(key, one) if key.name in inexact else one for key, one in outputs.items()}
        for source, outputs in expected.items()
    }


def _expect(runs: Sequence[Run], limits: Mapping[Rule, float]) -> Expected:
    rules = rules_of(runs[0].graph)

    def of_run(run: Run) -> Iterator[tuple[str, Expectation]]:
        groups = _groups(run, {name: run.outputs[name] for name, rule in rules.items() if rule is not Rule.EXACT})
        for name, rule in rules.items():
            parts, axis = (
                (run.outputs[name], rule, limits[rule], groups.get(name, ONE_GROUP)),
                row_axis(run.graph, name),
            )
            yield name, Expectation.grouped(*parts) if axis is None else Expectation.of_rows(*parts, axis)

    return _on_common_scales([dict(of_run(run)) for run in runs])


def _on_common_scales(steps: Sequence[Mapping[str, Expectation]]) -> Expected:
    """A step at which an output happens to be near zero is measured against that output's usual scale."""
    usual = {name: np.median([step[name].scales.min() for step in steps]) for name in steps[0]}
    return {key: replace(one, scales=np.maximum(one.scales, usual[key.name])) for key, one in by_step(steps).items()}


def _groups(run: Run, outputs: Arrays) -> dict[str, Array]:
    graph = run.fixed_graph
    finder = GroupFinder(graph.outputs[name] for name in outputs)
    for name, values in outputs.items():
        real = ops.Dequantize(graph.quantization[name]).evaluate(values) if name in graph.quantization else values
        finder.add(graph.outputs[name], real)
    return {name: finder.groups(graph.outputs[name]) for name in outputs}
