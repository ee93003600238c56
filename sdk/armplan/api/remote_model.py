"""A model on a board, called from this machine as armplan_runtime.Model is called there."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from armplan_compiler.bundle.manifest import Bundle
from armplan_compiler.ir.graph import Array
from armplan_compiler.pipeline import SourceModel
from armplan_runtime.manifest import read_manifest
from armplan_runtime.meaning import Meaning, Prediction, require_meaning
from armplan_runtime.tensors import InputError, StateFullError, bounded_axes_from, check_inputs, tensors_from

from ..deploy.resident_runner import ResidentRunner
from ..deploy.restarted_runner import RestartedRunner
from ..deploy.runner_failures import LengthsRefused
from ..listener import SILENT, Listener
from ..text import counted
from .non_finite import has_non_finite, warn_of_non_finite


class RemoteModel:
    """Made by `Job.load`. It keeps the connection, and the open model with its state on the board, until it is closed.

    Threads may share one; their calls take turns.
    """

    def __init__(
        self,
        bundle: Bundle,
        runner: ResidentRunner | RestartedRunner,
        threads: int,
        release: Callable[[], None],
        listener: Listener = SILENT,
        source: SourceModel | Bundle | None = None,
    ) -> None:
        manifest = read_manifest(bundle.folder)
        self.inputs, self.outputs = tensors_from(manifest["inputs"]), tensors_from(manifest["outputs"])
        self.input_axes, self.output_axes = (bounded_axes_from(manifest[key]) for key in ("inputs", "outputs"))
        self.state = tensors_from(manifest.get("state", []))
        self.labels: tuple[str, ...] = tuple(manifest.get("labels", ()))
        self.meaning = Meaning.from_json(manifest.get("meaning"))
        self.layers: list[dict[str, Any]] = manifest["layers"]
        self.threads = threads
        self._runner: ResidentRunner | RestartedRunner | None = runner
        self._listener = listener
        # The reference cannot follow a state that stays on the board.
        self._source = source if source and not self.state else bundle
        self._has_seen_non_finite = False
        self._release = weakref.finalize(self, release)
        self._lock = threading.Lock()

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        (outputs,) = self._run_batch([self._checked(inputs)], independent=False)
        return outputs

    def run_many(self, samples: Iterable[Mapping[str, Array]], independent: bool = False) -> Iterator[dict[str, Array]]:
        """Yields each sample's outputs. The samples go in batches, so that the board does not wait for the network.

        The state moves on as with `run`. With `independent`, it stays as it is, and each sample sees the first state.
        """
        # A generator of samples may fill the same buffer for each.
        copies = ({name: array.copy() for name, array in self._checked(sample).items()} for sample in samples)
        while batch := list(islice(copies, self._open_runner().batch_size)):
            self._listener.step(f"Running {counted(len(batch), 'sample')}")
            yield from self._run_batch(batch, independent)

    def predictions(self, outputs: Mapping[str, Array], most: int | None = None) -> list[Prediction]:
        """Reads a run's outputs as a classifier's top five, or as a detector's detections."""
        return require_meaning(self.meaning).predictions(outputs, self.outputs, self.labels, most)

    def profile(self, inputs: Mapping[str, Array]) -> list[dict[str, Any]]:
        """One inference: `layers`, each with its `seconds`."""
        with self._lock:
            try:
                times = self._open_runner().profile(self._checked(inputs))
            except LengthsRefused as refusal:
                raise _as_on_the_board(refusal) from None
        return [layer | {"seconds": ns / 1e9} for layer, ns in zip(self.layers, times, strict=True)]

    def state_length(self, name: str) -> int:
        """The value that a length of the state, such as the tokens in a cache, has for the next run."""
        with self._lock:
            lengths = self._open_runner().state_lengths
            if name not in lengths:
                raise KeyError(f"the state has no length called {name!r}")
            return lengths[name]

    def reset(self) -> None:
        """Restores the state that the model started with."""
        with self._lock:
            self._open_runner().reset()

    def close(self) -> None:
        with self._lock:
            self._runner = None
            self._release()

    def __enter__(self) -> RemoteModel:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _run_batch(self, batch: Sequence[dict[str, Array]], independent: bool) -> Iterator[dict[str, Array]]:
        """Yields the outputs that came before a refused sample, and then raises."""
        with self._lock:
            outputs, refusal = self._open_runner().run(batch, independent)
            self._warn_of_first_non_finite(batch, outputs)
        yield from outputs
        if refusal:
            raise _as_on_the_board(refusal)

    def _warn_of_first_non_finite(
        self, records: Sequence[Mapping[str, Array]], results: Sequence[Mapping[str, Array]]
    ) -> None:
        """Only the first such run is judged, since the reference is slow and some models always give infinities."""
        for inputs, outputs in zip(records, results, strict=False):
            if not self._has_seen_non_finite and has_non_finite(outputs):
                self._has_seen_non_finite = True
                warn_of_non_finite([outputs], [inputs], self._source, self._listener)

    def _checked(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        self._open_runner()
        return check_inputs(self.inputs, inputs, self.input_axes)

    def _open_runner(self) -> ResidentRunner | RestartedRunner:
        if self._runner is None:
            raise ValueError("the model is closed")
        return self._runner


def _as_on_the_board(refusal: LengthsRefused) -> InputError:
    return (StateFullError if refusal.is_state_full else InputError)(str(refusal))
