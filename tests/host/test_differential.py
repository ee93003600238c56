"""Random ONNX models give ONNX Runtime's results through the importer, the passes and a compiled plan."""

import math
from collections import Counter
from importlib import import_module

import numpy as np
import pytest
from onnx import TensorProto

from armplan_boards import load_board
from armplan_compiler.backends.cpu.kernels import reduction
from armplan_compiler.backends.strides import Axis
from armplan_compiler.importers.onnx import movement
from armplan_compiler.ir import reference
from armplan_compiler.ir.sizes import capacity
from armplan_compiler.schedule import aliasing, state
from armplan_compiler.schedule.buffers import Buffer
from support.differential import varying_steps
from support.differential.batch import OnnxBatch
from support.differential.sequences import SequenceBatch
from support.plans import run_on

QUICK = {"local": range(80), "zynq": range(80, 95), "rpi5": range(95, 110)}
THOROUGH = {"local": range(1000, 3000), "zynq": range(3000, 3200), "rpi5": range(3200, 3400)}
MODELS_PER_PLAN = 100

QUICK_SEQUENCES = {"local": range(24), "zynq": range(24, 30), "rpi5": range(30, 36)}
THOROUGH_SEQUENCES = {"local": range(1000, 1600), "zynq": range(1600, 1680), "rpi5": range(1680, 1760)}
SEQUENCE_MODELS_PER_PLAN = 40
MOST_REFUSED = 0.05


def on_each_board(quick, thorough):
    slow = [pytest.param(board, seeds, id=f"{board}-long", marks=pytest.mark.slow) for board, seeds in thorough.items()]
    return pytest.mark.parametrize(
        ("board", "seeds"), [*(pytest.param(*row, id=row[0]) for row in quick.items()), *slow]
    )


def assert_agreed(board, faults, coverage, folder):
    shares = {kind: count / coverage.total() for kind, count in coverage.most_common()}
    print(f"\n{board}, {coverage.total():,} elements:", ", ".join(f"{x:.1%} {kind}" for kind, x in shares.items()))
    assert not faults, "\n".join([f"The models are in {folder}", *faults[:40]])
    assert shares["close"] > 0.75


@on_each_board(QUICK, THOROUGH)
def test_plans_agree_with_onnx_runtime(board, seeds, tmp_path):
    core, faults, coverage = load_board(board).core, [], Counter()
    for first in range(0, len(seeds), MODELS_PER_PLAN):
        batch = OnnxBatch(seeds[first : first + MODELS_PER_PLAN], tmp_path)
        faults += batch.faults(run_on(batch.graph, core, batch.inputs, 2, tmp_path))
        coverage += batch.coverage()
    assert_agreed(board, faults, coverage, tmp_path)


@on_each_board(QUICK_SEQUENCES, THOROUGH_SEQUENCES)
def test_sequences_at_random_lengths_agree_with_onnx_runtime(board, seeds, tmp_path):
    core, faults, coverage, refusals = load_board(board).core, [], Counter(), []
    for first in range(0, len(seeds), SEQUENCE_MODELS_PER_PLAN):
        batch = SequenceBatch(seeds[first : first + SEQUENCE_MODELS_PER_PLAN], core, tmp_path)
        faults += batch.faults()
        coverage += batch.coverage()
        refusals += batch.refusals
    print(f"\n{len(refusals)} of {len(seeds)} models are refused for a length", *refusals, sep="\n")
    assert_agreed(board, faults, coverage, tmp_path)
    assert len(refusals) <= math.ceil(MOST_REFUSED * len(seeds))


def agrees_where_finite(formula, activation, probes):
    return bool(((np.abs(formula - activation) <= 2e-6 * np.abs(probes)) | ~np.isfinite(probes)).all())


@pytest.mark.parametrize(
    ("name", "unchecked"),
    [
        ("merge_scales", {"_keeps_values": lambda chain: True}),
        ("fold_scales", {"MAX_INPUT_SHIFT": np.inf, "MAX_SHIFT": np.inf}),
        ("recognise_activations", {"_agree": agrees_where_finite}),
    ],
)
def test_a_pass_without_its_condition_is_caught(name, unchecked, monkeypatch, tmp_path):
    for attribute, value in unchecked.items():
        monkeypatch.setattr(import_module(f"armplan_compiler.passes.{name}"), attribute, value)
    batches = (OnnxBatch([seed], tmp_path) for seed in QUICK["local"])
    assert any(batch.faults(reference.run(batch.graph, batch.inputs)) for batch in batches)


def test_small_errors_are_caught(tmp_path):
    batch = OnnxBatch(range(20), tmp_path)
    exact = {name: value for name, (value, _) in batch.expected.items() if value.dtype.kind == "f"}
    with np.errstate(over="ignore"):
        spoiled = {name: value * np.float32(1.0002) for name, value in exact.items()}
    assert len(batch.faults({name: spoiled.get(name, x) for name, (x, _) in batch.expected.items()})) > 0.8 * len(exact)


def batch_of_one_step(step, monkeypatch, folder):
    for table in ("STEPS", "SHARED_STEPS"):
        monkeypatch.setattr(varying_steps, table, [(step, range(1, 6))])
    return SequenceBatch(range(3), load_board("local").core, folder)


def test_a_shape_that_gives_the_capacity_is_caught(monkeypatch, tmp_path):
    def at_capacity(values, dtype, constant=movement.constant):
        return constant(np.vectorize(capacity)(np.array(values, object)), dtype)

    def scaled_by_length(m, x):
        return m.op("Mul", x, m.op("ReduceSum", m.op("Cast", m.op("Shape", x), to=TensorProto.FLOAT)))

    monkeypatch.setattr(movement, "constant", at_capacity)
    assert batch_of_one_step(scaled_by_length, monkeypatch, tmp_path).faults()


def test_a_reduction_over_the_capacity_is_caught_by_the_poison(monkeypatch, tmp_path):
    """In the first run, an arena of zeros would leave these sums right."""

    def at_capacity(axes, merged=reduction.merged):
        return [Axis(capacity(axis.size), axis.strides) for axis in merged(axes)]

    def with_total(m, x):
        return m.op("Add", x, m.op("ReduceSum", m.input(m.data(m.length()))))

    monkeypatch.setattr(reduction, "merged", at_capacity)
    faults = batch_of_one_step(with_total, monkeypatch, tmp_path).faults()
    assert any(fault.startswith("run 0, poison 0xff") and "nan is not" in fault for fault in faults)


def test_an_unsafe_update_in_place_is_caught(monkeypatch, tmp_path):
    """The planner sees no reader of the old state after the step that overwrites it."""

    def unchecked(old, new, steps):
        return state.overwrite_in_place(old, new, [step for step in steps if step.output.root is new.root])

    monkeypatch.setattr(aliasing, "overwrite_in_place", unchecked)
    assert batch_of_one_step(varying_steps.fixed_state, monkeypatch, tmp_path).faults()


def test_a_write_past_a_capacity_is_caught(monkeypatch, tmp_path):
    """The arena's alignment would hide one so short."""
    true_bytes = Buffer.buffer_bytes.fget
    monkeypatch.setattr(Buffer, "buffer_bytes", property(lambda x: true_bytes(x) - 4 * (not x.pinned)))
    with pytest.raises(AssertionError, match="wrote past a buffer's capacity"):
        batch_of_one_step(varying_steps.along_a_length, monkeypatch, tmp_path).faults()
