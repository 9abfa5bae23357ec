"""The lines that pass between a station and its I/O controller. Runs under MicroPython too.

    $KIND session sequence field ...*CRC32

- Lines are printable ASCII and numbers have no fixed width, so nothing wraps and a terminal can show the traffic.
- Nothing is sent twice. A line that is damaged, repeated, out of order or from another session is dropped, and the
  worst that a dropped line can do is reject a good part.
"""

from binascii import crc32

VERSION = 1
MAX_LINE = 240

SETUP_FIELDS = (
    "version",
    "open_counts",
    "close_counts",
    "lead_ms",
    "lead_counts",
    "part_counts",
    "pitch_counts",
    "gap_counts",
    "bridge_counts",
    "lane_counts",
    "debounce_ms",
    "strobe_ms",
    "gate_max_ms",
    "watchdog_ms",
    "abandon_ms",
    "jet",
)
FIELD_COUNTS = {
    "SETUP": len(SETUP_FIELDS),
    "BEAT": 3,  # run, ready, buzzer
    "VERDICT": 2,  # item, verdict
    "SAFE": 0,
    "TEST": 1,  # an output, counted from 1, or 0 for none
    "STATUS": 7,  # ms, last item, encoder count, stop, bin full, resets, acknowledgements
    "TRIGGER": 2,  # ms, item
    "SPOILED": 3,  # ms, item, cause
    "PINS": 7,  # ms, encoder count, inputs
}
OUTPUTS = ("gate", "run", "camera", "strobe", "ready", "alarm", "buzzer")
INPUTS = ("eye", "lane", "bin_full", "acknowledge", "reset")

PASS, REJECT, FAULT = 1, 2, 3
STOP_POWER_UP, STOP_STRAY, STOP_LANE_SILENT, STOP_ENCODER, STOP_HOST = 1, 2, 3, 4, 5
CROWDED, TOO_LONG, UNJUDGED, CANCELLED, HELD, LOST, UNMEASURED = 1, 2, 3, 4, 5, 6, 7


class Message:
    def __init__(self, kind: str, session: int, sequence: int, fields: tuple[int, ...]) -> None:
        self.kind = kind
        self.session = session
        self.sequence = sequence
        self.fields = fields


def encode(kind: str, session: int, sequence: int, fields: tuple[int, ...]) -> bytes:
    body = " ".join([kind, str(session), str(sequence)] + [str(field) for field in fields]).encode()
    return b"$" + body + f"*{crc32(body):08X}\n".encode()


class Decoder:
    """Bytes in, whole and undamaged messages out. `damaged` counts the lines that were not."""

    def __init__(self) -> None:
        self.damaged = 0
        self._rest = b""

    def feed(self, data: bytes) -> list[Message]:
        lines = (self._rest + data).split(b"\n")
        self._rest = lines.pop()[-MAX_LINE:]
        messages = []
        for line in lines:
            try:
                messages.append(_parse(line[-MAX_LINE:]))
            except ValueError:
                self.damaged += 1
        return messages


def _parse(line: bytes) -> Message:
    body, check = line[line.rindex(b"$") + 1 :].rstrip(b"\r").split(b"*")
    if check.upper() != f"{crc32(body):08X}".encode():
        raise ValueError("wrong checksum")
    words = body.decode().split(" ")
    if FIELD_COUNTS.get(words[0]) != len(words) - 3 or not "".join(words[1:]).isdigit():
        raise ValueError("unknown message")
    return Message(words[0], int(words[1]), int(words[2]), tuple(map(int, words[3:])))
