import os

import cv2
import numpy as np
import pytest

from appliance.errors import InputError
from appliance.stations.baggage.folder import Appeared, FolderMemory, FolderSettings, FolderWatch, Share

PIXELS = np.random.default_rng(0).integers(1, 255, (120, 160, 3), np.uint8)


def watching(folder, judged=lambda name, stamp: False, **keys):
    memory = FolderMemory()
    watch = FolderWatch(FolderSettings(folder=folder, settle_ms=1000, **keys), Share(folder), 50, judged, memory)
    return lambda now: list(watch.look(now))


@pytest.mark.parametrize("preallocated", [False, True])
@pytest.mark.parametrize("suffix", [".jpg", ".PNG", ".bmp", ".tif"])
def test_a_file_is_read_only_when_whole_and_at_rest(tmp_path, suffix, preallocated):
    look, data, path = watching(tmp_path), cv2.imencode(suffix.lower(), PIXELS)[1].tobytes(), tmp_path / f"bäg{suffix}"
    assert look(0) == []
    path.write_bytes(data[: len(data) // 2].ljust(len(data) * preallocated, b"\0"))
    os.utime(path, ns=(1, 1))
    assert look(100) == [Appeared(path.name, backlog=False)]
    assert look(102) == look(104) == []
    path.write_bytes(data)
    assert look(105) == look(105.5) == []
    (picture,) = look(106.5)
    assert picture.pages[0].shape == PIXELS.shape and look(300) == []


def test_a_file_that_stays_torn_or_vanishes_is_reported_once(tmp_path):
    look = watching(tmp_path)
    for name in ("torn.png", "gone.png", ".hidden.png", "next.png.tmp"):
        (tmp_path / name).write_bytes(b"\x89PNG")
    assert {news.name for news in look(0)} == {"torn.png", "gone.png"}
    (tmp_path / "gone.png").unlink()
    assert "vanished" in look(2)[0].fault_reason
    assert "incomplete" in look(60)[0].fault_reason and look(200) == []


def test_judged_files_are_skipped_until_they_are_written_again(tmp_path):
    for name in ("old.png", "new.png"):
        cv2.imwrite(str(tmp_path / name), PIXELS)
        os.utime(tmp_path / name, ns=(5, 5))
    look = watching(tmp_path, lambda name, stamp: (name, stamp) == ("old.png", 5))
    assert look(0) == [Appeared("new.png", backlog=True)]
    assert look(2)[0].stamp == 5
    os.utime(tmp_path / "old.png", ns=(6, 6))
    assert look(1000) == [Appeared("old.png", backlog=False)]


def test_a_picture_that_came_before_a_restart_is_a_repeat(tmp_path):
    settings, memory = FolderSettings(folder=tmp_path, settle_ms=0), FolderMemory()
    repeated = []
    for pixels in (PIXELS, ~PIXELS, PIXELS):
        cv2.imwrite(str(tmp_path / "latest.png"), pixels)
        watch = FolderWatch(settings, Share(tmp_path), 50, lambda name, stamp: False, memory)
        (_, picture) = watch.look(0)
        repeated.append(picture.repeated)
        memory = watch.memory
    assert repeated == [False, False, True]


@pytest.mark.parametrize(("between", "resumed"), [(0, True), (8, False)])
def test_a_file_that_was_given_up_lately_is_marked_when_it_changes(tmp_path, between, resumed):
    look = watching(tmp_path)
    (tmp_path / "7.png").write_bytes(b"\x89PNG")
    assert "incomplete" in (look(0) + look(2) + look(60))[-1].fault_reason
    for number in range(between):
        cv2.imwrite(str(tmp_path / f"other-{number}.png"), PIXELS + number)
    assert len(look(100) + look(102)) == 2 * between
    cv2.imwrite(str(tmp_path / "7.png"), ~PIXELS)
    os.utime(tmp_path / "7.png", ns=(1, 1))
    assert look(200) + look(200) == [Appeared("7.png", backlog=False, resumed=resumed)]


def test_a_missing_folder_names_the_cure(tmp_path):
    with pytest.raises(InputError, match="share is mounted"):
        watching(tmp_path / "share")(0)


def test_a_share_that_drops_and_comes_back_brings_no_old_picture_again(tmp_path):
    (share := tmp_path / "share").mkdir()
    cv2.imwrite(str(share / "bag.png"), PIXELS)
    look = watching(share)
    assert len(look(0) + look(100)) == 2
    share.rename(tmp_path / "away"), share.mkdir()
    assert look(200) == []
    (tmp_path / "away").replace(share)
    assert look(300) == []


def test_old_files_are_swept_a_few_at_a_look_and_an_overwritten_one_is_found(tmp_path, monkeypatch):
    monkeypatch.setattr("appliance.stations.baggage.folder.SWEEP_S", 0)
    for number in range(80):
        (tmp_path / f"{number}.png").touch()
    look = watching(tmp_path, lambda name, stamp: True)
    assert look(0) == []
    for path in tmp_path.iterdir():
        os.utime(path, ns=(1, 1))
    found = [look(0) for _ in range(10)]
    assert [len(some) for some in found] == [8] * 10 and len({each.name for some in found for each in some}) == 80


def test_a_jpeg_that_was_cut_and_closed_is_incomplete(tmp_path):
    look, data = watching(tmp_path), cv2.imencode(".jpg", PIXELS)[1].tobytes()
    (tmp_path / "bag.jpg").write_bytes(data[: len(data) // 2] + b"\xff\xd9")
    (_, picture) = look(0) + look(2) + look(60)
    assert not picture.pages and "premature end" in picture.fault_reason


def test_a_file_waits_for_as_many_pages_as_those_before_it_had(tmp_path):
    look = watching(tmp_path)
    for number in range(3):
        cv2.imwritemulti(str(tmp_path / f"{number}.tif"), [PIXELS, ~PIXELS])
    assert [len(picture.pages) for picture in (look(0) + look(2))[3:]] == [2] * 3
    cv2.imwrite(str(tmp_path / "3.tif"), PIXELS)
    (_, picture) = look(100) + look(102) + look(160)
    assert not picture.pages and "has 1 of 2 pages" in picture.fault_reason
    stated = watching(tmp_path, pages=1)
    assert [len(picture.pages) for picture in (stated(0) + stated(2))[4:]] == [2, 2, 2, 1]
