import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.io.events import BadFrame, Trigger
from appliance.records import Frame, InspectionResult, Verdict
from appliance.stations.line import pairing as reasons
from appliance.stations.line.belt import BeltSettings
from appliance.stations.line.item import FIRED_EARLY, FIRED_LATE
from appliance.stations.line.pairing import PairingState
from appliance.stations.line.tracker import IN_FLIGHT, Tracker

PERIOD, BUDGET = 0.1, 1.0
BELT = BeltSettings(speed_mm_s=1000, part_mm=40, pitch_mm=100, gate_mm=1010, lead_ms=0)
FROZEN = "frozen: this picture came before; the camera or its driver is repeating a buffer"
GOOD = InspectionResult(Verdict.PASS)


def frame(frame_id, part, captured=None):
    return Frame(frame_id, part * PERIOD if captured is None else captured, 0, np.array([[part]]))


def trigger(part, **more):
    return Trigger(part, part * PERIOD, part * PERIOD, **more)


def play(timeline, **options):
    """Judges every frame good at once. Gives each settled item, with the part that its picture showed."""
    tracker, shown, settled = Tracker(BELT, **options), {}, []
    tracker.pairing.camera("", -1)
    for now, event in [*sorted(timeline, key=lambda pair: pair[0]), (1000, None)]:
        if isinstance(event, Trigger):
            tracker.trigger(event, 0, now)
        elif event is not None:
            tracker.frame(event, now)
        while work := tracker.take_work(now):
            shown[work[0].number] = work[1][0, 0]
            tracker.inspected(work[0].number, GOOD)
        settled += [(item := tracker.release(), shown.get(item.number), now) for _ in range(tracker.review(now))]
    return settled


def outcomes(timeline, **options):
    return [item.inspection.reason or "pass" for item, _, _ in play(timeline, **options)]


def steady(frames):
    """Part n is triggered at n periods, and its frame, if it has one, comes just after."""
    timeline = [(part * PERIOD, trigger(part)) for part in range(len(frames))]
    timeline.append((0.7, None))
    return timeline + [(part * PERIOD + 0.01, sent) for part, sent in enumerate(frames) if sent]


MISHAPS = ["none"] * 6 + ["lost", "unexposed", "unheard", "repeated", "spurious", "restart", "torn", "frozen"]
delays = st.sampled_from([0.001, 0.03, 0.1, 0.25, 0.7, 1.3])


@given(
    st.lists(st.tuples(st.sampled_from(MISHAPS), delays, delays, st.floats(-0.03, 0.03)), max_size=30),
    st.sampled_from([1, 65_520]),
)
def test_a_pass_is_always_on_time_and_from_the_parts_own_picture(script, frame_id):
    timeline, triggered, heard_at = [], [], 0
    for part, (mishap, trigger_delay, frame_delay, clock_error) in enumerate(script):
        at = part * PERIOD
        if mishap != "unheard":
            heard_at = max(heard_at, at + trigger_delay)
            timeline.append((heard_at, trigger(part)))
            triggered.append(part)
        if mishap == "unexposed":
            continue
        frame_id = 1 if mishap == "restart" else frame_id % 65535 + 1
        sent = frame(frame_id, part, at + clock_error)
        if mishap == "torn":
            sent = BadFrame(frame_id, at, "torn")
        timeline += [(at + frame_delay, sent)] * {"lost": 0, "repeated": 2}.get(mishap, 1)
        if mishap in ("spurious", "frozen"):
            frame_id = frame_id % 65535 + 1
            timeline.append((at + frame_delay, frame(frame_id, part, at + PERIOD / 2)))
    settled = play(timeline)
    assert [item.tag for item, _, _ in settled] == triggered
    for item, shown, left in settled:
        if item.inspection.verdict is Verdict.PASS:
            assert shown == item.tag
            assert left <= item.triggered + BUDGET


@given(st.lists(st.tuples(st.floats(0, 0.3), st.floats(0, 0.3)), max_size=30), st.sampled_from([1, 65_520]))
def test_delays_alone_cost_no_part(lateness, first_id):
    timeline, heard_at, sent_at = [], 0, 0
    for part, (trigger_delay, frame_delay) in enumerate(lateness):
        heard_at, sent_at = max(heard_at, part * PERIOD + trigger_delay), max(sent_at, part * PERIOD + frame_delay)
        timeline += [(heard_at, trigger(part)), (sent_at, frame((first_id + part - 1) % 65535 + 1, part))]
    assert set(outcomes(timeline)) <= {"pass"}


def test_a_lost_frame_costs_one_part_and_a_missed_exposure_two():
    assert outcomes(steady([frame(1, 0), None, frame(3, 2)])) == ["pass", reasons.NO_FRAME, "pass"]
    slipped = steady([frame(1, 0), None, frame(2, 2), frame(3, 3)])
    assert outcomes(slipped) == ["pass", reasons.NO_FRAME, reasons.SLIPPED, "pass"]


def test_the_right_count_does_not_excuse_the_wrong_time():
    assert outcomes(steady([frame(1, 0), frame(2, 1, captured=0.15)]))[1].startswith("frames are stamped +50 ms")


def test_a_frozen_frame_is_noticed_even_if_its_original_was_never_judged():
    frames = [frame(1, 0), frame(7, 1), frame(8, 1, captured=0.2)]
    assert outcomes(steady(frames)) == ["pass", reasons.SLIPPED, FROZEN]


def test_a_frame_that_fits_two_triggers_faults_both():
    timeline = [(0.1, Trigger(0, 0, 0.1)), (0.1, Trigger(1, 0, 0.1)), (0.11, frame(1, 0))]
    assert outcomes(timeline) == [reasons.TRIGGER_LATE] * 2


def test_a_camera_that_alternates_two_buffers_is_frozen():
    frames = [frame(part + 1, part % 2, captured=part * PERIOD) for part in range(6)]
    assert outcomes(steady(frames)) == ["pass"] * 2 + [FROZEN] * 4


def test_a_restart_does_not_thaw_a_frozen_camera():
    tracker = Tracker(BELT)
    for number in range(2):
        tracker.frame(frame(number, 0), 0)
    assert outcomes(steady([frame(7, 0)]), memory=PairingState(0.0, tracker.memory.frozen)) == [FROZEN]


def fed(times, delay_s=0.0, first=0):
    """Frames are stamped `delay_s` after their triggers. Triggers before the `first` are not heard."""
    triggers = [(at, Trigger(part, at, at)) for part, at in enumerate(times)]
    frames = [(at + delay_s + 0.005, frame(part + 9, part, at + delay_s)) for part, at in enumerate(times)]
    return triggers[first:] + frames + [(at + 0.05, None) for at in times]


EVEN = [part * PERIOD for part in range(40)]


@pytest.mark.parametrize("memory", [None, PairingState(0.0)])
def test_a_delay_of_one_period_passes_nothing_and_is_named(memory):
    said = outcomes(fed(EVEN, PERIOD), memory=memory)
    assert "pass" not in said
    assert all("camera.delay_ms to 100" in reason for reason in said)


@pytest.mark.parametrize(("delay_s", "stated_s"), [(0.03, 0), (-0.03, 0), (PERIOD, PERIOD), (0.25, 0.23)])
def test_a_short_or_a_stated_delay_costs_no_part(delay_s, stated_s):
    settled = play(fed(EVEN, delay_s), delay_s=stated_s)
    assert [(item.inspection, shown) for item, shown, _ in settled] == [(GOOD, part) for part in range(40)]


def test_a_start_among_even_parts_needs_a_memory_or_a_gap():
    assert outcomes(fed(EVEN, first=3), memory=PairingState(0.0))[21:] == ["pass"] * 16
    said = outcomes(fed([*EVEN, 6.1, 6.2], first=3))
    assert all("Pause the feed for 2 s" in reason for reason in said[:-2])
    assert said[-2:] == ["pass"] * 2


@pytest.mark.parametrize(("delay_s", "passes"), [(0, True), (0.14, False)])
def test_uneven_spacing_shows_which_frame_is_whose(delay_s, passes):
    times = np.cumsum(np.random.default_rng(1).uniform(0.11, 0.17, 60)).tolist()
    assert ("pass" in outcomes(fed(times, delay_s, first=3))) == passes


def test_noise_a_period_before_the_feed_does_not_excuse_a_camera_that_is_a_period_late():
    times = [start + part * PERIOD for start in (0, 4, 8) for part in range(10)]
    triggers = [(at, Trigger(part, at, at)) for part, at in enumerate(times)]
    exposures = sorted([*times, 8 - PERIOD])
    frames = [(at + PERIOD, frame(number, number, at + PERIOD)) for number, at in enumerate(exposures)]
    assert "pass" not in outcomes(triggers + frames)


def test_a_missed_first_exposure_costs_one_feed():
    times = [start + part * PERIOD for start in (0, 4) for part in range(10)]
    triggers = [(at, Trigger(part, at, at)) for part, at in enumerate(times)]
    frames = [(at + 0.005, frame(number, number, at)) for number, at in enumerate(times[1:])]
    assert [said == "pass" for said in outcomes(triggers + frames)] == [False] * 10 + [True] * 10


def test_a_delay_that_creeps_up_to_a_period_does_not_become_the_next_parts():
    creeping = [frame(part + 1, part, part * PERIOD + min(part * 0.004, PERIOD)) for part in range(60)]
    timeline = [(sent.captured, sent) for sent in creeping] + [(part * PERIOD, trigger(part)) for part in range(60)]
    passed = [(item.tag, shown) for item, shown, _ in play(timeline) if item.inspection == GOOD]
    assert passed == [(part, part) for part in range(10)]


@pytest.mark.parametrize(("has_identity", "second"), [(True, "pass"), (False, IN_FLIGHT)])
def test_a_source_without_identity_allows_one_item_in_flight(has_identity, second):
    timeline = [
        (0, trigger(0, fire=True)),
        (0.1, trigger(1, fire=True)),
        (0.12, frame(1, 0, 0.01)),
        (0.13, frame(2, 1)),
    ]
    assert outcomes(timeline, has_identity=has_identity) == ["pass", second]


def test_a_camera_fired_late_would_see_the_next_part():
    assert outcomes([(0.09, trigger(0, fire=True)), (0.1, frame(1, 1))]) == [FIRED_LATE]


def test_a_picture_from_before_the_command_to_fire_is_the_last_parts():
    assert outcomes([(0.11, trigger(1, fire=True)), (0.12, frame(1, 0, captured=0.095))]) == [FIRED_EARLY]


def test_a_picture_that_a_fired_camera_may_have_taken_late_faults():
    late = Frame(1, 0.001, 0.3, np.array([[0]]), leeway=0.3)
    assert outcomes([(0, trigger(0, fire=True)), (0.3, late)], has_identity=False) == [FIRED_LATE]
