"""Names and paths stay text in C, in shells, on the terminal, in .npz files and in reports."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import armplan
from armplan.data.inputs import write_arrays
from armplan.transports.ssh.config import Trust, resolve
from armplan_runtime import BundleError, Model
from armplan_runtime.library import load_library, text
from support.folders import contents
from support.opencl_drivers import offering
from support.sdk_command import refusal, report, sdk
from support.serial_board import serial_board
from support.ssh_board import ssh_board

SHELL = "'\" $(mkdir ran) `mkdir ran`; * \\"
TERMINAL = "\x1b[2J\x1b]0;title\a\x9b\r\u202e[bold red][/nothing]"
NAMES = [
    f"-{SHELL}",
    "*/ #error in /* a comment ??/\n#error on a new line\\",
    '%s%n {0} {{ 7 * 7 }} ${CC} ??( \\x41 "',
    f"{TERMINAL}\t=",
    '"><script>alert(1)</script><!--',
    "вход/入力/مدخل/🙂",
    "../../file",
]
TEXT_PATH = f"-{SHELL}\t\n<i>{TERMINAL.replace('/', '')} модель"
PATH = TEXT_PATH + os.fsdecode(b"\xe9\xff")
WARNING_COLOURS = r"\x1b\[(0|1|31)m"
X = np.array([[-2, -1, 1, 2]], np.float32)


def save_model(file, names, operator="Softmax"):
    """Each output is a softmax of the one before. The layer between the first two has a NUL in its name."""
    chain = [names[0], "inner\0name", *names[1:]]
    nodes = [helper.make_node("MatMul", [names[0], "negation"], [chain[1]], chain[1])]
    nodes += [helper.make_node(operator, [x], [y], y) for x, y in pairwise(chain[1:])]
    weights = [numpy_helper.from_array(-np.eye(4, dtype=np.float32), "negation")]
    first, *others = (helper.make_tensor_value_info(name, TensorProto.FLOAT, X.shape) for name in names)
    Path(file).write_bytes(
        helper.make_model(helper.make_graph(nodes, "odd", [first], others, weights)).SerializeToString()
    )
    return Path(file).absolute()


def assert_right(outputs):
    expected = -X
    assert list(outputs) == NAMES[1:]
    for name in outputs:
        expected = np.exp(expected) / np.exp(expected).sum()
        np.testing.assert_allclose(outputs[name], expected, rtol=1e-5)


def safe_output(*words, status=0):
    """Checks that the terminal would get nothing but lines of text."""
    result = sdk(*words, status=status, color=True)
    assert re.sub(f"\n|{WARNING_COLOURS}", "", result.stdout + result.stderr).isprintable()
    return result.stdout + result.stderr


@pytest.fixture(scope="module")
def odd_bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("odd")
    board = folder / f"{PATH}.toml"
    board.write_text('core = "portable"')
    safe_output("compile", save_model(folder / f"{PATH}.onnx", NAMES), "--board", board, "-o", folder / PATH)
    return folder / PATH


def test_names_change_only_the_comments_and_strings_of_the_c(odd_bundle, home):
    plain = save_model("plain.onnx", [f"name{index}" for index in range(len(NAMES))])
    sdk("compile", plain, "--board", "local", "-o", "plain")
    ours, theirs = contents(odd_bundle), contents(home / "plain")
    for name in "plan.c", "plan.h":
        assert ours[name].isascii() and b"??" not in ours[name]
        assert len({re.sub(rb'/\*.*?\*/|"[^"\n]*"', b"", files[name]) for files in (ours, theirs)}) == 1
    assert ours["Makefile"] == theirs["Makefile"] and ours["weights.bin"] == theirs["weights.bin"]


def test_names_reach_c_and_python_whole(odd_bundle, home):
    with pytest.raises(BundleError, match="not UTF-8"):
        Model(odd_bundle)
    folder = shutil.copytree(odd_bundle, home / TEXT_PATH)
    library = load_library(folder, {})
    plan = library.armplan_plan
    assert text(library.ap_input_tensor(plan, 0).name) == NAMES[0]
    assert [text(library.ap_output_tensor(plan, index).name) for index in range(len(NAMES) - 1)] == NAMES[1:]
    assert_right(Model(folder).run({NAMES[0]: X}))


def test_names_stay_text_in_an_opencl_plan(home, monkeypatch):
    for name, value in offering("oclgrind", home).items():
        monkeypatch.setenv(name, value)
    options = save_model("model.onnx", NAMES), "--board", "local", "--backend", "opencl"
    write_arrays("in.npz", {NAMES[0]: X})
    safe_output("run", *options, "--data", "in.npz", "--save", "out.npz")
    assert_right(dict(np.load("out.npz")))


def test_names_are_the_keys_of_npz_files(odd_bundle, home):
    write_arrays(home / f"{PATH}.npz", {NAMES[0]: X})
    safe_output("run", odd_bundle, "--data", f"{PATH}.npz", "--save", f"{PATH}.out")
    assert_right(np.load(f"{PATH}.out"))
    assert [check["output"] for check in report("deploy", odd_bundle)["checks"]] == NAMES[1:]


@pytest.mark.parametrize("name", ["a\0b", "é" * 40_000], ids=["NUL", "long"])
def test_a_name_that_no_npz_file_can_hold_is_refused(name):
    assert "Rename the tensor" in refusal(3, "inspect", save_model("model.onnx", ["x", name]))


@pytest.mark.parametrize("name", [b"first", b"inner", b"final"])
def test_a_name_in_another_encoding_is_refused(name):
    model = save_model("model.onnx", ["first", "final"])
    model.write_bytes(model.read_bytes().replace(name, "итоги".encode("cp1251")))
    assert "not UTF-8" in refusal(3, "inspect", model)


def test_the_terminal_is_never_steered(odd_bundle, home):
    model = save_model(f"{PATH}.onnx", NAMES)
    assert r"\x1b[2J" in (said := safe_output("inspect", model)) and "[bold red]" in said and "вход/入力" in said
    cut = report("inspect", model, "--input", f"{NAMES[3]}=2x4", "--output", NAMES[4])
    assert [tensor["name"] for tensor in cut["inputs"] + cut["outputs"]] == NAMES[3:5]
    safe_output("deploy", odd_bundle)
    safe_output("bench", odd_bundle, "--runs", 1, "--save", PATH)
    safe_output("compare", home / PATH, home / PATH)
    write_arrays(home / "samples.npz", {NAMES[0]: np.random.default_rng(0).normal(size=(12, 4)).astype(np.float32)})
    safe_output("quantize", model, "--calibration", "samples.npz", "-o", f"{PATH}.armplan")
    assert [tensor["name"] for tensor in report("inspect", home / f"{PATH}.armplan")["outputs"]] == NAMES[1:]
    safe_output("inspect", home / f"{PATH}.absent", status=3)
    safe_output("inspect", save_model("blocked.onnx", NAMES, TERMINAL), status=3)


def test_a_terminal_that_lacks_a_script_gets_escapes():
    command = [sys.executable, "-m", "armplan", "inspect", save_model("model.onnx", ["x", "入力"])]
    assert rb"\u5165\u529b" in subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "latin-1"})


@pytest.mark.parametrize("name", [f"-{SHELL}", "a=b\nc"])
@pytest.mark.parametrize(("first", "second"), [("Neg", "Unheard"), ("Unheard", "Neg")])
def test_the_suggested_cut_can_be_pasted_into_a_shell(name, first, second):
    x, inner, y = (helper.make_tensor_value_info(each, TensorProto.FLOAT, X.shape) for each in ("x", name, "y"))
    nodes = [helper.make_node(first, ["x"], [name]), helper.make_node(second, [name], ["y"])]
    onnx.save(helper.make_model(helper.make_graph(nodes, "cut", [x], [y], value_info=[inner])), "model.onnx")
    words = shlex.split(refusal(3, "inspect", "model.onnx").partition(" add: ")[2])
    found = report("inspect", "model.onnx", *words)
    assert name in [tensor["name"] for tensor in found["inputs"] + found["outputs"]]


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.tags, self.titles = [], []
        self.feed(Path(file).read_bytes().decode())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, [name for name, _ in attributes]))
        self.titles += [value for name, value in attributes if name == "title"]


def test_names_add_no_markup_to_the_page(odd_bundle, bundle_for):
    safe_output("profile", odd_bundle, "--runs", 1, "--html", PATH, "--trace", "trace.json")
    sdk("profile", bundle_for("local"), "--runs", 1, "--html", "plain.html")
    page, plain = Page(PATH), Page("plain.html")
    assert all(tag in plain.tags for tag in page.tags) and set(NAMES[1:]) <= set(page.titles)
    assert set(NAMES[1:]) <= {event["name"] for event in json.loads(Path("trace.json").read_text())["traceEvents"]}


def assert_deploys_and_goes(board, root, *login):
    model, place = save_model(f"{PATH}.onnx", NAMES), (*login, "--board", board.name, "--folder", PATH)
    assert "The outputs match" in safe_output("deploy", model, *place)
    (deployed,) = (board.home / PATH).iterdir()
    assert [tensor["name"] for tensor in json.loads((deployed / "current/plan.json").read_text())["inputs"]] == NAMES[
        :1
    ]
    assert "intact" in safe_output("status", model, *place)
    safe_output("remove", model, *place)
    assert not (board.home / PATH).exists() and not list(root.rglob("ran"))


def test_a_boards_shell_runs_no_name_over_ssh(home):
    with ssh_board(home / "root") as board:
        assert_deploys_and_goes(board, home, *board.login)


def test_a_boards_shell_runs_no_name_over_the_console(home):
    with serial_board(home / "root") as board:
        (home / f"-{SHELL}").symlink_to(board.device)
        assert_deploys_and_goes(board, home, "--serial", f"-{SHELL}")


@pytest.mark.parametrize("word", ["-oOption", "$(true)", "`true`", "a'b", 'a"b', "a;b", "a\nb", "a\x1bb", "a\udcffb"])
def test_host_and_user_names_that_a_shell_would_act_on_are_refused(word):
    for address in word, f"{word}@127.0.0.1", f"[{word}]":
        with pytest.raises(armplan.UsageError, match=r"takes \[user@\]host"):
            resolve(address, None, Trust())


def test_other_host_and_user_names_are_kept(home):
    (home / ".ssh/config").write_text("Host плата\n  HostName 127.0.0.1\n  ProxyCommand relay %r %n %h", "utf-8")
    assert shlex.split(resolve("LAB\\zoë$@плата", None, Trust()).proxy_command) == [
        "relay",
        "LAB\\zoë$",
        "плата",
        "127.0.0.1",
    ]
    assert resolve("me@example.org@[fe80::1%eth0]:2222", None, Trust()).host == "fe80::1%eth0"
