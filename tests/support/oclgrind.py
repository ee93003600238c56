"""Runs a graph's GPU kernels one by one in Oclgrind, which reports races and accesses outside a buffer.

In a plan, tensors are neighbours in one buffer. Here each operand has a buffer of exactly its size, and the bytes
between a strided tensor's pixels are checked too. What the GPU does not run comes from the reference.
"""

import os
import tempfile
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import pyopencl as cl

from armplan_boards import CORES
from armplan_compiler.backends.opencl.kernels import launch_for
from armplan_compiler.schedule.aliasing import assign_buffers
from armplan_compiler.schedule.kernel import CallSite
from support.opencl_drivers import offering
from support.planning import opencl_backend

CORE = CORES["portable"]
BETWEEN_PIXELS = 0x7F
"""As floats, these bytes are so large that using them shows."""


@cache
def _device():
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, offering("oclgrind", Path(folder))):
        return next(one for one in cl.get_platforms() if one.name == "Oclgrind").get_devices()[0]


@contextmanager
def watched_queue():
    """Oclgrind ends well whatever it finds, so its log must be empty."""
    device = _device()
    with tempfile.NamedTemporaryFile("r") as log:
        options = {"OCLGRIND_DATA_RACES": "1", "OCLGRIND_UNIFORM_WRITES": "1", "OCLGRIND_NUM_THREADS": "1"}
        with mock.patch.dict(os.environ, options | {"OCLGRIND_LOG": log.name, "OCLGRIND_MAX_ERRORS": "5"}):
            queue = cl.CommandQueue(cl.Context([device]))
            yield queue, log


def launches_of(graph):
    return [launch_for(site) for site in _sites(opencl_backend(CORE).select_kernels(graph)).values()]


def run_watched(graph, inputs, every_blocking=False, prelude="", half_precision=False):
    """The outputs. `prelude` goes before each program."""
    selection = opencl_backend(CORE, half_precision).select_kernels(graph)
    graph, sites = selection.graph, _sites(selection)
    values = {node: np.asarray(inputs[name], node.dtype) for name, node in graph.inputs.items()}
    with watched_queue() as (queue, log), np.errstate(all="ignore"):

        def run(site):
            launch, arrays = launch_for(site), [values[source] for source in site.node.inputs]
            blockings = launch.grid.candidates()[: None if every_blocking else 1]
            first, *others = (_launch(queue, site, launch, blocking, arrays, prelude) for blocking in blockings)
            assert not (found := log.read()), f"{site.node}:\n{found[:3000]}"
            for other, blocking in zip(others, blockings[1:], strict=True):
                np.testing.assert_array_equal(other, first, f"{site.node} with {blocking}")
            return first

        for node in graph.nodes:
            if node in sites:
                values[node] = run(sites.pop(node))
            elif node not in values:
                values[node] = np.asarray(node.op.evaluate(*(values[source] for source in node.inputs)), node.dtype)
        for copy, site in sites.items():
            np.testing.assert_array_equal(run(site), values[copy.inputs[0]], str(copy))
    return {name: values[node] for name, node in graph.outputs.items()}


def _sites(selection):
    return {
        step.node: CallSite(step.node, CORE, tuple(tensor.strides for tensor in step.inputs), step.output.strides, 1)
        for step in assign_buffers(selection).steps
        if step.kernel.reads_gpu and step.kernel.writes_gpu
    }


def _launch(queue, site, launch, blocking, arrays, prelude):
    node, group_size = site.node, launch.grid.work_group_size
    output, written = _spread(np.full(node.nbytes, 0xA5, np.uint8).view(node.dtype).reshape(node.shape), site.output)
    contents = [output, *(_spread(*pair)[0] for pair in zip(arrays, site.inputs, strict=True))]
    contents += [np.ascontiguousarray(array) for array in launch.constants]
    flags = [cl.mem_flags.WRITE_ONLY, *[cl.mem_flags.READ_ONLY] * (len(contents) - 1)]
    buffers = [
        cl.Buffer(queue.context, flag | cl.mem_flags.COPY_HOST_PTR, hostbuf=x)
        for flag, x in zip(flags, contents, strict=True)
    ]
    source = prelude + "".join(text.content for text in launch.sources)
    options = f"-cl-std=CL1.2 -Werror -DPIXELS={blocking.pixels} -DVECTORS={blocking.vectors} -DHAS_FP16=0"
    kernel = cl.Kernel(cl.Program(queue.context, source).build(options, cache_dir=False), "layer")
    for index, argument in enumerate(part for buffer in buffers for part in (buffer, np.uint32(0))):
        kernel.set_arg(index, argument)
    # Groups that do not divide the work leave spare work items along every axis, as they do in a plan.
    group = (group_size, 1, 1) if group_size else (3, 2, min(2, launch.grid.layers))
    size = [items + -items % each for items, each in zip(launch.grid.work_items(blocking), group, strict=True)]
    cl.enqueue_nd_range_kernel(queue, kernel, size, group)
    cl.enqueue_copy(queue, output, buffers[0])
    result = written.copy().view(node.dtype).reshape(node.shape)
    written[...] = BETWEEN_PIXELS
    assert (output == BETWEEN_PIXELS).all(), f"{node} wrote between its pixels"
    return result


def _spread(array, strides):
    """The array's bytes with that stride, and a view of the pixels among them."""
    pixels = np.ascontiguousarray(array).reshape(-1, array.shape[-1] if array.shape else 1).view(np.uint8)
    count, size = pixels.shape
    spread = np.full((count - 1) * strides.pixel + size, BETWEEN_PIXELS, np.uint8)
    view = np.lib.stride_tricks.as_strided(spread, pixels.shape, (strides.pixel, 1))
    view[...] = pixels
    return spread, view
