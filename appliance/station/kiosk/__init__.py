"""The kiosk station. It keeps and shows no echo and no body image: they live in memory, for one scan."""

from appliance.station.kiosk.budget import check, open_judges, timed
from appliance.station.kiosk.loop import run

__all__ = ["check", "open_judges", "run", "timed"]
