"""Body zones: all that a kiosk ever tells of where a thing is. Left and right are the person's own."""

SIDES = ("front", "back")
LEVELS = {"head": 0.85, "chest": 0.66, "waist": 0.48, "thigh": 0.28, "shin": 0.0}
"""Where each begins, as a share of stature."""
ARM_FROM_M = 0.22
ARM_LEVEL = 0.38
HEAD_TO_M, HEAD_LEVEL = 0.13, 1.04
"""What is farther out or higher up than a head is a raised arm."""
SOLES = "soles"
"""No scanner sees under the feet, so nothing is ever found there."""
USUAL_STATURE_M = 1.72


def picture_name(side: int, view: int) -> str:
    """How a file's name ends: `front` for the picture from straight on, and `front1` and so on for oblique ones."""
    return f"{SIDES[side]}{view or ''}"


def zone_of(side: int, level: float, across_m: float) -> str:
    """`level` is height over stature. `across_m` runs from the middle to the right, as the panel sees it."""
    part = next((name for name, start in LEVELS.items() if level >= start), "shin")
    if part == "head" and abs(across_m) <= HEAD_TO_M and level <= HEAD_LEVEL:
        return f"{SIDES[side]} head"
    if part == "head" or (abs(across_m) > ARM_FROM_M and level >= ARM_LEVEL):
        part = "arm"
    return f"{SIDES[side]} {'left' if (across_m > 0) == (side == 0) else 'right'} {part}"
