"""The inputs that one command gives a model, and the host's results for them."""

from functools import cached_property

from armplan_compiler.bundle.manifest import Bundle
from armplan_compiler.ir.graph import Array, Graph
from armplan_compiler.ir.signature import Tensor, tensors_of

from ..data.inputs import Data, fit_inputs
from ..listener import Listener
from .check import Check


class Trial:
    """Wrong data is refused at once. Noise and the reference come when needed, since the planner may yet refuse."""

    def __init__(self, source: Graph | Bundle, data: Data, listener: Listener, max_error: float | None = None) -> None:
        self._source, self._listener, self._max_error = source, listener, max_error
        if data is not None:
            self.inputs = self._fitted(data)

    @staticmethod
    def stored_in(bundle: Bundle, listener: Listener) -> "Trial":
        check = Check.of_bundle(bundle)
        trial = Trial(bundle, check.inputs, listener)
        trial.check = check
        return trial

    @cached_property
    def inputs(self) -> dict[str, Array]:
        return self._fitted(None)

    @cached_property
    def check(self) -> Check:
        assert isinstance(self._source, Graph)
        return Check.of(self._source, self.inputs, self._listener, self._max_error)

    def as_files(self) -> dict[str, bytes]:
        return self.check.as_files()

    def _fitted(self, data: Data) -> dict[str, Array]:
        return fit_inputs(data, inputs_of(self._source), self._listener, self._source.preprocessing)


def inputs_of(source: Graph | Bundle) -> tuple[Tensor, ...]:
    return tensors_of(source, source.inputs) if isinstance(source, Graph) else source.inputs


def outputs_of(source: Graph | Bundle) -> tuple[Tensor, ...]:
    return tensors_of(source, source.outputs) if isinstance(source, Graph) else source.outputs
