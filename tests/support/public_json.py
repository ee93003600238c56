"""Runs each `sdk` command with `--json`, in the working folder, and lists the keys that it prints."""

import json
from pathlib import Path

import numpy as np
import onnx
from click.testing import CliRunner

from support.public_flags import entry_point
from support.ssh_board import ssh_board

EXAMPLE = Path(__file__).parents[2] / "examples/digits"
DIGITS, SEVEN = EXAMPLE / "digits.tflite", EXAMPLE / "samples/7.npz"
BRIEFLY = ("--runs", 2, "--warmups", 0)
# The keys of these objects are the names of tensors, files or layers.
KEYED_BY_NAME = ("outputs", "sent", "details_ms")


def local_reports():
    _write_onnx("float.onnx", "Gemm")
    _write_onnx("unsupported.onnx", "NoSuchOperator")
    samples = np.random.default_rng(0).normal(size=(16, 8)).astype(np.float32)
    np.savez("samples.npz", x=samples)
    with np.load(SEVEN) as seven:
        np.savez("labelled.npz", **seven, labels=[7])
    on_local = ("digits", "--board", "local")
    return {
        "boards": _sdk("boards"),
        "inspect": _sdk("inspect", DIGITS),
        "compile": _sdk("compile", DIGITS, "--board", "local", "-o", "digits"),
        "quantize": _sdk("quantize", "float.onnx", "--calibration", "samples.npz", "-o", "int8.armplan"),
        "eval": _sdk("eval", *on_local, "--data", "labelled.npz"),
        "deploy": _sdk("deploy", *on_local),
        "run": _sdk("run", *on_local, "--data", SEVEN),
        "bench": _sdk("bench", *on_local, *BRIEFLY, "--sweep", "--threads", 2, "--save", "bench.json"),
        "profile": _sdk("profile", *on_local, *BRIEFLY),
        "compare": _sdk("compare", "bench.json", "bench.json"),
        "error of a flag": _sdk("boards", "--no-such-flag", status=2),
        "error of a command": _sdk("compile", DIGITS, "--board", "no-such-board", "-o", "unused", status=2),
        "error of a model": _sdk("inspect", "unsupported.onnx", status=3),
    }


def ssh_reports():
    """The second deployment is of another model under the same name, so that there is a version to go back to."""
    _write_onnx("float.onnx", "Gemm")
    with ssh_board(Path("one").resolve(), native=True) as one, ssh_board(Path("two").resolve(), native=True) as two:
        (two.home / ".ssh/authorized_keys").write_text((one.home / ".ssh/authorized_keys").read_text())
        _sdk("compile", DIGITS, "--board", "local", "-o", "first/model")
        _sdk("compile", "float.onnx", "--board", "local", "-o", "second/model")
        return {
            "probe": _sdk("probe", *one.login),
            "deploy --host": _sdk("deploy", "first/model", *one.login),
            "deploy --host --host": _sdk("deploy", "second/model", *one.login, "--host", two.host),
            "status": _sdk("status", *one.login),
            "rollback": _sdk("rollback", *one.login),
            "remove": _sdk("remove", "model", *one.login),
        }


def opencl_reports():
    """The caller provides a driver."""
    _write_onnx("float.onnx", "Gemm")
    on_local = ("float.onnx", "--board", "local")
    return {
        "compile --backend opencl": _sdk("compile", *on_local, "--backend", "opencl", "-o", "gpu"),
        "bench --backend all": _sdk("bench", *on_local, *BRIEFLY, "--backend", "all"),
        "tune": _sdk("tune", "gpu", "--seconds", 0.1),
    }


def key_paths(value, prefix=""):
    """Such as `.layers[].name`, each with whether its value is null or empty."""
    if isinstance(value, list):
        children = [(f"{prefix}[]", item) for item in value]
    elif isinstance(value, dict):
        is_keyed_by_name = prefix.rpartition(".")[2] in KEYED_BY_NAME
        children = [(f"{prefix}.{'*' if is_keyed_by_name else key}", item) for key, item in value.items()]
    else:
        return {}
    paths = {}
    for path, item in children:
        for inner, is_empty in {path: item in (None, [], {}), **key_paths(item, path)}.items():
            paths[inner] = paths.get(inner, True) and is_empty
    return paths


def missing_keys(released, report):
    """What is null or empty depends on the machine, such as a temperature, so nothing is expected below it."""
    found = key_paths(report)
    empty = tuple(path + mark for path, is_empty in found.items() if is_empty for mark in ".[")
    return [path for path in released if path not in found and not path.startswith(empty)]


def _sdk(*words, status=0):
    result = CliRunner().invoke(entry_point(), [*map(str, words), "--json"], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return json.loads(result.stdout)


def _write_onnx(file, operator):
    x, y = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, (1, 8)) for name in "xy")
    weights = onnx.numpy_helper.from_array(np.random.default_rng(1).normal(size=(8, 8)).astype(np.float32), "w")
    graph = onnx.helper.make_graph([onnx.helper.make_node(operator, ["x", "w"], ["y"])], "model", [x], [y], [weights])
    onnx.save(onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)]), file)
