"""Describes small PyTorch programs, and writes them as `.pt2` archives without PyTorch.

    aten.add.Tensor(self=floats(2, 3), other=2.0)

A program is a step, or a tuple of steps whose last one is the result. Steps run in the order in which they were made.
The archive also needs the type of each step's results, which `support.pytorch_results` records from PyTorch.
"""

import io
import itertools
import json
import zipfile
import zlib
from dataclasses import dataclass, field

import numpy as np

DTYPE_CODES = {
    "uint8": 1, "int8": 2, "int16": 3, "int32": 4, "int64": 5, "float16": 6, "float32": 7, "float64": 8,
    "complex64": 10, "bool": 12, "bfloat16": 13,
}  # fmt: skip

_serials = itertools.count()


@dataclass(eq=False)
class Given:
    """An input of the program or, if it is `stored`, a buffer."""

    text: str
    make: object
    stored: bool = False
    serial: int = field(default_factory=lambda: next(_serials))


@dataclass(eq=False)
class Step:
    target: str
    arguments: dict
    serial: int = field(default_factory=lambda: next(_serials))

    def __getitem__(self, index):
        return Result(self, index)


@dataclass(frozen=True)
class Result:
    step: Step
    index: int


@dataclass(frozen=True)
class ScalarType:
    name: str


class Namespace:
    def __init__(self, path):
        self._path = path

    def __getattr__(self, name):
        return Namespace(f"{self._path}.{name}")

    def __call__(self, /, **arguments):
        return Step(self._path + ".default" * (self._path.count(".") == 3), arguments)


ops, python = Namespace("torch.ops"), Namespace("_operator")
aten = ops.aten


def floats(*shape, low=-2, high=2):
    return Given(f"floats{shape}{low, high}", lambda random: np.float32(random.uniform(low, high, shape)))


def positives(*shape):
    return floats(*shape, low=0.1)


def integers(*shape, low=-5, high=6, dtype="int64"):
    return Given(f"{dtype}{shape}{low, high}", lambda random: random.randint(low, high, shape, "int64").astype(dtype))


def flags(*shape):
    return integers(*shape, low=0, high=2, dtype="bool")


def values(items, dtype=None):
    array = np.asarray(items, dtype or ("float32" if np.asarray(items).dtype.kind == "f" else None))
    return Given(f"{array.dtype}{array.tolist()}", lambda _: array.copy())


def stored(given):
    return Given(f"stored {given.text}", given.make, stored=True)


def weights(*shape):
    return stored(floats(*shape, low=-1, high=1))


class Program:
    def __init__(self, roots):
        *effects, self.result = roots if isinstance(roots, tuple) else (roots,)
        found, pending = set(), [*effects, self.result]
        while pending:
            match pending.pop():
                case Result(step, _) if step not in found:
                    pending.append(step)
                case Step() | Given() as item if item not in found:
                    found.add(item)
                    pending += getattr(item, "arguments", {}).values()
                case list() as items:
                    pending += items
        ordered = sorted(found, key=lambda item: item.serial)
        self.steps = [item for item in ordered if isinstance(item, Step)]
        self.given = [item for item in ordered if isinstance(item, Given)]
        self.names = {item: f"x{index}" for index, item in enumerate(self.given)}
        self.names |= {step: f"y{index}" for index, step in enumerate(self.steps)}
        self.arrays = {
            x: x.make(np.random.RandomState(zlib.crc32(f"{self.names[x]}{x.text}".encode()))) for x in self.given
        }
        self.inputs = {self.names[x]: np.asarray(array) for x, array in self.arrays.items() if not x.stored}

    def __str__(self):
        calls = (
            f"{step.target.removeprefix('torch.ops.')}({', '.join(map(self._spelt, step.arguments.items()))})"
            for step in self.steps
        )
        return f"{'; '.join(calls)} -> {self._spelt(self.result)} of {', '.join(x.text for x in self.given)}"

    def _spelt(self, value):
        match value:
            case (str(name), item) if isinstance(value, tuple):
                return f"{name}={self._spelt(item)}"
            case list():
                return f"[{', '.join(map(self._spelt, value))}]"
        return self._name(value) if isinstance(value, Given | Step | Result) else str(getattr(value, "name", value))

    def _name(self, value):
        step, index = (value.step, value.index) if isinstance(value, Result) else (value, 0)
        return self.names[step] + f"_{index}" * bool(index)

    def entries(self, types):
        """`types` has, for each step, each result's dtype, shape, strides and offset, or None for a Python number."""
        metas = {self.names[x]: tensor_meta(array.dtype.name, array.shape) for x, array in self.arrays.items()}
        results = {
            step: [step[index] for index in range(len(own))] for step, own in zip(self.steps, types, strict=True)
        }
        for step, own in zip(self.steps, types, strict=True):
            metas |= {self._name(step[index]): tensor_meta(*tensor) for index, tensor in enumerate(own) if tensor}

        def written(value):
            return argument(value, lambda x: (self._name(x), self._name(x) in metas))

        nodes = [
            {
                "target": step.target,
                "inputs": [{"name": name, "arg": written(value)} for name, value in step.arguments.items()],
                "outputs": list(map(written, results[step])),
            }
            for step in self.steps
        ]
        outputs = list(map(written, results.get(self.result, [self.result])))
        graph = {"inputs": list(map(written, self.given)), "nodes": nodes, "outputs": outputs, "tensor_values": metas}
        return entries_of(graph, {self.names[x]: array for x, array in self.arrays.items() if x.stored})


def size(value):
    """A size is a number, or a SymPy expression with its example value."""
    if isinstance(value, tuple | list):
        return {"as_expr": {"expr_str": value[0], "hint": {"as_int": value[1]}}}
    return {"as_int": int(value)}


def tensor_meta(dtype, shape, strides=None, offset=0):
    examples = [n if isinstance(n, int) else n[1] for n in shape]
    strides = [np.prod(examples[axis + 1 :], dtype=int) for axis in range(len(shape))] if strides is None else strides
    sizes = {"sizes": list(map(size, shape)), "strides": list(map(size, strides)), "storage_offset": size(offset)}
    return {"dtype": DTYPE_CODES[dtype], "layout": 7, **sizes}


def argument(value, describe):
    """`describe` gives a value's name, and whether it is a tensor."""
    match value:
        case Given() | Step() | Result():
            name, is_tensor = describe(value)
            return {"as_tensor": {"name": name}} if is_tensor else {"as_sym_int": {"as_name": name}}
        case list():
            items = [argument(item, describe) for item in value]
            kinds = {kind for item in items for kind in item} or {"as_int"}
            if len(kinds) == 1:
                return {f"{min(kinds)}s": [item[min(kinds)] for item in items]}
            return (
                {"as_optional_tensors": items}
                if "as_none" in kinds
                else {"as_sym_ints": [x.get("as_sym_int", x) for x in items]}
            )
        case ScalarType(name):
            return {"as_scalar_type": DTYPE_CODES[name]}
        case float() if not np.isfinite(value):
            return {"as_float": json.dumps(value)}
    return {"as_none": True} if value is None else {f"as_{type(value).__name__}".replace("str", "string"): value}


def entries_of(graph, buffers):
    """The archive's entries by path, with the JSON still as objects that a test may change."""
    names = [next(iter(value.values())).get("name") for value in graph["inputs"]]
    signature = {
        "input_specs": [
            {"buffer": {"arg": {"name": name}, "buffer_name": name}}
            if name in buffers
            else {"user_input": {"arg": value}}
            for name, value in zip(names, graph["inputs"], strict=True)
        ],
        "output_specs": [{"user_output": {"arg": value}} for value in graph["outputs"]],
    }
    config = {
        name: {"path_name": name, "use_pickle": False, "tensor_meta": tensor_meta(array.dtype.name, array.shape)}
        for name, array in buffers.items()
    }
    return {
        **{f"data/weights/{name}": array.tobytes() for name, array in buffers.items()},
        "data/weights/model_weights_config.json": {"config": config},
        "data/constants/model_constants_config.json": {"config": {}},
        "models/model.json": {
            "graph_module": {"graph": graph, "signature": signature, "module_call_graph": []},
            "range_constraints": {},
            "schema_version": {"major": 8, "minor": 20},
        },
        "archive_format": b"pt2",
        "byteorder": b"little",
    }


def zipped(entries, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(content := io.BytesIO(), "w", compression) as archive:
        for path, entry in entries.items():
            archive.writestr(f"model/{path}", entry if isinstance(entry, bytes) else json.dumps(entry))
    return content.getvalue()


def unzipped(content):
    archive = zipfile.ZipFile(io.BytesIO(content))
    entries = {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}
    return {path: json.loads(entry) if path.endswith(".json") else entry for path, entry in entries.items()}


def saved(entries, folder):
    (path := folder / "model.pt2").write_bytes(zipped(entries))
    return path
