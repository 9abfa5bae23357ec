"""A simulated cage camera that sends a gauge pin, or one part after another, to whoever has the frame socket."""

import itertools
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

import numpy as np

from appliance.errors import InputError
from appliance.sim.cartridges import heads
from appliance.sim.cartridges.catalogue import FINISHES, Product
from appliance.sim.cartridges.parts import Mark
from appliance.sim.line import belt
from appliance.sim.line.camera import FrameSender, Shot
from appliance.sim.scenario import ITS_NAMES, LOOPBACK
from appliance.stations.line.pairing import ID_PERIOD
from appliance.stations.line.settings import FurtherCamera, StationFile

SHOWS = ("pin", "good", "bad")
STREAM = 0x57A6
"""Sets these parts apart from those of any data set or `hil` run."""
PIN_MM, PIN_LENGTH_MM = 8.0, 36.0
PERIOD_S = 0.1
Picture = Callable[[int], np.ndarray]
PLAIN_MM, PLAIN_CONTRAST = 1.0, 12.0


@contextmanager
def staged_cage(config: StationFile, show: str, product: Product, seed: int) -> Iterator[None]:
    """A further camera is staged too, if it is a frame socket on loopback."""
    if not _staged_port(config):
        raise InputError("the simulated camera needs a frame socket on loopback. Set 'camera: {type: socket}'.")
    with ExitStack() as stack:
        for each in config.by_camera.values():
            if port := _staged_port(each):
                pictures = _heads if each.subject == heads.SUBJECT else _cases
                stack.enter_context(_feeding(port, pictures(show, product, seed)))
        yield


def _cases(show: str, product: Product, seed: int) -> Picture:
    supply = product.supply(seed, float(show == "bad"), stream=STREAM)

    def picture(number: int) -> np.ndarray:
        part = supply.part(number)
        if show == "pin":
            part = replace(part, shape=((0, PIN_MM), (PIN_LENGTH_MM, PIN_MM)), tilt=(0.0, 0.0))
            if part.finish.roughness:  # A gauge pin is ground, whatever the product's finish.
                part = replace(part, finish=FINISHES["steel"])
        elif show == "bad":
            part = replace(part, defects=tuple(map(_plain, part.defects)))
        return supply.render(part)

    return picture


def _heads(show: str, product: Product, seed: int) -> Picture:
    supply = product.heads(seed, float(show == "bad"), stream=STREAM)
    return lambda number: supply.render(supply.part(number))


def _staged_port(each: StationFile | FurtherCamera) -> int | None:
    """The port of a camera that the simulator can stand in for."""
    camera = each.camera
    return camera.port if camera.type == "socket" and camera.host in ITS_NAMES else None


@contextmanager
def _feeding(port: int, picture: Picture) -> Iterator[None]:
    over = threading.Event()
    taken = threading.Event()

    def take(number: int) -> np.ndarray:
        taken.set()
        return picture(number)

    def feed() -> None:
        """A part waits until the last has been taken, so a slow machine loses none."""
        numbers = itertools.count(1)
        while not over.wait(PERIOD_S):
            if not sender.connected:
                taken.set()
            elif taken.is_set():
                taken.clear()
                number = next(numbers)
                sender.send(Shot((number - 1) % ID_PERIOD + 1, time.monotonic(), belt.BeltPart(number, 0)))

    take(0)  # The renderer is compiled before anybody waits for a frame.
    with closing(FrameSender(LOOPBACK, port, take, lambda: None)) as sender:
        threading.Thread(target=feed, name="feeder", daemon=True).start()
        try:
            yield
        finally:
            over.set()


def _plain(mark: Mark) -> Mark:
    """A known bad part is one that somebody picked out by eye."""
    contrast = math.copysign(max(abs(mark.contrast), PLAIN_CONTRAST), mark.contrast)
    return replace(mark, size_mm=max(mark.size_mm, PLAIN_MM), contrast=contrast)
