"""Which bag a picture file shows. No I/O and no clock.

- The machine writes one file a bag, so files are counted against bags. While every earlier bag has had its file, the
  next file is the waiting bag's own.
- Once a file is owed, the count proves nothing: a lost file and a machine that stays one behind look alike. No
  acknowledgement changes that. The doubt ends when the owed files come, when a counter in the file names shows that
  the machine has moved past them, or by `reset`.
- A counter is a number in the names that has gone up by one with each bag, and not in step with a clock: with a bag a
  minute, the minutes in a name do that too.
- A name of another form than the usual one, or a picture that came before, is not the file that a bag is owed.
- File dates are never used, since they come from the machine's clock.
"""

import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import PurePath

BEHIND = (
    "the X-ray machine has written fewer pictures than there were bags, so a picture may show an earlier bag. "
    "When it has none left to write, hold acknowledge for 3 s, or give the order 'reset'."
)
RENUMBERED = "this picture's number does not follow the last. It is another file, or the machine's counter jumped."
STRAY = "no bag was waiting for this picture. It is one too many, or the bag sensor is blind."
RESUMED = "this file was incomplete, and has changed since. It may still show an earlier bag. Check the share."
ODD_NAME = "this file is not named like the machine's pictures. Check what else writes to the folder."
TRUSTED = 3
"""Pictures in a row that make a number a counter."""
EXPECTED = 8
"""Pictures in a row after which a name without the counter is a fault."""
USUAL_NAMES = 6
"""Among the last EXPECTED names, this many of one form make it the usual form."""
SKIPPED_FOR = 3 * EXPECTED
"""Bags for which a skipped file is looked out for. After that it would break the counter."""
COMPARED_STEPS = 8
"""Bags over which a number is compared with a clock. Over longer, a clock that runs a little slow seems to be none."""
MAX_OWED = 100
_CLOCK_UNITS_S = (1, 60, 3600)
_CLOCK_SLACK_S = 0.5
_DATE_OR_TIME = re.compile(r"(?<!\d)(\d\d){1,2}([-.:])\d\d\2\d\d(?!\d)")
_NUMBER = re.compile(r"\d+")

Offsets = dict[str, int]
"""For each number in a name, keyed by the text before it: the number less the count of bags."""


@dataclass(slots=True)
class Owed:
    """The `count`th bag, which has had no picture. It is `alone` if none was owed when it came.

    A picture that takes its place was scanned after `earliest`, even if the machine is behind by every file owed.
    """

    count: int
    earliest: float | None
    alone: bool
    offsets: Offsets


@dataclass(frozen=True, slots=True)
class Claim:
    """The `count` of the bag that takes a picture, if any, and why the picture does not prove that bag."""

    count: int | None
    fault_reason: str
    numbered: bool = False
    """A number in the name led to the bag."""


@dataclass(slots=True)
class BagPairing:
    """All of it can be stored, so that a doubt outlives a restart."""

    count: int = 0
    offsets: Offsets = field(default_factory=dict)
    streak: int = 0
    """How many pictures in a row have kept to `offsets`."""
    compared_from: tuple[int, float, float] | None = None
    """The count of the bag from which it is compared with a clock, its `earliest`, and when its file came."""
    arrivals: list[float] = field(default_factory=list)
    """When the latest bags came."""
    unlike_clock: bool = False
    owed: list[Owed] = field(default_factory=list)
    skipped: list[Owed] = field(default_factory=list)
    """Bags that the machine has moved past. Their files are still known by number, should they come."""
    miscounted: bool = False
    """Bags may have gone unseen while files were owed, so neither the count nor a counter can end the doubt."""
    lagging: bool = False
    """A file has been late or missing, and none has proven its bag since."""
    blocked: bool = False
    """The bag that was counted last is still at the sensor."""
    names: list[str] = field(default_factory=list)
    """Of the latest pictures."""
    unjudged: list[str] = field(default_factory=list)
    """Names of the files that were counted and have no record yet, so that the next run finds them again."""
    withdrawable: bool = False
    """The last bag took its file by order alone, and a second file would still withdraw its pass."""

    @property
    def has_counter(self) -> bool:
        return self.streak >= TRUSTED and self.unlike_clock and not self.miscounted

    def in_doubt(self, waiting: int | None) -> bool:
        """`waiting` is the count of the bag whose picture is not late yet."""
        return self.miscounted or any(bag.count != waiting for bag in self.owed)

    def bag_came(self, now: float) -> int:
        self.count += 1
        self.skipped = [bag for bag in self.skipped if self.count - bag.count <= SKIPPED_FOR]
        self.lagging |= self.in_doubt(None)
        self.arrivals = [*self.arrivals, now][-EXPECTED:]
        earliest = self.arrivals[-1 - len(self.owed)] if len(self.owed) < len(self.arrivals) else None
        self.owed.append(Owed(self.count, earliest, not self.in_doubt(None), self.offsets))
        if len(self.owed) > MAX_OWED:
            del self.owed[0]
            self.miscounted = True
        return self.count

    def picture_came(self, name: str, now: float, resumed: bool = False) -> Claim:
        """A `resumed` file was incomplete. Unless its name is due for use again, this may be the rest of it."""
        if resumed and (name in self.names[-TRUSTED:] or len(set(self.names)) == len(self.names)):
            return Claim(None, RESUMED)
        claim = self._claim(name, now)
        if claim.count is not None:
            self.lagging = claim.count != self.count or claim.fault_reason == BEHIND
        return claim

    def owe_again(self, count: int) -> None:
        """The file that this bag took was an old picture, so its own may still come."""
        for bag in self.owed:
            bag.alone = False
        self.owed.append(Owed(count, None, False, {}))
        self.owed.sort(key=lambda bag: bag.count)

    def uncount(self) -> None:
        """What was counted last was no bag."""
        if self.owed:
            self.owed.pop()
            self.count -= 1
            self.arrivals = self.arrivals[:-1]

    def restarted(self) -> None:
        """The machine may have been restarted too, so a counter that jumps now is no fault. Our own clock is new."""
        self.streak = min(self.streak, TRUSTED)
        self.compared_from = None
        self.arrivals = []
        for bag in self.owed:
            bag.earliest = None

    def write_off(self, count: int) -> None:
        self.owed = [bag for bag in self.owed if bag.count != count]

    def reset(self, waiting: int | None) -> None:
        """The machine is known to have no late file left."""
        self.owed = [Owed(bag.count, bag.earliest, False, {}) for bag in self.owed if bag.count == waiting]
        self.skipped = []
        self.offsets = {}
        self.streak = 0
        self.miscounted = self.lagging = False

    def _claim(self, name: str, now: float) -> Claim:
        numbers = _numbers(name)
        if name in self.names[-TRUSTED:] and len(set(self.names)) == EXPECTED:
            return Claim(None, STRAY)  # The machine names each file anew, so this is an earlier one that has changed.
        odd = self._is_odd(name)
        self.names = [*self.names, name][-EXPECTED:]
        numbered = next((bag for bag in reversed(self.skipped + self.owed) if _kept(numbers, bag)), None)
        if numbered in self.skipped:
            self.skipped.remove(numbered)
            return Claim(numbered.count, BEHIND, numbered=True)
        if numbered is not None:
            return Claim(numbered.count, self._take_numbered(numbered, numbers, now), numbered=True)
        if odd and not self.has_counter:
            return Claim(None, ODD_NAME)
        if self.owed and not (self.has_counter and self.in_doubt(self.count)):
            bag = self.owed.pop()
            return Claim(bag.count, self._take_unnumbered(bag, numbers, now, odd))
        if not self.owed and _kept(numbers, Owed(self.count + 1, None, True, self.offsets)):
            self.count += 1  # The machine saw a bag that the sensor did not.
        return Claim(None, STRAY)

    def _take_numbered(self, bag: Owed, numbers: dict[str, int], now: float) -> str:
        place = self.owed.index(bag)
        trusted = self.has_counter
        self._compare_with_clock(bag, now)  # for the next picture: this one may fit by chance
        del self.owed[place]
        if trusted:
            self.skipped += self.owed[:place]
            del self.owed[:place]
        self.offsets = dict(_kept(numbers, bag).items() & self.offsets.items())
        self.streak = self.streak + 1 if self.offsets else 0
        return "" if trusted or (bag.alone and not self.miscounted) else BEHIND

    def _take_unnumbered(self, bag: Owed, numbers: dict[str, int], now: float, odd: bool) -> str:
        if not bag.alone or bag.count != self.count or self.miscounted:
            return BEHIND
        renumbered = odd or (self.streak >= EXPECTED and self.unlike_clock)
        if renumbered:
            self.skipped.append(bag)
        self.offsets = {before: number - bag.count for before, number in numbers.items()}
        self.streak = 1 if self.offsets else 0
        self.compared_from = None
        self.unlike_clock = False
        self._compare_with_clock(bag, now)
        return RENUMBERED if renumbered else ""

    def _is_odd(self, name: str) -> bool:
        if len(self.names) < EXPECTED:
            return False
        ((usual, times),) = Counter(map(_form, self.names)).most_common(1)
        return times >= USUAL_NAMES and _form(name) != usual

    def _compare_with_clock(self, bag: Owed, now: float) -> None:
        """A time in a name lies between the coming of the bag and of its file, and the belt may stop in between."""
        if bag.earliest is None:
            return
        self.compared_from = self.compared_from or (bag.count, bag.earliest, now)
        count, earliest, file_came = self.compared_from
        steps = bag.count - count
        least_s = bag.earliest - file_came - _CLOCK_SLACK_S
        most_s = now - earliest + _CLOCK_SLACK_S
        self.unlike_clock |= all(least_s > (steps + 1) * unit or most_s < (steps - 1) * unit for unit in _CLOCK_UNITS_S)
        if steps >= COMPARED_STEPS:
            self.compared_from = (bag.count, bag.earliest, now)


def _form(name: str) -> str:
    return _NUMBER.sub("#", PurePath(name).stem)


def _numbers(name: str) -> dict[str, int]:
    stem = _DATE_OR_TIME.sub("#", PurePath(name).stem)
    return {_NUMBER.sub("#", stem[: found.start()]): int(found[0]) for found in _NUMBER.finditer(stem)}


def _kept(numbers: dict[str, int], bag: Owed) -> Offsets:
    """The offsets by which a name with these numbers is this bag's."""
    return {before: offset for before, offset in bag.offsets.items() if numbers.get(before) == bag.count + offset}
