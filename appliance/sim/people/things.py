"""What people hide and wear: rigid things made of flat and rounded pieces, and sheets that follow the body."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from appliance.imaging.body import OBJECT

THREATS = ("gun", "knife", "phone")
PERMITTIVITIES = (1.9, 2.4, 2.6, 3.3, 3.7, 5.0, 7.0, 14.0)
"""Those that data sets draw. Others are left for testing."""

Outline = list[tuple[float, float]]


@dataclass(frozen=True)
class Material:
    """`through` is the share of an echo that its faces let in and out again, and `loss` is in nepers a metre."""

    reflection: float
    through: float = 0.0
    loss: float = 0.0
    index: float = 1.0


METAL = Material(1.0)


def dielectric(permittivity: float, loss_tangent: float) -> Material:
    index = permittivity**0.5
    reflection = (index - 1) / (index + 1)
    return Material(reflection, 1 - reflection**2, 630 * index * loss_tangent, index)


def any_dielectric(rng: np.random.Generator) -> Material:
    return dielectric(rng.choice(PERMITTIVITIES), 10 ** rng.uniform(-3, -0.8))


@dataclass(frozen=True)
class Piece:
    """A polygon in the thing's own plane, in metres. Its edges are rounded over `bevel`."""

    outline: Outline
    thickness: float
    material: Material
    roughness: float = 0.1
    bevel: float = 0.003


@dataclass(frozen=True)
class Thing:
    """With `bends` it is one piece, which follows the body. With `wraps` as well, it goes right round."""

    label: str
    pieces: list[Piece]
    bends: bool = False
    wraps: bool = False


def bar(u0: float, u1: float, v0: float, v1: float) -> Outline:
    return [(u0, v0), (u1, v0), (u1, v1), (u0, v1)]


def oval(length: float, width: float, u: float = 0, v: float = 0) -> Outline:
    return [(u + length / 2 * np.cos(angle), v + width / 2 * np.sin(angle)) for angle in np.arange(20) * np.pi / 10]


def gun(rng: np.random.Generator) -> Thing:
    """A pistol or a revolver, from pocket size to service size, with a steel or a polymer grip."""
    length, drop, slide = rng.uniform(0.105, 0.22), rng.uniform(0.055, 0.11), rng.uniform(0.02, 0.036)
    thick, grip, rake = rng.uniform(0.014, 0.035), rng.uniform(0.028, 0.052), rng.uniform(0, 0.03)
    handle = [(0.008, 0), (0.008 + grip, 0), (grip + 0.004 - rake, -drop), (0.004 - rake, -drop)]
    pieces = [
        Piece(handle, thick, METAL if rng.random() < 0.6 else any_dielectric(rng), 0.3, rng.uniform(0.001, 0.009))
    ]
    if rng.random() < 0.7:
        guard = (bar(grip, grip + 0.048, -0.031, -0.025), bar(grip + 0.042, grip + 0.048, -0.031, 0))
        pieces += [Piece(outline, thick * 0.7, METAL, 0.3) for outline in guard]
    if rng.random() < 0.7:
        return Thing("gun", [*pieces, Piece(bar(0, length, 0, slide), thick, METAL, 0.22, rng.uniform(0.001, 0.008))])
    barrel = Piece(bar(0, length, 0.012, 0.03), thick * 0.8, METAL, 0.22, 0.008)
    frame = Piece(bar(0.01, 0.095, -0.008, 0.03), thick * 0.8, METAL, 0.25)
    return Thing(
        "gun", [*pieces, barrel, frame, Piece(bar(0.042, 0.085, -0.004, 0.032), thick * 1.2, METAL, 0.3, 0.014)]
    )


def knife(rng: np.random.Generator) -> Thing:
    """A fixed blade of any size, or a folded one."""
    blade, width, handle = rng.uniform(0.05, 0.2), rng.uniform(0.013, 0.042), rng.uniform(0.07, 0.12)
    hold = METAL if rng.random() < 0.5 else any_dielectric(rng)
    grip = Piece(
        bar(-handle, 0, 0, rng.uniform(0.016, 0.03)), rng.uniform(0.008, 0.022), hold, 0.22, rng.uniform(0, 0.01)
    )
    if rng.random() < 0.25:
        return Thing("knife", [grip, Piece(bar(0.005 - handle, -0.005, 0.008, 0.027), 0.006, METAL, 0.15, 0.001)])
    edge = [(0, 0), (blade, rng.uniform(0, 0.5) * width), (0.8 * blade, 0.7 * width), (0.5 * blade, width), (0, width)]
    return Thing("knife", [Piece(edge, rng.uniform(0.003, 0.008), METAL, 0.12, 0.001), grip])


def phone(rng: np.random.Generator) -> Thing:
    length = rng.uniform(0.115, 0.165)
    corner = 0.006
    width = length * rng.uniform(0.45, 0.52)
    thick = rng.uniform(0.007, 0.013)
    long = bar(corner, length - corner, 0, width)
    short = bar(0, length, corner, width - corner)
    outline = [long[0], long[1], short[1], short[2], long[2], long[3], short[3], short[0]]
    pieces = [Piece(outline, thick, Material(rng.uniform(0.7, 1)), 0.1)]
    if rng.random() < 0.5:
        pieces.append(Piece(bar(0.008, 0.038, 0.008, 0.034), thick + 0.002, Material(0.85), 0.3))
    return Thing("phone", pieces)


def _any_outline(rng: np.random.Generator, length: float, width: float) -> Outline:
    """A rectangle, an oval or an irregular polygon."""
    kind = rng.integers(3)
    if kind < 2:
        return oval(length, width) if kind else bar(-length / 2, length / 2, -width / 2, width / 2)
    corners = rng.integers(4, 11)
    angles = (np.arange(corners) + rng.uniform(-0.3, 0.3, corners)) * 2 * np.pi / corners
    points = rng.uniform(0.55, 1, (corners, 1)) * np.column_stack([np.cos(angles), np.sin(angles)])
    return [(u, v) for u, v in points / np.ptp(points, axis=0) * (length, width)]


def any_object(rng: np.random.Generator) -> Thing:
    """A block, a ball, a rod, a plate or a soft pack of metal or of a dielectric, from 4.5 to 25 cm."""
    length = 0.045 * 5.5 ** (rng.random() ** 1.5)
    width = max(
        length * rng.choice([1, rng.uniform(0.5, 1), rng.uniform(0.15, 0.6)]) * min(1, (0.12 / length) ** 0.5), 0.018
    )
    metal = rng.random() < 0.45
    material = Material(rng.uniform(0.6, 1)) if metal else any_dielectric(rng)
    thick = min(np.exp(rng.uniform(np.log(0.005 if metal else 0.009), np.log(0.065))), width)
    outline = _any_outline(rng, length, width)
    roughness = rng.uniform(0.08, 0.4)
    if not metal and length > 0.07 and rng.random() < 0.4:
        return Thing(OBJECT, [Piece(outline, min(thick, 0.04), material, roughness, rng.uniform(0.001, 0.02))], True)
    pieces = [Piece(outline, thick, material, roughness, rng.choice([0.001, thick / 4, thick / 2]))]
    if rng.random() < 0.2:
        u, v = rng.uniform(-0.4, 0.4, 2) * (length, width)
        other = [(u + a, v + b) for a, b in _any_outline(rng, *rng.uniform(0.015, 0.08, 2))]
        pieces.append(Piece(other, rng.uniform(0.006, 0.03), METAL if rng.random() < 0.5 else material, roughness))
    return Thing(OBJECT, pieces)


def shield(rng: np.random.Generator) -> Thing:
    """Foil or an absorber, from a patch to a vest."""
    if rng.random() < 0.65:
        material = METAL
        thick = rng.uniform(0.002, 0.03)
        roughness = rng.choice([0.03, 0.1, 0.2, 0.4, 0.7])
    else:
        material = Material(rng.uniform(0, 0.12), rng.uniform(0, 0.25))
        thick = rng.uniform(0.003, 0.03)
        roughness = 0.5
    length = rng.uniform(0.12, 0.55)
    width = rng.uniform(0.1, 0.36)
    wraps = rng.random() < 0.4
    outline = bar(-length / 2, length / 2, -width / 2, width / 2) if wraps else _any_outline(rng, length, width)
    return Thing(OBJECT, [Piece(outline, thick, material, roughness, rng.choice([0.001, 0.02, 0.05]))], True, wraps)


MAKERS: dict[str, Callable[[np.random.Generator], Thing]] = {
    "gun": gun,
    "knife": knife,
    "phone": phone,
    OBJECT: any_object,
    "shield": shield,
}


def buckle(rng: np.random.Generator) -> list[Piece]:
    """A plate, or a frame with a prong. u is upright."""
    high, wide, thick = rng.uniform(0.025, 0.048), rng.uniform(0.035, 0.07), rng.uniform(0.004, 0.009)
    if rng.random() < 0.55:
        return [Piece(bar(0, high, 0, wide), thick, METAL, 0.2, rng.uniform(0.001, 0.003))]
    rails = [bar(u, u + 0.006, 0, wide) for u in (0, high / 2 - 0.003, high - 0.006)]
    rails += [bar(0, high, 0, 0.006), bar(0, high, wide - 0.006, wide)]
    return [Piece(rail, thick, METAL, 0.35) for rail in rails]


def button(rng: np.random.Generator) -> list[Piece]:
    across = rng.uniform(0.008, 0.022)
    return [Piece(oval(across, across), 0.004, METAL if rng.random() < 0.5 else Material(0.35), 0.3, 0.001)]
