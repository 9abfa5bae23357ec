import numpy as np
import pytest

from appliance.io import events
from appliance.io.clock import Reading
from appliance.records import Finding, Frame, InspectionResult, Verdict, cause_classes
from appliance.stations.line.belt import BeltSettings
from appliance.stations.line.cameras import Camera, combined
from appliance.stations.line.logic import AlarmSettings, Expose, Inspect, Line, Settle, Withdraw
from appliance.stations.line.outputs.encoder import Encoder
from appliance.stations.line.pairing import NO_FRAME
from appliance.stations.line.tracker import NOT_REACHED

BELT = BeltSettings(speed_mm_s=1000, part_mm=40, pitch_mm=100, gate_mm=2010, lead_ms=0)
GOOD = InspectionResult(Verdict.PASS, score=0.1)
DENT = InspectionResult(Verdict.REJECT, "dent", (Finding("dent", 0.9),), 0.9, {"body": 9.6})
PRIMER = InspectionResult(Verdict.REJECT, "primer", (Finding("primer", 0.7),), 0.7, {"pocket": 4.4})


def play(timeline, measured=False):
    """The head camera is 250 mm down the belt. An event is its time, itself and its camera. Each frame is good."""
    cameras = [Camera(), Camera("head", distance_mm=250)]
    line, actions = Line(BELT, AlarmSettings(), (0, 2), 0, lambda item: None, cameras, measured), []
    start = [(-1, events.OutputState(), "main"), *((-1, events.CameraState(), each.name) for each in cameras)]
    turns = [(turn / 50, None, "") for turn in range(200)]
    for now, event, camera in sorted([*start, *timeline, *turns], key=lambda each: each[0]):
        if event is not None:
            line.handle(event, now, camera)
        for action in line.advance(now):
            actions.append((now, action))
            if isinstance(action, Inspect):
                line.handle(events.Inspected(action.item, GOOD), now, action.camera)
    return actions


def frame(number, at):
    return Frame(number, at, at, np.array([[number]]))


def part(number, head_after_s=0.25):
    at = number / 10
    frames = [(at, "main", 10 + number)] + [(at + (head_after_s or 0), "head", 50 + number)] * bool(head_after_s)
    return [
        (at, events.Trigger(number, at, at), "main"),
        *((taken + 0.001, frame(id, taken), camera) for taken, camera, id in frames),
    ]


def results(actions):
    return [action.result for _, action in actions if isinstance(action, Settle)]


def test_a_part_passes_only_once_every_camera_has_proven_it():
    first, second, third = results(play([*part(1), *part(2, head_after_s=None), *part(3)]))
    assert [first.inspection, first.frames, third.inspection, third.frames] == [GOOD, {"head": 51}, GOOD, {"head": 53}]
    assert (second.inspection.verdict, second.inspection.reason) == (Verdict.FAULT, f"{NO_FRAME} (camera head)")


def test_with_an_encoder_a_slow_belt_costs_no_part_and_a_stopped_one_says_so():
    slow = [event for number in (1, 2, 3) for event in part(number, head_after_s=0.5)]
    reached = [(at + 0.03, events.Reached(n, 250, at, at), "main") for n, at in ((1, 0.6), (2, 0.7), (3, 0.8))]
    *passed, stopped = results(play([*slow, *reached, *part(4, head_after_s=None)], measured=True))
    assert [(each.inspection, each.frames["head"]) for each in passed] == [(GOOD, 51), (GOOD, 52), (GOOD, 53)]
    assert stopped.inspection.reason == f"{NOT_REACHED} (camera head)"


def test_a_part_that_a_stop_left_short_of_a_late_camera_does_not_pass_the_next_one():
    """The head camera is a period late, so with one part stranded both ends of the stop look right."""
    times = [0.1, 0.2, 0.3, 0.4, 3.0, 3.1, 3.2]
    timeline = [(0.45, events.OutputState(stopped="stop"), "main"), (2.9, events.OutputState(), "main")]
    for number, at in enumerate(times, 1):
        timeline += [(at, event, "main") for event in (events.Trigger(number, at, at), frame(number, at))]
    timeline += [(at + 0.25, frame(number, at + 0.25), "head") for number, at in enumerate(times[1:], 1)]
    assert [result.inspection.verdict for result in results(play(timeline))] == [Verdict.FAULT] * 7


def test_a_pass_of_several_cameras_is_withdrawn_once():
    actions = play([*part(1), *((1, events.Spoiled(1, "crowded"), "main"),) * 2])
    assert [action for _, action in actions if isinstance(action, Withdraw)] == [Withdraw(1, "withdrawn: crowded")]


def test_a_camera_keeps_the_old_jobs_exposure_until_its_last_part_has_gone_by():
    actions = play([*part(1), (0.15, events.JobChange(2), "main")])
    changed = {action.camera: now for now, action in actions if isinstance(action, Expose) and action.job == 2}
    assert changed["main"] == 0.15 and 0.35 < changed["head"] < 0.4


def test_one_result_has_every_cameras_findings_and_dimensions():
    both = combined({"main": DENT, "head": PRIMER, "mouth": InspectionResult.fault("dark")})
    assert (both.verdict, both.reason, both.score) == (Verdict.REJECT, "dent, primer (camera head)", 0.9)
    assert [finding.camera for finding in both.findings] == [None, "head"]
    assert both.dimensions == {"body": 9.6, "pocket": 4.4}
    assert cause_classes(both.reason, both.findings) == {"dent", "primer"}


@pytest.mark.parametrize("pace", [lambda at: 1, lambda at: 0.4, lambda at: float(not 0.2 < at < 1.3)])
def test_the_encoder_brackets_the_time_at_which_a_part_reaches_a_camera(pace):
    travel = np.cumsum([pace(ms / 1000) for ms in range(3000)])
    encoder, reached = Encoder(1000, {250: 250}), []
    for ms in range(0, 3000, 50):
        if ms == 150:
            encoder.trigger(7, 117)
        reached += encoder.status(int(travel[ms]), ms, Reading(ms / 1000), ms / 1000)
    (event,) = reached
    truth = np.searchsorted(travel, travel[117] + 250) / 1000
    assert event.tag == 7 and event.earliest - 0.003 <= truth <= event.latest + 0.003
    assert event.latest - event.earliest < (0.003 if pace(0) == 1 else 0.1)
