"""The parts that the simulator can make, by the names that `sim dataset` and `hil --set` take."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationError

from appliance.errors import InputError
from appliance.settings import Settings
from appliance.sim.cartridges.parts import BRASS, CASE, COPPER, Cartridges, Finish, Shape

SHAPES: dict[str, Shape] = {
    "case": CASE,
    "pistol": ((0, 9.9), (0.9, 9.9), (1.3, 8.7), (2.2, 8.7), (3.2, 9.9), (19.2, 9.6)),
    "revolver": ((0, 11.0), (1.5, 11.0), (1.6, 9.6), (27.5, 9.6), (29.3, 9.2)),
}
FINISHES = {"brass": BRASS, "copper": COPPER, "nickel": Finish(1.06, 84, 0.010), "steel": Finish(0.8, 40, 0.026)}

_Listed = BeforeValidator(
    lambda value: [word.strip() for word in value.split(",")] if isinstance(value, str) else value
)


class Product(Settings):
    """Lists are names between commas. Each part takes one of the finishes, and a defective one has one of `defects`."""

    shape: Literal["case", "pistol", "revolver"] = "case"
    finish: Annotated[tuple[Literal["brass", "copper", "nickel", "steel"], ...], _Listed] = Field(
        ("brass", "copper"), min_length=1
    )
    defects: Annotated[tuple[Literal["dent", "stain", "scratch", "crack"], ...], _Listed] = Field(
        ("dent", "stain"), min_length=1
    )

    @classmethod
    def named(cls, options: Mapping[str, str]) -> Self:
        try:
            return cls.model_validate(options)
        except ValidationError as error:
            slip = error.errors()[0]
            raise InputError(f"--{slip['loc'][0]}: {slip['msg']}, not {slip['input']!r}.") from None

    @property
    def outline(self) -> Shape:
        return SHAPES[self.shape]

    def supply(self, seed: int, defect_share: float, misfit_share: float = 0.0, **rest: Any) -> Cartridges:
        finishes = tuple(FINISHES[name] for name in self.finish)
        return Cartridges(
            seed, defect_share, misfit_share, shape=self.outline, finishes=finishes, kinds=self.defects, **rest
        )


STANDARD = Product()
