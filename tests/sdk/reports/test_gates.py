"""Each gate on either side of its threshold, and what CI is given."""

import json
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import onnx.parser
import pytest

import armplan
from support.sdk_command import DIGITS, refusal, report, sdk

ON_A_PI = (DIGITS, "--board", "rpi4")


@pytest.fixture(scope="module")
def benchmark(bundle_for):
    measured = armplan.Job(bundle_for("local")).bench(runs=3)
    return replace(measured, latency=replace(measured.latency, median_ms=10, p90_ms=10.2, peak_bytes=2_000_000))


def timed(benchmark, median_ms, p90_ms, **conditions):
    latency = replace(benchmark.latency, median_ms=median_ms, p90_ms=p90_ms)
    return replace(benchmark, latency=latency, conditions=replace(benchmark.conditions, **conditions))


def states(*words, status):
    return [verdict["state"] for verdict in json.loads(sdk(*words, "--json", status=status).stdout)["gates"]]


@pytest.mark.parametrize(
    ("gates", "status", "words"),
    [
        ({"max_latency_ms": 10}, 0, "within the limit of 10 ms"),
        ({"max_latency_ms": 9.5}, 5, "0.5 ms over"),
        ({"max_memory_bytes": 2_000_000}, 0, "within"),
        ({"max_memory_bytes": 1_999_999}, 5, "1 over"),
    ],
)
def test_a_benchmarks_limits(benchmark, gates, status, words):
    gated = armplan.gate(benchmark, armplan.Gates(**gates))
    assert gated.exit_status == status and words in gated.verdicts[0].message


def test_a_miss_still_saves_the_benchmark(bundle_for, home):
    words = "bench", bundle_for("local"), "--runs", 2, "--save", "a.json"
    assert states(*words, "--max-latency", "60000", "--max-memory", "1 GiB", status=0) == ["passed", "passed"]
    (home / "a.json").unlink()
    assert "Missed --max-memory" in sdk(*words, "--max-memory", "1kb", status=5).stdout
    assert report("compare", "a.json", "a.json")["speedups"] == [1, 1]


def test_emulated_times_are_never_gated(bundle_for, benchmark):
    words = "bench", bundle_for("zynq"), "--emulate", "--runs", 1, "--max-latency", 0, "--max-memory", 0
    assert states(*words, status=0) == ["skipped", "skipped"]
    armplan.save_json(benchmark, "old")
    armplan.save_json(timed(benchmark, 99, 99, emulated=True), "new")
    assert states("compare", "old", "new", "--max-regression", "5%", status=0) == ["skipped"]


@pytest.mark.parametrize(
    ("median_ms", "p90_ms", "status", "words"),
    [
        (10.5, 10.5, 0, "+5.0% against 10.000 ms in old, within the limit of 5%"),
        (10.6, 10.6, 5, "1 points over"),
        (10.6, 11.3, 0, "within the runs' own noise of 0.700 ms"),
        (12, 12.7, 5, "15 points over"),
    ],
)
def test_a_regression(benchmark, median_ms, p90_ms, status, words):
    armplan.save_json(benchmark, "old")
    armplan.save_json(timed(benchmark, median_ms, p90_ms), "new")
    assert words in sdk("compare", "old", "new", "--max-regression", 5, status=status).stdout


def test_each_board_is_held_to_its_own_baseline(benchmark):
    for file, times in {"old": {"rpi4": 40, "rpi5": 10}, "new": {"rpi5": 20, "rpi4": 40, "zynq": 90}}.items():
        boards = [armplan.Outcome(name, timed(benchmark, ms, ms, board=name)) for name, ms in times.items()]
        armplan.save_json(armplan.Fleet((*boards, armplan.Outcome("lost", None, "no route", 4)), 4), file)
    assert states("compare", "old", "new", "--max-regression", 5, status=5) == ["missed", "passed", "skipped"]


def test_estimates_need_no_board():
    (board,) = report("estimate", *ON_A_PI, "--save", "old")["boards"]
    ms, size = board["prediction"]["ms"], board["weights_bytes"] + board["arena_bytes"]
    limits = "--max-latency", f"{ms * 1.01:f}", "--max-memory", size
    assert states("estimate", *ON_A_PI, *limits, status=0) == ["passed", "passed"]
    slower = "--mhz", board["prediction"]["mhz"] / 1.1, "--save", "new"
    assert states("estimate", *ON_A_PI, *slower, *limits[:3], size - 1, status=5) == ["missed", "missed"]
    assert states("compare", "old", "new", "--max-regression", 11, status=0) == ["passed"]
    assert states("compare", "old", "new", "--max-regression", 9, status=5) == ["missed"]


def test_accuracy_and_its_drop():
    for name, operator in ("right", "Add"), ("squared", "Mul"):
        text = (
            f"""<ir_version: 8, opset_import: ["": 13]> m (float[1,2] x) => (float[1,2] y) {{ y = {operator}(x, x) }}"""
        )
        onnx.save(onnx.parser.parse_model(text), f"{name}.onnx")
    np.savez("data.npz", x=np.float32([[2, 1]] * 7 + [[1, -2]] * 2 + [[1, 2]]), labels=np.zeros(10, int))
    alone = "eval", "right.onnx", "--data", "data.npz"
    for limit, status in ("90%", 0), ("0.9", 0), ("90", 0), ("0.91", 5), ("90.1", 5):
        sdk(*alone, "--min-accuracy", limit, status=status)
    both = *alone, "--beside", "squared.onnx", "--max-drop"
    assert states(*both, 20, status=0) == ["passed"]
    assert "20 points below that of right.onnx, 0.5 points over" in sdk(*both, "19.5%", status=5).stdout
    assert "needs a second model" in refusal(2, *alone, "--max-drop", 1)


@pytest.mark.parametrize("words", [("--max-latency", "1,5"), ("--max-latency", "-1"), ("--max-memory", "64M")])
def test_an_unclear_limit_is_refused_before_any_work(words):
    assert "takes a value such as" in refusal(2, "bench", "absent.tflite", *words)


def test_markdown_and_junit_keep_names_as_text(benchmark, home):
    odd = replace(benchmark, model="a|b <i>\x1b```")
    fleet = armplan.Fleet((armplan.Outcome("one", odd), armplan.Outcome("two", None, "no route\nto it", 4)), 4)
    gated = armplan.gate(fleet, armplan.Gates(max_latency_ms=1, max_memory_bytes=1e9))
    armplan.save_junit(gated, "out.xml")
    suite = ElementTree.parse("out.xml").find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "errors", "skipped")] == ["3", "1", "1", "0"]
    assert [case[0].tag for case in suite] == ["failure", "system-out", "error"]
    assert suite[0].get("name") == "a|b <i>\\x1b``` on one" and "9 ms over" in suite[0][0].get("message")

    armplan.save_markdown(gated, "out.md")
    table, fenced, _ = (home / "out.md").read_text().split("\n````\n")
    rows = [line for line in table.splitlines() if line.startswith("|")]
    assert [row.count("|") for row in rows] == [5] * 5 and "<i>" not in table and "**missed**" in rows[2]
    assert "1 of 2 boards succeeded" in fenced


def test_the_command_writes_them_on_a_miss(home):
    sdk("estimate", *ON_A_PI, "--max-memory", 1, "--markdown", "out.md", "--junit", "out.xml", status=5)
    assert "1 missed" in (home / "out.md").read_text() and "<failure" in (home / "out.xml").read_text()
