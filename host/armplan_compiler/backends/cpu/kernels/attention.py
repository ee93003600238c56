"""Fused attention: its tiles, its blocks of queries and keys, and the scratch memory that they take. Also rotary."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate

from armplan_boards.cores import Core

from ....ir.sizes import capacity, varies
from ....schedule.kernel import Call, CallSite, Cost, Field, Reread
from ..fused_attention import FusedAttention, Modification, ScoreModifier
from ..neon.conv_tile import DEPTH_STEP, Packing, Tile, round_up
from ..rotary import Rotary
from . import products
from .rows import any_axis, row, to_float32
from .timing import Cycles, in_parts

SCORE_GROUP = 16
MOST_SHARING_HEADS = 8
MOST_BLOCK_KEYS = 256
STRIP_ROWS = 16
"""About this many rows of scores stay in L1 beside a panel."""

FEWEST_PACKED = 6
"""Fewer queries do not repay packing."""

SCORE = Cycles(16, 8.5, 4.6, 2.4)
"""Its part in the maximum, its exponential and its part in the sum."""

MODIFIED_SCORE = Cycles(2.2, 1.6, 0.8, 0.4)
TANH = Cycles(30, 14, 10, 5)
ROW_OF_BLOCK = Cycles(80, 70, 30, 20)
COPIED_ELEMENT = Cycles(2, 1.5, 0.8, 0.4)
TURNED_ELEMENT = Cycles(5, 3.5, 1.2, 0.7)
STRIP_OF_BLOCK = Cycles(500, 400, 200, 150)


@dataclass(frozen=True)
class _Blocking:
    """All sizes are capacities."""

    core: Core
    queries: int
    keys: int
    depth: int
    value_depth: int
    sharing_heads: int

    @staticmethod
    def of(op: FusedAttention, core: Core) -> "_Blocking":
        (queries, depth), (keys, value_depth) = op.query.shape[-2:], op.value.shape[-2:]
        repeats = [loop.size if loop.strides == (0,) else 1 for view in (op.key, op.value) for loop in view.batch[-1:]]
        sharing_heads = 1 if varies(*repeats) else math.gcd(*repeats) or 1
        return _Blocking(core, capacity(queries), max(capacity(keys), 1), depth, value_depth, sharing_heads)

    @property
    def row_bytes(self) -> int:
        """Of a key with its value, and of a query with its result."""
        return 4 * (self.depth + self.value_depth)

    @cached_property
    def block_keys(self) -> int:
        """Four threads may share the L2 cache."""
        most = min(max(self.core.l2_bytes // 8 // self.row_bytes, 4 * SCORE_GROUP), MOST_BLOCK_KEYS)
        return round_up(_evened(self.keys, most), SCORE_GROUP)

    @cached_property
    def tiles(self) -> tuple[Tile, ...]:
        """For the scores and for the values; none if they are read in place. Skipped keys must start a panel."""
        if self.core.architecture == "native" or self.queries < FEWEST_PACKED:
            return ()
        core, rows, keys = self.core, self.queries, min(self.block_keys, self.keys)
        return (
            products.choose_tile(
                core, rows, self.depth, keys, Packing.AT_RUN_TIME, lambda x: SCORE_GROUP % x.channels == 0
            ),
            products.choose_tile(core, rows, keys, self.value_depth, Packing.AT_RUN_TIME_ANY_DEPTH),
        )

    @cached_property
    def strip_rows(self) -> int:
        return round_up(min(STRIP_ROWS, self.queries), math.lcm(*(tile.pixels for tile in self.tiles)))

    @property
    def strips(self) -> int:
        return -(-self.queries // self.strip_rows)

    @cached_property
    def chunk_strips(self) -> int:
        """How many go through the keys together."""
        most = max(self.core.l2_bytes // 4 // self.row_bytes // self.strip_rows, 4)
        return _evened(self.strips * min(self.sharing_heads, MOST_SHARING_HEADS), most)

    @cached_property
    def total_stride(self) -> int:
        return round_up(round_up(self.value_depth, self.tiles[1].channels if self.tiles else 1), 16)

    @cached_property
    def scratch_floats(self) -> dict[str, int]:
        rows = self.chunk_strips * self.strip_rows
        sizes = {"queries": rows * self.depth, "totals": rows * self.total_stride, "maxima": rows + 4, "sums": rows + 4}
        sizes["scores"] = self.strip_rows * (self.block_keys + SCORE_GROUP)
        sizes["weighted"] = self.strip_rows * self.total_stride
        if self.tiles:
            sizes["keys"] = products.panel_floats(self.tiles[0], self.depth, self.block_keys)
            sizes["values"] = products.panel_floats(self.tiles[1], self.block_keys, self.value_depth)
        return {name: round_up(size, 16) for name, size in sizes.items()}

    def product_cycles(self, rows: int, keys: int) -> float:
        if not self.tiles:
            return products.in_place_cycles(self.core, rows, self.depth + self.value_depth, keys)
        scores, values = self.tiles
        values = replace(values, runs=replace(values.runs, length=round_up(keys, DEPTH_STEP)))
        return products.packed_cycles(scores, rows, keys) + products.packed_cycles(values, rows, self.value_depth)


def _evened(count: int, most: int) -> int:
    """The size of the fewest equal parts of at most that size."""
    return -(-count // -(-count // most))


def _cost(op: FusedAttention, site: CallSite) -> Cost:
    core, plan, heads = site.core, _Blocking.of(op, site.core), capacity(math.prod(op.query.shape[:-2]))
    rates = [SCORE, *(TANH if modifier.kind == Modification.TANH else MODIFIED_SCORE for modifier in op.modifiers)]

    def of_strip(rows: int, keys: int) -> float:
        scores = sum(rate.times(rows * round_up(keys, SCORE_GROUP), core) for rate in rates)
        gathering = ROW_OF_BLOCK.times(rows, core) + COPIED_ELEMENT.times(rows * plan.value_depth, core)
        return STRIP_OF_BLOCK.times(1, core) + plan.product_cycles(rows, keys) + scores + gathering

    attending = _share_before_future(op) * sum(
        strips * blocks * of_strip(rows, keys)
        for rows, strips in in_parts(plan.queries, plan.strip_rows)
        for keys, blocks in in_parts(plan.keys, plan.block_keys)
    )
    cycles = heads * (attending + COPIED_ELEMENT.times(plan.queries * plan.depth, core))
    groups, passes = heads // plan.sharing_heads, -(-plan.strips * plan.sharing_heads // plan.chunk_strips)
    group_bytes, scratch_bytes = plan.keys * plan.row_bytes, 4 * sum(plan.scratch_floats.values())
    packing = products.PACKED_ELEMENT.times(groups * passes * group_bytes // 4, core) if plan.tiles else 0
    rereads = [Reread(groups * (passes - 1) * group_bytes, group_bytes + scratch_bytes)]
    return Cost(cycles + packing, scratch_bytes=scratch_bytes, rereads=rereads)


def _share_before_future(op: FusedAttention) -> float:
    """The share of the scores that a causal mask leaves to compute, in whole strips and groups."""
    queries, keys = capacity(op.query.shape[-2]), max(capacity(op.value.shape[-2]), 1)
    offsets = [capacity(x.offset) for x in op.modifiers if x.kind == Modification.FILL_FUTURE]
    reach = min(offsets, default=keys) + (STRIP_ROWS + SCORE_GROUP) // 2
    return sum(min(max(query + reach, 0), keys) for query in range(queries)) / (queries * keys)


def _modifier(modifier: ScoreModifier, mask_input: int) -> dict[str, Field]:
    fields: dict[str, Field] = {"kind": f"AP_{modifier.kind.name}"}
    if modifier.mask:
        fields |= {"input": mask_input, "mask": products.matrix_stack(modifier.mask)}
    return fields | {"value": to_float32(modifier.value), "offset": modifier.offset}


def _attention(op: FusedAttention, site: CallSite) -> Call:
    plan, (*heads, queries, _) = _Blocking.of(op, site.core), op.query.shape
    strips = (queries + plan.strip_rows - 1) // plan.strip_rows
    views = {"query": op.query, "key": op.key, "value": op.value, "output": op.output}
    fields: dict[str, Field] = {
        "queries": queries,
        "keys": op.value.shape[-2],
        "depth": plan.depth,
        "value_depth": plan.value_depth,
        **{name: products.matrix_stack(view) for name, view in views.items()},
        "scale": to_float32(op.scale),
        "zero_rows": f"AP_ZERO_{op.zero_rows.name}",
        "strip_rows": plan.strip_rows,
        "strips": strips,
        "chunk_strips": plan.chunk_strips,
        "block_keys": plan.block_keys,
        "sharing_heads": plan.sharing_heads,
        "total_stride": plan.total_stride,
        "fewest_packed": FEWEST_PACKED if plan.tiles else "INT32_MAX",
        **dict(zip(("score_tile", "value_tile"), map(products.tile_fields, plan.tiles), strict=False)),
        "scratch": dict(zip(plan.scratch_floats, accumulate(plan.scratch_floats.values(), initial=0), strict=False)),
    }
    if op.modifiers:
        mask_inputs = accumulate((bool(modifier.mask) for modifier in op.modifiers), initial=3)
        fields |= {"modifier_count": len(op.modifiers), "modifiers": list(map(_modifier, op.modifiers, mask_inputs))}
    return Call(
        "ap_attention",
        "attention.h",
        "ap_attention_layer",
        fields,
        math.prod(heads) * strips,
        variant=" ".join(["attention", *(f"{tile.pixels}x{tile.channels}" for tile in plan.tiles)]),
        also_needs=("scores.h", "product.h"),
    )


def _rotary(op: Rotary, site: CallSite) -> Call:
    *matrices, rows, depth = site.node.shape
    fields: dict[str, Field] = {
        "rows": rows,
        "pairs": depth // 2,
        "operands": list(map(products.matrix_stack, op.views)),
    }
    function = "ap_rotary_interleaved" if op.interleaved else "ap_rotary_halves"
    return Call(function, "rotary.h", "ap_rotary_layer", fields, math.prod(matrices))


def _rotary_cost(op: Rotary, site: CallSite) -> Cost:
    return Cost(TURNED_ELEMENT.times(site.node.size, site.core))


KERNELS = [
    row(FusedAttention, _attention, cost=_cost, honours_lengths=any_axis),
    row(Rotary, _rotary, cost=_rotary_cost, honours_lengths=any_axis),
]
