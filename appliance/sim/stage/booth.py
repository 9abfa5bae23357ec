"""A simulated booth with its maintenance switch on, and a plate, a phantom or nothing in it.

A phantom is dressed anew for each scan. What each carried is remembered, so that its pictures can be labelled.
"""

import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import product
from pathlib import Path

import numpy as np

from appliance.errors import InputError
from appliance.images import read_image
from appliance.imaging.body import OBJECT
from appliance.learn.datasets.voc import write_labels
from appliance.sim.kiosk.controller import ScanScript, SimController
from appliance.sim.kiosk.subjects import Subjects, plate_echo
from appliance.sim.module import SimModule
from appliance.sim.people.panel import Panel
from appliance.sim.people.person import Person, usual_person
from appliance.sim.people.things import THREATS
from appliance.sim.scenario import ITS_NAMES
from appliance.stations.kiosk.settings import StationFile
from appliance.vision.zones import SIDES, picture_name

SHOWS = ("plate", "empty", "good", "bad", "mixed")
STREAM = 0x57A6
"""Sets these phantoms apart from the people of any data set or `hil` run."""
THREATS_A_SIDE = {"good": (0,), "bad": (1,), "mixed": (0, 1, 2, 3)}

Scene = tuple[ScanScript, Person | None]


class _Array(SimController):
    """Each scan takes the next scene, or the last one again if the next is not made yet."""

    def __init__(self, config: StationFile, panel: Panel, make: Callable[[], Scene]) -> None:
        self.scanned: list[Person | None] = []
        self._scene = make()
        self._next: queue.Queue[Scene] = queue.Queue(1)
        self._next.put(self._scene)
        super().__init__(panel.aperture, config.timing.scan_s, self._scene[0], config.array.port)
        threading.Thread(target=self._dress, args=(make,), name="phantoms", daemon=True).start()

    @property
    def sweep(self) -> ScanScript:
        with suppress(queue.Empty):
            self._scene = self._next.get_nowait()
        self.scanned.append(self._scene[1])
        return self._scene[0]

    @sweep.setter
    def sweep(self, _: ScanScript) -> None:
        """Scenes come from the queue alone."""

    def _dress(self, make: Callable[[], Scene]) -> None:
        while self._open:
            self._next.put(make())


@contextmanager
def staged_booth(config: StationFile, show: str, raw: bool, seed: int, label: Path | None) -> Iterator[None]:
    """`raw` panels have the channel errors of `hil --seed 0`. Pictures that appear in `label` are given labels."""
    if config.array.host not in ITS_NAMES or config.booth.host not in ITS_NAMES:
        raise InputError("the simulated booth is on loopback. Set array.host and booth.host to 127.0.0.1.")
    panel = Panel(config.scanner)
    rng = np.random.default_rng([STREAM, seed, SHOWS.index(show)])
    subjects = Subjects(panel, 0)
    before = set(label.glob("*.png") if label else ())
    if raw:
        subjects.raw()

    def make() -> Scene:
        if show not in THREATS_A_SIDE:
            plate = plate_echo(panel.aperture) if show == "plate" else 0
            return subjects.whole([panel.noise(rng) + plate for _ in SIDES]), None
        counts = rng.choice(THREATS_A_SIDE[show], len(SIDES))
        things = (*THREATS, OBJECT) if show == "mixed" else THREATS
        carried = [(str(rng.choice(things)), side) for side, count in enumerate(counts) for _ in range(count)]
        person = usual_person(rng, carried, panel.view)
        return subjects.whole([panel.echo(rng, person, side) for side in range(len(SIDES))]), person

    with ExitStack() as stack:
        try:
            module = stack.enter_context(closing(SimModule(config.booth.model_dump(), attach=True)))
            array = stack.enter_context(closing(_Array(config, panel, make)))
        except OSError as error:
            raise InputError(f"{error.strerror}. Stop what has that port, or change it in this file.") from None
        if config.booth.inputs.maintenance is not None:
            module.set_input(config.booth.inputs.maintenance, True)
        yield
    if label is not None:
        _label(label, before, array.scanned, panel)


def _label(folder: Path, before: set[Path], scanned: Sequence[Person | None], panel: Panel) -> None:
    """`record` names its pictures by time, side and viewpoint."""
    for side, (view, viewpoint) in product(range(len(SIDES)), enumerate(panel.viewpoints)):
        name = picture_name(side, view)
        pictures = sorted(set(folder.glob(f"*-{name}.png")) - before)
        if len(pictures) != len(scanned):
            raise InputError(
                f"{folder}: got {len(pictures)} new {name} pictures from {len(scanned)} scans, so none was labelled. "
                "Give --label the folder that `record --out` writes."
            )
        for picture, person in zip(pictures, scanned, strict=True):
            labels = panel.labels(person, side, viewpoint) if person else []
            write_labels(picture.with_suffix(".xml"), picture.name, read_image(picture), labels)
