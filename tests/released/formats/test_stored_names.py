"""The table of stored names matches the classes, and the stored models use all of it."""

import inspect
from dataclasses import fields, is_dataclass
from pathlib import Path

import numpy as np
import pytest

from armplan_compiler.importers import import_model
from armplan_compiler.ir import ops
from armplan_compiler.ir.graph import Graph, Op
from armplan_compiler.ir.ops.elementwise import BINARY, UNARY
from armplan_compiler.ir.ops.reduction import REDUCTIONS
from armplan_compiler.ir.preprocessing import CHANNEL_ORDERS, RESIZES
from armplan_compiler.ir.serialize.container import unpack
from armplan_compiler.ir.stored_names import OPERATORS, STORED_CLASSES


def subclasses(base):
    return {each for child in base.__subclasses__() for each in (child, *subclasses(child))}


def with_nested_records(value):
    if isinstance(value, tuple | list):
        for item in value:
            yield from with_nested_records(item)
    elif isinstance(value, Graph):
        yield from with_nested_records([node.op for node in value.nodes] + [value.preprocessing, value.metadata])
    elif is_dataclass(value):
        yield value
        for field in fields(value):
            yield from with_nested_records(getattr(value, field.name))


@pytest.fixture(scope="module")
def stored_values():
    """Every operator and record in the stored models."""
    files = Path(__file__).parent.glob("version_*/*/*.armplan")
    return list(with_nested_records([import_model([file]) for file in files]))


def test_all_that_version_1_lacks_is_marked(version_1):
    """Or else a file that the release cannot open would claim to be of its version."""
    written = set()

    def collect(class_name, items):
        written.update((class_name, name) for name in [None, *items])
        for item in items.values():
            if isinstance(item, dict) and (name := next(iter(item))) in STORED_CLASSES:
                collect(name, item[name])

    for model in (unpack(file.read_bytes()) for file in version_1.glob("models/*.armplan")):
        collect("Preprocessing", model.interface["preprocessing"] or {})
        for node in model.nodes:
            collect(node.operator, node.attributes)
    unmarked = {
        (class_name, name)
        for class_name, stored in STORED_CLASSES.items()
        for name in [None, *stored.attributes]
        if stored.version == 1 and name not in stored.field_versions
    }
    assert unmarked == written


def test_every_operator_has_a_stored_name():
    ours = {kind for kind in subclasses(Op) if kind.__module__.startswith((ops.__name__, Op.__module__))}
    operators = {kind for kind in ours if not inspect.isabstract(kind)}
    assert {stored.python_class for stored in OPERATORS.values()} == operators


@pytest.mark.parametrize("name", STORED_CLASSES)
def test_every_field_has_one_stored_name(name):
    stored = STORED_CLASSES[name]
    assert sorted(stored.attributes.values()) == sorted(field.name for field in fields(stored.python_class))


@pytest.mark.parametrize("name", STORED_CLASSES)
def test_a_stored_model_sets_every_field(name, stored_values):
    python_class = STORED_CLASSES[name].python_class
    instances = [value for value in stored_values if type(value) is python_class]
    assert instances, f"add a stored model that uses {name}"
    for field in fields(python_class):
        defaults = [np.array_equal(getattr(value, field.name), field.default) for value in instances]
        assert not all(defaults), f"add a stored model in which {name}.{field.name} is not the default"


@pytest.mark.parametrize(
    ("name", "field", "words"),
    [
        ("Unary", "function", UNARY),
        ("Binary", "function", BINARY),
        ("Reduce", "function", REDUCTIONS),
        ("Preprocessing", "resize", RESIZES),
        ("Preprocessing", "channels", CHANNEL_ORDERS),
    ],
)
def test_the_stored_models_use_every_word(name, field, words, stored_values):
    stored = STORED_CLASSES[name]
    used = {getattr(value, stored.attributes[field]) for value in stored_values if type(value) is stored.python_class}
    assert used == set(words)
