"""The set-up page: a camera's live picture with its measurements, and the capture of parts to teach from.

It runs in the web server's process. It changes no setting and no verdict, and writes only under `captures/`.
"""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from appliance.web.server import SetupPage


def open_page(station_file: Path, journal: Path) -> "SetupPage":
    from appliance.stations.line.setup.routes import SetupRoutes  # The inspection process never loads a web server.

    return SetupRoutes(station_file, journal)
