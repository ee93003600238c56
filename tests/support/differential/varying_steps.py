"""The steps of a random model with bounded axes and state. Those of steps.py take part wherever they apply."""

import math

import numpy as np
from onnx import TensorProto

from support.differential import steps
from support.differential.varying_model import VaryingModel, require, sizes_of, varies

MAX_ELEMENTS = 2000
STEPS = []
FIXED_SIZE_ONLY = steps.standardized_input, steps.wide_convolution, steps.quantized_layer, steps.integer_arithmetic
"""These start from an input of their own, so a length would not reach them."""

SHARED_STEPS = [(function, ranks) for function, ranks in steps.STEPS if function not in FIXED_SIZE_ONLY]


def random_model(seed):
    m = VaryingModel(seed)
    x, remaining = fresh_input(m), m.between(3, 6)
    earlier = [x]
    while remaining:
        with m.attempt():
            y = m.pick(*(function for function, ranks in m.pick(STEPS, SHARED_STEPS) if x.rank in ranks))(m, x)
            require(1 <= y.rank <= 5 and 2 <= y.value.size <= MAX_ELEMENTS)
            twins = [other for other in earlier if other.shape == y.shape]
            if twins and m.chance(0.2):
                y = m.op(m.pick("Add", "Mul", "Sub", "Max"), y, m.pick(*twins))
            if m.chance(0.3):
                m.output(y)
            x, earlier, remaining = y, [*earlier, y], remaining - 1
    m.output(m.op("Identity", x) if x in m.inputs else x)
    return m


def fresh_input(m):
    shape = m.pick([m.pick(1, 1, 2), m.between(2, 9), m.pick(4, 7, 16)], [1, m.pick(1, 3, 4), 5, m.between(3, 6)])
    shape = shape[m.pick(0, 0, 1) :]
    rank = len(shape)
    for axis in {m.pick(rank - 2, rank - 2, m.between(0, rank - 1)) for _ in range(m.pick(0, 1, 1, 1, 1, 2, 2))}:
        with m.attempt():
            shape[axis] = m.length()
    return m.input(m.data(*shape))


def step(weight=1, ranks=range(1, 6)):
    def register(function):
        STEPS.extend([(function, ranks)] * weight)
        return function

    return register


def _long_axis(m, x):
    """One that varies, if there is any."""
    return m.pick(*([axis for axis, size in enumerate(x.shape) if varies(size)] or range(x.rank)))


def _resized(shape, axis, size):
    return *shape[:axis], size, *shape[axis + 1 :]


def _slice(m, x, axis, start, stop=2**62, stride=1):
    return m.op("Slice", x, [start], [stop], [axis], [stride])


def _float(m, x):
    return m.op("Cast", x, to=TensorProto.FLOAT)


def _small_weights(m, *shape):
    """A recurrence with these shrinks its errors, so their bounds stay tight over many steps."""
    return m.noise(*shape) / np.float32(2 * shape[-1])


# Lengths


@step(3)
def along_a_length(m, x):
    axis = _long_axis(m, x)
    kind = m.pick("Sum", "Sum", "Mean", "Mean", "Max", "Min", "L2", "LogSumExp")
    return m.pick(
        lambda: m.op(f"Reduce{kind}", x, [axis], keepdims=m.pick(0, 1)),
        lambda: m.op("Sub", x, m.op(f"Reduce{kind}", x, [axis], keepdims=1)),
        lambda: m.op(m.pick("Softmax", "LogSoftmax"), x, axis=axis),
        lambda: m.op("CumSum", x, axis, reverse=m.pick(0, 1), exclusive=m.pick(0, 1)),
    )()


@step(2)
def length_as_a_value(m, x):
    axis = _long_axis(m, x)
    length = m.op("Gather", m.op("Shape", x), axis)

    def positions():
        return m.op("Unsqueeze", m.op("Range", 0, length, 1), list(range(1, x.rank - axis)) or [0])

    return m.pick(
        lambda: m.op("Mul", x, _float(m, length)),
        lambda: m.op("Add", x, _float(m, m.op(m.pick("Mod", "Div", "Min", "Mul", "Sub"), length, 3))),
        lambda: m.op("Add", x, _float(m, m.op("Size", x))),
        lambda: m.op("Add", x, _float(m, positions())),
        lambda: m.op("Add", x, m.op("Gather", m.noise(200), positions())),
        lambda: m.op("Where", m.op("Less", positions(), m.op("Div", length, 2)), x, -1.0),
        lambda: m.op("Add", x, m.op("Expand", m.noise(1), m.op("Shape", x))),
    )()


@step(3)
def part_of_a_length(m, x):
    axis = _long_axis(m, x)
    length, cut = x.shape[axis], m.between(1, 4)
    return m.pick(
        lambda: _slice(m, x, axis, *m.pick((cut,), (-cut,), (0, cut), (0, -cut), (1, -1), (cut - 1, 2**62, 2))),
        lambda: _slice(m, x, axis, -1, -(2**62), m.pick(-1, -2)),
        lambda: m.op("Sub", _slice(m, x, axis, 1), _slice(m, x, axis, 0, -1)),
        lambda: m.op("Gather", x, m.pick(-1, 0, [0, -1]), axis=axis),
        lambda: m.op("Gather", x, m.op("Range", 0, length, 2), axis=axis),
        lambda: m.op("Pad", x, [cut - 1, m.between(0, 2)], m.pick(0.0, 1.0), [axis]),
        lambda: m.op("Tile", x, _resized([1] * x.rank, axis, 2)),
    )()


@step(3)
def joined_lengths(m, x):
    """A further input's axis may be tied to the sum."""
    axis = _long_axis(m, x)
    size = m.pick(m.length, m.length, lambda: m.between(1, 3), lambda: x.shape[axis])()
    other = m.input(m.data(*_resized(x.shape, axis, size)))
    other = steps.activation(m, other) if m.chance(0.5) else other
    joined = m.op("Concat", *m.pick((x, other), (other, x), (x, other, x)), axis=axis)
    return m.op("Mul", joined, m.input(m.data(*joined.shape[axis:]))) if m.chance(0.6) else joined


@step(2, ranks=(2, 3, 4))
def cross_attention(m, x):
    keys = m.input(m.data(*x.shape[:-2], m.length(), x.shape[-1])) if m.chance(0.6) else x
    return _attend(m, x, keys, keys)


def _attend(m, queries, keys, values):
    swapped = m.op("Transpose", keys, perm=[*range(keys.rank - 2), keys.rank - 1, keys.rank - 2])
    scores = m.op("Mul", m.op("MatMul", queries, swapped), 0.25)
    if m.chance(0.4):
        scores = m.op("Add", scores, m.op("Mul", m.op("Sub", 1.0, m.input(m.mask(scores.shape[-1]))), -30.0))
    return m.op("MatMul", m.op("Softmax", scores, axis=-1), values)


@step(2)
def top_k(m, x):
    axis, k = m.pick(_long_axis(m, x), x.rank - 1), m.between(1, 5)
    count = [k] if k <= sizes_of(x.shape[axis]).min() else m.op("Min", [x.shape[axis]], [k])
    values, indices = m.op_with_results(2, "TopK", x, count, axis=axis, largest=m.pick(0, 1))
    m.output(indices)
    return values


@step(3)
def selected_by_data(m, x):
    """The scores are an input, so rounding never decides a length. Some run keeps all, and some run none."""
    axis = m.pick(_long_axis(m, x), m.between(0, x.rank - 1))
    scores = m.per_run(m.noise, x.shape[axis : axis + 1])
    for run, offset in zip(m.rng.permutation(len(scores)), (-9, 9), strict=False):
        scores[run] += offset
    keep = m.op("Greater", m.input(scores), 0.0)
    if m.chance(0.5):
        return m.op("Compress", x, keep, axis=axis)
    places = m.op("NonZero", keep)
    if m.chance(0.3):
        m.output(places)
    return m.op("Gather", x, m.op("Squeeze", places, [0]), axis=axis)


@step(3, ranks=(2, 3, 4))
def quantized_layer(m, x):
    """A QDQ group of the same shape as x. It starts from exact bytes, as the one in steps.py does."""

    def dequantized():
        zero = steps.random_zero_point(m)
        stored = m.per_run(lambda *shape: m.rng.integers(0, 256, shape).astype(zero.dtype), x.shape)
        return m.op("DequantizeLinear", m.input(stored), 0.02, zero)

    def convolution(m, y):
        require(y.rank > 2 and not varies(y.shape[1]))
        channels, window = y.shape[1], steps.random_window(m, y)
        groups = m.pick(1, channels)
        weights = steps.random_quantized_weights(m, channels, channels // groups, *window["kernel_shape"], axis=0)
        return m.op("Conv", y, weights, m.noise(channels), group=groups, **window)

    def dense(m, y):
        require(not varies(y.shape[-1]))
        return m.op("MatMul", y, steps.random_quantized_weights(m, y.shape[-1], 5, axis=1))

    def with_another(m, y):
        if m.chance(0.3):
            return m.op("Concat", y, dequantized(), axis=_long_axis(m, y))
        return m.op(m.pick("Add", "Mul"), y, dequantized())

    layers = convolution, dense, with_another, along_a_length, part_of_a_length, steps.activation, steps.layout
    y = m.pick(*layers, *[steps.pool] * (x.rank > 2))(m, dequantized())
    scale = max(np.abs(np.nan_to_num(value, posinf=0, neginf=0)).max(initial=1e-3) for value in y.values) / 127
    m.output(m.op("QuantizeLinear", y, np.float32(scale), steps.random_zero_point(m)))
    return x


# State


def _summary(m, x):
    """Of a fixed size, which broadcasts against x."""
    axes = [axis for axis, size in enumerate(x.shape) if varies(size)]
    return m.op("ReduceSum", m.op("Tanh", x), axes, keepdims=1) if axes else x


def _mixed(m, x):
    """Most of these read other elements than the one that they write, and so cannot work in place."""
    axis = m.between(0, x.rank - 1)
    return m.pick(
        lambda: m.op("Mul", x, 0.5),
        lambda: m.op("Tanh", x),
        lambda: _slice(m, x, axis, -1, -(2**62), -1),
        lambda: m.op("Concat", _slice(m, x, axis, 1), _slice(m, x, axis, 0, 1), axis=axis),
        lambda: m.op("Sub", x, _slice(m, x, axis, 0, 1)),
        lambda: m.op("Softmax", x, axis=axis),
        lambda: m.op("MatMul", x, _small_weights(m, x.shape[-1], x.shape[-1])),
    )()


def _next_values(m, carried, news):
    """One or two values move on: by an update, a swap or a delay."""
    first, last = carried[0], carried[-1]
    updated = m.pick(
        lambda: m.op("Add", first, news),
        lambda: m.op("Add", _mixed(m, first), news),
        lambda: _mixed(m, m.op("Add", first, news)),
        lambda: m.op("Sub", m.op("Add", news, last), _mixed(m, first)),
    )()
    if len(carried) == 1:
        return [updated]
    return m.pick(
        lambda: [last, updated],
        lambda: [updated, first],
        lambda: [updated, updated],
        lambda: [updated, _mixed(m, first)],
        lambda: [_mixed(m, last), updated],
    )()


@step(5)
def fixed_state(m, x):
    news = _summary(m, x)
    state = [m.state_input(*news.shape) for _ in range(m.pick(1, 2))]
    following = _next_values(m, state, news)
    for old, new in zip(state, following, strict=True):
        m.update(old, new)
    if m.chance(0.3):
        m.output(m.op("Identity", m.pick(*state, *following)))
    for value in (m.pick(*following), *state) if m.chance(0.6) else state:
        x = m.op(m.pick("Add", "Sub"), x, value)
    return x


def _time_axis(m, x):
    """The one axis that may vary, by a length that is known before the run."""
    axis = _long_axis(m, x)
    require(not varies(*_resized(x.shape, axis, 1)))
    if varies(x.shape[axis]):
        m.axis_name(x.shape[axis])
    return axis


@step(2)
def sliding_window(m, x):
    axis, width = _time_axis(m, x), m.pick(1, 2, 5, 11)
    state = m.state_input(*_resized(x.shape, axis, width))
    joined = m.op("Concat", state, x, axis=axis)
    m.update(state, _slice(m, joined, axis, -width))
    return joined


@step(5)
def cache(m, x):
    """It grows until it is full, or keeps only its latest entries."""
    axis = _time_axis(m, x)
    totals = np.cumsum(sizes_of(x.shape[axis]))
    limit = m.pick(None, None, None, m.between(3, 20))
    most = limit or totals[-1] + m.pick(0, 0, 3)
    past = m.bounded_axis([0, *np.minimum(totals[:-1], most).tolist()], most)
    appends = m.chance(0.85)

    def extended(news):
        state = m.state_input(*_resized(x.shape, axis, past))
        joined = m.op("Concat", *((state, news) if appends else (news, state)), axis=axis)
        m.update(state, _slice(m, joined, axis, -limit) if limit else joined)
        if m.chance(0.2):
            m.output(m.op(m.pick("Identity", "Neg"), m.pick(state, joined)))
        return joined

    if axis == x.rank - 2 and m.chance(0.6):
        return _attend(m, x, extended(x), extended(steps.activation(m, x)))
    return extended(x)


# Loops


def _require_iterations(x, axis):
    """ONNX Runtime cannot scan nothing, and fewer than eight iterations would be unrolled."""
    require(all(value.size for value in x.values) and 8 <= sizes_of(x.shape[axis]).max() <= 20)


@step(3, ranks=(2, 3, 4))
def loop(m, x):
    axis = m.between(0, x.rank - 1)
    _require_iterations(x, axis)
    first = m.op("Gather", x, 0, axis=axis)
    count = m.pick(1, 2)
    is_kept = not varies(*first.shape) and m.chance(0.4)
    initial = [m.state_input(*first.shape) if is_kept else first for _ in range(count)]
    carried = [m.placeholder(first.values) for _ in initial]

    def iterate(*operands):
        *values, item = operands
        following = _next_values(m, values, m.op("Tanh", item))
        return *following, m.op("Add", m.pick(*values), m.pick(*following))

    if m.chance(0.5):
        body = m.body([*carried, m.placeholder(first.values)], iterate)
        order = {
            "scan_input_axes": [axis],
            "scan_input_directions": [m.pick(0, 1)],
            "scan_output_axes": [m.pick(0, axis)],
        }
        *finals, rows = m.op_with_results(count + 1, "Scan", *initial, x, body=body, num_scan_inputs=1, **order)
    else:
        body = m.body(
            [m.placeholder(np.int64(0)), m.placeholder(True), *carried],
            lambda index, going, *values: (going, *iterate(*values, m.op("Gather", x, index, axis=axis))),
        )
        *finals, rows = m.op_with_results(count + 1, "Loop", x.shape[axis], True, *initial, body=body)
    for state, final in zip(initial, finals, strict=True):
        m.update(state, final) if is_kept else m.output(final)
    return rows


@step(3, ranks=(2, 3))
def recurrent_layer(m, x):
    x = m.op("Unsqueeze", x, [1]) if x.rank == 2 else m.op("Transpose", x, perm=[1, 0, 2])
    _require_iterations(x, 0)
    kind, hidden, direction = (
        m.pick("LSTM", "GRU"),
        m.pick(3, 4, 8),
        m.pick(*["forward"] * 3, "reverse", "bidirectional"),
    )
    sides, gates, (_, batch, depth) = 1 + (direction == "bidirectional"), (3 + (kind == "LSTM")) * hidden, x.shape
    weights = m.noise(sides, gates, depth) / np.float32(math.sqrt(depth)), _small_weights(m, sides, gates, hidden)
    is_kept, shape = not varies(batch) and m.chance(0.6), (sides, batch, hidden)
    initial = [m.state_input(*shape) if is_kept else m.op("Expand", 0.5, shape) for _ in range(1 + (kind == "LSTM"))]
    options = {"hidden_size": hidden, "direction": direction}
    options |= {"linear_before_reset": m.pick(0, 1)} if kind == "GRU" else {}
    operands = x, *weights, m.noise(sides, 2 * gates) / 2, None, *initial
    rows, *finals = m.op_with_results(1 + len(initial), kind, *operands, **options)
    for state, final in zip(initial, finals, strict=True):
        m.update(state, final) if is_kept else m.output(final)
    return m.op("Reshape", m.op("Transpose", rows, perm=[2, 0, 1, 3]), [0, 0, sides * hidden])
