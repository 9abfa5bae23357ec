"""Pascal VOC: an XML file an image, matched by file name. Its `<filename>` is too often wrong to use."""

from collections.abc import Iterable
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from appliance.datasets.sample import Sample, make_label, stated_size
from appliance.errors import InputError
from appliance.pictures import write_image
from appliance.records import Box

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def read_voc(path: Path, image: Path) -> Sample:
    try:
        root = ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"{path}: {error}. Save it again as well-formed XML in UTF-8.") from None
    if root.tag != "annotation":
        raise InputError(f"{path}: starts with <{root.tag}>, not <annotation>. Export the labels as Pascal VOC.")
    labels = []
    for number, item in enumerate(root.iterfind("object"), 1):
        name, place = item.findtext("name", "").strip(), f"{path}: object {number}"
        corners = (item.findtext(f"bndbox/{corner}") for corner in _CORNERS)
        labels.append(make_label(name, corners, place, item.findtext("attributes/attribute[name='rotation']/value")))
    return Sample(image, tuple(labels), size=stated_size(root.findtext("size/width"), root.findtext("size/height")))


def write_voc(
    split: Path, name: str, pixels: np.ndarray, labels: Iterable[tuple[str, Box]], simulated: bool = False
) -> None:
    write_image(split / "JPEGImages" / f"{name}.png", pixels, simulated)
    write_labels(split / "Annotations" / f"{name}.xml", f"{name}.png", pixels, labels)


def write_labels(path: Path, filename: str, pixels: np.ndarray, labels: Iterable[tuple[str, Box]]) -> None:
    root = ElementTree.Element("annotation")
    _add(root, filename=filename)
    height, width, depth = np.atleast_3d(pixels).shape
    _add(ElementTree.SubElement(root, "size"), width=width, height=height, depth=depth)
    for label, box in labels:
        item = ElementTree.SubElement(root, "object")
        _add(item, name=label, difficult=0)
        corners = {corner: round(edge) for corner, edge in zip(_CORNERS, box, strict=True)}
        _add(ElementTree.SubElement(item, "bndbox"), **corners)
    ElementTree.indent(root)
    path.parent.mkdir(exist_ok=True)
    ElementTree.ElementTree(root).write(path, "utf-8")


def _add(parent: ElementTree.Element, **children: object) -> None:
    for tag, value in children.items():
        ElementTree.SubElement(parent, tag).text = str(value)
