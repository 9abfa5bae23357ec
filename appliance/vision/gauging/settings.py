"""A job's `dimensions`: what to measure, where, and between which limits."""

import re
from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from appliance.settings import Settings

Measure = Literal["diameter", "min_diameter", "max_diameter", "length", "step", "ovality", "runout"]
Zone = tuple[float, float] | str
"""[from, to] in mm above the base, or the name of one of the rules' zones."""
_NEEDED: dict[Measure, set[str]] = {
    "diameter": {"height_mm"},
    "min_diameter": {"zone"},
    "max_diameter": {"zone"},
    "length": set(),
    "step": {"zone"},
    "ovality": {"height_mm"},
    "runout": {"height_mm", "datum"},
}
_PLACES = ("height_mm", "zone", "datum", "diameter_mm")


def _plain_name(name: str) -> str:
    if not re.fullmatch(r"\w(?:[\w .-]{0,30}[\w.])?", name):
        raise ValueError("a dimension's name has up to 32 letters, digits, spaces, dots, '_' and '-'.")
    return name


Name = Annotated[str, AfterValidator(_plain_name)]


class Dimension(Settings):
    """With no limit it is only recorded. `diameter_mm` is where on a step its height is taken."""

    measure: Measure
    height_mm: float | None = Field(None, gt=0, le=10_000)
    zone: Zone | None = None
    datum: Zone | None = None
    diameter_mm: float | None = Field(None, gt=0)
    min_mm: float | None = Field(None, ge=0)
    max_mm: float | None = Field(None, ge=0)

    def placed(self, zones: Mapping[str, tuple[float, float]]) -> Self:
        """With the heights of each zone in place of its name. Raises ValueError for a name that `zones` lacks."""
        named = {key: zone for key, zone in (("zone", self.zone), ("datum", self.datum)) if isinstance(zone, str)}
        if unknown := [zone for zone in named.values() if zone not in zones]:
            raise ValueError(f"there is no zone '{unknown[0]}'. Add it under rules.zones, or give [from, to] in mm.")
        return self.model_copy(update={key: zones[zone] for key, zone in named.items()})

    def violation(self, value: float) -> str:
        """Empty if the value is within the limits, which include their ends."""
        if self.min_mm is not None and value < self.min_mm:
            return f"under {self.min_mm:g}"
        return f"over {self.max_mm:g}" if self.max_mm is not None and value > self.max_mm else ""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        given = {key for key in _PLACES if getattr(self, key) is not None}
        if missing := sorted(_NEEDED[self.measure] - given):
            raise ValueError(f"'measure: {self.measure}' needs '{missing[0]}'. Add it.")
        if spare := sorted(given - _NEEDED[self.measure] - ({"diameter_mm"} if self.measure == "step" else set())):
            raise ValueError(f"'measure: {self.measure}' takes no '{spare[0]}'. Remove it, or choose another measure.")
        if any(isinstance(zone, tuple) and not 0 <= zone[0] < zone[1] for zone in (self.zone, self.datum)):
            raise ValueError("write a zone as [from, to] in mm above the base, with the lower height first.")
        if self.min_mm is not None and self.max_mm is not None and self.min_mm > self.max_mm:
            raise ValueError("min_mm is over max_mm, so no part could pass. Swap them.")
        return self
