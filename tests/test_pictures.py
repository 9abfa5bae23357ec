import struct
import zlib

import cv2
import numpy as np
import pytest

from appliance.errors import InputError
from appliance.pictures import image_files, read_image, write_image

PIXELS = np.random.default_rng(0).integers(0, 256, (40, 60, 3), np.uint8)


@pytest.mark.parametrize(
    ("name", "saved"),
    [
        ("größe 零.PNG", PIXELS),
        ("deep.tiff", PIXELS.astype(np.uint16) * 257),
        ("alpha.png", np.dstack([PIXELS, np.full((40, 60), 255, np.uint8)])),
    ],
)
def test_other_ways_to_save_a_picture_give_the_same_pixels(tmp_path, name, saved):
    write_image(tmp_path / name, saved)
    (tmp_path / f"._{name}").write_bytes(b"resource fork")
    (found,) = image_files([tmp_path])
    assert np.array_equal(read_image(found), PIXELS)


def test_twelve_bits_in_a_16_bit_file_are_not_read_as_black(tmp_path):
    write_image(tmp_path / "a.png", PIXELS.astype(np.uint16) << 4)
    with pytest.raises(InputError, match="12 of its 16 bits"):
        read_image(tmp_path / "a.png")


def test_an_exif_turn_is_applied(tmp_path):
    jpeg = cv2.imencode(".jpg", PIXELS)[1].tobytes()
    exif = b"Exif\0\0MM\0*" + struct.pack(">IHHHIHHI", 8, 1, 0x112, 3, 1, 6, 0, 0)
    (tmp_path / "a.jpg").write_bytes(jpeg[:2] + b"\xff\xe1" + struct.pack(">H", len(exif) + 2) + exif + jpeg[2:])
    assert read_image(tmp_path / "a.jpg").shape == (60, 40, 3)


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
