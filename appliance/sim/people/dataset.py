"""A labelled folder of body pictures: simulated echoes, through the imaging and the picture-making of the kiosk."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np

from appliance.imaging import plan
from appliance.imaging.body import OBJECT, SENSOR, SUBJECT, body_pictures, echo_weights
from appliance.imaging.scanner import ScannerSettings
from appliance.learn.datasets.folder import write_origin
from appliance.learn.datasets.voc import write_voc
from appliance.progress import progress
from appliance.sim.people.body import make_dummy
from appliance.sim.people.panel import Labels, Panel
from appliance.sim.people.person import Person, make_person
from appliance.vision.detect.bundle import Origin
from appliance.vision.zones import SIDES, picture_name

STREAM = 0xB0D1
"""Sets these people apart from those of any `hil` run."""
FLAT, RAMPED, MIMO, CYLINDER = (
    ScannerSettings(geometry=name, frequencies=32) for name in ("flat", "ramped", "mimo", "cylinder")
)
EVEN = ScannerSettings(window="even", frequencies=32)
ROTA = (FLAT, CYLINDER, FLAT, FLAT, RAMPED, FLAT, CYLINDER, FLAT, EVEN, FLAT, MIMO)
"""People take these in turn. `even` leaves in the grating lobes that the exact sum has.

Flat pictures cost least. Half the frequencies over the same band give the same picture for less work.
"""
SMALL = (
    ScannerSettings(height=112, width=72, frequencies=32, floor_m=-0.85),
    ScannerSettings(height=160, frequencies=32, floor_m=-0.75),
    ScannerSettings(height=80, width=56, frequencies=32, floor_m=-0.9),
    ScannerSettings(geometry="cylinder", height=112, width=96, frequencies=32, floor_m=-0.85),
)
"""Scanners that see only a torso."""
DUMMY_EVERY = 4
SMALL_EVERY = 5
VAL_EVERY = 6
ODDS = {"gun": 0.13, "knife": 0.3, "phone": 0.07, OBJECT: 0.5}
ORIGIN = Origin(sensor=SENSOR, subject=SUBJECT, mm_per_px=5.0, simulated=True, terms="made by linesift's simulator")

Labelled = tuple[np.ndarray, Labels]


def write_dataset(out: Path, items: int, seed: int, scanners: Sequence[ScannerSettings] = ROTA) -> None:
    """A picture for each side and viewpoint. Dummies and small scanners add to the people. A sixth goes to `val`."""
    write_origin(out, ORIGIN)
    studio = cache(Studio)
    for item in progress(range(items), "rendering", "person"):
        _write(out, studio(scanners[item % len(scanners)]), (seed, item), item)
        if item % DUMMY_EVERY == DUMMY_EVERY - 1:
            count = item // DUMMY_EVERY
            _write(out, studio(scanners[count % len(scanners)]), (seed, item, 1), count, dummy=True)
        if item % SMALL_EVERY == SMALL_EVERY - 1:
            count = item // SMALL_EVERY
            _write(out, studio(SMALL[count % len(SMALL)]), (seed, item, 2), count + count // len(SMALL))


def _write(out: Path, studio: "Studio", key: tuple[int, ...], count: int, dummy: bool = False) -> None:
    rng = np.random.default_rng([STREAM, *key])
    held_out = count % VAL_EVERY == 1
    load = _load(rng, held_out)
    if studio.panel.view.heights[0] > 0.5:  # a torso has less room
        load = load[:3]
    person = make_person(rng, load, studio.panel.view, make_dummy(rng) if dummy else None)
    subject = "-".join([str(key[0]), f"{key[1]:05}", *map(str, key[2:]), studio.geometry])
    for side in range(len(SIDES)):
        for view, (pixels, labels) in enumerate(studio.pictures(rng, person, side)):
            name = f"{subject}-{picture_name(side, view)}"
            write_voc(out / ("val" if held_out else "train"), name, pixels, labels, simulated=True)


def _load(rng: np.random.Generator, held_out: bool) -> list[tuple[str, int | None]]:
    """Many things on a person teach the most for an echo's cost. Thresholds need clean people and single things."""
    count = rng.choice([0, 1], p=[0.6, 0.4]) if held_out else rng.choice([0, 8, 16], p=[0.1, 0.3, 0.6])
    load: list[tuple[str, int | None]] = [
        (str(name), None) for name in rng.choice(list(ODDS), count, p=list(ODDS.values()))
    ]
    if count > 1 and rng.random() < 0.45:
        load.insert(0, ("shield", int(rng.integers(2))))
    return load


class Studio:
    """Pictures of simulated people in one scanner."""

    def __init__(self, scanner: ScannerSettings) -> None:
        self.geometry = scanner.geometry
        self.panel = Panel(scanner)
        self._reconstructor = plan(self.panel.aperture, self.panel.grid, scanner.method, scanner.window, threads=1)

    def pictures(self, rng: np.random.Generator, person: Person, side: int) -> list[Labelled]:
        """One from each viewpoint."""
        panel = self.panel
        volume = self._reconstructor.form(panel.echo(rng, person, side) * echo_weights(panel.aperture))
        pictures = zip(body_pictures(volume, panel.viewpoints), panel.viewpoints, strict=True)
        return [(picture.pixels, panel.labels(person, side, viewpoint)) for picture, viewpoint in pictures]
