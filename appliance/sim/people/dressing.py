"""Dresses a body: hides things on it, adds zips and buckles, and covers it with cloth."""

from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np

from appliance.sim.people.body import Body
from appliance.sim.people.solids import PITCH_M, Field, Surface, complex_normal, ripple
from appliance.sim.people.things import METAL, Material, Piece, Thing, buckle, button

FINE_M = 0.0025
"""The grid on which things are drawn."""
LOWEST_M = 0.07
TRIES = 240
FACING = 0.7
"""A place is on the front or the back if its normal has this much along z, and otherwise on a flank."""

Span = tuple[float, float]


@dataclass(frozen=True)
class PanelView:
    """The heights that a scanner images, and how far it sees to either side of its middle."""

    heights: Span = (0, 2)
    reach: float = 0.36

    def holds(self, points: np.ndarray) -> bool:
        x, y, _ = points.T
        return bool(self.heights[0] <= x.min() and x.max() <= self.heights[1] and np.abs(y).max() <= self.reach)


WHOLE = PanelView()


@dataclass(frozen=True)
class Threat:
    """A hidden thing. `place` is its middle from the person's own, and `face_m2` its area when seen face-on."""

    label: str
    place: tuple[float, float, float]
    flank: bool
    face_m2: float

    @property
    def side(self) -> int:
        return int(self.place[2] < 0)


class Dresser:
    """Builds a person up, thing by thing."""

    def __init__(self, rng: np.random.Generator, body: Body, roughness: Span) -> None:
        self.rng = rng
        self.body = body
        self.solids: list[Material] = [METAL]  # No echo comes through the body either.
        self.threats: list[Threat] = []
        self._bare = bare = body.field.surface()
        self._points = bare.points
        self._parts = list[Surface]()
        self._free = np.ones(len(bare.row), bool)
        rough = np.exp(rng.uniform(*np.log(roughness)))
        self._gloss = 1.0 if rng.random() < 0.8 else rng.uniform(0, 0.7)
        self._matt = rough / 0.18
        bumps = rng.uniform(0, 0.0022) * ripple(rng, bare, 0.08) + rng.uniform(0, 0.0005) * ripple(rng, bare, 0.03)
        self._smooth = bare.lifted(bumps * (rng.random() < 0.8))
        mirror = rng.uniform(0.5, 0.72) * self._gloss
        self._skin = self._smooth.having(mirror=mirror, rough=rough * self._speckle(bare), solid=0)

    def hide(self, thing: Thing, side: int | None, view: PanelView) -> None:
        """Put a thing where the body is behind most of it, and no other lies."""
        rng = self.rng
        normal = self._bare.normal
        points = self._points
        allowed = self._free & (np.abs(normal[:, 0]) < 0.75) & (np.abs(points[:, 1]) < view.reach)
        allowed &= (points[:, 0] > max(view.heights[0], LOWEST_M)) & (points[:, 0] < view.heights[1])
        if side is not None:
            allowed &= (normal[:, 2] * (1 - 2 * side) > FACING) & (points[:, 0] < 0.82 * self.body.stature)
        if not allowed.any():
            return
        odds = self._bare.area * allowed.astype(float)
        samples = _samples(thing.pieces)
        face_m2 = len(samples) * PITCH_M**2
        few = samples[rng.permutation(len(samples))[:40]]
        for attempt, spot in enumerate(rng.choice(len(odds), TRIES // 8, p=odds / odds.sum()).repeat(8)):
            upright = thing.wraps or rng.random() < 0.3
            spin = rng.normal(0, 0.1) + np.pi * rng.integers(2) if upright else rng.uniform(0, 2 * np.pi)
            outwards = normal[spot] + rng.normal(0, 0.06, 3) * (1 + 2 * (attempt % 8 == 0))
            if rng.random() < 0.12 and abs(normal[spot, 2]) > 0.3:  # held flat by a waistband or a strap
                outwards = np.array([0, 0, np.sign(normal[spot, 2])])
            axes = _axes(outwards, spin, rng.choice([-1, 1]))
            origin = points[spot] if thing.bends else self._resting(points[spot], axes, few)
            if origin is None:
                continue
            if not (thing.bends or view.holds(origin + few @ axes)):
                continue
            near = self._beneath(origin, axes, samples)
            if not self._free[near].all():
                continue
            if thing.bends:
                self._cover(thing, int(spot), (points - origin) @ axes.T)
            else:
                self._add(thing.pieces, origin, axes, len(self.threats))
            self._free[near] = False
            x, y, z = origin.tolist()
            self.threats.append(Threat(thing.label, (x, y, z), bool(abs(normal[spot, 2]) < FACING), face_m2))
            return

    def add_fasteners(self) -> None:
        """Zips, buttons, rivets, a belt and its buckle, and the wires of a bra."""
        rng = self.rng
        stature = self.body.stature
        waist = stature * rng.uniform(0.54, 0.6)
        collar = stature * 0.82
        if rng.random() < 0.65:
            self._zip((waist - rng.uniform(0.08, 0.17), 0), (waist - 0.02, rng.normal(0, 0.005)), 1)
        for facing, chance in ((1, 0.4), (-1, 0.1)):
            if rng.random() < chance:
                hem = (waist + rng.uniform(-0.05, 0.15), rng.normal(0, 0.01))
                self._zip(hem, (collar, rng.normal(0, 0.01)), facing)
            elif facing > 0 and rng.random() < 0.5:
                pieces = button(rng)
                for height in np.arange(waist + 0.06, collar, rng.uniform(0.07, 0.11)):
                    self._fasten(pieces, height, 0, facing)
            for _ in range(rng.poisson(0.3)):  # on pockets
                start = rng.uniform((waist - 0.2, -0.12), (collar - 0.1, 0.12))
                angle = rng.uniform(0, 2 * np.pi)
                self._zip(start, start + rng.uniform(0.07, 0.13) * np.array([np.cos(angle), np.sin(angle)]), facing)
            for _ in range(rng.poisson(1.2)):  # rivets
                self._fasten(button(rng), waist - rng.uniform(0, 0.12), rng.uniform(-0.135, 0.135), facing)
        if rng.random() < 0.12:
            angles = np.linspace(-1.3, 1.3, 5)[:, None]
            wire = np.array([0.715 * stature, 0.075]) - 0.055 * np.cos(angles - (0, np.pi / 2))
            for hand in ((1, 1), (1, -1)):
                for start, end in pairwise(wire * hand):
                    self._zip(start, end, 1, 0.0015)
            self._fasten(button(rng), 0.7 * stature, 0, -1)
        if rng.random() < 0.65:
            self._fasten(buckle(rng), waist, rng.normal(0, 0.01), 1)
            if rng.random() < 0.5:
                trunk = np.abs(self._bare.y) < self._trunk_half_width(waist)
                belt = trunk & self._free & (np.abs(self._points[:, 0] - waist) < rng.uniform(0.012, 0.02))
                self._layer(belt, rng.uniform(0.002, 0.004), Material(0.2, 0.9, 25, 1.5), 0.3, -1)

    def clothed(self) -> Surface:
        """Everything, as dimmed by clothing, and the faint echo of the creased cloth itself."""
        rng = self.rng
        stature = self.body.stature
        waist = stature * rng.uniform(0.48, 0.6)
        collar = stature * rng.uniform(0.82, 0.86)
        whole = Surface.join(self._skin, *self._parts)

        def covered(surface: Surface) -> np.ndarray:
            heights = surface.row * PITCH_M
            return (heights < collar) | ((np.abs(surface.y) > 0.13) & (heights < 0.95 * stature))

        top, bottom = rng.uniform(0.3, 4.5) * rng.uniform(0.5, 1.1, 2)
        loss_db = np.where(whole.row * PITCH_M > waist, top, bottom) * covered(whole)
        through = 10 ** (-loss_db / 20 * np.maximum(1 + rng.uniform(0, 0.3) * ripple(rng, whole, 0.07), 0))
        whole = whole.having(mirror=whole.mirror * through, rough=whole.rough * through)
        if rng.random() < 0.15:
            return whole
        cloth = self._smooth[covered(self._smooth) & (np.abs(self._smooth.normal[:, 2]) > 0.5)]
        gap = np.where(cloth.row * PITCH_M > waist, *rng.uniform(0.003, 0.025, 2))
        gap = gap + rng.uniform(0.0005, 0.004) * np.abs(ripple(rng, cloth, rng.uniform(0.02, 0.05), rng.uniform(1, 4)))
        mirror = rng.uniform(0.02, 0.12) * self._gloss
        rough = rng.uniform(0.08, 0.25) * 0.18 * self._matt
        return Surface.join(whole, cloth.lifted(gap).having(mirror=mirror, rough=rough * self._speckle(cloth)))

    def _speckle(self, surface: Surface) -> np.ndarray:
        return complex_normal(self.rng, surface.row.shape)

    def _trunk_half_width(self, height: float) -> float:
        across = np.arange(0, 0.3, PITCH_M)
        outside = self.body.field.at(np.outer(across, [0, 1, 0]) + np.array([height, 0, 0])) > 0
        return float(across[outside.argmax()]) + 0.01

    def _beneath(self, origin: np.ndarray, axes: np.ndarray, samples: np.ndarray) -> np.ndarray:
        """The indices of the skin's points under a thing, and a little way round it."""
        half = np.abs(samples[:, :2]).max(0) + 0.02
        reach = np.abs(axes[:, 0]) @ (*half, 0.08)
        first, stop = np.searchsorted(self._bare.row, (origin[0] + np.array([-reach, reach])) // PITCH_M)
        u, v, w = np.abs(axes.astype(np.float32) @ (self._points[first:stop] - origin.astype(np.float32)).T)
        return first + np.flatnonzero((u < half[0]) & (v < half[1]) & (w < 0.08))

    def _resting(self, spot: np.ndarray, axes: np.ndarray, samples: np.ndarray) -> np.ndarray | None:
        """Where a rigid thing's origin comes to lie, pressed in a few mm. None if it has no room or no support."""
        lifts = np.arange(-0.002, 0.03, 0.003)[:, None, None] * axes[2]
        faces = np.vstack([samples * (1, 1, 0), samples]) @ axes
        distances = self.body.field.at(spot + faces + lifts)
        clear = np.flatnonzero(distances.min(1) > -0.004)
        if not len(clear) or (distances[clear[0], : len(samples)] < 0.025).mean() < 0.75:
            return None
        return spot + lifts[clear[0], 0] + axes[2] * self.rng.choice([0.001, self.rng.uniform(0, 0.008)])

    def _add(self, pieces: list[Piece], origin: np.ndarray, axes: np.ndarray, thing: int) -> None:
        middle = _middle(pieces)
        finish = self._matt**0.7 * self.rng.uniform(0.6, 1.5)
        for piece in pieces:
            outline = np.array(piece.outline) - middle
            corners = origin + np.vstack([np.insert(outline, 2, w, 1) for w in (0, piece.thickness)]) @ axes
            field = Field(corners.min(0), corners.max(0), FINE_M)
            bevel = min(piece.bevel, piece.thickness / 2, np.ptp(outline, axis=0).min() / 2)
            field.add_prism(origin.astype(float), axes, outline, float(piece.thickness), float(bevel))
            part = field.surface()
            reflection = piece.material.reflection
            rim = np.abs(part.normal @ axes[2]) < 0.95  # Edges scatter in all directions.
            rough = reflection * (piece.roughness + 0.12 * rim) * finish * self._speckle(part)
            self._parts.append(
                part.having(mirror=reflection * self._gloss, rough=rough, solid=len(self.solids), thing=thing)
            )
            self.solids.append(piece.material)

    def _cover(self, thing: Thing, spot: int, local: np.ndarray) -> None:
        """Lay a sheet on the skin round `spot`."""
        (piece,) = thing.pieces
        bare = self._bare
        outline = np.array(piece.outline) - _middle(thing.pieces)
        if thing.wraps:
            height, across, _ = self._points[spot]
            inset = outline[:, 0].max() - np.abs(self._points[:, 0] - height)
            half = max(self._trunk_half_width(height), 0.17)
            if height < 0.45 * self.body.stature:  # one leg
                inset[(bare.y * across < 0) | (np.abs(bare.y - across + 0.06 * bare.normal[spot, 1]) > 0.11)] = 0
            elif abs(across) > half:  # one arm
                inset[bare.y * np.sign(across) < half] = 0
            else:
                inset[np.abs(bare.y) > half] = 0
        else:
            drawn = cv2.fillPoly(np.zeros((320, 320), np.uint8), [np.rint(outline / FINE_M + 160).astype(np.int32)], 1)
            u, v = np.clip(np.rint(local[:, :2] / FINE_M + 160), 0, 319).astype(int).T
            inset = cv2.distanceTransform(drawn, cv2.DIST_L2, 3)[v, u] * FINE_M
            inset[(bare.normal @ bare.normal[spot] < 0.1) | (np.abs(local[:, 2]) > 0.09)] = 0
        under = (inset > 0) & self._free
        height = piece.thickness * np.minimum(inset[under] / piece.bevel, 1) ** 0.6
        crumple = self.rng.choice([0, 0.001, 0.002]) * np.abs(ripple(self.rng, bare[under], 0.025))
        self._layer(under, height + crumple, piece.material, piece.roughness, len(self.threats))
        self._free &= ~under

    def _layer(
        self, under: np.ndarray, height: np.ndarray | float, material: Material, rough: float, thing: int
    ) -> None:
        """A sheet over these points of the skin, which it dims and, if it is a dielectric, seems to push in."""
        sheet = self._smooth[under].lifted(height)
        speckle = material.reflection * rough * self._matt**0.7 * self._speckle(sheet)
        self._parts.append(sheet.having(mirror=material.reflection * self._gloss, rough=speckle, thing=thing))
        depth = np.zeros(len(under), np.float32)
        depth[under] = height
        through = np.where(under, material.through * np.exp(-material.loss * depth), 1)
        skin = self._skin.lifted((1 - material.index) * depth)
        self._skin = skin.having(mirror=skin.mirror * through, rough=skin.rough * through)

    def _zip(self, start: Span | np.ndarray, end: Span | np.ndarray, facing: int, width: float = 0.0) -> None:
        """Metal teeth, which follow the body. The ends are each a height and a distance across."""
        rng = self.rng
        line = np.subtract(end, start)
        width = width or rng.uniform(0.004, 0.009)
        rows = np.abs(self._points[:, 0] - start[0] - line[0] / 2) < abs(line[0]) / 2 + PITCH_M
        near = self._smooth[rows & self._free & (self._bare.normal[:, 2] * facing > 0.3)]
        offsets = near.points[:, :2] - start
        away = np.hypot(*(offsets - np.clip(offsets @ line / (line @ line), 0, 1)[:, None] * line).T)
        share = np.clip((width / 2 - away) / PITCH_M + 0.5, 0, width / PITCH_M).clip(max=1)
        teeth = near[share > 0].lifted(rng.uniform(0.002, 0.008))
        share = share[share > 0]
        rough = rng.uniform(0.2, 0.55) * self._matt**0.7 * share**0.5 * self._speckle(teeth)
        self._parts.append(teeth.having(mirror=rng.uniform(0.5, 1) * self._gloss * share, rough=rough))

    def _fasten(self, pieces: list[Piece], height: float, across: float, facing: int) -> None:
        away = np.abs(self._points[:, 0] - height) + np.abs(self._bare.y - across)
        away[self._bare.normal[:, 2] * facing < 0.3] = np.inf
        if away[spot := int(away.argmin())] < 0.01 and self._free[spot]:
            axes = _axes(self._bare.normal[spot] + self.rng.normal(0, 0.05, 3), self.rng.normal(0, 0.06), 1)
            self._add(pieces, self._points[spot] + axes[2] * self.rng.uniform(0.001, 0.006), axes, -1)


def _axes(outwards: np.ndarray, spin: float, hand: int) -> np.ndarray:
    """A thing's u, v and w as rows. With no spin, u is upright."""
    w = outwards / np.linalg.norm(outwards)
    up = np.array([1.0, 0, 0]) - w[0] * w
    up /= np.linalg.norm(up)
    beside = np.cross(w, up)
    return np.array([np.cos(spin) * up + np.sin(spin) * beside, hand * (np.cos(spin) * beside - np.sin(spin) * up), w])


def _middle(pieces: list[Piece]) -> np.ndarray:
    corners = np.concatenate([piece.outline for piece in pieces])
    return (corners.min(0) + corners.max(0)) / 2


def _samples(pieces: list[Piece]) -> np.ndarray:
    """u and v from the thing's middle, and its thickness there, for each cell of 5 mm that it covers."""
    heights = np.zeros((160, 160), np.float32)
    for piece in sorted(pieces, key=lambda piece: piece.thickness):
        corners = np.rint((piece.outline - _middle(pieces)) / PITCH_M + 80).astype(np.int32)
        cv2.fillPoly(heights, [corners], float(piece.thickness))
    v, u = np.nonzero(heights)
    return np.column_stack([(u - 80) * PITCH_M, (v - 80) * PITCH_M, heights[v, u]])
