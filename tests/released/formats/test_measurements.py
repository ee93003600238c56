"""Saved benchmarks and profiles of the release compare with each other, and with fresh ones."""

import json

import pytest

import armplan
from support.sdk_command import refusal, report


def assert_read_whole(result, saved):
    assert (result.model, result.macs, list(result.warnings)) == (saved["model"], saved["macs"], saved["warnings"])
    for key, value in saved["conditions"].items():
        found = getattr(result.conditions, key)
        assert ({name: getattr(found, name) for name in value} if isinstance(value, dict) else found) == value


@pytest.mark.parametrize("folder", [".", "without_optional_keys"])
def test_a_benchmark_with_a_sweep(folder, version_1):
    file = version_1 / folder / "benchmark.json"
    saved, (result, _) = json.loads(file.read_text()), armplan.compare([file, file]).results
    assert_read_whole(result, saved)
    assert (result.ms, result.peak_bytes) == (saved["latency"]["median_ms"], saved["latency"]["peak_bytes"])
    times = [saved["latency"][f"{key}_ms"] for key in ("median", "p90", "p99", "min", "max", "first", "load")]
    one_thread, two_threads = (each["median_ms"] for each in saved["sweep"])
    assert list(result.details_ms.values()) == [*times, one_thread, two_threads]


def test_a_benchmark_of_both_back_ends(version_1):
    saved = json.loads((version_1 / "backends.json").read_text())
    for backend, result in zip(["cpu", "opencl"], armplan.compare([version_1 / "backends.json"]).results, strict=True):
        assert_read_whole(result, saved[backend])
        assert (result.conditions.backend, result.ms) == (backend, saved[backend]["latency"]["median_ms"])


@pytest.mark.parametrize("folder", [".", "without_optional_keys"])
def test_a_profile(folder, version_1):
    file = version_1 / folder / "profile.json"
    saved, (result, _) = json.loads(file.read_text()), armplan.compare([file, file]).results
    assert_read_whole(result, saved)
    assert result.ms == saved["total_ms"]
    layers = saved["layers"]
    totals = {one["name"]: sum(x["mean_ms"] for x in layers if x["name"] == one["name"]) for one in layers}
    assert result.details_ms == pytest.approx(totals)


@pytest.mark.parametrize(("command", "file"), [("bench", "benchmark.json"), ("profile", "profile.json")])
def test_a_fresh_measurement_compares_with_a_stored_one(command, file, version_1):
    model = version_1 / "models/classifier.armplan"
    assert report(command, model, "--board", "local", "--runs", 1, "--save", "fresh.json")["version"] == 1
    stored, fresh = report("compare", version_1 / file, "fresh.json")["results"]
    assert (stored["model"], stored["macs"]) == (fresh["model"], fresh["macs"])


def test_a_newer_measurement(version_1, home):
    (home / "newer.json").write_text(json.dumps({"version": 2}))
    said = refusal(2, "compare", version_1 / "benchmark.json", "newer.json")
    assert "has format version 2, and this armplan reads version 1" in said
