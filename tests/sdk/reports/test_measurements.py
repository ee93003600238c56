import json
import re
from dataclasses import replace
from html import unescape

import pytest

import armplan
from armplan.reports.html import as_html
from armplan.reports.peak import Peak
from armplan.reports.trace import as_trace
from armplan.reports.types import Latency
from support.sdk_command import refusal, report, sdk


@pytest.fixture(scope="module")
def profile(bundle_for):
    return armplan.Job(bundle_for("local")).profile(runs=3)


def test_percentiles():
    runs_ns = [ms * 1_000_000 for ms in range(200, 0, -1)]
    times = {"open_ns": 2_000_000, "first_ns": 9_000_000, "warmups": 3, "runs_ns": runs_ns, "peak_bytes": 0}
    assert Latency.of(4, times) == Latency(4, 2, 9, 3, 200, 1, 100.5, 180, 198, 200, None)


def test_a_sweep_is_saved(bundle_for, home):
    words = ("--threads", 3, "--sweep", "--runs", 4, "--warmups", 2, "--seconds", 1000, "--save", "a.json")
    printed = report("bench", bundle_for("local"), *words)
    assert json.loads((home / "a.json").read_text()) == printed
    assert [(one["threads"], one["warmups"], one["runs"]) for one in printed["sweep"]] == [(n, 2, 4) for n in (1, 2, 3)]
    assert printed["latency"] == printed["sweep"][-1]
    assert 100_000 < printed["latency"]["peak_bytes"] < 20_000_000  # the runner's, not this test's


def test_the_warm_up_ends_with_its_time(bundle_for):
    latency = report("bench", bundle_for("local"), "--warmups", 1_000_000, "--seconds", 0)["latency"]
    assert (latency["warmups"], latency["runs"]) == (0, 1)


def test_the_emulator_reports_nothing_of_this_machine(bundle_for):
    assert report("bench", bundle_for("zynq"), "--emulate", "--runs", 1)["latency"]["peak_bytes"] is None
    emulated = report("profile", bundle_for("zynq"), "--emulate", "--runs", 1, "--mhz", 667)
    assert emulated["peak"] is None and emulated["after"]["clocks"] == []


def test_compare(bundle_for, home):
    saved = report("bench", bundle_for("local"), "--runs", 1)
    slow = saved | {"latency": saved["latency"] | {"median_ms": 8}, "warnings": ["it was hot"]}
    fast = saved | {"latency": saved["latency"] | {"median_ms": 2}, "macs": 5}
    emulated = slow | {"conditions": saved["conditions"] | {"emulated": True}}
    for name, content, encoding in ("slow", slow, "utf-8-sig"), ("fast", fast, "utf-16"), ("qemu", emulated, "utf-8"):
        (home / name).write_text(json.dumps(content, indent=1), encoding, newline="\r\n")
    assert report("compare", "slow", "fast", "qemu")["speedups"] == [1, 4, None]
    text = sdk("compare", "slow", "fast", "qemu").stdout
    assert re.search(r"^ +8.000 +2.000 +8.000  ms: median$", text, re.MULTILINE)
    assert re.search(r"^ +1.00x +4.00x +-  speed-up$", text, re.MULTILINE)
    assert all(words in text for words in ("slow: it was hot", "fast is of another model", "qemu has emulated"))


def test_unlike_precisions_are_marked(bundle_for, home):
    saved = report("bench", bundle_for("local"), "--runs", 1, "--save", "a")
    assert saved["conditions"]["precision"] == "int8"
    (home / "b").write_text(json.dumps(saved | {"conditions": saved["conditions"] | {"precision": "float32"}}))
    assert "b has another precision: float32, where a has int8" in sdk("compare", "a", "b").stdout
    assert "another" not in sdk("compare", "a", "a").stdout


def test_profiles_are_compared_by_layer(profile):
    conv = replace(profile.layers[0], name="conv", mean_ms=1)
    armplan.save_json(replace(profile, layers=(conv, conv)), "a")
    armplan.save_json(replace(profile, layers=(conv, replace(conv, name="relu"))), "b")
    text = sdk("compare", "a", "b").stdout
    assert re.search(r"^ +2.000 +1.000  ms: conv\n +- +1.000  ms: relu$", text, re.MULTILINE)


def test_what_cannot_be_compared(profile, bundle_for, home):
    armplan.save_json(profile, "profile")
    sdk("bench", bundle_for("local"), "--runs", 1, "--save", "bench")
    assert "two or more" in refusal(2, "compare", "bench")
    assert "of one kind" in refusal(2, "compare", "bench", "profile")
    assert "cannot read absent" in refusal(2, "compare", "bench", "absent")
    for text in "", "[]", "3", '{"latency": 1}', '{"layers": [], "total_ms": "soon"}', as_trace(profile):
        (home / "other").write_text(text)
        assert "other is not a whole benchmark" in refusal(2, "compare", "bench", "other")


@pytest.mark.parametrize(
    "words, message",
    [
        (("bench", "--save", "absent/a.json"), "cannot write"),
        (("bench", "--warmups", -1), "--warmups must be"),
        (("profile", "--html", "."), "cannot write"),
        (("profile", "--html", "a", "--trace", "a"), "of their own"),
        (("profile", "--mhz", "nan"), "--mhz must be"),
    ],
)
def test_slips_are_caught_before_any_run(bundle_for, words, message):
    said = refusal(2, *words, bundle_for("local"))
    assert message in said and "Sending" not in said


def test_the_page_and_the_trace_are_written(bundle_for, home):
    sdk("profile", bundle_for("zynq"), "--emulate", "--runs", 1, "--html", "a.html", "--trace", "a.json")
    page = (home / "a.html").read_text()
    assert "conv2" in page and "emulated times" in page and "Of peak" not in page
    assert not re.search(r"<script|<link|src=|href=|url\(", page)
    assert "conv2" in [event["name"] for event in json.loads((home / "a.json").read_text())["traceEvents"]]


def test_the_page_draws_to_scale_and_keeps_names_as_text(profile):
    name = '"><script>{{ é }}'
    quick = replace(profile.layers[0], name="quick", dtype="int8", macs=1, mean_ms=1, share=0.25, gmacs_per_second=2)
    slow = replace(quick, name=name, dtype="float32", mean_ms=3, share=0.75, gmacs_per_second=3, live_bytes=500)
    page = as_html(replace(profile, model=name, layers=(quick, slow), peak=Peak(1000, 8, 4), arena_bytes=1000))
    rate, arena, table = re.split('id="arena"|<table>', page)
    assert "left: 25.000%; width: 75.000%; height: 37.500%" in rate and "bottom: 50.000%" in rate
    assert "left: 25.000%; width: 75.000%; height: 50.000%" in arena
    assert list(map(unescape, re.findall('"name">(.*)', table))) == [name, "quick"]
    assert re.findall(r">(\d+)%", table) == ["75", "25"]
    assert "<script" not in page


def test_a_plan_with_no_layers_has_a_page_and_a_trace(profile):
    empty = replace(profile, layers=(), total_ms=0)
    assert "Layers by time" in as_html(empty)
    assert [event["ph"] for event in json.loads(as_trace(empty))["traceEvents"]] == ["M", "M", "B", "E"]


def test_the_trace_nests_layers_in_stages(profile):
    first = replace(profile.layers[0], name="a", stage=0, mean_ms=0.5, live_bytes=64)
    layers = (first, replace(first, name="b", mean_ms=0.000001), replace(first, name="c", stage=1, live_bytes=8))
    events = json.loads(as_trace(replace(profile, layers=layers)))["traceEvents"]
    begun, slices = [], []
    for event in events:
        if event["ph"] == "B":
            begun.append(event)
        elif event["ph"] == "E":
            slices.append(("/".join(one["name"] for one in begun), begun.pop()["ts"], event["ts"]))
    assert sorted(slices) == [
        ("digits", 0, 1000.001),
        ("digits/stage 0", 0, 500.001),
        ("digits/stage 0/a", 0, 500),
        ("digits/stage 0/b", 500, 500.001),
        ("digits/stage 1", 500.001, 1000.001),
        ("digits/stage 1/c", 500.001, 1000.001),
    ]
    assert [event["args"]["bytes"] for event in events if event["ph"] == "C"] == [64, 64, 8]
