"""The rig file: all that a raw capture does not say about itself."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import BeforeValidator, Field, ValidationError, model_validator

from appliance.errors import InputError
from appliance.imaging.scan import MAX_POSITIONS, MAX_SAMPLES, Aperture, C, correct_echo
from appliance.settings import MAX_BYTES, LocalPath, Settings, load_yaml

# The frequencies of a capture, as a rig file gives them or as the `.cfg` file of TI's mmWave SDK does.

_NUMBERS = {
    "profileCfg": 11,
    "channelCfg": 2,
    "chirpCfg": 8,
    "frameCfg": 3,
    "adcCfg": 2,
    "adcbufCfg": 4,
    "lvdsStreamCfg": 3,
}
"""The fewest that each command has."""
_BY_SUBFRAME = ("adcbufCfg", "lvdsStreamCfg")
_Commands = dict[str, list[tuple[int, list[float]]]]


class Chirp(Settings):
    start_ghz: float = Field(ge=0.1, le=1000)
    slope_mhz_per_us: float = Field(ge=-1000, le=1000)
    sample_ksps: float = Field(ge=1)
    adc_start_us: float = Field(0, ge=0)
    samples: int = Field(ge=1, le=16384)

    @property
    def freq_hz(self) -> np.ndarray:
        microseconds = self.adc_start_us + 1e3 * np.arange(self.samples) / self.sample_ksps
        return 1e9 * self.start_ghz + 1e6 * self.slope_mhz_per_us * microseconds


class Steps(Settings):
    """The even steps of a network analyser or a stepped-frequency radar."""

    start_ghz: float = Field(ge=0.1, le=10_000)
    stop_ghz: float = Field(ge=0.1, le=10_000)
    samples: int = Field(ge=1, le=1 << 17)

    @model_validator(mode="after")
    def _spans_its_samples(self) -> Self:
        if (self.samples == 1) != (self.start_ghz == self.stop_ghz):
            raise ValueError("'start_ghz' and 'stop_ghz' are equal for one sample, and differ for more.")
        return self

    @property
    def freq_hz(self) -> np.ndarray:
        return 1e9 * np.linspace(self.start_ghz, self.stop_ghz, self.samples)


class Buffer(NamedTuple):
    """How `adcbufCfg` orders the samples in the radar's memory."""

    line: int
    q_first: bool
    interleaved: bool
    """Whether receivers vary faster than samples."""


class Profile(NamedTuple):
    chirp: Chirp
    transmitters: int
    """The chirps of one loop, each from a transmitter of its own."""
    receivers: int
    loops: int
    buffer: Buffer | None
    has_headers: bool
    """Whether `lvdsStreamCfg` puts a header before each chirp."""


def read_profile(path: Path) -> Profile:
    commands = _commands(path)
    for name in ("profileCfg", "channelCfg", "chirpCfg", "frameCfg"):
        if name not in commands:
            raise InputError(f"{path}: has no {name} line. Give the .cfg that was sent to the radar.")
    for line, values in commands.get("adcCfg", []):
        if values[0] != 2 or values[1] == 0:
            raise InputError(f"{path}:{line}: samples are not complex 16-bit. Record with 'adcCfg 2 1'.")
    frame_line, (first, last, loops) = commands["frameCfg"][-1]
    fired = [(line, values) for line, values in commands["chirpCfg"] if values[0] <= last and values[1] >= first]
    if loops < 1 or not fired or sum(min(v[1], last) - max(v[0], first) + 1 for _, v in fired) != last - first + 1:
        raise InputError(f"{path}:{frame_line}: each chirp of the frame needs one chirpCfg line. Check their numbers.")
    for line, values in fired:
        if values[2] != fired[0][1][2] or any(values[3:7]) or int(values[7]).bit_count() != 1:
            raise InputError(f"{path}:{line}: chirps must be alike, from one transmitter each (TDM). Record it so.")
    profiles = [(line, values) for line, values in commands["profileCfg"] if values[0] == fired[0][1][2]]
    if not profiles:
        raise InputError(f"{path}:{fired[0][0]}: names a profile that no profileCfg line defines. Add that line.")
    line, (_, start, _, delay, _, _, _, slope, _, samples, rate) = profiles[-1]
    try:
        chirp = Chirp(
            start_ghz=start, slope_mhz_per_us=slope, sample_ksps=rate, adc_start_us=delay, samples=int(samples)
        )
    except ValidationError as error:
        slip = error.errors()[0]
        raise InputError(f"{path}:{line}: {slip['loc'][0]}: {slip['msg']}. Correct the profileCfg line.") from None
    receivers = int(commands["channelCfg"][-1][1][0]).bit_count()
    buffer, has_headers = _buffer(path, commands), _has_headers(path, commands)
    return Profile(chirp, int(last - first + 1), receivers, int(loops), buffer, has_headers)


def _last_for_frame(commands: _Commands, name: str) -> tuple[int, list[float]] | None:
    """The last such command that applies to a plain frame, without the subframe number that later SDKs put first."""
    count = _NUMBERS[name]
    applying = [
        (line, values[-count:]) for line, values in commands.get(name, []) if len(values) == count or values[0] <= 0
    ]
    return applying[-1] if applying else None


def _buffer(path: Path, commands: _Commands) -> Buffer | None:
    if not (command := _last_for_frame(commands, "adcbufCfg")):
        return None
    line, (real, swapped, not_interleaved, _) = command
    if real:
        raise InputError(f"{path}:{line}: adcbufCfg keeps real samples only. Record complex ones: its format is 0.")
    return Buffer(line, bool(swapped), not not_interleaved)


def _has_headers(path: Path, commands: _Commands) -> bool:
    if not (command := _last_for_frame(commands, "lvdsStreamCfg")):
        return False
    line, (header, content, _) = command
    if content not in (0, 1):
        raise InputError(
            f"{path}:{line}: lvdsStreamCfg mixes other data with the samples (format {content:g}). "
            "Record with 'lvdsStreamCfg -1 0 1 0'."
        )
    return bool(header)


def _commands(path: Path) -> _Commands:
    """The line numbers and leading numbers of the commands that matter here."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check 'cfg' in the rig file.") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{path}: over {MAX_BYTES >> 20} MiB, so it is no .cfg file. Check the path.")
    if b"\0" in data:
        raise InputError(f"{path}: is not UTF-8 text. Save it as UTF-8.")
    text = data.decode("utf-8-sig", errors="replace")  # Only comments can hold more than ASCII.
    commands: _Commands = {}
    for line, content in enumerate(text.splitlines(), 1):
        name, *words = re.split("[%#]|//", content)[0].split() or [""]
        if count := _NUMBERS.get(name):
            try:
                values = [float(word) for word in words[: count + (name in _BY_SUBFRAME)]]
            except ValueError:
                values = []
            if len(values) < count or not np.isfinite(values).all():
                raise InputError(f"{path}:{line}: {name} needs {count} numbers or more. Correct the line.")
            commands.setdefault(name, []).append((line, values))
    return commands


# The rig file that `linesift init rig` prints.

TEMPLATE = """
# What recorded a raw radar capture: linesift import adc_data.bin --rig rig.yaml --out scan.npz
# The board steps along y within a row, and along x from row to row. It looks along +z.

# four-lane       xWR12xx and xWR14xx: for each sample, I of every receiver and then Q of every receiver
# two-lane-iiqq   xWR16xx, xWR18xx and xWR68xx under mmWave Studio: for each receiver, I I Q Q
# two-lane-qqii   those, running the SDK's demo
# two-lane        those, in the order that adcbufCfg sets in the file under `cfg`
# reordered       I Q I Q, as the card's command-line recorder writes with reorderEnable
# mat, npy        one MATLAB or NumPy array; add its order, as in `axes: [samples, rows, positions]`
format: four-lane

# Or give the radar's own file in place of this section, as in `cfg: profile.cfg`,
# or a stepped sweep, as in `frequencies: {start_ghz: 18, stop_ghz: 26.5, samples: 201}`.
chirp:
  start_ghz: 77
  slope_mhz_per_us: 63.343
  sample_ksps: 9121
  adc_start_us: 6
  samples: 256 # in one chirp

# repeats: 1 # rounds of chirps at each position, which are averaged

# [x, y] of each antenna on the board, with transmitters in the order in which they fire.
# A pair's phase centre is midway between its two antennas, so centres lie half as far apart as these.
tx_mm: [[0, 0]]
rx_mm: [[0, 0], [0, 1.9], [0, 3.8], [0, 5.7]]

rows: 100
row_pitch_mm: 2 # negative to travel the other way
positions: 100 # in one row
position_pitch_mm: 2
serpentine: false # true if every second row runs backwards
trigger_offset_mm: 0 # how far the board has moved past each position when it samples

# `import` finds these two by focusing, and prints them. Copy them here, and later imports skip the search.
conjugate: auto # true if I + jQ has the opposite sign to a scan file's, as on most TI boards
range_offset_m: auto # how much too long ranges read

max_range_m: auto # how far a large capture is kept: to just past its object, to a range in metres, or `all`
balance: true # evens out the gain and phase of the antenna pairs, from the scene itself
"""


# The rig file: all that a raw capture does not say about itself.

AXES = ("rows", "positions", "repeats", "transmitters", "receivers", "samples")
"""The order of a capture's samples, slowest first."""
CUBES = ("mat", "npy")
"""The formats that hold an array. The others hold a card's words."""
MAX_OFFSET_M = 5
USUAL_OFFSETS_M = (-0.05, 0.2)
MAX_BAND = 0.25
"""Of the start frequency. No radar on a DCA1000 sweeps a tenth."""
LEAST_SLOPE = 0.3
"""MHz/us. The steepest chirp of such a radar, written in GHz/us, comes to less."""
LEAST_STEP = 0.01
"""Of a wavelength. Metres written for millimetres come to less."""


def _pairs(value: Any) -> Any:
    if not (isinstance(value, list) and all(isinstance(each, list | tuple) and len(each) == 2 for each in value)):
        raise ValueError("give each antenna's [x, y] in millimetres, as in [[0, 0], [0, 1.9]].")
    return value


Antennas = Annotated[list[tuple[float, float]], Field(min_length=1, max_length=256), BeforeValidator(_pairs)]
CubeAxis = Literal["rows", "positions", "repeats", "transmitters", "receivers", "channels", "samples", "iq"]


class RigFile(Settings):
    format: Literal["four-lane", "two-lane", "two-lane-iiqq", "two-lane-qqii", "reordered", "mat", "npy"]
    lanes: list[Annotated[int, Field(ge=0, le=3)]] | None = None
    chirp: Chirp | None = None
    frequencies: Steps | None = None
    cfg: LocalPath | None = None
    repeats: int | None = Field(None, ge=1, le=4096)
    tx_mm: Antennas = Field([(0, 0)])
    rx_mm: Antennas = Field([(0, 0)])
    rows: int = Field(ge=1)
    positions: int = Field(ge=1)
    row_pitch_mm: float
    position_pitch_mm: float
    serpentine: bool = False
    trigger_offset_mm: float = 0
    conjugate: bool | Literal["auto"] = "auto"
    range_offset_m: float | Literal["auto"] = "auto"
    max_range_m: Annotated[float, Field(gt=0)] | Literal["auto", "all"] = "auto"
    balance: bool = True
    variable: str | None = None
    axes: list[CubeAxis] = Field([])

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if sum(given is not None for given in (self.chirp, self.cfg, self.frequencies)) != 1:
            raise ValueError("give either 'chirp' or 'cfg', or 'frequencies' for a stepped sweep.")
        if (self.format in CUBES) != bool(self.axes):
            raise ValueError(
                "'axes' goes with 'format: mat' or 'npy', and names the cube's axes, as in [samples, rows, positions]."
            )
        if self.lanes is not None and not (
            self.format == "four-lane" and len(set(self.lanes)) == len(self.lanes) == len(self.rx_mm)
        ):
            raise ValueError("'lanes' goes with 'format: four-lane', and gives each receiver's own lane, from 0 to 3.")
        if len(set(self.axes)) < len(self.axes) or ("channels" in self.axes and {*AXES[3:5]} & {*self.axes}):
            raise ValueError("'axes' names an axis twice. 'channels' stands for transmitters and receivers together.")
        return self


class WordOrder(NamedTuple):
    """The order of a chirp's words. The card takes `group` samples at a time: all their first parts, then the rest."""

    group: int
    q_first: bool
    interleaved: bool
    """Whether receivers vary faster than samples."""
    lanes: tuple[int, ...] | None = None
    """Which of four lanes hold the receivers, where the others hold zeros."""


def layout_of(word_format: str, receivers: int, buffer: Buffer | None = None) -> WordOrder:
    """A format that spells out the order of I and Q overrules `adcbufCfg`."""
    interleaved = buffer.interleaved if buffer else word_format == "four-lane"
    q_first = {"two-lane-iiqq": False, "two-lane-qqii": True}.get(word_format, bool(buffer and buffer.q_first))
    group = {"four-lane": receivers if interleaved else 4, "reordered": 1}.get(word_format, 2)
    return WordOrder(group, q_first, interleaved)


@dataclass(frozen=True)
class CaptureRig:
    """A rig file, with its `.cfg` read. A channel of the scan is one position, transmitter and receiver."""

    path: Path
    file: RigFile
    chirp: Chirp | Steps
    repeats: int
    layout: WordOrder
    profile: Profile | None

    @property
    def shape(self) -> tuple[int, ...]:
        """Along AXES."""
        file = self.file
        return file.rows, file.positions, self.repeats, len(file.tx_mm), len(file.rx_mm), self.chirp.samples

    @property
    def pairs(self) -> int:
        return len(self.file.tx_mm) * len(self.file.rx_mm)

    @property
    def chirp_bytes(self) -> int:
        return 4 * self.chirp.samples * (4 if self.layout.lanes else len(self.file.rx_mm))

    @property
    def row_bytes(self) -> int:
        return self.chirp_bytes * math.prod(self.shape[1:4])

    @property
    def disputed_line(self) -> int | None:
        """The line of the `.cfg` that gives the other order of I and Q than `format` does."""
        buffer = self.profile and self.profile.buffer
        disputed = buffer and self.file.format not in CUBES and buffer.q_first != self.layout.q_first
        return buffer.line if buffer and disputed else None

    @property
    def streams(self) -> bool:
        """Whether a live card sends these words and nothing else."""
        return self.file.format not in (*CUBES, "reordered") and not (self.profile and self.profile.has_headers)

    def backwards(self, row: int) -> bool:
        return self.file.serpentine and row % 2 == 1

    def aperture(self, freq_hz: np.ndarray | None = None) -> Aperture:
        """With every row in the order of the first, and by default at the frequencies that were recorded."""
        file = self.file
        ahead = np.where([self.backwards(row) for row in range(file.rows)], -1, 1) * np.sign(file.position_pitch_mm)
        board = np.zeros((file.rows, file.positions, len(file.tx_mm), len(file.rx_mm), 3))
        board[..., 0] = file.row_pitch_mm * np.arange(file.rows)[:, None, None, None]
        along = file.position_pitch_mm * np.arange(file.positions) + file.trigger_offset_mm * ahead[:, None]
        board[..., 1] = along[..., None, None]
        tx, rx = (np.pad(np.array(places, float), ((0, 0), (0, 1))) for places in (file.tx_mm, file.rx_mm))
        tx, rx = ((board + offsets).reshape(file.rows, -1, 3) / 1000 for offsets in (tx[:, None], rx))
        try:
            return Aperture(self.chirp.freq_hz if freq_hz is None else freq_hz, tx, rx)
        except InputError as error:
            raise InputError(f"{self.path}: its chirp and pitches give no scan: {error}") from None

    def correct(self, echo: np.ndarray, conjugate: bool, range_offset_m: float) -> np.ndarray:
        """`echo`, `[..., samples]`, in the scan file's sign and with the electronics' delay taken out."""
        return correct_echo(echo, self.chirp.freq_hz, conjugate, range_offset_m)


def load_rig(path: Path) -> CaptureRig:
    file = load_yaml(path, RigFile)
    chirp = file.chirp or file.frequencies
    repeats = file.repeats
    profile = read_profile(file.cfg) if file.cfg else None
    if profile:
        for key, wanted in (("tx_mm", profile.transmitters), ("rx_mm", profile.receivers)):
            if len(getattr(file, key)) != wanted:
                raise InputError(f"{path}: {file.cfg} uses {wanted} such antennas. List {wanted} [x, y] under '{key}'.")
        chirp = profile.chirp
        repeats = repeats or profile.loops
    assert chirp is not None
    rig = CaptureRig(path, file, chirp, repeats or 1, _layout(path, file, chirp.samples, profile), profile)
    samples = math.prod(rig.shape) // rig.repeats
    if samples > MAX_SAMPLES or samples // chirp.samples > MAX_POSITIONS or rig.row_bytes > 1 << 30:
        raise InputError(f"{path}: a capture of {rig.shape} is over the limit of a scan. Import fewer rows at a time.")
    _check_units(rig)
    return rig


def _layout(path: Path, file: RigFile, samples: int, profile: Profile | None) -> WordOrder:
    buffer = profile.buffer if profile else None
    if file.format == "two-lane" and not buffer:
        raise InputError(
            f"{path}: 'two-lane' takes the order of I and Q from the adcbufCfg line of a 'cfg', and there is none. "
            "Write 'two-lane-iiqq' for mmWave Studio, or 'two-lane-qqii' for the SDK's demo."
        )
    layout = layout_of(file.format, len(file.rx_mm), buffer)
    if file.lanes:
        return layout._replace(group=4, interleaved=True, lanes=tuple(file.lanes))
    in_turn = samples * len(file.rx_mm) if layout.interleaved else samples
    if file.format not in CUBES and in_turn % layout.group:
        raise InputError(
            f"{path}: the lanes carry {layout.group} samples at a time, so {samples} cannot be. Correct 'samples'."
        )
    return layout


def _check_chirp(rig: CaptureRig, chirp: Chirp) -> None:
    file = rig.file
    band_ghz = float(np.ptp(chirp.freq_hz)) / 1e9
    too_narrow = chirp.sample_ksps >= 1e6 or 0 < abs(chirp.slope_mhz_per_us) < LEAST_SLOPE
    if too_narrow or band_ghz > MAX_BAND * chirp.start_ghz:
        raise InputError(
            f"{file.cfg or rig.path}: this chirp lasts {1e3 * chirp.samples / chirp.sample_ksps:.3g} us and sweeps "
            f"{band_ghz:.3g} GHz from {chirp.start_ghz:g} GHz. "
            "Check the chirp's units: 77 GHz, 60 MHz/us and 5 Msps are written 77, 60 and 5000."
        )


def _check_units(rig: CaptureRig) -> None:
    """A number in the wrong unit would still give a scan, and a picture of nothing."""
    file = rig.file
    chirp = rig.chirp
    if isinstance(chirp, Chirp) and file.format not in CUBES:
        _check_chirp(rig, chirp)
    steps = {
        "row_pitch_mm": file.row_pitch_mm * (file.rows > 1),
        "position_pitch_mm": file.position_pitch_mm * (file.positions > 1),
        "tx_mm": np.ptp(file.tx_mm, axis=0).max(),
        "rx_mm": np.ptp(file.rx_mm, axis=0).max(),
    }
    wavelength_mm = 1000 * C / max(chirp.freq_hz.max(), 1e9 * chirp.start_ghz)
    for key, step in steps.items():
        if 0 < abs(step) < LEAST_STEP * wavelength_mm:
            raise InputError(
                f"{rig.path}: {key} spans {abs(step):g} mm, and a wavelength is {wavelength_mm:.3g} mm. "
                "Give it in millimetres, not metres."
            )
    if file.range_offset_m != "auto" and abs(file.range_offset_m) > MAX_OFFSET_M:
        raise InputError(
            f"{rig.path}: range_offset_m is {file.range_offset_m:g}, and no cable is that long. Give it in metres."
        )
