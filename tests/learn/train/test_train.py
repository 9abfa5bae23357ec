"""One short training run on drawn shapes, then the bundle through every command that takes one."""

import json
import shutil

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest

from appliance.errors import InputError
from appliance.images import read_image
from appliance.learn.datasets.folder import read_folder, write_origin
from appliance.learn.datasets.voc import write_voc
from appliance.learn.train.crops import Augment, Crops
from appliance.vision.detect.bundle import Origin, load_bundle
from appliance.vision.detect.decoders import overlaps
from appliance.vision.detect.preprocess import GREY, Preprocess

pytestmark = pytest.mark.slow
OPTIONS = ("--net", "tiny", "--scale", 0.5, "--crop", 64, "--harmless", "logo", "--mirrors", "none", "--threads", 1)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("shapes"), np.random.default_rng(0)
    for index in range(150):
        pixels, labels = rng.normal(128, 6, (150, 230)).astype(np.uint8), []
        if index % 3:
            (x, y), (w, h) = rng.integers(5, [170, 90]), rng.integers(20, 50, 2)
            pixels[y : y + h, x : x + w] = 30 if index % 3 == 1 else 220
            labels = [("pit" if index % 3 == 1 else "logo", (x, y, x + w, y + h))]
        write_voc(root / ("train" if index < 90 else "val" if index < 120 else "test"), f"{index:03}", pixels, labels)
    write_origin(root, Origin(subject="shapes", mm_per_px=0.1, simulated=True))
    return root


@pytest.fixture(scope="module")
def bundle(data, linesift, tmp_path_factory):
    out = tmp_path_factory.mktemp("bundles") / "shapes"
    assert linesift("train", data, "--out", out, "--steps", 150, *OPTIONS).exit_code == 0
    return out


def test_the_bundle_learns_and_int8_costs_little(data, bundle, linesift):
    scores = json.loads(linesift("eval", "--model", bundle, data, "--json").stdout)
    assert (scores["images"], scores["defective"], scores["missed"], scores["false_rejects"]) == (30, 10, 0, 0)
    assert scores["map50"] > 0.9
    card = (bundle / "CARD.md").read_text()
    (fp32,) = (float(line.split("|")[2]) for line in card.splitlines() if "as FP32" in line)
    assert scores["map50"] == pytest.approx(fp32, abs=0.02)
    assert "90 training, 30 validation, 30 test images" in card and "On 30 test images of 30 parts" in card
    assert "simulated" in card and str(data.parent) not in card


def test_detect_gives_boxes_in_the_files_own_pixels(data, bundle, linesift, tmp_path):
    result = linesift("detect", "--model", bundle, data / "val", "--json", "--save", tmp_path)
    for text, sample in zip(result.stdout.splitlines(), read_folder(data / "val"), strict=True):
        line = json.loads(text)
        assert (line["image"], line["input"]) == (str(sample.path), [96, 128])
        assert line["verdict"] == ("reject" if any(name == "pit" for name, _ in sample.labels) else "pass")
        for name, box in sample.labels:
            assert line["detections"][0]["label"] == name
            assert overlaps(np.array([line["detections"][0]["box"]]), np.array([box])) > 0.5
    assert read_image(tmp_path / "091.png.boxes.png").shape == (150, 230, 3)


def test_min_score_never_changes_a_verdict(data, bundle, linesift):
    image = data / "val/JPEGImages/091.png"
    line = json.loads(linesift("detect", "--model", bundle, image, "--json", "--min-score", 1).stdout)
    assert (line["verdict"], line["detections"]) == ("reject", [])


def test_a_file_that_is_no_image_exits_2_after_the_rest(data, bundle, linesift, tmp_path):
    (tmp_path / "notes.png").write_text("not a picture")
    result = linesift("detect", "--model", bundle, tmp_path / "notes.png", data / "val/JPEGImages/091.png", "--json")
    assert (result.exit_code, len(result.stdout.splitlines())) == (2, 1)
    assert "notes.png" in result.stderr and "Save it as PNG" in result.stderr


def test_weights_cannot_saturate_without_vnni(bundle):
    tensors = onnx.load(bundle / "model.onnx").graph.initializer
    kernels = [onnx.numpy_helper.to_array(t) for t in tensors if t.data_type == t.INT8 and len(t.dims) == 4]
    assert len(kernels) == 8
    assert max(np.abs(kernel.astype(int)).max() for kernel in kernels) <= 64


def test_every_layer_but_the_outputs_runs_in_int8(bundle, tmp_path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "as-run.onnx")
    onnxruntime.InferenceSession(bundle / "model.onnx", options)
    class_ids = [node.op_type for node in onnx.load(tmp_path / "as-run.onnx").graph.node]
    assert (class_ids.count("QLinearConv"), class_ids.count("Conv")) == (8, 2)


def test_a_run_resumes_only_with_its_own_options(data, bundle, linesift, tmp_path, caplog):
    out = shutil.copytree(bundle, tmp_path / "again")
    assert linesift("train", data, "--out", out, "--steps", 155, *OPTIONS).exit_code == 0
    assert "resuming after 150 steps" in caplog.text and "155 steps" in (out / "CARD.md").read_text()
    refused = linesift("train", data, "--out", out, "--level", *OPTIONS)
    assert refused.exit_code == 2 and "other data or options" in refused.stderr


def test_a_run_from_a_bundle_starts_where_that_ended(data, bundle, linesift, tmp_path):
    assert linesift("train", data, "--out", tmp_path, "--from", bundle, "--minutes", 0.001, *OPTIONS).exit_code == 0
    assert json.loads(linesift("eval", "--model", tmp_path, data, "--json").stdout)["map50"] > 0.9


def test_a_run_that_the_clock_ended_resumes(data, linesift, tmp_path, caplog):
    for minutes in (0.12, 0.001):
        assert linesift("train", data, "--out", tmp_path, "--minutes", minutes, *OPTIONS).exit_code == 0
    assert "resuming after" in caplog.text


def test_test_images_choose_nothing(data, bundle, linesift, tmp_path):
    """With every test label wrong, the bundle is the same to the byte, and its card says that it is poor."""
    wrong = shutil.copytree(data, tmp_path / "data")
    for file in (wrong / "test/Annotations").iterdir():
        file.write_text(file.read_text().replace("pit", "?").replace("logo", "pit").replace("?", "logo"))
    assert linesift("train", wrong, "--out", tmp_path / "out", "--steps", 150, *OPTIONS).exit_code == 0
    assert load_bundle(tmp_path / "out").checksum == load_bundle(bundle).checksum
    assert "- rejected: 50.0% of 20 good images" in (tmp_path / "out/CARD.md").read_text()


def test_a_limit_that_no_network_meets_is_refused_before_training(data, linesift, tmp_path):
    result = linesift("train", data, "--out", tmp_path, "--net", "tiny", "--max-ms", 0.001)
    assert result.exit_code == 2 and "the quickest choice takes" in result.stderr
    assert not list(tmp_path.iterdir())


def test_a_limit_that_is_met_is_on_the_card(data, linesift, tmp_path):
    assert linesift("train", data, "--out", tmp_path, "--from-scratch", "--max-ms", 9000, "--steps", 2).exit_code == 0
    card = (tmp_path / "CARD.md").read_text()
    assert "| a frame " in card and "--net small --scale 1 --no-level --mirrors h,v" in card


def test_a_bundle_judges_only_what_it_was_made_for(bundle):
    loaded = load_bundle(bundle)
    loaded.require("camera", "shapes", 0.105)
    for other in [("xray", "shapes", 0.1), ("camera", "bags", 0.1), ("camera", "shapes", 0.2)]:
        with pytest.raises(InputError, match="was made for"):
            loaded.require(*other)


def test_a_changed_model_or_a_misspelt_class_is_refused(bundle, tmp_path):
    copy = shutil.copytree(bundle, tmp_path / "copy")
    (copy / "model.onnx").write_bytes((bundle / "model.onnx").read_bytes()[:-1])
    with pytest.raises(InputError, match="checksum"):
        load_bundle(copy)
    (copy / "bundle.yaml").write_text(
        (bundle / "bundle.yaml").read_text().replace("rejecting:\n- pit", "rejecting: [pits]")
    )
    with pytest.raises(InputError, match="spelling"):
        load_bundle(copy)


def test_boxes_follow_their_objects_through_augmentation(data):
    pits = [sample for sample in read_folder(data / "train") if sample.labels and sample.labels[0].name == "pit"]
    batch = Crops(pits, ["pit"], Preprocess(channels=1), 96, Augment("h,v,t", 0.25)).batch(np.random.default_rng(0), 40)
    assert len(batch.objects) > 20
    for slot, _, *box in batch.objects:
        x, y, w, h = cv2.boundingRect((batch.pixels[int(slot), ..., 0] < GREY - 50).astype(np.uint8))
        assert box == pytest.approx([x, y, x + w, y + h], abs=1)
