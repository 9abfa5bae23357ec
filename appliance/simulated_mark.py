"""Says inside a PNG or BMP file that the simulator made its picture, so that a copy is never taken for real.

The mark changes no pixel. It outlives copying, renaming and a labelling tool's export, but not saving the picture anew.
"""

import struct
import zlib
from pathlib import Path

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
