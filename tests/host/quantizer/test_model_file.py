import zlib
from pathlib import Path

import numpy as np
import pytest

from armplan_compiler import model_file, reference
from armplan_compiler.errors import ModelError, UsageError
from armplan_compiler.importers import ImportOptions, import_model
from armplan_compiler.passes import simplify
from armplan_compiler.preprocessing import Preprocessing
from support.float_networks import Noise, every_integer_operator, quantized

STORED = Path(__file__).with_name("version_1.armplan")
"""every_integer_operator with uint8 at both ends, as the first release of the format wrote it."""


def test_a_stored_file_still_gives_its_answer():
    graph = simplify(import_model([STORED]))
    pixels = (np.arange(192) * 37 % 256).astype(np.uint8).reshape(1, 8, 8, 3)
    np.testing.assert_allclose(reference.run(graph, {"x": pixels})["y"], [[33, 20, 46, 16, 40, 27, 48, 25]], atol=1)
    assert graph.preprocessing == Preprocessing(mean=(127.5,), scale=(1 / 127.5,), built_in=True)


def test_a_round_trip_keeps_names_and_bytes(tmp_path):
    graph, _ = quantized(every_integer_operator, keep_float=["gate"])
    model_file.write_model(graph, tmp_path / "model")
    again, (sample,) = import_model([tmp_path / "model"]), Noise().read([0])
    assert list(map(repr, again.nodes)) == list(map(repr, graph.nodes))
    np.testing.assert_array_equal(reference.run(simplify(again), sample)["y"], reference.run(graph, sample)["y"])


@pytest.mark.parametrize("damage", [lambda x: x[:-9], lambda x: x[:8], lambda x: x[:900] + b"?" + x[901:]])
def test_damage_is_noticed(damage, tmp_path):
    (tmp_path / "model").write_bytes(damage(STORED.read_bytes()))
    with pytest.raises(ModelError, match="cut short or damaged"):
        import_model([tmp_path / "model"])


def test_an_unknown_operator_is_refused(tmp_path):
    content = STORED.read_bytes()[:-4].replace(b"IntAdd", b"IntFoo")
    (tmp_path / "model").write_bytes(content + zlib.crc32(content).to_bytes(4, "little"))
    with pytest.raises(ModelError, match="not a model that this armplan wrote"):
        import_model([tmp_path / "model"])


def test_another_version_is_named(monkeypatch):
    monkeypatch.setattr(model_file, "VERSION", 2)
    with pytest.raises(ModelError, match="has format version 1, and this armplan reads version 2"):
        import_model([STORED])


def test_cuts_are_refused():
    with pytest.raises(UsageError, match="fixed inputs and outputs"):
        import_model([STORED], ImportOptions(outputs=["first"]))
