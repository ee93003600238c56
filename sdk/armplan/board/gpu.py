"""The OpenCL device that a plan ran on, and what users must be told about it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from armplan_compiler.bundle.manifest import Bundle

from ..listener import Listener


@dataclass(frozen=True)
class OpenclDevice:
    name: str
    driver: str
    is_gpu: bool
    has_fp16: bool
    has_dot: bool
    """Arm's int8 dot product."""

    is_tuned: bool
    """`sdk tune` has stored this plan's fastest kernel settings on the board."""

    @staticmethod
    def of(about: Mapping[str, Any]) -> OpenclDevice:
        """`about` is the `device` object of the runner's answer or of a saved report."""
        name, driver, *flags = (about[field.name] for field in fields(OpenclDevice))
        return OpenclDevice(str(name), str(driver), *map(bool, flags))

    @property
    def warning(self) -> str | None:
        return (
            None if self.is_gpu else f"the OpenCL device {self.name} is not a GPU, so its times say nothing about one"
        )


class DeviceReporter:
    """Tells the user about the device, the first time that a runner reports it."""

    def __init__(self, bundle: Bundle, listener: Listener) -> None:
        self._bundle, self._listener = bundle, listener
        self.device: OpenclDevice | None = None

    def update(self, about: Mapping[str, Any]) -> None:
        known, device = self.device, OpenclDevice.of(about)
        self.device = device
        if known:
            return
        self._listener.notice(f"the OpenCL device is {device.name} ({device.driver})")
        if device.warning:
            self._listener.warn(device.warning)
        if not device.has_fp16 and any(layer.dtype == "float16" and layer.macs for layer in self._bundle.layers):
            self._listener.notice("it lacks cl_khr_fp16, so tensors are stored in fp16 and computed in float32")
        if about["cache_failed"]:
            self._listener.notice("its programs cannot be kept in ~/.cache there, so every start compiles them again")
