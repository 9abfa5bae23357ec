"""Folders laid out as labelling tools leave them."""

import json
import struct
import unicodedata

import cv2
import numpy as np
import pytest

from appliance.errors import InputError
from appliance.images import write_image
from appliance.learn.datasets.audit import sound
from appliance.learn.datasets.coco import read_coco
from appliance.learn.datasets.folder import read_folder, read_held_out, read_splits, read_unheld
from appliance.learn.datasets.voc import write_labels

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


def test_a_coco_class_named_by_a_number_is_read_and_one_with_no_name_is_pointed_out(tmp_path):
    labels = coco("a.png")
    for name, wanted, complaint in ((7, ["7"], ""), (None, [], "has no class name")):
        labels["categories"] = [{**each, "name": name} for each in labels["categories"]]
        lay(tmp_path, {"1.json": labels})
        (sample,), _ = read_coco(tmp_path / "1.json")
        assert [label.name for label in sample.labels] == wanted and complaint in sample.fault_reason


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


def splits_of(root):
    return {sample.path.stem: sample.split for sample in read_folder(root)}


FLAT = {f"images/{name}.png": None for name in "abc"}
YOLO_SET = FLAT | {f"labels/{name}.txt": f"0 {YOLO}" for name in "abc"} | {"classes.txt": "dent"}
LOTS = {f"lot-{name}/images/{name}.png": None for name in "abc"} | {f"lot-{n}/labels/{n}.txt": "" for n in "abc"}
VOC_SET = {f"kit/2027/JPEGImages/{n}.jpg": None for n in "abc"} | {f"kit/2027/Annotations/{n}.xml": DENT for n in "abc"}
MAIN = "kit/2027/ImageSets/Main"
STATED_SPLITS = {
    "coco": FLAT | {"train.json": coco("a.png"), "valid_coco.json": coco("b.png"), "x/test2017.json": coco("c.png")},
    "coco in folders": FLAT
    | {f"{s}/_annotations.json": coco(f"{n}.png") for s, n in [("train", "a"), ("val", "b"), ("test", "c")]},
    "coco beside yolo": YOLO_SET | {"train.json": coco("a.png"), "val.json": coco("b.png"), "test.json": coco("c.png")},
    "label folders": FLAT | {"labels/train/a.xml": DENT, "labels/val/b.xml": DENT, "labels/test/c.xml": DENT},
    "lists": YOLO_SET
    | {"train.txt": "D:\\set\\images\\a.png", "val_list.txt": "b.png 1", "x/autosplit_test.txt": "./c.png"},
    "lists of any name": YOLO_SET
    | {"1.txt": "a.png", "2.txt": "b.png", "3.txt": "c.png", "old_val.txt": "a.png"}
    | {"data.yaml": "train: [1.txt]\nval: /home/me/2.txt\ntest: 3.txt\nnames: [dent]"},
    "darknet": YOLO_SET
    | {"1.txt": "data/a.png", "2.txt": "data/b.png", "test/c.txt": f"0 {YOLO}", "labels/c.txt": "notes"}
    | {"obj.data": "classes = 1\ntrain = data/1.txt\nvalid = data/2.txt"},
    "folders of any name": LOTS
    | {"my.yaml": "train: ../lot-a/images\nval: lot-b\ntest: C:/x/lot-c/images\nnames: [dent]"},
    "voc": VOC_SET
    | {
        f"{MAIN}/{name}.txt": lines
        for name, lines in [("train", "a"), ("val", "b"), ("test", "c"), ("trainval", "a\nb")]
    },
    "voc by class": VOC_SET
    | {f"{MAIN}/dent_{s}.txt": f"{n}  1" for s, n in [("trainval", "a"), ("val", "b"), ("test", "c")]},
    "table": YOLO_SET
    | {"parts.csv": "Parts\n\nlot;Split;file\n1;train;a.png\n1;validation;b.png\n2;test;images/c.png"},
}


@pytest.mark.parametrize("layout", STATED_SPLITS)
def test_a_split_holds_wherever_it_is_stated(tmp_path, layout):
    assert splits_of(lay(tmp_path, STATED_SPLITS[layout])) == {"a": "train", "b": "val", "c": "test"}


@pytest.mark.parametrize("places", ["train: lot-a/images\ntest: ../test/images", "train: lot-a\nval: lot-a"])
def test_a_place_that_is_missing_or_is_the_training_set_holds_nothing_out(tmp_path, places):
    assert not any(splits_of(lay(tmp_path, LOTS | {"data.yaml": f"{places}\nnames: [dent]"})).values())


@pytest.mark.parametrize(
    "name",
    [
        "AnnotationsVisualization/a.jpg",
        "masks/a.png",
        "labels/a.png",
        "images/a_mask.png",
        "images/a.png.boxes.png",
        "check/a.png",
        "overview.jpg",
        "runs/detect/val_batch0_pred.jpg",
        "split.py",
        "captions_val.json",
        "images/b.txt",
    ],
)
def test_what_lies_beside_the_data_is_passed_over_and_named(tmp_path, caplog, name):
    captions = {"images": [{"id": 1, "file_name": "b.png"}], "annotations": [{"image_id": 1, "caption": "a washer"}]}
    content = {".py": "print()", ".json": captions, ".txt": "exposure: 20 ms"}.get(name[name.rindex(".") :])
    labels = {"all.json": coco("images/a.png", "images/b.png")} if name.endswith("json") else {"labels/a.xml": DENT}
    lay(tmp_path, {"images/a.png": None, "images/b.png": None, name: content} | labels)
    assert seen(tmp_path) == {"images/a.png": DENT, "images/b.png": []}
    assert name in caplog.text


def test_a_mask_is_told_from_its_namesake_and_a_defect_called_label_is_kept(tmp_path):
    lay(tmp_path, {"good/1.jpg": None, "label/1.jpg": None, "heat marks/1.jpg": None})
    write_image(tmp_path / "good/1.png", BLANK)
    assert list(seen(tmp_path)) == ["good/1.jpg", "heat marks/1.jpg", "label/1.jpg"]


@pytest.mark.parametrize(
    ("more", "keys", "cause"),
    [
        ("0.2 0.5 2 0.1 0.4 0", "", ""),
        ("0.2 0.5 0.1 0.4", "kpt_shape: [2, 2]", ""),
        ("0.93", "", "1 further columns"),
        ("0.93 1", "", "2 further columns"),
        ("0.2 0.3 0.9 17", "", "4 further columns"),
    ],
)
def test_further_columns_are_never_read_as_an_outline(tmp_path, more, keys, cause):
    lay(tmp_path, {"a.png": None, "a.txt": f"0 {YOLO} {more}", "data.yaml": f"names: [dent]\n{keys}"})
    (sample,) = read_folder(tmp_path, with_faulty=True)
    assert cause in sample.fault_reason and list(seen(tmp_path, [sample]).values()) == [[] if cause else DENT]


def voc(shape, head="", name="dent"):
    return f"<annotation>{head}<object><name>{name}</name>{shape}</object></annotation>"


def tags(parent, **values):
    return f"<{parent}>{''.join(f'<{key}>{value}</{key}>' for key, value in values.items())}</{parent}>"


@pytest.mark.parametrize("encoding", ["GBK", "Shift_JIS", "Big5", "UTF-16"])
def test_xml_is_read_in_the_encoding_that_it_declares(tmp_path, encoding):
    text = voc(tags("bndbox", xmin=10, ymin=20, xmax=30, ymax=60), name="凹")
    (lay(tmp_path, {"a.png": None}) / "a.xml").write_text(
        f'<?xml version="1.0" encoding="{encoding}"?>{text}', encoding
    )
    assert seen(tmp_path) == {"a.png": [("凹", BOX)]}


def test_a_box_from_rolabelimg_is_read_as_the_box_round_it(tmp_path):
    lay(tmp_path, {"a.png": None, "a.xml": voc(tags("robndbox", cx=20, cy=40, w=40, h=20, angle=np.pi / 2))})
    assert seen(tmp_path) == {"a.png": DENT}


@pytest.mark.parametrize(
    "labels",
    [
        {"a.xml": voc(tags("bndbox", x0=1, y0=2, x1=3, y1=4))},
        {"a.txt": "1 2 3 4 5 6 7 8 dent 0", "classes.txt": "dent"},
        {"all.json": coco("a.png", bbox=[1, 2, 3, 4, 30])},
    ],
)
def test_other_rotated_boxes_are_refused_as_such(tmp_path, labels):
    with pytest.raises(InputError, match="is a rotated box"):
        read_folder(lay(tmp_path, {"a.png": None, **labels}))


@pytest.mark.parametrize(("width", "height", "box"), [(50, 40, (5, 10, 15, 30)), (20, 20, BOX), (0, 0, BOX)])
def test_boxes_made_at_another_size_are_scaled_unless_they_overrun_it(tmp_path, width, height, box):
    corners = tags("bndbox", **dict(zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)))
    lay(tmp_path, {"a.png": None, "a.xml": voc(corners, tags("size", width=width, height=height))})
    assert seen(tmp_path, [sample for sample, _ in sound(read_folder(tmp_path), "")]) == {"a.png": DENT}


@pytest.mark.parametrize(("data", "cause"), [(b"[" * 200_000, "nested too deeply"), (b"", "Expecting")], ids=range(2))
def test_json_that_is_empty_or_nested_without_end_is_refused(tmp_path, data, cause):
    (lay(tmp_path, {"a.png": None}) / "a.json").write_bytes(data)
    with pytest.raises(InputError, match=cause):
        read_unheld(tmp_path)
