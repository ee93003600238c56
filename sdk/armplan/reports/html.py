"""A profile as one HTML page, which loads nothing and runs no script."""

from collections import defaultdict
from itertools import accumulate

from jinja2 import Environment, PackageLoader, StrictUndefined

from ..board.health import describe_change
from ..text import format_shape, format_size
from .types import Profile

COLOURED_KINDS = 5
"""The slowest operators get a colour each, and the rest share grey."""


def as_html(profile: Profile) -> str:
    shares: dict[str, float] = defaultdict(float)
    for layer in profile.layers:
        shares[layer.kind] += layer.share
    kinds = sorted(shares.items(), key=lambda item: -item[1])
    starts = accumulate((layer.share for layer in profile.layers), initial=0.0)
    rated = [layer for layer in profile.layers if layer.macs]
    peaks = [profile.peak.of(layer.dtype) for layer in rated] if profile.peak else []

    environment = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters |= {"shape": format_shape, "size": format_size, "rounded": _rounded, "percent": "{:.3%}".format}
    return environment.get_template("page.html").render(
        profile=profile,
        health=list(describe_change(profile.before, profile.after)),
        kinds=kinds,
        colours={kind: f"kind{min(rank, COLOURED_KINDS)}" for rank, (kind, _) in enumerate(kinds)},
        timeline=list(zip(starts, profile.layers, strict=False)),
        top_rate=max([*peaks, *(layer.gmacs_per_second for layer in rated)], default=0),
    )


def _rounded(value: float) -> str:
    return f"{value:.3g}" if value < 100 else f"{value:,.0f}"
