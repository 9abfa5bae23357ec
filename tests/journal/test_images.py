import json
import math
import os
import shutil
import time
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import cv2
import numpy as np
import pytest

from appliance.errors import InputError
from appliance.images import is_marked, read_image
from appliance.io.recording import read_recording
from appliance.journal.disk import Beside
from appliance.journal.image_store import ImageStore
from appliance.journal.image_writer import ImageWriter, Optics
from appliance.journal.reader import JournalReader
from appliance.journal.sampling import SamplingPolicy
from appliance.journal.settings import ImageSettings, JournalSettings
from appliance.learn.datasets.folder import read_folder, read_origin, read_splits
from appliance.learn.exports import boxes_in_views
from appliance.messages import ItemResult
from appliance.records import Detection, Finding, InspectionResult, Result, Verdict
from appliance.sim.cartridges.dataset import labels
from appliance.sim.cartridges.parts import Cartridges, Mark
from appliance.vision.cage.surface import Surface
from appliance.vision.settings import WholeViews

GOOD = InspectionResult(Verdict.PASS, score=0.1)
KNIFE = InspectionResult(Verdict.REJECT, "knife", (Finding("knife", 0.9, (10, 20, 50, 60)),), 0.9)
XRAY = WholeViews(sensor="xray")


def picture(item, side=64):
    return np.random.default_rng(item).integers(0, 256, (side, side, 3), np.uint8)


@pytest.fixture
def keep(path, start):
    """keep({item: result}) shows a writer those items."""
    start("baggage").close()

    def show(inspections, pixels=picture, views=XRAY, subject="bag", **limits):
        with closing(
            ImageWriter(JournalSettings(path=path, images=limits), "line", views, {(0, "main"): Optics(subject, views)})
        ) as writer:
            for item, inspection in inspections.items():
                writer.take(ItemResult(1, Result(item, inspection), time.monotonic(), lot="A7", pixels=pixels(item)))
            return writer.report()

    return show


def kept_items(path):
    """Also holds that the files are just those of the rows."""
    with ImageStore(path) as store:
        images = store.search()
    assert set(store.folder.rglob("*.png")) == {file for kept in images for file in (kept.frame, *kept.views)}
    return [kept.item for kept in images]


def test_rejects_and_a_sample_of_passes_are_picked_within_a_rate():
    policy = SamplingPolicy(ImageSettings(pass_every=10, per_minute=6))
    assert [item for item in range(1, 25) if policy.wants(Result(item, GOOD), 0)] == [1, 11, 21]
    assert sum(policy.wants(Result(0, InspectionResult.fault("dark")), 0) for _ in range(500)) == 27
    assert sum(policy.wants(Result(0, KNIFE), 0) for _ in range(500)) == 30
    assert sum(policy.wants(Result(0, KNIFE), 60) for _ in range(500)) == 6
    assert not SamplingPolicy(ImageSettings(enabled=False)).wants(Result(1, KNIFE), 0)
    assert not SamplingPolicy(ImageSettings(pass_every=0)).wants(Result(1, GOOD), 0)


def test_a_simulated_frame_says_so_in_its_file(path, start):
    start("baggage").close()
    with closing(ImageWriter(JournalSettings(path=path), "line", XRAY, {(0, "main"): Optics("bag", XRAY)})) as writer:
        for item in (1, 2):
            writer.take(ItemResult(1, Result(item, KNIFE), time.monotonic(), pixels=picture(item), simulated=item == 1))
    with ImageStore(path) as store:
        assert {kept.item: is_marked(kept.frame) for kept in store.search()} == {1: True, 2: False}


def test_a_kiosk_keeps_reviews_and_exports_nothing(path, start, linesift, tmp_path):
    start("kiosk").close()
    with pytest.raises(ValueError, match="keeps no image"):
        ImageWriter(JournalSettings(path=path, images={"enabled": True}), "kiosk", XRAY, {})
    with ImageStore(path) as store, pytest.raises(InputError, match="no kept image"):
        store.review(1, 1, Verdict.PASS, None, "page")
    for words in (["--images"], ["--export", tmp_path / "a"], ["--export-frames", tmp_path / "a"]):
        assert "kiosk" in linesift("journal", path, *words).stderr
    assert not Beside.ANNEX.of(path).exists() and not (tmp_path / "a").exists()


def large(item):
    """A little under a fifth of a MiB."""
    return picture(item, 256)


def test_old_images_go_by_size_and_passes_go_first(path, keep):
    keep({1: KNIFE, 2: KNIFE} | dict.fromkeys(range(3, 9), GOOD), large, max_mb=1)
    assert kept_items(path) == [1, 2, 6, 7, 8]
    keep(dict.fromkeys(range(9, 12), KNIFE), large, max_mb=1)
    assert kept_items(path) == [2, 8, 9, 10, 11]


def test_reviewed_images_outlive_pruning_within_their_own_quota(path, keep):
    keep(dict.fromkeys(range(1, 9), KNIFE), large)
    with ImageStore(path) as store:
        for item in (6, 5, 4, 3, 2, 1):
            store.review(1, item, Verdict.REJECT, None, "page")
            time.sleep(0.002)
        store.prune(ImageSettings(keep_days=1), datetime.now(UTC) + timedelta(hours=23))
        assert kept_items(path) == list(range(1, 9))
        store.prune(ImageSettings(keep_days=1, reviewed_mb=1), datetime.now(UTC) + timedelta(days=2))
    assert kept_items(path) == [1, 2, 3, 4, 5]
    with JournalReader(path) as reader:
        assert "reviewed_mb" in next(reader.events(last=1)).text


def test_images_give_way_on_a_full_disk(path, keep, monkeypatch):
    keep({1: KNIFE, 2: KNIFE})
    with ImageStore(path) as store:
        store.review(1, 1, Verdict.PASS, None, "page")
    usage = shutil.disk_usage(path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=1000))
    assert "nearly full" in keep({3: KNIFE}).notices[0].text
    assert kept_items(path) == [1]


def test_a_half_written_image_is_never_shown_and_is_swept_up(path, keep, monkeypatch):
    def failing(file):
        raise OSError("Input/output error")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fdatasync", failing)
        assert "Input/output error" in keep({1: KNIFE}).notices[0].text
    with ImageStore(path) as store:
        assert store.get(1, 1) is None
    keep({2: KNIFE})
    assert kept_items(path) == [2]


def test_a_new_journal_does_not_inherit_the_images_of_one_moved_aside(path, keep, start):
    keep({1: KNIFE})
    path.rename(path.with_name("damaged.db"))
    start().close()
    assert kept_items(path) == [] and len(list(path.parent.rglob("*.png"))) == 1


@pytest.mark.parametrize(
    ("verdict", "boxes"),
    [
        ("fault", None),
        ("reject", [(" ", (1, 1, 9, 9))]),
        ("reject", [("a\nb", (1, 1, 9, 9))]),
        ("reject", [("gun", (1, 1, math.nan, 9))]),
        ("reject", [("gun", (70, 1, 90, 9))]),
        ("reject", [("gun", (1, 1, 9, 9))] * 201),
    ],
)
def test_a_bad_review_is_refused(path, keep, verdict, boxes):
    keep({1: KNIFE})
    with ImageStore(path) as store:
        with pytest.raises(InputError, match="item 1-1"):
            store.review(1, 1, verdict, boxes, "page")
        assert store.search(reviewed=False)[-1].review is None


def test_a_confirmed_pass_keeps_the_marks_that_were_excused(path, keep):
    keep({1: replace(KNIFE, verdict=Verdict.PASS)})
    with ImageStore(path) as store:
        assert store.review(1, 1, Verdict.PASS, None, "page").boxes == (("knife", (10, 20, 50, 60)),)


def test_reviews_are_audited_and_exported_as_a_folder_that_training_reads(path, keep, linesift, tmp_path):
    keep(dict.fromkeys(range(1, 6), KNIFE) | {4: InspectionResult(Verdict.REJECT, "too long")})
    for item, *words in ((1, "reject"), (2, "pass"), (3, "reject", "--box", "<gün>:90,30,5,8"), (4, "reject")):
        assert linesift("journal", path, "--review", f"1-{item}", "--as", *words).exit_code == 0
    audit = linesift("journal", path, "--events").stdout
    assert "1-1 confirmed" in audit and "1-2 corrected: reject -> pass" in audit and "<gün> at 5,8,64,30" in audit
    done = linesift("journal", path, "--export", tmp_path / "out", "--json")
    assert json.loads(done.stdout)["left_out"] == 1
    assert all(read_splits(tmp_path / "out"))
    samples = {int(each.path.stem.split("-")[3]): each for each in read_folder(tmp_path / "out")}
    assert {item: each.labels for item, each in samples.items()} == {
        1: (("knife", (10, 20, 50, 60)),),
        2: (),
        3: (("<gün>", (5, 8, 64, 30)),),
    }
    assert np.array_equal(read_image(samples[3].path), picture(3))
    assert (read_origin(tmp_path / "out").sensor, read_origin(tmp_path / "out").subject) == ("xray", "bag")
    assert "is not empty" in linesift("journal", path, "--export", tmp_path / "out").stderr
    keep({6: KNIFE}, subject="parcel")
    linesift("journal", path, "--review", "1-6", "--as", "reject")
    assert "differ in subject" in linesift("journal", path, "--export", tmp_path / "mixed").stderr


def test_frames_are_exported_as_a_recording_without_passes_that_proved_bad(path, keep, linesift, tmp_path):
    keep({1: GOOD, 2: GOOD, 3: KNIFE})
    linesift("journal", path, "--review", "1-2", "--as", "reject")
    linesift("journal", path, "--verdict", "pass", "--export-frames", tmp_path / "good")
    (take,) = read_recording(tmp_path / "good")
    assert (take.verdict, take.score, take.simulated) == ("pass", 0.1, False)
    assert np.array_equal(read_image(tmp_path / "good" / take.file), picture(1))
    rows = linesift("journal", path, "--images", "--class", "knife", "--lot", "A7", "--json").stdout.splitlines()
    assert [json.loads(row)["item"] for row in rows] == [3]


STAIN = Mark("stain", 20, 42, 1.0, -10)


@pytest.fixture(scope="module")
def frame():
    supply = Cartridges(seed=21, defect_share=0)
    return supply.render(replace(supply.part(1), defects=(STAIN,)))


def found_in_first_view(surface):
    ((label, box),) = labels(surface, 0, [STAIN])
    return tuple(surface.findings([[Detection(label, 0.9, box)]]))


@pytest.mark.parametrize("base", ["bottom", "top", "left", "right"])
def test_a_box_on_the_frame_reaches_both_views_that_show_the_place(frame, base):
    turned = cv2.flip(frame, 0) if base in ("top", "left") else frame
    turned = cv2.transpose(turned) if base in ("left", "right") else turned
    cage = Cartridges.views.model_copy(update={"base": base, "height": turned.shape[0], "width": turned.shape[1]})
    surface = Surface.of(turned, cage)
    views = boxes_in_views(surface, [("stain", found_in_first_view(surface)[0].box)])
    assert [len(boxes) for boxes in views] == [1, 1, 0, 0]
    for view in (0, 1):
        assert views[view][0][1] == pytest.approx(labels(surface, view, [STAIN])[0][1], abs=1.5)


def test_a_cage_keeps_its_frame_and_views_and_an_item_stays_in_one_split(path, keep, frame, linesift, tmp_path):
    surface = Surface.of(frame, Cartridges.views)
    stain = InspectionResult(Verdict.REJECT, "stain", found_in_first_view(surface))
    frames = {1: frame, 2: frame, 3: np.zeros_like(frame)}
    keep({1: stain, 2: stain, 3: InspectionResult.fault("dark")}, frames.get, Cartridges.views, "cartridge")
    with ImageStore(path) as store:
        assert np.array_equal(read_image(store.get(1, 1).frame), frame)
        assert np.array_equal([read_image(view) for view in store.get(1, 1).views], surface.views)
        assert store.get(1, 3).views == ()
        for item in (1, 2):
            store.review(1, item, Verdict.REJECT, None, "page")
    linesift("journal", path, "--export", tmp_path / "out")
    for split in ("train", "val"):
        files = list((tmp_path / "out" / split).rglob("*.png"))
        assert len(files) == 4 and len({file.stem[:-2] for file in files}) == 1
    assert read_origin(tmp_path / "out").mm_per_px == Cartridges.views.view_mm_per_px


def test_room_is_made_before_an_image_is_written(path, keep, monkeypatch):
    written, sizes = ImageStore.keep, []

    def measured(store, *given):
        written(store, *given)
        sizes.append(sum(file.stat().st_size for file in store.folder.rglob("*.png")))

    monkeypatch.setattr(ImageStore, "keep", measured)
    keep(dict.fromkeys(range(1, 8), KNIFE), lambda item: picture(item, 700 if item == 7 else 300), max_mb=1)
    assert len(sizes) == 6 and 1 << 19 < max(sizes) <= 1 << 20
