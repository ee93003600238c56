"""Describes the `sdk` command's flags in the terms that a user's script sees."""

from importlib import import_module

import click


def entry_point():
    return import_module("armplan.cli").main


def describe_flags():
    """By command and spelling, or by an argument's position."""
    root = entry_point()
    context = click.Context(root, **root.context_settings)
    commands = {f"sdk {name}": root.get_command(context, name) for name in root.list_commands(context)}
    described = {}
    for name, command in {"sdk": root, **commands}.items():
        inner = click.Context(command, context)
        parameters = command.get_params(inner)
        for position, argument in enumerate(each for each in parameters if isinstance(each, click.Argument)):
            described[f"{name} argument {position}"] = _describe(argument, inner)
        for option in (each for each in parameters if isinstance(each, click.Option)):
            for spelling in sorted(option.opts + option.secondary_opts):
                described[f"{name} {spelling}"] = _describe(option, inner)
    return described


def _describe(parameter, context):
    if getattr(parameter, "is_flag", False):
        return {"takes": "nothing"}
    is_number = isinstance(parameter.type, click.types.IntParamType | click.types.FloatParamType)
    kind = parameter.type.name.removesuffix(" range") if is_number else "text"
    described = {"takes": kind, "count": parameter.nargs, "repeats": parameter.multiple, "required": parameter.required}
    # Each version of click has its own mark for a default that was not given.
    if isinstance(parameter.default, int | float | str):
        described["default"] = parameter.default
    if choices := getattr(parameter.type, "choices", None) or _listed_choices(parameter.metavar):
        described["choices"] = list(choices)
    return described


def _listed_choices(metavar):
    return metavar.split("|") if metavar and "|" in metavar else None
