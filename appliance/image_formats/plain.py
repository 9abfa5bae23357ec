"""The formats that OpenCV decodes: PNG, BMP, WebP and PNM. It leaves out the range that a header states."""

import re
from collections.abc import Iterator

import cv2
import numpy as np

from appliance.image_formats.pixels import CUT_SHORT, MAX_PIXELS, Unreadable, eight_bits, white_of_depth

_GAP = rb"(?:\s|#[^\r\n]*+)++"
_PNM = re.compile(rb"\s*P([2356])%b(\d{1,9})%b(\d{1,9})%b(\d{1,5})\s" % (_GAP, _GAP, _GAP))
_PNG = b"\x89PNG"


def pages(data: bytes) -> Iterator[np.ndarray]:
    if _PNM.match(data):
        yield from _pnm_pages(data)
        return
    chunks = _png_chunks(data) if data.startswith(_PNG) else {}
    if chunks and data.rfind(b"IEND") < 0:  # libpng would say so on standard error
        raise Unreadable(CUT_SHORT)
    animated = b"acTL" in chunks or data[30:34] == b"ANIM" or data.startswith(b"GIF")
    depth = max(chunks.get(b"sBIT", b"")[:3], default=16)
    for samples in _decode(data, animated):
        stated = samples.dtype == np.uint16 and 8 <= depth < 16
        yield eight_bits(samples, white_of_depth(samples, depth) if stated else None)


def _pnm_pages(data: bytes) -> Iterator[np.ndarray]:
    """Binary ones may follow each other in a file. A range of all 16 bits says nothing of the camera's."""
    at = 0
    while header := _PNM.match(data, at):
        kind, width, height, white = map(int, header.groups())
        binary = kind in (5, 6)
        at = header.end() + width * height * (3 if kind == 6 else 1) * (2 if white > 255 else 1)
        (samples,) = _decode(data[header.start() : at].lstrip() if binary else data, animated=False)
        scaled = not binary and white < 255  # OpenCV has done so for this kind alone.
        yield eight_bits(samples, None if scaled or white == 0xFFFF else white)
        if not binary:
            return


def _png_chunks(data: bytes) -> dict[bytes, bytes]:
    """The first bytes of each chunk ahead of the pixels."""
    chunks = {}
    at = 8
    while (name := data[at + 4 : at + 8]).isalpha() and name != b"IDAT":
        length = int.from_bytes(data[at : at + 4])
        chunks[name] = data[at + 8 : at + 8 + min(length, 4)]
        at += length + 12
    return chunks


def _decode(data: bytes, animated: bool) -> list[np.ndarray]:
    stored = np.frombuffer(data, np.uint8)
    flags = cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH
    try:
        if animated:
            done, frames = cv2.imdecodemulti(stored, flags)
            if done:
                return list(frames)
        elif data and (samples := cv2.imdecode(stored, flags)) is not None:
            return [samples]
    except cv2.error as error:
        if error.code == cv2.Error.StsNoMem:
            raise MemoryError from None
        raise Unreadable(f"is damaged, or has over {MAX_PIXELS // 10**6} megapixels. Save it again, smaller.") from None
    raise Unreadable("is empty, cut short or not an image. Save it as PNG, JPEG, BMP or TIFF.")
