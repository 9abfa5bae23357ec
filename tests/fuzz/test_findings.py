"""What the fuzzers found stays mended, their targets still run, and input past a limit is refused before it is held."""

import struct
import tracemalloc
import zlib
from pathlib import Path

import pytest

from appliance.errors import InputError
from appliance.sources.captures.importer import import_capture
from appliance.sources.captures.rig import load_rig
from appliance.sources.captures.words import read_rows
from firmware_io import array_protocol, serial_protocol
from firmware_io.frame_protocol import FrameError, Header
from firmware_io.modbus_server import Session
from tests.fuzz import captures, wires

SEEDS = wires.SEEDS | captures.SEEDS
FINDINGS = Path(__file__).with_name("findings")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("target", SEEDS)
def test_a_target_survives_its_seeds_and_findings(target):
    for data in (*SEEDS[target], *(path.read_bytes() for path in FINDINGS.glob(f"{target.__name__}/*"))):
        target(data)


@pytest.fixture
def little_memory():
    tracemalloc.start()
    yield
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 20


def test_lengths_past_the_limits_are_refused_from_the_header(little_memory):
    with pytest.raises(FrameError, match="64 MiB"):
        Header.decode(Header(1, True, 1, 0, 65535, 65535, 3).encode())
    with pytest.raises(array_protocol.ProtocolError, match="limit"):
        array_protocol.Decoder().feed(struct.pack("<4sHHI", b"LSAR", 1, 4, 2**32 - 1))


def test_streams_that_never_end_a_message_are_not_kept(little_memory):
    lines, requests = serial_protocol.Decoder(), Session(None)
    for _ in range(1000):
        assert not lines.feed(b"$" * 4096)
        assert not requests.receive(b"\0\1\0\0\xff\xff\1\3" * 512)


def test_a_matlab_file_that_unpacks_to_more_than_it_declares_is_refused():
    plain, size, packer = captures.SEEDS[captures.matlab_capture][0], 400 << 20, zlib.compressobj(1)
    head = struct.pack("<II", 14, size + 56) + plain[136:184] + struct.pack("<II", 9, size)
    packed = packer.compress(head) + packer.flush(zlib.Z_FULL_FLUSH)
    packed += (packer.compress(bytes(1 << 20)) + packer.flush(zlib.Z_FULL_FLUSH)) * (size >> 20)
    path = captures.saved("bomb.mat", plain[:128] + struct.pack("<II", 15, len(packed)) + packed)
    with pytest.raises(InputError, match=r"bomb.mat: .*MemoryError"):
        import_capture([path], captures.small_rig(captures.MATLAB))


def test_a_rig_file_cannot_make_a_small_capture_take_terabytes():
    text = captures.SMALL.replace("rows: 2", "rows: 4000").replace("samples: 4", "samples: 8192")
    rig = load_rig(captures.saved("huge.yaml", f"format: four-lane\nrepeats: 4096{text}".encode()))
    with pytest.raises(InputError, match="calls for 2,147,483,648,000"):
        next(read_rows([captures.saved("capture", captures.SEEDS[captures.raw_capture][1])], rig))
