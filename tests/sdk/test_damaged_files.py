"""Our own files, damaged at random: each gives its exit status and a message, or else the right answer."""

import io
import json
import os
import pickle
import shutil
import zipfile
from collections import Counter
from random import Random

import numpy as np
import pytest
from click.testing import CliRunner

from armplan.cli import main
from armplan.data.inputs import read_arrays, write_arrays
from armplan.data.npz import open_arrays, read_samples
from armplan_boards import load_board
from armplan_compiler.errors import ModelError, UsageError
from armplan_compiler.importers import import_model
from armplan_compiler.ir.serialize import write_model
from armplan_runtime import BundleError, Model
from support.bundles import small_network
from support.mutations import damaged, with_other_word
from support.planning import make_bundle
from support.sdk_command import DIGITS, SEVEN, refusal, report, sdk


@pytest.fixture(params=[1, pytest.param(10, marks=pytest.mark.slow)])
def rounds(request):
    return request.param


def damage(path, count, mutation=damaged):
    """Leaves the file damaged in another way for each step."""
    content, random = path.read_bytes(), Random(path.name)
    for _ in range(count):
        if (changed := mutation(content, random)) != content:
            path.write_bytes(changed)
            yield
    path.write_bytes(content)


def status_of(*words):
    result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    assert result.stderr.count("Error: ") == bool(result.exit_code)
    return result.exit_code


@pytest.fixture
def bundle(bundle_for, home):
    return shutil.copytree(bundle_for("local"), home / "digits")


@pytest.mark.parametrize("name", ["weights.bin", "libplan.so", "runner", "plan.json"])
def test_a_damaged_or_lost_file_of_a_bundle_is_refused(bundle, name, rounds):
    def assert_refused():
        assert "digits" in refusal(2, "run", bundle, "--data", SEVEN, "--save", "out.npz")
        assert "digits" in refusal(2, "deploy", bundle)
        if name != "runner":
            with pytest.raises(BundleError):
                Model(bundle)

    for mutation in [damaged, with_other_word] if name == "plan.json" else [damaged]:
        for _ in damage(bundle / name, 12 * rounds, mutation):
            assert_refused()
    (bundle / name).unlink()
    assert_refused()


def test_a_damaged_check_or_list_of_sums_never_changes_the_verdict(bundle, rounds):
    for name in "check.npz", "SHA256SUMS":
        statuses = Counter(status_of("deploy", bundle) for _ in damage(bundle / name, 20 * rounds))
        assert statuses[2] and set(statuses) <= {0, 2}


def test_a_check_from_another_model_is_refused(bundle):
    arrays = read_arrays(bundle / "check.npz")
    for role in "input/", "exact/":
        for change in (lambda name, x: (f"{name}2", x)), (lambda name, x: (name, x.ravel()[:3])):
            changed = dict(change(name, x) if name.startswith(role) else (name, x) for name, x in arrays.items())
            write_arrays(bundle / "check.npz", changed)
            assert "another model" in refusal(2, "deploy", bundle)


def test_weights_from_another_plan_are_refused_with_or_without_sums(bundle, home):
    manifest, run = json.loads((bundle / "plan.json").read_text()), ("run", bundle, "--data", SEVEN)
    other = make_bundle(small_network(), load_board("local"), home / "other").weights.read_bytes()
    own = (bundle / "weights.bin").read_bytes()
    (bundle / "weights.bin").write_bytes(other)
    assert "different compiles" in refusal(2, *run)
    manifest["files"].remove("SHA256SUMS")
    (bundle / "plan.json").write_text(json.dumps(manifest))
    (bundle / "SHA256SUMS").unlink()
    assert "another plan" in refusal(4, *run)
    (bundle / "weights.bin").write_bytes(own)
    sdk(*run)


def test_a_damaged_quantized_model_is_refused(home, rounds):
    write_model(import_model([DIGITS]), path := home / "digits.armplan")
    for _ in damage(path, 100 * rounds):
        with pytest.raises(ModelError, match=r"digits\.armplan"):
            import_model([path])
    assert import_model([path]).outputs


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_damaged_archive_never_gives_other_numbers(home, save, rounds):
    array, refusals = np.arange(6000, dtype=np.float32).reshape(3, -1), 0
    for stored in array, array[:, :4]:  # zipfile reads a small member whole, and a small file is mostly headers
        save(path := home / "data.npz", x=stored)
        readers = (
            lambda: [found[0] for found in read_arrays(path).values()],
            lambda: [next(read_samples(array, array.shape[1:], [0])) for array in open_arrays(path).values()],
        )
        for _ in damage(path, 150 * rounds):
            for read in readers:
                try:
                    assert all(np.array_equal(row, stored[0]) for row in read())
                except UsageError:
                    refusals += 1
    assert refusals > 300 * rounds


def test_damaged_samples_are_refused_or_used(home, rounds):
    (image,) = read_arrays(SEVEN).values()
    np.save(path := home / "samples.npy", image[:, :1, :4])
    for mutation in damaged, with_other_word:
        for _ in damage(path, 150 * rounds, mutation):
            try:
                (array,) = open_arrays(path).values()
            except UsageError:
                continue
            assert np.prod(array.shape) * array.dtype.itemsize < path.stat().st_size


def test_an_array_that_promises_terabytes_is_not_read(bundle):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "|i1", "fortran_order": False, "shape": (10**6, 10**7)})
    with zipfile.ZipFile("huge.npz", "w") as archive:
        archive.writestr(f"{next(iter(read_arrays(SEVEN)))}.npy", header.getvalue())
    assert "not a whole" in refusal(2, "run", bundle, "--data", "huge.npz")


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize("order", "CF")
def test_no_pickle_is_loaded(bundle, home, order):
    objects = np.full((2, 2), MakesAFolder(), order=order)
    np.savez("objects.npz", **dict.fromkeys(read_arrays(SEVEN), objects))
    np.save("objects.npy", objects)
    (home / "model.pt").write_bytes(pickle.dumps(MakesAFolder()))
    assert "PyTorch" in refusal(3, "inspect", "model.pt")
    for data in "objects.npz", "objects.npy", "model.pt":
        refusal(2, "run", bundle, "--data", data)
        refusal(2, "eval", DIGITS, "--data", data)
        shutil.copy(data, bundle / "check.npz")
        refusal(2, "deploy", bundle)
    assert not (home / "unpickled").exists()


@pytest.mark.parametrize("command", ["bench", "profile"])
def test_a_damaged_measurement_is_refused_or_compared(bundle, home, command, rounds):
    for name in "good.json", "bad.json":
        (home / name).write_text(json.dumps(report(command, bundle, "--runs", 2)))
    for mutation in damaged, with_other_word:
        trials = damage(home / "bad.json", 60 * rounds, mutation)
        assert {status_of("compare", "good.json", "bad.json") for _ in trials} <= {0, 2}
