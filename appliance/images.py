"""Image files in and out. In memory a picture is uint8, [h, w] if grey and [h, w, 3] in BGR order if not."""

import os
import stat
import struct
import zlib
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from appliance.errors import InputError
from appliance.files import replacing
from appliance.image_formats import jpeg, plain
from appliance.image_formats.pixels import Unreadable
from appliance.records import Detection

# Says inside a PNG or BMP file that the simulator made its picture, so that a copy is never taken for real.
#
# The mark changes no pixel. It outlives copying, renaming and a labelling tool's export, but not saving the picture
# anew.

_TEXT = b"tEXtSource\0linesift simulator"
_CHUNK = struct.pack(">I", len(_TEXT) - 4) + _TEXT + struct.pack(">I", zlib.crc32(_TEXT))
_PNG, _AFTER_HEADER = b"\x89PNG", 33
_BMP, _RESERVED, _WORD = b"BM", 6, b"LSIM"


def marked(encoded: bytes) -> bytes:
    """The file with the mark. Other formats are left as they are."""
    if encoded.startswith(_PNG) and not encoded.startswith(_CHUNK, _AFTER_HEADER):
        return encoded[:_AFTER_HEADER] + _CHUNK + encoded[_AFTER_HEADER:]
    if encoded.startswith(_BMP):
        return encoded[:_RESERVED] + _WORD + encoded[_RESERVED + len(_WORD) :]
    return encoded


def is_marked(path: Path) -> bool:
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            head = file.read(_AFTER_HEADER + len(_CHUNK))
    except OSError:
        return False  # It is named by whatever reads its pixels.
    return head.startswith(_WORD, _RESERVED) if head.startswith(_BMP) else head.startswith(_CHUNK, _AFTER_HEADER)


# Image files in and out.

SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"})
MAX_BYTES = 1 << 30
_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_NO_MEMORY = "is too large for the memory that is left. Save it smaller."
_COLOURS = ((60, 60, 255), (0, 200, 255), (255, 160, 0), (80, 220, 80), (255, 80, 220), (230, 230, 0))


def read_image(path: Path) -> np.ndarray:
    """The one picture in a file. A file of several pages is refused, so that none is passed over."""
    first, *more = islice(read_pages(path), 2)
    if more:
        raise InputError(f"{path}: has several pages, where one picture is needed. Save each as a file of its own.")
    return first


def read_pages(path: Path) -> Iterator[np.ndarray]:
    """Each picture in a file as a viewer shows it: turned as its EXIF tag says, without alpha, and in 8 bits."""
    return decode_pages(read_bytes(path), path)


def read_bytes(path: Path) -> bytes:
    try:
        found = path.stat()
        if found.st_size > MAX_BYTES:
            raise InputError(f"{path}: over {MAX_BYTES >> 30} GiB. Save a smaller image.")
        if not stat.S_ISREG(found.st_mode):
            raise InputError(f"{path}: is a folder, a pipe or a device. Name an image file.")
        with path.open("rb", buffering=0) as file:
            return file.read(found.st_size)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from None
    except MemoryError:
        raise InputError(f"{path}: {_NO_MEMORY}") from None


def decode_pages(data: bytes, name: Path | str, strict: bool = False) -> Iterator[np.ndarray]:
    """`strict` refuses a JPEG that draws any warning."""
    try:
        if data.startswith(jpeg.START):
            yield from jpeg.pages(data, strict)
        elif data.startswith(_TIFF):
            from appliance.image_formats import tiff  # tifffile is slow to import

            yield from tiff.pages(data)
        else:
            yield from plain.pages(data)
    except Unreadable as error:
        raise InputError(f"{name}: {error}") from None
    except MemoryError:
        raise InputError(f"{name}: {_NO_MEMORY}") from None


def require_format(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"{path}: '{path.suffix}' is no image format. End the name in .png or .jpg.")


def write_image(path: Path, pixels: np.ndarray, simulated: bool = False) -> None:
    require_format(path)
    done, encoded = cv2.imencode(path.suffix.lower(), pixels)
    if not done:
        raise InputError(f"{path}: '{path.suffix}' cannot hold this picture. End the name in .png.")
    with replacing(path) as file:
        file.write(marked(encoded.tobytes()) if simulated else encoded)


def files_under(folder: Path) -> list[Path]:
    """Every file below `folder` in a stable order, less hidden ones such as the `._` files that macOS leaves."""
    found = []
    above = {str(folder): {os.path.realpath(folder)}}
    for parent, folders, names in os.walk(folder, followlinks=True):
        walked = above.pop(parent)  # A link back to one of these would go round for ever.
        real = {name: os.path.realpath(os.path.join(parent, name)) for name in folders if not name.startswith(".")}
        folders[:] = sorted(name for name in real if real[name] not in walked)
        above |= {os.path.join(parent, name): walked | {real[name]} for name in folders}
        found += [Path(parent, name) for name in sorted(names) if not name.startswith(".")]
    return found


def image_files(paths: Iterable[Path]) -> list[Path]:
    """The files named, and the images below the folders named."""
    found = []
    for path in paths:
        inside = [file for file in files_under(path) if file.suffix.lower() in SUFFIXES] if path.is_dir() else [path]
        if not inside:
            raise InputError(f"{path}: holds no image. Give a folder of {', '.join(sorted(SUFFIXES))} files.")
        found += inside
    return found


def draw_boxes(pixels: np.ndarray, detections: Iterable[Detection]) -> np.ndarray:
    """A colour copy with each detection outlined just outside its box, so that a small defect stays visible."""
    canvas = cv2.cvtColor(pixels, cv2.COLOR_GRAY2BGR) if pixels.ndim == 2 else pixels.copy()
    zoom = max(1.0, max(canvas.shape) / 800)
    line = round(zoom)
    for detection in detections:
        colour = _COLOURS[sum(detection.label.encode()) % len(_COLOURS)]
        x0, y0, x1, y1 = (round(edge) for edge in detection.box)
        cv2.rectangle(canvas, (x0 - line, y0 - line), (x1 + line, y1 + line), colour, line)
        text = f"{detection.label} {detection.score:.2f}"
        (width, height), _ = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, 0.4 * zoom, line)
        corner = max(0, min(x0, canvas.shape[1] - width)), max(height, y0 - 4 * line)
        cv2.putText(canvas, text, corner, cv2.FONT_HERSHEY_SIMPLEX, 0.4 * zoom, colour, line, cv2.LINE_AA)
    return canvas


def draw_heat(pixels: np.ndarray, heat: np.ndarray) -> np.ndarray:
    """A colour copy, tinted by a map of scores from 0 to 1 that spans it."""
    levels = cv2.resize(cv2.convertScaleAbs(heat, alpha=255), pixels.shape[1::-1])
    return cv2.addWeighted(draw_boxes(pixels, []), 0.5, cv2.applyColorMap(levels, cv2.COLORMAP_TURBO), 0.5, 0)
