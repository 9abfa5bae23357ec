"""Folders laid out as labelling tools leave them."""

import json
import struct
import unicodedata

import cv2
import numpy as np
import pytest

from appliance.datasets.folder import read_folder, read_held_out, read_splits, read_unheld
from appliance.datasets.voc import write_labels
from appliance.errors import InputError
from appliance.pictures import write_image

BOX, YOLO = (10.0, 20.0, 30.0, 60.0), "0.2 0.5 0.2 0.5"
DENT = [("dent", BOX)]
BLANK = np.zeros((80, 100), np.uint8)


def lay(root, files):
    """An image for None, Pascal VOC for a list, JSON for a dict, and text as Notepad saves it."""
    for number, (name, content) in enumerate(files.items()):
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            write_image(path, np.random.default_rng(number).integers(0, 256, BLANK.shape, np.uint8))
        elif isinstance(content, list):
            write_labels(path, "", BLANK, content)
        else:
            path.write_text(json.dumps(content) if isinstance(content, dict) else content, "utf-8-sig", newline="\r\n")
    return root


def seen(root, samples=None):
    return {
        sample.path.relative_to(root).as_posix(): [(name, tuple(np.round(box, 3))) for name, box in sample.labels]
        for sample in samples or read_folder(root)
    }


def coco(*names, **note):
    return {
        "images": [{"id": number, "file_name": name} for number, name in enumerate(names)],
        "annotations": [{"image_id": 0, "category_id": 1, "bbox": [10, 20, 20, 40], **note}],
        "categories": [
            {"id": 0, "name": "washers", "supercategory": "none"},
            {"id": 1, "name": "dent", "supercategory": "washers"},
        ],
    }


def test_a_label_goes_only_to_the_namesake_in_its_own_lot(tmp_path):
    lay(tmp_path, {"lot 1/001.jpg": None, "lot 1/001.xml": DENT, "lot 2/001.jpg": None})
    assert seen(tmp_path) == {"lot 1/001.jpg": DENT, "lot 2/001.jpg": []}


@pytest.mark.parametrize(("name", "labels"), [("labels/001.xml", DENT), ("labels.json", coco("001.jpg"))])
def test_a_label_that_fits_two_images_is_refused_unless_one_is_sorted_as_good(tmp_path, name, labels):
    lay(tmp_path, {"a/001.jpg": None, "b/001.jpg": None, name: labels})
    with pytest.raises(InputError, match=r"may (label|be) .*a/001.jpg or .*b/001.jpg"):
        read_folder(tmp_path)
    (tmp_path / "a").rename(tmp_path / "OK")
    assert seen(tmp_path) == {"OK/001.jpg": [], "b/001.jpg": DENT}


def test_labelimg_may_change_format_and_the_order_of_its_classes(tmp_path):
    files = {"mon/a.JPG": None, "mon/a.xml": DENT, "mon/b.JPG": None, "mon/b.txt": f"0 {YOLO}"}
    files |= {"mon/classes.txt": "dent\nstain", "tue/c.JPG": None, "tue/c.txt": f"1 {YOLO}"}
    lay(tmp_path, files | {"tue/classes.txt": "stain\ndent"})
    assert list(seen(tmp_path).values()) == [DENT] * 3


@pytest.mark.parametrize(
    "files",
    [
        {"washers.yaml": "path: C:\\sets\nnames:\n  0: dent\n", "line.yaml": "kind: line"},
        {"_darknet.labels": "dent"},
        {"obj.names": "dent"},
    ],
)
def test_class_names_are_found_however_deep_the_labels_lie(tmp_path, files):
    lay(tmp_path, {"a/b/c/d/e.png": None, "a/b/c/d/e.txt": f"0 {YOLO}", **files})
    assert list(seen(tmp_path).values()) == [DENT]


def test_cvat_yolo_keeps_its_subsets_apart(tmp_path, caplog):
    files = {"obj.names": "dent", "Train.txt": "data/obj_Train_data/f.PNG", "Validation.txt": ""}
    files |= {"obj_Train_data/f.PNG": None, "obj_Train_data/f.txt": ""}
    lay(tmp_path, files | {"obj_Validation_data/f.PNG": None, "obj_Validation_data/f.txt": f"0 {YOLO}"})
    assert seen(tmp_path, read_held_out(tmp_path)) == {"obj_Validation_data/f.PNG": DENT}
    assert not caplog.records


def test_cvat_voc_has_capitals_subfolders_and_masks(tmp_path):
    files = {"ImageSets/Main/Train.txt": "mon/f", "ImageSets/Main/Validation.txt": "tue/f", "labelmap.txt": ""}
    files |= {"ImageSets/Main/dent_Validation.txt": "mon/f -1"}
    for day in ("mon", "tue"):
        files |= {f"JPEGImages/{day}/f.jpg": None, f"Annotations/{day}/f.xml": DENT}
        files |= {f"SegmentationClass/{day}/f.png": None}
    lay(tmp_path, files)
    assert list(seen(tmp_path, read_held_out(tmp_path))) == ["JPEGImages/tue/f.jpg"]
    assert list(seen(tmp_path, read_unheld(tmp_path))) == ["JPEGImages/mon/f.jpg"]


def test_a_ground_truth_folder_may_hold_the_labels(tmp_path):
    assert seen(lay(tmp_path, {"images/a.png": None, "ground_truth/a.xml": DENT})) == {"images/a.png": DENT}


@pytest.mark.parametrize("format", ["voc", "coco"])
def test_a_box_that_was_turned_in_cvat_is_read_as_the_box_round_it(tmp_path, format):
    lay(tmp_path, {"a.png": None, "a.xml": DENT} if format == "voc" else {"a.png": None})
    if format == "voc":
        turn = "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes></object>"
        lay(tmp_path, {"a.xml": (tmp_path / "a.xml").read_text().replace("</object>", turn)})
    else:
        lay(tmp_path, {"instances_default.json": coco("a.png", attributes={"occluded": False, "rotation": 90.0})})
    assert seen(tmp_path) == {"a.png": [("dent", (0, 30, 40, 50))]}


@pytest.mark.parametrize(
    "labels",
    [
        {"labels/cb0618f6-Hülse_1.txt": f"0 {YOLO}", "classes.txt": "dent"},
        {"cb0618f6__H%C3%BClse%20%281%29.xml": DENT},
        {"Hülse (1).JPG.xml": DENT},
        {"result.json": coco("..\\..\\media\\upload\\4\\cb0618f6-Hülse_1.JPG")},
    ],
)
def test_labels_find_an_image_whose_name_a_tool_or_macos_changed(tmp_path, labels):
    lay(tmp_path, {unicodedata.normalize("NFD", "images/Hülse (1).JPG"): None, **labels})
    assert list(seen(tmp_path).values()) == [DENT]


def test_labels_without_an_image_are_named_and_go_to_no_other_date(tmp_path, caplog):
    lay(tmp_path, {"a.png": None, "a.xml": DENT, "20270102-1.png": None, "20270101-1.xml": DENT})
    assert seen(tmp_path) == {"a.png": DENT, "20270102-1.png": []}
    assert "1 label files have no image" in caplog.text


def test_two_coco_files_add_up_and_an_image_in_neither_is_named(tmp_path, caplog):
    lay(tmp_path, {"a.png": None, "b.png": None, "1.json": coco("a.png"), "2.json": coco("a.png", bbox=[1, 1, 2, 2])})
    assert seen(tmp_path) == {"a.png": [*DENT, ("dent", (1, 1, 3, 3))]}
    assert "1 images are neither labelled nor sorted" in caplog.text


def test_roboflow_copies_stay_in_one_split_and_its_project_is_no_class(tmp_path, caplog):
    names = [f"{part}_jpg.rf.{copy:032x}.jpg" for part in range(10) for copy in range(3)]
    labels = coco(*names)
    labels["annotations"] = [{**labels["annotations"][0], "image_id": number} for number in range(30)]
    lay(tmp_path / "train", {**dict.fromkeys(names), "_annotations.coco.json": labels, "README.roboflow.txt": ""})
    train, val = read_splits(tmp_path)
    assert not {each.sample.path.name[0] for each in train} & {sample.path.name[0] for sample in val}
    assert "washers" not in caplog.text


def test_boxes_drawn_before_the_exif_turn_are_refused(tmp_path):
    lay(tmp_path, {"a.xml": DENT})
    exif = b"Exif\0\0II*\0" + struct.pack("<IHHHIII", 8, 1, 0x112, 3, 1, 6, 0)
    jpeg = cv2.imencode(".jpg", BLANK)[1].tobytes()
    (tmp_path / "a.jpg").write_bytes(jpeg[:2] + b"\xff\xe1" + struct.pack(">H", len(exif) + 2) + exif + jpeg[2:])
    with pytest.raises(InputError, match=r"a\.jpg: was labelled as it is stored"):
        read_splits(tmp_path)


@pytest.mark.parametrize(
    ("name", "text", "tool"),
    [
        ("a.json", '{"version": "5", "flags": {}, "shapes": []}', "LabelMe"),
        ("annotations.xml", "<?xml version='1.0'?><annotations><version>1.1</version></annotations>", "CVAT"),
        ("project-1.json", '[{"id": 1, "annotations": [{"completed_by": 1}]}]', "Label Studio"),
        ("_annotations.csv", "filename,width,height,class,xmin,ymin,xmax,ymax", "a table"),
    ],
)
def test_labels_in_another_format_are_named_and_never_learnt_as_good(tmp_path, name, text, tool):
    with pytest.raises(InputError, match=f"{name}: holds labels in {tool}"):
        read_unheld(lay(tmp_path, {"a.png": None, name: text}))
