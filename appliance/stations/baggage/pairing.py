"""Which bag a picture file shows. No I/O and no clock.

- The machine writes one file a bag, so files are counted against bags. While every earlier bag has had its file, the
  next file is the waiting bag's own.
- Once a file is owed, the count proves nothing: a lost file and a machine that stays one behind look alike. No
  acknowledgement changes that. The doubt ends when the owed files come, when a counter in the file names shows that
  the machine has moved past them, or by `reset`.
- A counter is a number in the names that has gone up by one with each bag, and not in step with a clock: with a bag a
  minute, the minutes in a name do that too.
- File dates are never used, since they come from the machine's clock.
"""

import re
from dataclasses import dataclass, field
from pathlib import PurePath

BEHIND = (
    "the X-ray machine has written fewer pictures than there were bags, so a picture may show an earlier bag. "
    "When it has none left to write, hold acknowledge for 3 s, or give the order 'reset'."
)
RENUMBERED = "this picture's number does not follow the last. It is another file, or the machine's counter jumped."
STRAY = "no bag was waiting for this picture. It is one too many, or the bag sensor is blind."
TRUSTED = 3
"""Pictures in a row that make a number a counter."""
EXPECTED = 8
"""Pictures in a row after which a name without the counter is a fault."""
SKIPPED_FOR = 3 * EXPECTED
"""Bags for which a skipped file is looked out for. After that it would break the counter."""
MAX_OWED = 100
_CLOCK_UNITS_S = (1, 60, 3600)
_CLOCK_SLACK_S = 0.5
_DATE_OR_TIME = re.compile(r"(?<!\d)(\d\d){1,2}([-.:])\d\d\2\d\d(?!\d)")
_NUMBER = re.compile(r"\d+")

Offsets = dict[str, int]
"""For each number in a name, keyed by the text before it: the number less the count of bags."""


@dataclass(slots=True)
class Owed:
    """The `count`th bag, which has had no picture. It is `alone` if none was owed when it came."""

    count: int
    came: float | None
    alone: bool
    offsets: Offsets


@dataclass(slots=True)
class BagPairing:
    """All of it can be stored, so that a doubt outlives a restart."""

    count: int = 0
    offsets: Offsets = field(default_factory=dict)
    streak: int = 0
    """How many pictures in a row have kept to `offsets`."""
    timed_from: tuple[int, float] | None = None
    """The count and the time of the bag from which it is compared with a clock."""
    unlike_clock: bool = False
    owed: list[Owed] = field(default_factory=list)
    skipped: list[Owed] = field(default_factory=list)
    """Bags that the machine has moved past. Their files are still known by number, should they come."""
    miscounted: bool = False
    """Bags may have gone unseen while files were owed, so neither the count nor a counter can end the doubt."""
    blocked: bool = False
    """The bag that was counted last is still at the sensor."""
    names: list[str] = field(default_factory=list)
    """Of the latest pictures."""

    @property
    def has_counter(self) -> bool:
        return self.streak >= TRUSTED and self.unlike_clock and not self.miscounted

    def in_doubt(self, waiting: int | None) -> bool:
        """`waiting` is the count of the bag whose picture is not late yet."""
        return self.miscounted or any(bag.count != waiting for bag in self.owed)

    def bag_came(self, now: float) -> int:
        self.count += 1
        self.skipped = [bag for bag in self.skipped if self.count - bag.count <= SKIPPED_FOR]
        self.owed.append(Owed(self.count, now, not self.in_doubt(None), self.offsets))
        if len(self.owed) > MAX_OWED:
            del self.owed[0]
            self.miscounted = True
        return self.count

    def picture_came(self, name: str) -> tuple[int | None, str]:
        """The count of the bag that takes it, if any, and why it does not prove that bag."""
        numbers = _numbers(name)
        if name in self.names[-TRUSTED:] and len(set(self.names)) == EXPECTED:
            return None, STRAY  # The machine names each file anew, so this is an earlier one that has changed.
        self.names = [*self.names, name][-EXPECTED:]
        numbered = next((bag for bag in reversed(self.skipped + self.owed) if _kept(numbers, bag)), None)
        if numbered in self.skipped:
            self.skipped.remove(numbered)
            return numbered.count, BEHIND
        if numbered is not None:
            return numbered.count, self._take_numbered(numbered, numbers)
        if self.owed and not (self.has_counter and self.in_doubt(self.count)):
            bag = self.owed.pop()
            return bag.count, self._take_unnumbered(bag, numbers)
        if not self.owed and _kept(numbers, Owed(self.count + 1, None, True, self.offsets)):
            self.count += 1  # The machine saw a bag that the sensor did not.
        return None, STRAY

    def restarted(self) -> None:
        """The machine may have been restarted too, so a counter that jumps now is no fault. Our own clock is new."""
        self.streak = min(self.streak, TRUSTED)
        self.timed_from = None
        for bag in self.owed:
            bag.came = None

    def write_off(self, count: int) -> None:
        self.owed = [bag for bag in self.owed if bag.count != count]

    def reset(self, waiting: int | None) -> None:
        """The machine is known to have no late file left."""
        self.owed = [Owed(bag.count, bag.came, False, {}) for bag in self.owed if bag.count == waiting]
        self.skipped = []
        self.offsets = {}
        self.streak = 0
        self.miscounted = False

    def _take_numbered(self, bag: Owed, numbers: dict[str, int]) -> str:
        place = self.owed.index(bag)
        trusted = self.has_counter
        self._compare_with_clock(bag)  # for the next picture: this one may fit by chance
        del self.owed[place]
        if trusted:
            self.skipped += self.owed[:place]
            del self.owed[:place]
        self.offsets = dict(_kept(numbers, bag).items() & self.offsets.items())
        self.streak = self.streak + 1 if self.offsets else 0
        return "" if trusted or (bag.alone and not self.miscounted) else BEHIND

    def _take_unnumbered(self, bag: Owed, numbers: dict[str, int]) -> str:
        if not bag.alone or bag.count != self.count or self.miscounted:
            return BEHIND
        renumbered = self.streak >= EXPECTED and self.unlike_clock
        if renumbered:
            self.skipped.append(bag)
        self.offsets = {before: number - bag.count for before, number in numbers.items()}
        self.streak = 1 if self.offsets else 0
        self.timed_from = None
        self.unlike_clock = False
        self._compare_with_clock(bag)
        return RENUMBERED if renumbered else ""

    def _compare_with_clock(self, bag: Owed) -> None:
        if bag.came is not None:
            self.timed_from = self.timed_from or (bag.count, bag.came)
            steps = bag.count - self.timed_from[0]
            seconds = bag.came - self.timed_from[1]
            self.unlike_clock |= all(abs(seconds - steps * unit) > unit + _CLOCK_SLACK_S for unit in _CLOCK_UNITS_S)
            if steps >= TRUSTED:  # Over longer, a clock that runs a little slow would seem to be none.
                self.timed_from = (bag.count, bag.came)


def _numbers(name: str) -> dict[str, int]:
    stem = _DATE_OR_TIME.sub("#", PurePath(name).stem)
    return {_NUMBER.sub("#", stem[: found.start()]): int(found[0]) for found in _NUMBER.finditer(stem)}


def _kept(numbers: dict[str, int], bag: Owed) -> Offsets:
    """The offsets by which a name with these numbers is this bag's."""
    return {before: offset for before, offset in bag.offsets.items() if numbers.get(before) == bag.count + offset}
