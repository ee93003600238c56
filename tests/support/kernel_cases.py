"""Packs many small cases into one graph, and compares each with the reference."""

import numpy as np

from armplan_compiler.ir import builder, ops, reference
from armplan_compiler.ir.graph import Graph, apply, constant, named, placeholder
from support.plans import run_plan

SPECIAL_FLOATS = [0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 1.5, 2.5, -2.5, 1e-20, 1e30, -1e30, np.inf, -np.inf, np.nan]


class Cases:
    def __init__(self, seed=0):
        self.random = np.random.default_rng(seed)
        self.inputs, self.values, self.outputs, self.tolerances = {}, {}, {}, {}

    def array(self, shape, dtype):
        dtype = np.dtype(dtype)
        if dtype.kind == "f":
            return np.asarray(self.random.normal(0, 2, shape), dtype)
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return np.asarray(self.random.integers(low, high, shape, dtype, endpoint=True))

    def given(self, values, dtype=None):
        name = f"input{len(self.inputs)}"
        self.values[name] = np.asarray(values, dtype)
        self.inputs[name] = placeholder(name, self.values[name].shape, self.values[name].dtype)
        return self.inputs[name]

    def any(self, shape, dtype="float32"):
        return self.given(self.array(shape, dtype))

    def known(self, shape, dtype="float32"):
        return constant(self.array(shape, dtype))

    def strided(self, shape, dtype="float32"):
        """Some of the channels of a wider tensor."""
        return builder.narrow(self.any((*shape[:-1], shape[-1] + 5), dtype), -1, 2, 2 + shape[-1])

    def check(self, op, *inputs, rtol=0, atol=0):
        name = f"{len(self.outputs)}: {op.kind} of {inputs}"
        with named(name):
            self.outputs[name] = apply(op, *inputs)
        self.tolerances[name] = rtol, atol

    def check_between(self, op, *inputs, **tolerance):
        """Writes the result between other channels, which are made first, so that a stray byte shows."""
        result = apply(op, *inputs)
        before, after = (self.any((*result.shape[:-1], count), result.dtype) for count in (1, 9))
        name = f"{len(self.outputs)}: {op.kind} of {inputs}, between others"
        self.outputs[name] = apply(ops.Concat(result.rank - 1), before, result, after)
        self.tolerances[name] = tolerance.get("rtol", 0), tolerance.get("atol", 0)

    def run(self, core, threads=1):
        self.run_with(lambda graph, values: run_plan(graph, core, values, threads))

    @property
    def graph(self):
        return Graph(self.inputs, self.outputs)

    def run_with(self, run):
        results, expected = run(self.graph, self.values), reference.run(self.graph, self.values)
        for name, (rtol, atol) in self.tolerances.items():
            if rtol or atol:
                np.testing.assert_allclose(results[name], expected[name], rtol, atol, err_msg=name)
            else:
                np.testing.assert_array_equal(results[name], expected[name], err_msg=name, strict=True)
