"""Pictures with the boxes that are truly in them: COCO's JSON file, or YOLO's text file for each picture."""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from armplan_compiler.errors import UsageError

from ..listener import Listener
from ..text import counted, suggestion
from .folders import PathFinder, images_in, nfc
from .image_files import is_image
from .label_file import read_labels
from .label_table import read_lines

YOLO_LINE = re.compile(r"\s*[0-9.]+(\s+[-+0-9.eE]+){4,}\s*")
YOLO_NAMES = "classes.txt"
LARGEST_SHARE = 1.5
"""A box may reach a little past its picture's edge."""


class Annotation(NamedTuple):
    category: int
    box: Sequence[float]
    """Left, top, width and height."""

    is_crowd: bool = False


@dataclass(frozen=True)
class AnnotatedPicture:
    file: Path
    size: tuple[float, float] | None
    """Its width and height in the boxes' units. None means that those are its own pixels."""

    annotations: list[Annotation] = field(default_factory=list)


@dataclass(frozen=True)
class Annotations:
    pictures: Sequence[AnnotatedPicture]
    names: dict[int, str]
    """Of the categories, where the data names them."""

    are_class_numbers: bool
    """YOLO's categories are the classes of the model that was trained on them. COCO's are any ids."""

    def classes(self, labels: Sequence[str], offset: int) -> dict[int, int]:
        """The model's class for each category that has a box: by name if both sides have names, or else by number.

        `labels` has an entry for each of the model's classes, or none if their number is not known.
        """
        used = sorted({one.category for picture in self.pictures for one in picture.annotations})
        class_count = len(labels)
        if any(labels) and self.names.keys() >= set(used):
            return {category: _class_named(self.names[category], labels) for category in used}
        if self.are_class_numbers:
            classes = {category: category + offset for category in used}
        elif len(self.names) == class_count:
            classes = {category: sorted(self.names).index(category) for category in used}
        elif (min(self.names), max(self.names)) == (1, class_count):
            classes = {category: category - 1 for category in used}
        else:
            raise UsageError(
                f"nothing says which of the model's classes the data's {len(self.names)} categories are. "
                "Name the model's classes with --labels FILE."
            )
        if outside := [number for number in classes.values() if not 0 <= number < (class_count or math.inf)]:
            known = f", 0 to {class_count - 1}" if class_count else ""
            raise UsageError(
                f"the label {outside[0]} is outside the model's classes{known}. Check the labels and --label-offset."
            )
        return classes


def _class_named(name: str, labels: Sequence[str]) -> int:
    def plain(text: str) -> str:
        return nfc(text).strip().casefold().replace("_", " ")

    if len(found := [index for index, label in enumerate(labels) if plain(label) == plain(name)]) == 1:
        return found[0]
    problem = "is the name of several of the model's classes" if found else "is not one of the model's labels"
    hint = "" if found else f" {suggestion(name, labels):.200}"
    raise UsageError(f"the data's category {name!r} {problem}.{hint} Give --labels a file with the data's names.")


def holds_boxes(source: Path) -> bool:
    if not source.is_dir():
        return source.suffix.lower() == ".json"
    files = (_yolo_file(path) for path in source.rglob("*") if is_image(path))
    texts = (file.read_text("utf-8-sig", "replace").strip() for file in files if file.is_file())
    return bool(YOLO_LINE.fullmatch(next(filter(None, texts), "").partition("\n")[0]))


def read_annotations(source: Path, images: Path | None, listener: Listener) -> Annotations:
    found = _read_yolo(source, listener) if source.is_dir() else _read_coco(source, images)
    if not any(picture.annotations for picture in found.pictures):
        raise UsageError(
            f"{source} holds no boxes. Give a COCO JSON file, or a folder of images whose YOLO .txt files lie beside "
            "them, or in labels/ where the images are in images/."
        )
    return found


def _read_coco(file: Path, images: Path | None) -> Annotations:
    try:
        content = json.loads("".join(read_lines(file)))
        names = {int(category["id"]): str(category["name"]) for category in content["categories"]}
        finder = PathFinder(_image_folder(file, images, str(content["images"][0]["file_name"])))
        pictures = {x["id"]: AnnotatedPicture(finder.find(x["file_name"]), _size(x)) for x in content["images"]}
        if len(pictures) < len(content["images"]):
            raise ValueError("two images have the same id")
        for entry in content["annotations"]:
            category, (left, top, width, height) = int(entry["category_id"]), map(float, entry["bbox"])
            if category not in names or entry["image_id"] not in pictures:
                raise ValueError(f"annotation {entry.get('id')} is of an image or a category that the file lacks")
            annotation = Annotation(category, (left, top, width, height), bool(int(entry.get("iscrowd", 0))))
            pictures[entry["image_id"]].annotations.append(annotation)
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise UsageError(
            f"{file} is not a COCO file of boxes: {cause}. Expected JSON with images, annotations and categories."
        ) from None
    return Annotations(list(pictures.values()), names, are_class_numbers=False)


def _size(image: dict[str, Any]) -> tuple[float, float] | None:
    width, height = (float(image.get(side) or 0) for side in ("width", "height"))
    return (width, height) if width > 0 and height > 0 else None


def _image_folder(file: Path, given: Path | None, first_name: str) -> Path:
    """COCO itself has annotations/instances_val2017.json beside val2017/."""
    here, split = file.parent, file.stem.rpartition("_")[2]
    usual = [base / part for base in (here, here / "..") for part in ("", "images", split, f"images/{split}", "data")]
    for folder in [given] if given else usual:
        if PathFinder(folder).find(first_name).is_file():
            return folder
    raise UsageError(f"{file} names {first_name}, which is not in {given or here}. Give its folder as --images.")


def _read_yolo(folder: Path, listener: Listener) -> Annotations:
    files = {image: _yolo_file(image) for image in images_in(folder, listener, expected=(".txt", ".yaml", ".cache"))}
    if missing := [image for image, file in files.items() if not file.is_file()]:
        listener.notice(f"no label file for {counted(len(missing), 'image')}, such as {missing[0]}: taken to be empty")
    pictures = [AnnotatedPicture(x, (1, 1), _yolo_boxes(file) if file.is_file() else []) for x, file in files.items()]
    lists = [path for base in (next(iter(files.values())).parent, folder) if (path := base / YOLO_NAMES).is_file()]
    return Annotations(pictures, dict(enumerate(read_labels(lists[0]))) if lists else {}, are_class_numbers=True)


def _yolo_file(image: Path) -> Path:
    """Beside the image, or else at the same place under labels/ as the image has under images/."""
    beside = image.absolute().with_suffix(".txt")
    images = next((folder for folder in beside.parents if folder.name == "images"), None)
    return images.with_name("labels") / beside.relative_to(images) if images and not beside.is_file() else beside


def _yolo_boxes(file: Path) -> list[Annotation]:
    boxes = []
    for number, line in enumerate(read_lines(file), 1):
        if not line.strip():
            continue
        try:
            category, x, y, width, height = map(float, line.split())
            is_valid = category.is_integer() and all(0 <= share <= LARGEST_SHARE for share in (x, y, width, height))
        except ValueError:
            is_valid = False
        if not is_valid:
            raise UsageError(
                f"line {number} of {file} is {line.strip()!r:.80}. Expected a class number, then the box's centre x, "
                "centre y, width and height as shares of the image from 0 to 1, with spaces between."
            )
        boxes.append(Annotation(int(category), (x - width / 2, y - height / 2, width, height)))
    return boxes
