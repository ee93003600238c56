"""The `sdk` command: its flags and help. What they mean is imported only once a command runs."""

from __future__ import annotations

import io
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import click

from armplan_compiler.errors import ArmplanError, ModelError, UsageError

if TYPE_CHECKING:
    from .request import Request

Decorator: TypeAlias = Callable[[Callable[..., Any]], Callable[..., Any]]
INTERRUPTED = 130
FILE = click.Path(path_type=Path, readable=False)


def choice(flag: str, **settings: Any) -> Decorator:
    """A flag that choices.py interprets. Those that were typed reach the request as one mapping."""

    def collect(context: click.Context, option: click.Parameter, value: object) -> None:
        if context.get_parameter_source(str(option.name)) is click.core.ParameterSource.COMMANDLINE:
            context.params.setdefault("choices", {})[option.name] = value

    return click.option(flag, callback=collect, expose_value=False, **settings)


MODEL = [
    click.argument("files", nargs=-1, type=FILE, metavar="[MODEL]..."),
    click.option("--input", "inputs", multiple=True, metavar="NAME=SHAPE", help="Fix a shape, or cut at a tensor."),
    click.option("--output", "outputs", multiple=True, metavar="NAME", help="Make this tensor an output."),
    click.option("--set", "constants", multiple=True, metavar="NAME=VALUE", help="Pin an input to a constant."),
    click.option("--backend", metavar="cpu|opencl", help="Where to run it; `sdk bench` also takes all. [cpu]"),
    choice("--quantize", metavar="int8|none", help="Quantize a float model first."),
    choice("--calibration", type=FILE, metavar="DATA", help="A folder of images, or an .npz or .npy of samples."),
    choice("--ranges", metavar="error|minmax|percentile", help="How to choose each tensor's range. [error]"),
    choice("--percentile", type=float, metavar="P", help="For --ranges percentile. [99.99]"),
    choice("--keep-float", multiple=True, metavar="NAME", help="Leave this layer in float; * matches any text."),
    choice("--max-error", type=float, metavar="E", help="Exit with 5 if an output is further from float."),
    choice("--auto-float", is_flag=True, help="Keep enough layers in float to meet --max-error."),
    choice("--input-type", metavar="float|int8|uint8", help="What the quantized model takes. [float]"),
    choice("--output-type", metavar="float|int8|uint8", help="What the quantized model gives. [float]"),
    choice("--resize", metavar="crop|stretch|pad", help="How an image of another shape is fitted. [crop]"),
    choice("--crop", type=float, metavar="SHARE", help="First keep only this share of an image's sides. [1]"),
    choice("--channels", metavar="rgb|bgr", help="The model's channel order. [rgb]"),
    choice("--mean", metavar="M[,M,M]", help="Subtract this from pixels of 0 to 255. [0]"),
    choice("--scale", metavar="S[,S,S]", help="Then multiply by this, such as 1/127.5. [1]"),
]
BOARD = click.option("--board", metavar="NAME", help="One of `sdk boards`, auto, or your own .toml profile.")
PRECISION = click.option(
    "--precision", metavar="float32|fp16", help="Of float layers. fp16 needs a GPU or a newer core."
)
BUILD = [
    *MODEL,
    PRECISION,
    BOARD,
    click.option("--data", type=FILE, metavar="FILE", help="An .npz of the inputs, or an image."),
]
REACH = [
    click.option("--host", "hosts", multiple=True, metavar="[USER@]HOST[:PORT]", help="Reach the board over SSH."),
    click.option("--identity", type=FILE, metavar="FILE", help="The private key to log in with."),
    click.option("--accept-host-key", is_flag=True, help="Trust and record the key of a new host."),
    click.option("--serial", metavar="[USER@]DEVICE", help="Reach the board over its serial console."),
    click.option("--baud", type=int, metavar="N", help="The console's speed. [the board's; mostly 115200]"),
    click.option("--replace-host-key", is_flag=True, help="Trust and record the host's key even if it has changed."),
    click.option("--legacy-ssh", is_flag=True, help="Allow ssh-rsa, for the Dropbear of PetaLinux 2020 and before."),
    click.option("--folder", metavar="FOLDER", help="Where on the board to keep models. [~/armplan]"),
    click.option("--timeout", type=int, metavar="SECONDS", help="Give up on a run. [600]"),
]
CONNECTION = [
    *REACH,
    click.option("--emulate", is_flag=True, help="Run under QEMU as the board's core."),
    click.option("--threads", type=int, metavar="N", help="By default, one for each of the board's big cores."),
]
TARGET = [*BUILD, *CONNECTION]
LABELLED = [
    click.option("--data", type=FILE, required=True, metavar="DATA", help="An .npz, class folders, or a CSV file."),
    click.option("--classes", type=FILE, metavar="FILE", help="The classes' names, one a line, in the model's order."),
    click.option("--label-offset", type=int, default=0, metavar="N", help="Add this to each label. [0]"),
    click.option("--limit", type=int, metavar="N", help="Use no more samples than this, evenly spaced."),
    click.option("--beside", type=FILE, metavar="MODEL", help="Score this model file or bundle too."),
]
REPEATS = [
    click.option("--runs", type=int, default=200, metavar="N", help="Stop after this many runs. [200]"),
    click.option("--seconds", type=float, default=10, metavar="SECONDS", help="Start no run after this time. [10]"),
    click.option("--warmups", type=int, default=5, metavar="N", help="Untimed runs after the first. [5]"),
    click.option("--save", type=FILE, metavar="OUT.json", help="Keep the report, for `sdk compare`."),
]
REMOTE = [click.option("--board", metavar="NAME", help="Use this board's table in armplan.toml."), *REACH]
DEPLOYED = [click.argument("files", nargs=-1, type=FILE, metavar="[NAME]"), *REMOTE]
JSON = click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")


class Commands(click.Group):
    """Treats click's own errors as ours: the arguments that they repeat are escaped, and --json applies."""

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
    from ..reports import text
    from ..reports.json import as_json as report_as_json
    from ..reports.json import error_as_json
    from .arguments import Flags
    from .request import Request
    from .terminal import Terminal

    if isinstance(sys.stdout, io.TextIOWrapper):  # the locale's encoding may lack a name's script
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with closing(Terminal()) as terminal:
            report = action(Request(Flags(**flags), terminal))
    except (ArmplanError, OSError, MemoryError) as caught:
        error = _for_users(caught)
        click.echo(text.error_as_text(error), err=True)
        if as_json:
            click.echo(error_as_json(error))
        raise SystemExit(error.exit_status) from None
    except KeyboardInterrupt:
        raise SystemExit(INTERRUPTED) from None
    click.echo(report_as_json(report) if as_json else text.for_terminal(text.as_text(report)))
    if failure := getattr(report, "exit_status", 0):  # of some among several boards
        raise SystemExit(failure)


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


@command(*MODEL, click.option("-o", "--save", type=FILE, required=True, metavar="FILE", help="Where to write it."))
def quantize(request: Request) -> object:
    """Quantize a float model to int8, report the error, and save a model file for any board."""
    return request.quantize()


@command(*MODEL, PRECISION, BOARD, *CONNECTION, *LABELLED)
def eval(request: Request) -> object:
    """Measure top-1 and top-5 accuracy on labelled data. With --quantize, float stands beside int8."""
    return request.evaluate()


@command(*TARGET)
def deploy(request: Request) -> object:
    """Compile, send, check against the host, and print the latency.

    MODEL may be a bundle. The board keeps its old version unless the new one passes the check.
    Repeat --host to deploy to several boards at once.
    """
    return request.deploy()


@command(*TARGET, click.option("--save", type=FILE, metavar="OUT.npz", help="Where to write the outputs."))
def run(request: Request) -> object:
    """Run a model or bundle once on your data."""
    return request.run()


@command(*TARGET, *REPEATS, click.option("--sweep", is_flag=True, help="Time each thread count up to --threads."))
def bench(request: Request) -> object:
    """Time a model or bundle on the board, and say whether heat, power or the governor spoiled the times.

    With --backend all, sets the CPU beside the GPU and names the faster.
    """
    return request.bench()


@command(
    *TARGET, click.option("--seconds", type=float, default=300, metavar="SECONDS", help="The most to spend. [300]")
)
def tune(request: Request) -> object:
    """Time the GPU kernels' blockings and work groups on the board, and store the winners there."""
    return request.tune()


@command(
    *TARGET,
    *REPEATS,
    click.option("--html", type=FILE, metavar="OUT.html", help="Write a page of charts."),
    click.option("--trace", type=FILE, metavar="OUT.json", help="Write a trace for ui.perfetto.dev."),
    click.option("--mhz", type=float, metavar="MHZ", help="The clock, for the peak rate, if the board reports none."),
)
def profile(request: Request) -> object:
    """Show each layer's time, share and MAC rate on the board."""
    return request.profile()


@command(click.argument("files", nargs=-1, type=FILE, metavar="SAVED.json..."))
def compare(request: Request) -> object:
    """Set saved benchmarks, or saved profiles, side by side."""
    return request.compare()


@command(*REMOTE)
def probe(request: Request) -> object:
    """Show what a board is: its cores, userland, memory, folder, Python and OpenCL."""
    return request.probe()


@command(*DEPLOYED)
def status(request: Request) -> object:
    """List the models on a board, and verify their files."""
    return request.status()


@command(*DEPLOYED)
def rollback(request: Request) -> object:
    """Go back to a model's previous version."""
    return request.rollback()


@command(*DEPLOYED)
def remove(request: Request) -> object:
    """Delete every version of a model from a board."""
    return request.remove()
