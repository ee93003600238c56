"""Builds an ONNX model with bounded axes and state, together with the inputs of a sequence of runs.

Every operator is tried at once at the lengths of all the runs, which shows the axes that vary. The state's true values
are known only when the model is complete, so until then noise of the right shape stands in for them.
"""

from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import combinations_with_replacement, count

import numpy as np
from onnx import helper, numpy_helper
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException

from support.differential import bounds
from support.differential.graph_bounds import evaluate_node, without_bound
from support.differential.model import RandomModel, stored

RUNS = 5

CRASH_WHEN_EMPTY = {"InstanceNormalization", "GroupNormalization"}
"""ONNX Runtime reads outside an empty operand of these."""


class DoesNotApply(Exception):
    """A step needs a fixed size where one varies, or makes a model that is invalid at some length."""


@dataclass(frozen=True)
class Varying:
    """The size of an axis in each run. As an operand, it is read from its tensor with Shape."""

    sizes: tuple
    place: tuple = field(default=None, compare=False)

    def _refuse(self, *others):
        raise DoesNotApply

    __index__ = __int__ = __float__ = __neg__ = __lt__ = __gt__ = __le__ = __ge__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __floordiv__ = __mod__ = _refuse


def varies(*shape):
    return any(isinstance(size, Varying) for size in shape)


def sizes_of(size):
    return np.array(size.sizes if varies(size) else [size] * RUNS)


def require(condition):
    if not condition:
        raise DoesNotApply


class PerRun(list):
    """An array for each run."""


@dataclass(frozen=True, eq=False)
class VaryingTensor:
    name: str
    values: PerRun

    @property
    def value(self):
        """Its largest."""
        return max(self.values, key=np.size)

    @property
    def shape(self):
        axes = enumerate(zip(*(value.shape for value in self.values), strict=True))
        return tuple(Varying(sizes, (self, axis)) if len(set(sizes)) > 1 else sizes[0] for axis, sizes in axes)

    @property
    def rank(self):
        return self.value.ndim


class VaryingModel(RandomModel):
    def __init__(self, seed):
        super().__init__(seed)
        self.lengths, self.dims, self.state = {}, {}, {}
        self.tensors, self.serials = {}, count()
        self.shortest_run = self.between(1, RUNS - 1)

    def length(self):
        """A new bounded axis. Some run has its capacity, and a later one has every axis at its least length."""
        low, high = self.pick(0, 1, 1, 1, 3), self.pick(6, 9, 12, 17)
        sizes = [self.between(low, high) for _ in range(RUNS)]
        sizes[self.between(0, self.shortest_run - 1)], sizes[self.shortest_run] = high, low
        return self.bounded_axis(sizes, high)

    def bounded_axis(self, sizes, high):
        require(len(set(sizes)) > 1 and tuple(sizes) not in self.lengths.values())
        name = self._name("length")
        self.lengths[name], self.dims[name] = tuple(sizes), f"{min(sizes)}..{high}"
        return Varying(tuple(sizes))

    def axis_name(self, size):
        """The axis as a sum of lengths and a number, which is all that --dim can say."""
        for terms in (1, 2):
            for names in combinations_with_replacement(self.lengths, terms):
                rest, *others = set(sizes_of(size) - np.sum([self.lengths[name] for name in names], 0))
                if not others and rest >= 0:
                    return " + ".join([*names, *[str(rest)] * bool(rest)])
        raise DoesNotApply

    def per_run(self, make, shape):
        return PerRun(make(*(int(sizes_of(size)[run]) for size in shape)) for run in range(RUNS))

    def noise(self, *shape):
        require(not varies(*shape))
        return super().noise(*shape)

    def mask(self, *shape):
        return self.per_run(super().mask, shape) if varies(*shape) else super().mask(*shape)

    def data(self, *shape):
        """It is mostly plain, since the state would keep a NaN for good, and a NaN that is due hides the poison."""
        unusual = super().data
        return self.per_run(
            lambda *sizes: unusual(*sizes) if all(sizes) and self.chance(0.06) else self.noise(*sizes), shape
        )

    def input(self, array):
        tensor = self.placeholder(array, "input")
        for size in filter(varies, tensor.shape):
            self.axis_name(size)
        self.inputs.append(tensor)
        return tensor

    def state_input(self, *shape):
        """`update` must follow."""
        return self.input(self.per_run(self.noise, shape))

    def update(self, state, following):
        self.state[state.name] = self.op("Identity", following)

    def placeholder(self, array, kind="local"):
        return self._tensor(self._name(kind), array if isinstance(array, PerRun) else [array] * RUNS)

    def constant(self, array):
        require(not isinstance(array, PerRun))
        if varies(array):
            tensor, axis = array.place
            return self.op("Gather", self.op("Shape", tensor), axis)
        if isinstance(array, list | tuple) and varies(*array):
            return self.op("Concat", *(self.op("Unsqueeze", size, [0]) for size in array), axis=0)
        tensor = self.placeholder(array, "constant")
        self.initializers.append(numpy_helper.from_array(tensor.value, tensor.name))
        return tensor

    def op(self, kind, *operands, **attributes):
        return self.op_with_results(1, kind, *operands, **attributes)[0]

    def op_with_results(self, result_count, kind, *operands, **attributes):
        operands = [x if x is None or isinstance(x, VaryingTensor) else self.constant(x) for x in operands]
        require(kind not in CRASH_WHEN_EMPTY or all(value.size for value in operands[0].values))
        names = [self._name(kind) for _ in range(result_count)]
        node = helper.make_node(kind, [x.name if x else "" for x in operands], names, names[0], **attributes)
        try:
            runs = [evaluate_node(node, _Scope(self.tensors, run), without_bound) for run in range(RUNS)]
        except (Fail, InvalidArgument, RuntimeException) as error:
            raise DoesNotApply from error
        require(all(len({x.value.ndim for x in results}) == 1 for results in zip(*runs, strict=True)))
        self.nodes.append(node)
        return [self._tensor(name, [run[index].value for run in runs]) for index, name in enumerate(names)]

    def body(self, inputs, build):
        """The graph of a loop's body. `build` takes these placeholders and returns the body's outputs."""
        first = len(self.nodes)
        outputs = [self.op("Identity", x) for x in build(*inputs)]
        self.nodes, nodes = self.nodes[:first], self.nodes[first:]
        return helper.make_graph(nodes, self._name("body"), *([_typed(x) for x in xs] for xs in (inputs, outputs)))

    @contextmanager
    def attempt(self):
        """Takes back all that the block added, if it turns out not to apply."""
        parts = ("nodes", "initializers", "inputs", "outputs", "lengths", "dims", "state")
        before = {name: getattr(self, name).copy() for name in parts}
        try:
            yield
        except DoesNotApply:
            vars(self).update(before)

    def to_onnx(self):
        inputs = [_typed(x, self._declared_size) for x in self.inputs]
        outputs = [_typed(x) for x in (*self.outputs, *self.state.values())]
        return bounds.model_of(self.nodes, inputs, outputs, self.initializers)

    def _declared_size(self, size):
        """A sum is either the axis's name in the file, or what --dim ties a plain name to."""
        name = self.axis_name(size)
        if name in self.dims or self.chance(0.5):
            return name
        self.dims[alias := self._name("total")] = name
        return alias

    def _tensor(self, name, arrays):
        self.tensors[name] = VaryingTensor(name, PerRun(map(stored, arrays)))
        return self.tensors[name]

    def _name(self, kind):
        return f"seed{self.seed}_{kind}{next(self.serials)}"


class _Scope(dict):
    """The tensors of one run, by name."""

    def __init__(self, tensors, run):
        self.tensors, self.run = tensors, run

    def __missing__(self, name):
        return bounds.Bounded(self.tensors[name].values[self.run], 0, 0)


def _typed(tensor, name_of=lambda size: None):
    shape = [name_of(size) if varies(size) else size for size in tensor.shape]
    return helper.make_tensor_value_info(tensor.name, helper.np_dtype_to_tensor_dtype(tensor.value.dtype), shape)
