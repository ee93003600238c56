"""Progress, notices and questions on stderr, which leaves stdout to the report."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import click
from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from ..listener import Listener
from ..text import printable


class Terminal(Listener):
    """A spinner on a terminal, and a line for each step in a log."""

    def __init__(self) -> None:
        columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
        self._spinner = Progress(*columns, console=Console(stderr=True), transient=True)
        self._task = self._spinner.add_task("")

    def step(self, description: str) -> None:
        if self._spinner.console.is_interactive:
            self._spinner.reset(self._task, description=printable(description))
            self._spinner.start()
        else:
            click.echo(f"{printable(description)}...", err=True)

    def notice(self, text: str) -> None:
        with self._paused():
            click.echo(f"Note: {printable(text)}", err=True)

    def warn(self, text: str) -> None:
        with self._paused():
            click.secho(f"WARNING: {printable(text)}", err=True, fg="red", bold=True)

    def confirm(self, question: str) -> bool:
        with self._paused():
            return sys.stdin.isatty() and click.confirm(printable(question), err=True)

    def ask_secret(self, prompt: str) -> str | None:
        if not sys.stdin.isatty():
            return None
        with self._paused():
            return str(click.prompt(printable(prompt), default="", show_default=False, hide_input=True, err=True))

    def close(self) -> None:
        if self._spinner.live.is_started:
            self._spinner.stop()

    @contextmanager
    def _paused(self) -> Iterator[None]:
        was_spinning = self._spinner.live.is_started
        self.close()
        yield
        if was_spinning:
            self._spinner.start()
