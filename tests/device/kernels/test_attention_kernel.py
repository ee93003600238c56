"""The fused kernel against the formula as written, which is what the reference runs."""

from functools import partial

import numpy as np
import pytest

from armplan_boards import CORES
from armplan_compiler.backends.cpu import CpuBackend
from armplan_compiler.importers.lowerings import attention
from armplan_compiler.ir import builder, ops
from armplan_compiler.ir.graph import constant
from support.kernel_cases import Cases

LOWEST = np.finfo(np.float32).min
SLOW_CORES = [pytest.param(core, marks=pytest.mark.slow) for core in ("cortex-a72", "cortex-a76")]


class AttentionCases(Cases):
    def heads(self, heads, positions, depth, spoil=None):
        """As a projection leaves them. `spoil` has elements to overwrite."""
        values = self.array((1, positions, heads * depth), "float32") / 2
        for place, value in (spoil or {}).items():
            values[0][place] = value
        return attention.split_heads(self.given(values), heads)

    def attend(self, query, key, value, modify=lambda scores: scores, softmax=builder.softmax):
        weights = softmax(modify(attention.attention_scores(query, key)))
        joined = builder.transpose(attention.weighted_values(weights, value), (0, 2, 1, 3))
        self.check(ops.Reshape((joined.size,)), joined, rtol=1e-5, atol=3e-6)

    def sized(self, queries, keys, depth=8, value_depth=8, **options):
        self.attend(
            self.heads(2, queries, depth), self.heads(1, keys, depth), self.heads(1, keys, value_depth), **options
        )

    def run(self, core, threads=1):
        kinds = [node.op.kind for node in CpuBackend(CORES[core]).select_kernels(self.graph).order]
        assert kinds.count("Attention") == len(self.outputs) and not {"Softmax", "Transpose", "neg"} & set(kinds)
        super().run(core, threads)


def causal(offset=0, fill=-np.inf):
    return lambda scores: builder.where(
        attention.causal_mask(*scores.shape[-2:], offset), scores, constant(fill, "float32")
    )


def without_nan(scores):
    weights = builder.softmax(scores)
    is_nan = builder.unary("not", builder.binary("equal", weights, weights))
    return builder.where(is_nan, constant(0, "float32"), weights)


def add_shapes(cases):
    for sizes in (1, 1, 1, 1), (1, 300, 37, 44), (5, 17, 4, 3), (6, 2, 3, 1), (33, 31, 13, 22), (13, 530, 8, 20):
        cases.sized(*sizes)
    turned = [builder.move_axis(cases.any((1, 2, 6, 21)), -1, -2) for _ in range(2)]
    cases.attend(cases.heads(4, 9, 6), *turned)
    cases.attend(cases.heads(20, 1, 4), cases.heads(2, 7, 4), cases.heads(2, 7, 4))
    for pairs, interleaved in (5, False), (4, False), (3, True):
        angles = [cases.any((7, pairs)) for _ in range(2)]
        query, key = (attention.rotated(cases.heads(2, 7, 2 * pairs), *angles, interleaved) for _ in range(2))
        cases.attend(builder.div(query, 4), builder.div(key, 4), cases.heads(2, 7, 3))


def add_masks(cases):
    for queries, keys in (1, 21), (19, 290):
        for shape in (keys,), (2, queries, keys), (queries, 1):
            cases.sized(queries, keys, modify=partial(builder.add, cases.any(shape)))
        mask, fill = cases.any((queries, keys), "bool"), constant(-3, "float32")
        cases.sized(queries, keys, modify=partial(builder.where, mask, otherwise=fill))
        cases.sized(queries, keys, modify=partial(builder.where, mask, fill))
        cases.sized(queries, keys, modify=lambda x: builder.clip(attention.soft_capped(x, 1.5), -0.5))
        cases.sized(queries, keys, modify=causal(keys - queries))
    cases.sized(50, 50, modify=causal())


def add_rows_without_keys(cases):
    for softmax in builder.softmax, attention.safe_softmax, without_nan:
        for queries in 3, 12:
            for spoil in {}, {(39, 1): np.inf}:
                query, key = cases.heads(1, queries, 4, {(2, 0): np.nan}), cases.heads(1, 40, 4)
                cases.attend(query, key, cases.heads(1, 40, 4, spoil), causal(-2), softmax)
    late = cases.given(np.where(np.arange(300) < 280, -np.inf, 0), "float32")
    cases.sized(9, 300, modify=lambda x: builder.add(x, late))


def add_keys_that_must_not_be_skipped(cases):
    def padded(fill, count=20):
        return lambda x: builder.add(x, cases.given(np.where(np.arange(x.shape[-1]) < count, 0, fill), "float32"))

    for keys in 60, 300:
        for fill in -np.inf, LOWEST, -1e4:
            cases.sized(9, keys, modify=padded(fill))
        cases.sized(9, keys, modify=padded(LOWEST, count=0))
        cases.sized(9, keys, modify=causal(-4, fill=-1e9))
        for in_key, in_value in ({(-1, 3): np.nan}, {}), ({}, {(-1, 3): np.inf}), ({(-1, 3): 1e9}, {}):
            key, value = cases.heads(1, keys, 4, in_key), cases.heads(1, keys, 4, in_value)
            cases.attend(cases.heads(1, 9, 4), key, value, padded(-1e4))


@pytest.mark.parametrize("core", ["portable", "cortex-a9", "cortex-a53", *SLOW_CORES])
def test_attention(core):
    cases = AttentionCases()
    for add in add_shapes, add_masks, add_rows_without_keys, add_keys_that_must_not_be_skipped:
        add(cases)
    cases.run(core)


@pytest.mark.parametrize("core", ["portable", "cortex-a53"])
def test_threads_share_the_strips_of_several_chunks(core, shrink_cache):
    shrink_cache(core, 4000)
    cases = AttentionCases()
    cases.sized(170, 150, modify=causal())
    cases.sized(1, 150)
    cases.run(core, threads=3)
