"""The `sdk` command and its subcommands. The API is imported only once one of them runs, which keeps --help quick."""

from __future__ import annotations

import io
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from armplan_compiler.errors import ArmplanError, ModelError, UsageError

from ..options import OPTIONS, Option

if TYPE_CHECKING:
    from .handlers import Handlers

INTERRUPTED = 130


class Commands(click.Group):
    """Escapes control characters in click's own usage errors, and prints those errors as JSON with --json."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _escaping_errors():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _escaping_errors(as_json="--json" in ctx.args):
            return super().invoke(ctx)


@contextmanager
def _escaping_errors(as_json: bool = False) -> Iterator[None]:
    try:
        yield
    except click.UsageError as error:
        from ..text import printable

        if as_json:
            from ..reports.json import error_as_json

            click.echo(error_as_json(UsageError(error.format_message())))
        error.message = "\n".join(map(printable, error.message.split("\n")))  # type: ignore[misc]
        raise


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="armplan")
def main() -> None:
    """Compile a neural network for an ARM Linux board, then deploy, run and measure it there.

    armplan.toml in the working folder supplies whatever is left out.
    """


def command(action: Callable[[Handlers], object]) -> click.Command:
    """Registers a subcommand with the function's name and docstring, and the options that list that name."""
    options = [option for option in OPTIONS if action.__name__ in option.commands]
    have_defaults = {option.name for option in options if option.default is not None}

    def callback(as_json: bool, **values: Any) -> None:
        source = click.get_current_context().get_parameter_source
        typed = {name for name in values if source(name) is click.core.ParameterSource.COMMANDLINE}
        _perform(action, as_json, {name: value for name, value in values.items() if name in typed | have_defaults})

    json_flag = click.Option(["--json", "as_json"], is_flag=True, help="Print the report as JSON.")
    return main.command(action.__name__, help=action.__doc__, params=[*map(_parameter, options), json_flag])(callback)


def _parameter(option: Option) -> click.Parameter:
    flag_type = option.type.flag_type
    click_type = click.Path(path_type=Path, readable=False) if flag_type is Path else flag_type
    if not option.flag.startswith("--"):
        return click.Argument([option.name], nargs=-1, type=click_type, metavar=option.metavar)
    spellings = [option.short, option.flag] if option.short else [option.flag]
    if flag_type is bool:
        return click.Option(spellings, is_flag=True, help=option.help)
    # Some versions of click take default=None as a value, which would satisfy a required option.
    default: dict[str, Any] = {} if option.default is None else {"default": option.default}
    return click.Option(
        spellings,
        type=click_type,
        metavar=option.metavar,
        help=option.help,
        multiple=option.repeats,
        required=option.required,
        **default,
    )


def _perform(action: Callable[[Handlers], object], as_json: bool, values: dict[str, Any]) -> None:
    from ..reports import text
    from ..reports.json import as_json as report_as_json
    from ..reports.json import error_as_json
    from .arguments import Arguments
    from .handlers import Handlers
    from .terminal import Terminal

    if isinstance(sys.stdout, io.TextIOWrapper):  # the locale may be unable to encode a tensor's name
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with closing(Terminal()) as terminal:
            report = action(Handlers(Arguments(values), terminal))
    except (ArmplanError, OSError, MemoryError) as caught:
        error = _as_armplan_error(caught)
        click.echo(text.error_as_text(error), err=True)
        if as_json:
            click.echo(error_as_json(error))
        raise SystemExit(error.exit_status) from None
    except KeyboardInterrupt:
        raise SystemExit(INTERRUPTED) from None
    click.echo(report_as_json(report) if as_json else text.for_terminal(text.as_text(report)))
    if failure := getattr(report, "exit_status", 0):  # a report of damage, a missed gate or a failed board
        raise SystemExit(failure)


def _as_armplan_error(error: Exception) -> ArmplanError:
    if isinstance(error, MemoryError):
        return ModelError("this machine ran out of memory. Check the sizes given to --input.")
    return error if isinstance(error, ArmplanError) else UsageError(str(error))


@command
def boards(handlers: Handlers) -> object:
    """List the known boards."""
    return handlers.boards()


@command
def inspect(handlers: Handlers) -> object:
    """Show a model's inputs, outputs and operators, or all that blocks it."""
    return handlers.inspect()


@command
def estimate(handlers: Handlers) -> object:
    """Predict a model's latency, memory and costliest layers on each board, with no board and no C compiler."""
    return handlers.gated(handlers.estimate)


@command
def compile(handlers: Handlers) -> object:
    """Build a bundle: a folder that holds all the board needs.

    It stores the host's results for --data, or for noise, so that deploying it can check the board.
    """
    return handlers.compile()


@command
def quantize(handlers: Handlers) -> object:
    """Quantize a float model to int8 or int4, report the error, and save a model file for any board."""
    return handlers.quantize()


@command
def eval(handlers: Handlers) -> object:
    """Measure top-1 and top-5 accuracy, or a detector's mAP. With --quantize, float stands beside the result.

    Repeat --host or --place to divide the samples among several boards.
    """
    return handlers.gated(handlers.evaluate)


@command
def deploy(handlers: Handlers) -> object:
    """Compile, send, check against the host, and print the latency.

    MODEL may be a bundle. The board keeps its old version unless the new one passes the check.
    Repeat --host or --place to deploy to several boards at once.
    """
    return handlers.deploy()


@command
def run(handlers: Handlers) -> object:
    """Run a model or bundle on your data: once, or for each step of a --sequence."""
    return handlers.run()


@command
def bench(handlers: Handlers) -> object:
    """Time a model or bundle on the board, and say whether heat, power or the governor spoiled the times.

    With --backend all, sets the CPU beside the GPU and names the faster.
    Repeat --host or --place to time several boards at once.
    """
    return handlers.gated(handlers.bench)


@command
def tune(handlers: Handlers) -> object:
    """Time the GPU kernels' blockings and work groups on the board, and store the winners there."""
    return handlers.tune()


@command
def profile(handlers: Handlers) -> object:
    """Show each layer's time, share and MAC rate on the board."""
    return handlers.profile()


@command
def compare(handlers: Handlers) -> object:
    """Set saved benchmarks, profiles or estimates side by side."""
    return handlers.gated(handlers.compare)


@command
def probe(handlers: Handlers) -> object:
    """Show what a board is: its cores, userland, memory, folder, Python and OpenCL."""
    return handlers.probe()


@command
def selftest(handlers: Handlers) -> object:
    """Run every kernel family on a board against the host, with no model, and save a file for a bug report."""
    return handlers.selftest()


@command
def status(handlers: Handlers) -> object:
    """List the models and services on a board, and verify the models' files."""
    return handlers.status()


@command
def rollback(handlers: Handlers) -> object:
    """Go back to a model's previous version."""
    return handlers.rollback()


@command
def remove(handlers: Handlers) -> object:
    """Delete every version of a model, and its service, from a board."""
    return handlers.remove()


@command
def service(handlers: Handlers) -> object:
    """Have a board run a pipeline from boot, with a deployed model's current version.

    It becomes a systemd unit or an init script. In the pipeline, `runner` is that version's, and $BUNDLE its folder.
    """
    return handlers.service()
