"""The 16-bit words of a DCA1000, from files or from the wire, as rows of echoes."""

import struct
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from appliance.errors import InputError
from appliance.sources.captures.parts import missing_part
from appliance.sources.captures.rig import AXES, Rig

PAYLOAD_BYTES = 1456
_RECORD = struct.Struct("<II6s")
"""Before each packet in a file recorded with sequence numbers: its number, its length and the bytes before it."""
LOST_SAMPLES = 8
"""A receiver's noise never gives this many zeros in a row, so they fill a gap."""


def decode_row(data: bytes, rig: Rig) -> np.ndarray:
    """complex64 `[positions, repeats, transmitters, receivers, samples]`, in the order recorded."""
    *chirps, receivers, samples = rig.shape[1:]
    words = np.frombuffer(data, "<i2")
    if rig.file.format == "four-lane":
        parts = words.reshape(-1, samples, 2, receivers).transpose(0, 3, 1, 2)
    else:
        parts = words.reshape(-1, 2, 2).swapaxes(1, 2)[..., :: 1 if rig.file.format == "two-lane-iiqq" else -1]
    return np.ascontiguousarray(parts, np.float32).view(np.complex64).reshape(*chirps, receivers, samples)


def merge_row(chirps: np.ndarray, rig: Rig, row: int) -> tuple[np.ndarray, int]:
    """A row of the scan, `[channels, samples]`, and the number of chirps with a gap, which are left out of the mean."""
    run = min(LOST_SAMPLES, chirps.shape[-1])
    whole = ~np.lib.stride_tricks.sliding_window_view(chirps == 0, run, axis=-1).all(-1).any(-1, keepdims=True)
    mean = (chirps * whole).sum(1) / np.maximum(whole.sum(1), 1).astype(np.float32)
    return mean[:: -1 if rig.backwards(row) else 1].reshape(-1, chirps.shape[-1]), int((~whole).sum())


def read_rows(paths: Sequence[Path], rig: Rig) -> Iterator[bytes]:
    """Each row's words, from a file for each row, or from one recording in any number of consecutive files."""
    rows, size = rig.file.rows, rig.row_bytes
    recordings = [[path] for path in paths] if len(paths) == rows else [list(paths)]
    for files in recordings:
        count = rows // len(recordings)
        if (held := sum(path.stat().st_size for path in files)) > 16 * count * size:  # even with a header a word
            raise InputError(_misfit(files, held, count, rig))
        parts = [_map(path) for path in files]
        if _has_headers(parts[0]):
            parts = [_reassemble(files, parts, count * size, rig)]
        if (held := sum(map(len, parts))) != count * size:
            raise InputError(_misfit(files, held, count, rig))
        pending = b""
        for part in parts:
            for start in range(0, len(part), size):
                pending += part[start : start + size].tobytes()
                if len(pending) >= size:
                    yield pending[:size]
                    pending = pending[size:]


def _map(path: Path) -> np.ndarray:
    if not path.stat().st_size:
        raise InputError(f"{path}: is empty. Record it again, and check that the card receives data.")
    return np.memmap(path, np.uint8, "r")


def _has_headers(data: np.ndarray) -> bool:
    if len(data) < _RECORD.size:
        return False
    number, length, before = _RECORD.unpack_from(data.data)
    return number > 0 and 0 < length <= PAYLOAD_BYTES + 6 and int.from_bytes(before, "little") == (number - 1) * length


def _reassemble(files: list[Path], parts: list[np.ndarray], size: int, rig: Rig) -> np.ndarray:
    """Each packet at its own place, and zeros for those that were lost."""
    if (held := sum(map(len, parts))) < size // 4:  # before a wrong rig file can ask for terabytes
        raise InputError(_misfit(files, held, size // rig.row_bytes, rig))
    whole, end = np.zeros(size, np.uint8), 0
    for path, part in zip(files, parts, strict=True):
        at = 0
        while at + _RECORD.size <= len(part):
            _, length, before = _RECORD.unpack_from(part.data, at)
            if not 0 < length <= PAYLOAD_BYTES + 6:
                raise InputError(f"{path}: the packet at byte {at:,} is damaged. Copy or record the file again.")
            start, payload = int.from_bytes(before, "little"), part[at + _RECORD.size : at + _RECORD.size + length]
            whole[start : start + len(payload)] = payload[: max(size - start, 0)]
            at, end = at + _RECORD.size + length, max(end, start + len(payload))
    # Packets lost from the very end leave no mark. A few are put down to that; more, to a wrong rig file.
    if not size - min(4 * PAYLOAD_BYTES, size // 4) <= end <= size:
        raise InputError(_misfit(files, end, size // rig.row_bytes, rig))
    return whole


def _misfit(files: list[Path], held: int, rows: int, rig: Rig) -> str:
    sizes = dict(
        zip(("rows", "positions", "repeats", "tx_mm", "rx_mm", "samples"), (rows, *rig.shape[1:]), strict=True)
    )
    wanted = rows * rig.row_bytes
    fits = [
        f"{size * held // wanted} under '{key}'" if key.endswith("_mm") else f"{key}: {size * held // wanted}"
        for key, size in sizes.items()
        if size * held % wanted == 0 and (key != "rows" or rows == rig.file.rows)
    ]
    if held < wanted and (gap := missing_part(files)):
        cure = f"{gap} Give every part, or record again."
    elif fits:
        cure = f"Any one of these would fit: {'; '.join(fits)}."
        if held < wanted and len(files) == 1:
            cure += " If it is one part of several, give them all."
    elif held < wanted and (wanted - held) % PAYLOAD_BYTES == 0:
        cure = (
            f"{(wanted - held) // PAYLOAD_BYTES} packets were lost, and the file does not say where. "
            "Record again with sequence numbers or zero filling."
        )
    else:
        cure = (
            f"It holds {held / rig.row_bytes:.2f} rows, or {held * rig.file.positions / rig.row_bytes:.2f} positions, "
            "and no change of one size fits. Give every part of the recording, uncut, or correct the rig file."
        )
    name = f"{files[0]}" + (f" and {len(files) - 1} more" if len(files) > 1 else "")
    product = " x ".join(f"{size} {axis}" for axis, size in zip(AXES, sizes.values(), strict=True))
    return f"{name}: {held:,} bytes, but {rig.path} calls for {wanted:,} ({product} x 4 bytes). {cure}"
