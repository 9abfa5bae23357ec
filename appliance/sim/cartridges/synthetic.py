"""Labelled frames to train `cartridge` on. They are made as they are needed, being more than a disk should hold."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from appliance.learn.datasets.folder import write_origin
from appliance.learn.datasets.voc import write_voc
from appliance.progress import progress
from appliance.records import Box
from appliance.sim.cartridges.catalogue import FINISHES, ROUNDS, SHAPES, STANDARD, Product
from appliance.sim.cartridges.dataset import ORIGIN, labels, supply_seed
from appliance.sim.cartridges.parts import (
    FAINT_SIGMAS,
    NEW,
    PLAIN_SIGMAS,
    SIZES_MM,
    TRAIN_STREAM,
    TRAINED_KINDS,
    VAL_STREAM,
    Cartridges,
    Finish,
    Mark,
    TurnedPart,
    Wear,
)
from appliance.sim.cartridges.polish import LAYOUTS, Lamp, Lighting
from appliance.vision.cage.appearance import cage_for
from appliance.vision.cage.surface import Surface
from appliance.vision.cage.unroll import unroll
from appliance.vision.frame_checks import Unusable
from appliance.vision.settings import VIEWS, CageViews

Labelled = tuple[Surface, list[list[tuple[str, Box]]]]
"""A frame, and the labels of each of its views."""
FAINT = "faint"
"""The label of a change that is too faint to call a defect or a good surface."""
_SYNTHETIC_BATCH = 50
_OTHER_PRODUCTS, _WORN = 0.15, 0.1
_VAL_DEFECT_SHARE = 0.3


def satin_training_set(items: int, seed: int) -> Iterator[Labelled]:
    """Parts crowded with defects, most of them as hard to see as any on a line.

    Some are of other shapes and finishes, and some are seen by a worn cage, so that neither is taken for a defect.
    """
    random = np.random.default_rng(seed)
    for item in range(items):
        if item % _SYNTHETIC_BATCH == 0:
            other = Product.named({"shape": str(random.choice([*SHAPES])), "finish": ",".join(FINISHES)})
            product = other if random.random() < _OTHER_PRODUCTS else STANDARD
            supply = product.supply(
                supply_seed(seed, item // _SYNTHETIC_BATCH), 0.9, for_training=True, stream=TRAIN_STREAM
            )
        part = supply.part(item)
        defects = (_harder(mark, random) for mark in part.defects)
        wear = Wear(random.uniform(0.7, 1), max(0, random.uniform(-0.3, 0.3))) if random.random() < _WORN else NEW
        yield from _labelled(supply, replace(part, defects=tuple(defects)), wear)


def satin_test_set(items: int, seed: int) -> Iterator[Labelled]:
    """Parts as they come on a line, but for the share that is defective."""
    for item in range(items):
        if item % _SYNTHETIC_BATCH == 0:
            supply = STANDARD.supply(supply_seed(seed, item // _SYNTHETIC_BATCH), _VAL_DEFECT_SHARE, stream=VAL_STREAM)
        yield from _labelled(supply, supply.part(item), NEW)


def _harder(mark: Mark, random: np.random.Generator) -> Mark:
    """Nearly as small as dust, or as broad and nearly as faint as a water mark. A few stay as they are."""
    kind, spread, level = random.random(3)
    if kind < 0.06:
        return mark
    least, most = SIZES_MM
    low, high = FAINT_SIGMAS
    plain, glaring = PLAIN_SIGMAS
    size = least * 2.5 ** (spread**2) if kind < 0.72 else most / 6**spread
    contrast = low + (high - low) * level**2
    if kind < 0.24:
        size = least * 1.8 ** (spread**2)
        contrast = plain + (glaring - plain) * level
    return replace(mark, size_mm=size, contrast=float(np.copysign(contrast, mark.contrast)))


def _labelled(supply: Cartridges, part: TurnedPart, wear: Wear, cage: CageViews | None = None) -> Iterator[Labelled]:
    try:
        surface = Surface.of(supply.render(part, wear=wear), cage or supply.views)
    except Unusable:  # a dull finish in a worn cage can be too dark to judge
        return
    yield surface, [labels(surface, view, part.defects) for view in range(VIEWS)]


# Polished parts. Each set-up has its own lamps, finish, shape and background, and is cut into views as `teach` would.
#
# Much of a polished part is dark or burnt out, so a defect is labelled only where it changes the picture.

LEFT_OUT = {"lamps": "oblique", "finish": "mirror"}
"""No training set has this layout, or a finish as smooth."""
_ROUGHNESS, _WAVINESS, _TOOL_MARKS = (0.1, 0.3), (0.004, 0.02), (0.002, 0.015)
_GRAIN_DEPTHS, _GRAIN_SIZES = (8, 130), (1, 2, 2, 4)
"""In thousandths of the reflectance, and in texels. Tumbled and blasted parts are grainy."""
_SET_UP_PARTS, _PROBES = 12, 2
_PLAIN_CHANGE, _LEAST_CHANGE = 20, 4
"""Grey levels, over 3 x 3 pixels of the frame: what makes a defect visible, and the least that is a part of one."""
_LOBES_APART = 5
"""Pixels of a view between the light and the dark side of one dent."""


def polished_training_set(items: int, seed: int) -> Iterator[Labelled]:
    """A third of the parts are good. Each of the others is crowded with defects of one kind."""
    random = np.random.default_rng(seed)
    for set_up in range(-(-items // _SET_UP_PARTS)):
        finish = Finish(1.0, 1, *(random.uniform(*each) for each in (_TOOL_MARKS, _ROUGHNESS, _WAVINESS)))
        along, around = random.choice(_GRAIN_SIZES, 2).tolist()
        least, most = _GRAIN_DEPTHS
        depth = least * (most / (along * around) ** 0.2 / least) ** random.random()
        supply = Cartridges(
            supply_seed(seed, set_up),
            1,
            shape=(SHAPES | ROUNDS)[random.choice([*SHAPES, *ROUNDS])],
            finishes=(finish,),
            lamps=_any_lamps(random),
            backlight=random.random() < 0.4,
            grain=(depth, along, around),
            for_training=True,
            stream=TRAIN_STREAM,
        )
        cage = _cage(supply)
        for item in range(set_up * _SET_UP_PARTS, min((set_up + 1) * _SET_UP_PARTS, items)) if cage else ():
            part = supply.part(item)
            kind = (*TRAINED_KINDS, None)[item % 3]
            defects = tuple(_plainer(mark, random) for mark in part.defects if mark.label == kind)
            with suppress(Unusable):
                yield _labelled_by_change(supply, replace(part, defects=defects), cage or supply.views, depth)


def write_polished_views(out: Path, items: int, seed: int) -> None:
    """The views of `polished_training_set`, as a `train` split to lay beside satin parts."""
    write_origin(out, ORIGIN)
    parts = progress(polished_training_set(items, seed), "rendering", "part", total=items)
    for item, (surface, seen) in enumerate(parts):
        for view in range(VIEWS):
            plain = [label for label in seen[view] if label[0] != FAINT]
            write_voc(out / "train", f"polished-{item:06}-{view}", surface.views[view], plain, simulated=True)


def left_out_test_set(items: int, seed: int) -> Iterator[Labelled]:
    """Parts of every shape, in the look that is LEFT_OUT. Every second one has a visible defect of 0.6 mm."""
    random = np.random.default_rng(seed)
    set_ups = [(shape, background) for shape in SHAPES | ROUNDS for background in ("dark", "backlight")]
    for set_up, numbers in enumerate(np.array_split(np.arange(items), min(len(set_ups), 1 + items // _SET_UP_PARTS))):
        product = Product.named(LEFT_OUT | dict(zip(("shape", "background"), set_ups[set_up], strict=True)))
        supply = product.supply(supply_seed(seed, set_up), 0, stream=VAL_STREAM)
        cage = _cage(supply)
        for item in numbers.tolist() if cage else ():
            part = supply.part(item)
            if item % 2:
                part = with_visible_defect(supply, part, TRAINED_KINDS[item // 2 % 2], random)
            yield from _labelled(supply, part, NEW, cage)


def with_visible_defect(supply: Cartridges, part: TurnedPart, kind: str, random: np.random.Generator) -> TurnedPart:
    """With one dent or stain of 0.6 mm, anywhere that the lamps show it plainly."""
    clean = supply.render(part, noisy=False)
    while True:
        contrast = random.uniform(4, 12) if kind == "dent" else -random.uniform(12, 20)
        mark = Mark(kind, random.uniform(0.6, part.shape[-1][0] - 0.6), random.uniform(0, 360), 0.6, contrast)
        bad = replace(part, defects=(mark,))
        if _change(supply.render(bad, noisy=False), clean).max() >= _PLAIN_CHANGE:
            return bad


def _any_lamps(random: np.random.Generator) -> Lighting:
    """One of the named layouts, or a pair of lamps of any size and place and perhaps a third, at any exposure."""
    peak = 130 * 3 ** random.random()
    if random.random() < 0.5:
        return Lighting(LAYOUTS[random.choice([name for name in LAYOUTS if name != LEFT_OUT["lamps"]])].lamps, peak)
    lamps = []
    for side in (-1, 1, random.uniform(-1, 1))[: random.integers(2, 4)]:
        azimuth = side * random.uniform(15, 75) + random.uniform(5, 35) * np.array([-1, 1])
        elevation = (-random.uniform(8, 60), random.uniform(8, 60))
        lamps.append(Lamp(tuple(azimuth.tolist()), elevation, random.uniform(0.5, 1)))
    return Lighting(tuple(lamps), peak)


def _cage(supply: Cartridges) -> CageViews | None:
    """None for a set-up that `teach` would refuse."""
    good = (replace(supply.part(number), defects=()) for number in range(_PROBES))
    cage = cage_for([supply.render(part) for part in good], supply.views, None)
    return None if cage is supply.views else cage


def _plainer(mark: Mark, random: np.random.Generator) -> Mark:
    """Waviness hides the faintest defects of a satin part."""
    contrast = random.uniform(3, 14) if mark.label == "dent" else random.uniform(6, 24)
    return replace(
        mark, size_mm=0.3 * 5 ** random.random() ** 1.5, contrast=float(np.copysign(contrast, mark.contrast))
    )


def _labelled_by_change(supply: Cartridges, part: TurnedPart, cage: CageViews, grain: float) -> Labelled:
    """The same part without its defects has the same noise, so the two frames differ by the defects alone.

    The deeper its `grain`, the more a defect must change to be plain.
    """
    frame = supply.render(part)
    surface = Surface.of(frame, cage)
    found: list[list[tuple[str, Box]]] = [[] for _ in range(VIEWS)]
    if not part.defects:
        return surface, found
    changes = unroll(_change(frame, supply.render(replace(part, defects=()))), surface.part)
    for boxes, change in zip(found, changes, strict=True):
        changed = (change >= _LEAST_CHANGE).view(np.uint8)
        joined = cv2.morphologyEx(changed, cv2.MORPH_CLOSE, np.ones((_LOBES_APART, _LOBES_APART), np.uint8))
        for x, y, width, height, _ in cv2.connectedComponentsWithStats(joined)[2][1:].tolist():
            plain = change[y : y + height, x : x + width].max() >= _PLAIN_CHANGE / 2 + grain / 10
            top = y + surface.rows.start
            boxes.append((part.defects[0].label if plain else FAINT, (x, top, x + width, top + height)))
    return surface, found


def _change(frame: np.ndarray, other: np.ndarray) -> np.ndarray:
    return cv2.blur(cv2.absdiff(frame, other), (3, 3))
