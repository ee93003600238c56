"""Writes small GraphDefs in text format, and imports them."""

from dataclasses import dataclass

import numpy as np

from armplan_compiler.importers import ImportOptions, import_model
from armplan_compiler.progress import silent

TYPES = {
    "float32": "DT_FLOAT", "float16": "DT_HALF", "int32": "DT_INT32", "int64": "DT_INT64", "uint8": "DT_UINT8",
    "int8": "DT_INT8", "bool": "DT_BOOL",
}  # fmt: skip


@dataclass
class Raw:
    """An attribute's value, already in text format."""

    text: str


def _value(value):
    match value:
        case Raw():
            return value.text
        case bool():
            return f"b: {str(value).lower()}"
        case int():
            return f"i: {value}"
        case float():
            return f"f: {value}"
        case str():
            return f's: "{value}"'
        case list():
            return f"list {{ {' '.join(map(_value, value))} }}"
    return f"type: {TYPES[np.dtype(value).name]}"


def _dims(shape):
    return "unknown_rank: true" if shape is None else " ".join(f"dim {{ size: {size} }}" for size in shape)


def node(name, op, *inputs, **attributes):
    fields = [f'input: "{source}"' for source in inputs]
    fields += [f'attr {{ key: "{key}" value {{ {_value(value)} }} }}' for key, value in attributes.items()]
    return f'node {{ name: "{name}" op: "{op}" {" ".join(fields)} }}\n'


def placeholder(name, shape, dtype="float32"):
    return node(name, "Placeholder", dtype=np.dtype(dtype), shape=Raw(f"shape {{ {_dims(shape)} }}"))


def const(name, value, *controls):
    """Python's numbers become int32 and float32."""
    array = np.asarray(value)
    if not isinstance(value, np.ndarray | np.generic):
        array = array.astype({"i": "int32", "f": "float32", "b": "bool"}[array.dtype.kind])
    content = "".join(f"\\{byte:03o}" for byte in array.tobytes())
    tensor = f'dtype: {TYPES[array.dtype.name]} tensor_shape {{ {_dims(array.shape)} }} tensor_content: "{content}"'
    return node(name, "Const", *controls, dtype=array.dtype, value=Raw(f"tensor {{ {tensor} }}"))


def function(name, parameters, results, *nodes):
    signature = [f'input_arg {{ name: "{parameter}" }}' for parameter in parameters]
    signature += [f'output_arg {{ name: "out{index}" }}' for index in range(len(results))]
    returned = [f'ret {{ key: "out{index}" value: "{result}" }}' for index, result in enumerate(results)]
    body = [text.replace("node {", "node_def {", 1) for text in nodes]
    return f'function {{ signature {{ name: "{name}" {" ".join(signature)} }} {" ".join(body + returned)} }}\n'


def library(*functions):
    return f"library {{ {''.join(functions)} }}\n"


def named_function(name):
    return Raw(f'func {{ name: "{name}" }}')


def loop_variable(name, first, following):
    """A value that the frame "loop" of TensorFlow 1 carries, for as long as the node "go" is true."""
    return "".join([
        node(f"{name}/enter", "Enter", first, frame_name="loop"),
        node(f"{name}/merge", "Merge", f"{name}/enter", f"{name}/next"),
        node(name, "Switch", f"{name}/merge", "go"),
        node(f"{name}/next", "NextIteration", following),
        node(f"{name}/exit", "Exit", name),
    ])  # fmt: skip


def imported(folder, *parts, notify=silent, **options):
    path = folder / "model.pbtxt"
    path.write_text("".join(parts))
    return import_model([path], ImportOptions(**options), notify)
