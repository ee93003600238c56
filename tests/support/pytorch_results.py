"""What PyTorch gives for each row of `pytorch_rows`, kept in a file so that the quick tests do not need PyTorch.

After you add or change a row, run this where torch and torchvision are installed:

    PYTHONPATH=tests python -m support.pytorch_results
"""

import importlib
import json
from functools import cache, reduce
from pathlib import Path

import numpy as np

from support.pytorch_programs import Given, Program, Result, ScalarType, Step
from support.pytorch_rows import ROWS

RECORDS = Path(__file__).with_suffix(".jsonl")
PROGRAMS = list(map(Program, ROWS))


@cache
def _records():
    return {record["row"]: record for record in map(json.loads, RECORDS.read_text().splitlines())}


def recorded(program):
    """Returns the entries of the program's archive, and its outputs by name."""
    assert str(program) in _records(), "run: PYTHONPATH=tests python -m support.pytorch_results"
    record = _records()[str(program)]
    outputs = [np.array(elements, dtype).reshape(shape) for dtype, shape, elements in record["outputs"]]
    return program.entries(record["types"]), {f"output_{index}": output for index, output in enumerate(outputs)}


def run_in_pytorch(torch, program, tensors):
    """Returns the results of each step, and of the program. `tensors` has one for each of its inputs and buffers."""
    import torch.ao.quantization.fx._decomposed
    import torchvision  # noqa: F401

    results = {given: [tensor] for given, tensor in tensors.items()}

    def value_of(item):
        match item:
            case Given() | Step():
                return results[item][0]
            case Result(step, index):
                return results[step][index]
            case ScalarType(name):
                return getattr(torch, name)
        return list(map(value_of, item)) if isinstance(item, list) else item

    for step in program.steps:
        root, *path = step.target.split(".")
        function = reduce(getattr, path, importlib.import_module(root))
        arguments = {name: value_of(item) for name, item in step.arguments.items()}
        result = function(**arguments) if path[0] == "ops" else function(*arguments.values())
        results[step] = list(result) if isinstance(result, tuple | list) else [] if result is None else [result]
    return [results[step] for step in program.steps], results.get(program.result) or [value_of(program.result)]


def record_of(torch, program):
    def type_of(x):
        is_tensor = isinstance(x, torch.Tensor)
        return [str(x.dtype).removeprefix("torch."), x.shape, x.stride(), x.storage_offset()] if is_tensor else None

    def stored(x):
        array = np.asarray(x, np.float32 if isinstance(x, float) else None)
        return [
            array.dtype.name,
            array.shape,
            [float(f"{n:.7g}") if isinstance(n, float) else n for n in array.ravel().tolist()],
        ]

    steps, outputs = run_in_pytorch(torch, program, {x: torch.tensor(array) for x, array in program.arrays.items()})
    types = [list(map(type_of, results)) for results in steps]
    return json.dumps(
        {"row": str(program), "types": types, "outputs": list(map(stored, outputs))}, separators=(",", ":")
    )


if __name__ == "__main__":
    import torch

    RECORDS.write_text("".join(f"{record_of(torch, program)}\n" for program in PROGRAMS))
