"""The `sdk` command: its flags and help. What they mean is imported only once a command runs."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import click

from armplan_compiler.errors import ArmplanError, ModelError, UsageError

if TYPE_CHECKING:
    from .request import Request

Decorator: TypeAlias = Callable[[Callable[..., Any]], Callable[..., Any]]
INTERRUPTED = 130
FILE = click.Path(path_type=Path, readable=False)

MODEL = [
    click.argument("files", nargs=-1, type=FILE, metavar="[MODEL]..."),
    click.option("--input", "inputs", multiple=True, metavar="NAME=SHAPE", help="Fix a shape, or cut at a tensor."),
    click.option("--output", "outputs", multiple=True, metavar="NAME", help="Make this tensor an output."),
    click.option("--set", "constants", multiple=True, metavar="NAME=VALUE", help="Pin an input to a constant."),
]
BUILD = [
    *MODEL,
    click.option("--board", metavar="NAME", help="One of `sdk boards`, or your own .toml profile."),
    click.option("--data", type=FILE, metavar="IN.npz", help="One array for each input, by name."),
]
TARGET = [
    *BUILD,
    click.option("--host", metavar="[USER@]HOST[:PORT]", help="Reach the board over SSH."),
    click.option("--identity", type=FILE, metavar="FILE", help="The private key to log in with."),
    click.option("--accept-host-key", is_flag=True, help="Trust and record the key of a new host."),
    click.option("--emulate", is_flag=True, help="Run under QEMU as the board's core."),
    click.option("--threads", type=int, metavar="N", help="By default, one for each of the board's big cores."),
    click.option("--timeout", type=int, metavar="SECONDS", help="Give up on a run. [600]"),
]
REPEATS = [
    click.option("--runs", type=int, default=200, metavar="N", help="Stop after this many runs. [200]"),
    click.option("--seconds", type=float, default=10, metavar="SECONDS", help="Start no run after this time. [10]"),
]
JSON = click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="armplan")
def main() -> None:
    """Compile a neural network for an ARM Linux board, then deploy, run and measure it there.

    armplan.toml in the working folder supplies whatever is left out.
    """


def command(*options: Decorator) -> Callable[[Callable[[Request], object]], click.Command]:
    """Makes a command of a function from a request to a report."""

    def register(action: Callable[[Request], object]) -> click.Command:
        def callback(as_json: bool, **flags: Any) -> None:
            _perform(action, as_json, flags)

        decorated: Callable[..., Any] = callback
        for option in reversed([*options, JSON]):
            decorated = option(decorated)
        return main.command(action.__name__, help=action.__doc__)(decorated)

    return register


def _perform(action: Callable[[Request], object], as_json: bool, flags: dict[str, Any]) -> None:
    from . import render
    from .request import Request
    from .terminal import Terminal

    try:
        with closing(Terminal()) as terminal:
            report = action(Request(terminal, **flags))
    except (ArmplanError, OSError, MemoryError) as caught:
        error = _for_users(caught)
        click.echo(render.error_as_text(error), err=True)
        if as_json:
            click.echo(render.error_as_json(error))
        raise SystemExit(error.exit_status) from None
    except KeyboardInterrupt:
        raise SystemExit(INTERRUPTED) from None
    click.echo(render.as_json(report) if as_json else "\n".join(render.as_text(report)))


def _for_users(error: Exception) -> ArmplanError:
    if isinstance(error, MemoryError):
        return ModelError("this machine ran out of memory. Check the sizes given to --input.")
    return error if isinstance(error, ArmplanError) else UsageError(str(error))


@command()
def boards(request: Request) -> object:
    """List the known boards."""
    return request.boards()


@command(*MODEL)
def inspect(request: Request) -> object:
    """Show a model's inputs, outputs and operators, or all that blocks it."""
    return request.inspect()


@command(*BUILD, click.option("-o", "--bundle", type=FILE, required=True, metavar="FOLDER", help="Where to write it."))
def compile(request: Request) -> object:
    """Build a bundle: a folder that holds all the board needs.

    It stores the host's results for --data, or for noise, so that deploying it can check the board.
    """
    return request.compile()


@command(*TARGET)
def deploy(request: Request) -> object:
    """Compile, send, check against the host, and print the latency.

    MODEL may be a bundle. The board keeps its old version unless the new one passes the check.
    """
    return request.job().deploy(request.sample())


@command(*TARGET, click.option("--save", type=FILE, metavar="OUT.npz", help="Where to write the outputs."))
def run(request: Request) -> object:
    """Run a model or bundle once on your data."""
    return request.job().run(request.sample(), request.save)


@command(*TARGET, *REPEATS)
def bench(request: Request) -> object:
    """Time a model or bundle on the board: first run, median and p99."""
    return request.job().bench(request.sample(), request.runs, request.seconds)


@command(*TARGET, *REPEATS)
def profile(request: Request) -> object:
    """Show each layer's time, share and MAC rate on the board."""
    return request.job().profile(request.sample(), request.runs, request.seconds)
