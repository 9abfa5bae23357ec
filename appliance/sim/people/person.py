"""A dressed person: a body, what is worn and hidden on it, and the scatterers that each panel sees."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from appliance.sim.people.body import ACROSS, PITCH_M, SHAPE, Body, Scatterers, make_body, ripple, sample

# What people carry and wear: three threats and harmless clutter, each a rigid thing made of flat and rounded parts.

THREATS = ("gun", "knife", "phone")
METAL, GLASS, PLASTIC = 1.0, 0.85, 0.35

Outline = list[tuple[float, float]]


@dataclass(frozen=True)
class Piece:
    """A polygon in the thing's own plane, in metres. Its rim is rounded over `bevel`."""

    outline: Outline
    thickness: float
    reflection: float
    roughness: float = 0.1
    bevel: float = 0.003


def bar(u0: float, u1: float, v0: float, v1: float) -> Outline:
    return [(u0, v0), (u1, v0), (u1, v1), (u0, v1)]


def disc(u: float, v: float, radius: float) -> Outline:
    return [(u + radius * np.cos(angle), v + radius * np.sin(angle)) for angle in np.arange(12) * np.pi / 6]


def gun(rng: np.random.Generator) -> list[Piece]:
    """A pistol or a revolver, from pocket size to service size, with a steel or a polymer grip."""
    length, drop, slide = rng.uniform(0.13, 0.21), rng.uniform(0.07, 0.105), rng.uniform(0.024, 0.034)
    thick, grip, rake = rng.uniform(0.022, 0.034), rng.uniform(0.036, 0.052), rng.uniform(0.01, 0.03)
    handle = [(0.008, 0), (0.008 + grip, 0), (grip + 0.004 - rake, -drop), (0.004 - rake, -drop)]
    parts = [
        Piece(bar(grip, grip + 0.048, -0.031, -0.025), thick * 0.7, METAL, 0.3),
        Piece(bar(grip + 0.042, grip + 0.048, -0.031, 0), thick * 0.7, METAL, 0.3),
        Piece(bar(grip + 0.016, grip + 0.022, -0.02, 0), thick * 0.6, METAL, 0.3),
        Piece(handle, thick, rng.choice([METAL, rng.uniform(PLASTIC, 0.7)]), 0.3, 0.008),
    ]
    if rng.random() < 0.7:
        return [*parts, Piece(bar(0, length, 0, slide), thick, METAL, 0.22, 0.006)]
    return [
        *parts,
        Piece(bar(0, length, 0.012, 0.03), thick * 0.8, METAL, 0.22, 0.008),
        Piece(bar(0.01, 0.095, -0.008, 0.03), thick * 0.8, METAL, 0.25),
        Piece(bar(0.042, 0.085, -0.004, 0.032), thick * 1.2, METAL, 0.3, 0.014),
    ]


def knife(rng: np.random.Generator) -> list[Piece]:
    blade, width, handle = rng.uniform(0.08, 0.18), rng.uniform(0.018, 0.04), rng.uniform(0.085, 0.115)
    edge = [(0, 0), (blade, rng.uniform(0, 0.3) * width), (0.8 * blade, 0.7 * width), (0.5 * blade, width), (0, width)]
    hold = rng.choice([METAL, rng.uniform(PLASTIC, 0.6)])
    return [
        Piece(edge, rng.uniform(0.004, 0.01), METAL, 0.12, 0.001),
        Piece(bar(-handle, 0, 0, rng.uniform(0.018, 0.027)), rng.uniform(0.012, 0.02), hold, 0.22, 0.007),
    ]


def phone(rng: np.random.Generator) -> list[Piece]:
    length = rng.uniform(0.115, 0.165)
    corner = 0.006
    width = length * rng.uniform(0.45, 0.52)
    thick = rng.uniform(0.007, 0.013)
    long = bar(corner, length - corner, 0, width)
    short = bar(0, length, corner, width - corner)
    outline = [long[0], long[1], short[1], short[2], long[2], long[3], short[3], short[0]]
    parts = [Piece(outline, thick, rng.uniform(0.7, METAL), 0.1)]
    if rng.random() < 0.5:
        parts.append(Piece(bar(0.008, 0.038, 0.008, 0.034), thick + 0.002, GLASS, 0.3))
    return parts


def buckle(rng: np.random.Generator) -> list[Piece]:
    """A plate, or a frame with a prong. u is upright."""
    high, wide = rng.uniform(0.03, 0.05), rng.uniform(0.04, 0.075)
    if rng.random() < 0.5:
        return [Piece(bar(0, high, 0, wide), 0.008, METAL, 0.2)]
    rails = [bar(u, u + 0.006, 0, wide) for u in (0, high / 2 - 0.003, high - 0.006)]
    return [
        Piece(rail, 0.008, METAL, 0.35) for rail in (*rails, bar(0, high, 0, 0.006), bar(0, high, wide - 0.006, wide))
    ]


def button(rng: np.random.Generator) -> list[Piece]:
    return [Piece(disc(0, 0, rng.uniform(0.005, 0.011)), 0.004, rng.choice([METAL, PLASTIC]), 0.3)]


MAKERS: dict[str, Callable[[np.random.Generator], list[Piece]]] = {"gun": gun, "knife": knife, "phone": phone}


# A dressed person: a body, what is worn and hidden on it, and the scatterers that each panel sees.

Span = tuple[float, float]
FINE = 4
"""Outlines are drawn this many times finer than the lattice, so that a cell can be partly covered."""


@dataclass(frozen=True)
class Threat:
    """A hidden thing and the lattice cells that it covers on one side: rows and columns from, and up to."""

    label: str
    side: int
    rows: Span
    columns: Span


@dataclass(frozen=True)
class PanelView:
    """The lattice cells that a scanner images."""

    rows: Span = (0, SHAPE[0] - 1)
    columns: Span = (0, SHAPE[1] - 1)


WHOLE = PanelView()


@dataclass(frozen=True)
class Person:
    stature: float
    sides: tuple[Scatterers, ...]
    threats: tuple[Threat, ...]


def make_person(
    rng: np.random.Generator, carried: Sequence[tuple[str, int]] = (), view: PanelView = WHOLE, split: int = 1
) -> Person:
    """Somebody who hides each (label, side) of `carried`, anywhere from ankle to shoulder and at any rotation.

    Threats lie within `view`: one that the scanner cannot see would test nothing. One that finds no room is left out.
    """
    body = make_body(rng)
    skin, rough, loss_db = rng.uniform(0.55, 0.7), rng.uniform(0.13, 0.24), rng.uniform(0.5, 4)
    sides = []
    threats = []
    for index, relief in enumerate(body.relief):
        side = _Side(rng, relief, skin, rough)
        side.add_clutter(body, front=index == 0)
        places = [(label, side.hide(label, body.stature, view)) for label, on in carried if on == index]
        threats += [Threat(label, index, *place) for label, place in places if place]
        sides.append(side.scatterers(body.stature, loss_db, split))
    return Person(body.stature, tuple(sides), tuple(threats))


class _Side:
    """The outermost reflecting surface on one side of a body, built up thing by thing."""

    def __init__(self, rng: np.random.Generator, skin: np.ndarray, mirror: float, rough: float) -> None:
        self.rng = rng
        self.skin = skin
        self.relief = skin.copy()
        self.mirror = np.full(SHAPE, mirror, np.float32)
        self.rough = np.full(SHAPE, rough, np.float32)
        self.taken = np.zeros(SHAPE, bool)

    def add_clutter(self, body: Body, front: bool) -> None:
        rng = self.rng
        middle = float(np.interp(body.middle if front else -body.middle, ACROSS[0], np.arange(SHAPE[1])))
        waist = body.stature / PITCH_M * rng.uniform(0.55, 0.59)
        collar = body.stature / PITCH_M * 0.82
        if front and rng.random() < 0.7:
            self._zip((waist - rng.uniform(20, 32), middle), (waist - 4, middle + rng.normal(0, 1)))
        if rng.random() < (0.4 if front else 0.1):
            self._zip((waist + rng.uniform(0, 30), middle + rng.normal(0, 2)), (collar, middle + rng.normal(0, 2)))
        elif front and rng.random() < 0.5:
            for row in np.arange(waist + 12, collar, rng.uniform(15, 22)):
                self._lay(button(rng), row, middle, 0)
        for _ in range(rng.poisson(0.5)):  # on pockets
            start = rng.uniform((waist - 50, middle - 25), (collar - 20, middle + 25))
            self._zip(start, start + rng.uniform(14, 26) * np.cos(rng.uniform(0, 2 * np.pi) + np.array([0, np.pi / 2])))
        for _ in range(rng.poisson(1.5)):  # rivets
            self._lay(button(rng), waist - rng.uniform(0, 25), middle + rng.uniform(-27, 27), 0)
        if front and rng.random() < 0.65:
            self._lay(buckle(rng), waist, middle + rng.normal(0, 2), rng.normal(0, 0.08))

    def hide(self, label: str, stature: float, view: PanelView) -> tuple[Span, Span] | None:
        """Put a threat where the body is behind most of it and no other threat lies."""
        rng = self.rng
        parts = MAKERS[label](self.rng)
        places = np.argwhere(np.isfinite(self.skin[round(0.12 / PITCH_M) : round(0.82 * stature / PITCH_M)]))
        least, most = np.clip([view.rows, view.columns], 0, np.array(SHAPE)[:, None] - 1).T
        for _ in range(3000):
            row, column = places[rng.integers(len(places))] + rng.random(2) + (round(0.12 / PITCH_M), 0)
            outlines = _placed(parts, row, column, rng.uniform(0, 2 * np.pi), rng.choice([-1, 1]))
            low, high = np.concatenate(outlines).min(0), np.concatenate(outlines).max(0)
            if (low < least).any() or (high > most).any():
                continue
            window = _window(outlines)
            if self.taken[window].any():
                continue
            covered = np.maximum.reduce([_cover(outline, window)[0] for outline in outlines]) > 0.3
            if np.isfinite(self.skin[window][covered]).mean() > 0.85:
                self._rest(parts, outlines)
                self.taken[window] = True
                return (low[0], high[0]), (low[1], high[1])
        return None

    def scatterers(self, stature: float, loss_db: float, split: int) -> Scatterers:
        """The surface as dimmed by clothing, and the faint echo of the creased cloth itself."""
        rng = self.rng
        clothed = (np.arange(SHAPE[0]) * PITCH_M < 0.84 * stature)[:, None]
        through = 10 ** (-loss_db / 20 * clothed * np.maximum(1 + 0.25 * ripple(rng, 14), 0))
        cloth = self.relief + rng.uniform(0.004, 0.02) + 0.002 * np.abs(ripple(rng, 5))
        return Scatterers.join(
            sample(rng, self.relief, self.mirror * through, self.rough * through, split),
            sample(rng, np.where(clothed, cloth, np.nan), rng.uniform(0.02, 0.09), 0.03, split),
        )

    def _zip(self, start: Sequence[float] | np.ndarray, end: Sequence[float] | np.ndarray) -> None:
        """Metal teeth, which follow the body."""
        teeth = np.zeros(SHAPE, np.uint8)
        cv2.line(teeth, (round(start[1]), round(start[0])), (round(end[1]), round(end[0])), 1)
        on = (teeth > 0) & np.isfinite(self.skin)
        self.relief[on] = self.skin[on] + self.rng.uniform(0.002, 0.008)
        self.mirror[on] = self.rng.uniform(0.6, 1)
        self.rough[on] = 0.45

    def _lay(self, parts: list[Piece], row: float, column: float, angle: float) -> None:
        self._rest(parts, _placed(parts, row, column, angle, 1))

    def _rest(self, parts: list[Piece], outlines: list[np.ndarray]) -> None:
        """Lay a rigid thing on the body: along the surface beneath it, a little askew, and pressed in a few mm."""
        window = _window(outlines)
        covers = [_cover(outline, window) for outline in outlines]
        under = (np.maximum.reduce([share for share, _ in covers]) > 0.3) & np.isfinite(self.skin[window])
        if under.sum() < 3:
            return
        cells = np.stack([*np.indices(under.shape) * PITCH_M, np.ones(under.shape)], -1)
        slope = np.linalg.lstsq(cells[under], self.skin[window][under])[0][:2]
        plane = cells[..., :2] @ (np.clip(slope, -0.45, 0.45) + self.rng.normal(0, 0.04, 2))
        plane += (self.skin[window] - plane)[under].max() - self.rng.uniform(0, 0.003)
        for part, (share, inset) in zip(parts, covers, strict=True):
            rim = 1 - np.minimum(inset / part.bevel, 1)
            top = plane + part.thickness - part.bevel * (1 - np.sqrt(1 - rim**2))
            on = share > 0.3
            self.relief[window][on] = top[on]
            self.mirror[window][on] = part.reflection * share[on]
            self.rough[window][on] = part.reflection * (part.roughness + 0.2 * (inset[on] < PITCH_M))


def _placed(parts: list[Piece], row: float, column: float, angle: float, hand: int) -> list[np.ndarray]:
    """The outlines in lattice cells, turned and perhaps mirrored about their middle."""
    corners = np.concatenate([part.outline for part in parts])
    middle = (corners.min(0) + corners.max(0)) / 2
    turn = np.array([[np.cos(angle), np.sin(angle)], [-hand * np.sin(angle), hand * np.cos(angle)]]) / PITCH_M
    return [(np.array(part.outline) - middle) @ turn + (row, column) for part in parts]


def _window(outlines: list[np.ndarray]) -> tuple[slice, slice]:
    corners = np.concatenate(outlines)
    low = np.maximum(corners.min(0) - 1, 0).astype(int)
    high = np.minimum(corners.max(0) + 3, SHAPE).astype(int)
    return slice(low[0], high[0]), slice(low[1], high[1])


def _cover(outline: np.ndarray, window: tuple[slice, slice]) -> tuple[np.ndarray, np.ndarray]:
    """For each cell of `window`: the share of it inside `outline`, and its distance in from the rim in metres."""
    rows, columns = (part.stop - part.start for part in window)
    fine = np.zeros((rows * FINE, columns * FINE), np.uint8)
    corners = (outline - [part.start for part in window] + 0.5) * FINE - 0.5
    cv2.fillPoly(fine, [np.round(corners[:, ::-1]).astype(np.int32)], 1)
    inset = cv2.distanceTransform(fine, cv2.DIST_L2, 3) * (PITCH_M / FINE)
    share, inset = (
        cv2.resize(layer, (columns, rows), interpolation=cv2.INTER_AREA) for layer in (fine.astype(np.float32), inset)
    )
    return share, inset
