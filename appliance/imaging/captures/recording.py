"""The files that a DCA1000 was recorded into, as rows of words: without packet headers, and without chirp headers."""

import math
import re
import struct
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from appliance.errors import InputError
from appliance.imaging.captures.rig import AXES, CaptureRig, layout_of

# The 16-bit words of a DCA1000, from files or from the wire, as rows of echoes.

PAYLOAD_BYTES = 1456
LOST_SAMPLES = 8
"""A receiver's noise never gives this many zeros in a row, so they fill a gap."""


def decode_row(data: bytes | np.ndarray, rig: CaptureRig) -> np.ndarray:
    """complex64 `[positions, repeats, transmitters, receivers, samples]`, in the order recorded."""
    *chirps, receivers, samples = rig.shape[1:]
    layout = rig.layout
    groups = np.frombuffer(data, "<i2").reshape(-1, 2, layout.group)
    decoded = np.empty((*chirps, receivers, samples), np.complex64)
    # Each copy below runs along the samples, because NumPy is slow along an axis as short as a group.
    for part, target in enumerate((decoded.imag, decoded.real) if layout.q_first else (decoded.real, decoded.imag)):
        if layout.interleaved:
            words = groups[:, part].reshape(*chirps, samples, -1)
            for receiver, lane in enumerate(layout.lanes or range(receivers)):
                target[..., receiver, :] = words[..., lane]
        else:
            for lane in range(layout.group):
                target.reshape(-1)[lane :: layout.group] = groups[:, part, lane]
    return decoded


def merge_row(chirps: np.ndarray, rig: CaptureRig, row: int) -> tuple[np.ndarray, int]:
    """A row of the scan, `[channels, samples]`, and the number of chirps with a gap, which are left out of the mean."""
    whole = ~_has_gap(chirps)[..., None]
    if whole.all():
        mean = chirps.mean(1) if rig.repeats > 1 else chirps[:, 0]
    else:
        mean = (chirps * whole).sum(1) / np.maximum(whole.sum(1), 1).astype(np.float32)
    return mean[:: -1 if rig.backwards(row) else 1].reshape(-1, chirps.shape[-1]), int((~whole).sum())


def _has_gap(chirps: np.ndarray) -> np.ndarray:
    run = min(LOST_SAMPLES, chirps.shape[-1])
    gaps = (chirps[..., ::run] == 0).any(-1)  # Every gap holds one of these samples, so few chirps need a closer look.
    gaps[gaps] = np.lib.stride_tricks.sliding_window_view(chirps[gaps] == 0, run, axis=-1).all(-1).any(-1)
    return gaps


# The header that TI's SDK puts before each chirp when `lvdsStreamCfg` enables it: the HSI header.
#
# It begins with an id of 8 bytes. At byte 8 are two words of 12 bits each, low then high, that count the record's bytes
# after the first 16. At byte 18 is the header's own length in words. Chirps have one id, and the demo's own data
# another.
#
# A header crosses the lanes as samples do, so each four of its words arrive as 0, 2, 1, 3. A recorder that reorders the
# lanes puts them back, and the id shows which has happened.

MAX_HEADER_BYTES = 512
_CHIRP_ID = [0x0ADC, 0x0CDA] * 2
_OTHER_IDS = ([0x0CC9, 0x09CC] * 2, [0x0CC8, 0x08CC] * 2, [0x084F, 0x0F48] * 2)
_READ_BYTES = 32
_ORDERS = {
    "reordered": np.arange(16),
    "two-lane": np.arange(16).reshape(-1, 2, 2).swapaxes(1, 2).ravel(),
    "four-lane": np.arange(16).reshape(-1, 2, 4).swapaxes(1, 2).ravel(),
}
"""Where each of a header's first words is found."""


def header_order(data: np.ndarray) -> str | None:
    """How the header that `data` begins with crossed the lanes, or None if it begins with none."""
    if len(data) < _READ_BYTES:
        return None
    words = data[:_READ_BYTES].view("<u2")
    return next((name for name, at in _ORDERS.items() if words[at[:4]].tolist() in (_CHIRP_ID, *_OTHER_IDS)), None)


def holds_other_data(path: Path) -> bool:
    """Whether this is the file into which the card, when it separates its streams, puts the demo's own data."""
    with path.open("rb") as file:
        start = file.read(8)
    return any(start == np.array(words, "<u2").tobytes() for words in _OTHER_IDS)


def strip_headers(path: Path, data: np.ndarray, rig: CaptureRig) -> np.ndarray:
    """The samples of every chirp in `data`, which begins with a header."""
    order = _ORDERS[header_order(data) or "reordered"]
    size = rig.chirp_bytes
    samples = np.empty(len(data), np.uint8)
    usual = b""
    header_bytes = 0
    record_bytes = 0
    at = filled = 0
    while at + _READ_BYTES <= len(data):
        start = data[at : at + _READ_BYTES].tobytes()
        if start != usual and not _is_zeroed(start, usual):
            words = np.frombuffer(start, "<u2")[order].tolist()
            length = 16 + (words[4] & 0xFFF) + ((words[5] & 0xFFF) << 12)
            if words[:4] in _OTHER_IDS:
                at += length
                continue
            if words[:4] != _CHIRP_ID:
                raise InputError(
                    f"{path}: the chirp at byte {at:,} has no header, so data was lost before it. "
                    "Record again with sequence numbers or zero filling."
                )
            usual = start
            header_bytes = 2 * words[9]
            record_bytes = length
            if record_bytes - header_bytes != size:
                raise InputError(
                    f"{path}: its headers give {record_bytes - header_bytes:,} bytes a chirp, but {rig.path} calls for "
                    f"{size:,}. Correct 'samples' or 'rx_mm', and record with 'lvdsStreamCfg -1 1 1 0'."
                )
        chirp = data[at + header_bytes : at + record_bytes]
        samples[filled : filled + len(chirp)] = chirp
        filled += len(chirp)
        at += record_bytes
    return samples[:filled]


def _is_zeroed(start: bytes, usual: bytes) -> bool:
    """Whether this is the usual header, wholly or partly within the zeros that stand for a lost packet."""
    return bool(usual) and (usual.startswith(start.rstrip(b"\0")) or usual.endswith(start.lstrip(b"\0")))


# Which files make up a capture, and in what order.

LOGS = (".csv", ".json", ".log", ".txt", ".xml", ".cfg", ".yaml", ".npz", ".png")
"""What recording tools and earlier imports leave beside a capture, and a shell's `*` takes in."""


def capture_files(paths: Sequence[Path]) -> list[Path]:
    """A folder stands for the files in it. Part 10 follows part 9, which a shell's `*` gets wrong."""
    found = [
        file
        for path in paths
        for file in ([each for each in path.glob("[!.]*") if each.is_file()] if path.is_dir() else [path])
    ]
    files = [file for file in found if file.suffix.lower() not in LOGS]
    if not files:
        raise InputError(f"{paths[0]}: is no raw capture, and holds none. Give the .bin, .mat or .npy files.")
    if len(files) > 1:
        files = [file for file in files if not holds_other_data(file)] or files
    seen = set()
    for file in files:
        if file.resolve() in seen:
            raise InputError(f"{file}: is given twice. Name each part once.")
        seen.add(file.resolve())
    return sorted(files, key=_pieces)


def missing_part(files: Sequence[Path]) -> str | None:
    """Where names that count up by one skip a number."""
    names = [_pieces(file) for file in files]
    for index in range(1, len(files)):
        before = names[index - 1]
        after = names[index]
        steps = [(a, b) for a, b in zip(before, after, strict=False) if a != b]
        if len(steps) == 1 and isinstance(a := steps[0][0], int) and steps[0][1] == a + 2:
            return f"There is no file between {files[index - 1].name} and {files[index].name}."
    return None


def _pieces(path: Path) -> list[str | int]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", str(path)))]


# Mistakes in a rig file that leave the capture's size right, and that the echoes themselves give away.
#
# Each check reads the capture a second way, and objects only if that way makes good sense where the rig file's makes
# little. So noise, an empty scene and a symmetrical one all pass.

FEWEST = 16
"""Samples, rows or positions. With fewer, chance can look like sense."""
GOOD_SENSE, LITTLE_SENSE = 0.7, 0.6
"""The least score of the second way, and the most that the rig file's way may have of that score."""
MOST_CHIRPS = 64


def check_lanes(row: np.ndarray, rig: CaptureRig) -> None:
    """In the right order, a chirp's words are a few tones. Any other order splits each tone and mirrors it."""
    if rig.chirp.samples < FEWEST or rig.chirp.samples % 2 or rig.layout.lanes:
        return
    layouts = {name: layout_of(name, len(rig.file.rx_mm)) for name in ("four-lane", "two-lane-iiqq", "reordered")}
    tones = {name: _tones(row, replace(rig, layout=layout)) for name, layout in layouts.items()}
    other = max(tones, key=lambda name: math.prod(tones[name]))
    if not _far_clearer(tones[other], _tones(row, rig)):
        return
    cure = f"Write 'format: {other}'"
    buffer = rig.profile and rig.profile.buffer
    if buffer and buffer.interleaved != layouts[other].interleaved:
        cure += f", and remove the adcbufCfg that did not apply from {rig.file.cfg}:{buffer.line}"
    raise InputError(
        f"{rig.path}: the capture's words make no chirps as {rig.file.format}, and clear ones as {other}. {cure}."
    )


def reads_better(row: np.ndarray, rig: CaptureRig, other: CaptureRig) -> bool:
    """Whether the words make clear chirps in the layout of `rig`, and none in that of `other`."""
    return rig.chirp.samples >= FEWEST and _far_clearer(_tones(row, rig), _tones(row, other))


def _far_clearer(tones: tuple[float, float], others: tuple[float, float]) -> bool:
    return _belied(others[0], tones[0]) and others[1] < LITTLE_SENSE * tones[1]


def check_rows(field: np.ndarray, rig: CaptureRig) -> None:
    """Neighbouring rows see almost the same. `field` is `[rows, positions, pairs]`, laid out as the rig file says."""
    rows, positions, pairs = field.shape
    if min(rows, positions * pairs) < FEWEST:
        return
    field = field - field.mean((0, 1))
    ours = _likeness(field)
    said = str(rig.file.serpentine).lower()
    if _belied(ours, _likeness(_snaked(field))):
        raise InputError(
            f"{rig.path}: with 'serpentine: {said}', every second row is the mirror image of its neighbours. "
            f"Write 'serpentine: {str(not rig.file.serpentine).lower()}'."
        )
    if positions >= FEWEST:
        recorded = (_snaked(field) if rig.file.serpentine else field).reshape(positions, rows, pairs)
        if _belied(ours, _likeness(_snaked(recorded) if rig.file.serpentine else recorded)):
            raise InputError(
                f"{rig.path}: the capture repeats itself every {rows} positions, not every {positions}. "
                f"Write 'rows: {positions}' and 'positions: {rows}'."
            )


def _belied(ours: float, other: float) -> bool:
    return other > GOOD_SENSE and ours < LITTLE_SENSE * other


def _tones(row: np.ndarray, rig: CaptureRig) -> tuple[float, float]:
    """How one-sided the mean spectrum is, and how much of it is in few tones. Both run from 0 to 1."""
    chirps = decode_row(row, rig).reshape(-1, *rig.shape[-2:])
    chirps = chirps[:: len(chirps) // MOST_CHIRPS + 1].astype(complex)
    chirps = (chirps - chirps.mean(-1, keepdims=True)) * np.hanning(chirps.shape[-1])
    power = (np.abs(np.fft.fft(chirps)) ** 2).mean((0, 1))[1:] + 1e-30
    power /= power.sum()
    return float(np.abs(power - power[::-1]).sum() / 2), float((power**2).sum())


def _snaked(field: np.ndarray) -> np.ndarray:
    turned = field.copy()
    turned[1::2] = field[1::2, ::-1]
    return turned


def _likeness(field: np.ndarray) -> float:
    """Of each row to the next, from 0 to 1, at the shift that suits best: a trigger offset shifts every second row."""
    spectra = np.fft.fft(field.astype(complex), 2 * field.shape[1], axis=1)
    matches = np.abs(np.fft.ifft((spectra[1:] * spectra[:-1].conj()).sum(2)))
    norms = np.linalg.norm(field.astype(complex), axis=(1, 2))
    best = sum(matches[first::2].sum(0).max() for first in (0, 1))
    return float(best / max((norms[1:] * norms[:-1]).sum(), 1e-300))


# The files that a DCA1000 was recorded into, as rows of words: without packet headers, and without chirp headers.

_RECORD = struct.Struct("<II6s")
"""Before each packet in a file recorded with sequence numbers: its number, its length and the bytes before it."""
_LANE_PROBE_BYTES = 1 << 20


class RawCapture:
    """A file for each row, or one recording in any number of consecutive files.

    `rig` is the given one, completed by what the files show: lanes of zeros, and lanes that the recorder put in order.
    """

    def __init__(self, paths: Sequence[Path], rig: CaptureRig) -> None:
        self.rig = rig
        self._recordings = [[path] for path in paths] if len(paths) == rig.file.rows else [list(paths)]
        self._rows_each = rig.file.rows // len(self._recordings)
        self._reordered = False
        middle = rig.file.rows // 2
        self._opened = middle // self._rows_each
        self._parts = self._open(self._recordings[self._opened])
        if rig.file.format == "four-lane" and rig.layout.interleaved and not rig.layout.lanes:
            self._find_lanes()
        words = self.row(middle)
        if self._reordered:
            reordered = replace(rig, layout=rig.layout._replace(group=1))
            self.rig = self.rig if reads_better(words, self.rig, reordered) else reordered
        check_lanes(words, self.rig)

    def row(self, row: int) -> np.ndarray:
        """That row's bytes. Not for several threads at once."""
        recording, place = divmod(row, self._rows_each)
        files = self._recordings[recording]
        size = self.rig.row_bytes
        if recording != self._opened:
            self._parts = self._open(files)
            self._opened = recording
        if (held := sum(map(len, self._parts))) != self._rows_each * size:
            raise InputError(_misfit(files, held, self._rows_each, self.rig))
        return _cut(self._parts, place * size, size)

    def _open(self, files: list[Path]) -> list[np.ndarray]:
        rig = self.rig
        rows = self._rows_each
        chirps = rows * rig.row_bytes // rig.chirp_bytes
        most = 16 * rows * rig.row_bytes + 2 * chirps * MAX_HEADER_BYTES
        if (held := sum(path.stat().st_size for path in files)) > most:
            raise InputError(_misfit(files, held, rows, rig))
        parts = [_map(path) for path in files]
        if _has_packet_headers(parts[0]):
            if held < rows * rig.row_bytes // 4:
                raise InputError(_misfit(files, held, rows, rig))
            parts = [_reassemble(files, parts, min(most, 4 * held), rows, rig)]
        if order := header_order(parts[0]):
            self._reordered = order == "reordered"
            parts = [strip_headers(files[0], parts[0] if len(parts) == 1 else np.concatenate(parts), rig)]
        return parts

    def _find_lanes(self) -> None:
        """The card fills the lanes of receivers that are off with zeros. The rig file may list those or not."""
        rig = self.rig
        held = sum(map(len, self._parts))
        receivers = len(rig.file.rx_mm)
        if held * receivers != 4 * self._rows_each * rig.row_bytes:
            return
        start = held // 32 * 16
        probe = np.concatenate([_cut(self._parts, at, _LANE_PROBE_BYTES) for at in (0, start)])
        lanes = np.flatnonzero(probe.view("<i2").reshape(-1, 4).any(0)).tolist()
        if not 0 < len(lanes) < 4 or receivers not in (len(lanes), 4):
            return
        rx_mm = [rig.file.rx_mm[lane] for lane in lanes] if receivers == 4 else rig.file.rx_mm
        file = rig.file.model_copy(update={"rx_mm": rx_mm})
        self.rig = replace(rig, file=file, layout=rig.layout._replace(group=4, lanes=tuple(lanes)))


def _cut(parts: list[np.ndarray], start: int, size: int) -> np.ndarray:
    """Of the parts laid end to end. It is a copy only where it spans two."""
    pieces = []
    for part in parts:
        if start < len(part) and start + size > 0:
            pieces.append(part[max(start, 0) : start + size])
        start -= len(part)
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


def _map(path: Path) -> np.ndarray:
    if not path.stat().st_size:
        raise InputError(f"{path}: is empty. Record it again, and check that the card receives data.")
    return np.asarray(np.memmap(path, np.uint8, "r"))


def _has_packet_headers(data: np.ndarray) -> bool:
    if len(data) < _RECORD.size:
        return False
    number, length, before = _RECORD.unpack_from(data.data)
    return number > 0 and 0 < length <= PAYLOAD_BYTES + 6 and int.from_bytes(before, "little") == (number - 1) * length


def _reassemble(files: list[Path], parts: list[np.ndarray], room: int, rows: int, rig: CaptureRig) -> np.ndarray:
    """Each packet at its own place, and zeros for those that were lost. Room that is not written takes no memory."""
    whole = np.zeros(room, np.uint8)
    end = 0
    for path, part in zip(files, parts, strict=True):
        at = 0
        while at + _RECORD.size <= len(part):
            _, length, before = _RECORD.unpack_from(part.data, at)
            if not 0 < length <= PAYLOAD_BYTES + 6:
                raise InputError(f"{path}: the packet at byte {at:,} is damaged. Copy or record the file again.")
            start = int.from_bytes(before, "little")
            payload = part[at + _RECORD.size : at + _RECORD.size + length]
            whole[start : start + len(payload)] = payload[: max(room - start, 0)]
            at = at + _RECORD.size + length
            end = max(end, start + len(payload))
    if end > room:
        raise InputError(_misfit(files, end, rows, rig))
    # Packets lost from the very end leave no mark. A few are put down to that; more, to a wrong rig file.
    for size in (rows * rig.row_bytes, 4 * rows * rig.row_bytes // len(rig.file.rx_mm)):
        if size - min(4 * PAYLOAD_BYTES, size // 4) <= end <= size and not header_order(whole):
            return whole[:size]
    return whole[:end]


def _misfit(files: list[Path], held: int, rows: int, rig: CaptureRig) -> str:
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
