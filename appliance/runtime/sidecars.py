"""Which processes run beside a station, and what each is sent.

Each sidecar is imported in its own process, so the inspection process never loads a web server or an MQTT client.
"""

import math
import time
from pathlib import Path
from typing import TYPE_CHECKING

from appliance.journal.sampling import SamplingPolicy
from appliance.journal.settings import JournalSettings, MqttSettings
from appliance.messages import ItemResult, Report, Sidecar, Status
from appliance.process.supervisor import CLOSE_S, ProcessSpec, Supervisor
from appliance.records import Verdict
from appliance.runtime.commands import Client
from appliance.runtime.settings import Sections
from appliance.web.settings import WebSettings

if TYPE_CHECKING:
    from appliance.web.server import OpenSetupPage

SHOWN_REJECT_S = 0.25
"""A line's page gets a picture this often at most, so a run of rejects costs no more than a few."""


class Sidecars:
    """`send` is for the loop, and never waits. `arrange` and `close` may."""

    def __init__(self, shows_every_image: bool, setup_page: "OpenSetupPage | None" = None) -> None:
        self._setup_page = setup_page
        self._supervisors: dict[str, Supervisor] = {}
        self._sampling: SamplingPolicy | None = None
        self._shows_every_image = shows_every_image
        self._pictured = -math.inf
        self._pictured_for_setup = -math.inf

    def arrange(self, config: Sections, image_specs: dict[str, ProcessSpec]) -> None:
        """A sidecar is restarted only if its own settings have changed."""
        specs = _common_specs(config, self._setup_page) | image_specs
        before = self._supervisors
        kept = {name: supervisor for name, supervisor in before.items() if supervisor.spec == specs.get(name)}
        fresh = {name: Supervisor(name, spec) for name, spec in specs.items() if name not in kept}
        self._sampling = SamplingPolicy(config.journal.images)
        self._supervisors = kept | fresh
        _close([supervisor for name, supervisor in before.items() if name not in kept])
        for supervisor in fresh.values():
            supervisor.start()

    def send(self, message: Status | ItemResult) -> None:
        for supervisor in self._supervisors.values():
            if (share := message if isinstance(message, Status) else self._share(supervisor, message)) is not None:
                supervisor.feed(share)

    @property
    def reports(self) -> list[Report]:
        return [supervisor.report for supervisor in self._supervisors.values()]

    @property
    def dropped(self) -> dict[str, int]:
        return {name: supervisor.dropped for name, supervisor in self._supervisors.items()}

    def close(self) -> None:
        supervisors = self._supervisors
        self._supervisors = {}
        _close(list(supervisors.values()))

    def _share(self, supervisor: Supervisor, item: ItemResult) -> ItemResult | None:
        match supervisor.name:
            case "shadow" if item.again:
                return None
            case "web":
                whole = not item.pixel_bytes or self._worth_showing(item, supervisor.report.picture_every_s)
                return item if whole else item.without_pixels()
            case "images":
                wanted = item.pixel_bytes and not item.sample and self._sampling
                return item if wanted and wanted.wants(item.result, item.at) else None
        return item if supervisor.name == "shadow" else None

    def _worth_showing(self, item: ItemResult, asked_s: float | None) -> bool:
        """`asked_s` is how often an open set-up page wants a picture."""
        if asked_s is not None and item.at - self._pictured_for_setup >= asked_s:
            self._pictured_for_setup = item.at
            return True
        if item.result.inspection.verdict is Verdict.PASS or item.at - self._pictured < SHOWN_REJECT_S:
            return self._shows_every_image
        self._pictured = item.at
        return True


def _close(supervisors: list[Supervisor]) -> None:
    for supervisor in supervisors:
        supervisor.ask_to_close()
    by = time.monotonic() + CLOSE_S
    for supervisor in supervisors:
        supervisor.close(by)


def _common_specs(config: Sections, setup_page: "OpenSetupPage | None") -> dict[str, ProcessSpec]:
    specs = {}
    if config.web.enabled:
        specs["web"] = ProcessSpec(10, _web_server, config.web, config.kind, config.name, config.journal, setup_page)
    if config.mqtt is not None:
        specs["mqtt"] = ProcessSpec(10, _mqtt_sender, config.mqtt, config.journal.path, config.kind, config.name)
    return specs


def _web_server(
    settings: WebSettings, kind: str, name: str, journal: JournalSettings, setup_page: "OpenSetupPage | None"
) -> Sidecar:
    from appliance.web.server import Server

    return Server(settings, kind, name, journal, Client(journal.path), setup_page)


def _mqtt_sender(settings: MqttSettings, journal: Path, kind: str, name: str) -> Sidecar:
    from appliance.web.mqtt import Sender

    return Sender(settings, journal, kind, name)
