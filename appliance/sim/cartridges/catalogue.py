"""The parts that the simulator can make, by the names that `sim dataset` and `hil --set` take."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationError, ValidationInfo, field_validator

from appliance.errors import InputError
from appliance.settings import Settings
from appliance.sim.cartridges.heads import Heads
from appliance.sim.cartridges.parts import BRASS, CASE, COPPER, LINE_STREAM, Cartridges, Finish, Shape

SHAPES: dict[str, Shape] = {
    "case": CASE,
    "pistol": ((0, 9.9), (0.9, 9.9), (1.3, 8.7), (2.2, 8.7), (3.2, 9.9), (19.2, 9.6)),
    "revolver": ((0, 11.0), (1.5, 11.0), (1.6, 9.6), (27.5, 9.6), (29.3, 9.2)),
}
FINISHES = {"brass": BRASS, "copper": COPPER, "nickel": Finish(1.06, 84, 0.010), "steel": Finish(0.8, 40, 0.026)}


def _ogive(start_mm: float, length_mm: float, diameter_mm: float, bluntness: float) -> Shape:
    """A bullet's nose. A `bluntness` of 0.5 gives half an ellipse, and 1 a point."""
    shares = [math.sin(step / 40 * math.pi / 2) for step in range(41)]
    return tuple((start_mm + length_mm * x, max(diameter_mm * (1 - x * x) ** bluntness, 0.2)) for x in shares)


ROUNDS: dict[str, Shape] = {
    "round": (*SHAPES["pistol"], (19.25, 9.0), *_ogive(20.5, 9.2, 9.0, 0.5)),
    "spitzer": (*CASE[:5], (21, 9.2), (23.8, 6.4), (28, 6.4), (28.05, 5.7), *_ogive(30, 10, 5.7, 0.85)),
}
"""Cases with their bullets."""
POLISHED = {"polished": Finish(1.0, 1, 0.006, 0.17, 0.012), "mirror": Finish(1.0, 1, 0.004, 0.08, 0.008)}

ShapeName = Literal["case", "pistol", "revolver", "round", "spitzer"]
_Listed = BeforeValidator(
    lambda value: [word.strip() for word in value.split(",")] if isinstance(value, str) else value
)


class Product(Settings):
    """Lists are names between commas. Each part takes one of the finishes, and a defective one has one of `defects`.

    `lamps` is for the polished finishes. The others have two soft lamps of their own.
    """

    shape: ShapeName = "case"
    finish: Annotated[tuple[Literal["brass", "copper", "nickel", "steel", "polished", "mirror"], ...], _Listed] = Field(
        ("brass", "copper"), min_length=1
    )
    defects: Annotated[tuple[Literal["dent", "stain", "scratch", "crack"], ...], _Listed] = Field(
        ("dent", "stain"), min_length=1
    )
    lamps: Literal["bars", "glare", "dome", "ring", "oblique"] | None = None
    background: Literal["dark", "backlight"] = "dark"

    @field_validator("lamps")
    @classmethod
    def _on_polish(cls, lamps: str | None, info: ValidationInfo) -> str | None:
        if lamps and not set(info.data.get("finish", ())) <= set(POLISHED):
            raise ValueError("only the finishes polished and mirror take a layout of lamps. Give one of them, or none")
        return lamps

    @classmethod
    def named(cls, options: Mapping[str, str]) -> Self:
        try:
            return cls.model_validate(options)
        except ValidationError as error:
            slip = error.errors()[0]
            raise InputError(f"--{slip['loc'][0]}: {slip['msg']}, not {slip['input']!r}.") from None

    @property
    def outline(self) -> Shape:
        return (SHAPES | ROUNDS)[self.shape]

    @property
    def needs_teaching(self) -> bool:
        """Whether the cage's default look may fail to find these parts."""
        return self.background == "backlight" or not set(self.finish).isdisjoint(POLISHED)

    @property
    def finishes(self) -> tuple[Finish, ...]:
        return tuple((FINISHES | POLISHED)[name] for name in self.finish)

    def heads(self, seed: int, defect_share: float, stream: int = LINE_STREAM) -> Heads:
        """What a camera that faces these parts' bases sees. Their defects are drawn apart from those of `supply`."""
        return Heads(seed, defect_share, diameter_mm=self.outline[0][1], finishes=self.finishes, stream=stream)

    def supply(self, seed: int, defect_share: float, misfit_share: float = 0.0, **rest: Any) -> Cartridges:
        finishes = self.finishes
        light: dict[str, Any] = {"lamps": self.lamps or "bars", "backlight": self.background == "backlight"}
        return Cartridges(
            seed, defect_share, misfit_share, shape=self.outline, finishes=finishes, kinds=self.defects, **light, **rest
        )


STANDARD = Product()
