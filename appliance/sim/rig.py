"""What every plant needs: a work folder, a station file wired to the simulator, the station, and its journal.

- The user's own file is never run. A copy is, whose journal and tower are the rig's; the plant rewires the rest.
- The copy is checked before each start: it may name only loopback ports, pseudo-terminals and the work folder, and
  nothing that the user's file names. With `--real`, the `output` and `tower` sections alone are let through.
- Simulated results never reach the user's broker, and the copy's status page listens on loopback only.
- With `--attach` nothing is started. The plant stands in at the addresses in the user's file, and reads its journal.
"""

import ipaddress
import os
import secrets
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Self

import yaml

from appliance.errors import InputError
from appliance.journal.reader import Gap, JournalReader, Record, Search
from appliance.sim.scenario import Scenario
from appliance.stations.table import load_station, template
from appliance.web.tokens import served_address

# A real `linesift run` process under the simulator's control. It cannot outlive us, even if we are killed.

READY_S = 300.0
STOP_S = 15.0
# The kernel kills the child when the thread that started it ends. Asking for that between fork and exec would copy
# this large, threaded process, so a bare interpreter asks, checks that we still live, and becomes the station.
_TETHER = """
import ctypes, os, sys
ctypes.CDLL(None).prctl(1, 9)
if os.getppid() == int(sys.argv[1]):
    os.execv(sys.executable, [sys.executable, "-P", "-m", "appliance", "run", sys.argv[2]])
"""


class StationProcess:
    def __init__(self, log: Path):
        self.log = log
        self._parent = ThreadPoolExecutor(1, "station-parent")
        self._child: subprocess.Popen[bytes] | None = None
        self._ready = False
        self._address = f"linesift-{secrets.token_hex(8)}"
        self._notices = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._notices.bind("\0" + self._address)

    @property
    def pid(self) -> int | None:
        return None if self._child is None else self._child.pid

    @property
    def ready(self) -> bool:
        self._listen(0)
        return self._ready

    def start(self, station: Path) -> None:
        self.kill()
        with self.log.open("ab") as log:
            self._child = self._parent.submit(
                lambda: subprocess.Popen(
                    [sys.executable, "-S", "-P", "-c", _TETHER, str(os.getpid()), str(station)],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    env=os.environ | {"NOTIFY_SOCKET": "@" + self._address},
                    process_group=0,
                )
            ).result()

    def wait_ready(self) -> None:
        deadline = time.monotonic() + READY_S
        while not self._ready:
            self.check()
            if time.monotonic() > deadline:
                raise InputError(f"the station was not ready after {READY_S:.0f} s. Its log ends:\n{self._tail()}")
            self._listen(0.05)

    def check(self) -> None:
        """Raises if the station ended without being told to."""
        if self._child is not None and (status := self._child.poll()) is not None:
            raise InputError(f"the station ended with status {status}. Its log ends:\n{self._tail()}")

    def send(self, number: signal.Signals) -> None:
        if self._child is not None:
            self._child.send_signal(number)

    def stop(self) -> int | None:
        """SIGTERM, and SIGKILL if that is not enough. Gives the exit status."""
        child = self._child
        if child is None:
            return None
        self.send(signal.SIGTERM)
        self.send(signal.SIGCONT)
        try:
            child.wait(STOP_S)
        except subprocess.TimeoutExpired:
            pass
        finally:
            self.kill()
        return child.returncode

    def kill(self) -> None:
        child = self._child
        self._child = None
        if child is not None:
            child.kill()
            child.wait()
        self._listen(0)
        self._ready = False

    def close(self) -> None:
        self.stop()
        self._parent.shutdown()
        self._notices.close()

    def _listen(self, seconds: float) -> None:
        while select.select([self._notices], [], [], seconds)[0]:
            notice = self._notices.recv(256)
            seconds = 0
            self._ready = self._ready or notice == b"READY=1"

    def _tail(self) -> str:
        return "\n".join(f"  {line}" for line in self.log.read_text(errors="replace").splitlines()[-20:])


# What every plant needs: a work folder, a station file wired to the simulator, the station, and its journal.

REAL_SECTIONS = ("output", "tower")
SLACK_S = 0.1
"""How far a plant's time for a trigger and the station's may differ."""
COLLECT_EVERY, LATE_RECORD = timedelta(seconds=5), timedelta(seconds=30)
"""How often records are saved from a journal that prunes them, and how long after its trigger one may be written."""


def free_port() -> int:
    """For a station that listens."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def model_name(given: str) -> str:
    """A bundle from the command line, as a station file in any folder can name it."""
    return str(Path(given).resolve()) if "/" in given or Path(given).is_dir() else given


class Rig:
    """Another thread may set `enough`, after which a plant feeds no more items, or `abandoned`, which ends it."""

    def __init__(self, scenario: Scenario, folder: Path):
        self.folder = folder = folder.resolve()
        self.file = folder / "station.yaml"
        self._scenario = scenario
        self.started = threading.Event()
        self.enough = threading.Event()
        self.abandoned = threading.Event()
        self.began = datetime.now(UTC)
        self._clock_offset = self.began.timestamp() - time.monotonic()
        self._gaps: list[Gap] | None = None
        if scenario.station is None:
            self.file.write_text(template(scenario.kind), encoding="utf-8")
        config = load_station(scenario.station or self.file)
        self.settings: dict[str, Any] = _pruned(config.model_dump(mode="json"), _given(scenario.station or self.file))
        self.challenge = config.challenge
        self.first_job = config.first_job
        self.journal = config.journal.path if scenario.attach else folder / "journal.db"
        self._prunes = bool(config.journal.max_mb or config.journal.keep_days)
        self._collected: dict[tuple[int, int], Record] = {}
        self._collected_at = self.began
        self._theirs = set(_ends(self.settings)) if scenario.station else set()
        self.settings["journal"] = {**self.settings.get("journal", {}), "path": str(self.journal), "reserve_mb": 4}
        if scenario.model is not None:
            self.settings["model"] = model_name(scenario.model)
        self.settings.pop("mqtt", None)
        if page := self.settings.get("web"):
            self.settings["web"] = _on_loopback(page)
        if not scenario.real and (self.settings.get("tower") or {}).get("type", "coils") != "coils":
            del self.settings["tower"]
        self.process = StationProcess(folder / "station.log")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.process.close()

    @property
    def ready(self) -> bool:
        return self._scenario.attach or self.process.ready

    @property
    def page(self) -> str:
        """The status page's address, once the station serves one."""
        return served_address(self.journal) or ""

    def start(self, wait: bool = True) -> None:
        if self._scenario.attach:
            return
        self._refuse_real_devices()
        self.file.write_text(yaml.safe_dump(self.settings, sort_keys=False), encoding="utf-8")
        self._gaps = None
        self.process.start(self.file)
        if wait:
            self.wait_ready()

    def wait_ready(self) -> None:
        if not self._scenario.attach:
            self.process.wait_ready()
        self.started.set()

    def check(self) -> None:
        if self.abandoned.is_set():
            raise InputError("the run was abandoned.")
        self.process.check()
        if self._prunes and self.started.is_set() and datetime.now(UTC) > self._collected_at + COLLECT_EVERY:
            self._collect(max(self.began, self._collected_at - LATE_RECORD))

    def kill(self) -> None:
        self.process.kill()

    def pause(self) -> None:
        self.process.send(signal.SIGSTOP)

    def resume(self) -> None:
        self.process.send(signal.SIGCONT)

    def stop(self) -> None:
        self.check()
        self.process.stop()
        self._gaps = None

    def records(self) -> list[Record]:
        """This run's, samples included, in the order of their triggers. Some may have been pruned since."""
        self._collect(self.began)
        return sorted(self._collected.values(), key=lambda record: record.at)

    def gaps(self) -> list[Gap]:
        with JournalReader(self.journal) as reader:
            return reader.gaps(Search(since=self.began))

    def in_gap(self, moment: float) -> bool:
        """A gap record covers this moment on the monotonic clock. Ask once the run is over."""
        if self._gaps is None:
            self._gaps = self.gaps()
        return any(
            self.monotonic(gap.since) - SLACK_S <= moment
            and (gap.until is None or moment <= self.monotonic(gap.until) + SLACK_S)
            for gap in self._gaps
        )

    def monotonic(self, date: datetime) -> float:
        return date.timestamp() - self._clock_offset

    def _collect(self, since: datetime) -> None:
        self._collected_at = datetime.now(UTC)
        with JournalReader(self.journal) as reader:
            self._collected |= {(record.epoch, record.item): record for record in reader.records(Search(since=since))}

    def _refuse_real_devices(self) -> None:
        for key, section in self.settings.items():
            if self._scenario.real and key in REAL_SECTIONS:
                continue
            for end in _ends({key: section}):
                if end in self._theirs or not self._is_ours(*end):
                    raise InputError(
                        f"{self._scenario.station or self.file}: the simulator has no stand-in for {end[0]} {end[1]} "
                        f"under '{key}', and will not touch it. Run a copy of the file without that section."
                    )

    def _is_ours(self, key: str, value: str, port: object) -> bool:
        if key == "host":
            return value == "localhost" or (value.startswith("127.") and ipaddress.ip_address(value).is_loopback)
        return value.startswith("/dev/pts/") or Path(value).is_relative_to(self.folder)


def _on_loopback(page: dict[str, Any]) -> dict[str, Any]:
    """The file's own port, unless its station is running and has it."""
    try:
        socket.create_server(("127.0.0.1", page.get("port") or 0)).close()
    except OSError:
        page = page | {"port": 0}
    return page | {"listen": "127.0.0.1"}


def _ends(settings: Any) -> Iterator[tuple[str, str, object]]:
    """Everything outside the station that its settings name: hosts with their ports, serial ports, watched folders."""
    if isinstance(settings, dict):
        for key in ("host", "device", "folder"):
            if isinstance(settings.get(key), str | int):
                yield key, str(settings[key]), settings.get("port")
        settings = list(settings.values())
    if isinstance(settings, list):
        for part in settings:
            yield from _ends(part)


def _given(path: Path) -> Any:
    return yaml.safe_load(path.read_bytes())


def _pruned(full: Any, given: Any) -> Any:
    """The file's own keys with their checked values, so paths are absolute and defaults still follow other keys."""
    if not (isinstance(full, dict) and isinstance(given, dict)):
        return given if isinstance(full, dict) else full
    return {key: _pruned(full.get(str(key), value), value) for key, value in given.items()}
