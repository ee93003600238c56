"""Damages models, and takes each as far as a plan. It must get there, or be refused with a message.

    PYTHONPATH=tests python -m support.fuzz TRIALS [FIRST [--all]]

The trial's number decides everything, so a fault is repeated by giving its number as FIRST. `--all` adds ONNX's
node tests and the small shared models. It runs under a cap on memory, so it wants a process of its own.
"""

import json
import re
import resource
import signal
import sys
import traceback
import warnings
from collections import Counter
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from google.protobuf import text_format

from armplan_boards import CORES
from armplan_compiler.errors import ModelError, UsageError
from armplan_compiler.importers import ImportOptions, import_model
from armplan_compiler.importers.caffe2.schema import SCHEMA as CAFFE2
from armplan_compiler.importers.graphdef.schema import SCHEMA as GRAPHDEF
from armplan_compiler.ir import reference
from armplan_compiler.passes import simplify
from support import (
    caffe2_rows,
    graphdef_rows,
    looping_models,
    mutations,
    onnx_node_cases,
    onnx_rows,
    pytorch_programs,
    pytorch_results,
    tflite_rows,
    tflite_streams,
)
from support.planning import make_plan
from support.shared_data import SHARED
from support.tflite_models import Model

ADDRESS_SPACE = 4 * 10**9
CPU_SECONDS = 20
UNGUARDED = re.compile(r"out of memory \((?!Unable to allocate (\S+ MiB|[0-3]\.\d+ GiB))")
"""Tensors within the limits may together outgrow the cap, but no one allocation should."""

SMALL_FILE, SMALL_WORK = 130_000, 10**6
MESSAGES = {
    "onnx": onnx.ModelProto,
    "graphdef": lambda: GRAPHDEF.new("GraphDef"),
    "caffe2": lambda: CAFFE2.new("NetDef"),
}
PYTORCH_TARGETS = sorted({step.target for program in pytorch_results.PROGRAMS for step in program.steps})


@dataclass
class Seed:
    name: str
    files: list
    options: ImportOptions = field(default_factory=ImportOptions)


def seeds(everything):
    """By format."""
    texts = [(row.op, *row.written("result")[::2]) for row in graphdef_rows.ROWS]
    texts += [("loop", text, ["y"]) for text in (looping_models.graphdef_while(3), looping_models.graphdef_frames(3))]
    graphdefs = [Seed(name, [text.encode()], ImportOptions(outputs=list(outputs))) for name, text, outputs in texts]
    onnx_models = [onnx_rows.float_model(*row) for row in onnx_rows.ROWS] + [looping_models.onnx_loop(3)]
    onnx_models += [onnx_rows.quantized_model(nodes) for nodes, _ in onnx_rows.QUANTIZED_ROWS]
    onnx_models += [
        onnx_rows.float_model(opset, onnx_rows.IMAGE, nodes, onnx_rows.EARLY_CONSTANTS)
        for opset, nodes, _ in onnx_rows.EARLY_ROWS
    ]
    tflites = [*map(Model, tflite_rows.FLOAT_ROWS + tflite_rows.QUANTIZED_ROWS + tflite_rows.HYBRID_ROWS)]
    tflites += [make() for make in tflite_streams.MODELS.values()]
    found = {
        "tflite": [Seed(m.outputs[0].producer.kind, [m.content]) for m in [*tflites, looping_models.tflite_while(3)]],
        "onnx": [Seed(model.graph.node[-1].op_type, [model.SerializeToString()]) for model in onnx_models],
        "graphdef": [Seed(seed.name, [_binary("graphdef", *seed.files)], seed.options) for seed in graphdefs],
        "graphdef text": graphdefs,
        "caffe2": [
            Seed(
                row.kind, [_binary("caffe2", net) for net in (row.init, row.predict)], ImportOptions({"x": row.x.shape})
            )
            for row in (*caffe2_rows.ROWS, *caffe2_rows.INT8_ROWS)
        ],
        "pytorch": [
            Seed(program.steps[-1].target, [pytorch_programs.zipped(pytorch_results.recorded(program)[0])])
            for program in pytorch_results.PROGRAMS
        ],
    }
    return found | {"onnx node tests": list(_node_tests())} | _shared_models() if everything else found


def _binary(kind, text):
    return text_format.Parse(text, MESSAGES[kind]()).SerializeToString()


def _node_tests():
    for case in onnx_node_cases.node_cases():
        if "_expanded" not in case.name and case.model.ByteSize() < SMALL_FILE:
            case.model.graph.initializer.extend(onnx.numpy_helper.from_array(case.inputs[x], x) for x in case.pinned)
            yield Seed(case.name, [case.model.SerializeToString()])


def _shared_models():
    found = {}
    for path in sorted([*SHARED.glob("cases/*/case.json"), *SHARED.glob("models/*/case.json")]):
        case = json.loads(path.read_text())
        files = [(path.parent / name).read_bytes() for name in case["model"]]
        if sum(map(len, files)) < SMALL_FILE and not case["model"][0].endswith("txt"):
            options = ImportOptions(
                {name: tuple(shape) for name, shape in case["input_shapes"].items()}, case["outputs"]
            )
            found.setdefault(f"{case['format']} shared", []).append(Seed(path.parent.name, files, options))
    return found


def mutated(group, content, random):
    if random.random() < 0.25:
        return mutations.damaged(content, random)
    if group.endswith("text"):
        return mutations.with_other_word(content, random)
    if group.startswith("tflite"):
        return mutations.with_other_tflite_field(content, random)
    if group == "pytorch":
        mutations.with_other_json_value(entries := pytorch_programs.unzipped(content), PYTORCH_TARGETS, random)
        return pytorch_programs.zipped(entries)
    package = group.split()[0]
    message, choice = MESSAGES[package]().FromString(content), random.random()
    if choice < 0.2:
        kinds = import_module(f"armplan_compiler.importers.{package}").OPERATORS.table
        mutations.with_other_operator(message, sorted(kinds), random)
        return message.SerializeToString()
    if choice < 0.3:
        mutations.with_other_attribute_type(message, random)
        return message.SerializeToString()
    for _ in range(random.choice([1, 1, 2])):
        mutations.with_other_field(message, random)
    return message.SerializeToString()


def outcome(paths, options, core):
    try:
        graph = simplify(import_model(paths, options))
        plan = make_plan(graph, core)
    except (ModelError, UsageError) as error:
        assert not UNGUARDED.search(str(error)), f"no limit came before the memory ran out: {error}"
        return "refused"
    numbers = re.findall(r"(?<![\w.+-])-?\d{10,}(?![\w.])", re.sub(r'/\*.*?\*/|".*?"', "", plan.sources["plan.c"]))
    assert all(abs(int(number)) < 2**32 for number in numbers), f"the plan holds {numbers[:3]}"
    if sum(node.size + node.op.steps(node) for node in graph.nodes) < SMALL_WORK:
        reference.run(graph, {name: np.ones(x.shape, x.dtype) for name, x in graph.inputs.items()})
    return "planned"


class Hang(BaseException):
    pass


def _interrupt(*_):
    raise Hang


def fuzz(groups, trials, folder):
    counts = {group: Counter() for group in groups}
    signal.signal(signal.SIGPROF, _interrupt)
    for trial in trials:
        random = Random(trial)
        group = random.choices(list(groups), [1 if "shared" in group else 8 for group in groups])[0]
        seed = random.choice(groups[group])
        chosen, paths = random.choice(seed.files), [folder / f"model{index}" for index in range(len(seed.files))]
        for path, content in zip(paths, seed.files, strict=True):
            path.write_bytes(mutated(group, content, random) if content is chosen else content)
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        try:
            counts[group][outcome(paths, seed.options, random.choice(list(CORES.values())))] += 1
        except (Exception, Hang):
            counts[group]["faults"] += 1
            print(f"Trial {trial}, {group} {seed.name}:\n{traceback.format_exc(-4)}", file=sys.stderr)
        signal.setitimer(signal.ITIMER_PROF, 0)
    return counts


def main(count, first=0, *flags):
    groups = seeds(everything="--all" in flags)
    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))
    with TemporaryDirectory() as folder, warnings.catch_warnings(action="error", category=RuntimeWarning):
        counts = fuzz(groups, range(int(first), int(first) + int(count)), Path(folder))
    print(json.dumps(counts))
    return any(tally["faults"] for tally in counts.values())


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
