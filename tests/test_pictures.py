import os
import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image

from appliance.errors import InputError
from appliance.pictures import image_files, read_image, write_image

PIXELS = np.random.default_rng(0).integers(0, 256, (40, 60, 3), np.uint8)


ALPHA = np.random.default_rng(1).integers(0, 256, (40, 60), np.uint8)
DEEP = PIXELS.astype(np.uint16)


@pytest.mark.parametrize(
    ("name", "saved"),
    [
        ("größe 零.PNG", PIXELS),
        (os.fsdecode(b"latin-\xf6.Bmp"), PIXELS),
        ("deep.tiff", DEEP * 257),
        ("shifted.png", DEEP << 8),
        ("twelve at the top.png", np.rint(DEEP * (4095 / 255)).astype(np.uint16) << 4),
        ("alpha.png", np.dstack([PIXELS, ALPHA])),
        ("deep alpha.TIF", np.dstack([DEEP, ALPHA]) * 257),
    ],
    ids=range(7),
)
def test_other_ways_to_save_a_picture_give_the_same_pixels(tmp_path, name, saved):
    write_image(tmp_path / name, saved)
    (tmp_path / f"._{name}").write_bytes(b"resource fork")
    (found,) = image_files([tmp_path])
    assert np.array_equal(read_image(found), PIXELS)


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize(
    ("name", "options"),
    [("a.png", {}), ("a.tif", {}), ("a.tif", {"compression": "tiff_lzw"}), ("a.tif", {"big_tiff": True})],
)
def test_alpha_and_palettes_leave_the_colours_alone(tmp_path, mode, name, options):
    picture = Image.fromarray(np.dstack([PIXELS, ALPHA])[..., : 3 if mode == "P" else 4]).convert(mode)
    picture.save(tmp_path / name, **options)
    read = read_image(tmp_path / name)
    assert (np.atleast_3d(read) == np.asarray(picture.convert("RGB"))[..., ::-1]).all()


@pytest.mark.parametrize("suffix", [".png", ".tif", ".pgm"])
@pytest.mark.parametrize("bits", [8, 10, 12, 14])
def test_fewer_bits_in_a_16_bit_file_are_not_read_as_dark(tmp_path, bits, suffix):
    write_image(tmp_path / f"a{suffix}", DEEP[..., 0] << bits - 8)
    with pytest.raises(InputError, match=f"only {bits} of its 16 bits"):
        read_image(tmp_path / f"a{suffix}")


def test_a_dark_picture_that_was_stretched_is_read(tmp_path):
    write_image(tmp_path / "a.png", DEEP // 20 * 257)
    assert np.array_equal(read_image(tmp_path / "a.png"), PIXELS // 20)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
@pytest.mark.parametrize(("tag", "turns"), [(3, 2), (6, 1), (8, 3)])
def test_an_exif_turn_is_applied(tmp_path, suffix, tag, turns):
    upright, exif = cv2.resize(PIXELS[:2, :3, 0], (60, 40)), Image.Exif()
    exif[0x112] = tag
    Image.fromarray(np.rot90(upright, turns)).save(tmp_path / f"a{suffix}", exif=exif, quality=98)
    assert np.atleast_3d(read_image(tmp_path / f"a{suffix}"))[..., 0] == pytest.approx(upright.astype(int), abs=6)


def test_a_link_back_up_lists_nothing_twice(tmp_path):
    for here, there in ("ab", "ba"):
        write_image(tmp_path / here / "1.png", PIXELS)
        (tmp_path / here / "other").symlink_to(tmp_path / there)
    assert image_files([tmp_path / "a"]) == [tmp_path / "a/1.png", tmp_path / "a/other/1.png"]


def test_a_pipe_is_refused_unread(tmp_path):
    os.mkfifo(tmp_path / "a.png")
    with pytest.raises(InputError, match="a pipe"):
        read_image(tmp_path / "a.png")


def test_a_format_that_cannot_hold_the_picture_leaves_no_file(tmp_path):
    with pytest.raises(InputError, match="cannot hold"):
        write_image(tmp_path / "a.pgm", PIXELS)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".bmp", ".tif"])
@pytest.mark.parametrize("share", [0, 0.3, 0.9])
def test_a_file_cut_short_is_refused(tmp_path, suffix, share):
    data = cv2.imencode(suffix, PIXELS)[1].tobytes()
    (tmp_path / f"a{suffix}").write_bytes(data[: int(share * len(data))])
    with pytest.raises(InputError, match=rf"a\{suffix}: "):
        read_image(tmp_path / f"a{suffix}")


def test_a_huge_image_is_refused_from_its_header(tmp_path):
    data = cv2.imencode(".png", PIXELS)[1].tobytes()
    header = b"IHDR" + struct.pack(">II", 40_000, 40_000) + data[24:29]
    (tmp_path / "a.png").write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    with pytest.raises(InputError, match="megapixels"):
        read_image(tmp_path / "a.png")
