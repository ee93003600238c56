"""The inputs that one command gives a model: the user's, seeded noise, or those of a bundle's stored check."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from armplan_compiler.bundle.check import FILE_NAME, Check, read_check
from armplan_compiler.bundle.manifest import Bundle
from armplan_compiler.errors import UsageError
from armplan_compiler.ir.graph import Array
from armplan_compiler.ir.preprocessing import Preprocessing
from armplan_compiler.ir.signature import Tensor

from ..data.inputs import describe, fit_inputs, read_arrays
from ..data.sequences import SequenceData, fit_steps
from ..listener import Listener


class RunInputs:
    """Wrong data is refused at once. Noise is made only when needed, since the planner may yet refuse the model."""

    def __init__(
        self,
        data: SequenceData,
        tensors: tuple[Tensor, ...],
        preprocessing: Preprocessing | None,
        listener: Listener,
        sequence: bool = False,
    ) -> None:
        self._tensors, self._listener = tensors, listener
        self.is_noise = data is None and bool(tensors)
        if sequence:
            self.steps = fit_steps(data, tensors, listener)
        elif isinstance(data, str | Path | Mapping):
            self.steps = [fit_inputs(data, tensors, listener, preprocessing)]
        elif data is not None:
            raise UsageError("give the arrays of one run by name, or a list of steps with sequence=True")

    @cached_property
    def steps(self) -> list[dict[str, Array]]:
        return [fit_inputs(None, self._tensors, self._listener)]

    @property
    def arrays(self) -> dict[str, Array]:
        return self.steps[0]


def stored_check(bundle: Bundle) -> Check:
    file = bundle.folder / FILE_NAME
    try:
        check = read_check(read_arrays(file))
    except (UsageError, ValueError, KeyError):
        raise UsageError(f"{file} is missing or damaged. Compile the bundle again.") from None
    results = [{name: one.values for name, one in expected.items()} for expected in check.expected.values()]
    for arrays, tensors in (check.inputs, bundle.inputs), *((outputs, bundle.outputs) for outputs in results):
        if {name: describe(x) for name, x in arrays.items()} != {x.name: describe(x) for x in tensors}:
            raise UsageError(f"{file} is for another model. Compile the bundle again.")
    return check
