"""Builds an ONNX model one operator at a time, with each tensor's value and error bound known as it goes."""

from dataclasses import dataclass

import numpy as np
from onnx import helper, numpy_helper

from support.differential import bounds

SPECIAL_VALUES = [np.nan, np.inf, -np.inf, 0, 0, -1e9, 1e-30]


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    bounded: bounds.Bounded

    @property
    def value(self):
        return self.bounded.value

    @property
    def shape(self):
        return self.value.shape

    @property
    def rank(self):
        return self.value.ndim


class RandomModel:
    """Every name starts with the seed, so that models can share a plan and a failure names its seed."""

    def __init__(self, seed):
        self.seed, self.rng = seed, np.random.default_rng(seed)
        self.nodes, self.initializers, self.inputs, self.outputs = [], [], [], []

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def chance(self, probability):
        return self.rng.random() < probability

    def between(self, low, high):
        """Both ends are included."""
        return int(self.rng.integers(low, high + 1))

    def noise(self, *shape):
        return self.rng.standard_normal(shape).astype(np.float32)

    def mask(self, *shape):
        return (self.rng.random(shape) < 0.75).astype(np.float32)

    def with_special_values(self, array):
        array = np.array(array, np.float32)
        for _ in range(self.between(1, 3)):
            array.flat[self.rng.integers(array.size)] = self.pick(*SPECIAL_VALUES)
        return array

    def data(self, *shape):
        """Input data, of which about half is of a kind that tests on noise never see."""
        noise = self.noise(*shape)
        return self.pick(
            *[lambda: noise * 2] * 5,
            *[lambda: self.with_special_values(noise)] * 3,
            lambda: noise + self.pick(100, -3e3, 1e5),
            lambda: noise * self.pick(1e-4, 1e-12, 1e4, 1e9),
            lambda: self.mask(*shape),
            lambda: np.rint(noise * 40),
        )()

    def input(self, array):
        """Python's and NumPy's float64 become float32, here and in constants."""
        self.inputs.append(Tensor(self._name("input", self.inputs), bounds.exact(stored(array), is_constant=False)))
        return self.inputs[-1]

    def constant(self, array):
        tensor = Tensor(self._name("constant", self.initializers), bounds.exact(stored(array)))
        self.initializers.append(numpy_helper.from_array(tensor.value, tensor.name))
        return tensor

    def op(self, kind, *operands, **attributes):
        """An operand that is no Tensor becomes a constant. None leaves an optional one out."""
        operands = [x if x is None or isinstance(x, Tensor) else self.constant(x) for x in operands]
        name = self._name(kind, self.nodes)
        self.nodes.append(helper.make_node(kind, [x.name if x else "" for x in operands], [name], name, **attributes))
        return Tensor(name, bounds.evaluate(kind, *(x and x.bounded for x in operands), **attributes))

    def output(self, tensor):
        if tensor not in self.outputs and tensor not in self.inputs:
            self.outputs.append(tensor)

    def to_onnx(self):
        inputs, outputs = ([_declared(tensor) for tensor in tensors] for tensors in (self.inputs, self.outputs))
        return bounds.model_of(self.nodes, inputs, outputs, self.initializers)

    def _name(self, kind, earlier):
        return f"seed{self.seed}_{kind}{len(earlier)}"


def stored(array):
    array = np.asarray(array)
    return array.astype(np.float32) if array.dtype == np.float64 else array


def _declared(tensor):
    return helper.make_tensor_value_info(tensor.name, helper.np_dtype_to_tensor_dtype(tensor.value.dtype), tensor.shape)
