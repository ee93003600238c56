"""A model on a board, called from this machine as armplan_runtime.Model is called there."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

from armplan_compiler.bundle.manifest import Bundle
from armplan_compiler.ir.graph import Array
from armplan_runtime.manifest import read_manifest
from armplan_runtime.tensors import check_inputs, tensors_from

from ..deploy.runner import Runner


class RemoteModel:
    """Made by `Job.load`. It keeps the connection, and its files on the board, until it is closed.

    Threads may share one; their calls take turns.
    """

    def __init__(self, bundle: Bundle, runner: Runner, threads: int, release: Callable[[], None]) -> None:
        manifest = read_manifest(bundle.folder)
        self.inputs, self.outputs = tensors_from(manifest["inputs"]), tensors_from(manifest["outputs"])
        self.layers: list[dict[str, Any]] = manifest["layers"]
        self.threads = threads
        self._runner: Runner | None = runner
        self._release = weakref.finalize(self, release)
        self._lock = threading.Lock()

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        with self._lock:
            return self._runner_with(inputs).run()[0]

    def run_many(self, samples: Iterable[Mapping[str, Array]]) -> Iterator[dict[str, Array]]:
        """Yields each sample's outputs. The samples go in batches, and the runner starts once for each batch."""
        checked = (self._copied(sample) for sample in samples)
        while batch := list(islice(checked, self._open_runner().batch_size)):
            with self._lock:
                outputs = self._open_runner().run_batch(batch)
            yield from outputs

    def profile(self, inputs: Mapping[str, Array]) -> list[dict[str, Any]]:
        """One inference: `layers`, each with its `seconds`."""
        with self._lock:
            times = self._runner_with(inputs).repeat("profile", 1, 0)["layers_ns"]
        return [layer | {"seconds": ns / 1e9} for layer, ns in zip(self.layers, times, strict=True)]

    def close(self) -> None:
        with self._lock:
            self._runner = None
            self._release()

    def __enter__(self) -> RemoteModel:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _copied(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """A generator of samples may fill the same buffer for each."""
        return {name: array.copy() for name, array in check_inputs(self.inputs, inputs).items()}

    def _runner_with(self, inputs: Mapping[str, Array]) -> Runner:
        runner = self._open_runner()
        runner.send_inputs(check_inputs(self.inputs, inputs))
        return runner

    def _open_runner(self) -> Runner:
        if self._runner is None:
            raise ValueError("the model is closed")
        return self._runner
