"""Which items' images are kept. It runs in the inspection loop, so it does no I/O and time is an argument.

The rate is bounded, or a run of rejects would wear the disk out and take the CPU that the pages need. Passes and faults
leave half of the allowance to rejects.
"""

from appliance.journal.settings import ImageSettings
from appliance.records import Result, Verdict

BURST_MINUTES = 10


class SamplingPolicy:
    def __init__(self, settings: ImageSettings):
        self._settings = settings
        self._allowance = self._most = max(2.0, BURST_MINUTES * settings.per_minute)
        self._asked: float | None = None
        self._passes = 0

    def wants(self, result: Result, now: float) -> bool:
        settings = self._settings
        verdict = result.inspection.verdict
        if self._asked is not None:
            self._allowance = min(self._most, self._allowance + (now - self._asked) * settings.per_minute / 60)
        self._asked = now
        if verdict is Verdict.PASS:
            self._passes += 1
            if not settings.pass_every or (self._passes - 1) % settings.pass_every:
                return False
        held_for_rejects = 0 if verdict is Verdict.REJECT else self._most / 2
        if not settings.enabled or self._allowance - 1 < held_for_rejects:
            return False
        self._allowance -= 1
        return True
