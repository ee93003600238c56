#!/usr/bin/env python3
"""Counts the misses in a last-level cache that a board's threads share, for a model of fixed sizes.

It compares a plan that is sized for one thread with the plan that is sized for them all. Each runs on all.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import layers
import meter

from armplan import Model
from armplan_boards import load_board
from armplan_compiler.backends.cpu import CpuBackend
from armplan_compiler.codegen.generate import generate_plan
from armplan_compiler.schedule.goal import Goal
from armplan_compiler.schedule.planner import make_schedule

BOARDS = {"zynq": "a9", "rpi3": "a53", "rpi4": "a72", "rpi5": "a76"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("board", choices=BOARDS)
    parser.add_argument("model", type=Path)
    args = parser.parse_args()
    board, core, graph = load_board(args.board), meter.CORES[BOARDS[args.board]], Model(args.model).graph()
    runner = f"#define THREADS {board.threads}\n".encode() + (meter.HERE / "shared_cache.c").read_bytes()
    for threads in 1, board.threads:
        plan = generate_plan(make_schedule(graph, CpuBackend(board.core), Goal(threads)))
        trace = layers.trace_plan(replace(core, caches=f"{core.caches},threads=all"), plan, runner)
        scratch, misses = board.threads * plan.scratch_bytes / board.core.l2_bytes, int(trace.split()[-1])
        print(f"sized for {threads}: all scratch is {scratch:.2f} of the cache; {misses:,} misses")


if __name__ == "__main__":
    main()
