"""A profile in the Trace Event format, which ui.perfetto.dev opens."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from itertools import groupby
from typing import Any

from ..text import format_shape
from .types import Profile


def as_trace(profile: Profile) -> str:
    """Each layer's mean time, end to end. The layers of one stage really take turns, band by band."""
    return json.dumps({"traceEvents": list(_events(profile)), "displayTimeUnit": "ns"}, indent=1)


def _events(profile: Profile) -> Iterator[dict[str, Any]]:
    """Slices begin and end, and have no durations: rounding those could make neighbours overlap."""
    where, microseconds = profile.conditions, 0.0

    def event(phase: str, title: str, **about: object) -> dict[str, Any]:
        return {"pid": 1, "tid": 1, "ph": phase, "ts": round(microseconds, 3), "name": title, "args": about}

    yield event("M", "process_name", name=f"{profile.model} on {where.target}")
    yield event("M", "thread_name", name=f"mean of {profile.runs} runs")
    yield event("B", profile.model, **asdict(where), lengths=profile.lengths, warnings=profile.warnings)
    for stage, layers in groupby(profile.layers, lambda layer: layer.stage):
        yield event("B", f"stage {stage}")
        for layer in layers:
            output = f"{layer.dtype} {format_shape(layer.shape)}"
            yield event("C", "arena", bytes=layer.live_bytes)
            about = {"operator": layer.kind, "backend": layer.backend, "kernel": layer.kernel}
            yield event("B", layer.name, **about, output=output, macs=layer.macs)
            microseconds += 1000 * layer.mean_ms
            yield event("E", layer.name)
        yield event("E", f"stage {stage}")
    yield event("E", profile.model)
