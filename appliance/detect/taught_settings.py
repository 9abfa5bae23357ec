"""What a taught bundle's manifest holds beyond a detector's."""

from typing import Literal

from appliance.cage.settings import CageViews, Outline
from appliance.settings import Settings

LABEL = "anomaly"


class Taught(Settings):
    """`cage` is the layout of the frames that it was taught on, and `outline` the shape of their parts."""

    method: Literal["patches", "marks"]
    cage: CageViews | None = None
    outline: Outline | None = None
