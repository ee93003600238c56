"""The result of code generation: the parts of a bundle that depend on the model."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from ..ir.graph import Shape


@dataclass(frozen=True)
class Layer:
    """One kernel call, as the profile shows it."""

    name: str
    kind: str
    kernel: str
    shape: Shape
    dtype: str
    macs: int
    stage: int
    """Layers of one stage run together, band by band."""

    live_bytes: int
    """How much of the arena is in use while it runs."""

    backend: str = field(default="cpu", kw_only=True)
    """Where it runs: "cpu" or "opencl". Transfers between the two count as CPU layers."""

    predicted_cycles: int | None = field(default=None, kw_only=True)
    """On one thread, with bounded axes at their capacity. None in OpenCL plans and in older bundles."""


@dataclass(frozen=True)
class LayerSizes:
    """A layer's shape and MACs as they follow from the lengths. The Layer has them at their capacity."""

    shape: Shape
    macs: int


@dataclass(frozen=True)
class Plan:
    sources: Mapping[str, str]
    """Generated files by name: plan.h, plan.c, on ARM tiles.S, and for OpenCL programs.h."""

    kernels: tuple[str, ...]
    """The .c files of native/kernels that it calls."""

    weights: bytes
    layers: tuple[Layer, ...]
    arena_bytes: int
    """The size of all activations and scratch memory, with one thread."""

    scratch_bytes: int
    """The memory that each further thread adds."""

    backend: str = "cpu"
    varying_layers: Mapping[int, LayerSizes] = field(default_factory=dict)
    """By their index in `layers`."""

    predicted_cycles: int | None = None
    """For one inference on one thread, called from Python. None for a plan that uses the GPU."""

    borrows_input: bool = False
    """Whether `ap_run_on` can spare the copy of its input."""

    precision: str | None = None
    """The types that a notable share of its products are made in, the commonest first."""
