"""Parts, their ground truth, and their frames. Part n depends on (stream, seed, n) alone."""

import cmath
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise, zip_longest
from typing import Literal

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter1d

from appliance.sim.cartridges import polish, shading
from appliance.sim.cartridges.shading import MARGIN_MM, STEP_MM, TEXTURE_COLUMNS, TEXTURE_MM, CageView, F, Spot
from appliance.vision.settings import VIEWS, CageViews

# A lamp that dims and a lens that fogs.
#
# Both act on the light, before the sensor: a defect stays as deep as it was, the sensor's read noise stays as it was,
# and so the defect sinks into the noise. Scaling a finished frame would shrink the noise too, and cost a detector
# little.

FAULTS = ("lamp-dim", "lens-fog")
LAST_LAMP = 0.4
"""The share of its light that a dimming lamp still gives at the end of a run."""
HALO, HALO_PX, VEIL, VEIL_PX, LOST = 0.55, 4.0, 0.15, 96, 0.1
"""At a fog of 1: the shares of the light that droplets scatter near and far, with those halos' sigmas, and absorb."""
_COARSE = 16


@dataclass(frozen=True, slots=True)
class Wear:
    """`lamp` is the share of its light that the lamp still gives. `fog` runs from 0, a clear lens, to 1."""

    lamp: float = 1.0
    fog: float = 0.0

    @classmethod
    def at(cls, number: int, faults: Mapping[int, str], items: int) -> "Wear":
        """Each of FAULTS starts at its first item in `faults`, and grows evenly until the last item of the run."""
        begun = ([item for item, name in faults.items() if name == fault and item <= number] for fault in FAULTS)
        dim, fog = ((number + 1 - min(starts)) / (items + 1 - min(starts)) if starts else 0 for starts in begun)
        return cls(1 - (1 - LAST_LAMP) * dim, fog)

    def light(self, clean: np.ndarray) -> np.ndarray:
        """What reaches the sensor, in grey levels, of a frame without noise."""
        if not self.fog:
            return clean * np.float32(self.lamp)
        half = cv2.resize(clean, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA).astype(np.float32)
        coarse = cv2.resize(half, None, fx=2 / _COARSE, fy=2 / _COARSE, interpolation=cv2.INTER_AREA)
        veil = cv2.resize(cv2.GaussianBlur(coarse, (0, 0), VEIL_PX / _COARSE), half.shape[::-1])
        scattered = cv2.addWeighted(cv2.GaussianBlur(half, (11, 11), HALO_PX / 2), HALO, veil, VEIL, 0)
        direct = self.lamp * (1 - self.fog * (HALO + VEIL + LOST))
        scattered = cv2.resize(scattered, clean.shape[::-1])
        return cv2.addWeighted(clean.astype(np.float32), direct, scattered, self.lamp * self.fog, 0)


NEW = Wear()


# Parts, their ground truth, and their frames.

Shape = tuple[tuple[float, float], ...]
"""(height, diameter) corners in mm, from the base."""
Misfit = Literal["wrong", "short", "upside-down"]
MISFITS: tuple[Misfit, ...] = ("wrong", "short", "upside-down")

CASE: Shape = ((0, 9.6), (1.1, 9.6), (1.3, 8.4), (2.1, 8.4), (3.1, 9.6), (30.5, 9.1), (33.3, 6.4), (39, 6.4))
LINE_STREAM, TRAIN_STREAM, VAL_STREAM, TRAINING_SET_STREAM = 1, 2, 3, 4
SIZES_MM = (0.2, 3.0)
TRAINED_KINDS = ("dent", "stain")
LINE_LENGTHS_MM, LINE_WIDTHS_MM, CRACK_PIECE_MM = (1.0, 6.0), (0.06, 0.16), 0.5
FAINT_SHARE, FAINT_SIGMAS, PLAIN_SIGMAS = 0.25, (2.0, 4.0), (4.0, 25.0)
MAX_OFFSET_MM, MAX_TILT_DEG = 1.2, 1.5
POLISHED_SIGMA, STEEPEST = 0.025, 0.8
"""On polished metal a mark's contrast is no number of grey levels, as that depends on the lamps. Each unit of it is
this change of reflectance, or this slope, up to the steepest."""
NOISE_POOL, TEXTURE_ROWS = 1 << 17, 4096
TEXTURES = ((8, 128, 2), (8, 2, 64), (4, 8, 8))
"""Drawing lines, broken turning marks and mottle: depth in thousandths, and grain in texels along and around."""


@dataclass(frozen=True, slots=True)
class Finish:
    """Reflectance in the camera's band, the height of the highlights in grey levels, and the depth of tool marks.

    A polished finish has a `roughness`, which is GGX's alpha, and a `waviness`, which is a slope.
    """

    reflectance: float
    gloss: float
    tool_marks: float
    roughness: float = 0.0
    waviness: float = 0.0


BRASS, COPPER = Finish(1.0, 78, 0.020), Finish(0.84, 64, 0.014)


@dataclass(frozen=True, slots=True)
class Mark:
    """A bent, lopsided ellipse on the surface. `size_mm` is its length; a stain's is taken at half contrast.

    `contrast` is the peak change of grey level in the view that faces it best, in sigmas of one pixel's noise.
    A dent and a scratch turn the normal, and the rest change the reflectance. A crack is a chain of such ellipses,
    between the `joints`, each in mm around + 1j * along from the centre.
    """

    label: str
    height_mm: float
    angle_deg: float
    size_mm: float
    contrast: float
    aspect: float = 1.0
    turn: float = 0.0
    bend: float = 0.0
    skew: float = 0.0
    soft: float = 0.25
    joints: tuple[complex, ...] = ()

    def pieces(self, shape: Shape) -> Iterator["Mark"]:
        """The plain ellipses that it is drawn as."""
        if not self.joints:
            yield self
        for start, end in pairwise(self.joints):
            middle = (start + end) / 2
            size = 1.5 * abs(end - start)
            height = self.height_mm + middle.imag
            angle = self.angle_deg + math.degrees(2 * middle.real / np.interp(height, *np.array(shape).T))
            aspect = self.aspect * self.size_mm / size
            yield Mark(self.label, height, angle, size, self.contrast, aspect, cmath.phase(end - start), soft=self.soft)

    def spot(self) -> Spot:
        place = (self.height_mm, math.radians(self.angle_deg), self.size_mm / 2, self.aspect * self.size_mm / 2)
        form = (math.cos(self.turn), math.sin(self.turn), self.bend, self.skew, self.soft)
        return Spot(*np.array((*place, *form, self.contrast, self.label in ("dent", "scratch")), F))

    def rim(self) -> tuple[np.ndarray, np.ndarray]:
        """Points of its edge, in mm around and along the part from its centre."""
        around = np.linspace(0, 2 * np.pi, 32, endpoint=False)
        p = np.cos(around)
        q = (np.sin(around) / (1 + self.skew * p) + self.bend * (p * p - 0.4)) * self.aspect
        edge = (p + 1j * q) * np.exp(1j * self.turn) * self.size_mm / 2
        if self.joints:
            edge = np.add.outer(self.joints, np.exp(1j * around) * self.aspect * self.size_mm).ravel()
        return edge.real, edge.imag


@dataclass(frozen=True, slots=True)
class TurnedPart:
    """One item as it stands in the cage. `offset_mm` and `tilt` are across and towards the view at 0 degrees."""

    number: int
    shape: Shape
    finish: Finish
    defects: tuple[Mark, ...]
    blemishes: tuple[Mark, ...]
    misfit: Misfit | None
    offset_mm: tuple[float, float]
    tilt: tuple[float, float]
    lift_mm: float
    lamp: float

    @property
    def defective(self) -> bool:
        return bool(self.defects or self.misfit)


class Cartridges:
    """An endless supply of parts. A defective one has one defect, and a misfit has the wrong outline.

    With `for_training`, parts have up to 30 defects, most of them small or faint, and many blemishes.
    `lamps` is the layout that lights a polished finish, or its name. `grain` is one more layer like those of TEXTURES.
    """

    views = CageViews()

    def __init__(
        self,
        seed: int,
        defect_share: float = 0.1,
        misfit_share: float = 0.0,
        *,
        shape: Shape = CASE,
        finishes: tuple[Finish, ...] = (BRASS, COPPER),
        kinds: tuple[str, ...] = TRAINED_KINDS,
        lamps: str | polish.Lighting = "bars",
        backlight: bool = False,
        grain: tuple[float, int, int] | None = None,
        for_training: bool = False,
        stream: int = LINE_STREAM,
    ) -> None:
        self._key = (stream, seed % 2**64)
        self._defect_share = defect_share
        self._misfit_share = misfit_share
        self._for_training = for_training
        self._shape = shape
        self._finishes = finishes
        self._kinds = kinds
        self._lamps = polish.LAYOUTS[lamps] if isinstance(lamps, str) else lamps
        self._backlight = backlight
        random = self._random(0, 0)
        self._noise = random.standard_normal(NOISE_POOL + self.views.width, F)
        self._textures = [_texture(random, *layer) for layer in (*TEXTURES, grain) if layer]
        self._lamp_phases = random.uniform(0, 2 * np.pi, 2)

    def part(self, number: int) -> TurnedPart:
        random = self._random(1, number)
        defective, misfitting = random.random(2) < (self._defect_share, self._misfit_share)
        misfit = MISFITS[random.integers(len(MISFITS))] if misfitting else None
        shape = _made(self._shape, misfit, random)
        length = shape[-1][0]
        count = random.integers(1, 31 if self._for_training else 2) if defective else 0
        finish = self._finishes[random.integers(len(self._finishes))]
        drift = np.sin(self._lamp_phases + number * 2 * np.pi / np.array([730, 97])) @ (0.10, 0.03)
        return TurnedPart(
            number=number,
            shape=shape,
            finish=replace(finish, reflectance=finish.reflectance * random.uniform(0.95, 1.05)),
            defects=tuple(_defect(random, length, self._for_training, self._kinds) for _ in range(count)),
            blemishes=tuple(
                _blemish(random, length) for _ in range(1 + random.poisson(20 if self._for_training else 4))
            ),
            misfit=misfit,
            offset_mm=_pair(in_disc(random, MAX_OFFSET_MM)),
            tilt=_pair(in_disc(random, math.radians(MAX_TILT_DEG))),
            lift_mm=random.uniform(-1, 1),
            lamp=float(1 + drift + random.normal(0, 0.01)),
        )

    def render(
        self, part: TurnedPart | None, out: np.ndarray | None = None, *, noisy: bool = True, wear: Wear = NEW
    ) -> np.ndarray:
        """The frame of `part`, or of the empty cage."""
        if part is None:
            return self.render(replace(self.part(0), lift_mm=1000), out, noisy=noisy, wear=wear)
        cage = self.views
        random = self._random(2, part.number)
        frame = np.empty((cage.height, cage.width), np.uint8) if out is None else out
        if frame.shape != (cage.height, cage.width) or frame.dtype != np.uint8:
            raise ValueError(f"out must be uint8 [{cage.height}, {cage.width}]")
        profile = _profile(part, random)
        views = _views(part, cage, random)
        marks = [piece for mark in (*part.defects, *part.blemishes) for piece in mark.pieces(part.shape)]
        spots = np.array([mark.spot() for mark in marks], F).reshape(-1, len(Spot._fields))
        if part.finish.roughness:
            table = polish.reflectance_map(self._lamps, part.finish.roughness)
            waves = polish.waviness(random, part.shape[-1][0], part.finish.waviness)
            polishes = [shading.Polish(table, waves, view.background) for view in views]
            strengths = [np.clip(POLISHED_SIGMA * mark.contrast, -STEEPEST, STEEPEST) for mark in marks]
        else:
            polishes = []
            facing = (views[round(mark.angle_deg / 90) % VIEWS] for mark in marks)
            strengths = [
                shading.strength_of(Spot(*spot), view, profile) for spot, view in zip(spots, facing, strict=True)
            ]
        if self._backlight:
            views = [view._replace(background=F(polish.BACKLIGHT * view.gain)) for view in views]
        count = (int(profile.shape[1] * STEP_MM / TEXTURE_MM) + 1) * TEXTURE_COLUMNS
        first, *others = (pool[random.integers(len(pool) - count) :][:count] for pool in self._textures)
        texels = sum(others, first)
        surface = (F(part.shape[-1][0]), profile, texels, spots, np.array(strengths, F))
        noise = self._noise if noisy else np.zeros_like(self._noise)
        painted = noise if wear == NEW else np.zeros_like(noise)
        draws = []
        for strip, view, polished in zip_longest(cage.layout, views, polishes):
            band = (strip.start, strip.end - strip.start, F(-cage.mm_per_px if strip.mirrored else cage.mm_per_px))
            starts = random.integers(NOISE_POOL, size=cage.height)
            shading.paint(*shading.buffers(band[1]), frame, *band, view, *surface, polished, painted, starts)
            draws.append(starts)
        if wear != NEW:
            light = wear.light(frame)
            for strip, starts in zip(cage.layout, draws, strict=True):
                shading.expose(light, frame, strip.start, strip.end, noise, starts)
        return frame

    def _random(self, purpose: int, number: int) -> np.random.Generator:
        stream, seed = self._key
        return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, purpose, number)))


def _log_uniform(random: np.random.Generator, low: float, high: float) -> float:
    return low * (high / low) ** random.random()


def in_disc(random: np.random.Generator, radius: float) -> complex:
    return cmath.rect(radius * math.sqrt(random.random()), random.uniform(0, 2 * math.pi))


def _pair(point: complex) -> tuple[float, float]:
    return point.real, point.imag


def _mark(random: np.random.Generator, length: float, label: str, size: float, contrast: float, **form: float) -> Mark:
    height, angle, aspect, turn, bend, skew, soft = random.uniform(
        (0.3, 0, 0.6, 0, -0.4, -0.3, 0.1), (length - 0.3, 360, 1, math.pi, 0.4, 0.3, 0.4)
    ).tolist()
    return replace(Mark(label, height, angle, size, contrast, aspect, turn, bend, skew, soft), **form)  # type: ignore[arg-type]


def _defect(random: np.random.Generator, length: float, for_training: bool, kinds: tuple[str, ...]) -> Mark:
    faint, dent, light = random.random(3) < ((0.55, 0.6, 0.3) if for_training else (FAINT_SHARE, 0.5, 0.2))
    contrast = random.uniform(*FAINT_SIGMAS) if faint else _log_uniform(random, *PLAIN_SIGMAS)
    size = min(_log_uniform(random, *SIZES_MM) for _ in range(2 if for_training else 1))
    kind = ("dent" if dent else "stain") if kinds == TRAINED_KINDS else kinds[random.integers(len(kinds))]
    if kind not in TRAINED_KINDS:
        return _line(random, length, kind)
    return _mark(random, length, kind, size, contrast if kind == "dent" or light else -contrast)


def _line(random: np.random.Generator, length: float, kind: str) -> Mark:
    """A scratch is a slightly bent groove that runs any way. A crack is dark and jagged, and runs mostly lengthwise."""
    size, width, contrast = (_log_uniform(random, *ends) for ends in (LINE_LENGTHS_MM, LINE_WIDTHS_MM, PLAIN_SIGMAS))
    if kind == "scratch":
        return _mark(random, length, kind, size, contrast, aspect=width / size, bend=random.uniform(-2, 2))
    count = math.ceil(size / CRACK_PIECE_MM)
    headings = math.pi / 2 + random.normal(0, 0.4) + random.uniform(-0.7, 0.7, count)
    joints = np.cumsum([0, *np.exp(1j * headings) * size / count])
    crack = _mark(random, length, kind, size, -contrast, aspect=width / size)
    return replace(crack, joints=tuple((joints - joints.mean()).tolist()))


def _blemish(random: np.random.Generator, length: float) -> Mark:
    """Dust as strong as a defect but smaller, water marks as large but fainter, and hairlines from polishing."""
    kind = random.random()
    sign = 1 if random.random() < 0.3 else -1
    if kind < 0.6:
        return _mark(random, length, "speck", random.uniform(0.04, 0.09), sign * random.uniform(3, 8), soft=0.5)
    if kind < 0.8:
        return _mark(random, length, "water mark", random.uniform(1, 4), sign * random.uniform(0.4, 1.1), soft=0.5)
    size = random.uniform(0.5, 2)
    return _mark(random, length, "hairline", size, sign * random.uniform(1, 2.5), aspect=0.04 / size, soft=0.5)


def _made(shape: Shape, misfit: Misfit | None, random: np.random.Generator) -> Shape:
    """`shape` within manufacturing tolerance, or as the misfit has it."""
    heights, diameters = np.array(shape, float).T
    heights *= 1 + random.uniform(-0.1, 0.1) / heights[-1]
    diameters += random.uniform(-0.04, 0.04)
    if misfit == "wrong":
        upper = slice(-max(2, len(diameters) // 4), None)
        diameters[upper] = np.maximum(diameters[upper] + random.choice((-1, 1)) * random.uniform(0.6, 2), 0.1)
    elif misfit == "short":
        top = heights[-1] - _log_uniform(random, 1, heights[-1] / 3)
        kept = np.append(heights[heights < top], top)
        heights, diameters = kept, np.interp(kept, heights, diameters)
    elif misfit == "upside-down":
        heights = heights[-1] - heights[::-1]
        diameters = diameters[::-1]
    return tuple(zip(heights.tolist(), diameters.tolist(), strict=True))


def _profile(part: TurnedPart, random: np.random.Generator) -> np.ndarray:
    """Radius, slope and reflectance by height, with rounded corners, turning marks and annealing colour."""
    corners, diameters = np.array(part.shape).T
    heights = np.arange(-MARGIN_MM, corners[-1] + MARGIN_MM, STEP_MM)
    radius = gaussian_filter1d(np.interp(heights, corners, diameters / 2), 0.07 / STEP_MM)
    feed, phase, annealed = random.uniform((0.15, 0, 0), (0.4, 2 * np.pi, 0.1))
    rings = gaussian_filter1d(random.standard_normal(len(heights)), 3) * 3.2
    rings = part.finish.tool_marks * (0.8 * rings + 0.8 * np.sin(heights * 2 * np.pi / feed + phase))
    colour = 1 - annealed * (0.5 + 0.5 * np.tanh((heights - 0.72 * corners[-1]) / 2))
    reflectance = part.finish.reflectance * colour * (1 + rings)
    return np.stack([radius, np.gradient(radius, STEP_MM), reflectance]).astype(F)


def _views(part: TurnedPart, cage: CageViews, random: np.random.Generator) -> list[CageView]:
    """The pose as each mirror shows it, with that path's own loss of light and its lamps' imbalance."""
    length = part.shape[-1][0]
    angles = np.radians([strip.angle_deg for strip in cage.layout])
    offset, tilt = (complex(*pair) * np.exp(1j * angles) for pair in (part.offset_mm, part.tilt))
    left_gloss, right_gloss = part.finish.gloss * random.uniform(0.9, 1.1) * random.uniform(0.93, 1.07, (2, VIEWS))
    together = CageView(
        angle=angles,
        axis=offset.real - tilt.real * length / 2,
        base=(cage.height * cage.mm_per_px - length) / 2 + part.lift_mm + random.uniform(-0.1, 0.1, VIEWS),
        lean=tilt.real,
        nod=tilt.imag,
        gain=part.lamp * random.uniform(0.94, 1.04, VIEWS),
        falloff=(random.uniform(-0.08, 0.08) + random.uniform(-0.02, 0.02, VIEWS)) / length,
        left_gloss=left_gloss,
        right_gloss=right_gloss,
        background=part.lamp * random.uniform(9, 14, VIEWS),
    )
    return [CageView(*view) for view in np.array(together, F).T]


def _texture(random: np.random.Generator, depth: float, along: int, around: int) -> np.ndarray:
    """A pool of texels that wraps round the part. Each part takes each layer from a place of its own in the pool."""
    coarse = random.standard_normal((TEXTURE_ROWS // along, TEXTURE_COLUMNS // around), F) * F(depth / 0.85)
    wrapped = np.pad(coarse, ((0, 0), (2, 2)), "wrap")
    fine = cv2.resize(wrapped, None, fx=around, fy=along, interpolation=cv2.INTER_CUBIC)
    return np.rint(fine[:, 2 * around : -2 * around]).astype(np.int16).ravel()
