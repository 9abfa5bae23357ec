"""A kiosk's scanner as the station file describes it: where it samples, and how its volume is formed."""

from typing import Literal, Self

from pydantic import Field, model_validator

from appliance.imaging import reference
from appliance.imaging.grid import Axis, Grid, Span
from appliance.imaging.scan import Aperture, load_scan
from appliance.settings import LocalPath, Settings

MIN_POINTS = 16
MARGIN = 8
"""Points by which a volume reaches past its scanner's top and sides. They show whether a person does."""
ROUND_MARGIN, BEHIND_AXIS_M = 16, 0.16
"""A cylinder's volume is widened by more, and leaves out what lies in the body's shadow."""


class GridSettings(Settings):
    x: Span
    y: Span
    z: Span

    @model_validator(mode="after")
    def _fit_for_pictures(self) -> Self:
        steps = [(stop - start) / max(size - 1, 1) for start, stop, size in (self.x, self.y, self.z)]
        if min(steps) <= 0 or min(self.x[2], self.y[2], self.z[2]) < MIN_POINTS:
            raise ValueError(f"each axis must rise, over {MIN_POINTS} points or more. Write it as [from, to, points].")
        if abs(steps[0] / steps[1] - 1) > 0.01:
            raise ValueError("pixels must be square. Give x and y the same step.")
        return self


class ScannerSettings(Settings):
    """One panel, in its own coordinates. Front and back are alike."""

    geometry: Literal["flat", "ramped", "mimo", "cylinder"] = "flat"
    height: int = Field(default=400, ge=32, le=600)
    width: int = Field(default=144, ge=32, le=256)
    frequencies: int = Field(default=64, ge=32, le=256)
    positions: LocalPath | None = None
    grid: GridSettings | None = None
    floor_m: float = Field(default=0.0, ge=-2, le=2)
    method: Literal["auto", "exact"] = "auto"
    window: Literal["beam", "even"] = "beam"

    @model_validator(mode="after")
    def _positions_need_a_grid(self) -> Self:
        if self.positions is not None and self.grid is None:
            raise ValueError("'positions' needs a 'grid'. Add one, with x, y and z each as [from, to, points].")
        return self

    def layout(self) -> tuple[Aperture, Grid]:
        rig = reference.rig(self.geometry, self.height, self.width, self.frequencies)
        aperture = load_scan(self.positions).aperture if self.positions else rig.aperture
        return aperture, Grid(self.grid.x, self.grid.y, self.grid.z) if self.grid else self._widened(rig.grid)

    def _widened(self, grid: Grid) -> Grid:
        if self.geometry != "cylinder":
            return Grid(_extended(grid.x, 0, MARGIN), _extended(grid.y, MARGIN, MARGIN), grid.z)
        shadowed = int((grid.z.points > BEHIND_AXIS_M).sum())
        return Grid(
            _extended(grid.x, 0, MARGIN), _extended(grid.y, ROUND_MARGIN, ROUND_MARGIN), _extended(grid.z, 0, -shadowed)
        )


def _extended(axis: Axis, before: int, after: int) -> Span:
    return axis.start - before * axis.step, axis.stop + after * axis.step, axis.size + before + after
