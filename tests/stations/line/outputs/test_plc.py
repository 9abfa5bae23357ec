import re
import subprocess
import threading
from contextlib import closing

import pytest

from appliance.errors import InputError
from appliance.io import events
from appliance.records import Verdict
from appliance.sim.rig import free_port
from appliance.stations.line.belt import BeltSettings
from appliance.stations.line.outputs.plc import PlcOutput, PlcSettings
from appliance.stations.line.outputs.plc_handshake import MAX_RESULTS, STALE, UNCOLLECTED, UNWATCHED, WITHDRAWN
from firmware_io.modbus import ModbusClient, ModbusError
from firmware_io.plc_map import Command, ControlBlock, Error, Offline, State
from tests.waiting import wait

BELT = BeltSettings(speed_mm_s=250, part_mm=40, pitch_mm=85, gate_mm=750)
READY = events.LineStatus(fault_reason="")


class Plc:
    def __init__(self, **settings):
        self.station = PlcSettings(type="plc", **settings).handshake(9, BELT, 0)
        self.station.show(READY, 0)

    def write(self, bits=0, now=0.0, **fields):
        return self.station.write(0, ControlBlock(Command.TRIGGER_ENABLE | bits, **fields).words(), now)

    def pulse(self, bits, **fields):
        return self.write(bits, **fields) + self.write(**fields)

    def inspect(self, item, verdict):
        self.station.act(self.pulse(Command.TRIGGER, item=item)[-1].tag, verdict)

    def drain(self):
        while (status := self.station.poll(0)).bits & State.RESULT_VALID:
            assert self.station.status(0) == status
            self.write(Command.RESULT_ACK)
            assert not self.station.status(0).bits & (State.RESULT_VALID | State.PASS)
            self.write()
            yield status.result_item, status.verdict


def test_results_queue_and_each_holds_until_it_is_acknowledged():
    plc = Plc()
    for verdict in Verdict:
        plc.inspect(0, verdict)
    assert list(plc.drain()) == [(1, 1), (2, 2), (3, 3)]


def test_an_overrun_keeps_the_result_on_show_and_the_newest():
    plc = Plc()
    for item in range(1, MAX_RESULTS + 3):
        plc.inspect(item, Verdict.PASS)
    assert plc.station.status(0).error == Error.OVERRUN
    assert [item for item, _ in plc.drain()] == [1, *range(4, MAX_RESULTS + 3)]
    assert plc.pulse(Command.RESET) == [events.Reset()] and plc.station.status(0).error == Error.NONE


def test_a_restarted_plc_cannot_collect_an_old_pass_under_a_new_id():
    plc = Plc()
    plc.inspect(1, Verdict.PASS)
    plc.pulse(Command.TRIGGER, item=1)
    assert list(plc.drain()) == [(1, 3)]


def test_a_jump_in_ids_is_a_gap():
    plc = Plc()
    plc.inspect(1, Verdict.PASS)
    assert plc.pulse(Command.TRIGGER, item=5)[0].count == 3


def test_an_id_that_falls_back_is_blamed_on_a_restart():
    plc = Plc()
    plc.inspect(90, Verdict.PASS)
    gap, trigger = plc.pulse(Command.TRIGGER, item=1)
    assert gap.count is None and "restarted" in gap.reason and not trigger.fault_reason


def test_the_wrong_word_order_faults_by_name_and_invents_no_items():
    plc = Plc()
    plc.inspect(1 << 16, Verdict.PASS)
    gap, trigger = plc.pulse(Command.TRIGGER, item=2 << 16)
    assert gap.count is None and "word_order" in trigger.fault_reason


def test_a_stamped_trigger_lies_between_what_the_clock_and_the_arrival_say():
    plc = Plc()
    plc.write(now=10, clock_ms=2000)
    (stamped,) = plc.write(Command.TRIGGER, now=10.9, trigger_ms=2100, clock_ms=2300)
    assert (stamped.earliest, stamped.latest) == pytest.approx((10.1, 10.7), abs=0.005)
    plc.write()
    (bare,) = plc.write(Command.TRIGGER, now=11)
    assert (bare.earliest, bare.latest) == (10.98, 11)


def test_a_trigger_without_a_time_may_have_waited_through_a_silence():
    plc = Plc()
    for scan in range(10):
        plc.write(now=scan / 20)
    for scan in range(5):
        plc.write(now=1.2 + scan / 100)
    (held,) = plc.write(Command.TRIGGER, now=1.25)
    assert (held.earliest, held.latest) == (0.45, 1.25)
    for scan in range(26, 32):
        plc.write(now=scan / 20)
    (prompt,) = plc.write(Command.TRIGGER, now=1.6)
    assert (prompt.earliest, prompt.latest) == (1.55, 1.6)


@pytest.mark.parametrize(("on", "off", "behind"), [(2, 2, True), (1, 3, False), (10, 10, False)])
def test_a_plc_whose_handshakes_come_back_to_back_has_not_caught_up_after_a_silence(on, off, behind):
    plc, scan_s = Plc(), 0.4 / (on + off)
    for scan in range(10):
        plc.write(now=scan / 20)
    levels = ([Command.TRIGGER] * on + [0] * off) * 8
    *_, last = (event for scan, bits in enumerate(levels) for event in plc.write(bits, now=2 + scan * scan_s))
    assert (last.earliest == 0.45) == behind


def test_an_old_write_faults_and_the_count_goes_on_from_the_newest():
    plc = Plc()
    plc.inspect(1, Verdict.PASS)
    plc.inspect(3, Verdict.PASS)
    assert plc.pulse(Command.TRIGGER, item=2)[-1].fault_reason == STALE
    (following,) = plc.pulse(Command.TRIGGER, item=4)
    assert not following.fault_reason


@pytest.mark.parametrize(("first", "faults"), [(60, 10), (2, 4)], ids=["old writes", "a restart whose 1 was lost"])
def test_ids_that_fall_back_in_order_are_a_restart_only_if_the_plc_could_have_counted_so_far(first, faults):
    plc = Plc()
    plc.inspect(80, Verdict.PASS)
    reasons = [plc.pulse(Command.TRIGGER, item=item)[-1].fault_reason for item in range(first, first + 10)]
    assert reasons == [STALE] * faults + [""] * (10 - faults)


@pytest.mark.parametrize(("settings", "checked"), [({}, True), ({"without_job_check": True}, False)])
def test_job_0_is_checked_like_any_other(settings, checked):
    plc = Plc(**settings)
    plc.station.show(events.LineStatus(2, ""), 0)
    assert ("wants job 0" in plc.pulse(Command.TRIGGER)[0].fault_reason) == checked


def test_a_pass_that_is_not_collected_before_the_gate_is_withdrawn():
    plc = Plc()
    plc.inspect(1, Verdict.PASS)
    assert plc.station.show(READY, 2.9) == []
    assert plc.station.show(READY, 3) == [events.Spoiled(1, UNCOLLECTED)]
    assert list(plc.drain()) == [(1, 3)]


@pytest.mark.parametrize(("stalled_at", "withdrawn"), [(1, [events.Spoiled(1, UNWATCHED)]), (2.8, [])])
def test_a_stalled_heartbeat_withdraws_the_passes_that_are_still_before_the_gate(stalled_at, withdrawn):
    plc = Plc()
    plc.inspect(1, Verdict.PASS)
    assert list(plc.drain()) == [(1, 1)]
    for now in (scan / 20 for scan in range(80)):
        if now <= stalled_at:
            assert plc.station.show(READY, now) == []
        plc.station.poll(now)
    assert plc.station.show(READY, 4) == withdrawn


def test_a_trigger_while_offline_or_under_the_wrong_job_is_an_item_that_faults():
    plc = Plc()
    assert plc.pulse(Command.TRIGGER | Command.SET_OFFLINE)[0].fault_reason
    assert "job 4" in plc.pulse(Command.TRIGGER, job=4)[0].fault_reason


def test_a_job_change_is_answered_once_the_station_has_made_it():
    plc = Plc()
    assert plc.write(Command.JOB_EXECUTE, job=4) == [events.JobChange(4)]
    answers = []
    for status in (READY, events.LineStatus(4, ""), events.LineStatus(0, "no such job", refused_job=4)):
        plc.station.show(status, 0)
        answers.append(plc.station.status(0).bits & (State.JOB_DONE | State.JOB_FAILED))
    assert answers == [0, State.JOB_DONE, State.JOB_FAILED]


def test_heartbeat_and_online_hang_on_the_inspection_loop():
    station = Plc().station
    assert station.status(5).heartbeat == station.status(0).heartbeat
    assert station.status(5).offline == Offline.HUNG and not station.status(5).bits & State.ONLINE
    station.show(READY, 5)
    assert station.status(5).heartbeat == 50 and station.status(5).bits & State.ONLINE


@pytest.fixture
def served(monkeypatch):
    monkeypatch.setattr("appliance.stations.line.outputs.plc_handshake.HUNG_S", 600)
    settings, heard = PlcSettings(type="plc", port=free_port()), []
    with closing(PlcOutput(settings, BELT)) as output:
        threading.Thread(target=output.serve, args=(heard.append,), daemon=True).start()
        output.show(READY)
        yield output, settings, heard


def test_mbpoll_completes_the_handshake_from_the_documented_numbers(tool, served):
    output, settings, heard = served

    def mbpoll(address, *values, count=1, table=4):
        words = [
            "-0",
            "-1",
            "-t",
            table,
            "-o",
            "10",
            "-p",
            settings.port,
            "-r",
            address,
            *([] if values else ["-c", count]),
        ]
        command = [tool("mbpoll"), *map(str, [*words, "127.0.0.1", *values])]
        printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        return [int(value) for value in re.findall(r"^\[\d+\]:\s+(\d+)", printed, re.MULTILINE)]

    mbpoll(0, 1)
    assert mbpoll(100)[0] & 0b111111 == 0b000011
    mbpoll(0, 3, 0, 1, 4711)
    assert mbpoll(100)[0] & 0b111111 == 0b001101
    mbpoll(0, 1)
    assert heard[-1].tag == 65536 + 4711
    output.act(heard[-1].tag, Verdict.PASS)
    status = mbpoll(100, count=12)
    assert status[0] & 0b111111 == 0b110011 and status[6:] == [1, 4711, 1, 4711, 1, 1]
    assert mbpoll(106, count=6, table=3) == status[6:]
    mbpoll(0, 5)
    assert mbpoll(100)[0] & 0b111111 == 0b000011


def test_a_results_dimensions_are_read_with_its_id_until_it_is_acknowledged(served):
    output, settings, _ = served
    with closing(ModbusClient.tcp(settings.host, settings.port, timeout=10)) as client:
        for item, verdict in ((7, Verdict.REJECT), (8, Verdict.FAULT)):
            client.write_registers(0, [3, 0, 0, item])
            client.write_registers(0, [1])
            output.act(item, verdict, [9.652, 0.0004])
        assert list(client.read_registers(120, 36)) == [0, 7, 2, 0, *divmod(96520, 65536), 0, 4, *[0] * 28]
        client.write_registers(0, [5])
        assert not any(client.read_registers(120, 36))
        client.write_registers(0, [1])
        assert list(client.read_registers(120, 6)) == [0, 8, 0, 0, 0, 0]


def test_dimensions_follow_the_word_order():
    station = PlcSettings(type="plc", word_order="low_first").handshake(9, BELT, 0)
    station.write(0, [3, 0, 5, 0], 0)
    station.act(5, Verdict.PASS, [9.652])
    assert station.dimensions()[:6] == [5, 0, 1, 0, 96520 - 65536, 1]


def test_the_plc_can_say_that_it_withdrew_a_pass(served):
    _, settings, heard = served
    with closing(ModbusClient.tcp(settings.host, settings.port, timeout=10)) as client:
        client.write_registers(20, [1, 5])
    wait(lambda: events.Spoiled(65541, WITHDRAWN) in heard)


def test_a_client_cannot_write_a_result_and_a_port_in_use_is_refused(served, caplog):
    _, settings, _ = served
    with closing(ModbusClient.tcp(settings.host, settings.port, timeout=10)) as client:
        for request in (lambda: client.write_registers(110, [1]), lambda: client.read_registers(100, 13)):
            with pytest.raises(ModbusError, match="exception 2"):
                request()
    assert "write registers 110 to 110" in caplog.text and "read registers 100 to 112" in caplog.text
    with pytest.raises(InputError, match=r"output\.port"):
        PlcOutput(settings, BELT)


@pytest.mark.parametrize(("alarms", "waiting"), [((), [True, False]), (("the bin is full",), [True, True])])
def test_a_pass_is_before_the_gate_until_the_belt_has_carried_it_there(alarms, waiting):
    plc = Plc()
    plc.inspect(1, Verdict.PASS)
    assert list(plc.drain()) == [(1, 1)]
    seen = []
    for now in (1, 2 * BELT.budget_s):
        plc.station.show(events.LineStatus(0, "", alarms), now)
        seen.append(plc.station.before_gate(1, now))
    assert seen == waiting
