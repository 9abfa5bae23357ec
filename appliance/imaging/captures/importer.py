"""From capture files to a scan. What the rig file leaves to `auto` is found by focusing.

- The wrong sign of I and Q puts the focus behind the antennas, so only the right one sharpens in front of them.
- The depth of that focus does not depend on cables and filters, and the echo's delay does. The range offset is the
  delay that brings the two together.
- Antennas a fraction of a wavelength apart see almost the same field, so what differs between them on average is
  their own gain and phase.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, NoReturn

import numpy as np

from appliance.errors import InputError
from appliance.imaging import Scan
from appliance.imaging.captures.recording import RawCapture, capture_files, check_rows, decode_row, merge_row
from appliance.imaging.captures.rig import CUBES, USUAL_OFFSETS_M, CaptureRig
from appliance.imaging.correction import subtract_empty
from appliance.imaging.ranging import Profiles, noise_floor, range_period, wrapped
from appliance.imaging.scan import C, correct_echo
from appliance.imaging.static import spread, subtract, varying
from appliance.imaging.survey import SURE_MARGIN, Survey, Target
from appliance.progress import progress
from appliance.workers import in_order

# Keeps only the ranges of a large capture in which there is something to see.
#
# A chirp of 512 samples reaches 20 m, and its object fills a few range cells. The gate takes each chirp's DFT, keeps
# the cells from just before the antennas to just past the object, and transforms those back. That is the same band in
# fewer, wider steps. Ranges keep their meaning, because the gate starts at zero, and the matched sum keeps its phase.

LARGE_SAMPLES = 1 << 24
"""A smaller capture is quick enough as it is."""
FAINTEST, FURTHEST = 0.01, 2.5
"""Of the object's power and of its range. What is fainter or further is the room."""
REACH = 1.3
"""Times the furthest echo's range, for oblique looks and what lies just behind."""
SPARE_CELLS = 5
FEWEST_CELLS = 24


class Gate(NamedTuple):
    first: int
    """The first cell that is kept. It is negative, for the cells just before zero or for an echo of the other sign."""
    cells: int
    samples: int

    def freq_hz(self, recorded: np.ndarray) -> np.ndarray:
        return np.interp(self._places, [0, self.samples - 1], recorded[[0, -1]])

    def reach(self, recorded: np.ndarray) -> float:
        """The longest delay that is kept, as a range."""
        return max(-self.first, self.first + self.cells - 1) * range_period(recorded) / self.samples

    def apply(self, echo: np.ndarray) -> np.ndarray:
        """`[n, samples]` as `[n, cells]`."""
        cells = self.first + np.arange(self.cells)
        back = np.exp(-2j * np.pi * np.outer(cells, self._places) / self.samples).astype(np.complex64)
        return np.fft.ifft(echo).take(cells, 1, mode="wrap") @ back

    @property
    def _places(self) -> np.ndarray:
        """The middle of each stretch of recorded samples that a new one stands for."""
        return (np.arange(self.cells) + 0.5) * self.samples / self.cells - 0.5


def wants_gate(rig: CaptureRig) -> bool:
    wanted = rig.file.max_range_m
    is_large = math.prod(rig.shape) // rig.repeats > LARGE_SAMPLES
    return rig.chirp.samples >= 2 * FEWEST_CELLS and wanted != "all" and (is_large or wanted != "auto")


def choose_gate(sample: np.ndarray, pairs: np.ndarray, rig: CaptureRig) -> Gate | None:
    """From some of the capture's rows and channels. None where nothing varies, or too little would be saved."""
    freq_hz = rig.chirp.freq_hz
    samples, period = len(freq_hz), range_period(freq_hz)
    sample = sample / np.float32(np.abs(sample).max() or 1)
    profiles = Profiles.of(sample, varying(sample, pairs), freq_hz)
    ranges, power, _ = profiles
    file = rig.file
    size = max(abs(file.row_pitch_mm) * file.rows, abs(file.position_pitch_mm) * file.positions, 1) / 1000
    candidates = profiles.likely_ranges(size, C / freq_hz.mean())
    likely = wrapped(np.array(candidates), period)
    main = float(wrapped(profiles.freest(candidates), period))
    own = np.interp(main % period, ranges, power)
    if own < 1.3 * noise_floor(power):
        return None
    # The sign is not known yet, so the object may lie to either side of zero. The other side holds its faint mirror.
    side = np.sign(main) or 1
    away = side * wrapped(ranges, period)
    lit = away[(power > max(FAINTEST * own, 2 * noise_floor(power))) & (away <= FURTHEST * abs(main))]
    cell = period / samples
    beyond = REACH * np.r_[lit, side * likely].max() / cell
    before = REACH * max(-(side * likely).min(), 0) / cell
    if (reach := file.max_range_m) not in ("auto", "all"):
        offset = file.range_offset_m
        beyond = (float(reach) + (USUAL_OFFSETS_M[1] if offset == "auto" else offset)) / cell
    before = math.ceil(before) + SPARE_CELLS
    count = max(before + math.ceil(beyond) + SPARE_CELLS, FEWEST_CELLS)
    if count > samples / 2:
        return None
    return Gate(-before if side * (freq_hz[-1] - freq_hz[0]) > 0 else before + 1 - count, count, samples)


# From capture files to a scan.

MAX_LOST_SHARE = 0.5
GATE_ROWS, GATE_CHANNELS = 12, 96
"""The sample from which the gate is chosen."""


@dataclass(frozen=True)
class Imported:
    scan: Scan
    conjugate: bool
    range_offset_m: float
    depth_m: float | None
    """Where the object is sharpest, if anything was found by focusing."""
    lost_chirps: int
    gains: np.ndarray
    """Of each pair of antennas, which the echoes were divided by."""
    max_range_m: float | None
    """Up to where echoes were kept, if any were cut off."""
    lanes: tuple[int, ...] | None
    """Those that held data, if not all did."""


class _Capture:
    """The rows of a capture in any format."""

    def __init__(self, paths: Sequence[Path], rig: CaptureRig) -> None:
        self.row: Callable[[int], np.ndarray]
        self.files = files = capture_files(paths)
        kind = files[0].suffix.lower()[1:]
        if rig.file.format not in CUBES and kind in CUBES:
            raise InputError(
                f"{files[0]}: holds an array. Write 'format: {kind}' in {rig.path}, and the cube's 'axes'."
            )
        if rig.file.format not in CUBES:
            raw = RawCapture(files, rig)
            self.rig = raw.rig
            self.row = raw.row
            return
        if len(files) > 1:
            raise InputError(f"{files[1]}: a MATLAB or NumPy capture is one file. Import one at a time.")
        from appliance.imaging.captures.cube import read_cube  # SciPy and h5py are slow to import.

        self.rig = rig
        self.row = read_cube(files[0], rig).__getitem__

    def _merged(self, row: int, data: np.ndarray) -> tuple[np.ndarray, int]:
        return merge_row(data if self.rig.file.format in CUBES else decode_row(data, self.rig), self.rig, row)

    def sample(self, rows: list[int], channels: np.ndarray) -> np.ndarray:
        return np.stack([self._merged(row, self.row(row))[0][channels] for row in rows])

    def read(self, gate: Gate | None, threads: int) -> tuple[Scan, int]:
        """The echoes as recorded, and how many chirps had gaps."""
        rig = self.rig
        aperture = rig.aperture(gate.freq_hz(rig.chirp.freq_hz) if gate else None)
        echo = np.empty(aperture.shape, np.complex64)

        def store(given: tuple[int, np.ndarray]) -> int:
            merged, gaps = self._merged(*given)
            echo[given[0]] = gate.apply(merged) if gate else merged
            return gaps

        rows = ((row, self.row(row)) for row in range(rig.file.rows))
        lost = sum(progress(in_order(store, rows, threads), "reading", unit="row", total=rig.file.rows))
        if lost > MAX_LOST_SHARE * rig.repeats * echo[..., 0].size:
            raise InputError(
                f"{self.files[0]}: most of its chirps are zeros. Check the card's link and lanes, and record again."
            )
        return Scan(echo, aperture), lost


def import_capture(paths: Sequence[Path], rig: CaptureRig, threads: int = 2, empty: Sequence[Path] = ()) -> Imported:
    """`empty` is a capture of the same rig with no object, which is subtracted."""
    capture = _Capture(paths, rig)
    rig = capture.rig
    empty_capture = _Capture(empty, rig) if empty else None
    gate = _gate(capture, empty_capture) if wants_gate(rig) else None
    scan, lost = capture.read(gate, threads)
    if empty_capture:
        scan = subtract_empty(scan, empty_capture.read(gate, threads)[0])
    file = rig.file
    aperture = scan.aperture

    offsets = USUAL_OFFSETS_M if file.range_offset_m == "auto" else (file.range_offset_m, file.range_offset_m)
    survey = Survey(scan, offsets)
    field = survey.field().reshape(file.rows, file.positions, rig.pairs) / survey.scale
    field = varying(field.reshape(file.rows, -1, 1), np.tile(np.arange(rig.pairs), file.positions)).reshape(field.shape)
    check_rows(field, rig)
    gains = np.ones(rig.pairs, complex)
    if file.balance and rig.pairs > 1:
        gains = _gains(field, aperture.centres[0, : rig.pairs])
        scan.echo /= np.tile(gains, file.positions).astype(np.complex64)[:, None]
        survey = Survey(scan, offsets)

    target = survey.target
    conjugate = _sign(target, rig, capture.files[0])
    offset = file.range_offset_m
    if offset == "auto":
        offset = _offset(target, scan) if target and target.conjugate == conjugate else _no_focus(rig, capture.files[0])
    depth = target.depth if target and "auto" in (file.conjugate, file.range_offset_m) else None
    detours = _detours(scan, rig.pairs, target.depth) if target and (gains != 1).any() else np.ones(rig.pairs)
    gains = gains / (detours.conj() if conjugate else detours)
    turns = np.tile(detours, file.positions).astype(np.complex64)[:, None]
    for row in scan.echo:
        row[:] = correct_echo(row, aperture.freq_hz, conjugate, offset) * turns
    reach = gate.reach(rig.chirp.freq_hz) - offset if gate else None
    return Imported(scan, conjugate, offset, depth, lost, gains, reach, rig.layout.lanes)


def _gate(capture: _Capture, empty: _Capture | None) -> Gate | None:
    file = capture.rig.file
    pairs = capture.rig.pairs
    rows = np.linspace(0, file.rows - 1, min(file.rows, GATE_ROWS)).round().astype(int).tolist()
    channels = spread(file.positions * pairs, GATE_CHANNELS * GATE_ROWS // len(rows))
    sample = capture.sample(rows, channels)
    if empty:
        sample = subtract(sample, empty.sample(rows, channels))
    return choose_gate(sample, channels % pairs, capture.rig)


def _sign(target: Target | None, rig: CaptureRig, path: Path) -> bool:
    """The `conjugate` that focuses. Refuses a rig file that gives the other, or that rests on a doubtful order."""
    said = rig.file.conjugate
    if said == "auto":
        return target.conjugate if target else _no_focus(rig, path)
    if target and target.conjugate != said and target.margin > SURE_MARGIN:
        raise InputError(
            f"{rig.path}: with 'conjugate: {str(said).lower()}' the scene focuses behind the board, as it does when "
            f"I and Q are swapped. Write 'conjugate: {str(target.conjugate).lower()}'."
        )
    if rig.disputed_line and not (target and target.conjugate == said):
        raise InputError(
            f"{rig.file.cfg}:{rig.disputed_line}: adcbufCfg gives the other order of I and Q than "
            f"'format: {rig.file.format}' in {rig.path}. Write 'format: two-lane', or remove that line."
        )
    return said


def _no_focus(rig: CaptureRig, path: Path) -> NoReturn:
    raise InputError(
        f"{path}: nothing comes to a clear focus. Check the format, chirp and pitches in {rig.path}. For "
        "a scene without edges, give 'conjugate' (true for most TI boards) and 'range_offset_m' there."
    )


def _offset(target: Target, scan: Scan) -> float:
    """Of the offsets that are a whole period apart, the likeliest: cables only lengthen a range."""
    if scan.echo.shape[2] < 2:
        return 0.0
    period = range_period(scan.aperture.freq_hz)
    return (target.offset + period / 4) % period - period / 4


def _detours(scan: Scan, pairs: int, depth: float) -> np.ndarray:
    """The phase of each pair's longer path, against the first's. Balancing takes it out, but it is no gain."""
    aperture = scan.aperture
    paths = np.hypot(2 * depth, np.linalg.norm(aperture.tx_m[0, :pairs] - aperture.rx_m[0, :pairs], axis=1))
    return np.exp(-2j * np.pi * (paths - paths[0]) / aperture.wavelength)


def _gains(field: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Each pair's gain, handed on from its nearest neighbour among those already known."""
    pairs = len(centres)
    field = field.reshape(-1, pairs).astype(complex)
    likeness = field.T @ field.conj()
    levels = np.sqrt(likeness.diagonal().real)
    alive = levels > 0.05 * levels.max()
    apart = np.linalg.norm(centres[:, None] - centres, axis=-1)
    phases = {int(alive.argmax()): 0.0}
    while waiting := [pair for pair in np.flatnonzero(alive).tolist() if pair not in phases]:
        pair, known = min(((pair, known) for pair in waiting for known in phases), key=lambda link: apart[link])
        phases[pair] = phases[known] + np.angle(likeness[pair, known])
    gains = np.ones(pairs, complex)
    for pair in phases:
        gains[pair] = levels[pair] / np.median(levels[alive]) * np.exp(1j * phases[pair])
    return gains
