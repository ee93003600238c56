"""A bundle, loaded and ready to run."""

from __future__ import annotations

import math
import os
import threading
import weakref
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Iterator, Mapping, Sequence

import numpy as np

from .library import BAD_SHAPE, MAX_THREADS, STATE_FULL, device_name, ffi, load_library, memory_of, open_model, text
from .manifest import LIBRARY, MANIFEST, WEIGHTS, BundleError, read_manifest, require_whole
from .meaning import Meaning, Prediction, require_meaning
from .tensors import InputError, StateFullError, Tensor, bounded_axes_from, check_inputs, tensors_from

if TYPE_CHECKING:
    from numpy.typing import NDArray

_models: weakref.WeakSet[Model] = weakref.WeakSet()


def _repair_models() -> None:
    for model in _models:
        model._after_fork()


os.register_at_fork(after_in_child=_repair_models)


class Model:
    """Threads may share a Model; its calls are serialized. `threads` defaults to the board's count of big cores."""

    def __init__(self, bundle: str | os.PathLike[str], threads: int | None = None) -> None:
        folder = Path(bundle).resolve()  # a deployment may move the link `current` at any moment
        manifest = read_manifest(folder)
        require_whole(folder, manifest, (MANIFEST, LIBRARY, WEIGHTS))
        try:
            self.target: dict[str, Any] = manifest["target"]
            self.layers: list[dict[str, Any]] = manifest["layers"]
            self.inputs, self.outputs = tensors_from(manifest["inputs"]), tensors_from(manifest["outputs"])
            self.input_axes, self.output_axes = (bounded_axes_from(manifest[key]) for key in ("inputs", "outputs"))
            self.state = tensors_from(manifest.get("state", []))
            self.labels: tuple[str, ...] = tuple(manifest.get("labels", ()))
            self.meaning = Meaning.from_json(manifest.get("meaning"))
            self.threads: int = self.target["threads"] if threads is None else threads
        except (KeyError, TypeError, ValueError):
            raise BundleError(f"{folder / MANIFEST} is damaged. Compile the model again.") from None
        if not isinstance(self.threads, (int, np.integer)) or not 1 <= self.threads <= MAX_THREADS:
            raise ValueError(f"threads must be a whole number from 1 to {MAX_THREADS}, not {self.threads!r}")

        self._library = library = load_library(folder, self.target)
        plan = library.armplan_plan
        inputs = [library.ap_input_tensor(plan, i) for i in range(library.ap_input_count(plan))]
        outputs = [library.ap_output_tensor(plan, i) for i in range(library.ap_output_count(plan))]
        agrees = _describe(self.inputs, inputs) and _describe(self.outputs, outputs)
        if not agrees or library.ap_layer_count(plan) != len(self.layers):
            raise BundleError(f"the files of {folder} come from different compiles. Copy the bundle again.")

        self._lock, self._is_closed, self._state_is_torn = threading.Lock(), False, False
        _models.add(self)
        self._run = library.ap_run
        self._run_on = library.ap_run_on if manifest.get("borrows_input") else None
        self._model = open_model(library, folder, self.threads)
        self.device = device_name(library, self._model) if manifest.get("backend") == "opencl" else None
        """The name of the OpenCL device, for a plan that uses one."""
        self.input_views = _views(self.inputs, self._model, library.ap_input)
        self.output_views = _views(self.outputs, self._model, library.ap_output)
        for view in self.output_views.values():
            view.flags.writeable = False
        self._whole_inputs, self._whole_outputs = dict(self.input_views), dict(self.output_views)
        feeds = [(name, view, view.shape, view.dtype) for name, view in self.input_views.items()]
        self._only_input = feeds[0] if len(feeds) == 1 and not self.input_axes else None

    def run(self, inputs: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        """One inference. The results are copies, and the caller's to keep."""
        try:  # This is `_locked`, written out, since a tiny model would notice a generator's cost.
            with self._lock:
                return self._results_for(inputs)
        finally:
            if self._is_closed:
                self.close()

    def invoke(self) -> None:
        """One inference with no copies, from `input_views` to `output_views`. It may overwrite the inputs."""
        with self._locked():
            self._require_open()
            if status := self._run(self._model):
                self._fail(status)
            if self.output_axes:
                self._shape_output_views()

    def predictions(self, outputs: Mapping[str, NDArray[Any]], most: int | None = None) -> list[Prediction]:
        """Reads a run's outputs as a classifier's top five, or as a detector's detections."""
        return require_meaning(self.meaning).predictions(outputs, self.outputs, self.labels, most)

    def set_input_shape(self, name: str, shape: Sequence[int]) -> None:
        """Gives an input with bounded axes its shape for `invoke`, and a new entry in `input_views`."""
        with self._locked():
            self._require_open()
            if name not in self.input_axes or len(shape) != len(self.input_axes[name]):
                raise InputError(f"the inputs with bounded axes are {self.input_axes}, not {name!r} of shape {shape}")
            self._set_input_shape(name, shape)

    def state_length(self, name: str) -> int:
        """The value that a length of the state, such as the tokens in a cache, has for the next run."""
        with self._locked():
            self._require_open()
            length: int = self._library.ap_state_length(self._model, name.encode()) if self.state else -1
        if length < 0:
            raise KeyError(f"the state has no length called {name!r}")
        return length

    def reset(self) -> None:
        """Restores the state that the model started with."""
        with self._locked():
            self._state_is_torn = False
            self._require_open()
            if self.state:
                self._library.ap_reset(self._model)

    def profile(self, inputs: Mapping[str, NDArray[Any]]) -> list[dict[str, Any]]:
        """Runs one inference, and returns the entries of `layers`, each with its `seconds`."""
        nanoseconds = ffi.new("uint64_t[]", len(self.layers))
        with self._locked():
            self._feed(inputs)
            if status := self._library.ap_profile(self._model, nanoseconds):
                self._fail(status)
        return [{**layer, "seconds": nanoseconds[i] / 1e9} for i, layer in enumerate(self.layers)]

    def close(self) -> None:
        """Frees the threads and memory, as soon as no call is in progress and no view of them is left.

        It never waits, so a signal handler may call it during a run.
        """
        self._is_closed, self._only_input = True, None
        if self._lock.acquire(blocking=False):
            self._model, self.input_views, self.output_views = None, {}, {}
            self._whole_inputs, self._whole_outputs = {}, {}
            self._lock.release()

    def __enter__(self) -> Model:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @contextmanager
    def _locked(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        finally:
            if self._is_closed:
                self.close()

    def _after_fork(self) -> None:
        """The thread that held the lock does not exist in the child, and its run stopped halfway."""
        if self._lock.locked():
            self._lock = threading.Lock()
            if self.state:
                self._state_is_torn, self._only_input = True, None

    def _results_for(self, inputs: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        array = self._only_array(inputs)
        if array is not None and self._run_on and array.flags.c_contiguous:
            status = self._run_on(self._model, ffi.from_buffer(array.data))
        else:
            self._feed(inputs, array)
            status = self._run(self._model)
        if status:
            self._fail(status)
        if self.output_axes:
            self._shape_output_views()
        outputs = {}
        for name, view in self.output_views.items():
            outputs[name] = view.copy()
        return outputs

    def _set_input_shape(self, name: str, shape: Sequence[int]) -> None:
        if status := self._library.ap_set_input_shape(self._model, list(self.inputs).index(name), list(shape)):
            self._fail(status)
        self.input_views[name] = _leading(self._whole_inputs[name], shape)

    def _shape_output_views(self) -> None:
        for index, (name, whole) in enumerate(self._whole_outputs.items()):
            if name in self.output_axes:
                shape = ffi.new("int32_t[]", whole.ndim)
                self._library.ap_output_shape(self._model, index, shape)
                self.output_views[name] = _leading(whole, list(shape))

    def _fail(self, status: int) -> None:
        if (self.input_axes or self.state) and status in (BAD_SHAPE, STATE_FULL):
            error = StateFullError if status == STATE_FULL else InputError
            raise error(f"{text(self._library.ap_status_text(status))}.")
        if self.device:  # a CPU plan cannot fail, and those of older bundles return no status at all
            raise BundleError(f"the run failed: {text(self._library.ap_status_text(status))}.")

    def _require_open(self) -> None:
        if self._is_closed:
            raise ValueError("the model is closed")
        if self._state_is_torn:
            raise ValueError("this process was forked during a run, which left the state half updated. Call reset().")

    def _only_array(self, inputs: Mapping[str, NDArray[Any]]) -> NDArray[Any] | None:
        """On a tiny model the checks are a real share of the time, so a single array that clearly fits skips them."""
        if self._only_input and type(inputs) is dict and len(inputs) == 1:
            name, _, shape, dtype = self._only_input
            array = inputs.get(name)
            if type(array) is np.ndarray and array.dtype is dtype and array.shape == shape:
                return array
        return None

    def _feed(self, inputs: Mapping[str, NDArray[Any]], only_array: NDArray[Any] | None = None) -> None:
        if only_array is not None and self._only_input:
            self._only_input[1][...] = only_array
            return
        self._require_open()
        for name, array in self._checked(inputs).items():
            if name in self.input_axes:
                self._set_input_shape(name, array.shape)
            self.input_views[name][...] = array

    def _checked(self, inputs: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        arrays = check_inputs(self.inputs, inputs, self.input_axes)
        for name, array in arrays.items():
            # An output view fed back in may lie where another input is about to go.
            if any(np.may_share_memory(array, view) for view in self._whole_inputs.values()):
                arrays[name] = array.copy()
        return arrays


def _describe(tensors: Mapping[str, Tensor], built: list[Any]) -> bool:
    """Whether plan.json describes the same inputs and outputs as the library."""
    return [(tensor.shape, tensor.dtype.name) for tensor in tensors.values()] == [
        (tuple(one.shape[axis] for axis in range(one.rank)), text(one.dtype)) for one in built
    ]


def _leading(whole: NDArray[Any], shape: Sequence[int]) -> NDArray[Any]:
    """A tensor is dense at its true shape, from the start of its buffer."""
    return whole.reshape(-1)[: math.prod(shape)].reshape(shape)


def _views(tensors: Mapping[str, Tensor], model: Any, locate: Any) -> dict[str, NDArray[Any]]:
    return {
        name: np.ndarray(shape, dtype, memory_of(model, locate(model, index), int(np.prod(shape)) * dtype.itemsize))
        for index, (name, (shape, dtype, _, _)) in enumerate(tensors.items())
    }
