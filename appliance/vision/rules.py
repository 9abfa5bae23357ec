"""Which findings reject an item: rules by class, size and zone.

Invariants:
- A finding with a rejecting label rejects unless a rule excuses it, so an empty rule set is the strictest.
- The first rule that matches a finding decides it.
- What was not measured never excuses: a finding with no size or zone matches `reject` rules that ask for one, and
  no `accept` rule that does.
"""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Literal, Self

from pydantic import Field, model_validator

from appliance.records import Finding, InspectionResult, Verdict
from appliance.settings import Settings

UNZONED = "other"


class Rule(Settings):
    """Matches a finding that meets every condition given."""

    action: Literal["accept", "reject"]
    label: str | None = None
    zone: str | None = None
    under_mm: float | None = Field(None, gt=0)
    over_mm: float | None = Field(None, ge=0)

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        if self.action == "accept" and (self.label, self.zone, self.under_mm) == (None, None, None):
            raise ValueError("this rule would accept any defect, however large. Give a label, a zone or under_mm.")
        if self.under_mm is not None and self.over_mm is not None and self.under_mm <= self.over_mm:
            raise ValueError("no size is over over_mm and under under_mm. Swap them.")
        return self

    def matches(self, finding: Finding) -> bool:
        in_doubt = self.action == "reject"
        size = finding.size_mm
        return (
            self.label in (None, finding.label)
            and (self.zone is None or (in_doubt if finding.zone is None else finding.zone == self.zone))
            and (self.under_mm is None or (in_doubt if size is None else size < self.under_mm))
            and (self.over_mm is None or (in_doubt if size is None else size >= self.over_mm))
        )


class Rules(Settings):
    """`zones` names bands of height on a turned part, as [from, to] in mm above its base."""

    zones: dict[str, tuple[float, float]] = Field(default_factory=dict)
    findings: tuple[Rule, ...] = ()

    @model_validator(mode="after")
    def _zones_rise(self) -> Self:
        for name, (low, high) in self.zones.items():
            if low >= high:
                raise ValueError(f"zone '{name}' is empty. Write it as [from, to] with the lower height first.")
        return self

    def mistakes(self, labels: Collection[str], zones: Collection[str] = ()) -> list[str]:
        """Rules that name a label which the bundle lacks, or a zone that neither `zones` nor the sensor has."""
        known = {"label": set(labels), "zone": {*zones, *self.zones}}
        return [
            f"rule {number} names the {what} '{name}'. Use one of: {', '.join(sorted(known[what])) or 'none is set'}."
            for number, rule in enumerate(self.findings, 1)
            for what, name in (("label", rule.label), ("zone", rule.zone))
            if name is not None and name not in known[what]
        ]

    def apply(
        self, findings: Iterable[Finding], rejecting: Collection[str], score: float | None = None
    ) -> InspectionResult:
        """The verdict on an item. Every finding is kept, those that reject first, each with its zone."""
        weighed = [self._weigh(finding, rejecting) for finding in findings]
        weighed.sort(key=lambda pair: (not pair[0], -pair[1].score))
        kept = tuple(finding for _, finding in weighed)
        reason = ", ".join(dict.fromkeys(finding.label for rejects, finding in weighed if rejects))
        return InspectionResult(Verdict.REJECT if reason else Verdict.PASS, reason, kept, score)

    def _weigh(self, finding: Finding, rejecting: Collection[str]) -> tuple[bool, Finding]:
        """A finding that reaches into several zones is judged in each, and the strictest holds."""
        for placed in (placings := [replace(finding, zone=zone) for zone in self._zones_of(finding)]):
            rule = next((rule for rule in self.findings if rule.matches(placed)), None)
            if rule.action == "reject" if rule else placed.label in rejecting:
                return True, placed
        return False, placings[0]

    def _zones_of(self, finding: Finding) -> list[str | None]:
        """The zones that a finding touches, the one at its centre first. UNZONED is surface that no zone covers."""
        if finding.zone is not None or finding.height_mm is None or not self.zones:
            return [finding.zone]
        centre = finding.height_mm
        reach = (finding.size_mm or 0) / 2
        low, high = centre - reach, centre + reach
        touched = {name: band for name, band in self.zones.items() if band[0] <= high and low <= band[1]}
        names: list[str | None] = [*sorted(touched, key=lambda name: not touched[name][0] <= centre < touched[name][1])]
        covered = max(low, 0)
        for start, end in sorted(touched.values()):
            covered = max(covered, end) if start <= covered else covered
        return names if names and covered >= high else [*names, UNZONED]
