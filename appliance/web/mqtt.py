"""Results and state to an MQTT broker. It only publishes: nothing that the broker sends affects the station.

- Each connection has a client of its own, so nothing that an earlier one queued can overtake the outbox's order.
- The retained state never goes on saying `ready` for a station that is gone. A hung loop is published as `lost`, a
  stop as `stopped`, and a kill or a cut wire by the broker, as the last will.
- MQTT 5 is tried first, because only there does a broker say that it refused a message.
"""

import json
import logging
import re
import secrets
import socket
import sqlite3
import threading
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from itertools import takewhile
from pathlib import Path
from typing import Any

from paho.mqtt.client import Client, MQTTv5, MQTTv311
from paho.mqtt.enums import CallbackAPIVersion

from appliance.errors import InputError
from appliance.journal.audit import masked
from appliance.journal.auxiliary import AuxiliaryDatabase
from appliance.journal.formats import plain
from appliance.journal.reader import JournalReader
from appliance.journal.schema import PRUNED
from appliance.journal.settings import MqttSettings
from appliance.messages import ItemResult, Notice, Report, Status

log = logging.getLogger(__name__)

# Messages not yet sent. The journal is the only queue, and a cursor in the auxiliary database is the only state.
#
# - Messages come in the order of writing, and the cursor moves only past those that the broker acknowledged. So an
#   outage or a kill can repeat a message, and never loses one or lets a later one arrive first.
# - Records that were pruned before they could be sent are reported as gaps.
# - The first run starts at the present boot. Older records are not sent.

BATCH = 200


@dataclass(frozen=True, slots=True)
class Cursor:
    """The last record's epoch, and the numbers of the last record, the last gap and the last loss to pruning."""

    epoch: int
    record: int
    gap: int
    pruned: int = 0


@dataclass(frozen=True, slots=True)
class MqttMessage:
    topic: str
    body: dict[str, Any]
    after: Cursor


class Outbox:
    def __init__(self, reader: JournalReader, auxiliary: AuxiliaryDatabase):
        self._reader = reader
        self._auxiliary = auxiliary
        auxiliary.db.execute("PRAGMA synchronous = NORMAL")  # A cursor set back by a power cut only repeats messages.
        row = auxiliary.db.execute("SELECT position FROM cursors WHERE name = 'mqtt'").fetchone()
        boot = Cursor(*reader.before_this_boot())
        cursor = Cursor(**json.loads(row[0])) if row else boot
        restored = cursor.epoch != boot.epoch and cursor.record > boot.record  # from a backup, so numbers recur
        self.move(boot if restored else cursor)

    def waiting(self) -> list[MqttMessage]:
        """The next batch."""
        reader = self._reader
        cursor = self._cursor
        messages = []
        records = reader.records_after(cursor.record, BATCH)
        if (pruned := reader.pruned()) > max(cursor.record, cursor.pruned):
            lost = [gap for gap in reader.gaps() if gap.reason == PRUNED and gap.epoch >= cursor.epoch]
            messages = [MqttMessage("gap", {"seq": None, **plain(gap)}, cursor) for gap in lost]
            cursor = replace(cursor, pruned=pruned)
            messages[-1:] = [replace(message, after=cursor) for message in messages[-1:]]
        for number, gap in reader.gaps_after(cursor.gap, BATCH):
            cursor = replace(cursor, gap=number)
            messages.append(MqttMessage("gap", {"seq": number, **plain(gap)}, cursor))
        for number, record in records:
            cursor = replace(cursor, epoch=record.epoch, record=number)
            messages.append(
                MqttMessage("challenge" if record.sample else "result", {"seq": number, **plain(record)}, cursor)
            )
        return messages

    def move(self, cursor: Cursor) -> None:
        self._cursor = cursor
        with self._auxiliary.db as db:
            db.execute("INSERT OR REPLACE INTO cursors VALUES ('mqtt', ?)", (json.dumps(asdict(cursor)),))


# Results and state to an MQTT broker.

TURN_S = 0.1
RETRY_S = (0.25, 5.0)
ANSWER_S = 30.0
STATE_EVERY_S = 5.0
LOST_S = 3.0
FLUSH_S = 1.5
IN_FLIGHT = 10
"""The least that common brokers allow."""


class Sender:
    def __init__(self, settings: MqttSettings, journal: Path, kind: str, name: str):
        self._settings = settings
        self._journal = journal
        station = name or f"{socket.gethostname()}-{kind}"
        self._topic = (settings.topic or "linesift/" + re.sub(r"[^\w.-]", "_", station)).rstrip("/")
        self._who = {"station": station, "kind": kind}
        self._live: Status | None = None
        self._fault_reason = ""
        self._mqtt5 = True
        self._connected = False
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._work, name="mqtt", daemon=True)
        self._thread.start()

    def take(self, news: Status | ItemResult) -> None:
        if isinstance(news, Status):
            self._live = news

    def report(self) -> Report:
        notices = (Notice("mqtt", self._fault_reason),) if self._fault_reason else ()
        return Report(notices=notices, gauges={"mqtt_connected": float(self._connected)})

    def close(self) -> None:
        """What cannot be sent in a moment goes at the next start."""
        self._closing.set()
        self._thread.join(2 * FLUSH_S)

    def _work(self) -> None:
        rest = RETRY_S[0]
        while True:
            began = time.monotonic()
            try:
                with JournalReader(self._journal) as reader, AuxiliaryDatabase(self._journal, create=True) as auxiliary:
                    self._serve(Outbox(reader, auxiliary))
                return
            except (OSError, InputError, sqlite3.Error, UnicodeError) as error:
                host, port = self._settings.address
                fault_reason = f"results wait in the journal for the broker at {host}:{port}: {error}"
                if fault_reason != self._fault_reason:
                    log.warning("%s", fault_reason)
                self._fault_reason = fault_reason
            rest = RETRY_S[0] if time.monotonic() - began > RETRY_S[1] else min(2 * rest, RETRY_S[1])
            if self._closing.wait(rest):
                return

    def _serve(self, outbox: Outbox) -> None:
        will = self._who | {"online": False, "state": "lost", "reason": "the broker lost the connection"}
        link = _Link(self._settings, self._topic, will, self._mqtt5)
        try:
            try:
                link.wait(lambda: link.accepted)
            except OSError:
                self._mqtt5 = not self._mqtt5 if link.unanswered else self._mqtt5
                raise
            self._connected = self._mqtt5 = True
            self._send(link, outbox)
            stopped = link.publish("state", self._stamped({"online": False, "state": "stopped", "reason": ""}))
            link.wait(lambda: stopped in link.acknowledged)
            link.client.disconnect()
        finally:
            self._connected = False
            link.drop()

    def _send(self, link: "_Link", outbox: Outbox) -> None:
        told = None
        told_at = 0.0
        flush_by = None
        while flush_by is None or time.monotonic() < flush_by:
            if flush_by is None and self._closing.is_set():
                flush_by = time.monotonic() + FLUSH_S
            state = self._state()
            now = time.monotonic()
            sent = []
            if state != told or now - told_at >= STATE_EVERY_S:
                told = state
                told_at = now
                counts = self._live.counts if self._live else {}
                sent.append(link.publish("state", self._stamped(state | {"counts": counts})))
            messages = outbox.waiting()
            numbers = [link.publish(message.topic, self._who | message.body) for message in messages]
            try:
                link.wait_for({*sent, *numbers})
            finally:
                if done := len(list(takewhile(link.acknowledged.__contains__, numbers))):
                    outbox.move(messages[done - 1].after)
            link.acknowledged.clear()
            if self._fault_reason:
                self._fault_reason = ""
                log.info("the broker takes results again")
            if not messages:
                if flush_by is not None:
                    return
                link.turn()

    def _state(self) -> dict[str, Any]:
        if (live := self._live) is None:
            return {"online": True, "state": "starting", "reason": ""}
        if live.state != "starting" and time.monotonic() - live.beat > LOST_S:
            return {"online": False, "state": "lost", "reason": "the inspection loop has stopped turning"}
        fields = {
            name: getattr(live, name)
            for name in ("state", "reason", "epoch", "job", "job_name", "lot", "model", "checksum")
        }
        warnings = [notice.text for notice in live.notices if notice.warning and notice.topic != "mqtt"]
        return {"online": True, **fields, "reason": masked(live.reason), "warnings": list(map(masked, warnings))}

    def _stamped(self, state: dict[str, Any]) -> dict[str, Any]:
        return self._who | state | {"at": datetime.now(UTC).isoformat("T", "milliseconds")}


class _Link:
    """One connection, worked by the thread that made it. Whatever goes wrong with it is an OSError."""

    def __init__(self, settings: MqttSettings, topic: str, will: dict[str, Any], mqtt5: bool):
        self.accepted = False
        self.unanswered = True
        self.acknowledged: set[int] = set()
        self._topic = topic
        self._refusal = ""
        name = f"linesift{secrets.token_hex(7)}"
        protocol = MQTTv5 if mqtt5 else MQTTv311
        self.client = client = Client(CallbackAPIVersion.VERSION2, name, protocol=protocol, reconnect_on_failure=False)
        client.on_connect = self._on_connect
        client.on_publish = self._on_publish
        client.max_inflight_messages = IN_FLIGHT
        client.will_set(f"{topic}/state", json.dumps(will), qos=1, retain=True)
        if settings.username:
            client.username_pw_set(settings.username, settings.password())
        if settings.encrypted:
            client.tls_set_context(settings.tls_context())
        client.connect(*settings.address, keepalive=settings.keepalive_s)

    def publish(self, topic: str, body: dict[str, Any]) -> int:
        return self.client.publish(f"{self._topic}/{topic}", json.dumps(body), qos=1, retain=topic == "state").mid

    def turn(self) -> None:
        broken = self.client.loop(TURN_S)
        if self._refusal or broken:
            raise ConnectionError(self._refusal or "the connection ended. Check the broker, its port and TLS.")

    def wait(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + ANSWER_S
        while not condition():
            self.turn()
            if time.monotonic() > deadline:
                raise TimeoutError("it does not answer. Check the broker and the network.")

    def wait_for(self, numbers: set[int]) -> None:
        self.wait(lambda: numbers <= self.acknowledged)

    def drop(self) -> None:
        if connection := self.client.socket():
            connection.close()

    def _on_connect(self, client: Client, data: Any, flags: Any, reason: Any, properties: Any) -> None:
        self.accepted = not reason.is_failure
        self.unanswered = reason == "Unsupported protocol version"
        if reason.is_failure:
            self._refusal = f"it refused the connection: {reason}. Check mqtt.username and mqtt.password_file."

    def _on_publish(self, client: Client, data: Any, number: int, reason: Any, properties: Any) -> None:
        if reason.is_failure:
            self._refusal = f"it refused a message: {reason}. Let this user write to {self._topic}/#."
        else:
            self.acknowledged.add(number)
