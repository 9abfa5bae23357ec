"""How a frame is laid out, what a usable one looks like, and what shape the part should have."""

from itertools import pairwise
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, model_validator

from appliance.settings import Settings

VIEWS = 4
BINNING = 2
"""Frame pixels to one pixel of a view."""
MAX_SIDE = 16384
MIN_STRIP = 64
MIN_REGION = 32
MAX_EDGE_OFFSET_PX = 3
CONTRAST = 14
"""Grey levels by which a part must differ from its background, unless another figure was taught."""
Angle = Literal[0, 90, 180, 270]
Side = Annotated[int, Field(ge=MIN_STRIP, le=MAX_SIDE)]


class Quality(Settings):
    """Limits past which a frame proves nothing. They are measured on the part, not on the background."""

    min_level: float = Field(55, ge=0, le=255)
    max_saturated: float = Field(0.01, ge=0, le=1)
    max_edge_px: float = Field(4.0, gt=0)


class Envelope(Settings):
    """A measure of a good part at each height from the base, and how far from that another may lie."""

    usual: tuple[float, ...] = Field(min_length=1, max_length=MAX_SIDE)
    tolerance: tuple[float, ...] = Field(min_length=1, max_length=MAX_SIDE)


class Appearance(Settings):
    """What `teach` learnt of how a part looks under its lamps. The defaults suit an evenly lit, satin part.

    A `polished` part is traced where it differs from the background by `contrast`, and up to `dark_px` of its length
    may differ by less. If its flanks are `faded` it shows no side edges, and `min_grain` is the fine detail that proves
    it sharp in their place. `light` and `width` are logarithms, from `bands.profiles`.
    """

    polished: bool = False
    contrast: int = Field(CONTRAST, ge=1, le=255)
    dark_px: float = Field(0, ge=0)
    faded: bool = False
    min_grain: float = Field(0, ge=0)
    light: Envelope | None = None
    width: Envelope | None = None


class Gauging(Settings):
    """What measuring needs to know of either kind of views. `base` is the side of the frame where heights start.

    A part's true edge lies `edge_offset_px` outside the one that shows. With no `gamma`, it is found in each frame.
    """

    base: Literal["bottom", "top", "left", "right"] = "bottom"
    gamma: float | None = Field(None, ge=1, le=3)
    edge_offset_px: float = Field(0, ge=-MAX_EDGE_OFFSET_PX, le=MAX_EDGE_OFFSET_PX)


class Strip(Settings):
    """One view's band of the frame, in pixels across the part's axis. Its pixels are `scale` times `mm_per_px`."""

    start: int = Field(ge=0)
    end: int = Field(gt=0)
    angle_deg: Angle
    mirrored: bool = False
    scale: float = Field(1, ge=0.95, le=1.05)


LEARNT = {"quality", "max_unlike_level", "max_band", "look"}
"""The keys of CageViews that a taught bundle brings along. Whatever writes a station file leaves them out."""


class CageViews(Gauging):
    """Four side views of a turned part in one frame."""

    kind: Literal["cage"] = "cage"
    width: Side = 2048
    height: Side = 1536
    mm_per_px: float = Field(0.03, gt=0, le=10)
    strips: tuple[Strip, ...] = ()
    quality: Quality = Quality()
    max_unlike_level: float = Field(3.25, gt=0)
    max_band: float | None = Field(None, gt=0, le=1)
    look: Appearance = Appearance()

    def with_limits_of(self, taught: "CageViews") -> Self:
        """These views with the appearance and the limits of `taught`, but for any that they state themselves."""
        quality = taught.quality.model_copy(update=self.quality.model_dump(exclude_unset=True))
        learnt = {name: getattr(taught, name) for name in LEARNT - self.model_fields_set}
        return self.model_copy(update=learnt | {"quality": quality})

    @property
    def across(self) -> int:
        return self.width if self.base in ("bottom", "top") else self.height

    @property
    def view_mm_per_px(self) -> float:
        return self.mm_per_px * BINNING

    @property
    def layout(self) -> tuple[Strip, ...]:
        """The strips in order of angle. Left out, they are four equal bands with the second and fourth mirrored."""
        band = self.across // VIEWS
        equal = (
            Strip(start=band * k, end=band * (k + 1), angle_deg=angle, mirrored=k % 2 == 1)
            for k, angle in enumerate(get_args(Angle))
        )
        return tuple(sorted(self.strips or equal, key=lambda strip: strip.angle_deg))

    @model_validator(mode="after")
    def _strips_fit(self) -> Self:
        if [strip.angle_deg for strip in self.layout] != [0, 90, 180, 270]:
            raise ValueError("give four strips, at 0, 90, 180 and 270 degrees. `linesift calibrate` prints them.")
        bands = sorted((strip.start, strip.end) for strip in self.layout)
        if any(end - start < MIN_STRIP for start, end in bands) or bands[-1][1] > self.across:
            raise ValueError(f"each strip must be {MIN_STRIP} pixels wide or more and end by pixel {self.across}.")
        if any(left[1] > right[0] for left, right in pairwise(bands)):
            raise ValueError("two strips overlap. Start each at or after the end of the one before.")
        return self


Pixel = Annotated[int, Field(ge=0, le=MAX_SIDE)]
Region = tuple[Pixel, Pixel, Pixel, Pixel]
Polygon = Annotated[tuple[tuple[Pixel, Pixel], ...], Field(min_length=3, max_length=1000)]


class WholeViews(Gauging):
    """One view a frame, judged as it is. Without `width` and `height` a frame of any size is taken.

    Only the `region` is inspected, as left, top, right and bottom, and nothing within the polygons of `mask`.
    """

    kind: Literal["whole"] = "whole"
    sensor: Literal["camera", "xray", "cage"] = "camera"
    width: int | None = Field(None, ge=1, le=MAX_SIDE)
    height: int | None = Field(None, ge=1, le=MAX_SIDE)
    mm_per_px: float | None = Field(None, gt=0)
    region: Region | None = None
    mask: tuple[Polygon, ...] = Field((), max_length=100)
    dark_level: int = Field(16, ge=0, le=255)
    min_lit: float = Field(0.02, ge=0, le=1)
    max_saturated: float = Field(0.98, ge=0, le=1)
    min_contrast: float = Field(1.0, ge=0)
    min_sharpness: float = Field(2.0, ge=0)

    @property
    def view_mm_per_px(self) -> float | None:
        return self.mm_per_px

    @model_validator(mode="after")
    def _region_fits(self) -> Self:
        if self.region:
            left, top, right, bottom = self.region
            if min(right - left, bottom - top) < MIN_REGION:
                raise ValueError(f"give 'region' as [left, top, right, bottom], {MIN_REGION} pixels a side or more.")
            if right > (self.width or right) or bottom > (self.height or bottom):
                raise ValueError("'region' ends outside the frame. Keep it within 'width' and 'height'.")
        return self


def _tagged(value: Any) -> Any:
    if isinstance(value, str):
        return {"kind": value}
    return {"kind": "cage", **value} if isinstance(value, dict) else value


Views = Annotated[CageViews | WholeViews, Field(discriminator="kind"), BeforeValidator(_tagged)]
"""In a file: `views: cage`, `views: whole`, or a section whose `kind` is one of them (cage if left out)."""


class Outline(Settings):
    """The part's side profile as (height, diameter) corners in mm, from the base at height 0 to the top."""

    points_mm: tuple[tuple[float, float], ...] = Field(min_length=2, max_length=256)
    length_tolerance_mm: float = Field(0.5, gt=0)
    diameter_tolerance_mm: float = Field(0.25, gt=0)

    @property
    def length_mm(self) -> float:
        return self.points_mm[-1][0]

    @model_validator(mode="after")
    def _rises(self) -> Self:
        heights = [height for height, _ in self.points_mm]
        if heights[0] != 0 or heights[-1] <= 0 or heights != sorted(heights):
            raise ValueError("list [height, diameter] from the base, at height 0, to the top, with rising heights.")
        if min(diameter for _, diameter in self.points_mm) < 0:
            raise ValueError("a diameter is negative. Give diameters in mm.")
        return self
