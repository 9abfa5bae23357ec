"""`linesift setup`: the set-up page with the cameras alone. No bundle is needed, and no output is opened.

It holds the journal, so the station cannot run meanwhile. The gate rests at reject, and nothing passes.
"""

import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from appliance.io.cameras.source import FrameSource
from appliance.io.events import CameraState, SourceEvent
from appliance.journal.writer import Journal
from appliance.messages import Reply, Status
from appliance.records import Frame
from appliance.stations.line.settings import StationFile
from appliance.stations.line.setup.captures import Shot
from appliance.stations.line.setup.live import FollowedFile, LiveView, cameras_of
from appliance.stations.line.setup.routes import SetupRoutes
from appliance.web.server import Server

OUT_OF_SERVICE = "out of service for set-up, so nothing passes"
TURN_S = 0.02
FOLLOW_S = 0.2
"""How often the status is published, and the station file is looked at for a new exposure."""


class CamerasAlone:
    """With `fire_s` each camera is fired that often. With None it waits for its own trigger."""

    def __init__(self, station_file: Path, config: StationFile, job: int, fire_s: float | None) -> None:
        self._file = FollowedFile(station_file)
        self._config = config
        self._job = job
        self._fire_s = fire_s
        self._live = LiveView(station_file)
        self._open_page = partial(SetupRoutes, station_file, live=self._live)
        self._sources: dict[str, FrameSource] = {}
        self._states: dict[str, CameraState] = {}
        self._exposures: dict[str, float | None] = {}

    def serve(self, announce: Callable[[str], None]) -> None:
        """Until Ctrl-C. `announce` is given the server's address."""
        config = self._config
        cameras = cameras_of(config, self._job)
        with ExitStack() as stack:
            journal = Journal(config.journal, config.name, config.kind, config.model_dump_json())
            stack.callback(journal.close)
            journal.event("setup", OUT_OF_SERVICE)
            self._sources = {
                name: stack.enter_context(closing((each.source.untriggered() if self._fire_s else each.source).open()))
                for name, each in cameras.items()
            }
            self._expose()
            server = Server(config.web, config.kind, config.name, config.journal, _refuse, self._open_page)
            stack.callback(server.close)
            server.take(self._status(journal.epoch))
            for name, source in self._sources.items():
                threading.Thread(target=source.serve, args=(partial(self._receive, name),), daemon=True).start()
            announce(server.address)
            fired = 0.0
            followed = 0.0
            while True:
                time.sleep(TURN_S)
                now = time.monotonic()
                if self._fire_s and now - fired >= self._fire_s:
                    fired = now
                    for source in self._sources.values():
                        source.fire()
                if now - followed >= FOLLOW_S:
                    followed = now
                    self._expose()
                    server.take(self._status(journal.epoch))

    def _expose(self) -> None:
        config = self._file.current()
        cameras = cameras_of(config, self._job) if self._job in config.all_jobs else {}
        for name, source in self._sources.items():
            if name in cameras and (exposure_us := cameras[name].job.exposure_us) != self._exposures.get(name):
                self._exposures[name] = exposure_us
                source.expose(exposure_us)

    def _receive(self, name: str, event: SourceEvent) -> None:
        if isinstance(event, CameraState):
            self._states[name] = event
            return
        pixels = event.pixels if isinstance(event, Frame) else None
        simulated = self._states.get(name, CameraState()).simulated
        self._live.see(name, Shot(pixels, time.monotonic(), self._job, simulated))

    def _status(self, epoch: int) -> Status:
        faults = [state.fault_reason for state in list(self._states.values()) if state.fault_reason]
        reason = "; ".join([OUT_OF_SERVICE, *faults])
        config = self._config
        status = Status("line", config.name, epoch, time.monotonic(), "fault", reason, job=self._job)
        return replace(status, jobs=tuple(config.all_jobs), job_name=config.job_names.get(self._job, ""))


def _refuse(command: object) -> Reply:
    return Reply(False, f"the line is {OUT_OF_SERVICE}. End 'linesift setup', and start the station.")
