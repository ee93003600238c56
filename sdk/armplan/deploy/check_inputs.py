"""The inputs that one command gives a model: the user's, seeded noise, or those of a bundle's stored check."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from armplan_compiler.bundle.check import FILE_NAME, Check, read_check
from armplan_compiler.bundle.manifest import Bundle
from armplan_compiler.errors import UsageError
from armplan_compiler.ir.graph import Array, Graph, Shape
from armplan_compiler.ir.length_rules import LengthRules, by_name
from armplan_compiler.ir.preprocessing import Preprocessing
from armplan_compiler.ir.signature import Tensor, tensors_of
from armplan_compiler.ir.sizes import LengthValues

from ..data.inputs import fit_inputs, fits, random_inputs, read_arrays
from ..data.sequences import SequenceData, fit_steps
from ..listener import SILENT, Listener

CHECK_SHARES = (1, 0, 0.4, 0)
"""How much of each length's range the check's steps take. A short run after a long one shows up stale data."""

MOST_CHECK_STEPS = 64


@dataclass(frozen=True)
class Interface:
    """What a model or a bundle takes."""

    inputs: tuple[Tensor, ...]
    preprocessing: Preprocessing | None
    rules: LengthRules
    has_state: bool

    @staticmethod
    def of(source: Graph | Bundle) -> "Interface":
        if isinstance(source, Bundle):
            return Interface(source.inputs, source.preprocessing, source.rules, bool(source.state))
        return Interface(
            tensors_of(source, source.inputs), source.preprocessing, LengthRules.of(source), bool(source.state)
        )


@dataclass(frozen=True)
class TimedRun:
    inputs: Mapping[str, Array]
    state_lengths: Mapping[str, int]


class RunInputs:
    """Wrong data is refused at once. Noise is made only when needed, since the planner may yet refuse the model."""

    def __init__(self, data: SequenceData, model: Interface, listener: Listener, sequence: bool = False) -> None:
        self._model, self._rules, self._listener, self._is_sequence = model, model.rules, listener, sequence
        self.is_noise = data is None and bool(model.inputs)
        self.given: list[dict[str, Array]] = []
        """The user's steps: none, one, or a sequence."""

        if sequence:
            self.given = fit_steps(data, model.inputs, listener)
            self._rules.follow(self.given)
        elif isinstance(data, str | Path | Mapping):
            self.given = [fit_inputs(data, model.inputs, listener, model.preprocessing)]
            self._rules.longest(self.given[0])
        elif data is not None:
            raise UsageError("give the arrays of one run by name, or a list of steps with sequence=True")

    @cached_property
    def steps(self) -> list[dict[str, Array]]:
        """What `run` runs, from the first state on."""
        steps = self.given or [{}]
        self._rules.follow(steps, self._is_sequence)
        return steps

    @property
    def real_steps(self) -> list[dict[str, Array]]:
        """The user's steps, unless they are a sample for timing that fits only a cache that is partly full."""
        try:
            return self.steps if self.given else []
        except UsageError:
            return []

    @cached_property
    def check_steps(self) -> list[dict[str, Array]]:
        """The user's sequence. Otherwise the sample or noise, and then more of it, to try the state and the lengths."""
        if self._is_sequence:
            if len(self.given) > MOST_CHECK_STEPS:
                self._listener.notice(f"the check runs the first {MOST_CHECK_STEPS} of the {len(self.given)} steps")
            return self.given[:MOST_CHECK_STEPS]
        steps, rules, random = list(self.given), self._rules, np.random.default_rng(0)
        runs = rules.follow(steps, name_steps=False)
        for index in range(len(steps), len(CHECK_SHARES)):
            state = rules.state_after(runs[-1]) if runs else rules.first_state
            values = rules.next_run(state, CHECK_SHARES[index], len(CHECK_SHARES) - index - 1)
            if values is not None and (self._model.has_state or values not in runs):
                runs.append(values)
                steps.append(self._made_up(values, random))
        return steps or [self._made_up(rules.longest(), random)]

    @cached_property
    def timed(self) -> TimedRun:
        """A sequence's last step. Otherwise the sample, or the longest noise, with the state as full as it can be."""
        if self._is_sequence:
            inputs, values = self.given[-1], self._rules.follow(self.given)[-1]
        elif self.given:
            inputs, values = self.given[0], self._rules.longest(self.given[0])
        else:
            values = self._rules.longest()
            inputs = self._made_up(values, np.random.default_rng(0))
        return TimedRun(inputs, by_name({length: values[length] for length in self._rules.carried}))

    def _made_up(self, values: LengthValues, random: np.random.Generator) -> dict[str, Array]:
        shapes = self._rules.shapes_at(values)
        tensors = [replace(tensor, shape=shapes.get(tensor.name, tensor.shape)) for tensor in self._model.inputs]
        if self.given:
            return {tensor.name: _resized(self.given[0][tensor.name], tensor.shape) for tensor in tensors}
        return random_inputs(tensors, random)


class NoiseSamples:
    """The check's steps of noise, as one sequence of samples. They are made when first needed."""

    starts = (0,)

    def __init__(self, graph: Graph) -> None:
        self._inputs = RunInputs(None, Interface.of(graph), SILENT)

    def __len__(self) -> int:
        return len(self._inputs.check_steps)

    def read(self, indices: Sequence[int]) -> Iterator[Mapping[str, Array]]:
        return (self._inputs.check_steps[index] for index in indices)


def _resized(array: Array, shape: Shape) -> Array:
    """Cuts or repeats it along each axis."""
    if not array.size:
        return np.zeros(shape, array.dtype)
    for axis, size in enumerate(shape):
        array = array if size == array.shape[axis] else array.take(range(size), axis, mode="wrap")
    return array


def stored_check(bundle: Bundle) -> Check:
    file = bundle.folder / FILE_NAME
    try:
        check = read_check(read_arrays(file))
    except (UsageError, ValueError, KeyError):
        raise UsageError(f"{file} is missing or damaged. Compile the bundle again.") from None
    for step in check.steps:
        results = [{name: one.values for name, one in expected.items()} for expected in step.expected.values()]
        if not _all_fit(step.inputs, bundle.inputs) or not all(_all_fit(one, bundle.outputs) for one in results):
            raise UsageError(f"{file} is for another model. Compile the bundle again.")
    return check


def _all_fit(arrays: Mapping[str, Array], tensors: Sequence[Tensor]) -> bool:
    return arrays.keys() == {x.name for x in tensors} and all(fits(arrays[x.name], x) for x in tensors)
