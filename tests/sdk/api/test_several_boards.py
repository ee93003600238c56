"""`bench` and `eval` on three SSH servers at once, of which one fails."""

import json
import shutil
from contextlib import ExitStack

import numpy as np
import onnx.parser
import pytest

from armplan.deploy import resident_runner
from support.sdk_command import report, sdk, with_runner
from support.ssh_board import ssh_board

COUNT = 31


@pytest.fixture
def boards(home):
    text = """<ir_version: 8, opset_import: ["": 13]> double (float[1,8] x) => (float[1,8] y) { y = Add(x, x) }"""
    onnx.save(onnx.parser.parse_model(text), "double.onnx")
    scores = np.random.default_rng(0).random((COUNT, 8), np.float32)
    np.savez("test.npz", x=scores, labels=np.where(np.arange(COUNT) % 5, scores.argmax(1), scores.argmin(1)))
    sdk("compile", "double.onnx", "--board", "local", "-o", "bundle")
    with ExitStack() as stack:
        boards = [stack.enter_context(ssh_board(home / name, native=True)) for name in "abc"]
        for board in boards[1:]:
            shutil.copy(boards[0].home / ".ssh/authorized_keys", board.home / ".ssh")
        (home / ".ssh/config").write_text(f"StrictHostKeyChecking accept-new\nIdentityFile {boards[0].key}")
        yield boards


def hosts(boards):
    return [word for board in boards for word in ("--host", board.host)]


def failing_on(board, home):
    script = f'[ "$HOME" != "{board.home}" ] || {{ echo worn out >&2; exit 1; }}; exec "{home}/bundle/runner" "$@"'
    return with_runner("bundle", home / "failing", script)


def test_bench_gives_one_table_and_keeps_the_other_results(boards, home):
    words = "bench", failing_on(boards[1], home), *hosts(boards), "--runs", 2, "--save", "all.json"
    lines = sdk(*words, "--max-latency", 60000, status=4).stdout.splitlines()
    assert [line.split()[0] for line in lines[1:4]] == ["target", boards[0].host, boards[2].host]
    assert f"{boards[1].host}: failed" in lines and "2 of 3 boards succeeded." in lines
    assert sum(line.startswith("Passed --max-latency") for line in lines) == 2
    assert len(report("compare", "all.json")["results"]) == 2


def test_eval_divides_the_samples_and_takes_over_a_failed_boards(boards, home, monkeypatch):
    monkeypatch.setattr(resident_runner, "MAX_BATCH_BYTES", 256)
    alone = report("eval", "bundle", "--data", "test.npz")["scores"]
    together = [x["report"] for x in report("eval", "bundle", "--data", "test.npz", *hosts(boards))["boards"]]
    assert [x["scores"] for x in together] == [alone] * 3 and list(together[0]["shares"].values()) == [11, 10, 10]

    words = "eval", failing_on(boards[0], home), "--data", "test.npz", *hosts(boards), "--min-accuracy", 0.7
    fleet = json.loads(sdk(*words, "--json", status=4).stdout)
    failed, survivor, _ = fleet["boards"]
    assert "worn out" in failed["error"] and survivor["report"]["scores"][0]["top1"] == alone[0]["top1"]
    assert list(survivor["report"]["shares"].values()) == [0, 16, 15]
    assert [verdict["state"] for verdict in fleet["gates"]] == ["error", "passed"]
    assert f"{boards[1].host} (16), {boards[2].host} (15)" in sdk(*words, status=4).stdout
