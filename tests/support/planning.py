"""Takes a graph as it is, with no passes, through the later stages of the compiler."""

from armplan_compiler.backends.cpu import CpuBackend
from armplan_compiler.backends.cpu.kernels import choose_kernel
from armplan_compiler.backends.opencl import OpenclBackend
from armplan_compiler.bundle.write import write_bundle
from armplan_compiler.codegen.generate import generate_plan
from armplan_compiler.schedule.planner import make_schedule


def opencl_backend(core, half_precision=False):
    return OpenclBackend(core, choose_kernel, half_precision)


def make_plan(graph, core, half_precision=False):
    return generate_plan(make_schedule(graph, CpuBackend(core, half_precision)))


def make_opencl_plan(graph, core, half_precision=False):
    return generate_plan(make_schedule(graph, opencl_backend(core, half_precision)))


def make_bundle(graph, board, folder, check=None):
    return write_bundle(graph, make_plan(graph, board.core), board, folder, check)
