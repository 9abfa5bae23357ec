import numpy as np

from appliance.io import events
from appliance.records import Frame, InspectionResult, Verdict
from appliance.stations.line.belt import BeltSettings
from appliance.stations.line.cameras import Camera
from appliance.stations.line.logic import (
    BIN_FULL,
    IN_A_ROW,
    AlarmSettings,
    Expose,
    Fire,
    Inspect,
    Line,
    Note,
    RecordGap,
    Settle,
)


class Driver:
    def __init__(self, **options):
        belt = BeltSettings(speed_mm_s=1000, part_mm=40, pitch_mm=100, gate_mm=1000)
        self.line = Line(belt, AlarmSettings(rejects_in_a_row=3), (0, 2), 0, lambda item: None, **options)
        self.now, self.parts, self.actions = 0.0, 0, []
        self.tell(events.OutputState(), events.CameraState())

    def tell(self, *told):
        for event in told:
            self.line.handle(event, self.now)
        self.actions += self.line.advance(self.now)

    def last(self, kind):
        return [action for action in self.actions if isinstance(action, kind)][-1]

    def part(self, verdict=Verdict.PASS, meanwhile=()):
        self.now, self.parts = self.now + 0.1, self.parts + 1
        self.tell(events.Trigger(self.parts, self.now, self.now), *meanwhile)
        self.tell(Frame(self.parts, self.now, self.now, np.array([[self.parts]])))
        self.tell(events.Inspected(self.parts, InspectionResult(verdict)))
        return self.last(Settle)


def test_rejects_in_a_row_latch_until_reset_and_acknowledging_only_silences():
    driver = Driver()
    for verdict in (Verdict.REJECT, Verdict.REJECT, Verdict.PASS, Verdict.REJECT, Verdict.FAULT):
        driver.part(verdict)
    assert driver.line.status.ready
    driver.part(Verdict.REJECT)
    driver.part(Verdict.PASS)
    assert driver.line.status.alarms == (IN_A_ROW,) and driver.line.status.buzzer
    driver.tell(events.Acknowledge())
    assert not driver.line.status.run and not driver.line.status.buzzer
    driver.tell(events.Reset())
    assert driver.line.status.ready


def test_a_full_bin_needs_emptying_and_then_a_reset():
    driver = Driver()
    driver.tell(events.OutputState(bin_full=True), events.Reset(), events.OutputState())
    assert driver.line.status.alarms == (BIN_FULL,)
    driver.tell(events.Reset())
    assert driver.line.status.run


def test_a_job_changes_between_items():
    driver = Driver()
    assert driver.part(meanwhile=[events.JobChange(2)]).job == driver.last(Inspect).job == 0
    assert driver.last(Expose).job == 2
    assert driver.part().job == driver.last(Inspect).job == 2


def test_nothing_passes_after_an_unknown_job_until_a_known_one():
    driver = Driver()
    driver.tell(events.JobChange(9))
    assert "job 9" in driver.part().result.inspection.reason
    driver.tell(events.JobChange(0))
    assert driver.part().result.inspection.verdict is Verdict.PASS


def test_missed_triggers_take_their_numbers():
    driver = Driver()
    driver.part()
    driver.tell(events.Missed(3, driver.now, "noise"))
    driver.parts += 3
    assert driver.last(RecordGap).items == range(2, 5)
    assert driver.part().result.item == 5 and driver.last(Settle).result.inspection.verdict is Verdict.PASS


def test_a_spoiled_part_faults_or_if_that_is_too_late_is_noted():
    driver = Driver()
    assert driver.part(meanwhile=[events.Spoiled(1, "touching")]).result.inspection == InspectionResult.fault(
        "touching"
    )
    driver.part()
    driver.tell(events.Spoiled(2, "crowded"))
    assert driver.last(Note).kind == "withdrawn"


def test_a_frame_keeps_the_word_of_the_camera_that_sent_it():
    driver = Driver()
    real = Frame(1, 0, 0, np.zeros((1, 1)))
    driver.tell(events.Trigger(1, 0, 0), real, events.CameraState(simulated=True))
    assert not driver.last(Inspect).simulated


def test_stopping_faults_what_is_in_flight():
    driver = Driver()
    driver.tell(events.Trigger(1, 0, 0))
    assert [action.result.inspection.verdict for action in driver.line.finish(0)] == [Verdict.FAULT]


def test_a_simulated_bundle_is_ready_only_on_a_simulated_camera():
    driver = Driver(simulated_jobs=[0])
    assert "camera is real" in driver.line.status.fault_reason
    driver.tell(events.CameraState(simulated=True))
    assert driver.line.status.ready


def test_a_camera_with_no_trigger_wire_is_fired_for_each_part():
    for wired in (True, False):
        driver = Driver(cameras=[Camera(wired=wired)])
        assert driver.part().result.inspection.verdict is Verdict.PASS
        assert driver.actions.count(Fire()) == (not wired)
