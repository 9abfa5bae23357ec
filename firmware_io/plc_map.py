"""The holding registers that a PLC and a station share. docs/protocols/plc.md describes the handshake.

Each block is small enough for one request, so an id and its verdict are always read together. A 32-bit value has its
high word first, unless `low_first`.
"""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

CONTROL_ADDRESS, CONTROL_WORDS = 0, 8
STATUS_ADDRESS, STATUS_WORDS = 100, 12
WITHDRAW_ADDRESS, WITHDRAW_WORDS = 20, 2
DIMENSIONS_ADDRESS, DIMENSIONS_WORDS = 120, 36
MAX_DIMENSIONS, UNITS_PER_MM = 16, 10_000
CLOCK_ADDRESS = 6
_CONTROL, _STATUS = "HHIII", "HHHHHHIIHH"


class Command(IntEnum):
    """Bits. An IntFlag would make an object at each test of one, and is ten times slower."""

    TRIGGER_ENABLE = 1 << 0
    TRIGGER = 1 << 1
    RESULT_ACK = 1 << 2
    RESET = 1 << 3
    SET_OFFLINE = 1 << 4
    JOB_EXECUTE = 1 << 5
    ALARM_ACK = 1 << 6
    BIN_FULL = 1 << 7
    LANE_STOP = 1 << 8


class State(IntEnum):
    ONLINE = 1 << 0
    TRIGGER_READY = 1 << 1
    TRIGGER_ACK = 1 << 2
    BUSY = 1 << 3
    RESULT_VALID = 1 << 4
    PASS = 1 << 5
    COMPLETED = 1 << 6
    RUN = 1 << 7
    BUZZER = 1 << 8
    JOB_DONE = 1 << 9
    JOB_FAILED = 1 << 10


class Error(IntEnum):
    NONE = 0
    OVERRUN = 1
    TRIGGER_REFUSED = 2
    TRIGGERS_LOST = 3


class Offline(IntEnum):
    NO = 0
    BY_PLC = 1
    TROUBLE = 2
    NO_SUCH_JOB = 3
    HUNG = 4


@dataclass(slots=True)
class ControlBlock:
    bits: int = 0
    job: int = 0
    item: int = 0
    trigger_ms: int = 0
    clock_ms: int = 0

    def words(self, low_first: bool = False) -> list[int]:
        values = (self.bits, self.job, self.item, self.trigger_ms, self.clock_ms)
        return _recast(values, _CONTROL, f"{CONTROL_WORDS}H", low_first)

    @classmethod
    def of(cls, words: Sequence[int], low_first: bool = False) -> "ControlBlock":
        return cls(*_recast(words, f"{CONTROL_WORDS}H", _CONTROL, low_first))


@dataclass(slots=True)
class StatusBlock:
    bits: int
    heartbeat: int
    boot: int
    offline: int
    error: int
    job: int
    trigger_item: int
    result_item: int
    verdict: int
    queued: int

    def words(self, low_first: bool = False) -> list[int]:
        return _recast([getattr(self, name) for name in self.__slots__], _STATUS, f"{STATUS_WORDS}H", low_first)

    @classmethod
    def of(cls, words: Sequence[int], low_first: bool = False) -> "StatusBlock":
        return cls(*_recast(words, f"{STATUS_WORDS}H", _STATUS, low_first))


def dimension_words(item: int, values_mm: Sequence[float], low_first: bool = False) -> list[int]:
    """The dimensions block: the item's id, how many values it has, a spare word, and the values."""
    values = [min(round(value * UNITS_PER_MM), 2**31 - 1) for value in values_mm[:MAX_DIMENSIONS]]
    unused = [0] * (MAX_DIMENSIONS - len(values))
    return _recast([item, len(values), 0, *values, *unused], f"IHH{MAX_DIMENSIONS}i", f"{DIMENSIONS_WORDS}H", low_first)


def id_words(item: int, low_first: bool = False) -> list[int]:
    return _recast([item], "I", "2H", low_first)


def id_of(words: Sequence[int], low_first: bool = False) -> int:
    return _recast(words, "2H", "I", low_first)[0]


def _recast(values: Sequence[int], given: str, wanted: str, low_first: bool) -> list[int]:
    order = "<" if low_first else ">"
    return list(struct.unpack(order + wanted, struct.pack(order + given, *values)))
