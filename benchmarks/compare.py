#!/usr/bin/env python3
"""Prints a Markdown table of modelled cycles, under armplan and under the runtime of each file's format."""

import argparse
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import meter
import numpy as np
from model_flags import add_model_flags, options_of

import armplan


def write_noise(model: armplan.Model, file: Path) -> None:
    rng = np.random.default_rng(0)
    inputs = model.graph().inputs
    np.savez(
        file,
        **{
            name: rng.uniform(0, 2 if node.dtype.itemsize == 8 else 100, node.shape).astype(node.dtype)
            for name, node in inputs.items()
        },
    )


def cell(file: Path, options: armplan.ModelOptions, core: meter.Core) -> str:
    model = armplan.Model(file, options=options)
    with tempfile.TemporaryDirectory() as folder:
        bundle, inputs = Path(folder) / "bundle", Path(folder) / "inputs.npz"
        write_noise(model, inputs)
        armplan.compile(model, core.board, bundle, inputs)
        peer = "onnxruntime" if file.suffix == ".onnx" else "litert"
        ours, theirs = meter.read(core, "armplan", bundle, inputs), meter.read(core, peer, file, inputs)
    return f"{ours.cycles / 1e6:.3g} / {theirs.cycles / 1e6:.3g} ({theirs.cycles / ours.cycles:.2f}x)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--cores", nargs="+", choices=meter.CORES, default=list(meter.CORES))
    add_model_flags(parser)
    args = parser.parse_args()
    print("Millions of modelled cycles, armplan / LiteRT or ONNX Runtime\n")
    print(f"| Model | {' | '.join(name.upper() for name in args.cores)} |\n|{' --- |' * (len(args.cores) + 1)}")
    with ThreadPoolExecutor(2) as pool:
        for file in args.models:
            cells = pool.map(partial(cell, file, options_of(args)), [meter.CORES[name] for name in args.cores])
            print(f"| {file} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
