"""The smallest station kind: a checkweigher that reads its weights from the station file."""

from typing import Literal

from appliance.runtime.settings import Sections


class StationFile(Sections):
    kind: Literal["scale"]
    model: str = "limit"
    most_g: float
    weights_g: list[float]


TEMPLATE = "kind: scale\nmost_g: 10\nweights_g: [9, 11, 9.5]\n"
