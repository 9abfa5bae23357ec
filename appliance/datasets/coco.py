"""COCO: one JSON file for many images."""

import json
from collections.abc import Iterator
from pathlib import Path

from appliance.datasets.sample import Label, Sample, make_label, read_text, stated_size
from appliance.errors import InputError


def read_coco(path: Path) -> tuple[list[Sample], list[str]]:
    """Samples with paths as the file spells them, and the classes named. Another kind of JSON file gives none."""
    try:
        content = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: {error.msg}. Export the labels again.") from None
    if not isinstance(content, dict) or "images" not in content:
        return [], []
    try:
        names = {category["id"]: category["name"].strip() for category in content["categories"]}
        labels: dict[object, list[Label]] = {image["id"]: [] for image in content["images"]}
        flaws = {}
        for number, note in enumerate(content["annotations"], 1):
            try:
                name, place = names[note["category_id"]], f"{path}: annotation {number}"
                labels[note["image_id"]].append(make_label(name, _corners(note), place, _turn(note)))
            except InputError as error:
                flaws[note["image_id"]] = str(error)
        # Roboflow lists the project itself as a first category, above the real ones.
        above = {category.get("supercategory") for category in content["categories"]}
        return [
            Sample(
                Path(image["file_name"].replace("\\", "/")),
                tuple(labels[image["id"]]),
                str(image["group"]) if "group" in image else None,
                flaws.get(image["id"], ""),
                size=stated_size(image.get("width"), image.get("height")),
            )
            for image in content["images"]
        ], [name for name in names.values() if name not in above]
    except KeyError as error:
        raise InputError(f"{path}: the key or id {error} is missing. Export the labels again as COCO.") from None
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(f"{path}: is not laid out as COCO ({error}). Export the labels again.") from None


def _turn(note: dict) -> object:
    attributes = note.get("attributes")
    return attributes.get("rotation") if isinstance(attributes, dict) else 0


def _corners(note: dict) -> Iterator[float]:
    x, y, width, height = map(float, note.get("bbox", ()))
    yield from (x, y, x + width, y + height)
