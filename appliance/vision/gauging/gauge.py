"""All that a job asks of a part's shape: that it has the outline, and that each dimension is within its limits.

Invariants:
- A gauge only ever makes a verdict worse.
- A dimension that cannot be measured makes the part a fault. The others keep their values.
- A value is held to its limits as it is recorded, rounded to DECIMALS.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from appliance.errors import InputError
from appliance.records import Finding, InspectionResult, Verdict
from appliance.vision.cage.silhouette import Silhouette, find, upright
from appliance.vision.frame_checks import Unusable, check_size, inspected
from appliance.vision.gauging import edges
from appliance.vision.gauging.measures import measure
from appliance.vision.gauging.one_view import find_alone
from appliance.vision.gauging.outline import misfit
from appliance.vision.gauging.part import Optics, Part
from appliance.vision.jobs import Job
from appliance.vision.settings import CageViews, Outline, WholeViews

DECIMALS = 4


@dataclass(frozen=True, slots=True)
class Gauged:
    """`violations` and `unmeasured` say why, by the dimension's name. `misfit` is why the outline rejects."""

    misfit: str = ""
    values: dict[str, float] = field(default_factory=dict)
    violations: dict[str, str] = field(default_factory=dict)
    unmeasured: dict[str, str] = field(default_factory=dict)

    def added_to(self, inspection: InspectionResult) -> InspectionResult:
        """A dimension that is out of tolerance is a finding, so that rejects are counted under its name."""
        reasons = [
            *(f"cannot measure {name}: {why}" for name, why in list(self.unmeasured.items())[:1]),
            inspection.reason if inspection.verdict is Verdict.FAULT else self.misfit or inspection.reason,
            *(f"{name} at {self.values[name]:.{DECIMALS}f} mm is {how}" for name, how in self.violations.items()),
        ]
        verdict = inspection.verdict
        if self.unmeasured:
            verdict = Verdict.FAULT
        elif verdict is Verdict.PASS and (self.misfit or self.violations):
            verdict = Verdict.REJECT
        findings = (*(Finding(name, 1.0, views=()) for name in self.violations), *inspection.findings)
        reason = ", ".join(filter(None, reasons))
        return replace(inspection, verdict=verdict, reason=reason, findings=findings, dimensions=self.values)


class Gauge:
    """`views` are the job's, with whatever a taught bundle adds. `taught` is the outline that such a bundle learnt."""

    def __init__(self, job: Job, views: CageViews | WholeViews, taught: Outline | None = None) -> None:
        self.outline = job.outline or taught
        self._views = views
        self._dimensions = {name: each.placed(job.rules.zones) for name, each in job.dimensions.items()}
        self._mm_per_px = views.mm_per_px or 0
        scales = [strip.scale for strip in views.layout] if isinstance(views, CageViews) else [1]
        self._optics = Optics(self._mm_per_px * np.array(scales), views.edge_offset_px, views.gamma)
        if self._dimensions:
            if isinstance(views, CageViews) and views.look.faded:
                raise InputError(
                    "these parts' flanks fade into the background, so no dimension can be measured. "
                    "Use a backlight and teach them again, or remove 'dimensions'."
                )
            edges.prepare()

    def of_frame(self, pixels: np.ndarray) -> Gauged:
        """From a frame as the camera sent it. Raises Unusable if the frame proves nothing."""
        views = self._views
        check_size(pixels, views.width, views.height)
        if isinstance(views, CageViews):
            frame = upright(pixels, views.base)
            return self.of_silhouette(frame, find(frame, views))
        return self.of_view(inspected(pixels, views.region, views.mask))

    def of_view(self, pixels: np.ndarray) -> Gauged:
        """From the inspected region of a frame that has one view."""
        if not (self.outline or self._dimensions):
            return Gauged()
        frame = upright(pixels, self._views.base)
        try:
            silhouette = find_alone(frame)
        except Unusable as error:
            return Gauged(unmeasured=dict.fromkeys(self._dimensions or ["the outline"], str(error)))
        return self.of_silhouette(frame, silhouette)

    def of_silhouette(self, frame: np.ndarray, silhouette: Silhouette) -> Gauged:
        """`frame` is the upright one in which the silhouette was found."""
        gauged = Gauged((self.outline and misfit(silhouette, self.outline, self._mm_per_px)) or "")
        if not self._dimensions:
            return gauged
        try:
            part = Part(frame, silhouette, self._optics)
        except Unusable as error:
            return replace(gauged, unmeasured=dict.fromkeys(self._dimensions, str(error)))
        for name, dimension in self._dimensions.items():
            try:
                value = round(measure(part, dimension), DECIMALS)
            except Unusable as error:
                gauged.unmeasured[name] = str(error)
                continue
            if not np.isfinite(value):
                gauged.unmeasured[name] = "its edges do not show clearly"
                continue
            gauged.values[name] = value
            if violation := dimension.violation(value):
                gauged.violations[name] = violation
        return gauged
