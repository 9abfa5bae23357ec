"""What the simulated camera sees: rendered cartridges, or the pictures of a labelled folder."""

from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Protocol

import numpy as np

from appliance.errors import InputError
from appliance.sim.cartridges import parts
from appliance.sim.cartridges.catalogue import STANDARD, Product
from appliance.sim.samples import deal, fresh_copy
from appliance.sim.scenario import Scenario
from appliance.vision.detect.bundle import Bundle

AHEAD_BYTES = 300 << 20
BEHIND = 8


class Scene(Protocol):
    def defective(self, number: int) -> bool: ...

    def picture(self, number: int) -> np.ndarray: ...

    def age(self, faults: Mapping[int, str], items: int) -> None:
        """Take on those of a run's faults that wear the lamp or the lens. Call it before the first picture."""


class RenderedScene:
    def __init__(self, seed: int, defect_share: float, misfit_share: float, product: Product = STANDARD) -> None:
        self._cartridges = product.supply(seed, defect_share, misfit_share)
        self.age({}, 0)

    def age(self, faults: Mapping[int, str], items: int) -> None:
        self._faults = faults
        self._items = items

    def defective(self, number: int) -> bool:
        return self._cartridges.part(number).defective

    def picture(self, number: int) -> np.ndarray:
        worn = parts.Wear.at(number, self._faults, self._items)
        return self._cartridges.render(self._cartridges.part(number), wear=worn)


class HeadScene:
    """Its lamp and lens wear as the cage's do."""

    def __init__(self, seed: int, defect_share: float, product: Product = STANDARD) -> None:
        self._heads = product.heads(seed, defect_share)
        self.age({}, 0)

    def age(self, faults: Mapping[int, str], items: int) -> None:
        self._faults = faults
        self._items = items

    def defective(self, number: int) -> bool:
        return self._heads.part(number).defective

    def picture(self, number: int) -> np.ndarray:
        return self._heads.render(self._heads.part(number), wear=parts.Wear.at(number, self._faults, self._items))


class FolderScene:
    """Plays the whole folder in a seeded order, again and again."""

    def __init__(self, folder: Path, bundle: Bundle, scenario: Scenario) -> None:
        self._deck = deal(folder, bundle.manifest, scenario)

    def age(self, faults: Mapping[int, str], items: int) -> None:
        if worn := sorted(set(faults.values()) & set(parts.FAULTS)):
            raise InputError(f"--faults {worn[0]} changes the light, so it needs rendered parts. Leave out --frames.")

    def defective(self, number: int) -> bool:
        return self._deck[number % len(self._deck)][1]

    def picture(self, number: int) -> np.ndarray:
        return fresh_copy(self._deck[number % len(self._deck)][0].path, number)


class Prefetcher:
    """Makes pictures ahead of the belt, within a memory limit, so that a frame can leave as soon as it is taken."""

    def __init__(self, scene: Scene, items: int) -> None:
        self._scene = scene
        self._items = items
        self._ahead = min(max(AHEAD_BYTES // scene.picture(1).nbytes, 1), 100)
        self._pool = ThreadPoolExecutor(1, "renderer")
        self._made: dict[int, Future[np.ndarray]] = {}
        self._asked = 0

    def follow(self, number: int) -> None:
        """Part `number` is next at the camera."""
        while self._asked < min(number + self._ahead, self._items):
            self._asked += 1
            self._made[self._asked] = self._pool.submit(self._scene.picture, self._asked)
            self._made.pop(self._asked - self._ahead - BEHIND, None)

    def picture(self, number: int) -> np.ndarray:
        made = self._made.get(number)
        return self._scene.picture(number) if made is None else made.result()

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
