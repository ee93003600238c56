"""Random ONNX models give ONNX Runtime's results through the importer, the passes and a compiled plan."""

from collections import Counter
from importlib import import_module

import numpy as np
import pytest

from armplan_boards import load_board
from armplan_compiler.ir import reference
from support.differential.batch import OnnxBatch
from support.plans import run_on

QUICK = {"local": range(80), "zynq": range(80, 95), "rpi5": range(95, 110)}
THOROUGH = {"local": range(1000, 3000), "zynq": range(3000, 3200), "rpi5": range(3200, 3400)}
MODELS_PER_PLAN = 100


@pytest.mark.parametrize(
    ("board", "seeds"),
    [
        *(pytest.param(board, seeds, id=board) for board, seeds in QUICK.items()),
        *(pytest.param(board, seeds, id=f"{board}-long", marks=pytest.mark.slow) for board, seeds in THOROUGH.items()),
    ],
)
def test_plans_agree_with_onnx_runtime(board, seeds, tmp_path):
    core, faults, coverage = load_board(board).core, [], Counter()
    for first in range(0, len(seeds), MODELS_PER_PLAN):
        batch = OnnxBatch(seeds[first : first + MODELS_PER_PLAN], tmp_path)
        faults += batch.faults(run_on(batch.graph, core, batch.inputs, 2, tmp_path))
        coverage += batch.coverage()
    shares = {kind: count / coverage.total() for kind, count in coverage.most_common()}
    print(f"\n{board}, {coverage.total():,} elements:", ", ".join(f"{x:.1%} {kind}" for kind, x in shares.items()))
    assert not faults, "\n".join([f"The models are in {tmp_path}", *faults[:40]])
    assert shares["close"] > 0.75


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
