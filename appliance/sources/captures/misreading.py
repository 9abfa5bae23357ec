"""Mistakes in a rig file that leave the capture's size right, and that the echoes themselves give away.

Each check reads the capture a second way, and objects only if that way makes good sense where the rig file's makes
little. So noise, an empty scene and a symmetrical one all pass.
"""

from dataclasses import replace

import numpy as np

from appliance.errors import InputError
from appliance.sources.captures.rig import Rig
from appliance.sources.captures.words import decode_row

FEWEST = 16
"""Samples, rows or positions. With fewer, chance can look like sense."""
GOOD_SENSE, LITTLE_SENSE = 0.7, 0.6
"""The least score of the second way, and the most that the rig file's way may have of that score."""
MOST_CHIRPS = 512


def check_lanes(row: bytes, rig: Rig) -> None:
    """In the right order, a chirp's words are a few tones. Any other order splits each tone and mirrors it."""
    other = "two-lane-iiqq" if rig.file.format == "four-lane" else "four-lane"
    if rig.chirp.samples < FEWEST or rig.chirp.samples % 2:
        return
    second = replace(rig, file=rig.file.model_copy(update={"format": other}))
    (our_side, our_purity), (its_side, its_purity) = (_tones(decode_row(row, way)) for way in (rig, second))
    if _belied(our_side, its_side) and our_purity < LITTLE_SENSE * its_purity:
        raise InputError(
            f"{rig.path}: the capture's words make no chirps as {rig.file.format}, and clear ones as {other}. "
            f"Write 'format: {other}'."
        )


def check_rows(field: np.ndarray, rig: Rig) -> None:
    """Neighbouring rows see almost the same. `field` is `[rows, positions, pairs]`, laid out as the rig file says."""
    rows, positions, pairs = field.shape
    if min(rows, positions * pairs) < FEWEST:
        return
    field = field - field.mean((0, 1))
    ours, said = _likeness(field), str(rig.file.serpentine).lower()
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


def _tones(chirps: np.ndarray) -> tuple[float, float]:
    """How one-sided the mean spectrum is, and how much of it is in few tones. Both run from 0 to 1."""
    chirps = chirps.reshape(-1, *chirps.shape[-2:])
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
