"""The option table agrees with the API and the commands, and its merge rules hold."""

from dataclasses import fields, replace

import pytest

from armplan import Detection, ModelOptions, Preprocessing, Recipe, Target
from armplan.cli import main
from armplan.cli.arguments import Arguments
from armplan.options import OPTIONS
from armplan.reports.gates import Gates

API_CLASSES = {
    "Gates": Gates,
    "ModelOptions": ModelOptions,
    "ModelOptions.recipe": Recipe,
    "ModelOptions.preprocessing": Preprocessing,
    "ModelOptions.detection": Detection,
    "Target": Target,
}
SET_BY_THE_COMPILER = {"ModelOptions.preprocessing.built_in"}


def test_each_api_field_has_one_row_and_each_row_a_field():
    paths = {f"{path}.{field.name}" for path, api_class in API_CLASSES.items() for field in fields(api_class)}
    settable = paths - set(API_CLASSES) - SET_BY_THE_COMPILER
    assert sorted(option.field for option in OPTIONS if option.field) == sorted(settable)


def test_rows_name_real_commands_and_give_none_a_flag_twice():
    pairs = [(command, option.flag) for option in OPTIONS for command in option.commands]
    assert {command for command, _ in pairs} <= set(main.commands)
    assert len(set(pairs)) == len(pairs)


def test_flags_merge_with_the_files_model_options(home):
    (home / "armplan.toml").write_text(
        'model = "m.onnx"\noutput = "y"\nquantize = "int8"\nmax-error = 0.1\nmean = 3\nprecision = "fp16"\n'
        'input = { a = "1x2", b = [3] }'
    )
    typed = {"input": ("b=4", "c"), "output": ("z",), "auto_float": True, "scale": "1/4", "precision": ""}
    assert Arguments(typed).model().options == ModelOptions(
        inputs={"a": (1, 2), "b": (4,), "c": None},
        outputs=("z",),
        quantize=True,
        recipe=Recipe(max_error=0.1, auto_float=True),
        preprocessing=Preprocessing(mean=(3,), scale=(0.25,)),
        precision="fp16",
    )


@pytest.mark.parametrize(
    ("typed", "changes"),
    [
        ({"timeout": 9}, [{"timeout": 9}]),
        ({"host": ()}, [{}]),
        ({"emulate": True}, [{"serial": None, "emulate": True}]),
        ({"host": ("a", "b")}, [{"serial": None, "host": "a"}, {"serial": None, "host": "b"}]),
    ],
)
def test_a_typed_target_replaces_the_files_and_keeps_its_other_keys(typed, changes, home):
    (home / "armplan.toml").write_text('board = "zynq"\n[boards.zynq]\nserial = "tty"\nfolder = "models"')
    configured = Target(serial="tty", folder="models")
    assert Arguments(typed).targets() == [replace(configured, **change) for change in changes]
