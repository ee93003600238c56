"""Small TFLite models that remember something from one run to the next."""

from functools import partial

import numpy as np

from support.tflite_models import (
    Model,
    Tensor,
    fed,
    floats,
    handle,
    integers,
    live,
    now,
    op,
    options,
    out,
    resource,
    state,
    step,
)
from support.tflite_rows import RELU, TANH, lstm_weights, rnn_operands, weights


def read(variable, shape=(3,), dtype="float32", scale=None, zero=0):
    return op("READ_VARIABLE", variable, to=out(dtype, scale, zero, shape))


def assign(variable, value):
    return step("ASSIGN_VARIABLE", variable, value)


def add(a, b):
    return op("ADD", a, b, using=options("Add"))


def initialized(outputs, *subgraphs, **initial):
    """The last subgraph gives the variables their initial values, as the converter's does."""
    once = step("CALL_ONCE", using=options("CallOnce", initSubgraphIndex=len(subgraphs) + 1))
    return Model([once, *outputs], *subgraphs, ([], [assign(handle(name), x) for name, x in initial.items()]))


def accumulator():
    total = add(read(handle("v")), live(3))
    return initialized([total, assign(handle("v"), total)], v=floats(3))


def reads_between_writes():
    """The outputs are listed against the order of the operators, and the last write feeds no output of its run."""
    v, x = handle("v"), live(3)
    first, second, third = read(v), read(v), read(v)
    steps = [now(first), assign(v, add(first, x)), now(second), assign(v, op("SIN", second)), now(third)]
    return initialized([*steps, assign(v, add(third, third)), third, second, first], v=floats(3))


def delay_line():
    """Only the first variable is read by an output. It is the next values that need the others."""
    a, b, c = map(handle, "abc")
    steps = [op("SIN", read(a)), assign(a, read(b)), assign(b, read(c)), assign(c, live(3))]
    return initialized(steps, a=floats(3), b=floats(3), c=floats(3))


def containers():
    ours, other, x = handle("v"), handle("v", "other"), live(3)
    return initialized([assign(other, x), total := add(read(ours), read(other)), assign(ours, total)], v=floats(3))


def in_branches():
    """One branch writes the variable through a handle of its own, and the other only reads it."""
    x, (a, b), v = live(3), (live(3), live(3)), handle("v")
    positive = op("LESS", [0.0], op("SLICE", x, [0], [1]), to=out("bool", shape=[1]))
    using = options("If", thenSubgraphIndex=1, elseSubgraphIndex=2)
    choice = op("IF", positive, x, to=out("float32", shape=[3]), using=using)
    writes = [a], [total := add(read(handle("v")), a), assign(handle("v"), total)]
    reads = [b], [op("COS", add(read(handle("v")), b))]
    return initialized([assign(v, op("SIN", read(v))), choice, read(v)], writes, reads, v=floats(3))


def in_a_loop():
    """The handle is an argument of the loop, and its condition writes to another variable."""

    def arguments():
        variable = resource()
        variable.is_input = True
        return fed(np.int32(0)), variable, live(3)

    (i, *_), (j, v, x) = carried = arguments(), arguments()
    using = options("While", condSubgraphIndex=1, bodySubgraphIndex=2)
    _, after, y = op("WHILE", 0, handle("v"), live(3), to=["int32", resource(), out("float32", shape=[3])], using=using)
    checks = handle("checks")
    condition = [assign(checks, add(read(checks), [1.0, 2.0, 3.0])), op("LESS", i, 3, to="bool")]
    body = [assign(v, add(read(v), x)), add(j, 1), v, op("COS", read(v))]
    outputs = [y, read(after), read(handle("checks"))]
    return initialized(outputs, (carried[0], condition), (carried[1], body), v=floats(3), checks=floats(3))


def streaming_convolution(dtype="int8", float_variable=False):
    """A ring buffer as the keyword spotters have it. Older converters leave the variable itself in float."""
    zero, v, shape = 5 if dtype == "int8" else 130, handle("ring"), (1, 4, 1, 8)
    x, initial = fed(integers(1, 2, 1, 8, dtype=dtype), 0.02, zero), integers(*shape, dtype=dtype)
    if float_variable:
        past, initial = op("QUANTIZE", read(v, shape), to=out(dtype, 0.02, zero)), np.zeros(shape, np.float32)
    else:
        past, initial = read(v, shape, dtype, 0.02, zero), Tensor(initial, 0.02, zero)
    joined = op("CONCATENATION", past, x, using=options("Concatenation", axis=1))
    kept = op("SLICE", joined, [0, 2, 0, 0], list(shape))
    filters = Tensor(integers(8, 6, 1, 8, dtype=dtype), 0.004, 0 if dtype == "int8" else 128)
    using = options("Conv2D", padding=1, strideW=1, strideH=1)
    y = op("CONV_2D", joined, filters, Tensor(integers(8), 0.02 * 0.004), to=out(dtype, 0.06, zero), using=using)
    return initialized([assign(v, op("DEQUANTIZE", kept, to="float32") if float_variable else kept), y], ring=initial)


def svdf(rank=2, memory=4, bias=True, hybrid=False):
    filters = [weights(6, 5), weights(6, memory)] if hybrid else [floats(6, 5), floats(6, memory)]
    using = options("SVDF", rank=rank, fusedActivationFunction=RELU if bias else 0)
    return Model(
        op("SVDF", live(2, 5), *filters, floats(6 // rank) if bias else None, state(2, 6 * memory), using=using)
    )


def integer_svdf():
    operands = weights(6, 5), Tensor(integers(6, 4, dtype="int16", low=-9000, high=9000), 1e-4)
    operands += Tensor(integers(3) * 500, 2e-4 * 1e-4), state(2, 24, dtype="int16", scale=2e-4)
    using = options("SVDF", rank=2, fusedActivationFunction=RELU)
    return Model(
        op("SVDF", fed(integers(2, 5, dtype="int8"), 0.02, 7), *operands, to=out("int8", 0.04, -9), using=using)
    )


def sequence_lstm(steps=1, **shape):
    operands = *lstm_weights(**shape), state(2, shape.get("projection") or 4), state(2, 4), *[None] * 4
    using = options("UnidirectionalSequenceLSTM", fusedActivationFunction=TANH)
    return Model(op("UNIDIRECTIONAL_SEQUENCE_LSTM", live(2, steps, 3), *operands, using=using))


def integer_lstm(steps=1):
    operands = [*(weights(4, size) for size in [3] * 4 + [4] * 4), *[None] * 3]
    operands += [*(Tensor(integers(4), 0.02 * 0.004) for _ in range(4)), None, None]
    operands += [state(2, 4, dtype="int8", scale=0.007, zero=30), state(2, 4, dtype="int16", scale=2**-12), *[None] * 4]
    inner = [*(out("int16", 2**-12, shape=[0]) for _ in range(4)), out("int8", 0.007, 30, shape=[0])]
    x, to = fed(integers(2, steps, 3, dtype="int8"), 0.02, -4), out("int8", 0.007, 30)
    using = options("UnidirectionalSequenceLSTM", fusedActivationFunction=TANH)
    return Model(op("UNIDIRECTIONAL_SEQUENCE_LSTM", x, *operands, to=to, using=using, intermediates=inner))


def bidirectional_lstm(steps=1):
    operands = *lstm_weights(), *lstm_weights(), *(state(2, 4) for _ in range(4)), *[None] * 9
    using = options("BidirectionalSequenceLSTM", fusedActivationFunction=TANH, mergeOutputs=True, timeMajor=True)
    return Model(op("BIDIRECTIONAL_SEQUENCE_LSTM", live(steps, 2, 3), *operands, using=using))


def sequence_rnn(steps=1):
    using = options("SequenceRNN", fusedActivationFunction=TANH)
    return Model(op("UNIDIRECTIONAL_SEQUENCE_RNN", live(2, steps, 3), *rnn_operands(), using=using))


def lstm_cell():
    """Its cell state is an output too."""
    using, cell = options("LSTM", fusedActivationFunction=TANH), state(2, 4)
    return Model([op("LSTM", live(2, 3), *lstm_weights(), state(2, 4), cell, *[None] * 4, using=using), cell])


def rnn_cells_sharing_state():
    operands, using = rnn_operands(), options("RNN", fusedActivationFunction=TANH)
    return Model([op("RNN", live(2, 3), *operands, using=using) for _ in range(2)])


MODELS = {
    "accumulator": accumulator,
    "reads between writes": reads_between_writes,
    "delay line": delay_line,
    "containers": containers,
    "in branches": in_branches,
    "in a loop": in_a_loop,
    "int8 ring": streaming_convolution,
    "uint8 ring": partial(streaming_convolution, "uint8"),
    "int8 ring in a float variable": partial(streaming_convolution, float_variable=True),
    "SVDF": svdf,
    "SVDF of rank 1 without bias": partial(svdf, rank=1, bias=False),
    "SVDF without memory": partial(svdf, memory=1),
    "hybrid SVDF": partial(svdf, hybrid=True),
    "integer SVDF": integer_svdf,
    "LSTM": partial(sequence_lstm, projection=2, peepholes=True),
    "integer LSTM": integer_lstm,
    "bidirectional LSTM": bidirectional_lstm,
    "RNN": sequence_rnn,
    "LSTM cell": lstm_cell,
    "RNN cells sharing state": rnn_cells_sharing_state,
}
