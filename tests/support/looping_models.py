"""A loop of any length in each format that has one. Each step takes a sine."""

import numpy as np

from support.graphdefs import const, function, library, named_function, node, placeholder
from support.onnx_models import model_of
from support.tflite_models import Model, fed, live, op, options, out


def onnx_loop(count):
    body = "step(int64 i, bool more, float[3] a) => (bool again, float[3] b) {again = Identity(more) b = Sin(a)}"
    return model_of(f"(float[3] x) => (float[3] y) {{y = Loop<body = {body}>(count, , x)}}", count=np.int64(count))


def tflite_while(count):
    (i, x), (j, y) = ((fed(np.int32(0)), live(3)) for _ in range(2))
    using = options("While", condSubgraphIndex=1, bodySubgraphIndex=2)
    loop = op("WHILE", 0, live(3), to=["int32", out("float32", shape=[3])], using=using)
    body = [op("ADD", j, 1, using=options("Add")), op("SIN", y)]
    return Model(loop[1], ([i, x], [op("LESS", i, count, to="bool")]), ([j, y], body))


def graphdef_while(count):
    step = const("one", 1), node("next", "AddV2", "i", "one:output:0"), node("sine", "Sin", "v")
    functions = library(
        function("more", ["i", "v"], ["less:z:0"], const("n", count), node("less", "Less", "i", "n:output:0")),
        function("step", ["i", "v"], ["next:z:0", "sine:y:0"], *step),
    )
    loop = node("loop", "While", "zero", "x", cond=named_function("more"), body=named_function("step"))
    return placeholder("x", [3]) + const("zero", 0) + loop + node("y", "Identity", "loop:1") + functions


def graphdef_frames(count):
    """As TensorFlow 1 wrote loops."""
    parts = [placeholder("x", [3]), const("i", 0), const("one", 1), const("n", count)]
    for name in "i", "x":
        parts += [
            node(f"{name}/enter", "Enter", name, frame_name="loop"),
            node(f"{name}/merge", "Merge", f"{name}/enter", f"{name}/next"),
            node(f"{name}/switch", "Switch", f"{name}/merge", "more"),
            node(f"{name}/next", "NextIteration", f"{name}/step"),
        ]
    parts += [node("less", "Less", "i/merge", "n"), node("more", "LoopCond", "less"), node("y", "Exit", "x/switch")]
    return "".join([*parts, node("i/step", "Add", "i/switch:1", "one"), node("x/step", "Sin", "x/switch:1")])
