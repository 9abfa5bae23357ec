"""A labelled folder of body pictures: simulated echoes, through the imaging and the picture-making of the kiosk."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from appliance.imaging import plan
from appliance.imaging.body import SENSOR, SUBJECT, body_picture
from appliance.imaging.scanner import ScannerSettings
from appliance.learn.datasets.folder import write_origin
from appliance.learn.datasets.voc import write_voc
from appliance.progress import progress
from appliance.records import Box
from appliance.sim.people.panel import Panel
from appliance.sim.people.person import THREATS, Person, make_person
from appliance.vision.detect.bundle import Origin
from appliance.vision.zones import SIDES

STREAM = 0xB0D1
"""Sets these people apart from those of any `hil` run."""
FLAT = ScannerSettings()
ROTA = (
    *(FLAT, FLAT, ScannerSettings(geometry="ramped")),
    *(FLAT, FLAT, ScannerSettings(geometry="cylinder")),
    *(FLAT, ScannerSettings(window="even"), ScannerSettings(geometry="mimo")),
)
"""People take these in turn. Flat pictures cost least; `even` leaves in the grating lobes that the exact sum has."""
VAL_EVERY = 5
ORIGIN = Origin(sensor=SENSOR, subject=SUBJECT, mm_per_px=5.0, simulated=True, terms="made by linesift's simulator")

Labelled = tuple[np.ndarray, list[tuple[str, Box]]]


def write_dataset(out: Path, items: int, seed: int, scanners: Sequence[ScannerSettings] = ROTA) -> None:
    """Two pictures a person. Every fifth person goes to `val`."""
    write_origin(out, ORIGIN)
    studios: dict[ScannerSettings, Studio] = {}
    for item in progress(range(items), "rendering", "person"):
        scanner = scanners[item % len(scanners)]
        held_out = item % VAL_EVERY == 1
        if scanner not in studios:
            studios[scanner] = Studio(scanner)
        rng = np.random.default_rng([STREAM, seed, item])
        pictures = studios[scanner].pictures(rng, _load(rng, held_out))
        for side, (pixels, labels) in zip(SIDES, pictures, strict=True):
            name = f"{seed}-{item:05}-{scanner.geometry}-{side}"
            write_voc(out / ("val" if held_out else "train"), name, pixels, labels, simulated=True)


def _load(rng: np.random.Generator, held_out: bool) -> list[tuple[str, int]]:
    """Several threats a side teach the most for an echo's cost. Thresholds need clean sides and single threats."""
    counts = rng.choice([0, 1, 2], 2, p=[0.55, 0.35, 0.1]) if held_out else rng.choice([0, 3, 5], 2, p=[0.1, 0.4, 0.5])
    return [(str(rng.choice(THREATS)), side) for side, count in enumerate(counts) for _ in range(count)]


class Studio:
    """Pictures of simulated people in one scanner."""

    def __init__(self, scanner: ScannerSettings) -> None:
        self._panel = Panel(scanner)
        self._reconstructor = plan(self._panel.aperture, self._panel.grid, scanner.method, scanner.window, threads=1)

    def pictures(self, rng: np.random.Generator, carried: Sequence[tuple[str, int]]) -> Iterator[Labelled]:
        person = make_person(rng, carried, self._panel.view, self._panel.split)
        return (self.picture(rng, person, side) for side in range(len(SIDES)))

    def picture(self, rng: np.random.Generator, person: Person, side: int) -> Labelled:
        panel = self._panel
        pixels = body_picture(self._reconstructor.form(panel.echo(rng, person.sides[side])), panel.grid).pixels
        return pixels, [(threat.label, panel.box(threat)) for threat in person.threats if threat.side == side]
