"""Bodies of varied height, build and pose. Some are lifelike, and some are as plain as a mannequin."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.interpolate import PchipInterpolator

from appliance.sim.people.solids import FAR_M, PITCH_M, Field

STATURES_M = (1.3, 2.0)
REACH_M, TOP_M = 0.35, 1.99
"""People keep their hands within this distance of their middle, and under this height, as the prompt asks."""

# Sections of the trunk: height as a share of stature, half width, depth in front, depth behind, growth with girth.
TRUNK = np.array([
    (0.455, 0.060, 0.020, 0.040, 0.3),
    (0.480, 0.150, 0.065, 0.100, 0.6),
    (0.530, 0.170, 0.090, 0.120, 0.7),
    (0.610, 0.142, 0.100, 0.085, 1.0),
    (0.670, 0.148, 0.100, 0.092, 0.8),
    (0.730, 0.163, 0.112, 0.105, 0.5),
    (0.790, 0.180, 0.075, 0.100, 0.3),
    (0.822, 0.160, 0.040, 0.070, 0.2),
    (0.845, 0.040, 0.030, 0.040, 0.2),
])  # fmt: skip

Joint = tuple[float, float, float, float]
"""Height, distance across, distance forwards, radius."""
Limb = tuple[list[Joint], float]
"""Its joints, and its depth over its width."""


@dataclass(frozen=True)
class Body:
    stature: float
    arms_raised: bool
    field: Field


def make_body(
    rng: np.random.Generator, stature: float | None = None, arms_raised: bool | None = None, reach: float = REACH_M
) -> Body:
    if stature is None:
        stature = float(np.clip(rng.normal(1.72, 0.1), *STATURES_M) if rng.random() < 0.6 else rng.uniform(*STATURES_M))
    if arms_raised is None:
        arms_raised = bool(rng.random() < 0.4)
    girth = rng.triangular(-0.18, 0.0, 0.5)
    size = (stature / 1.72) ** 0.8
    lifelike = rng.random() < 0.6
    heights, sections = _sections(rng, girth, lifelike)
    heights, sections = heights * stature, sections * size
    hips, shoulders = np.interp([0.53 * stature, 0.78 * stature], heights, sections[:, 0])
    thick = size * (1 + 0.6 * girth) * rng.normal(1, 0.07)
    limbs = [
        *_head(rng, stature, size, lifelike),
        *_legs(rng, stature, thick, max(hips, 0.14 * size)),
        *_arms(rng, stature, thick, np.clip(shoulders, 0.16 * size, 0.225), arms_raised, reach),
        *(_flesh(rng, stature, heights, sections) if lifelike else ()),
    ]
    joints = np.array([joint for limb, _ in limbs for joint in limb])
    depth = sections[:, 1:].max()
    low = np.minimum((joints[:, :3] - joints[:, 3:]).min(0), (0, 0, -depth)) - (0, FAR_M, FAR_M)
    high = np.maximum((joints[:, :3] + joints[:, 3:]).max(0), (0, 0, depth)) + FAR_M
    field = Field(low, high, PITCH_M)
    _add_trunk(field, heights, sections, rng.uniform(2.0, 2.9) if lifelike else rng.choice([2, 2, 2.5, 3.2]))
    blend = rng.uniform(0.005, 0.03) if lifelike and rng.random() < 0.75 else 0.0
    for limb, flatness in limbs:
        for start, end in pairwise(np.array(limb, float)):
            field.add_capsule(start, end, float(flatness), blend if len(limb) == 2 else blend / 3)
    return Body(stature, arms_raised, field)


def make_dummy(rng: np.random.Generator) -> Body:
    """A crude figure, like a home-made phantom: a trunk, a head, and tubes or spindles that may not meet it."""
    stature = rng.uniform(1.35, 1.95)
    raised = bool(rng.random() < 0.4)
    girth = rng.uniform(-0.15, 0.35)
    size = (stature / 1.72) ** 0.8
    heights, sections = _sections(rng, girth, lifelike=False)
    width = sections[:, 0].max() * size
    thick = size * rng.uniform(0.9, 1.25)
    shoulders = np.clip(width + rng.uniform(-0.01, 0.045), 0.16 * size, 0.24)
    arms = [limb for limb, _ in _arms(rng, stature, thick, shoulders, raised, REACH_M) if limb[0][0] == 0.79 * stature]
    legs = [limb for limb, _ in _legs(rng, stature, thick, max(width, 0.14)) if len(limb) == 4]
    field = Field(np.array([0, -0.42, -0.24]), np.array([2.04, 0.42, 0.24]), PITCH_M)
    _add_trunk(field, heights * stature, sections * size, rng.choice([2, 2, 2.5, 4]))
    style = rng.choice(["tubes", "spindles", "capsules"])
    jointed, tapered, flatness = rng.random() < 0.6, rng.random() < 0.5, rng.choice([1, rng.uniform(0.75, 1.15)])
    for limb in (*arms, *legs):
        joints = np.array(limb)[[0, 1, -1] if jointed or (raised and len(limb) == 3) else [0, -1]]
        for start, end in pairwise(joints):
            line = np.linspace(start, end, 9 if style == "spindles" else 2)
            line[:, 3] = line[:, 3] if tapered else line[:, 3].mean()
            if style == "spindles":
                line[:, 3] *= 1.15 * _bulge(np.linspace(-0.93, 0.93, len(line)), 2)
            for ends in pairwise(line):
                field.add_capsule(*ends, float(flatness), 0.0, cut=style == "tubes")
    neck, head = (np.array(limb, float) for limb, _ in _head(rng, stature, size, lifelike=False))
    if rng.random() < 0.7:
        field.add_capsule(neck[0], neck[1], 1.0, 0.0)
    field.add_capsule(head[rng.integers(2)], head[1], 1.0, 0.0)
    if rng.random() < 0.4:
        field.add_capsule(np.array([0.83 * stature, 0, 0, 0.05]), head[1] * (1, 1, 1, 0.6), 1.0, 0.0)
    return Body(stature, raised, field)


def _sections(rng: np.random.Generator, girth: float, lifelike: bool) -> tuple[np.ndarray, np.ndarray]:
    """Heights as shares of stature, and the half width and two depths at each."""
    if lifelike:
        return TRUNK[:, 0], TRUNK[:, 1:4] * (1 + girth * TRUNK[:, 4:]) * rng.normal(1, 0.05, (len(TRUNK), 3))
    bottom = rng.uniform(0.43, 0.5)
    top = rng.uniform(0.81, 0.86)
    along = -np.cos(np.linspace(0, np.pi, 33))
    if rng.random() < 0.35:  # a chest on a pelvis
        lobes = [(rng.uniform(0.25, 0.45), 1.0), (rng.uniform(-0.65, -0.5), rng.uniform(0.85, 1.05))]
        profile = np.max([scale * _bulge((along - at) / (1 - abs(at)), 2.3) for at, scale in lobes], 0)
    else:  # from an egg to a drum
        profile = _bulge(along, rng.choice([2, 3, 5, 10, 40])) * (1 + rng.uniform(-0.08, 0.14) * along)
        profile *= 1 - rng.uniform(0, 0.15) * np.exp(-(((along + 0.25) / 0.3) ** 2))
    width, depth = rng.uniform(0.15, 0.19) * (1 + 0.5 * girth), rng.uniform(0.085, 0.125) * (1 + 0.8 * girth)
    return bottom + (top - bottom) * (along + 1) / 2, np.outer(np.maximum(profile, 0.1), [width, depth, depth])


def _bulge(along: np.ndarray, squareness: float) -> np.ndarray:
    return np.maximum(1 - np.abs(along) ** squareness, 0) ** (1 / squareness)


def _add_trunk(field: Field, heights: np.ndarray, sections: np.ndarray, squareness: float) -> None:
    """Each section is a superellipse. The distance from it is right to first order."""
    x, y, z = (field.axis(n) for n in range(3))
    rows = slice(*np.searchsorted(x, [heights[0], heights[-1]]))
    width, front, back = PchipInterpolator(heights, sections)(x[rows]).astype(np.float32).T[..., None]
    depth = np.where(z > 0, front, back)
    power = np.float32(squareness)
    across, deep = np.abs(y) / width + 1e-3, np.abs(z) / depth + 1e-3
    level = (across**power)[:, :, None] + (deep**power - 1)[:, None]
    slope = ((across ** (power - 1) / width) ** 2)[:, :, None] + ((deep ** (power - 1) / depth) ** 2)[:, None]
    field.distances[rows] = np.clip(level / (power * np.sqrt(slope)), -FAR_M, FAR_M)


def _head(rng: np.random.Generator, stature: float, size: float, lifelike: bool) -> list[Limb]:
    tilt, nod = rng.normal(0, 0.01, 2)
    radius = rng.uniform(0.07, 0.088 if lifelike else 0.105) * size**0.5
    neck = rng.uniform(0.04, 0.06) * size
    crown = (stature - radius, tilt, 0.01 + nod, radius)
    jaw = (stature - 0.165 * size**0.5, 0, 0.025, radius * rng.uniform(0.65, 0.9))
    limbs = [
        ([(0.8 * stature, 0, -0.01, neck), (stature - 0.13, 0, 0, neck)], 1.0),
        ([jaw, crown], rng.uniform(1, 1.2)),
    ]
    if lifelike:
        nose = (stature - 0.135, tilt / 2, radius + 0.025, rng.uniform(0.008, 0.015))
        limbs.append(([nose, (stature - 0.1, tilt / 2, radius + 0.012, 0.008)], 1.0))
    return limbs


def _flesh(rng: np.random.Generator, stature: float, heights: np.ndarray, sections: np.ndarray) -> list[Limb]:
    """Chest, buttocks and shoulder blades: pairs of balls that stand a little proud of the trunk."""
    limbs: list[Limb] = []
    bust = rng.choice([rng.uniform(-0.01, 0.01), rng.uniform(0.01, 0.05)])
    for level, facing, proud in (
        (0.72, 1, bust),
        (0.51, -1, rng.uniform(-0.02, 0.02)),
        (0.76, -1, rng.normal(0, 0.005)),
    ):
        width, front, back = (np.interp(level * stature, heights, column) for column in sections.T)
        radius = width * rng.uniform(0.35, 0.5)
        forwards = facing * (0.92 * (front if facing > 0 else back) + proud - radius)
        limbs += [([(level * stature, side * 0.46 * width, forwards, radius)] * 2, 1.0) for side in (-1, 1)]
    return limbs


def _legs(rng: np.random.Generator, stature: float, thick: float, hips: float) -> list[Limb]:
    hip = hips * rng.uniform(0.48, 0.6)
    stance = rng.uniform(0.08, 0.23)
    tapered = rng.random() < 0.3
    thigh = rng.uniform(0.068, 0.088) * thick
    ankle = rng.uniform(0.03, 0.048)
    shod = rng.random() < 0.75
    radii = np.interp([0.29, 0.2], [0.05, 0.49], [ankle, thigh]) if tapered else np.array([0.054, 0.056]) * thick
    limbs = []
    flatness = rng.uniform(0.85, 1.1)
    for side in (-1, 1):
        foot = stance + rng.normal(0, 0.01)
        knee = 0 if tapered else rng.normal(0.01, 0.012)
        leg = [
            (0.49 * stature, side * hip, 0, thigh),
            (0.29 * stature, side * (0.55 * hip + 0.45 * foot), knee, radii[0]),
            (0.20 * stature, side * (0.35 * hip + 0.65 * foot), knee - 0.02 * (not tapered), radii[1]),
            (0.06, side * foot, -0.02 * (not tapered), ankle),
        ]
        toes = (0.025, side * (foot + rng.uniform(0, 0.04)), rng.uniform(0.05, 0.15), rng.uniform(0.028, 0.045))
        limbs += [(leg, flatness), *[([(0.035, side * foot, -0.03, 0.038), toes], 1.0)] * shod]
    return limbs


def _arms(
    rng: np.random.Generator, stature: float, thick: float, shoulders: float, raised: bool, reach: float
) -> list[Limb]:
    """Lowered and a little away from the body, or raised with the hands beside or over the head."""
    upper, fore, hand = 0.17 * stature, 0.145 * stature, 0.085 * stature
    radii = np.array([0.05, 0.04, 0.027]) * thick * rng.uniform(0.9, 1.15)
    spread = rng.uniform(0.15, 1)
    bend = rng.random()
    palm = rng.choice([0, 0.45, 0.7, 1, 1.5])
    limbs: list[Limb] = []
    for side in (-1, 1):
        shoulder = np.array([0.79 * stature, shoulders + 0.008, -0.01])
        room = reach - 0.04 - shoulder[1]
        out = room * np.clip(spread + rng.normal(0, 0.08), 0.1, 1)
        if raised:
            elbow = shoulder + _bone(upper, 1, 0.4 * room + 0.6 * out, rng.uniform(0, 0.12))
            inwards = min(bend * 0.75 * fore, (elbow[1] - 0.03) / 1.6)
            forearm = _bone(fore, 1, -inwards, rng.uniform(-0.04, 0.06))
        else:
            elbow = shoulder + _bone(upper, -1, out * (0.4 + 0.35 * bend), rng.normal(0, 0.015))
            forearm = _bone(fore, -1, (shoulder[1] + out - elbow[1]) / 1.3, rng.uniform(-0.01, 0.08))
        chain = np.array([elbow, *(elbow + forearm * (1 + share * hand / fore) for share in (0, 0.45, 1))])
        if (over := chain[-1, 0] + 0.03 - max(TOP_M, stature)) > 0:  # Tall people reach less high, and more forwards.
            share = (chain[:, 0] - shoulder[0]) / (chain[-1, 0] - shoulder[0])
            chain += np.outer(share, [-over, 0, min(over / 3, 0.04)])
        joints = [(x, side * y, z) for x, y, z in (shoulder, *chain)]
        limbs.append(([(*joint, radius) for joint, radius in zip(joints, radii, strict=False)], 1.0))
        if palm:
            sizes = np.array([0.024, 0.036, 0.022]) / max(palm, 1)
            limbs.append(([(*joint, size) for joint, size in zip(joints[2:], sizes, strict=True)], palm))
        limbs.append(([(0.805 * stature, side * 0.05, -0.015, 0.8 * radii[0]), (*joints[0], 0.9 * radii[0])], 1.0))
    return limbs


def _bone(length: float, upwards: int, across: float, forwards: float) -> np.ndarray:
    return np.array([upwards * np.sqrt(max(length**2 - across**2 - forwards**2, 0.0)), across, forwards])
