"""What one run of the simulator is asked to do."""

import difflib
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from appliance.errors import InputError

LOOPBACK = "127.0.0.1"
"""The simulator stands in for devices on this box alone."""
ITS_NAMES = (LOOPBACK, "localhost")
"""What a station file may say to meet the simulator there."""
# Which fault strikes at which item.


def schedule(asked: str, known: Sequence[str], items: int, seed: int, spacing: int = 1) -> dict[int, str]:
    """Reads `none`, `all`, or names and NAME@ITEM between commas. Items count from 1.

    A name without an item is put at a seeded place, once for each time it is named. Such faults are spread over the
    whole run, and keep `spacing` items from every other fault and from the end, so that the station can recover.
    """
    placed: dict[int, str] = {}
    loose: list[str] = []
    for word in (word.strip() for word in asked.split(",")):
        name, at, place = word.partition("@")
        if word in ("none", "all"):
            loose += known if word == "all" else []
        elif name not in known:
            near = "".join(f" Did you mean '{close}'?" for close in difflib.get_close_matches(name, known, 1))
            raise InputError(
                f"--faults: this plant has no fault '{name}'.{near} It has: none, all, {', '.join(known)}."
            )
        elif not at:
            loose.append(name)
        elif not place.isdecimal() or not 1 <= int(place) <= items or int(place) in placed:
            raise InputError(f"--faults: '{word}' needs an item from 1 to {items} that has no other fault.")
        else:
            placed[int(place)] = name
    chance = random.Random(seed)
    chance.shuffle(loose)
    free = [n for n in range(1, items - spacing + 2) if all(abs(n - other) >= spacing for other in placed)]
    if not loose:
        return placed
    needed = (len(loose) - 1) * spacing + 1
    if len(free) < needed:
        raise InputError(
            f"--faults: {len(loose)} faults do not fit into {items} items. "
            f"Raise --items to {items + needed - len(free)} or more, or name fewer."
        )
    # Each fault gets an equal share of the spare items, and falls late in it, so the run starts undisturbed.
    share = (len(free) - needed) / (len(loose) + 0.5)
    for index, name in enumerate(loose):
        placed[free[index * spacing + round((index + chance.uniform(0.5, 1)) * share)]] = name
    return dict(sorted(placed.items()))


# What one run of the simulator is asked to do.


@dataclass(frozen=True, slots=True)
class Scenario:
    """With no `rate` (a minute), the plant picks one that this machine holds. With no `output`, it is the file's own.

    `station` is the user's file, and `real` the file that describes the second I/O module. `pictures` is a folder for a
    few annotated pictures. A `demo` is kept small. `options` are a plant's own options, from `--set`. With no
    `frames_defect_share`, the `frames` are played as they are mixed.
    """

    kind: str
    items: int
    rate: float | None = None
    seed: int = 0
    faults: str = "none"
    output: str | None = None
    defect_share: float = 0.1
    frames: Path | None = None
    frames_defect_share: float | None = None
    model: str | None = None
    station: Path | None = None
    real: Path | None = None
    attach: bool = False
    pictures: Path | None = None
    demo: bool = False
    options: Mapping[str, str] = field(default_factory=dict)
