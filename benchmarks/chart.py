#!/usr/bin/env python3
"""Draws docs/speed.svg from the table of classic networks in docs/performance.md."""

import re
from html import escape
from pathlib import Path

DOCS = Path(__file__).resolve().parent.parent / "docs"
CORES = {"A9": "#0072b2", "A53": "#009e73", "A72": "#e69f00", "A76": "#cc79a7"}
LEFT, TOP, BAR, GROUP, UNIT, WIDTH = 190, 56, 11, 56, 84, 720


def speedups() -> dict[str, list[float]]:
    lines = (DOCS / "performance.md").read_text(encoding="utf-8").splitlines()
    rows = [(line, re.findall(r"\(([\d.]+)x\)", line)) for line in lines]
    return {line.split("|")[1].strip(): list(map(float, found)) for line, found in rows if len(found) == len(CORES)}


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def bar(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{BAR - 1}" fill="{colour}"/>'


def main() -> None:
    table = speedups()
    bottom = TOP + GROUP * len(table)
    parts = [text(LEFT, 20, "Speed-up over the fastest peer (modelled, one thread)", 'font-size="14"')]
    for index, (core, colour) in enumerate(CORES.items()):
        parts += [bar(LEFT + 70 * index, 32, 14, colour), text(LEFT + 70 * index + 19, 41, core)]
    for row, (model, ratios) in enumerate(table.items()):
        top = TOP + GROUP * row
        parts.append(text(LEFT - 10, top + 2.3 * BAR, model, 'text-anchor="end"'))
        for index, (ratio, colour) in enumerate(zip(ratios, CORES.values(), strict=True)):
            y = top + BAR * index
            parts += [bar(LEFT, y, UNIT * ratio, colour), text(LEFT + UNIT * ratio + 4, y + 9, f"{ratio:.2f}")]
    parts.append(f'<path d="M{LEFT + UNIT} {TOP - 4}V{bottom - 6}" stroke="black" stroke-dasharray="3"/>')
    parts.append(text(LEFT + UNIT, bottom + 8, "the peer", 'text-anchor="middle"'))
    size = f'width="{WIDTH}" height="{bottom + 20}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="11">'
    drawing = [opening, f'<rect {size} fill="white"/>', *parts, "</svg>", ""]
    (DOCS / "speed.svg").write_text("\n".join(drawing), encoding="utf-8")


if __name__ == "__main__":
    main()
