#!/usr/bin/env python3
"""Shows where a model's modelled cycles go, layer by layer. The Python call around the plan is left out."""

import argparse
import tempfile
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import meter
from model_flags import add_model_flags, options_of

from armplan import Listener, Model
from armplan.api.model import prepare
from armplan_boards import load_board
from armplan_compiler.bundle.sources import RUNNER_UNIT, gather_sources
from armplan_compiler.bundle.toolchain import build_runner
from armplan_compiler.codegen.generate import generate_plan
from armplan_compiler.codegen.plan import Plan
from armplan_compiler.pipeline import backend_for, goal_for
from armplan_compiler.schedule.planner import make_schedule


@dataclass
class Usage:
    instructions: int = 0
    misses: int = 0
    sampled_cycles: float = 0
    sampled_instructions: int = 0


def plan_for(core: meter.Core, model: Model) -> Plan:
    board, source = load_board(core.board), prepare(model, Listener())
    backend, goal = backend_for(board, source.options), goal_for(board, source.options)
    return generate_plan(make_schedule(source.optimized.graph, backend, goal))


def trace_plan(core: meter.Core, plan: Plan, runner: bytes | None = None) -> str:
    sources = gather_sources(plan)
    sources = replace(sources, files={**sources.files, RUNNER_UNIT: runner or (meter.HERE / "layers.c").read_bytes()})
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        build_runner(sources, load_board(core.board).core, scratch / "runner")
        (scratch / "weights").write_bytes(plan.weights)
        return meter.trace(core, core.qemu_cpu, [scratch / "runner", scratch / "weights"], scratch)


def usage_by_layer(core: meter.Core, trace: str) -> dict[int, Usage]:
    usage: dict[int, Usage] = defaultdict(Usage)
    windows: list[tuple[int, list[str]]] = []
    layer = instructions_before = misses_before = 0
    for line in trace.splitlines():
        label, *words = line.split()
        if label == "window":
            windows.append((layer, []))
        elif label == "block":
            windows[-1][1].append(line)
        else:
            instructions, _, _, misses = map(int, words[-4:])
            usage[layer].instructions += instructions - instructions_before
            usage[layer].misses += misses - misses_before
            layer, instructions_before, misses_before = int(words[0]), instructions, misses
    timed = meter.window_cycles(core, [blocks for _, blocks in windows])
    for (layer, _), (cycles, count) in zip(windows, timed, strict=True):
        usage[layer].sampled_cycles += cycles
        usage[layer].sampled_instructions += count
    return usage


def report(core: meter.Core, plan: Plan, usage: dict[int, Usage]) -> None:
    """A layer too brief to be sampled gets the mean cycles per instruction, and a ~."""
    used = usage.values()
    mean_rate = sum(u.sampled_cycles for u in used) / sum(u.sampled_instructions for u in used)
    by_kind: dict[str, float] = defaultdict(float)
    print(f"stage {'operator':16}{'output':14}{'kernel':24}  k cycles predicted  misses MAC/cycle  name")
    for index, layer in enumerate(plan.layers):
        u = usage[index]
        rate = u.sampled_cycles / u.sampled_instructions if u.sampled_instructions else mean_rate
        cycles = max(1, u.instructions * rate + u.misses * core.miss_cycles)
        by_kind[layer.kind] += cycles
        print(
            f"{layer.stage:5} {layer.kind:16}{'x'.join(map(str, layer.shape[1:])):14}{layer.kernel:24}"
            f"{cycles / 1e3:9.1f}{' ' if u.sampled_instructions else '~'}{layer.predicted_cycles / 1e3:10.1f}"
            f"{u.misses * core.miss_cycles / cycles:8.0%}{layer.macs / cycles:10.2f}  {layer.name[-40:]}"
        )
    kinds = ", ".join(f"{kind} {by_kind[kind] / 1e6:.3f}" for kind in sorted(by_kind, key=lambda kind: -by_kind[kind]))
    predicted = sum(layer.predicted_cycles for layer in plan.layers)
    print(f"{sum(by_kind.values()) / 1e6:.3f} M modelled cycles, {predicted / 1e6:.3f} predicted: {kinds}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("core", choices=meter.CORES)
    parser.add_argument("model", type=Path, nargs="+", help="a model file, or Caffe2's two")
    add_model_flags(parser)
    args = parser.parse_args()
    core = meter.CORES[args.core]
    plan = plan_for(core, Model(*args.model, options=options_of(args)))
    report(core, plan, usage_by_layer(core, trace_plan(core, plan)))


if __name__ == "__main__":
    main()
