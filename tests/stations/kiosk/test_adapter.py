"""The kiosk's own link, the adapter, and two stand-in cards that replay packets, all on loopback."""

import resource
import socket
import struct
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest
import yaml

from appliance.errors import InputError
from appliance.imaging.captures.rig import load_rig
from appliance.io import receive_buffer
from appliance.stations.kiosk import adapter as dca1000
from appliance.stations.kiosk.adapter import Adapter, AdapterFile, CardCommand, CardError, answers
from appliance.stations.kiosk.array import ArrayLink, ArraySettings, ScanError
from tests.waiting import wait

RIG = {
    "format": "two-lane-qqii",
    "chirp": {"start_ghz": 77, "slope_mhz_per_us": 70, "sample_ksps": 5209, "samples": 256},
    "rx_mm": [[0, 0], [0, 1.9], [0, 3.8], [0, 5.7]],
    "rows": 2,
    "positions": 2,
    "row_pitch_mm": 2,
    "position_pitch_mm": 4,
    "conjugate": True,
    "range_offset_m": 0,
}
REPLIES = {code: struct.pack("<4H", 0xA55A, code, 0, 0xEEAA) for code in range(15)}
NO_DATA = struct.pack("<4H", 0xA55A, 0x0A, 1, 0xEEAA)


def captured(path):
    """The UDP payloads of a pcap file with their times, by destination port."""
    data, at, packets = path.read_bytes(), 24, {4096: [], 4098: []}
    while at < len(data):
        port, length = struct.unpack_from(">HH", data, at + 16 + 36)
        seconds, microseconds = struct.unpack_from("<II", data, at)
        packets[port].append((seconds + microseconds / 1e6, data[at + 16 + 42 : at + 16 + 34 + length]))
        at += 16 + struct.unpack_from("<I", data, at + 8)[0]
    return packets


@pytest.fixture(params=["made up", "real"])
def traffic(request):
    """A card's replies by command, and the timed packets of 16,384 bytes. The last comes 2 s late."""
    if request.param == "real":
        folder = request.getfixturevalue("real_data") / "dca1000"
        replies = {packet[2]: packet for _, packet in captured(folder / "commands.pcap")[4096]}
        return replies, captured(folder / "one-frame.pcap")[4098]
    return REPLIES, made_up(16384)


def made_up(size):
    data = np.random.default_rng(0).integers(-999, 999, size // 2).astype("<i2").tobytes()
    packets = [struct.pack("<IIH", at // 1456 + 1, at, 0) + data[at : at + 1456] for at in range(0, size, 1456)]
    return [(2.0 if len(packet) < 1466 else 0.0, packet) for packet in packets]


class Card(threading.Thread):
    """After START it sends its packets at their own times, until STOP. With none, it reports that it gives up."""

    def __init__(self, replies, packets):
        super().__init__(daemon=True)
        self.replies, self.packets, self.heard, self.open = replies, packets, [], True
        self.socket, self.sender = socket.socket(type=socket.SOCK_DGRAM), socket.socket(type=socket.SOCK_DGRAM)
        self.socket.bind(("127.0.0.2", 0))
        self.socket.settimeout(0.001)
        self.sender.bind(("127.0.0.2", 0))
        with socket.socket(type=socket.SOCK_DGRAM) as spare:
            spare.bind(("127.0.0.1", 0))
            ports = {"command_port": self.socket.getsockname()[1], "data_port": spare.getsockname()[1]}
        self.settings = {"address": "127.0.0.2", "local_address": "127.0.0.1"} | ports
        self.start()

    def run(self):
        due = []
        with self.socket, self.sender:
            while self.open:
                while due and due[0][0] <= time.monotonic():
                    self.sender.sendto(*due.pop(0)[1:])
                try:
                    request, host = self.socket.recvfrom(99)
                except TimeoutError:
                    continue
                self.heard.append(request[2])
                replies, packets = self.replies, self.packets  # a test may swap them meanwhile
                if request[2] in replies:
                    self.sender.sendto(replies[0x0A], host)
                    self.sender.sendto(replies[request[2]], host)
                now, data_port = time.monotonic(), (host[0], self.settings["data_port"])
                due = []
                if request[2] == CardCommand.START:
                    due = [(now + at - packets[0][0], packet, data_port) for at, packet in packets]
                    due = due or [(now, NO_DATA, host)]


@contextmanager
def kiosk(folder, cards, silence_s=20, **rig):
    (folder / "rig.yaml").write_text(yaml.safe_dump(RIG | rig))
    file = AdapterFile(rig=folder / "rig.yaml", cards=[card.settings for card in cards], port=0, silence_s=silence_s)
    with ExitStack() as stack:
        for card in cards:
            stack.callback(setattr, card, "open", False)
        adapter = stack.enter_context(Adapter(file))
        settings = ArraySettings(host="127.0.0.1", port=adapter.listener.getsockname()[1], silence_s=60)
        link = ArrayLink(settings, load_rig(file.rig).aperture())
        for work in (adapter.serve_one, link.serve):
            (thread := threading.Thread(target=work, daemon=True)).start()
            stack.callback(thread.join, 30)
        stack.callback(link.close)
        wait(lambda: not link.fault_reason)
        yield link


def test_packets_become_the_kiosks_rows_without_waiting_for_the_tail(tmp_path, traffic):
    replies, packets = traffic
    q0, q1, i0, i1 = np.frombuffer(b"".join(packet[10:] for _, packet in packets), "<i2").reshape(-1, 4).T
    expected = np.stack([i0 - 1j * q0, i1 - 1j * q1], 1).reshape(2, 8, 256)
    expected[-1, -1] = 0  # The tail cuts this chirp.
    stale = [(packets[0][0], packets[-1][1])]
    repeating = Card(
        replies, stale + packets[:3] + packets[2:-1]
    )  # Neither the last scan's tail nor a repeat does harm.
    cards = Card(replies, packets[:-1]), repeating
    with kiosk(tmp_path, cards) as link:
        assert not link.simulated
        for _ in range(2):
            rows = list(link.start(time.monotonic()))
            assert sorted((row.panel, row.row) for row in rows) == [(0, 0), (0, 1), (1, 0), (1, 1)]
            assert max(np.abs(row.echo - expected[row.row]).max() for row in rows) < 0.5
    assert cards[0].heard[:6] == [0x09, 0x01, 0x03, 0x0B, 0x05, 0x06]


def test_a_lost_packet_faults_one_scan(tmp_path, traffic):
    replies, packets = traffic
    cards = Card(replies, packets), Card(replies, packets[:7] + packets[8:])
    with kiosk(tmp_path, cards) as link:
        with pytest.raises(ScanError, match="1456 bytes were lost"):
            list(link.start(time.monotonic()))
        cards[1].packets = packets
        assert len(list(link.start(time.monotonic()))) == 4


@pytest.mark.parametrize("traffic", ["made up"], indirect=True)
def test_silence_faults_the_scan(tmp_path, traffic):
    replies, packets = traffic
    cards = Card(replies, packets), Card(replies, packets[:-2])
    with kiosk(tmp_path, cards, silence_s=1) as link:
        with pytest.raises(ScanError, match=r"no data after|does not answer"):
            list(link.start(time.monotonic()))
        cards[0].replies = {}
        with pytest.raises(ScanError, match="does not answer ALIVE"):
            list(link.start(time.monotonic()))


def test_scans_at_the_cards_own_pace_pass_with_the_default_timeout(tmp_path, traffic):
    default_s = AdapterFile.model_fields["silence_s"].default
    with kiosk(tmp_path, [Card(*traffic), Card(*traffic)], default_s) as link:
        assert [len(list(link.start(time.monotonic()))) for _ in range(6)] == [4] * 6


def test_a_trigger_too_many_or_too_few_faults_the_scan(tmp_path, monkeypatch):
    monkeypatch.setattr("appliance.stations.kiosk.adapter.SETTLE_S", (20, 20))  # A busy machine delays the card.
    cards = [Card(REPLIES, made_up(16384 + 4096)), Card(REPLIES, made_up(16384))]
    with kiosk(tmp_path, cards, silence_s=1) as link:
        with pytest.raises(ScanError, match=r"more than the rig file|does not answer"):
            list(link.start(time.monotonic()))
        cards[0].packets = made_up(16384 - 4096)
        with pytest.raises(ScanError, match=r"no data after|does not answer"):
            list(link.start(time.monotonic()))


@pytest.mark.parametrize("missed", [0, 1])
def test_a_tail_that_could_hide_a_frame_is_waited_for(tmp_path, missed):
    """Frames of 256 bytes, and a tail of 1,184."""
    rig = {"chirp": RIG["chirp"] | {"samples": 16}, "positions": 8}
    packets = [(0, packet) for _, packet in made_up(4096 - 256)] if missed else made_up(4096)
    with kiosk(
        tmp_path, [Card(REPLIES, packets), Card(REPLIES, packets)], silence_s=1 if missed else 20, **rig
    ) as link:
        if missed:
            with pytest.raises(ScanError, match=r"no data after|does not answer"):
                list(link.start(time.monotonic()))
        else:
            assert all(row.echo.any(axis=1).all() for row in link.start(time.monotonic()))


def test_a_card_that_gives_up_is_believed_at_once(tmp_path):
    cards = [Card(REPLIES, []), Card(REPLIES, [])]
    with kiosk(tmp_path, cards, silence_s=60) as link, pytest.raises(ScanError, match="gave up after 10 s"):
        list(link.start(time.monotonic()))


def test_it_warns_of_a_small_receive_buffer_and_of_a_slow_tail(tmp_path, monkeypatch):
    monkeypatch.setattr(receive_buffer, "LIMIT_FILE", tmp_path / "rmem_max")
    receive_buffer.LIMIT_FILE.write_text("212992")
    card = Card({}, [])
    card.open = False
    card.join()
    found = []
    for rig in ({}, {"rows": 400}, {"chirp": RIG["chirp"] | {"samples": 16}}):
        (tmp_path / "rig.yaml").write_text(yaml.safe_dump(RIG | rig))
        with Adapter(AdapterFile(rig=tmp_path / "rig.yaml", cards=[card.settings], port=0)) as adapter:
            found.append(" ".join(adapter.warnings()))
    assert not found[0] and "rmem_max is 212992" in found[1] and "array.silence_s" in found[2]


def test_the_configuration_commands_are_those_that_other_capture_programs_send(tmp_path):
    (tmp_path / "rig.yaml").write_text(yaml.safe_dump(RIG))
    rig = load_rig(tmp_path / "rig.yaml")
    sent = [dca1000.request(command, rig).hex() for command in (CardCommand.CONFIGURE, CardCommand.PACKETS)]
    assert sent == ["5aa50300060001020102031eaaee", "5aa50b000600be05350c0000aaee"]


def test_a_refusal_is_an_error():
    with pytest.raises(CardError, match="refused START"):
        answers(CardCommand.START, bytes.fromhex("5aa505000100aaee"))


def test_a_live_stream_cannot_be_left_to_auto(tmp_path):
    (tmp_path / "rig.yaml").write_text(yaml.safe_dump(RIG | {"conjugate": "auto"}))
    card = {"address": "127.0.0.2", "local_address": "127.0.0.1"}
    with pytest.raises(InputError, match="values for 'conjugate'"):
        Adapter(AdapterFile(rig=tmp_path / "rig.yaml", cards=[card]))


def test_the_command_cannot_dump_core(tmp_path):
    (tmp_path / "rig.yaml").write_text(yaml.safe_dump(RIG))
    card = Card({}, [])
    card.open = False
    card.join()
    (tmp_path / "a.yaml").write_text(yaml.safe_dump({"rig": "rig.yaml", "cards": [card.settings], "port": 0}))
    words = [sys.executable, "-m", "appliance", "adapter", tmp_path / "a.yaml"]
    with subprocess.Popen(words, stderr=subprocess.PIPE) as adapter:
        try:
            assert b"waiting for the kiosk" in adapter.stderr.readline()
            assert resource.prlimit(adapter.pid, resource.RLIMIT_CORE) == (0, 0)
        finally:
            adapter.kill()
