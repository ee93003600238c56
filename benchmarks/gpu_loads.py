#!/usr/bin/env python3
"""Runs a model's OpenCL plan in Oclgrind, and prints how many values its kernels load from global memory per MAC."""

import argparse
import os
import re
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

import armplan
from armplan_compiler.bundle.manifest import Bundle
from armplan_compiler.codegen.plan import Layer

DRIVER = "/usr/lib/oclgrind/liboclgrind-rt-icd.so"
KERNEL_HEADING = "Instructions executed for kernel"
PLAIN_LOADS = re.compile(r"load (?:global|constant) \((\d+) bytes\)")
VECTOR_LOADS = re.compile(r"(\d+) - call _Z\d+vload(?:_half)?(\d*)[mj]PU3AS[12]")


def values_loaded(counts: str, layer: Layer) -> float:
    """Oclgrind lists plain loads by their bytes, and vloadN among the calls. Bytes count as the layer's elements."""
    plain = sum(map(int, PLAIN_LOADS.findall(counts))) / np.dtype(layer.dtype).itemsize
    return plain + sum(int(calls) * int(width or 1) for calls, width in VECTOR_LOADS.findall(counts))


def counts_of_each_kernel(bundle: Bundle, folder: Path) -> list[str]:
    (folder / "oclgrind.icd").write_text(DRIVER)
    (folder / "inputs").write_bytes(bytes(sum(tensor.nbytes for tensor in bundle.inputs)))
    settings = {
        "OCL_ICD_VENDORS": str(folder),
        "OCLGRIND_INST_COUNTS": "1",
        "XDG_CACHE_HOME": str(folder),
        "LC_ALL": "C",
    }
    command = [bundle.runner, "run", bundle.weights, "1", folder / "inputs", folder / "outputs"]
    return subprocess.check_output(command, env=os.environ | settings, text=True).split(KERNEL_HEADING)[1:]


def group_of(layer: Layer) -> str:
    operator = layer.kind.partition(" + ")[0]
    return "Fully connected" if operator == "Conv 1x1" and layer.shape[1:3] == (1, 1) else operator


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    model = armplan.Model(parser.parse_args().model, options=armplan.ModelOptions(backend="opencl"))
    with tempfile.TemporaryDirectory() as scratch:
        bundle = Bundle.open(armplan.compile(model, "local", Path(scratch, "bundle")).folder)
        counts = counts_of_each_kernel(bundle, Path(scratch))
    macs, loads, worst = Counter(), Counter(), Counter()
    for layer, text in zip((layer for layer in bundle.layers if layer.backend == "opencl"), counts, strict=True):
        if layer.macs:
            group, loaded = group_of(layer), values_loaded(text, layer)
            macs[group] += layer.macs
            loads[group] += loaded
            worst[group] = max(worst[group], loaded / layer.macs)
    for group, total in macs.most_common():
        print(f"{group}: {total:,} MACs, {loads[group] / total:.3f} loads each; {worst[group]:.3f} in the worst layer")


if __name__ == "__main__":
    main()
