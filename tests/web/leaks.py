"""Looks in bytes for an echo or a body image, in three ways that cover one another's blind spots.

- By content: any stretch of a known array, however it is packed or encoded without loss.
- By form: an image, array or archive of anything at all, or a long run of numbers. This finds what was resized.
- By size: `information` is what no packing can hide, and a test holds it against the size of one scan's pictures.
"""

import base64
import binascii
import lzma
import re
import zlib
from contextlib import suppress

import numpy as np

STRETCH = 16
FORMS = re.compile(
    rb"\x89PNG\r\n|\xff\xd8\xff[\xe0\xe1\xdb]\x00|\x93NUMPY|PK\x03\x04|RIFF....WEBP|GIF8[79]a|II\*\x00\x08\x00|P[56]\s\d+\s\d+\s"
    rb"|\x7fELF|numpy\._?core|(?:-?\d[\d.e+-]*j?[\s,;\[\]()]+){200}",
    re.DOTALL,
)


class Leaks:
    def __init__(self):
        self._stretches, self._sorted = [], None

    def know(self, array):
        """Every 16 bytes on a boundary, but for flat ones, which any file may hold."""
        data = np.ascontiguousarray(array).view(np.uint8).ravel()
        stretches = data[: len(data) // STRETCH * STRETCH].reshape(-1, STRETCH)
        varied = np.count_nonzero(np.diff(np.sort(stretches, axis=1), axis=1), axis=1) >= 10
        self._stretches.append(_marks(stretches[varied]))
        self._sorted = None

    def found(self, data, forms=True):
        """What gives `data` away, or ""."""
        if self._sorted is None:
            self._sorted = np.sort(np.concatenate(self._stretches))
        for layer in _layers(data):
            if forms and (form := FORMS.search(layer)):
                return f"form {form[0][:20]!r}"
            packed = np.frombuffer(layer.strip(b"\0") + bytes(STRETCH), np.uint8)
            marks = _marks(np.lib.stride_tricks.sliding_window_view(packed, STRETCH))
            if (self._sorted[np.searchsorted(self._sorted[:-1], marks)] == marks).any():
                return "content"
        return ""


def information(data):
    return len(lzma.compress(data, preset=2))


def _marks(stretches):
    halves = np.ascontiguousarray(stretches).view(np.uint64)
    return halves[:, 0] * np.uint64(0x9E3779B97F4A7C15) ^ halves[:, 1]


def _layers(data, depth=2):
    yield data
    if not depth:
        return
    inner = []
    for text in re.findall(rb"[A-Za-z0-9+/_-]{100,}", data):
        with suppress(binascii.Error):
            inner.append(base64.urlsafe_b64decode(text[: len(text) // 4 * 4]))
            inner.append(binascii.unhexlify(text[: len(text) // 2 * 2]))
    for start in re.finditer(rb"\x1f\x8b\x08|\x78[\x01\x5e\x9c\xda]", data):
        with suppress(zlib.error):
            inner.append(zlib.decompressobj(47).decompress(data[start.start() :], 1 << 24))
    for layer in filter(None, inner):
        yield from _layers(layer, depth - 1)
