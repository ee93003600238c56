"""ONNX's own node tests, imported as users' models are and run many to a plan.

Two files list the cases that are accepted and those that are refused. After adding an operator, or upgrading the onnx
package, write them again and read the difference:

    PYTHONPATH=tests python -m support.onnx_node_cases
"""

import warnings
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

from armplan_compiler.errors import ModelError, UsageError
from armplan_compiler.importers import ImportOptions, import_model
from armplan_compiler.ir.graph import Graph

ACCEPTED, REFUSED = (Path(__file__).with_name(f"onnx_node_cases_{name}.txt") for name in ("accepted", "refused"))

QUANTIZED_WEIGHTS = "x_scale x_zero_point w w_scale w_zero_point y_scale y_zero_point B"
# By the specification's names, the inputs that decide a shape or are weights. All others arrive at run time.
PINNED = {
    "AffineGrid": "size", "BlackmanWindow": "size", "HammingWindow": "size", "HannWindow": "size",
    "CausalConvWithState": "weight bias", "CenterCropPad": "shape",
    "Col2Im": "image_shape block_shape",
    "ConstantOfShape": "input", "Conv": "W B", "ConvInteger": "w w_zero_point", "ConvTranspose": "W B",
    "CumProd": "axis", "CumSum": "axis", "DFT": "dft_length axis", "Expand": "shape",
    "GRU": "W R B", "LSTM": "W R B P", "RNN": "W R B", "LogCumSumExp": "axis", "Loop": "M cond",
    "MelWeightMatrix": "num_mel_bins dft_length sample_rate lower_edge_hertz upper_edge_hertz",
    "MaxUnpool": "output_shape",
    "OneHot": "depth", "Pad": "pads axes", "QLinearConv": QUANTIZED_WEIGHTS, "Range": "start limit delta",
    "Reshape": "shape", "Resize": "roi scales sizes", "Upsample": "scales", "STFT": "frame_step frame_length",
    "Slice": "starts ends axes steps", "Split": "split", "Squeeze": "axes", "Unsqueeze": "axes",
    "Tile": "repeats", "TopK": "K", "Reduce": "axes",
}  # fmt: skip


@dataclass
class NodeCase:
    name: str
    operator: str
    model: onnx.ModelProto
    inputs: dict
    pinned: list
    expected: dict
    rtol: float
    atol: float

    @property
    def key(self):
        """Its line in the lists. A release of onnx that moves a case to a new opset makes it a new case."""
        return f"{self.name} {max(entry.version for entry in self.model.opset_import)}"

    def imported(self, folder):
        path = folder / "model.onnx"
        path.write_bytes(self.model.SerializeToString())
        shapes = {name: np.shape(value) for name, value in self.inputs.items() if isinstance(value, np.ndarray)}
        constants = {name: self.inputs[name] for name in self.pinned}
        shapes = {name: shape for name, shape in shapes.items() if name not in constants}
        return import_model([path], ImportOptions(inputs=shapes, constants=constants))

    def mismatch(self, outputs):
        """By the case's own tolerances."""
        for name, expected in self.expected.items():
            actual = outputs[name]
            if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
                return f"{name} is {actual.dtype}{actual.shape}, not {expected.dtype}{expected.shape}"
            if expected.dtype.kind == "f":
                wrong = ~np.isclose(actual.astype(float), expected.astype(float), self.rtol, self.atol, equal_nan=True)
            else:
                wrong = actual != expected
            if wrong.any():
                return f"{name} has {actual[wrong][:4]} for {expected[wrong][:4]}"
        return None


def node_cases():
    with warnings.catch_warnings(action="ignore"):
        cases = {case.name: case for case in collect_testcases()}
    return [_described(case, cases.get(name.partition("_expanded")[0], case)) for name, case in cases.items()]


def _described(case, unexpanded):
    graph, node = case.model.graph, unexpanded.model.graph.node[0]
    inputs, outputs = (
        {info.name: _array(value) for info, value in zip(infos, values, strict=True)}
        for infos, values in zip((graph.input, graph.output), case.data_sets[0], strict=True)
    )
    chosen = PINNED.get("Reduce" if node.op_type.startswith("Reduce") else node.op_type, "").split()
    formal = onnx.defs.get_schema(node.op_type).inputs if chosen else []
    pinned = [name for name, role in zip(node.input, formal, strict=False) if role.name in chosen and name in inputs]
    return NodeCase(case.name, node.op_type, case.model, inputs, pinned, outputs, case.rtol, case.atol)


def _array(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def import_all(cases, folder):
    """The accepted cases with their graphs, and the message of each refused case by its key."""
    accepted, refused = [], {}
    for case in cases:
        try:
            accepted.append((case, case.imported(folder)))
        except (ModelError, UsageError) as error:
            refused[case.key] = str(error)
    return accepted, refused


def merged(graphs):
    """One graph, from graphs by name. Its tensors are named "graph/tensor"."""
    return Graph(
        {f"{name}/{tensor}": node for name, graph in graphs.items() for tensor, node in graph.inputs.items()},
        {f"{name}/{tensor}": node for name, graph in graphs.items() for tensor, node in graph.outputs.items()},
        measured={length: count for graph in graphs.values() for length, count in graph.measured.items()},
    )


def write_lists():
    with TemporaryDirectory() as folder:
        accepted, refused = import_all(node_cases(), Path(folder))
    for path, keys in (ACCEPTED, [case.key for case, _ in accepted]), (REFUSED, refused):
        path.write_text("".join(f"{key}\n" for key in sorted(keys)))


if __name__ == "__main__":
    write_lists()
