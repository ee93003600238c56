"""Describes the public Python names in terms that do not depend on private modules or private class names.

A class that no package exports is known by the way to it: `armplan.Deployment.python` is that field's type.
"""

import dataclasses
import functools
import importlib
import inspect
import typing
from collections.abc import Mapping
from enum import Enum
from types import SimpleNamespace

PACKAGES = ("armplan", "armplan_runtime", "armplan_boards")
PROTOCOL_METHODS = ("__enter__", "__exit__")
KIND_PREFIXES = {
    inspect.Parameter.POSITIONAL_ONLY: "positional ",
    inspect.Parameter.POSITIONAL_OR_KEYWORD: "",
    inspect.Parameter.VAR_POSITIONAL: "*",
    inspect.Parameter.KEYWORD_ONLY: "keyword ",
    inspect.Parameter.VAR_KEYWORD: "**",
}
# These give the compiler's own working types, whose members are private.
OPAQUE_RESULTS = ("armplan.Model.graph", "armplan.Model.quantized", "armplan.Target.connect")
# Only `Job.load` makes one, from private objects.
OPAQUE_CONSTRUCTORS = ("armplan.RemoteModel",)


def describe_packages():
    """By dotted name: a list of parameters for what is called, and a string for all else."""
    return {key: text for name, value in _exports().items() for key, text in _describe(name, value)}


def accepts_same_calls(released, current):
    """Whether every call that fits the `released` parameters means the same with the `current` ones."""
    named = [parameter for parameter in current if not _is_positional(parameter)]
    old, new = ([parameter for parameter in side if _is_positional(parameter)] for side in (released, current))
    kept = new[: len(old)] == old and all(parameter in named for parameter in released if parameter not in old)
    added = [parameter for parameter in current if parameter not in released]
    takes_from_star = len(new) > len(old) and "*" in released
    return kept and not takes_from_star and all("=" in parameter or parameter[0] == "*" for parameter in added)


def _is_positional(parameter):
    return not parameter.startswith(("keyword ", "*"))


@functools.cache
def _exports():
    packages = map(importlib.import_module, PACKAGES)
    return {f"{package.__name__}.{name}": getattr(package, name) for package in packages for name in package.__all__}


def _exported_name(cls):
    return next((name for name, value in _exports().items() if value is cls), None)


def _describe(name, value):
    if inspect.isclass(value):
        yield from _describe_class(name, value, (value,))
    elif isinstance(value, Mapping):
        yield from ((f"{name}[{key!r}]", "entry") for key in value)
    else:
        yield f"{name}()", _parameters(value)
        yield from _describe_unexported(name, _result(value), (value,))


def _describe_class(name, cls, visiting):
    for base in cls.__mro__[1:-1]:
        if base_name := base.__name__ if base.__module__ == "builtins" else _exported_name(base):
            yield f"{name} < {base_name}", "base class"
    is_exported = len(visiting) == 1
    if is_exported and not issubclass(cls, BaseException) and name not in OPAQUE_CONSTRUCTORS:
        yield f"{name}()", _parameters(cls)
    if dataclasses.is_dataclass(cls):
        yield f"{name} is a dataclass", "yes"
    for member, description, annotation in _members(cls):
        yield f"{name}.{member}" + "()" * isinstance(description, list), description
        if f"{name}.{member}" not in OPAQUE_RESULTS:
            yield from _describe_unexported(f"{name}.{member}", annotation, visiting)


def _describe_unexported(name, annotation, visiting):
    for cls in _classes_in(annotation):
        if cls not in visiting and not _exported_name(cls):
            yield from _describe_class(name, cls, (*visiting, cls))


def _members(cls):
    """Each one's name, description and type. A field may become a property, so both are attributes."""
    fields = typing.get_type_hints(cls)
    names = {name for base in cls.__mro__ if _is_ours(base) for name in vars(base)} | set(fields)
    for name in sorted(name for name in names if not name.startswith("_") or name in PROTOCOL_METHODS):
        member = inspect.getattr_static(cls, name, None)
        if name in PROTOCOL_METHODS:
            yield name, "protocol method", None
        elif name in fields and (dataclasses.is_dataclass(cls) or issubclass(cls, tuple) or member is None):
            yield name, "attribute", fields[name]
        elif isinstance(member, property | functools.cached_property):
            yield name, "attribute", _result(member.fget if isinstance(member, property) else member.func)
        elif inspect.isroutine(member):
            function = getattr(cls, name)
            parameters = _parameters(function)
            yield name, parameters[1:] if inspect.isfunction(member) else parameters, _result(function)
        else:
            yield name, f"constant {getattr(cls, name).value if issubclass(cls, Enum) else member!r}", None


def _result(function):
    """Only the result's annotation is evaluated. A type that is imported only for mypy is not followed."""
    annotations = {"return": function.__annotations__.get("return")}
    namespace = inspect.unwrap(function).__globals__
    try:
        return typing.get_type_hints(SimpleNamespace(__annotations__=annotations), namespace)["return"]
    except NameError:
        return None


def _is_ours(cls):
    return cls.__module__.startswith("armplan")


def _classes_in(annotation):
    if inspect.isclass(annotation) and _is_ours(annotation):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from _classes_in(argument)


def _parameters(function):
    fields = dataclasses.fields(function) if dataclasses.is_dataclass(function) else ()
    factories = {field.name: field.default_factory for field in fields if callable(field.default_factory)}
    described = []
    for name, parameter in inspect.signature(function).parameters.items():
        text = KIND_PREFIXES[parameter.kind]
        text += "" if text.startswith("*") else name
        default = factories[name]() if name in factories else parameter.default
        described.append(text if default is parameter.empty else f"{text}={_default(default)}")
    return described


def _default(value):
    """A dataclass's own defaults are described with its constructor."""
    cls = type(value)
    if _is_ours(cls) and (not dataclasses.is_dataclass(cls) or value == cls()):
        return f"{_exported_name(cls)}()"
    return repr(value)
