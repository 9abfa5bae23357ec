"""Solids as signed distances on a grid, their surfaces as scatterers, and the shadows that they cast.

x is height above the floor, y runs across the booth, and z runs from its middle towards the front panel, in metres.
Scatterers keep to rows half a wavelength apart, so that echoes can be computed by FFT along x.
"""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from appliance.kernels import compiled

PITCH_M = 0.005
ROWS = 440
FAR_M = 0.05
"""Distances are exact up to here."""
_COLUMN_M, _COLUMNS = 0.0025, 1024
"""The resolution and width of a shadow."""


@dataclass(frozen=True)
class Surface:
    """Points of a surface. `area` is in cells of 5 x 5 mm, and `step` is the spacing of the points along their row.

    `mirror` is the smooth part of the reflection, and `rough` the diffuse part, which is complex. `solid` is the index
    of the solid whose shadow a point casts, or -1. `thing` is the index of the hidden thing that it is part of, or -1.
    """

    row: np.ndarray
    y: np.ndarray
    z: np.ndarray
    normal: np.ndarray
    area: np.ndarray
    step: np.ndarray
    mirror: np.ndarray
    rough: np.ndarray
    solid: np.ndarray
    thing: np.ndarray

    @property
    def points(self) -> np.ndarray:
        return np.column_stack([self.row * np.float32(PITCH_M), self.y, self.z])

    @classmethod
    def join(cls, *parts: Self) -> Self:
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    def __getitem__(self, which: np.ndarray) -> Self:
        return type(self)(*(getattr(self, field.name)[which] for field in fields(self)))

    def having(self, **values: np.ndarray | float) -> Self:
        """With these fields set, each to an array or to one value for every point."""
        arrays = {name: np.empty_like(getattr(self, name)) for name in values}
        for name, value in values.items():
            arrays[name][:] = value
        return replace(self, **arrays)

    def lifted(self, height: np.ndarray | float) -> Self:
        """Moved outwards by `height`, each point within its row."""
        reach = height / np.maximum(1 - self.normal[:, 0] ** 2, 0.5)
        return self.having(y=self.y + reach * self.normal[:, 1], z=self.z + reach * self.normal[:, 2])


def complex_normal(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Circular Gaussian noise of unit power."""
    return rng.standard_normal((*shape, 2), np.float32).view(np.complex64)[..., 0] * np.float32(0.5**0.5)


def ripple(rng: np.random.Generator, surface: Surface, size_m: float, stretch: float = 1) -> np.ndarray:
    """A smooth random value of unit variance at each point, with features `size_m` wide and `stretch` times as tall."""
    waves = rng.normal(0, 1.3 / size_m, (3, 6)) / [[stretch], [1], [1]]
    phases = surface.points @ waves.astype(np.float32) + rng.uniform(0, 2 * np.pi, 6).astype(np.float32)
    return np.sin(phases) @ np.full(6, 3**-0.5, np.float32)


class Field:
    """Signed distances over a box, negative inside the solid. Cells are a row high and `step` wide."""

    def __init__(self, low: np.ndarray, high: np.ndarray, step: float) -> None:
        self.steps = np.array([PITCH_M, step, step])
        first = np.floor(low / self.steps).astype(int) - 2
        self.first_row, self.corner = first[0], first * self.steps
        self.distances = np.full(np.ceil(high / self.steps).astype(int) + 3 - first, FAR_M, np.float32)

    def axis(self, which: int) -> np.ndarray:
        return (self.corner[which] + self.steps[which] * np.arange(self.distances.shape[which])).astype(np.float32)

    def at(self, points: np.ndarray) -> np.ndarray:
        """The distance in the cell nearest to each of `points`, `[..., 3]`."""
        cells = np.rint((points - self.corner) / self.steps).astype(int)
        inside = np.clip(cells, 0, np.array(self.distances.shape) - 1)
        return np.where((cells == inside).all(-1), self.distances[tuple(np.moveaxis(inside, -1, 0))], FAR_M)

    def add_capsule(self, start: np.ndarray, end: np.ndarray, flatness: float, blend: float, cut: bool = False) -> None:
        """Each end is x, y, z and a radius. The section is `flatness` times as deep as wide. Joins round by `blend`.

        With `cut` its ends are flat.
        """
        _add_capsule(self.distances, self.corner, self.steps, start, end, flatness, blend, cut)

    def add_prism(self, origin: np.ndarray, axes: np.ndarray, outline: np.ndarray, thick: float, bevel: float) -> None:
        """`outline` lies along the first two of `axes`, and rises by `thick` along the third. Its edges are rounded."""
        _add_prism(self.distances, self.corner - origin, self.steps, axes, outline, thick, bevel)

    def surface(self) -> Surface:
        """It reflects nothing, casts no shadow and is part of nothing, until `having` says otherwise."""
        found = _crossings(self.distances, np.float32(self.steps[1]))
        row = found[:, 0].astype(np.int32) + np.int32(self.first_row)
        found = found[kept := (row >= 0) & (row < ROWS)]
        y, z = (found[:, n] + np.float32(self.corner[n]) for n in (1, 2))
        step = np.full(len(y), self.steps[1], np.float32)
        nothing = np.full(len(y), -1, np.int32)
        mirror, rough = np.zeros(len(y), np.float32), np.zeros(len(y), np.complex64)
        return Surface(row[kept], y, z, found[:, 3:6], found[:, 6], step, mirror, rough, nothing, nothing)


@compiled(fastmath=True)
def _add_capsule(
    distances: np.ndarray,
    corner: np.ndarray,
    steps: np.ndarray,
    start: np.ndarray,
    end: np.ndarray,
    flatness: float,
    blend: float,
    cut: bool,
) -> None:
    reach = max(start[3], end[3]) * max(flatness, 1) + FAR_M
    low = np.maximum((np.minimum(start[:3], end[:3]) - reach - corner) / steps, 0).astype(np.int64)
    high = ((np.maximum(start[:3], end[:3]) + reach - corner) / steps).astype(np.int64) + 1
    dx, dy, dz = end[0] - start[0], end[1] - start[1], (end[2] - start[2]) / flatness
    inverse = 1 / (dx * dx + dy * dy + dz * dz + 1e-12)
    growth = end[3] - start[3]
    z0 = (corner[2] - start[2]) / flatness
    z_step = steps[2] / flatness
    radius = start[3]
    for i in range(low[0], min(high[0], distances.shape[0])):
        x = corner[0] + i * steps[0] - start[0]
        for j in range(low[1], min(high[1], distances.shape[1])):
            y = corner[1] + j * steps[1] - start[1]
            line = distances[i, j, low[2] : high[2]]
            for k in range(len(line)):
                z = z0 + (k + low[2]) * z_step
                share = (x * dx + y * dy + z * dz) * inverse
                along = min(max(share, 0.0), 1.0)
                new = np.sqrt((x - along * dx) ** 2 + (y - along * dy) ** 2 + (z - along * dz) ** 2)
                new -= radius + along * growth
                if cut:
                    new = max(new, (abs(share - 0.5) - 0.5) / np.sqrt(inverse))
                shared = max(blend - abs(new - line[k]), 0.0)
                line[k] = min(new, line[k]) - shared * shared / (4 * blend + 1e-9)


@compiled(fastmath=True)
def _add_prism(
    distances: np.ndarray,
    corner: np.ndarray,
    steps: np.ndarray,
    axes: np.ndarray,
    outline: np.ndarray,
    thick: float,
    bevel: float,
) -> None:
    near = 2.5 * PITCH_M
    u0, u1, v0, v1 = outline[:, 0].min(), outline[:, 0].max(), outline[:, 1].min(), outline[:, 1].max()
    for i in range(distances.shape[0]):
        for j in range(distances.shape[1]):
            for k in range(distances.shape[2]):
                x, y, z = corner[0] + i * steps[0], corner[1] + j * steps[1], corner[2] + k * steps[2]
                above = abs(x * axes[2, 0] + y * axes[2, 1] + z * axes[2, 2] - thick / 2) - thick / 2
                u = x * axes[0, 0] + y * axes[0, 1] + z * axes[0, 2]
                v = x * axes[1, 0] + y * axes[1, 1] + z * axes[1, 2]
                if max(above, u0 - u, u - u1, v0 - v, v - v1) > near:
                    continue
                least = 1.0
                sign = 1.0
                for n in range(len(outline)):
                    au, av = u - outline[n, 0], v - outline[n, 1]
                    eu, ev = outline[n - 1, 0] - outline[n, 0], outline[n - 1, 1] - outline[n, 1]
                    along = min(max((au * eu + av * ev) / (eu * eu + ev * ev + 1e-14), 0.0), 1.0)
                    least = min(least, (au - along * eu) ** 2 + (av - along * ev) ** 2)
                    if (av >= 0) != (av >= ev) and (eu * av > ev * au) == (ev > 0):
                        sign = -sign
                beside = sign * np.sqrt(least) + bevel
                above = above + bevel
                outside = np.sqrt(max(beside, 0.0) ** 2 + max(above, 0.0) ** 2)
                distances[i, j, k] = min(distances[i, j, k], min(max(beside, above), 0.0) + outside - bevel)


@compiled(fastmath=True)
def _crossings(distances: np.ndarray, step: np.float32) -> np.ndarray:
    """Rows of: the row's index, y and z from the corner, the normal, and the area.

    A surface is sampled where it crosses the grid's lines along y or along z, whichever it faces more.
    """
    found = np.empty((4096, 7), np.float32)
    count = 0
    rows, columns, planes = distances.shape
    for i in range(1, rows - 1):
        if count + 2 * columns * planes > len(found):
            found = np.concatenate((found, np.empty((len(found) + 2 * columns * planes, 7), np.float32)))
        below = distances[i - 1]
        here = distances[i]
        above = distances[i + 1]
        for j in range(1, columns - 2):
            for k in range(1, planes - 2):
                if abs(here[j, k]) > 0.03:
                    continue
                for along_y in range(2):
                    m, n = j + along_y, k + 1 - along_y
                    if (here[j, k] < 0) == (here[m, n] < 0):
                        continue
                    far = here[j, k] / (here[j, k] - here[m, n])
                    near = 1 - far
                    nx = (near * (above[j, k] - below[j, k]) + far * (above[m, n] - below[m, n])) * step / PITCH_M
                    ny = near * (here[j + 1, k] - here[j - 1, k]) + far * (here[m + 1, n] - here[m - 1, n])
                    nz = near * (here[j, k + 1] - here[j, k - 1]) + far * (here[m, n + 1] - here[m, n - 1])
                    size = np.sqrt(nx * nx + ny * ny + nz * nz) + 1e-12
                    faced = abs(ny if along_y else nz)
                    share = min(0.5 + 4 * (faced * faced / (ny * ny + nz * nz + 1e-20) - 0.5), 1.0)
                    if share > 0:
                        found[count, 0] = i
                        found[count, 1] = (j + far * along_y) * step
                        found[count, 2] = (k + far * (1 - along_y)) * step
                        found[count, 3] = nx / size
                        found[count, 4] = ny / size
                        found[count, 5] = nz / size
                        found[count, 6] = share * step / PITCH_M * min(size / faced, 8.0)
                        count += 1
    return found[:count]


@dataclass(frozen=True)
class Sight:
    """For each point of a surface, from one viewpoint: the cosine of its slant, the share of its echo that comes
    through what lies before it, and how much farther away dielectrics make it seem.
    """

    facing: np.ndarray
    through: np.ndarray
    delay_m: np.ndarray


def look(surface: Surface, solids: np.ndarray, eye: np.ndarray) -> Sight:
    """`surface` is sorted by row. `eye` is the y and z of an upright line. Solid 0 is the body.

    `solids` has a row each: the share of an echo that its faces let through, its loss in nepers a metre there and
    back, and its refractive index.
    """
    arrays = surface.row, surface.y, surface.z, surface.normal, surface.step, surface.solid
    return Sight(*_look(*arrays, solids, float(eye[0]), float(eye[1])))


@compiled(fastmath=True)
def _look(
    row: np.ndarray,
    y: np.ndarray,
    z: np.ndarray,
    normal: np.ndarray,
    step: np.ndarray,
    solid: np.ndarray,
    solids: np.ndarray,
    eye_y: float,
    eye_z: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    facing, through, delay = np.zeros((3, len(row)), np.float32)
    depth, column = np.empty(len(row), np.float32), np.empty(len(row), np.int32)
    nearest, farthest = np.empty((2, len(solids), _COLUMNS), np.float32)
    slots = np.full(len(solids), -1)
    present = np.empty(len(solids), np.int64)
    away = np.hypot(eye_y, eye_z)
    start = 0
    while start < len(row):
        stop = start
        count = 0
        while stop < len(row) and row[stop] == row[start]:
            i = stop
            stop = stop + 1
            distance = np.sqrt((eye_y - y[i]) ** 2 + (eye_z - z[i]) ** 2)
            facing[i] = (normal[i, 1] * (eye_y - y[i]) + normal[i, 2] * (eye_z - z[i])) / distance
            depth[i] = distance - away
            place = (y[i] * eye_z - z[i] * eye_y) / distance / _COLUMN_M + _COLUMNS / 2
            place = min(max(place, 8.0), _COLUMNS - 8.0)
            column[i] = int(place)
            if solid[i] < 0:
                continue
            if slots[solid[i]] < 0:
                slots[solid[i]] = count
                present[count] = solid[i]
                nearest[count] = 9.0
                farthest[count] = -9.0
                count += 1
            slot = slots[solid[i]]
            half = min(0.6 * step[i] * away / distance / _COLUMN_M, 4.0) * abs(facing[i])
            for c in range(int(place - half), int(place + half) + 1):
                nearest[slot, c] = min(nearest[slot, c], depth[i])
                farthest[slot, c] = max(farthest[slot, c], depth[i])
        for i in range(start, stop):
            if facing[i] <= 0:
                continue
            through[i] = 1
            for slot in range(count):
                other = present[slot]
                front = nearest[slot, column[i]]
                own = other == solid[i]
                # Within one column a slanted surface lies behind itself.
                slack = 0.004 + 0.007 / max(facing[i], 0.12) if own or other == 0 else 0.0
                if depth[i] > front + slack and not (own and solids[other, 0] > 0):
                    path = min(depth[i], farthest[slot, column[i]]) - front
                    through[i] *= solids[other, 0] * np.exp(-solids[other, 1] * path)
                    delay[i] += (solids[other, 2] - 1) * path
        slots[present[:count]] = -1
        start = stop
    return facing, through, delay
