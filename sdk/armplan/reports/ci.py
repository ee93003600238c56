"""A gated report in the forms that CI systems show: Markdown and JUnit XML."""

import re
from collections import Counter
from typing import Any
from xml.etree import ElementTree

from ..text import printable
from .gates import Gated, State
from .text import as_text, for_terminal

JUNIT_TAGS = {State.MISSED: "failure", State.SKIPPED: "skipped", State.ERROR: "error"}


def as_markdown(gated: Gated[Any]) -> str:
    counts = Counter(verdict.state for verdict in gated.verdicts)
    summary = ", ".join(f"{counts[state]} {state}" for state in State if counts[state])
    lines = [f"### armplan: {summary}" if summary else "### armplan", ""]
    if gated.verdicts:
        lines += ["| Result | Gate | Of | Detail |", "| --- | --- | --- | --- |"]
        for one in gated.verdicts:
            state = f"**{one.state}**" if one.state in (State.MISSED, State.ERROR) else one.state
            lines.append(f"| {state} | `{one.gate}` | {_escaped(one.subject)} | {_escaped(one.message)} |")
        lines.append("")
    report = for_terminal(as_text(gated.report))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", report))])
    return "\n".join([*lines, fence, report, fence, ""])


def as_junit(gated: Gated[Any]) -> str:
    counts = Counter(verdict.state for verdict in gated.verdicts)
    totals = {"failures": counts[State.MISSED], "errors": counts[State.ERROR], "skipped": counts[State.SKIPPED]}
    attributes = {"name": "armplan", "tests": str(counts.total())} | {name: str(n) for name, n in totals.items()}
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", attributes)
    for one in gated.verdicts:
        name, message = printable(one.subject), for_terminal(one.message.split("\n"))
        case = ElementTree.SubElement(suite, "testcase", classname=f"armplan.{one.gate.lstrip('-')}", name=name)
        if tag := JUNIT_TAGS.get(one.state):
            ElementTree.SubElement(case, tag, message=message)
        else:
            ElementTree.SubElement(case, "system-out").text = message
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode") + "\n"


def _escaped(text: str) -> str:
    """Names stay text: they make no link, markup or table cell."""
    return re.sub(r"[\\`*_\[\]<>|&~@$#]", lambda found: f"&#{ord(found[0])};", printable(text.replace("\n", " ")))
