"""Imports one-operator models with an operand or two swapped for one of another rank, size, type or value.

Damage to a file seldom gives an operand that is sound in itself and wrong only for its operator, so fuzz.py meets few.
"""

from importlib import import_module
from pathlib import Path

import numpy as np

from armplan_compiler import limits
from armplan_compiler.importers.core.source import ModelFile
from armplan_compiler.importers.core.walker import PastLimit, Scope
from armplan_compiler.ir.graph import constant, placeholder
from armplan_compiler.ir.sizes import capacities

DTYPES = ["bool", "int8", "uint8", "int32", "int64", "uint64", "float16", "float32", "float64"]
INTEGERS = [0, 0, 1, 1, -1, 2, -2, 3, 5, 300, 2**31 - 1, -(2**31), 2**63 - 1, -(2**63)]
FLOATS = [0.0, 1.0, -1.0, 0.5, 2.0, 1e-45, 3e38, np.inf, -np.inf, np.nan]


def source_of(package, files):
    return import_module(f"armplan_compiler.importers.{package}").read([ModelFile(Path("m"), file) for file in files])


def model_inputs(source, shapes):
    found = {}
    for name in source.inputs:
        declared = source.declared[source.tensor(name)]
        shape = shapes.get(name) or [size or 1 for size in declared.shape or ()]
        found[name] = placeholder(name, shape, declared.dtype or "float32")
    return found


def odd_operand(like, random):
    shape, dtype = list(capacities(getattr(like, "shape", ()))), getattr(like, "dtype", np.dtype("float32"))
    match random.randrange(6):
        case 0:
            shape = [random.choice([0, 1, 1, 2, 3, 4]) for _ in range(random.randrange(6))]
        case 1:
            shape = random.choice([shape[1:], shape[:-1], [1, *shape], [*shape, 1], []])
        case 2 if shape:
            shape[random.randrange(len(shape))] = random.choice([0, 0, 1, 2, 3, 7])
        case 3:
            dtype = np.dtype(random.choice(DTYPES))
    if dtype.kind not in "biuf":
        dtype = np.dtype("float32")
    data = getattr(like, "data", None)
    if random.random() < (0.1 if data is not None else 0.7):
        return placeholder("odd", shape, dtype)
    values = np.resize(data if data is not None and data.size and data.dtype.kind in "biuf" else 1, shape).astype(dtype)
    if values.size and random.random() < 0.6:
        place = random.choice([random.randrange(values.size), slice(None)])
        values.reshape(-1)[place] = np.array(random.choice(FLOATS if dtype.kind == "f" else INTEGERS)).astype(dtype)
    return constant(values)


def import_with_odd_operands(source, inputs, random):
    """A refusal is a value of the walker's, so any exception that leaves here is a fault."""
    operation = random.choice([x for x in source.body.operations if any(x.inputs) and any(x.outputs)])
    names = random.choices([name for name in operation.inputs if name], k=random.choice([1, 1, 2]))
    with limits.budget(), np.errstate(all="ignore"):
        sound = Scope("m", source.body, source.operators.table, inputs)
        given = inputs | {name: odd_operand(sound.build(name), random) for name in names}
        try:
            return Scope("m", source.body, source.operators.table, given).build(next(filter(None, operation.outputs)))
        except PastLimit:
            return None
