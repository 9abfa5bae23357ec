import pytest

from appliance.io.clock import RemoteClock


def ticked(stamp, arrival=lambda at: at, seconds=8):
    """Gives each tick's true time and its reading."""
    clock, readings = RemoteClock(), []
    for at in (tick / 10 for tick in range(10 * seconds)):
        clock.observe(stamp(at), arrival(at))
        readings.append((at, clock.read(stamp(at))))
    return clock, readings


def holds_the_truth(readings):
    return all(
        reading.at - max(reading.slip, 0) - 0.02 <= at <= reading.at + reading.leeway + 0.02 for at, reading in readings
    )


@pytest.mark.parametrize("unit", [1, 0.999, 0.001, 0.1, 0.694, 8])
def test_any_unit_is_read_sharply_from_the_start(unit):
    clock, readings = ticked(lambda at: 500 + unit * at)
    assert holds_the_truth(readings)
    assert max(reading.leeway for _, reading in readings) < 0.002
    assert clock.read(500 + unit * 7).at == pytest.approx(7, abs=0.002)


@pytest.mark.parametrize(
    ("stamp", "slip"),
    [
        (lambda at: at - 0.6 * (at > 3), 0.6),
        (lambda at: at + 0.6 * (at > 3), -0.6),
        (lambda at: min(at, max(at - 0.6, 3)), 0.6),
    ],
    ids=["back", "forward", "stall"],
)
def test_a_clock_that_jumps_is_sharp_again_within_two_seconds_and_says_by_how_much(stamp, slip):
    _, readings = ticked(stamp)
    assert holds_the_truth(readings)
    assert all(reading.leeway < 0.002 and abs(reading.slip - slip) < 0.02 for at, reading in readings if at > 5)


def test_a_stalled_link_keeps_the_stamps_times():
    _, readings = ticked(lambda at: at, lambda at: 5 if 3 < at < 5 else at)
    assert all(reading.at == pytest.approx(at, abs=0.02) and not reading.slip for at, reading in readings)


def test_a_link_that_stays_slow_is_a_slip_until_a_round_trip_clears_it():
    clock, readings = ticked(lambda at: at, lambda at: at + 0.6 * (at > 3))
    assert holds_the_truth(readings)
    clock.round_trip(0.61)
    clock.round_trip(0.61)
    assert clock.slip == pytest.approx(0.6, abs=0.02)
    clock.round_trip(0.01)
    assert clock.slip < 0.02


def test_on_a_two_way_link_only_a_round_trip_lowers_the_slip():
    clock = RemoteClock(samples=4, two_way=True)
    clock.observe(1, 1)
    assert clock.slip > 60
    clock.round_trip(0.6)
    clock.observe(1.7, 1.1)
    assert clock.slip == pytest.approx(0.7), "a leap can hide all of the silence before it"
    clock.round_trip(0)
    clock.observe(9, 1.5)
    assert clock.slip == pytest.approx(0.4)


def test_a_device_that_was_restarted_is_read_afresh():
    clock, _ = ticked(lambda at: 500 + at)
    clock.reconnect()
    clock.observe(1, 20)
    assert clock.read(1) == (20, 0, 0)
