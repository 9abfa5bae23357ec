"""Who comes to the kiosk, and what the array sends for each: a whole scan, or one that a fault has spoilt."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from appliance.imaging.calibration import calibrate
from appliance.imaging.scan import Aperture, Scan, load_scan
from appliance.sim.kiosk.controller import HANG_UP, ScanScript
from appliance.sim.people.panel import Panel
from appliance.sim.people.person import Person, usual_person
from appliance.sim.people.solids import complex_normal
from appliance.sim.people.things import THREATS
from appliance.vision.zones import SIDES
from firmware_io import array_protocol as wire

# Uncalibrated receivers, and the calibration that a technician would make of them with a plate.

GAIN_DB, PHASE_DEG, DELAY_S, LEAK_DELAY_S = 3.0, 40.0, 15e-12, 60e-12
LEAK, PLATE, PLATE_M, PLATE_ROWS = 20.0, 50.0, 0.45, 32
"""Amplitudes are on the scale where a person's echo is about 16."""


def plate_echo(aperture: Aperture) -> np.ndarray:
    paths = np.hypot(2 * PLATE_M, np.linalg.norm(aperture.tx_m - aperture.rx_m, axis=-1))
    return PLATE * np.exp(-1j * paths[..., None] * aperture.wavenumbers)


class Electronics:
    """One panel's: each channel has its own gain, phase and delay, and a leak from transmitter to receiver."""

    def __init__(self, rng: np.random.Generator, aperture: Aperture) -> None:
        self._aperture = aperture
        channels = aperture.shape[1]
        offsets = -2j * np.pi * (aperture.freq_hz - aperture.freq_hz.mean())
        decibels, degrees, delay = rng.normal(0, [[[GAIN_DB]], [[PHASE_DEG]], [[DELAY_S]]], (3, channels, 1))
        self._gain = (10 ** (decibels / 20) * np.exp(1j * np.radians(degrees) + delay * offsets)).astype(np.complex64)
        size, turn, late = rng.random((3, channels, 1))
        self._leak = (LEAK * (0.5 + size) * np.exp(2j * np.pi * turn + late * LEAK_DELAY_S * offsets)).astype(
            np.complex64
        )

    def __call__(self, echo: np.ndarray) -> np.ndarray:
        return (echo + self._leak) * self._gain

    def calibrate(self, rng: np.random.Generator, path: Path) -> None:
        aperture = self._aperture.rows(slice(0, PLATE_ROWS))
        plate = plate_echo(aperture)
        facing, empty = (Scan(self(seen + complex_normal(rng, aperture.shape)), aperture) for seen in (plate, 0))
        calibrate(facing, empty).save(path)


# Who comes to the kiosk, and what the array sends for each: a whole scan, or one that a fault has spoilt.

STREAM = 0x4B10
"""Sets these people apart from those of any data set."""
MOTION_M, MOTION_ROWS = (0.06, 0.12), (24, 40)
"""How far somebody who moves goes, and during how many rows: 0.12 to 0.2 s on the reference gantry."""


@dataclass(frozen=True)
class Subject:
    """`moment` is when the fault strikes, as a share of the scan. `again` is what a rescan sends."""

    item: int
    person: Person
    fault: str | None
    moment: float
    sweep: ScanScript
    again: ScanScript | None


def carriers(items: int, share: float, seed: int) -> set[int]:
    """Exactly this share of the items, which count from 1."""
    return set((np.random.default_rng([STREAM, seed]).permutation(items)[: round(share * items)] + 1).tolist())


class Subjects:
    """Use it from one thread."""

    def __init__(self, panel: Panel, seed: int) -> None:
        self._panel = panel
        self._seed = seed
        self._electronics: list[Electronics] = []

    def raw(self) -> list[Electronics]:
        """From now on the panels send raw echoes, through receivers that depend on the seed alone."""
        rng = np.random.default_rng([STREAM, self._seed, 0, 1])
        self._electronics = [Electronics(rng, self._panel.aperture) for _ in SIDES]
        return self._electronics

    def uncalibrate(self, folder: Path) -> dict[str, str]:
        """As `raw`, and gives the calibration files that undo it."""
        rng = np.random.default_rng([STREAM, self._seed, 0, 2])
        files = {}
        for side, electronics in zip(SIDES, self.raw(), strict=True):
            files[side] = str(folder / f"calibration-{side}.npz")
            electronics.calibrate(rng, Path(files[side]))
        return files

    def phantom(self, number: int, files: Sequence[Path]) -> ScanScript:
        """The phantom of these saved scans, scanned again."""
        rng = np.random.default_rng([STREAM, self._seed, 0, 3, number])
        return self._sweep([load_scan(file).echo + self._panel.noise(rng) / 4 for file in files])

    def nobody(self) -> ScanScript:
        rng = np.random.default_rng([STREAM, self._seed, 0, 0])
        return self.whole([self._panel.noise(rng) for _ in range(2)])

    def make(self, item: int, carrying: bool, fault: str | None, rescans: bool = False) -> Subject:
        rng = np.random.default_rng([STREAM, self._seed, item])
        panel = self._panel
        carried = [(str(rng.choice(THREATS)), int(rng.integers(2)))] if carrying else []
        person = usual_person(rng, carried, panel.view)
        echoes = [panel.echo(rng, person, side) for side in range(len(SIDES))]
        moment = rng.uniform(0.15, 0.55)
        side = int(rng.integers(2))
        again = self.whole([echo + panel.noise(rng) / 4 for echo in echoes]) if rescans and fault else None
        self._spoil_echoes(rng, echoes, fault, moment, side)
        return Subject(item, person, fault, moment, _spoil_sweep(self.whole(echoes), fault, moment, side), again)

    def whole(self, echoes: Sequence[np.ndarray]) -> ScanScript:
        if self._electronics:
            echoes = [raw(echo) for raw, echo in zip(self._electronics, echoes, strict=True)]
        return self._sweep(echoes)

    def _sweep(self, echoes: Sequence[np.ndarray]) -> ScanScript:
        tx, rx = self._panel.aperture.tx_m, self._panel.aperture.rx_m
        steps = [
            [wire.Row.of_echo(0, side, row, tx[row], rx[row], echo[row]) for side, echo in enumerate(echoes)]
            for row in range(len(tx))
        ]
        return ScanScript(steps, wire.Done(0, 2 * len(steps)))

    def _spoil_echoes(
        self, rng: np.random.Generator, echoes: list[np.ndarray], fault: str | None, moment: float, side: int
    ) -> None:
        rows, channels, _ = self._panel.aperture.shape
        match fault:
            case "mat-stuck":
                echoes[:] = [self._panel.noise(rng) for _ in echoes]
            case "dead-panel":
                echoes[side] = self._panel.noise(rng)
            case "dead-channels":
                block = slice(int(moment * channels), int(moment * channels) + channels // 8)
                echoes[side][:, block] = self._panel.noise(rng)[:, block]
            case "frozen-panel":
                echoes[side][:] = echoes[side][int(moment * rows)]
            case "person-moves":
                # Along the boresight, where a step towards one panel is a step away from the other.
                progress = np.clip((np.arange(rows) - moment * rows) / rng.uniform(*MOTION_ROWS), 0, 1)
                moved = rng.uniform(*MOTION_M) * (1 - np.cos(np.pi * progress)) / 2
                turn = np.exp(2j * moved[:, None, None] * self._panel.aperture.wavenumbers).astype(np.complex64)
                echoes[side] *= turn
                echoes[1 - side] *= turn.conj()


def _spoil_sweep(sweep: ScanScript, fault: str | None, moment: float, side: int) -> ScanScript:
    steps = [list(step) for step in sweep.steps]
    at = int(moment * len(sweep.steps))
    match fault:
        case "gantry-stall":
            return ScanScript(steps[:at], None)
        case "gantry-stop":
            return ScanScript(steps[:at], wire.Failure(0, wire.Code.GANTRY, "stopped by its safety circuit"))
        case "array-drop":
            return ScanScript(steps[:at], HANG_UP)
        case "lost-packets":
            del steps[at][side]
        case "calibration-drift":  # A loose connector turns the phase of a quarter of a panel by 90 degrees.
            for step in steps:
                samples = step[side].samples.copy()
                turned = samples[: len(samples) // 4]
                turned[:] = turned[..., ::-1] * (-1, 1)
                step[side] = replace(step[side], samples=samples)
        case "gantry-slip":
            steps[at:] = [
                [replace(late, row=due.row) for due, late in zip(step, before, strict=True)]
                for step, before in zip(steps[at:], steps[at - 1 :], strict=False)
            ]
    return ScanScript(steps, sweep.ending)
