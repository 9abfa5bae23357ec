"""From capture files to a scan. What the rig file leaves to `auto` is found by focusing.

- The wrong sign of I and Q puts the focus behind the antennas, so only the right one sharpens in front of them.
- The depth of that focus does not depend on cables and filters, and the echo's delay does. The range offset is the
  delay that brings the two together.
- Antennas a fraction of a wavelength apart see almost the same field, so what differs between them on average is
  their own gain and phase.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.optimize import minimize_scalar

from appliance.errors import InputError
from appliance.imaging import Grid, Scan, plan
from appliance.imaging.focus import NOISE_SHARPNESS, Focus, find_focus, hologram, patch, range_cell, range_profile
from appliance.progress import progress
from appliance.sources.captures.cube import read_cube
from appliance.sources.captures.misreading import FEWEST, check_lanes, check_rows
from appliance.sources.captures.parts import capture_files
from appliance.sources.captures.rig import Rig
from appliance.sources.captures.words import decode_row, merge_row, read_rows

CLEARLY_SHARPER, FAR_SHARPER = 1.1, 1.2
"""To choose a sign, and to overrule the rig file's."""
USUAL_OFFSETS_M = (-0.05, 0.2)
MAX_LOST_SHARE = 0.5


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


def import_capture(paths: Sequence[Path], rig: Rig, threads: int = 2) -> Imported:
    files, file = capture_files(paths), rig.file
    scan, lost = _read(files, rig)
    echo, aperture, pairs = scan.echo, scan.aperture, len(file.tx_mm) * len(file.rx_mm)
    field = hologram(scan, _echo_range(scan)).echo.reshape(file.rows, file.positions, pairs)
    check_rows(field, rig)
    gains = _gains(field, aperture.centres[0, :pairs]) if file.balance and pairs > 1 else np.ones(pairs, complex)
    echo /= np.tile(gains, file.positions).astype(np.complex64)[:, None]

    conjugate, offset, depth = file.conjugate, file.range_offset_m, None
    if conjugate == "auto" or offset == "auto":
        sign, depth = _sharper_sign(scan, rig, threads)
        if sign is None:
            raise InputError(
                f"{files[0]}: nothing comes to a clear focus. Check the format, chirp and pitches in {rig.path}. For "
                "a scene without edges, give 'conjugate' (true for most TI boards) and 'range_offset_m' there."
            )
        conjugate = sign
        if offset == "auto":
            offset = _offset(Scan(rig.correct(echo, conjugate, 0), aperture), rig, depth, threads)
    elif _seems_behind(Scan(rig.correct(echo, conjugate, offset), aperture)):
        _sharper_sign(scan, rig, threads)
    return Imported(Scan(rig.correct(echo, conjugate, offset), aperture), conjugate, offset, depth, lost, gains)


def _read(files: list[Path], rig: Rig) -> tuple[Scan, int]:
    """The echoes as recorded, and how many chirps had gaps."""
    aperture = rig.aperture()
    if rig.file.format == "mat" and len(files) > 1:
        raise InputError(f"{files[1]}: a MATLAB capture is one file. Import one at a time.")
    if rig.file.format != "mat" and files[0].suffix.lower() == ".mat":
        raise InputError(f"{files[0]}: is a MATLAB file. Write 'format: mat' in {rig.path}, and the cube's 'axes'.")
    rows: Iterable[np.ndarray] = read_cube(files[0], rig) if rig.file.format == "mat" else _decoded(files, rig)
    echo, lost = np.empty(aperture.shape, np.complex64), 0
    for row, chirps in enumerate(progress(rows, "reading", unit="row", total=rig.file.rows)):
        echo[row], gaps = merge_row(chirps, rig, row)
        lost += gaps
    if lost > MAX_LOST_SHARE * rig.repeats * echo[..., 0].size:
        raise InputError(
            f"{files[0]}: most of its chirps are zeros. Check the card's link and lanes, and record again."
        )
    return Scan(echo, aperture), lost


def _decoded(files: list[Path], rig: Rig) -> Iterator[np.ndarray]:
    for row, words in enumerate(read_rows(files, rig)):
        if row == rig.file.rows // 2:
            check_lanes(words, rig)
        yield decode_row(words, rig)


def _sharper_sign(scan: Scan, rig: Rig, threads: int) -> tuple[bool | None, float]:
    """The `conjugate` that focuses, if one does, and at what depth. Refuses a rig file that gives the other."""
    signs, said = (False, True), rig.file.conjugate
    foci = [
        _focus(Scan(scan.echo.conj() if sign else scan.echo, scan.aperture), threads)
        for sign in progress(signs, "focusing", unit="sign")
    ]
    best = max(signs, key=lambda sign: foci[sign].sharpness)
    clear = foci[best].sharpness > CLEARLY_SHARPER * max(NOISE_SHARPNESS, foci[not best].sharpness)
    if said == "auto":
        return best if clear else None, foci[best].depth
    if clear and best != said and foci[best].sharpness > FAR_SHARPER * foci[said].sharpness:
        raise InputError(
            f"{rig.path}: with 'conjugate: {str(said).lower()}' the scene focuses behind the board, as it does when "
            f"I and Q are swapped. Write 'conjugate: {str(best).lower()}'."
        )
    return said if foci[said].sharpness > CLEARLY_SHARPER * NOISE_SHARPNESS else None, foci[said].depth


def _seems_behind(scan: Scan) -> bool:
    """The wrong sign puts a near echo at the far end of the ranges. So can a far object: only a focus tells."""
    if min(scan.echo.shape) < FEWEST:
        return False
    power = range_profile(scan)[1]
    return bool(power.argmax() > len(power) / 2 and power.max() > 10 * np.median(power))


def _echo_range(scan: Scan) -> float | None:
    if scan.echo.shape[2] < 2:
        return None
    ranges, power = range_profile(scan)
    return float(ranges[power.argmax()])


def _focus(scan: Scan, threads: int) -> Focus:
    return find_focus(hologram(scan, _echo_range(scan)), threads)


def _gains(field: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Each pair's gain, handed on from its nearest neighbour among those already known."""
    pairs = len(centres)
    field = field.reshape(-1, pairs).astype(complex)
    field -= field.mean(0)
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


def _offset(scan: Scan, rig: Rig, depth: float, threads: int) -> float:
    """The range offset that puts the most energy on the plane of focus."""
    if (echo_range := _echo_range(scan)) is None:
        return 0.0
    cell, grid = range_cell(scan.aperture), Grid(*patch(hologram(scan, echo_range)), (depth, depth, 1))
    former = plan(scan.aperture, grid, threads=threads, beam_deg=35)
    # An oblique look is longer than the depth, so the plain difference is if anything too large.
    period = cell * (scan.echo.shape[2] - 1)
    rough = (echo_range - depth + period / 4) % period - period / 4

    def dimness(offset: float) -> float:
        return -float(np.linalg.norm(former.form(rig.correct(scan.echo, False, offset)).astype(complex)))

    return float(minimize_scalar(dimness, bounds=(rough - cell, rough + cell / 2), options={"xatol": cell / 100}).x)
