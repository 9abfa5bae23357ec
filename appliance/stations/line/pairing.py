"""Decides which frame is which item's own. docs/design/safety.md gives the argument.

Evenly spaced parts look the same a whole period earlier or later, so neither time nor count is proof alone.

- A pair is proven when it keeps the count of the last proven pair, and its time singles out that item and shows the
  usual delay. A pair that keeps the count and whose time is in doubt waits for a later one to be proven.
- The count may change only while the time is beyond doubt: pairs in a row must show the usual delay, and
  the last must also arrive as pairs usually do. Neither link may have become slower since the last proven pair.
- The usual delay is learnt only where no whole period can hide in it: at the first part after a gap in the feed, or
  from uneven spacing. It is forgotten when the frames wander off it, and then nothing passes until it is learnt again.
"""

import math
from collections import deque
from dataclasses import dataclass, replace
from statistics import median

from appliance.stations.line.belt import BeltSettings
from appliance.stations.line.evidence import Lateness, Pair, delay, is_uneven, lateness, least_apart
from appliance.stations.line.item import Exposure, Item

ID_PERIOD = 65535
"""GigE Vision ids wrap from 65535 to 1. Modulo this they are consecutive, and so are ids that never wrap."""
HISTORY = 300
MAX_WAITING = 32
MAX_RUN = 128
MAX_ASTRAY = 3
DELAYS = 31
CHANGE_PAIRS = 2
UNSTAMPED_CHANGE_PAIRS = 4
"""How many pairs in a row change the count. A trigger that is timed only by its arrival is weaker evidence."""
MAX_LATE_STARTS = 2
NEW_LINK_S = 2.0
"""A camera's new link may begin with a backlog, which nothing shows until it ends. Its pairs must agree this long."""
FIRST_LOOK_S = 0.25
"""After a restart, frames from before it may still be coming, and the unit of the camera's clock is not yet known."""

STARTING = "the camera or the output is not connected yet"
NO_FRAME = "no frame came for this trigger: check the camera, its cable and its trigger wire"
SLIPPED = "the camera's count and the triggers disagree: an exposure or a trigger was missed or doubled"
NEW_LINK = "the camera has just connected, and its count is not yet matched to the triggers"
TWO_FRAMES = "two frames came for one trigger: check the trigger wire for noise"
FRAME_LATE = (
    "the frame's stamp and its arrival disagree: the camera's clock stepped or stalled, or its link or this box stalled"
)
TRIGGER_LATE = "the trigger's time is in doubt: the output's clock stepped or stalled, or its link or this box stalled"
ODD_DELAY = "the frame was not taken at the usual time after its trigger: check the trigger wire for noise"
CURE = "Pause the feed for {gap_s:.0f} s"
UNPROVEN = "the parts are evenly spaced, and nothing shows which frame is whose since the start or the last disturbance"
CAMERA_SLIPPED = "the camera's clock jumped, or its link became slower, while its count was in doubt"
OUTPUT_SLIPPED = "the output and its clock paused, or its link became slower, and it has not answered promptly since"
OFF_CUE = "the camera's count slipped, and its frames no longer arrive when they did, whatever their stamps say"
OFF_TIME = (
    "frames are stamped {ms:+.0f} ms from their triggers: remove the camera's trigger delay, "
    "or if the picture is taken on time, set camera.delay_ms to {ms:.0f}"
)


@dataclass(frozen=True, slots=True)
class PairingState:
    """What outlives a restart.

    `delay_s` is the usual delay from a trigger to its frame, or None while that is unproven. `frozen` are the digests
    of pictures that the camera has repeated, since restarting the station does not thaw it. `late_starts` counts the
    recent feeds whose first frame came late, which one that seems on time does not outweigh.
    """

    delay_s: float | None
    frozen: tuple[int, ...] = ()
    late_starts: int = 0


class Pairing:
    """With no `memory` this is the station's first start, and the feed is taken to begin after it."""

    def __init__(self, belt: BeltSettings, stated_delay_s: float, memory: PairingState | None) -> None:
        self.memory = memory
        self.remarks: list[str] = []
        """Notes on unusual frames, for the caller to collect."""
        self._belt = belt
        self._stated_delay = stated_delay_s
        self._half = belt.period_s / 2
        self._window = belt.window_s
        self._tolerance = belt.tolerance_s
        self._gap = belt.gap_s
        self._items: dict[int, Item] = {}
        self._newest: Item | None = None
        self._waiting: list[Exposure] = []
        self._unproven: list[Item] = []
        self._run: list[Pair] = []
        """Pairs in a row that their time singles out, and that the count in force does not prove."""
        self._offset: int | None = None
        self._offset_in_doubt = False
        """Since the last proven pair, a frame has come that does not fit this offset."""
        self._proven_count = 0
        self._slow_count = 0
        """That of the last item whose pair may have come over a slow link, and so speaks for no new offset."""
        self._learnt = memory.delay_s if memory else None
        self._delays: deque[float] = deque(maxlen=DELAYS)
        self._waits: deque[float] = deque(maxlen=DELAYS)
        """From hearing a trigger to hearing its frame, on the station's own clock."""
        self._last_delay = math.inf
        self._astray: set[int] = set()
        self._camera = Lateness(belt, two_way=False)
        self._output = Lateness(belt, two_way=True)
        self._on_time: Pair | None = None
        """The last pair that arrived as usual."""
        self._last_trigger = self._last_frame = self._frame_heard = -math.inf
        self._previous: Exposure | None = None
        self._camera_up = math.inf
        self._camera_fault_reason = ""
        self._opening: tuple[Item | None, Exposure | None] = (None, None)
        """The first trigger and the first frame since the last gap."""
        self._doubt = ""

    def camera(self, fault_reason: str, now: float) -> None:
        """While the camera is away, its silence shows nothing."""
        if fault_reason:
            self._camera_up = math.inf
            self._camera_fault_reason = fault_reason
            self._opening = (None, None)
        elif self._camera_up == math.inf:
            self._camera_up = now
            self._previous = None
            self._camera.reconnect()
            if self.memory is not None:
                self._last_frame = now
                self._doubt = UNPROVEN if self.memory.delay_s is None else self._doubt

    def missed(self, now: float) -> None:
        """Parts may have gone by unheard until now, so the spacing before it shows nothing."""
        self._run.clear()
        self._last_trigger = now

    def trigger(self, item: Item) -> None:
        if item.queued and self.memory is not None:
            self.missed(item.latest)
        self.memory = self.memory or PairingState(None)
        slipped = item.slip - self._newest.slip if self._newest else 0
        item.after_gap = item.earliest - max(slipped, 0) - self._last_trigger >= self._gap
        self._last_trigger = item.latest
        if item.after_gap:
            self._open(item if self._opens_feed(item) else None, self._opening[1])
        self._newest = self._items[item.count] = item
        if len(self._items) > HISTORY:
            del self._items[next(iter(self._items))]
        self._output.hear(lateness(item) - item.slip, item.slip, item.heard)
        if self._waiting:
            self._waiting = [frame for frame in self._waiting if not self._place(frame)]
            self._watch_strays()

    def frame(self, frame: Exposure) -> None:
        slipped = 0.0
        if self._previous is not None:
            frame.previous = self._previous.earliest
            slipped = frame.slip - self._previous.slip
        self._previous = frame
        frame.after_gap = frame.earliest - max(slipped, 0) + self._stated_delay - self._last_frame >= self._gap
        if frame.after_gap or self._opening[1] is None:
            self._open(self._opening[0], frame)
        self._last_frame = frame.latest + self._stated_delay
        self._frame_heard = frame.heard
        self._camera.hear(frame.latest - frame.earliest, frame.slip, frame.heard)
        if not self._place(frame):
            self._waiting = [*self._waiting[-MAX_WAITING:], frame]
            self._watch_strays()

    def forget(self, before: float) -> None:
        """Give up on the frames that were heard before this time, and have no item."""
        while self._waiting and self._waiting[0].heard < before:
            stray = self._waiting.pop(0)
            self._offset_in_doubt |= not stray.examined
            self.remarks.append(
                f"frame {stray.id} fits no trigger: check the photo-eye, and the trigger wire for noise"
            )

    def fault_reason(self, now: float) -> str:
        """Why a part would fault now, whatever its frame. A gap in the feed ends that."""
        if self._offset is None and self.memory is not None and now - self._camera_up < FIRST_LOOK_S:
            return STARTING
        if self._doubt and now - max(self._last_trigger, self._last_frame) < self._gap:
            return self._explain(self._doubt)
        return ""

    def why_no_frame(self, item: Item) -> str:
        if item.earliest < self._camera_up and self._camera_fault_reason:
            return self._camera_fault_reason
        if item.latest - item.earliest > self._window:
            return TRIGGER_LATE
        frame = min(self._waiting, key=lambda frame: least_apart(item, frame), default=None)
        if frame is None or least_apart(item, frame) > self._belt.period_s:
            return self._off_time() or NO_FRAME
        if frame.latest - frame.earliest > self._tolerance:
            return FRAME_LATE
        if self._camera.unexplained(frame.slip) > self._tolerance:
            return FRAME_LATE
        if self._output.unexplained(item.slip) > self._tolerance:
            return TRIGGER_LATE
        return self._off_time() or OFF_TIME.format(ms=1000 * (delay(item, frame) + self._stated_delay))

    def _open(self, item: Item | None, frame: Exposure | None) -> None:
        """Note the first trigger or the first frame of a feed."""
        self._opening = (item, frame)
        if item is not None and frame is not None and self.memory is not None and self._off_time():
            late_starts = self.memory.late_starts + 1 + self._feed_ended_late(item, frame)
            self.memory = replace(self.memory, late_starts=min(late_starts, MAX_LATE_STARTS))

    def _feed_ended_late(self, item: Item, frame: Exposure) -> bool:
        """The last frame of the feed before this pair's did not fit the last trigger."""
        last = self._items.get(item.count - 1)
        return last is not None and self._window <= abs(frame.previous - last.earliest) < self._gap

    def _starts_feed_on_time(self, item: Item, frame: Exposure) -> bool:
        """A camera that is a period late seems on time if noise fires it a period before the feed begins."""
        if not (item.after_gap and frame.after_gap) or self.memory is None or self._feed_ended_late(item, frame):
            return False
        if self.memory.late_starts:
            self.memory = replace(self.memory, late_starts=self.memory.late_starts - 1)
        return not self.memory.late_starts

    def _opens_feed(self, item: Item) -> bool:
        """The camera was there, and idle. After a restart, a trigger with no stamp may be one that had been waiting."""
        watched_s = item.earliest - self._camera_up
        idle = self._frame_heard < item.earliest - self._gap
        return idle and watched_s > (0 if item.stamped or self._learnt is None else self._belt.period_s)

    def _place(self, frame: Exposure) -> bool:
        """False if no item that has been heard of can be this frame's."""
        item = self._by_count(frame)
        if item is not None and least_apart(item, frame) < self._window:
            if self._attach(item, frame):
                self._follow_count(item, frame)
            return True
        item = self._by_time(frame)
        if item is None or (item.frame_id is not None and not self._is_usual(item, frame)):
            return False
        if self._attach(item, frame):
            self._change_count(item, frame)
        return True

    def _by_count(self, frame: Exposure) -> Item | None:
        if self._offset is None or self._newest is None:
            return None
        behind = (self._newest.count + self._offset - frame.id) % ID_PERIOD
        return self._items.get(self._newest.count - behind)

    def _by_time(self, frame: Exposure) -> Item | None:
        for item in reversed(self._items.values()):
            if least_apart(item, frame) < self._window and self._singles_out(item, frame):
                return item
            if item.latest < frame.earliest - self._window:
                break
        return None

    def _singles_out(self, item: Item, frame: Exposure) -> bool:
        """However the doubt falls, the frame is nearer to this trigger than to any other, heard or not."""
        most = max(frame.latest - item.earliest, item.latest - frame.earliest)
        neighbours = (self._items.get(item.count - 1), self._items.get(item.count + 1))
        return most < self._half and all(other is None or least_apart(other, frame) > most for other in neighbours)

    def _attach(self, item: Item, frame: Exposure) -> bool:
        if item.frame_id == frame.id:
            self.remarks.append(f"frame {frame.id} came twice: check the camera's link")
            return False
        if item.frame_id is not None:
            self._offset_in_doubt = True
            item.fault(TWO_FRAMES)
            return False
        following = self._items.get(item.count + 1)
        if item.overdue or (following is not None and following.frame_id is not None):
            self.remarks.append(f"frame {frame.id} came late or out of order: check the camera's link")
        item.take(frame)
        return True

    def _follow_count(self, item: Item, frame: Exposure) -> None:
        self._watch_arrival(item, frame)
        measured = delay(item, frame)
        before = self._last_delay
        self._last_delay = math.inf
        if not self._singles_out(item, frame):
            wider = item.latest - item.earliest > frame.latest - frame.earliest
            item.doubt = TRIGGER_LATE if wider else FRAME_LATE
            self._watch_delay(item, frame)
            if not self._is_usual_at_an_end(item, frame):
                item.fault(item.doubt)
                return
        elif slipped := self._slipped(item, frame):
            self._try_to_learn(item, frame, slipped)
            return
        elif self._is_usual(item, frame) or abs(measured - before) <= self._tolerance:
            self._last_delay = measured
            self._prove(item, frame)
            return
        else:
            self._last_delay = measured
            self._offset_in_doubt = True
            item.doubt = ODD_DELAY
        self._unproven = [*self._unproven[-HISTORY:], item]

    def _watch_arrival(self, item: Item, frame: Exposure) -> None:
        """Between two frames in a row that arrive as usual, no link became slower. Any new lateness is a clock's."""
        if not self._arrived_as_usual(item, frame, self._tolerance):
            return
        if self._on_time is not None and self._on_time[1].earliest == frame.previous:
            last_item, last_frame = self._on_time
            camera_lost = lateness(frame) - lateness(last_frame)
            output_lost = lateness(item) - lateness(last_item)
            # If both are late, neither is a reference. A trigger's stamp stays sharp while the station is paused.
            age_s = item.heard - item.earliest
            held_up = age_s >= min(last_item.heard - last_item.earliest + self._window, self._half)
            # With room for a part between the two, the trigger may be that part's, and its exposure missed.
            room = output_lost >= self._window and item.latest - last_item.latest > output_lost + self._half
            if min(camera_lost, output_lost) < self._tolerance and not (held_up and camera_lost >= self._tolerance):
                self._camera.blame_clock(camera_lost)
                self._output.blame_clock(0 if room else output_lost)
        self._on_time = (item, frame)

    def _change_count(self, item: Item, frame: Exposure) -> None:
        self._offset_in_doubt = True
        first = self._opening[0]
        if first is not None and first.frame_id is None and 0 < item.earliest - first.earliest < self._gap:
            self._unlearn()  # The first part after a gap has no frame, and this may be it.
        self._watch_delay(item, frame)
        if slow := self._slow_link(item, frame):
            self._slow_count = item.count
        doubt = slow or ("" if self._is_usual(item, frame) else UNPROVEN)
        if doubt or (item.after_gap and frame.after_gap):
            self._try_to_learn(item, frame, doubt)
        elif self._is_first_of_each(item, frame):
            self._prove(item, frame)
        else:
            needed = CHANGE_PAIRS if item.stamped else UNSTAMPED_CHANGE_PAIRS
            steady = min(self._extend_run(item, frame), item.count - self._slow_count) >= needed
            if not (steady and all(self._is_usual(*pair) for pair in self._run[-needed:])):
                item.fault(NEW_LINK if self._camera.is_new else SLIPPED)
            elif self._camera.is_new and len(self._run) < MAX_RUN and frame.heard - self._run[0][1].heard < NEW_LINK_S:
                item.fault(NEW_LINK)
            elif not self._waits or self._arrived_as_usual(item, frame, self._half):
                self._prove(item, frame)
            else:
                self._try_to_learn(item, frame, OFF_CUE)

    def _is_first_of_each(self, item: Item, frame: Exposure) -> bool:
        """Since a restart, so no count can exist yet. A trigger that was heard late may have others before it."""
        first = self._offset is None and item.count == 1 and item.after_gap and frame is self._opening[1]
        watched = item.earliest - self._camera_up >= FIRST_LOOK_S
        return first and watched and item.stamped and item.heard - item.earliest < self._window

    def _try_to_learn(self, item: Item, frame: Exposure, doubt: str) -> None:
        length = self._extend_run(item, frame)
        if self._starts_feed_on_time(item, frame) or is_uneven(self._run, self._gap):
            self._learnt = delay(item, frame)
            self._delays.clear()
            self._waits.clear()
            self._unproven.clear()
            self._prove(item, frame)
            return
        doubt = doubt or UNPROVEN
        if length > 1:
            self._doubt = doubt
        self._close_chain(item, kept_count=False)  # Their results must not hold up the round trip that ends a doubt.
        item.fault(self._explain(doubt) if length > 1 or self._offset is None or doubt != UNPROVEN else SLIPPED)

    def _extend_run(self, item: Item, frame: Exposure) -> int:
        if self._run:
            last_item, last_frame = self._run[-1]
            if last_item is item:
                return len(self._run)
            if item.count - last_item.count != 1 or (frame.id - last_frame.id) % ID_PERIOD != 1:
                self._run.clear()
        self._run = [*self._run[-MAX_RUN:], (item, frame)]
        return len(self._run)

    def _prove(self, item: Item, frame: Exposure) -> None:
        offset = (frame.id - item.count) % ID_PERIOD
        item.proven = True
        if self._unproven:
            self._close_chain(item, offset == self._offset)
        self._proven_count = max(self._proven_count, item.count)
        self._offset = offset
        self._offset_in_doubt = False
        self._doubt = ""
        self._opening = (None, self._opening[1])
        self._camera.prove(frame.slip)
        self._output.prove(item.slip)
        self._on_time = (item, frame)
        self._run.clear()
        self._astray.clear()
        self._delays.append(delay(item, frame))
        self._waits.append(frame.heard - item.heard)
        usual = median(self._delays)
        if self._learnt is None:
            self._learnt = usual
        memory = self.memory or PairingState(None)
        if memory.delay_s is None or memory.late_starts or abs(usual - memory.delay_s) > self._tolerance / 2:
            self.memory = PairingState(usual)

    def _close_chain(self, item: Item, kept_count: bool) -> None:
        """The waiting pairs are proven if they fill every place since the last proven pair. In a hole, two slips of
        the count could have cancelled. So they could beside an odd frame, unless a pair's own time singles it out."""
        chain = [other for other in self._unproven if other.count < item.count or not kept_count]
        self._unproven = [other for other in self._unproven if other.count > item.count and kept_count]
        places = sorted(other.count for other in chain)
        whole = kept_count and places == list(range(self._proven_count + 1, item.count))
        for other in chain:
            if whole and (other.doubt == ODD_DELAY or not self._offset_in_doubt):
                other.proven = True
            else:
                other.fault(other.doubt)

    def _unlearn(self) -> None:
        """If the count had slipped before, a delay that wanders by a period would make the old offset fit again."""
        if self._doubt:
            self._offset = None
        self._learnt = None
        self.memory = replace(self.memory or PairingState(None), delay_s=None)

    def _is_usual(self, item: Item, frame: Exposure) -> bool:
        """The pair can show the usual delay, as first learnt or as lately seen."""
        if self._learnt is None or self.memory is None or self.memory.delay_s is None:
            return False
        unstamped_s = 0 if item.stamped else (item.latest - item.earliest) / 2
        tolerance = min(self._tolerance + unstamped_s, self._window)
        least = frame.earliest - item.latest - tolerance
        most = frame.latest - item.earliest + tolerance
        return any(least <= usual <= most for usual in (self.memory.delay_s, self._learnt))

    def _is_usual_at_an_end(self, item: Item, frame: Exposure) -> bool:
        """If a link stalled, its stamps are right. If a clock lost time, its arrivals are."""
        usual = self.memory.delay_s if self.memory else None
        delays = (taken - fired for taken in (frame.earliest, frame.latest) for fired in (item.earliest, item.latest))
        return usual is not None and any(abs(one - usual) <= self._tolerance for one in delays)

    def _arrived_as_usual(self, item: Item, frame: Exposure, within_s: float) -> bool:
        """The two arrived as far apart as most proven pairs have, whatever their stamps say."""
        waits = sorted(self._waits)
        rare = len(waits) // 4
        return bool(waits) and waits[rare] - within_s < frame.heard - item.heard < waits[-1 - rare] + within_s

    def _slow_link(self, item: Item, frame: Exposure) -> str:
        """A link that is a period slower looks like a missed or an extra exposure, so the count must not change."""
        if self._output.may_be_slow or self._output.unexplained(item.slip) >= self._window:
            return OUTPUT_SLIPPED
        slow = self._camera.may_be_slow or self._camera.unexplained(frame.slip) >= self._window
        return CAMERA_SLIPPED if slow else ""

    def _slipped(self, item: Item, frame: Exposure) -> str:
        """Why a pair that keeps the count could be wrong: a slower link could make up for a slip of the count."""
        if self._output.unexplained(item.slip) >= self._window:
            return OUTPUT_SLIPPED
        slip = self._camera.unexplained(frame.slip)
        if self._offset_in_doubt and (slip >= self._window or self._camera.gained):
            return CAMERA_SLIPPED
        if slip < self._window:
            return ""
        count = item.count - 1
        other = self._items.get(count)
        while other is not None and other.earliest > item.latest - slip + 2 * self._tolerance:
            count -= 1
            other = self._items.get(count)
        return CAMERA_SLIPPED if other is None or other.latest > item.earliest - slip - 2 * self._tolerance else ""

    def _watch_strays(self) -> None:
        """Frames that fall between their triggers may be on their way to the next trigger's place."""
        for frame in self._waiting:
            if frame.examined or frame.latest > self._last_trigger - self._window:
                continue
            frame.examined = self._offset_in_doubt = True
            if self._doubt and self._learnt is None:
                self._unlearn()
            before = next((item for item in reversed(self._items.values()) if item.latest < frame.earliest), None)
            if before is not None and before.frame_id is None:
                self._watch_delay(before, frame)

    def _watch_delay(self, item: Item, frame: Exposure) -> None:
        """Counts a frame that no stall or slip of a clock can put at the usual time after this trigger or the next.

        Only the latest usual delay is taken. With the first as well, no place between two triggers might be left.
        """
        usual = self.memory.delay_s if self.memory else None
        if self._learnt is None or usual is None:
            return
        for other in filter(None, (item, self._items.get(item.count + 1))):
            least = frame.earliest - max(self._camera.unexplained(frame.slip), 0) - other.latest
            most = frame.latest - other.earliest + max(self._output.unexplained(other.slip), 0)
            if least - self._tolerance / 2 <= usual <= most + self._tolerance / 2:
                return
        self._astray.add(item.count)
        if len(self._astray) >= MAX_ASTRAY:
            self._astray.clear()
            self._unlearn()

    def _explain(self, doubt: str) -> str:
        return self._off_time() or f"{doubt}. {CURE.format(gap_s=math.ceil(self._gap))}"

    def _off_time(self) -> str:
        """The delay that the start of the feed showed, if that is out of bounds."""
        item, frame = self._opening
        if item is None or frame is None or item.frame_id == frame.id:
            return ""
        measured = delay(item, frame)
        if not self._window <= abs(measured) < self._gap:
            return ""
        text = OFF_TIME.format(ms=1000 * (measured + self._stated_delay))
        return f"{text}. If it only missed the first trigger: {CURE.format(gap_s=math.ceil(self._gap)).lower()}"
