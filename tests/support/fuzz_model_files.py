"""Damages `.armplan` files behind their checksum, and takes each as far as a plan. It must get there, or be refused.

    PYTHONPATH=tests python -m support.fuzz_model_files TRIALS [FIRST [--run]]

The trial's number decides everything. `--run` also builds each plan, and runs it, which takes about a second for
each. A plan without lengths has every operand against a guard page.
"""

import copy
import json
import resource
import signal
import sys
import traceback
from collections import Counter
from dataclasses import replace
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import numpy as np

from armplan_boards import CORES
from armplan_compiler.errors import ModelError, UsageError
from armplan_compiler.importers import import_model
from armplan_compiler.ir import reference
from armplan_compiler.ir.serialize.container import DTYPE_NAMES, pack, unpack, with_checksum
from armplan_compiler.ir.serialize.encode import encode
from armplan_compiler.ir.sizes import capacity, substitute
from armplan_compiler.ir.stored_names import OPERATORS
from armplan_compiler.passes import simplify
from support import mutations
from support.fences import FENCES, FencedPlan
from support.fuzz import ADDRESS_SPACE, CPU_SECONDS, SMALL_WORK, Hang
from support.planning import make_plan
from support.plans import run_plan

STORED_MODELS = sorted(Path(__file__).parents[1].glob("released/formats/version_*/models/*.armplan"))
ODD_VALUES = [None, True, "", "\ud800", "float32", [], {}, [[]], 0.5, 10**30, {"dtype": "O"}, {"length": 0}]


def seeds():
    """Each output of each stored model as a model of its own, so that damage seldom falls on a part that is unused."""
    graphs = [import_model([file]) for file in STORED_MODELS]
    return [
        [pack(encode(replace(graph, outputs={name: node}, quantization={}))) for name, node in graph.outputs.items()]
        + [file.read_bytes()]
        for file, graph in zip(STORED_MODELS, graphs, strict=True)
    ]


def _places(container):
    for key in list(container) if isinstance(container, dict) else range(len(container)):
        yield container, key
        if isinstance(container[key], dict | list):
            yield from _places(container[key])


def _change_json(roots, peers, random):
    container, key = random.choice([place for root in roots for place in _places(root)] or [([0], 0)])
    value, choice = container[key], random.random()
    if choice < 0.08:
        del container[key]
    elif choice < 0.16 and isinstance(container, list):
        container.append(copy.deepcopy(value))
    elif choice < 0.24:
        container[key] = copy.deepcopy(random.choice(ODD_VALUES))
    elif isinstance(value, int | float) and choice < 0.9:
        numbers = mutations.FLOATS if isinstance(value, float) else mutations.INTEGERS
        container[key] = random.choice([random.choice(numbers), value + 1, value - 1, -value, value * 2])
    elif value in DTYPE_NAMES:
        container[key] = random.choice(DTYPE_NAMES)
    else:
        alike = [peer for peer in peers if type(peer) is type(value)]
        container[key] = copy.deepcopy(random.choice(alike if alike and choice < 0.9 else peers))


def _other_array(array, random):
    match random.randrange(5):
        case 0:
            return array.astype(random.choice(DTYPE_NAMES))
        case 1:
            return random.choice([array.ravel(), array[None], array.T, np.asarray(array.sum(), array.dtype)])
        case 2:
            return np.atleast_1d(array)[: random.choice([0, 1, -1])]
        case 3:
            return np.repeat(np.atleast_1d(array), 2, random.choice([0, -1]))
    changed, numbers = array.copy(), mutations.FLOATS if array.dtype.kind == "f" else mutations.INTEGERS
    changed.flat[: random.choice([1, array.size])] = np.array(random.choice(numbers)).astype(array.dtype)
    return changed


def mutated(content, random):
    if random.random() < 0.15:
        return with_checksum(mutations.damaged(content[:-4], random))
    model = unpack(content)
    attributes = [node.attributes for node in model.nodes]
    peers = [container[key] for container, key in _places([*attributes, model.interface])]
    for _ in range(random.choice([1, 1, 2])):
        node, choice = random.choice(model.nodes[-3:]), random.random()
        if choice < 0.15 and model.arrays:
            place = random.randrange(len(model.arrays))
            with np.errstate(all="ignore"):
                model.arrays[place] = _other_array(model.arrays[place], random)
        elif choice < 0.25:
            count = max(len(node.inputs) + random.choice([-1, 0, 0, 0, 1]), 0)
            node.inputs = [random.randrange(len(model.nodes)) for _ in range(count)]
        elif choice < 0.3:
            alike = [name for name, stored in OPERATORS.items() if stored.attributes.keys() == node.attributes.keys()]
            node.operator = random.choice(alike or list(OPERATORS))
        elif choice < 0.45:
            _change_json([model.interface], peers, random)
        else:
            _change_json(attributes if choice < 0.6 else [node.attributes], peers, random)
    with np.errstate(all="ignore"):
        return pack(model)


def outcome(path, random, runs):
    core = CORES["portable"] if runs else random.choice(list(CORES.values()))
    try:
        graph = simplify(import_model([path]))
        make_plan(graph, core)
    except (ModelError, UsageError):
        return "refused"
    if sum(capacity(node.size + node.op.steps(node)) for node in graph.nodes) > SMALL_WORK:
        return "planned"
    lengths = {length: random.randint(length.low, length.high) for length in graph.input_lengths}
    lengths |= {length: length.low for length in graph.next_lengths}
    inputs = {
        name: np.ones([substitute(size, lengths) for size in x.shape], x.dtype) for name, x in graph.inputs.items()
    }
    reference.run(graph, inputs)
    if runs and graph.lengths:
        run_with_lengths(graph, inputs)
    elif runs:
        FencedPlan(graph, core, inputs, path.parent).run(*random.choice(FENCES))
    return "planned"


def run_with_lengths(graph, inputs):
    try:
        run_plan(graph, "portable", inputs)
    except AssertionError as error:
        if "the state is full" not in str(error):
            raise


def _interrupt(*_):
    raise Hang


def main(count, first=0, *flags):
    groups, counts = seeds(), Counter()
    if "--run" not in flags:  # The cap would hold for the C compiler too.
        resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))
    signal.signal(signal.SIGPROF, _interrupt)
    with TemporaryDirectory() as folder:
        for trial in range(int(first), int(first) + int(count)):
            random, path = Random(trial), Path(folder, "model.armplan")
            path.write_bytes(mutated(random.choice(random.choice(groups)), random))
            signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
            try:
                counts[outcome(path, random, "--run" in flags)] += 1
            except (Exception, Hang):
                counts["faults"] += 1
                print(f"Trial {trial}:\n{traceback.format_exc(-3)}", file=sys.stderr)
            signal.setitimer(signal.ITIMER_PROF, 0)
    print(json.dumps(counts))
    return bool(counts["faults"])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
