"""A decoder's step appends to its key-value caches in place, and reads them where they lie."""

import re
from dataclasses import replace

import numpy as np
import pytest

from armplan_boards import CORES, load_board
from armplan_compiler.backends.cpu import CpuBackend
from armplan_compiler.bundle.sources import gather_sources
from armplan_compiler.bundle.toolchain import build_runner
from armplan_compiler.errors import UsageError
from armplan_compiler.importers import Diagnosis, ImportOptions, import_model
from armplan_compiler.ir import builder, reference
from armplan_compiler.ir.graph import Graph, State, constant, placeholder
from armplan_compiler.ir.signature import pack_tensors, tensors_of
from armplan_compiler.ir.sizes import Length, lengths_in
from armplan_compiler.passes import simplify
from armplan_compiler.schedule.planner import make_schedule
from armplan_runtime import Model
from support.decoders import DEPTH, EXPORTS, HEADS, decoder, logits_of_onnx_runtime, options_for, steps_of
from support.onnx_models import noise, saved
from support.planning import make_bundle, make_plan
from support.plans import emulator, run_command, run_sequence


def imported(export, folder, tokens="1", **changes):
    path = saved(decoder(export), folder)
    return path, simplify(import_model([path], ImportOptions(**options_for(export, tokens) | changes)))


def layers_of(graph):
    return [step.node for step in make_schedule(graph, CpuBackend(CORES["cortex-a53"])).program.steps]


@pytest.mark.parametrize(
    ("export", "core", "tokens", "counts"),
    [
        ("with past", "cortex-a76", "1..6", [6, 1, 5, 2, 4, 3]),
        ("merged", "cortex-a9", "1..6", [1, 6, 3, 1, 5]),
    ],
)
def test_a_decoder_matches_onnx_runtime(export, core, tokens, counts, tmp_path):
    (path, graph), steps = imported(export, tmp_path, tokens), steps_of(counts)
    assert list(graph.inputs) == list(steps[0]) and list(graph.outputs) == ["logits"]
    results = run_sequence(graph, core, steps, threads=2)
    for actual, expected in zip(results, logits_of_onnx_runtime(path, export, steps), strict=True):
        np.testing.assert_allclose(actual["logits"], expected, rtol=1e-4, atol=1e-4, strict=True)


@pytest.mark.parametrize("tokens", ["1", "1..6"])
@pytest.mark.parametrize("export", EXPORTS)
def test_only_the_mask_grows_with_the_cache(export, tokens, tmp_path):
    layers = layers_of(imported(export, tmp_path, tokens)[1])
    growing = [x for x in layers if any("past" in length.name for length in lengths_in(*x.shape))]
    assert growing and not [x for x in growing if {DEPTH, HEADS} & set(x.shape)]
    assert not [x for x in layers if "encoder" in str(x.inputs) and x.op.kind != "Attention"]


def test_the_encoders_cache_is_written_once(tmp_path):
    (path, graph), steps = imported("passed through", tmp_path), steps_of([1] * 4)
    model = Model(make_bundle(graph, load_board("local"), tmp_path / "bundle").folder)
    for step, expected in zip(steps, logits_of_onnx_runtime(path, "passed through", steps), strict=True):
        model.set_input_shape("attention_mask", step["attention_mask"].shape)
        for name in step if step is steps[0] else ("input_ids", "attention_mask"):
            model.input_views[name][...] = step[name]
        model.invoke()
        np.testing.assert_allclose(model.output_views["logits"], expected, rtol=1e-4, atol=1e-4, strict=True)


def test_a_merged_decoder_is_told_which_branch_remembers(tmp_path):
    with pytest.raises(Diagnosis, match=r"--dim past_sequence_length=0\.\.128") as refusal:
        imported("merged", tmp_path, constants={}, dims={})
    assert {obstacle.kind for obstacle in refusal.value.obstacles} == {"input"} and not refusal.value.cut
    with pytest.raises(Diagnosis, match="--set use_cache_branch=true"):
        imported("merged", tmp_path, constants={})
    with pytest.raises(UsageError, match="would remember nothing"):
        imported("merged", tmp_path, constants={"use_cache_branch": "false"})


def with_cache(initial=None):
    x, past = placeholder("x", (3, 1, 5)), placeholder("past", (3, Length("past", 2, 9).size, 5))
    present = builder.concat([past, x], 1)
    columns = builder.transpose(x, (0, 2, 1))
    outputs = {
        "first operand": builder.matmul(builder.div(present, 3), columns),
        "both operands": builder.matmul(builder.mul(present, 2), builder.mul(builder.transpose(present, (0, 2, 1)), 3)),
        "transposed first": builder.matmul(builder.transpose(present, (0, 2, 1)), present),
        "old part": builder.matmul(x, builder.transpose(builder.narrow(past, 1, None, None, -2), (0, 2, 1))),
        "joined heads": builder.matmul(
            builder.reshape(x, (3, 5)), builder.transpose(builder.reshape(present, (-1, 5)), (1, 0))
        ),
        "huge factor": builder.matmul(
            builder.mul(x, 1e10),
            builder.mul(
                builder.transpose(builder.mul(present, constant(np.full(5, 1e-30, np.float32))), (0, 2, 1)), 1e30
            ),
        ),
        "itself": present,
    }
    return Graph({"x": x}, outputs, state={"past": State(past, present, initial)})


def test_a_cache_may_be_read_in_any_way_and_start_from_any_value():
    graph, steps = with_cache(noise(3, 2, 5)), [{"x": noise(3, 1, 5) + step} for step in range(4)]
    for actual, expected in zip(
        run_sequence(graph, "portable", steps), reference.run_sequence(graph, steps), strict=True
    ):
        for name, array in expected.items():
            np.testing.assert_allclose(actual[name], array, rtol=1e-4, atol=1e-4, strict=True, err_msg=name)


ALLOCATOR = b"""
#include <stddef.h>
#include <sys/mman.h>
void *malloc(size_t size) { return mmap(0, size + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }
void *calloc(size_t count, size_t size) { return malloc(count * size); }
int posix_memalign(void **memory, size_t alignment, size_t size) { return !(*memory = malloc(size)); }
void free(void *memory) {}
"""


def test_a_step_allocates_nothing(tmp_path):
    """The runner gets an allocator that makes a system call each time, so QEMU's log shows every allocation."""
    core, (_, graph) = CORES["cortex-a53"], imported("merged", tmp_path)
    qemu, plan = emulator(core), make_plan(graph, core)
    sources = gather_sources(plan)
    files, units = {**sources.files, "allocator.c": ALLOCATOR}, (*sources.plan_units, "allocator.c")
    build_runner(replace(sources, files=files, plan_units=units), core, tmp_path / "runner")
    (tmp_path / "weights").write_bytes(plan.weights)

    def allocations(count):
        records = (pack_tensors(tensors_of(graph, graph.inputs), step) for step in steps_of([1] * count))
        (tmp_path / "inputs").write_bytes(b"".join(records))
        run_command(
            tmp_path, [*qemu, "-strace", "-D", "log", "./runner", "sequence", "weights", 2, "inputs", "outputs"]
        )
        assert (tmp_path / "outputs").stat().st_size == count * graph.outputs["logits"].nbytes
        return re.findall(r"\b(?:brk|mmap|mremap)\(", (tmp_path / "log").read_text())

    at_the_start = allocations(2)
    assert len(at_the_start) > 5 and allocations(20) == at_the_start
