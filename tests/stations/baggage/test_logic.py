from copy import deepcopy
from dataclasses import replace

import pytest

from appliance.records import InspectionResult, Verdict
from appliance.stations.baggage import logic as baggage
from appliance.stations.baggage.inputs import Button
from appliance.stations.baggage.logic import BeltTimes, Lane
from appliance.stations.baggage.pairing import BEHIND, ODD_NAME, RENUMBERED, BagPairing

CLEAN, GUN = InspectionResult(Verdict.PASS), InspectionResult(Verdict.REJECT, "gun")


@pytest.fixture
def records():
    return []


def lane_for(records, sensed=True, refusal=None, lost_after_s=None, pairing=None):
    belt, pairing = BeltTimes(deadline_s=2, exit_s=4), pairing or (BagPairing() if sensed else None)
    lane = Lane(belt, pairing, lambda item: refusal, lambda bag: records.append(replace(bag)), lost_after_s)
    assert lane.advance(0)
    return lane


def show(lane, name, inspection=CLEAN, backlog=False, now=0, repeated=False):
    lane.picture_appeared(name, now, backlog)
    lane.inspected(name, 7, 0, inspection, repeated)


def reasons(records):
    return [(bag.item, bag.name, bag.inspection.reason) for bag in records]


def test_a_clean_bag_goes_on_and_a_gun_holds_the_belt_until_acknowledged(records):
    lane = lane_for(records)
    lane.bag_came(0)
    show(lane, "a")
    assert lane.advance(10)
    for name, inspection in (("b", GUN), ("c", CLEAN)):
        lane.bag_came(10)
        show(lane, name, inspection)
    assert not lane.advance(1000) and lane.alarm == "bag 2: gun"
    lane.acknowledge()
    assert lane.advance(1001)


def test_a_deadline_counts_only_while_the_belt_runs(records):
    lane = lane_for(records)
    lane.bag_came(0)
    assert not lane.advance(1.5, "share lost")
    assert lane.advance(100) and lane.advance(100.4)
    assert not lane.advance(100.6)
    assert reasons(records) == [(1, None, baggage.NO_PICTURE)]


def test_a_bag_cannot_pass_on_the_picture_of_the_one_ahead(records):
    lane = lane_for(records)
    lane.bag_came(0)
    lane.bag_came(1)
    show(lane, "first")
    show(lane, "second")
    assert reasons(records) == [(1, None, baggage.CROWDED), (2, "first", baggage.CROWDED), (3, "second", baggage.LATE)]
    lane.acknowledge()
    lane.bag_came(2)
    show(lane, "third")
    assert lane.advance(2) and records[-1].inspection == CLEAN


def test_a_pass_that_comes_after_the_deadline_changes_nothing(records):
    lane = lane_for(records, sensed=False)
    lane.picture_appeared("a", 0)
    assert not lane.advance(3)
    lane.inspected("a", 7, 0, CLEAN)
    assert [(bag.inspection.reason, bag.stamp) for bag in records] == [(baggage.UNFINISHED, n) for n in (None, 7)]


def test_nothing_passes_while_the_journal_refuses(records):
    lane = lane_for(records, sensed=False, refusal="disk full")
    show(lane, "a")
    assert not lane.advance(0) and records[0].inspection == InspectionResult.fault("disk full")


def test_the_belt_waits_for_pictures_from_before_the_start(records):
    lane = lane_for(records)
    lane.picture_appeared("old", 0, backlog=True)
    assert not lane.advance(0) and not lane.advance(60)
    lane.inspected("old", 7, 0, CLEAN)
    assert lane.advance(61)


class Bags:
    """Bags 10 s apart, and an operator who acknowledges every alarm."""

    def __init__(self, **options):
        self.records, self.now = [], 0
        self.lane = lane_for(self.records, **options)

    def send(self, *names, repeated=False):
        """The next bag's last reason, where these files appear for it."""
        self.lane.acknowledge()
        self.lane.advance(self.now)
        self.lane.bag_came(self.now)
        item = self.lane.items
        for name in names:
            show(self.lane, name, now=self.now, repeated=repeated)
        self.now += 10
        self.lane.advance(self.now)
        return [bag.inspection.reason for bag in self.records if bag.item == item][-1]


@pytest.mark.parametrize("pattern", ["{}.png", "20270102_{0:04}_1{0:02}7.tif", "bag {:c}.png", "latest.png"])
def test_no_bag_passes_while_the_machine_is_a_file_behind(pattern):
    bags, names = Bags(), [pattern.format(65 + number) for number in range(20)]
    assert [bags.send(name) for name in names[:5]] == [""] * 5
    assert bags.send() == baggage.NO_PICTURE
    assert [bags.send(name) for name in names[5:15]] == [BEHIND] * 10
    bags.send(names[15], names[16])
    assert bags.send(names[17]) == ""


@pytest.mark.parametrize(("before", "cost"), [(1, 2), (2, 1), (3, 0)])
def test_a_counter_in_the_names_shows_that_a_file_was_lost(before, cost):
    bags = Bags()
    for number in range(before):
        bags.send(f"b{number}.png")
    bags.send()
    assert [bags.send(f"b{before + n}.png") for n in (1, 2, 3)] == [BEHIND] * cost + [""] * (3 - cost)
    assert bags.send(f"b{before}.png") == baggage.NO_PICTURE


def test_without_a_counter_a_lost_file_takes_a_reset_or_the_time_that_the_station_file_gives():
    bags, waiting = Bags(), Bags(lost_after_s=15)
    assert (bags.send(), bags.send("a.png"), bags.lane.unpaired) == (baggage.NO_PICTURE, BEHIND, BEHIND)
    bags.lane.reset()
    assert bags.send("b.png") == ""
    waiting.send()
    waiting.lane.acknowledge()
    assert [waiting.lane.advance(now) for now in (14, 16, 17)] == [False, False, True]
    assert waiting.send("a.png") == ""


def test_a_doubt_outlives_a_restart_and_a_counter_ends_it_only_if_the_belt_was_stopped():
    bags = Bags()
    for names in (["1.png"], ["2.png"], ["3.png"], []):
        bags.send(*names)
    stopped = deepcopy(bags.lane.lasting_pairing())
    bags.lane.acknowledge()
    assert Bags(pairing=bags.lane.lasting_pairing()).send("5.png") == BEHIND
    assert Bags(pairing=deepcopy(stopped)).send("4.png") == BEHIND
    assert Bags(pairing=stopped).send("5.png") == ""


def test_a_second_picture_withdraws_the_pass():
    assert Bags().send("test card.png", "own.png") == baggage.TWO_PICTURES


def test_a_counter_that_jumps_costs_one_bag():
    bags = Bags()
    assert [bags.send(f"{n % 100}.png") for n in range(90, 103)] == [""] * 10 + [RENUMBERED, "", ""]


def test_a_file_that_the_next_bag_may_have_overwritten_proves_nothing(records):
    lane = lane_for(records)
    lane.bag_came(0)
    lane.picture_appeared("latest.png", 0)
    lane.bag_came(1)
    lane.inspected("latest.png", 7, 1.5, CLEAN)
    assert reasons(records) == [(1, "latest.png", baggage.OVERWRITTEN)]


@pytest.mark.parametrize(("held_s", "release"), [(1, ""), (4, "reset"), (60, "")])
def test_only_a_long_press_resets(held_s, release):
    button = Button()
    levels = [(0, True), (4, False), (5, True), (5 + held_s, False)]
    assert [button.read(*level) for level in levels] == ["", "", "acknowledge", release]


def test_the_minutes_in_a_name_are_no_counter():
    bags = Bags()
    for minute, name in enumerate(["12-00", "12-01", "12-02", "12-03", None, "12-05"]):
        bags.now = 60 * minute
        reason = bags.send(*[f"{name}.png"] if name else [])
    assert reason == BEHIND


def test_a_bag_at_the_sensor_at_a_start_is_owed_its_picture_unless_it_was_counted_before(records):
    new, counted = lane_for(records), lane_for(records, pairing=BagPairing(blocked=True))
    for lane in (new, counted):
        lane.sensor_read(0, 0, blocked=True)
        lane.advance(3)
    assert (new.in_doubt, counted.items) == (True, 0)


def test_a_bag_that_waited_while_the_sensor_was_unread_cannot_pass(records):
    lane = lane_for(records)
    lane.bag_came(0)
    lane.sensor_unread()
    show(lane, "a.png")
    assert reasons(records) == [(1, "a.png", baggage.BLIND)]


@pytest.mark.parametrize(("pattern", "then"), [("{}.png", ""), ("latest.png", BEHIND)])
def test_after_an_old_picture_only_a_counter_shows_that_the_bags_own_will_not_come(pattern, then):
    bags = Bags()
    for number in range(4):
        bags.send(pattern.format(number))
    assert bags.send(pattern.format(4), repeated=True) == baggage.REPEATED
    assert bags.send(pattern.format(5)) == then


def test_a_file_with_another_form_of_name_is_no_bags_picture():
    bags = Bags()
    for number in (5, 93, 41, 7, 68, 20, 84, 13):
        assert bags.send(f"scan_{number}.png") == ""
    assert bags.send("test card.png") == baggage.NO_PICTURE
    assert ODD_NAME in [bag.inspection.reason for bag in bags.records]


def test_the_seconds_in_a_name_are_no_counter_when_the_belt_stops_before_the_scan(records):
    lane = lane_for(records, pairing=(pairing := BagPairing()))
    for number, (came, scanned) in enumerate([(0, 4), (4.5, 5), (5.5, 6), (6.5, 7)]):
        lane.bag_came(came)
        show(lane, f"11043{number}.png", now=scanned)
    assert pairing.streak == 4 and not pairing.has_counter


@pytest.mark.parametrize(
    ("gap_s", "length_s", "doubt"), [(0.2, 0.1, False), (0.2, 0.5, True), (1.2, 0.1, True)], ids=["strap", "bag", "cut"]
)
def test_only_something_short_just_behind_a_bag_is_owed_no_picture(records, gap_s, length_s, doubt):
    lane = lane_for(records)
    for step in range(200):
        now = step / 20
        lane.sensor_read(now, now, (now < 8 and 20 <= step % 40 < 36) or 0 <= now - 7.8 - gap_s < length_s)
        lane.advance(now)
        if now < 8 and step % 40 == 30:
            show(lane, "latest.png", now=now)
    assert not lane.advance(20) and lane.in_doubt == doubt


@pytest.mark.parametrize(("lost_after_s", "wait_s"), [(None, baggage.UNSEEN_WAIT_S), (40, 40)])
def test_after_a_blind_spell_the_belt_waits_for_an_unseen_bags_picture(records, lost_after_s, wait_s):
    lane = lane_for(records, lost_after_s=lost_after_s)
    for now in (0, 5):
        lane.sensor_read(now, now, blocked=False)
    lane.acknowledge()
    assert not lane.advance(4.9 + wait_s) and lane.unpaired == baggage.UNSEEN
    assert lane.advance(5.1 + wait_s) and not lane.unpaired


def test_a_blind_spell_takes_a_reset_while_the_machine_lags(records):
    lane = lane_for(records)
    lane.bag_came(0)
    lane.bag_came(0)
    show(lane, "first.png")
    lane.acknowledge()
    lane.advance(0)
    for now in (0, 1):
        lane.sensor_read(now, now, blocked=False)
    show(lane, "second.png")
    lane.advance(10)
    assert lane.unpaired == BEHIND


def test_a_second_picture_that_came_during_a_restart_raises_the_alarm(records):
    before = lane_for(records)
    before.bag_came(0)
    show(before, "test card.png")
    after = lane_for(records, pairing=before.lasting_pairing())
    show(after, "own.png", backlog=True)
    assert after.alarm == baggage.SECOND_PICTURE


def test_the_belt_waits_before_a_late_write_could_carry_an_unproven_bag_out(records):
    lane = Lane(BeltTimes(deadline_s=3, exit_s=4.5), BagPairing(), lambda item: None, records.append, overrun_s=2)
    lane.advance(0)
    lane.bag_came(0)
    assert lane.advance(2.4) and not lane.advance(2.6) and not lane.alarm
    show(lane, "a.png")
    assert lane.advance(2.9) and records[0].inspection == CLEAN
