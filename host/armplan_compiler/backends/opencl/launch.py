"""What the runtime needs to build and start one kernel: the `ap_opencl_layer` of native/opencl/opencl.h."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from ...ir.graph import Array, Node
from ...schedule.kernel import Call, Field, StringConstant
from ..source_paths import OPENCL, PACKAGE
from .fused_op import FusedOp

ENOUGH_WORK_ITEMS = 256
"""This many threads fill one Mali core. A blocking that gives fewer work items is not chosen as the default."""

CAPACITIES = {"sources": 4, "constants": 20, "blockings": 8}
"""The lengths of the struct's arrays. C compilers drop what does not fit, with only a warning."""

MOST_WORK_PER_LAUNCH, ELEMENT_WORK = 100_000_000, 16
"""In multiply-adds. Panfrost ends a job after 500 ms, which this allows for at 0.2 GMAC/s."""


class Blocking(NamedTuple):
    pixels: int
    vectors: int


@dataclass(frozen=True)
class Grid:
    """The work of a kernel, which its blockings divide."""

    vectors: int
    pixels: int
    layers: int = 1
    blockings: Sequence[Blocking] = (Blocking(1, 1),)
    """They are in order of preference. The last must be a single vector."""

    work_group_size: int = 0
    """The work-group size that the kernel requires if its work items cooperate, or else 0."""

    def work_items(self, blocking: Blocking) -> tuple[int, int, int]:
        return -(-self.vectors // blocking.vectors), -(-self.pixels // blocking.pixels), self.layers

    def candidates(self) -> list[Blocking]:
        """The blockings that are worth timing, with the default first."""
        fitting = [one for one in self.blockings if one.pixels <= self.pixels and one.vectors <= self.vectors]
        default = next((one for one in fitting if math.prod(self.work_items(one)) >= ENOUGH_WORK_ITEMS), fitting[-1])
        return [default, *(one for one in fitting if one != default)]


@dataclass(frozen=True)
class Launch:
    files: Sequence[str]
    """Files in native/opencl/kernels. The layer's own source goes after common.cl and before these."""

    text: str
    constants: Sequence[Array]
    grid: Grid

    @property
    def sources(self) -> list[StringConstant]:
        return [_file("common"), StringConstant("layer_cl", self.text), *map(_file, self.files)]

    def call(self, node: Node, kernel: str) -> Call:
        sources, blockings = self.sources, self.grid.candidates()
        fields: dict[str, Field] = {
            "action": "AP_LAUNCH",
            "sources": sources,
            "source_count": len(sources),
            "constants": self.constants,
            "constant_count": len(self.constants),
            "extent": (self.grid.vectors, self.grid.pixels, self.grid.layers),
            "team": self.grid.work_group_size,
            "blockings": blockings,
            "blocking_count": len(blockings),
            "parts": -(-_work_of(node) // MOST_WORK_PER_LAUNCH),
        }
        counts = {"sources": len(sources), "constants": len(self.constants), "blockings": len(blockings)}
        assert all(counts[name] <= CAPACITIES[name] for name in CAPACITIES), f"{node} has too many of {counts}"
        return device_call(node, kernel, fields)


def _work_of(node: Node) -> int:
    head = FusedOp.of(node).head
    return max(head.op.steps(head), ELEMENT_WORK * max(x.size for x in (node, *node.inputs)))


def device_call(node: Node, kernel: str, fields: Mapping[str, Field]) -> Call:
    """A step that the plan's accelerator runs, in place of a C kernel."""
    members = {"name": StringConstant("name", node.name), **fields}
    return Call("NULL", None, "ap_opencl_layer", members, work=1, variant=kernel)


@cache
def _file(name: str) -> StringConstant:
    return StringConstant(
        f"{name}_cl", (PACKAGE.parent / OPENCL / "kernels" / f"{name}.cl").read_text(encoding="utf-8")
    )
