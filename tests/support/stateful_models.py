"""Small ONNX files that pass state through their ports, and the options that keep it on the board."""

import numpy as np
import onnx

from armplan import ModelOptions
from support.onnx_models import model_of, run_onnx_runtime

WEIGHTS = (np.random.default_rng(0).normal(size=(8, 8)) / 2).astype(np.float32)

RECURRENT = """(float[1,8] x, float[1,8] h) => (float[1,8] y, float[1,8] next_h) {
    mixed = MatMul(h, w)
    total = Add(mixed, x)
    next_h = Tanh(total)
    y = MatMul(next_h, w)
}"""
RECURRENT_FLAGS = "--state", "h=next_h"

CACHE = """(float[new,8] x, float[past,8] h) => (float[new,8] y, float[1,8] sum, float[total,8] next_h) {
    y = MatMul(x, w)
    next_h = Concat <axis = 0> (h, y)
    sum = ReduceSum(next_h, axes)
}"""
CACHE_FLAGS = "--state", "h=next_h", "--dim", "new=1..3", "--dim", "past=0..10"
CACHE_OPTIONS = ModelOptions(state={"h": "next_h"}, dims={"new": (1, 3), "past": (0, 10)})

MASKED_CACHE = """(float[new,8] x, float[total,1] mask, float[past,8] h) => (float[1,8] sum, float[total,8] next_h) {
    y = MatMul(x, w)
    next_h = Concat <axis = 0> (h, y)
    masked = Mul(next_h, mask)
    sum = ReduceSum(masked, axes)
}"""
MASKED_CACHE_FLAGS = *CACHE_FLAGS, "--dim", "total=past+new"


def save_model(text, file):
    onnx.save(model_of(text, w=WEIGHTS, axes=np.array([0])), file)
    return file


def rows(*counts):
    """A step for each count, with that many rows."""
    random = np.random.default_rng(1)
    return [{"x": random.normal(size=(count, 8)).astype(np.float32)} for count in counts]


def onnx_runtime_steps(file, steps, first_rows):
    state, results = np.zeros((first_rows, 8), np.float32), []
    for step in steps:
        results.append(run_onnx_runtime(file, step | {"h": state}))
        state = results[-1].pop("next_h")
    return results
