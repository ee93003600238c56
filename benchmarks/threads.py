#!/usr/bin/env python3
"""Times a `local` bundle on one thread and on two, in turn, and prints the median speed-up of the pairs."""

import argparse
import statistics
import time
from pathlib import Path

import numpy as np

from armplan_runtime import Model

PAIRS = 101


def seconds(model: Model, inputs: dict[str, np.ndarray]) -> float:
    start = time.perf_counter()
    model.run(inputs)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("inputs", type=Path, help="an .npz file keyed by input name")
    args = parser.parse_args()
    inputs = dict(np.load(args.inputs))
    with Model(args.bundle, threads=1) as one, Model(args.bundle, threads=2) as two:
        pairs = [(seconds(one, inputs), seconds(two, inputs)) for _ in range(PAIRS)]
    alone, speedup = statistics.median(a for a, _ in pairs), statistics.median(a / b for a, b in pairs)
    print(f"{alone * 1e3:.1f} ms on one thread; two are {speedup:.2f} times as fast")


if __name__ == "__main__":
    main()
