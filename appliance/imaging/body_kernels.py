"""Finds the surface along each ray through a volume. It is apart from `body.py`, since Numba is slow to import."""

import numpy as np

from appliance.kernels import compiled

_SIDE = np.float32(0.2595)
"""The outer weights of a Gaussian of 0.9 pixels over three."""
_MIDDLE = np.float32(1) - 2 * _SIDE


@compiled(fastmath=True)
def trace_rays(
    sections: np.ndarray, cells: np.ndarray, weights: np.ndarray, planes: int, haze_share: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`sections` are a volume's magnitudes `[rows, y * z]`. A point of a ray is the sum of its `cells` by `weights`,
    which are both `[taps, rays * planes]`. Power is blurred within each plane, which averages speckle out of the range.

    Gives, upside down:
    - `[5, rows, rays]`: the greatest magnitude; the power before, at and after the surface; and the haze there.
    - `[rows, rays]`: the surface's plane.
    - `[rows, rays, planes / 2]`: the power in every second plane.
    """
    rows = len(sections)
    size = cells.shape[1]
    rays = size // planes
    facts = np.empty((5, rows, rays), np.float32)
    surface = np.empty((rows, rays), np.int32)
    sparse = np.empty((rows, rays, (planes + 1) // 2), np.float32)
    recent = np.empty((3, size), np.float32)
    tall = np.empty(size + 2 * planes, np.float32)
    smooth = np.empty(size, np.float32)
    haze = np.empty(planes, np.float32)
    for ahead in range(rows + 1):
        if ahead < rows:
            power = recent[ahead % 3]
            section = sections[rows - 1 - ahead]
            power[:] = 0
            for tap in range(len(cells)):
                for n in range(size):
                    power[n] += weights[tap, n] * section[cells[tap, n]]
            for ray in range(rays):
                greatest = np.float32(0)
                for value in power[ray * planes : (ray + 1) * planes]:
                    greatest = max(greatest, value)
                facts[0, ahead, ray] = greatest
            for n in range(size):
                power[n] *= power[n]
        if ahead == 0:
            continue
        row = ahead - 1
        above = recent[abs(row - 1) % 3]
        below = recent[(ahead if ahead < rows else row - 1) % 3]
        here = recent[row % 3]
        inner = tall[planes:]
        for n in range(size):
            inner[n] = _MIDDLE * here[n] + _SIDE * (above[n] + below[n])
        tall[:planes] = inner[planes : 2 * planes]
        inner[size:] = inner[size - 2 * planes : size - planes]
        right = inner[planes:]
        for n in range(size):
            smooth[n] = _MIDDLE * inner[n] + _SIDE * (tall[n] + right[n])
        haze[:] = 0
        for ray in range(rays):
            along = smooth[ray * planes : (ray + 1) * planes]
            for plane in range(planes):
                haze[plane] += along[plane] * np.float32(haze_share / rays)
        for ray in range(rays):
            along = smooth[ray * planes : (ray + 1) * planes]
            best = 0
            most = along[0] - haze[0]
            for plane in range(1, planes):
                if along[plane] - haze[plane] > most:
                    best = plane
                    most = along[plane] - haze[plane]
            best = min(max(best, 1), planes - 2)
            surface[row, ray] = best
            for n in range(3):
                facts[1 + n, row, ray] = along[best - 1 + n]
            facts[4, row, ray] = haze[best]
            for n in range(sparse.shape[2]):
                sparse[row, ray, n] = along[2 * n]
    return facts, surface, sparse
