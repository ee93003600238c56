"""Class folders, tables and lists of classes give the clean files' labels, or a message that names the cause."""

import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from armplan import LabelledData, Listener, UsageError
from armplan_compiler.ir.signature import Tensor

NAMES = ["zèbre", "été", "fox"]
INPUT = Tensor("image", (1, 2, 2, 3), np.dtype(np.uint8))
CLEAN = {10: 0, 11: 0, 20: 1, 21: 1, 30: 2, 31: 2}
"""Each image's brightness, and its class."""


def nfd(text):
    return unicodedata.normalize("NFD", text)


class Messages(Listener):
    def __init__(self):
        self.notices, self.warnings = "", ""

    def notice(self, text):
        self.notices += text

    def warn(self, text):
        self.warnings += text


@pytest.fixture(autouse=True)
def data(home):
    for value, label in CLEAN.items():
        Path("data", NAMES[label]).mkdir(parents=True, exist_ok=True)
        Image.new("L", (2, 2), value).save(f"data/{NAMES[label]}/é{value}.png")
    Path("classes.txt").write_text("\n".join(NAMES))


def labels(source="data", classes="classes.txt", count=3, offset=0, listener=None):
    samples, numbers = LabelledData(source, classes, offset).open([INPUT], None, listener or Messages(), count)
    values = [int(sample["image"].max()) for sample in samples.read(range(len(samples)))]
    assert len(set(values)) == len(values)
    return dict(zip(values, numbers.tolist(), strict=True))


def move_and_link(path, destination):
    Path(path).rename(destination)
    Path(path).symlink_to(Path(destination).absolute())


def test_links_to_classes_subfolders_files_and_the_root_are_followed():
    Path("data/été/more").mkdir()
    Path("data/été/é20.png").rename("data/été/more/20.png")
    move_and_link("data/été/more", "subfolder")
    move_and_link("data/fox/é30.png", "blob")
    move_and_link("data/fox", "class")
    move_and_link("data", "root")
    assert labels() == CLEAN


@pytest.mark.parametrize(
    ("link", "target"),
    [("fox/self", "."), ("fox/up", ".."), ("fox/above", "../.."), ("fox/other", "../été"), ("alias", "fox")],
)
def test_a_loop_or_a_second_way_to_a_folder_adds_nothing(link, target):
    Image.new("L", (2, 2), 99).save("outside.png")
    Path("data", link).symlink_to(target)
    assert labels(listener=(messages := Messages())) == CLEAN
    assert f"skipped data/{link}" in messages.notices


@pytest.mark.parametrize(("link", "target"), [("wolf", "/absent"), ("fox/9.png", "gone.png"), ("fox/knot", "knot")])
def test_a_broken_link_is_named(link, target):
    Path("data", link).symlink_to(target)
    with pytest.raises(UsageError, match=f"data/{link} is a broken link to {target}"):
        labels()


@pytest.mark.parametrize("on_disk", [str, nfd])
@pytest.mark.parametrize("in_table", [str, nfd])
@pytest.mark.parametrize("in_list", [str, nfd])
def test_composed_and_decomposed_names_match(on_disk, in_table, in_list):
    in_sorted_order = labels(classes=None)
    for path in sorted(Path("data").rglob("*"), reverse=True):
        path.rename(path.with_name(on_disk(path.name)))
    Path("classes.txt").write_text(in_list("\n".join(NAMES)))
    rows = [f"data/{NAMES[label]}/é{value}.png,{NAMES[label]}\n" for value, label in CLEAN.items()]
    Path("table.csv").write_text(in_table("".join(rows[1:])) + rows[0])
    assert labels() == labels("table.csv") == CLEAN
    assert labels("table.csv", None) == in_sorted_order
    assert list(labels(classes=None).items()) == list(in_sorted_order.items())


def test_a_table_picks_the_exact_one_of_two_names_that_read_alike():
    Image.new("L", (2, 2), 77).save(nfd("data/fox/é30.png"))
    Path("table.csv").write_text(f"data/fox/é30.png,1\n{nfd('data/fox/é30.png')},2")
    assert labels("table.csv", None) == {30: 1, 77: 2}


@pytest.mark.parametrize(("name", "message"), [("first.heic", r"read \.heic images"), ("first", "line 1 of table.csv")])
def test_a_first_sample_is_not_taken_for_a_heading(name, message):
    shutil.copy("data/fox/é30.png", name)
    Path("table.csv").write_text(f"{name},1\ndata/fox/é31.png,2")
    with pytest.raises(UsageError, match=message):
        labels("table.csv", None)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffzèbre \r\n été\r\nfox\r\n\r\n\r\n",
        "\nzèbre\n\nété\n \nfox",
        "0 zèbre\n1 été\n2 fox",
        "1. zèbre\n2. été\n\n3. fox",
        "0: zèbre\n1:été\n2 : fox",
        "0,zèbre\n1,été\n2,fox",
        "00\tzèbre\n01\tété\n02\tfox",
    ],
)
def test_a_list_reads_the_same_however_it_was_written(text):
    Path("classes.txt").write_bytes(text.encode())
    assert labels(listener=(messages := Messages())) == CLEAN
    assert not messages.warnings


def test_names_that_start_with_numbers_are_kept():
    for number, name in enumerate(NAMES):
        Path("data", name).rename(f"data/{50 - number} km")
    Path("classes.txt").write_text("50 km\n49 km\n48 km")
    assert labels() == CLEAN


@pytest.mark.parametrize(
    ("text", "count", "message"),
    [
        ("Class name\nzèbre\nété\nfox", 3, "lists 4 names, but the model has 3 classes; line 1, 'Class name', looks"),
        ("Animals of March\n\nzèbre\nété\nfox", 3, "line 1, 'Animals of March', has no samples"),
        ("zèbre\n# seasons\nété\nfox", 3, "line 2, '# seasons', looks like a heading or a comment"),
        ("zèbre\nzèbre\nété\nfox", 3, "line 2 repeats 'zèbre' from line 1"),
        (f"zèbre\nété\n{nfd('été')}\nfox", 4, "line 3 of classes.txt repeats 'été' from line 2"),
        ("labels\nzèbre\nété\nfox", 9, "but the model has 9 classes; line 1, 'labels', looks like a heading"),
        ("zèbre\n\nété\nfox", 9, "line 2 is blank"),
        ("Animals of March\nzèbre\nété\nfox\nwolf", 4, "line 1, 'Animals of March', has no samples"),
        ("", 3, "lists 0 names"),
        ("id,name\n0,zèbre\n1,été\n2,fox", 3, "line 1 is 'id,name' where number 0 is due"),
        ("0 zèbre\n2 fox\n1 été", 3, "line 2 is '2 fox' where number 1 is due"),
        ("zèbre\nété\nFox", 3, "'fox' is not a line of classes.txt. The nearest is line 3, 'Fox'"),
    ],
)
def test_a_list_that_would_shift_the_labels_is_refused(text, count, message):
    Path("classes.txt").write_text(text)
    with pytest.raises(UsageError, match=message):
        labels(count=count)


@pytest.mark.parametrize(
    ("text", "expected", "warning"),
    [
        ("???\nzèbre\n???\nété\nfox", [1, 3, 4], "line 3 repeats '???'"),
        ("zèbre\n\nété\nfox\nwolf", [0, 2, 3], "line 2 is blank"),
        ("labels\nzèbre\nété\nfox\nwolf", [1, 2, 3], "looks like a heading"),
    ],
)
def test_placeholders_keep_their_places_with_a_warning(text, expected, warning):
    Path("classes.txt").write_text(text)
    assert labels(count=5, listener=(messages := Messages())) == {x: expected[label] for x, label in CLEAN.items()}
    assert warning in messages.warnings


def test_the_offset_counts_towards_the_number_of_classes():
    assert labels(count=4, offset=1) == {value: label + 1 for value, label in CLEAN.items()}
    with pytest.raises(UsageError, match="leave out --label-offset"):
        labels(offset=1)


@pytest.mark.parametrize(
    ("text", "count", "first", "warning"),
    [
        ("zèbre\nété\nfox", 9, 0, "lists 3 names, but the model has 9 classes. The labels are right only if"),
        ("zèbre\nété\nfox", 4, 0, "give --label-offset 1"),
        ("wolf\nzèbre\nété\nfox", 9, 1, "lists 4 names"),
        ("zèbre\nété\nfox\nwolf\nbear", 3, 0, "lists 5 names"),
        ("wolf\nzèbre\nété\nfox\n# the end", 4, 1, "lists 5 names"),
    ],
)
def test_a_list_that_differs_only_at_its_end_works_with_a_warning(text, count, first, warning):
    Path("classes.txt").write_text(text)
    assert labels(count=count, listener=(messages := Messages())) == {x: first + label for x, label in CLEAN.items()}
    assert warning in messages.warnings


def test_folders_for_the_first_classes_work_with_a_warning():
    assert labels(classes=None, count=9, listener=(messages := Messages())) == labels(classes=None)
    assert "3 names ('fox', 'zèbre', 'été'), but the model has 9 classes" in messages.warnings
    with pytest.raises(UsageError, match="sorting the names cannot number them"):
        labels(classes=None, count=2)


def test_an_empty_folder_keeps_its_place_if_the_count_needs_it():
    for file in Path("data/fox").iterdir():
        file.unlink()
    assert labels(classes=None, listener=(messages := Messages())) == {10: 1, 11: 1, 20: 2, 21: 2}
    assert "gave no images, such as data/fox" in messages.notices and not messages.warnings
    assert labels(classes=None, count=2) == labels() == {10: 0, 11: 0, 20: 1, 21: 1}
