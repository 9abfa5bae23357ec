"""The simulated operator's part in a challenge test. Orders go through the command line, as a person's would.

The real samples are the very parts or phantoms of the stored set, seen again with fresh sensor noise.
"""

import itertools
import logging
import subprocess
import sys
import time
from collections.abc import Generator, Iterator

from appliance.errors import InputError
from appliance.quality.challenge.sample_sets import StoredSample, read_set
from appliance.sim.rig import Rig
from appliance.sim.scenario import Scenario

log = logging.getLogger(__name__)


class Challenger:
    """`before` is the item ahead of which the challenge is done, or 0. A file with shifts needs one ahead of all."""

    def __init__(self, scenario: Scenario, rig: Rig) -> None:
        settings = rig.challenge
        asked = scenario.options.get("challenge", "1" if settings and settings.shifts and not scenario.attach else "0")
        if not asked.isdecimal() or len(asked) > 9 or int(asked) > scenario.items:
            raise InputError(f"--set challenge={asked}: give an item from 1 to {scenario.items}, or 0 for none.")
        self.before = int(asked)
        self.passed: bool | None = None
        self.samples: list[tuple[str, StoredSample]] = []
        self.stored: list[StoredSample] = []
        self._file = scenario.station if scenario.attach else rig.file
        if not self.before:
            return
        if settings is None:
            raise InputError("--set challenge needs a station file with a 'challenge' section. Name one.")
        chosen = settings.sets[rig.first_job]
        further = tuple(rig.settings.get("cameras", ()))
        self.stored = stored = read_set(chosen.samples, scenario.kind == "kiosk", further) if chosen.parts else []
        decks = {kind: itertools.cycle([s for s in stored if s.kind == kind]) for kind in chosen.parts.values()}
        self.samples = [(name, next(decks[kind])) for name, kind in chosen.parts.items()]

    @property
    def outcome(self) -> dict[str, str]:
        """For the scorecard."""
        return {} if self.passed is None else {"challenge": "passed" if self.passed else "failed"}

    def order(self, verb: str, *options: str) -> Generator[None, None, None]:
        """Yields until the station has answered, so that the caller can keep its plant going."""
        words = [sys.executable, "-P", "-m", "appliance", "challenge", verb, str(self._file), *options]
        with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as command:
            try:
                while command.poll() is None:
                    yield
                said = command.communicate()[0].strip()
            finally:
                command.kill()
        if command.returncode not in (0, 1):
            raise InputError(f"the simulated operator's 'challenge {verb}' was refused: {said}")
        log.info("%s", said)
        self.passed = not command.returncode


def wait_for(steps: Iterator[None], rig: Rig) -> None:
    for _ in steps:
        rig.check()
        time.sleep(0.02)
