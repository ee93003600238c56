import gc
import json
import mmap
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from armplan_boards import load_board
from armplan_compiler.ir import builder
from armplan_compiler.ir.graph import Graph, Quantization, State, placeholder
from armplan_runtime import BundleError, InputError, Model, Tensor
from support.arm_root import arm_root
from support.bundles import SHAPE, assert_right, sample, small_network
from support.planning import make_bundle
from support.plans import emulator

IMAGE = sample()["image"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return make_bundle(small_network(), load_board("local"), tmp_path_factory.mktemp("bündel")).folder


def thread_count():
    return len(list(Path("/proc/self/task").iterdir()))


def test_results_are_right_and_stay_the_callers(folder):
    model = Model(folder, threads=2)
    assert (model.inputs, model.threads) == ({"image": Tensor(SHAPE, np.dtype("float32"))}, 2)
    results = [model.run(sample(seed))["features"] for seed in range(3)]
    for seed, result in enumerate(results):
        assert_right(result, small_network(), sample(seed))


def test_memory_layout_and_byte_order_do_not_matter(folder):
    model = Model(folder)
    expected = model.run({"image": IMAGE})["features"]
    for array in np.asfortranarray(IMAGE), IMAGE.astype(">f4"), IMAGE[..., ::-1].copy()[..., ::-1]:
        np.testing.assert_array_equal(model.run({"image": array})["features"], expected)


@pytest.mark.parametrize(
    "inputs, message",
    [
        (IMAGE, "give a dict"),
        ({}, r"inputs are \['image'\], but it was given \[\]"),
        ({"picture": IMAGE}, "given .'picture'"),
        ({"image": IMAGE, "more": IMAGE}, "'more'"),
        ({"image": IMAGE[0]}, r"shape \(1, 32, 24, 8\), not \(32, 24, 8\)"),
        ({"image": None}, "shape"),
        ({"image": IMAGE.astype(float)}, "must be float32, not float64"),
    ],
)
def test_wrong_inputs_are_refused(folder, inputs, message):
    with pytest.raises(InputError, match=message):
        Model(folder).run(inputs)


def test_several_inputs_and_outputs(tmp_path):
    a, b = placeholder('a "é"', (2, 3), np.int8), placeholder("b", (2, 3), np.int8)
    count = placeholder("count", (), np.int64)
    outputs = {"was b": b, "was a": a, "count": builder.reshape(count, (1,))}
    graph = Graph({a.name: a, "b": b, "count": count}, outputs, {"b": Quantization(0.25, 3)})
    model = Model(make_bundle(graph, load_board("local"), tmp_path).folder)
    ones = np.ones((2, 3), np.int8)
    first = model.run({a.name: ones, "b": 2 * ones, "count": np.int64(2**40)})
    assert [array.max() for array in first.values()] == [2, 1, 2**40]
    fed_back = {a.name: model.output_views["was b"], "b": model.output_views["was a"], "count": np.int64(0)}
    assert [array.max() for array in model.run(fed_back).values()] == [1, 2, 0]
    with pytest.raises(InputError, match=r"round\(value / 0.25\) \+ 3"):
        model.run(fed_back | {"b": ones.astype(np.float32)})


def test_views_need_no_copy_and_outlive_the_model(folder):
    with Model(folder, threads=2) as model:
        model.input_views["image"][...] = IMAGE
        model.invoke()
        view = model.output_views["features"]
    for call in model.invoke, lambda: model.run(sample()):
        with pytest.raises(ValueError, match="closed"):
            call()
    assert not view.flags.writeable
    model = call = None
    gc.collect()
    assert_right(view, small_network(), sample())


def test_threads_start_once_and_end_with_the_model(folder):
    gc.collect()
    before = thread_count()
    alone, shared = Model(folder, threads=1), Model(folder, threads=3)
    for model in alone, shared, shared:
        model.run(sample())
    assert thread_count() == before + 2
    shared.close()
    assert thread_count() == before


def test_python_threads_may_share_a_model(folder):
    model = Model(folder, threads=3)
    expected = [model.run(sample(seed))["features"] for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda seed: model.run(sample(seed % 4))["features"], range(60)))
    np.testing.assert_array_equal(results, expected * 15)


def test_a_run_releases_the_gil(folder):
    model, go, seen = Model(folder), threading.Event(), []
    other = threading.Thread(target=lambda: seen.append(go.wait()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # so that the other thread runs only if this one lets it
    try:
        other.start()
        go.set()
        assert any(model.invoke() or seen for _ in range(10_000))
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_a_forked_child_can_run_and_close_it(folder):
    model = Model(folder, threads=2)
    expected = model.run(sample())["features"]
    if not (child := os.fork()):
        signal.alarm(60)
        same = np.array_equal(model.run(sample())["features"], expected)
        model.close()
        os._exit(0 if same else 1)
    assert os.waitpid(child, 0)[1] == 0


def test_profile_names_the_layers(folder):
    layers = Model(folder, threads=2).profile(sample())
    assert [layer["name"] for layer in layers if layer["macs"] and layer["seconds"] > 0] == ["first", "second", "third"]


@pytest.mark.parametrize("threads", [0, 65, 1.5, "2"])
def test_wrong_thread_counts(folder, threads):
    with pytest.raises(ValueError, match="from 1 to 64"):
        Model(folder, threads)


@pytest.mark.parametrize(
    "name, change, message",
    [
        ("plan.json", None, "Give the folder"),
        ("plan.json", lambda text: text.replace(b"float32", b"float64"), "different compiles"),
        ("plan.json", lambda text: text.replace(b'"inputs"', b'"in"'), "damaged"),
        ("weights.bin", None, "No such file"),
        ("weights.bin", lambda data: data[:-64], "cut short"),
        ("libplan.so", None, "No such file"),
        ("libplan.so", lambda data: data[: len(data) // 2], "cut short"),
    ],
)
def test_damaged_bundles(folder, tmp_path, name, change, message):
    path = shutil.copytree(folder, tmp_path / "copy") / name
    path.write_bytes(change(path.read_bytes())) if change else path.unlink()
    with pytest.raises(BundleError, match=message):
        Model(path.parent)


ON_THE_BOARD = """
import json, sys
sys.path.insert(0, "bundle")
import numpy as np
import armplan_runtime

model = armplan_runtime.Model("bundle")
inputs = {"image": np.load("image.npy")}
np.save("features.npy", model.run(inputs)["features"])
try:
    armplan_runtime.Model("foreign")
except armplan_runtime.BundleError as error:
    print(json.dumps([armplan_runtime.__file__, model.threads, len(model.profile(inputs)), str(error)]))
"""


@pytest.mark.parametrize(
    "architecture, board, foreign, bits", [("armhf", "zynq", "rpi4", 32), ("arm64", "rpi4", "zynq", 64)]
)
def test_under_arm_python(tmp_path, architecture, board, foreign, bits):
    qemu, root = emulator(load_board(board).core), arm_root(architecture)
    bundle = make_bundle(small_network(), load_board(board), tmp_path / "bundle")
    make_bundle(small_network(), load_board(foreign), tmp_path / "foreign")
    np.save(tmp_path / "image.npy", IMAGE)
    command = [*qemu, "-L", root, root / "usr/bin/python3", "-I", "-c", ON_THE_BOARD]
    binding, threads, layers, error = json.loads(subprocess.check_output(command, cwd=tmp_path, timeout=600))
    assert binding.endswith("bundle/armplan_runtime/__init__.py")
    assert (threads, layers) == (bundle.threads, len(bundle.layers))
    assert_right(np.load(tmp_path / "features.npy"), small_network(), sample())
    assert f"built for {foreign}" in error
    assert f"this {bits}-bit Python" in error


def test_a_large_input_is_read_where_it_lies_or_else_copied(tmp_path):
    x = placeholder("image", SHAPE)
    graph = Graph({"image": x}, {"y": builder.softmax(x, 3)})
    model, size = Model(make_bundle(graph, load_board("local"), tmp_path).folder), IMAGE.nbytes
    expected = model.run({"image": np.asfortranarray(IMAGE)})["y"]
    pages = np.frombuffer(mmap.mmap(-1, 2 * size), np.uint8)
    for start, is_copied in (64, False), (size, True), (4, True):
        array = pages[start : start + size].view(IMAGE.dtype).reshape(SHAPE)
        array[...], model.input_views["image"][...] = IMAGE, 0
        np.testing.assert_array_equal(model.run({"image": array})["y"], expected)
        assert model.input_views["image"].any() == is_copied


def slow_bundle(folder, has_state=False):
    """A run takes some milliseconds, so another thread is nearly always inside one."""
    x = y = placeholder("x", (256, 1024))
    for _ in range(8):
        y = builder.softmax(y, 1)
    total = placeholder("total", y.shape)
    state = {"total": State(total, builder.add(total, y))} if has_state else {}
    graph = Graph({"x": x}, {"y": state["total"].next if state else y}, state=state)
    return make_bundle(graph, load_board("local"), folder).folder


SLOW_INPUTS = {"x": np.zeros((256, 1024), np.float32)}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("has_state", [False, True])
def test_a_fork_during_another_threads_run(tmp_path, has_state):
    model, stop = Model(slow_bundle(tmp_path, has_state), threads=2), threading.Event()
    with ThreadPoolExecutor() as pool:
        pool.submit(lambda: [model.run(SLOW_INPUTS) and None for _ in iter(stop.is_set, True)])
        time.sleep(0.05)
        if not (child := os.fork()):
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(20)
            try:
                first = model.run(SLOW_INPUTS)["y"][0, 0]
            except ValueError as error:
                model.reset()
                first = model.run(SLOW_INPUTS)["y"][0, 0] if has_state and "reset()" in str(error) else 0
            os._exit(0 if first * 1024 == pytest.approx(max(round(first * 1024), 1)) else 1)
        stop.set()
    assert os.waitpid(child, 0)[1] == 0


def test_a_signal_handler_may_close_it_during_a_run(tmp_path):
    program = """if True:
        import signal, sys, numpy, armplan_runtime
        model = armplan_runtime.Model(sys.argv[1])
        signal.signal(signal.SIGALRM, lambda *_: model.close())
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        try:
            while True:
                assert numpy.allclose(model.run({"x": numpy.zeros((256, 1024), "float32")})["y"], 1 / 1024)
        except ValueError as error:
            print(error, model.output_views)
    """
    done = subprocess.run([sys.executable, "-c", program, slow_bundle(tmp_path)], capture_output=True, timeout=60)
    assert done.stdout == b"the model is closed {}\n"


def test_opening_and_closing_leaks_nothing(folder):
    def held_after(count):
        for _ in range(count):
            Model(folder).close()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        before = held_after(5)
        assert held_after(50) - before < 50 * 500
    finally:
        tracemalloc.stop()
