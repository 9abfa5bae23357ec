"""The set-up page: a camera's live picture with its measurements, and the capture of parts to teach from.

It runs in the web server's process. It changes no setting and no verdict, and writes only under `captures/`.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from appliance.web.server import SetupPage


def idle_thread(name: str) -> ThreadPoolExecutor:
    """It runs only on a core that has nothing else to do, and gives that up as soon as an inspection wants it."""

    def lower() -> None:
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))

    return ThreadPoolExecutor(1, name, lower)


def open_page(station_file: Path, journal: Path) -> "SetupPage":
    from appliance.stations.line.setup.routes import SetupRoutes  # The inspection process never loads a web server.

    return SetupRoutes(station_file, journal)
