"""A profile in the Trace Event format, which ui.perfetto.dev opens."""

import json
from collections.abc import Iterator
from itertools import accumulate, groupby, pairwise
from typing import Any

from ..reports import NS_PER_MS, Profile
from ..spelling import format_shape

TRACK = {"pid": 1, "tid": 1}


def as_trace(profile: Profile) -> str:
    """Each layer's mean time, end to end. The layers of one stage really take turns, band by band."""
    return json.dumps({"traceEvents": list(_events(profile)), "displayTimeUnit": "ns"}, indent=1)


def _events(profile: Profile) -> Iterator[dict[str, Any]]:
    where = profile.conditions
    yield {**TRACK, "ph": "M", "name": "process_name", "args": {"name": f"{profile.model} on {where.target}"}}
    yield {**TRACK, "ph": "M", "name": "thread_name", "args": {"name": f"mean of {profile.runs} runs"}}
    edges = list(accumulate((round(layer.mean_ms * NS_PER_MS) for layer in profile.layers), initial=0))
    whole = {"board": where.board, "threads": where.threads, "emulated": where.emulated, "warnings": profile.warnings}
    yield _slice(profile.model, "inference", 0, edges[-1], whole)
    timed = zip(profile.layers, pairwise(edges), strict=True)
    for stage, group in groupby(timed, lambda item: item[0].stage):
        members = list(group)
        yield _slice(f"stage {stage}", "stage", members[0][1][0], members[-1][1][1], {})
        for layer, (start, end) in members:
            about = {"kernel": layer.kernel, "output": f"{layer.dtype} {format_shape(layer.shape)}", "macs": layer.macs}
            yield _slice(layer.name, layer.kind, start, end, about)
            yield {**TRACK, "ph": "C", "name": "arena", "ts": start / 1000, "args": {"bytes": layer.live_bytes}}


def _slice(name: str, category: str, start_ns: int, end_ns: int, about: dict[str, Any]) -> dict[str, Any]:
    microseconds = {"ts": start_ns / 1000, "dur": (end_ns - start_ns) / 1000}
    return {**TRACK, "ph": "X", "name": name, "cat": category, **microseconds, "args": about}
