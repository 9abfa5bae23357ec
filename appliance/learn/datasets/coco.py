"""COCO: one JSON file for many images."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from appliance.errors import InputError
from appliance.learn.datasets.sample import Label, Sample, make_label, stated_size
from appliance.learn.datasets.splits import split_named

MAX_BYTES = 1 << 30
_COCO_KEY = re.compile(rb'"(images|annotations|categories|licenses)"|\A[\s\0]*\Z|\A\xff\xfe')
_NO_OBJECT = frozenset({"caption", "segments_info"})


def read_coco(path: Path) -> tuple[list[Sample], list[str]]:
    """Samples with paths as the file spells them, and the classes named. Another kind of JSON file gives none."""
    content = _parse(path)
    if not isinstance(content, dict) or "images" not in content or _lacks_objects(content.get("annotations")):
        return [], []
    try:
        names = {category["id"]: str(category["name"] or "").strip() for category in content["categories"]}
        labels: dict[object, list[Label]] = {image["id"]: [] for image in content["images"]}
        errors = {}
        for number, note in enumerate(content["annotations"], 1):
            try:
                name = names[note["category_id"]]
                place = f"{path}: annotation {number}"
                if len(note.get("bbox") or ()) == 5:
                    raise InputError(f"{place}: is a rotated box, with an angle in 'bbox'. Export upright boxes.")
                labels[note["image_id"]].append(make_label(name, _corners(note), place, _turn(note)))
            except InputError as error:
                errors[note["image_id"]] = str(error)
        # Roboflow lists the project itself as a first category, above the real ones.
        above = {category.get("supercategory") for category in content["categories"]}
        return [
            Sample(
                Path(image["file_name"].replace("\\", "/")),
                tuple(labels[image["id"]]),
                str(image["group"]) if "group" in image else None,
                errors.get(image["id"], ""),
                size=stated_size(image.get("width"), image.get("height")),
                split=split_named(str(image.get("split"))),
            )
            for image in content["images"]
        ], [name for name in names.values() if name and name not in above]
    except KeyError as error:
        raise InputError(f"{path}: the key or id {error} is missing. Export the labels again as COCO.") from None
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(f"{path}: is not laid out as COCO ({error}). Export the labels again.") from None


def _parse(path: Path) -> object:
    """A file that cannot be parsed is an error only if it may be COCO, as an empty one may."""
    if not path.is_file():
        return None
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: over {MAX_BYTES >> 30} GiB. Split the labels into several files.")
    data = path.read_bytes()
    try:
        return json.loads(data)
    except RecursionError:
        raise InputError(f"{path}: is nested too deeply to be COCO. Export the labels again.") from None
    except ValueError as error:
        if not _COCO_KEY.search(data):
            return None
        cause = "is not UTF-8 text" if isinstance(error, UnicodeDecodeError) else error
        raise InputError(f"{path}: {cause}. Export the labels again, as UTF-8.") from None


def _lacks_objects(notes: object) -> bool:
    """COCO's captions, panoptic segments and lists of test images come in the same wrapper."""
    if not isinstance(notes, list):
        return notes is None
    return bool(notes) and all(isinstance(note, dict) and note.keys() & _NO_OBJECT for note in notes)


def _turn(note: dict) -> object:
    attributes = note.get("attributes")
    return attributes.get("rotation") if isinstance(attributes, dict) else 0


def _corners(note: dict) -> Iterator[float]:
    x, y, width, height = map(float, note.get("bbox", ()))
    yield from (x, y, x + width, y + height)
