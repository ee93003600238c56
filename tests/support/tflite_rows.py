"""One small model for each TFLite operator and for each attribute that changes a result."""

import ml_dtypes
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from support.tflite_models import Tensor, fed, floats, integers, live, op, options, out, state

SAME, VALID = 0, 1
RELU, RELU_N1_TO_1, RELU6, TANH = 1, 2, 3, 4


def window(name, padding=SAME, strides=(1, 1), fused=0, **fields):
    strides = dict(zip(("strideW", "strideH", "strideD"), strides[::-1], strict=False))
    return options(name, padding=padding, fusedActivationFunction=fused, **strides, **fields)


def pool(padding=SAME, fused=0):
    return window("Pool2D", padding, (2, 1), fused, filterHeight=3, filterWidth=2)


def image():
    return live(2, 7, 6, 4)


def whole(*shape, low=-9, high=9):
    return fed(integers(*shape, low=low, high=high))


def flags(*shape):
    return fed(floats(*shape) > 0)


def quantized(*shape, dtype="int8"):
    scale, zero = {"int8": (0.02, -9), "uint8": (0.02, 119), "int16": (0.0001, 0)}[dtype]
    return fed(integers(*shape, dtype=dtype), scale, zero)


def weights(*shape, axis=None, dtype="int8", zero=0):
    scale = np.float32(0.004) if axis is None else floats(shape[axis], low=0.002, high=0.006)
    return Tensor(integers(*shape, dtype=dtype), scale, zero, axis or 0)


def layer(kind, x, filters, to, using, channels):
    bias = Tensor(integers(channels, dtype="int64" if x.value.dtype == "int16" else "int32", low=-999, high=999))
    bias.scale = x.scale * filters.scale
    operands = ([2, 14, 12, channels], filters, x, bias) if kind == "TRANSPOSE_CONV" else (x, filters, bias)
    return op(kind, *operands, to=to, using=using)


def lstm_weights(inputs=3, cells=4, projection=0, coupled=False, peepholes=False):
    def gates(*shape, count=4):
        return [None if coupled and not gate else floats(*shape) / 2 for gate in range(count)]

    projected = [floats(projection, cells), floats(projection)] if projection else [None, None]
    peeps = gates(cells, count=3) if peepholes else [None] * 3
    return [*gates(cells, inputs), *gates(cells, projection or cells), *peeps, *gates(cells), *projected]


def lstm(time_major=False, clips=(0, 0), **shape):
    using = options("UnidirectionalSequenceLSTM", fusedActivationFunction=TANH, timeMajor=time_major)
    using.cellClip, using.projClip = clips
    batch = 5 if time_major else 2
    states = state(batch, shape.get("projection") or 4), state(batch, 4)
    return op("UNIDIRECTIONAL_SEQUENCE_LSTM", live(2, 5, 3), *lstm_weights(**shape), *states, *[None] * 4, using=using)


def rnn_operands():
    return floats(4, 3), floats(4, 4) / 2, floats(4), state(2, 4)


def sparse_weights():
    """Rows of 1x2 blocks, as pruned models have."""
    dense, csr = schema.DimensionType.DENSE, schema.DimensionType.SPARSE_CSR
    narrow, wide = schema.SparseIndexVector.Uint8Vector, schema.SparseIndexVector.Int32Vector
    blocks = schema.DimensionMetadataT(
        csr, 0, wide, schema.Int32VectorT([0, 2, 2, 3]), narrow, schema.Uint8VectorT([0, 2, 1])
    )
    levels = [schema.DimensionMetadataT(dense, 3), blocks, schema.DimensionMetadataT(dense, 2)]
    sparsity = schema.SparsityParametersT([0, 1, 2], [1], levels)
    return Tensor(floats(6), fields={"shape": [3, 6], "sparsity": sparsity})


def int4_weights():
    packed = integers(3 * 8 // 2, dtype="int8", low=-128)
    return Tensor(packed, np.float32(0.05), fields={"shape": [3, 8], "type": schema.TensorType.INT4})


def detections(regular, good_boxes=40, classes_per_box=1, background=1):
    anchors = np.concatenate([floats(40, 2, low=0.3, high=0.7), floats(40, 2, low=0.2, high=0.5)], 1)
    settings = {
        "max_detections": 6, "max_classes_per_detection": classes_per_box, "detections_per_class": 3,
        "use_regular_nms": regular, "nms_score_threshold": 0.3, "nms_iou_threshold": 0.3, "num_classes": 3,
        "y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0,
    }  # fmt: skip
    scores = live(1, 40, 3 + background, low=0, high=1)
    scores.value[:, good_boxes:] /= 4
    scores.value[0, 0, -1] = 0.9
    return op("TFLite_Detection_PostProcess", live(1, 40, 4), scores, anchors, to=4, using=flexbuffers.Dumps(settings))


def suppression(kind, *sigma):
    to = ["int32", *["float32"] * len(sigma), "int32"]
    return op(kind, live(20, 4), live(20), 12, 0.2, 0.0, *sigma, to=to)


def spectrum(kind, shape, lengths):
    transformed = op("RFFT2D", live(*shape), lengths, to="complex64")
    return op(kind, op("RESHAPE", transformed, [3, -1]), to="float32")


def reducer(keep):
    return options("Reducer", keepDims=keep)


UNARY = "ABS NEG SIGN FLOOR CEIL ROUND EXP SIN COS TANH LOGISTIC HARD_SWISH SQUARE ELU ZEROS_LIKE LOG_SOFTMAX"
BOUNDED = "RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1"
COMPARISONS = "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL"
PADS = [[0, 0], [1, 2], [2, 0], [0, 1]]
RESIZES = [(False, False), (True, False), (False, True)]

# fmt: off
FLOAT_ROWS = [
    *(op(kind, live(3, 9, low=-7, high=7)) for kind in f"{UNARY} {BOUNDED}".split()),
    *(op(kind, live(3, 5, low=0.1)) for kind in ("LOG", "SQRT", "RSQRT")),
    *(op(kind, live(2, 1, 5), live(3, 1), using=options(kind.title(), fusedActivationFunction=fused))
      for kind, fused in [("ADD", RELU), ("SUB", RELU_N1_TO_1), ("MUL", 0), ("DIV", RELU6)]),
    *(op(kind, live(2, 3, 5), live(3, 1))
      for kind in ("MAXIMUM", "MINIMUM", "FLOOR_DIV", "FLOOR_MOD", "SQUARED_DIFFERENCE", "PRELU")),
    *(op(kind, whole(4, 5), [3, -2, 1, 4, -5]) for kind in ("FLOOR_DIV", "FLOOR_MOD", "MAXIMUM")),
    *(op(kind, whole(4, 5), [3, -2, 1, 4, -5], using=options(kind.title())) for kind in ("ADD", "MUL", "DIV")),
    *(op(kind, whole(4, 5, low=-1, high=1), whole(5, low=-1, high=1), to="bool") for kind in COMPARISONS.split()),
    *(op(kind, flags(4, 5), flags(5)) for kind in ("LOGICAL_AND", "LOGICAL_OR")),
    op("FLOOR_DIV", fed(np.float32([1, 6, -1])), [0.1, 3.0, 0.3]),
    op("LOGICAL_NOT", flags(7)),
    op("BITWISE_XOR", whole(9), whole(9)),
    op("RIGHT_SHIFT", whole(3, 3, low=-99, high=99), [0, 2, 31]),
    op("ATAN2", live(9), live(9)),
    op("POW", live(9, low=0.1), live(9)),
    op("POW", whole(9), 3),
    op("ADD_N", live(4), live(4), live(4)),
    op("LEAKY_RELU", live(9), using=options("LeakyRelu", alpha=0.3)),
    *(op("GELU", live(9), using=options("Gelu", approximate=flag)) for flag in (False, True)),
    op("SELECT", flags(3), live(3, 3), live(3, 3), like=1),
    op("SELECT_V2", flags(3), live(3, 3), live(1), like=1),
    *(op("CAST", live(9, low=0, high=9), to=dtype) for dtype in ("int32", "uint8", "bool", "int64")),
    op("FAKE_QUANT", live(30), using=options("FakeQuant", min=-0.9, max=1.3, numBits=4)),
    op("BUCKETIZE", live(3, 4), to="int32", using=options("Bucketize", boundaries=[-1, 0, 0.5])),
    *(op(kind, live(2, 3, 4), [-1, 0], using=reducer(keep))
      for kind in ("MEAN", "SUM", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN") for keep in (False, True)),
    *(op(kind, flags(9, 2), 1, using=reducer(False)) for kind in ("REDUCE_ANY", "REDUCE_ALL")),
    op("MEAN", whole(5, 3), 1, using=reducer(False)),
    op("CUMSUM", live(3, 4), 1, using=options("Cumsum", exclusive=True, reverse=True)),

    op("CONV_2D", image(), floats(5, 3, 2, 4), floats(5), using=window("Conv2D", SAME, (2, 1), RELU6)),
    op("CONV_2D", image(), floats(6, 2, 2, 2), floats(6), using=window("Conv2D", VALID, dilationHFactor=3)),
    op("CONV_2D", image(), op("DEQUANTIZE", floats(5, 1, 1, 4).astype("float16"), to="float32"), floats(5),
       using=window("Conv2D")),
    op("CONV_2D", image(), live(5, 3, 2, 4), live(5), using=window("Conv2D", SAME, (2, 1), RELU6)),
    op("DEPTHWISE_CONV_2D", image(), live(1, 3, 3, 8), floats(8),
       using=window("DepthwiseConv2D", SAME, depthMultiplier=2)),
    op("TRANSPOSE_CONV", [2, 13, 12, 3], live(3, 3, 4, 4), image(), floats(3), like=2,
       using=window("TransposeConv", SAME, (2, 2))),
    op("CONV_2D", image(), op("CAST", floats(5, 1, 1, 4).astype(ml_dtypes.bfloat16), to="float32"), floats(5),
       using=window("Conv2D")),
    op("DEPTHWISE_CONV_2D", image(), floats(1, 3, 3, 8), floats(8),
       using=window("DepthwiseConv2D", SAME, (1, 2), RELU, depthMultiplier=2, dilationHFactor=2)),
    op("CONV_3D", live(1, 4, 5, 6, 2), floats(2, 3, 2, 2, 3), floats(3),
       using=window("Conv3D", SAME, (2, 1, 2), RELU, dilationHFactor=2)),
    op("CONV_3D_TRANSPOSE", [1, 4, 3, 6, 3], floats(2, 3, 3, 3, 2), live(1, 2, 3, 3, 2), floats(3), like=2,
       using=window("Conv3D", SAME, (2, 1, 2))),
    op("TRANSPOSE_CONV", [2, 13, 12, 3], floats(3, 3, 4, 4), image(), floats(3), like=2,
       using=window("TransposeConv", SAME, (2, 2), RELU)),
    op("TRANSPOSE_CONV", [2, 16, 18, 3], floats(3, 3, 2, 4), image(), like=2,
       using=window("TransposeConv", VALID, (2, 3))),
    op("FULLY_CONNECTED", live(2, 3, 4), floats(5, 6), floats(5), using=options("FullyConnected")),
    op("FULLY_CONNECTED", live(2, 3, 4), floats(5, 4), None, using=options("FullyConnected", keepNumDims=True)),
    op("FULLY_CONNECTED", live(3, 4), live(5, 4), live(5), using=options("FullyConnected", fusedActivationFunction=1)),
    op("FULLY_CONNECTED", live(2, 6), op("DENSIFY", sparse_weights()), None, using=options("FullyConnected")),
    op("BATCH_MATMUL", live(2, 1, 4, 3), live(3, 5, 4), using=options("BatchMatMul", adjX=True, adjY=True)),
    op("BATCH_MATMUL", live(2, 3, 4), floats(4, 5), using=options("BatchMatMul")),
    *(op(kind, image(), using=pool(padding, fused)) for padding, fused in [(SAME, 0), (VALID, RELU_N1_TO_1)]
      for kind in ("MAX_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D")),
    *(op(kind, image(), size, using=options(name, alignCorners=corners, halfPixelCenters=half))
      for kind, name in [("RESIZE_BILINEAR", "ResizeBilinear"), ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor")]
      for corners, half in RESIZES for size in ([13, 4], [1, 15])),
    op("SOFTMAX", live(2, 3, 5), using=options("Softmax", beta=0.7)),
    op("L2_NORMALIZATION", image(), using=options("L2Norm")),

    op("SHAPE", image(), to="int64", using=options("Shape", outType=schema.TensorType.INT64)),
    op("RANK", image(), to="int32"),
    op("BROADCAST_ARGS", [2, 1, 3], [4, 1]),
    op("RANGE", 7, -2, -3),
    op("RANGE", 0.5, 2.0, 0.4),
    op("FILL", [2, 3], live(), like=1),
    op("RESHAPE", image(), [4, -1]),
    op("RESHAPE", image(), using=options("Reshape", newShape=[-1, 7])),
    op("SQUEEZE", live(1, 3, 1), using=options("Squeeze")),
    op("SQUEEZE", live(1, 3, 1), using=options("Squeeze", squeezeDims=[-1])),
    op("EXPAND_DIMS", live(2, 3), -2),
    op("TRANSPOSE", image(), [2, 0, 3, 1]),
    op("BROADCAST_TO", live(3, 1), [2, 3, 4]),
    op("TILE", live(2, 3), np.int64([2, 3])),
    op("REVERSE_V2", image(), [1]),
    op("CONCATENATION", live(2, 3), floats(2, 1), live(2, 2), using=options("Concatenation", axis=-1)),
    op("PACK", live(2, 3), live(2, 3), using=options("Pack", valuesCount=2, axis=-1)),
    op("UNPACK", live(2, 3), to=3, using=options("Unpack", num=3, axis=1)),
    op("SPLIT", -2, image(), to=3, like=1, using=options("Split", numSplits=3)),
    op("SPLIT_V", image(), [2, -1, 1], 1, to=3, using=options("SplitV", numSplits=3)),
    op("SLICE", image(), [1, 2, 0, 1], [1, -1, 4, 2]),
    op("STRIDED_SLICE", image(), [1, 5, 0, -1], [0, 0, 99, 0], [1, -2, 2, 1],
       using=options("StridedSlice", beginMask=1, endMask=3, shrinkAxisMask=8)),
    op("STRIDED_SLICE", image(), [0, 0, 1], [0, 0, 3], [1, 1, 1],
       using=options("StridedSlice", ellipsisMask=2, newAxisMask=1)),
    op("STRIDED_SLICE", live(5, 6), [1, 2], [2, 3], [1, 1], using=options("StridedSlice", offset=True)),
    op("PAD", image(), PADS),
    op("PADV2", image(), np.int64(PADS), -np.inf),
    op("PADV2", image(), PADS, live(1)),
    *(op("MIRROR_PAD", image(), PADS, using=options("MirrorPad", mode=mode)) for mode in (0, 1)),
    op("DEPTH_TO_SPACE", live(1, 2, 3, 8), using=options("DepthToSpace", blockSize=2)),
    op("SPACE_TO_DEPTH", live(1, 4, 6, 3), using=options("SpaceToDepth", blockSize=2)),
    op("SPACE_TO_BATCH_ND", image(), [2, 3], [[1, 0], [1, 2]]),
    op("BATCH_TO_SPACE_ND", live(12, 2, 3, 2), [2, 3], [[1, 0], [1, 2]]),

    op("ARG_MAX", image(), -1, to="int64", using=options("ArgMax", outputType=schema.TensorType.INT64)),
    op("ARG_MIN", image(), [1], to="int32", using=options("ArgMin", outputType=schema.TensorType.INT32)),
    op("TOPK_V2", live(3, 9), 4, to=["float32", "int32"]),
    op("GATHER", image(), whole(2, 3, low=0, high=5), using=options("Gather", axis=-2)),
    op("GATHER", image(), whole(2, 3, low=0, high=5), using=options("Gather", axis=2, batchDims=1)),
    op("GATHER_ND", image(), whole(3, 2, low=0, high=1)),
    op("EMBEDDING_LOOKUP", whole(5, low=0, high=3), floats(4, 3), like=1),
    op("EMBEDDING_LOOKUP", whole(5, low=0, high=3), weights(4, 3, axis=0), to="float32"),
    op("ONE_HOT", whole(2, 3, low=-1, high=4), 4, 2.0, -1.0, like=2, using=options("OneHot", axis=1)),
    op("WHERE", [[True, False], [True, True]], to="int64"),
    op("UNIQUE", [5, 1, 5, 3, 1], to=2, using=options("Unique", idxOutType=schema.TensorType.INT32)),
    op("REVERSE_SEQUENCE", live(4, 3, 2), whole(3, low=0, high=4), using=options("ReverseSequence", batchDim=1)),
    op("SCATTER_ND", whole(5, 2, low=0, high=1), live(5, 3), [2, 4, 3], like=1),
    op("SEGMENT_SUM", live(4, 3), [0, 0, 1, 2]),
    op("UNSORTED_SEGMENT_SUM", live(6, 3), whole(6, low=-1, high=2), 4),
    op("DYNAMIC_UPDATE_SLICE", live(2, 5, 6), live(2, 2, 3), fed(np.int32([0, 1, 5]))),
    *(op("DYNAMIC_UPDATE_SLICE", live(2, 5, 6), live(2, 2, 6), [1, start, 2]) for start in (-1, 1, 4)),
    op("MATRIX_DIAG", live(2, 3)),

    lstm(),
    lstm(time_major=True, coupled=True, peepholes=True),
    lstm(projection=2, peepholes=True, clips=(0.5, 0.8)),
    op("BIDIRECTIONAL_SEQUENCE_LSTM", live(5, 2, 3), *lstm_weights(), *lstm_weights(),
       *(state(2, 4) for _ in range(4)), *[None] * 9,
       using=options("BidirectionalSequenceLSTM", fusedActivationFunction=TANH, mergeOutputs=True, timeMajor=True)),
    op("UNIDIRECTIONAL_SEQUENCE_RNN", live(2, 5, 3), *rnn_operands(),
       using=options("SequenceRNN", fusedActivationFunction=RELU)),
    op("BIDIRECTIONAL_SEQUENCE_RNN", live(5, 2, 3), *rnn_operands(), *rnn_operands(), None, None, None, to=2,
       using=options("BidirectionalSequenceRNN", fusedActivationFunction=TANH, timeMajor=True)),
    detections(regular=False),
    detections(regular=False, classes_per_box=2, background=0),
    detections(regular=True),
    suppression("NON_MAX_SUPPRESSION_V4"),
    suppression("NON_MAX_SUPPRESSION_V5", 0.0),
    spectrum("COMPLEX_ABS", (3, 1, 13), [1, 16]),
    spectrum("REAL", (3, 5, 6), [4, 8]),
    spectrum("IMAG", (3, 3, 9), [4, 8]),
]


def quantized_rows(dtype):
    zero = {"int8": -20, "uint8": 100, "int16": 0}[dtype]
    fine = 256 if dtype == "int16" else 1
    legacy = dtype == "uint8"

    def x(*shape):
        return quantized(*shape or (2, 7, 6, 4), dtype=dtype)

    def to(scale):
        return out(dtype, scale / fine, zero)

    def filters(*shape, axis):
        return weights(*shape, dtype="uint8", zero=131) if legacy else weights(*shape, axis=axis)

    probabilities = out(dtype, *{"int8": (1 / 256, -128), "uint8": (1 / 256, 0), "int16": (2**-15, 0)}[dtype])
    padded = x()
    return [
        layer("CONV_2D", x(), filters(5, 3, 3, 4, axis=0), to(0.05), window("Conv2D", SAME, (2, 1), RELU6), 5),
        layer("DEPTHWISE_CONV_2D", x(), filters(1, 3, 3, 8, axis=3), to(0.03),
              window("DepthwiseConv2D", depthMultiplier=2), 8),
        layer("TRANSPOSE_CONV", x(), filters(3, 3, 3, 4, axis=0), to(0.04), window("TransposeConv", SAME, (2, 2)), 3),
        layer("FULLY_CONNECTED", x(3, 9), filters(5, 9, axis=None), to(0.04), options("FullyConnected"), 5),
        op("ADD", x(), x(4), to=to(0.03), using=options("Add", fusedActivationFunction=RELU, potScaleInt16=False)),
        op("MUL", x(), x(), to=to(0.04), using=options("Mul")),
        op("MEAN", x(), [1, 2], to=to(0.01), using=reducer(False)),
        op("AVERAGE_POOL_2D", x(), using=pool()),
        *(op("MAX_POOL_2D", x(), using=pool(fused=fused)) for fused in (0, RELU)),
        op("LEAKY_RELU", x(), to=to(0.02), using=options("LeakyRelu", alpha=0.2)),
        op("RELU", x(), to=to(0.015)),
        op("RESIZE_BILINEAR", x(), [14, 12], using=options("ResizeBilinear")),
        op("PAD", x(), PADS),
        op("PADV2", padded, np.int64(PADS), Tensor(np.array(7, dtype), padded.scale, padded.zero)),
        op("SPACE_TO_BATCH_ND", x(), [2, 3], [[1, 0], [1, 2]]),
        op("QUANTIZE", live(40), to=to(0.01)),
        op("QUANTIZE", x(), to=to(0.03)),
        op("DEQUANTIZE", x(), to="float32"),
        *([] if dtype == "int16" else [op("SOFTMAX", x(), to=probabilities, using=options("Softmax", beta=1.5))]),
    ]


QUANTIZED_ROWS = [
    *quantized_rows("int8"), *quantized_rows("uint8"), *quantized_rows("int16"),
    op("QUANTIZE", quantized(9, dtype="uint8"), to=out("int8", 0.02, -9)),
    op("CONCATENATION", quantized(2, 3, dtype="uint8"), fed(integers(2, 2, dtype="uint8"), 0.01, 3),
       using=options("Concatenation", axis=1)),
    op("ARG_MAX", quantized(9, 5), -1, to="int32", using=options("ArgMax", outputType=schema.TensorType.INT32)),
    op("LOGISTIC", quantized(40), to=out("int8", 1 / 256, -128)),
    op("HARD_SWISH", quantized(40), to=out("int8", 0.012, -90)),
    op("LESS", quantized(40), fed(integers(40, dtype="int8"), 0.013, 5), to="bool"),
    op("BATCH_MATMUL", quantized(2, 3, 4), quantized(2, 4, 5), to=out("int8", 0.1, 3), using=options("BatchMatMul")),
    layer("FULLY_CONNECTED", quantized(3, 9), weights(5, 9, axis=0), out("int8", 0.04), options("FullyConnected"), 5),
    layer("FULLY_CONNECTED", quantized(2, 8), int4_weights(), out("int8", 0.03), options("FullyConnected"), 3),
]

HYBRID_ROWS = [
    op("FULLY_CONNECTED", live(3, 16), weights(5, 16), floats(5), using=options("FullyConnected")),
    op("FULLY_CONNECTED", live(3, 16), Tensor(integers(5, 16, dtype="int8").view("uint8"), 0.004), floats(5),
       using=options("FullyConnected")),
    op("CONV_2D", image(), weights(5, 3, 3, 4, axis=0), floats(5), using=window("Conv2D")),
    op("DEPTHWISE_CONV_2D", image(), weights(1, 3, 3, 4, axis=3), floats(4),
       using=window("DepthwiseConv2D", depthMultiplier=1)),
    op("UNIDIRECTIONAL_SEQUENCE_LSTM", live(2, 5, 3), *(weights(4, size) for size in [3] * 4 + [4] * 4), *[None] * 3,
       *floats(4, 4), None, None, state(2, 4), state(2, 4),
       using=options("UnidirectionalSequenceLSTM", fusedActivationFunction=TANH)),
    op("UNIDIRECTIONAL_SEQUENCE_LSTM", quantized(2, 5, 3), *(weights(4, size) for size in [3] * 4 + [4] * 4),
       *[None] * 3, *(Tensor(integers(4), 0.02 * 0.004) for _ in range(4)), None, None,
       state(2, 4, dtype="int8", scale=0.007, zero=3), state(2, 4, dtype="int16", scale=2**-12), *[None] * 4,
       to=out("int8", 0.007, 3), using=options("UnidirectionalSequenceLSTM", fusedActivationFunction=TANH),
       intermediates=[*(out("int16", 2**-12, shape=[0]) for _ in range(4)), out("int8", 0.007, 3, shape=[0])]),
]
# fmt: on
