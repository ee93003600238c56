"""A self-test's report, as text."""

from collections.abc import Iterable

from ...selftests.report import Case, SelfTest
from ...text import counted
from .common import as_text, table


@as_text.register
def _selftest(report: SelfTest) -> Iterable[str]:
    rows = [
        (case.network, case.precision, case.backend, str(len(case.kernels)), _result(case)) for case in report.cases
    ]
    yield from table("<<<><", [("network", "precision", "backend", "kernels", "result"), *rows])
    timed = [
        (f"{x.ms:.3f}", f"{x.predicted_ms:.3f}" if x.predicted_ms else "-", x.kernel, f"{_name(case)}: {x.name}")
        for case in report.cases
        for x in case.layers[:1]
    ]
    if timed:
        yield from ("", "The costliest layer of each, on one thread:")
        yield from table(">><<", [("ms", "modelled", "kernel", "layer"), *timed])
        if report.emulated:
            yield f"These are emulated times: they say nothing about a real {report.board}."
    yield from (f"Warning: {warning}" for warning in report.warnings)
    failed = [case for case in report.cases if case.error]
    for case in failed:
        yield from f"\n{_name(case)}: {case.error}".split("\n")
    yield f"{len(report.cases) - len(failed)} of {counted(len(report.cases), 'case')} passed on {report.core}."
    if report.file:
        yield f"The report is in {report.file}. It names no host or user, so it can go with a bug report."


def _name(case: Case) -> str:
    return f"{case.network} {case.precision} {case.backend}"


def _result(case: Case) -> str:
    return (
        "FAILED"
        if case.error
        else f"right on {' and '.join(map(str, case.threads))} thread{'s' * (case.threads != (1,))}"
    )
