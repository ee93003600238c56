"""Python on the board after a deployment, and the remote model on the laptop."""

import gc
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

import armplan
import armplan_runtime
from armplan.board.probe import Python
from armplan.board.python import python_use
from armplan.data.inputs import read_arrays
from armplan.listener import SILENT
from armplan_boards import load_board
from armplan_compiler.ir.signature import Tensor
from support.arm_root import arm_root
from support.sdk_command import EXAMPLE, sdk
from support.ssh_board import ssh_board

DIGITS = {digit: read_arrays(EXAMPLE / f"samples/{digit}.npz") for digit in (0, 3, 7)}
READY = {"python": Python("/usr/bin/python3", "3.11.2", True, True), "libc": "glibc 2.36", "soft_float": False}


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    with ssh_board(tmp_path_factory.mktemp("board")) as board:
        yield board


@pytest.fixture
def target(board):
    shutil.rmtree(board.home / "armplan", ignore_errors=True)
    return armplan.Target(host=board.host, identity=board.key, accept_host_key=True)


def test_the_lines_that_deploy_prints_run_on_the_board(board, target, bundle_for):
    if board.name == "local":
        pytest.skip("needs the emulated board, and so user namespaces")
    deploy = ("deploy", bundle_for(board.name), "--host", board.host, "--identity", board.key, "--accept-host-key")
    assert "has no Python 3" in sdk(*deploy).stdout
    shutil.copy(arm_root("armhf") / "usr/bin/python3", board.home.parents[1] / "bin")
    program = sdk(*deploy).stdout.partition("To call it on the board, in /bin/python3:\n")[2]
    with closing(target.connect(load_board(board.name).core, SILENT)) as transport:
        transport.send("program.py", f"{program}print(outputs['probabilities'].tobytes().hex())".encode())
        printed = transport.check_output("run it", "{ cd /; python3 -; } < program.py")
    expected = armplan_runtime.Model(bundle_for("local")).run({"image": np.zeros((1, 8, 8, 1), np.float32)})
    assert printed.strip() == expected["probabilities"].tobytes().hex()


@pytest.mark.parametrize(
    "change, words",
    [
        ({"python": Python("/p", "3.10.4", True, False)}, "/p lacks cffi. To get"),
        ({"python": Python("/p", "3.13.0rc1", False, False)}, "lacks NumPy and cffi"),
        ({"python": Python("/p", "3.7.6", True, True)}, "needs 3.8 or later"),
        ({"libc": "musl"}, "make libplan.so"),
        ({"soft_float": True}, "hard-float"),
    ],
)
def test_what_a_boards_python_lacks(change, words):
    assert words in python_use(SimpleNamespace(**READY | change), "/m", ()).obstacle


def test_the_lines_keep_odd_names_intact():
    name, folder = 'it\'s "é"\n', "/my 'models'\\"
    use = python_use(
        SimpleNamespace(**READY), folder, [Tensor(name, (), np.dtype(bool)), Tensor("b", (2,), np.dtype("i1"))]
    )
    found = {"np": np, "Model": lambda path: SimpleNamespace(run=lambda inputs: (path, inputs))}
    exec("\n".join(use.program.splitlines()[-2:]), found)
    path, inputs = found["outputs"]
    assert (use.obstacle, path, list(inputs), inputs[name].dtype) == (None, folder, [name, "b"], bool)


@pytest.mark.parametrize("module", ["numpy", "cffi"])
def test_the_import_says_how_to_get_what_is_missing(module, bundle_for):
    program = f"import sys; sys.modules[{module!r}] = None; from armplan_runtime import Model"
    done = subprocess.run(
        [sys.executable, "-B", "-c", program], cwd=bundle_for("local"), capture_output=True, text=True
    )
    assert f"armplan_runtime needs {module}" in done.stderr and "apt install python3-numpy" in done.stderr


def test_paths_may_be_plain_strings(board, bundle_for, home):
    shutil.copy(board.key, home / "key")
    (home / "armplan.toml").write_text('data = "in.npz"')
    target = armplan.Target(host=board.host, identity="~/key", accept_host_key=True)
    armplan.Job(str(bundle_for(board.name)), target=target).run(DIGITS[3], save="out.npz")
    assert read_arrays(home / "out.npz")["probabilities"].argmax() == 3
    assert armplan.load_settings(str(home)).data == home / "in.npz"


def test_a_remote_model_behaves_as_the_binding(board, target, bundle_for):
    here = armplan_runtime.Model(bundle_for("local"))
    with armplan.Job(bundle_for(board.name), target=target).load() as remote:
        assert (remote.inputs, remote.outputs) == (here.inputs, here.outputs)
        with ThreadPoolExecutor(3) as pool:
            for inputs, outputs in zip(DIGITS.values(), pool.map(remote.run, DIGITS.values()), strict=True):
                np.testing.assert_array_equal(outputs["probabilities"], here.run(inputs)["probabilities"], strict=True)
        assert remote.profile(DIGITS[3])[0].keys() == here.profile(DIGITS[3])[0].keys()
        for wrong in {}, {"image": DIGITS[3]["image"].astype(float)}, {"image": DIGITS[3]["image"][0]}:
            with pytest.raises(armplan_runtime.InputError):
                remote.run(wrong)
    assert not (board.home / "armplan").exists()
    with pytest.raises(ValueError, match="closed"):
        remote.run(DIGITS[3])


def test_a_forgotten_remote_model_clears_the_board(board, target, bundle_for):
    remote = armplan.Job(bundle_for(board.name), target=target).load()
    assert (board.home / "armplan").exists()
    del remote
    gc.collect()
    assert not (board.home / "armplan").exists()


def test_the_python_application_drives_a_board(board, target, bundle_for, home):
    armplan.Job(bundle_for(board.name), target=target).bench(runs=1)  # which records the host's key
    (home / ".ssh/config").write_text(f"IdentityFile {board.key}\n")
    program = [sys.executable, EXAMPLE.parent / "python/classify.py", bundle_for(board.name), EXAMPLE / "samples/3.txt"]
    assert subprocess.check_output([*program, "--host", board.host], text=True).startswith("3 (")
