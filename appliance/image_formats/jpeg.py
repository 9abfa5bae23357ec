"""JPEG, decoded so that damage is an error. OpenCV fills in what is missing with grey, and says nothing."""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np
import simplejpeg

from appliance.image_formats.pixels import CUT_SHORT, Unreadable, require_size, upright

START = b"\xff\xd8\xff"
_MARKER = re.compile(rb"\xff([\xc0-\xcf\xd9-\xfe])")
_END, _SCAN, _EXIF = 0xD9, 0xDA, 0xE1
_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_PROGRESSIVE = (0xC2, 0xC6, 0xCA, 0xCE)
_ORIENTATION = 274
_LOST_DATA = re.compile(r"premature|bad \w+ code|instead of RST|inconsistent progression", re.IGNORECASE)


@dataclass(slots=True)
class _Layout:
    """`missing` counts the coefficients of a block that no scan has finished."""

    end: int = 0
    shape: tuple[int, ...] = ()
    progressive: bool = False
    missing: int = 0
    orientation: int = 1


def pages(data: bytes, strict: bool) -> Iterator[np.ndarray]:
    """Further JPEGs of the same size in the file are pages, as in MPO. Smaller ones are previews."""
    first = _layout(data, 0)
    yield _decode(data[: first.end], first, strict)
    end = first.end
    while (start := data.find(START, end)) >= 0:
        try:
            layout = _layout(data, start)
        except Unreadable:
            if strict:
                raise
            return  # Phones append videos, whose bytes may look like the start of a JPEG.
        if layout.shape == first.shape or (strict and 2 * min(layout.shape[:2]) > min(first.shape[:2])):
            yield _decode(data[start : layout.end], layout, strict)
        end = layout.end


def require_whole(data: bytes) -> None:
    """For a JPEG inside another format, whose own decoder would fill it in."""
    try:
        simplejpeg.decode_jpeg(data, "GRAY", min_factor=8, min_height=1, min_width=1)
    except ValueError as error:
        if _LOST_DATA.search(str(error)):
            raise Unreadable(CUT_SHORT) from None


def _layout(data: bytes, at: int) -> _Layout:
    """A decoder takes a file that ends after any one scan for whole, so the scans are counted here."""
    layout = _Layout()
    try:
        while found := _MARKER.search(data, at):
            marker = found[1][0]
            at = found.end()
            if marker == _END:
                if layout.missing > 0 or not layout.shape:
                    break
                layout.end = at
                return layout
            (length,) = struct.unpack_from(">H", data, at)
            _note(layout, marker, data[at + 2 : at + length])
            at += length
    except (struct.error, IndexError, ValueError):
        pass
    raise Unreadable(CUT_SHORT)


def _note(layout: _Layout, marker: int, body: bytes) -> None:
    if marker in _FRAMES:
        layout.shape = struct.unpack_from(">xHHB", body)
        layout.progressive = marker in _PROGRESSIVE
        layout.missing = 64 * layout.shape[2]
    elif marker == _SCAN:
        first, last, precision = body[-3:] if layout.progressive else (0, 63, 0)
        if not precision & 0x0F:
            layout.missing -= body[0] * (last - first + 1)
    elif marker == _EXIF and body.startswith(b"Exif\0\0"):
        layout.orientation = _orientation(body[6:])


def _orientation(exif: bytes) -> int:
    order = "<" if exif.startswith(b"II") else ">"
    try:
        (table,) = struct.unpack_from(f"{order}I", exif, 4)
        (count,) = struct.unpack_from(f"{order}H", exif, table)
        tags = (struct.unpack_from(f"{order}H6xH", exif, table + 2 + 12 * number) for number in range(count))
        return next((value for tag, value in tags if tag == _ORIENTATION), 1)
    except struct.error:
        return 1


def _decode(data: bytes, layout: _Layout, strict: bool) -> np.ndarray:
    """Cameras pad their frames and bend the header's rules. Unless `strict`, only lost picture data is refused."""
    height, width, channels = layout.shape
    require_size(height * width)
    try:
        pixels = simplejpeg.decode_jpeg(data, "GRAY" if channels == 1 else "BGR")
    except ValueError as error:
        flags = cv2.IMREAD_ANYCOLOR | cv2.IMREAD_IGNORE_ORIENTATION
        lenient = not strict and not _LOST_DATA.search(str(error))
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), flags) if lenient else None
        if pixels is None:
            raise Unreadable(f"is damaged or cut short ({error}). Copy or export it again.") from None
    return upright(pixels.reshape(height, width) if channels == 1 else pixels, layout.orientation)
