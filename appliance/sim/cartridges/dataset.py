"""Labelled data from the simulated cage: folders of frames, views or heads."""

import math
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from appliance.errors import InputError
from appliance.learn.datasets.folder import write_origin
from appliance.learn.datasets.voc import write_voc
from appliance.progress import progress
from appliance.records import Box
from appliance.sim.cartridges import heads
from appliance.sim.cartridges.catalogue import STANDARD, Product
from appliance.sim.cartridges.parts import (
    TRAIN_STREAM,
    TRAINING_SET_STREAM,
    VAL_STREAM,
    Cartridges,
    Mark,
    TurnedPart,
)
from appliance.vision.cage.surface import Surface
from appliance.vision.detect.bundle import Origin
from appliance.vision.settings import VIEWS

ORIGIN = Origin(
    sensor="cage",
    subject="cartridge",
    mm_per_px=Cartridges.views.view_mm_per_px,
    simulated=True,
    terms="made by linesift's simulator",
)
VAL_EVERY = 4
_BATCH = 100
_LEAST_COLUMNS = 1.5
_LEAST_CHANGE = 4


def write_dataset(
    out: Path,
    items: int,
    seed: int,
    product: Product = STANDARD,
    defect_share: float | None = None,
    whole_frames: bool = False,
) -> None:
    """Four views an item, or its frame. Training parts carry many defects, to save rendering; the rest one or none.

    With a `defect_share`, all parts are as on a line, and all lie in `out` itself.
    """
    if product.needs_teaching and not whole_frames:
        raise InputError("only a taught bundle can cut views of polished or backlit parts. Give --whole-frames.")
    write_origin(out, ORIGIN)
    for item in progress(range(items), "rendering", "part"):
        if item % _BATCH == 0:
            batch = supply_seed(seed, item // _BATCH)
            supplies = {
                "train": product.supply(batch, 0.9, for_training=True, stream=TRAIN_STREAM),
                "val": product.supply(batch, 0.5, stream=VAL_STREAM),
                "": product.supply(batch, defect_share or 0, stream=TRAINING_SET_STREAM),
            }
        split = _split(item, defect_share)
        part = supplies[split].part(item)
        frame = supplies[split].render(part)
        if product.needs_teaching:
            write_voc(out / split, f"{item:06}", frame, _shown(supplies[split], part), simulated=True)
            continue
        surface = Surface.of(frame, Cartridges.views)
        seen = [labels(surface, view, part.defects) for view in range(VIEWS)]
        if whole_frames:
            boxes = [(label, surface.in_frame(view, box)) for view in range(VIEWS) for label, box in seen[view]]
            write_voc(out / split, f"{item:06}", frame, boxes, simulated=True)
        else:
            for view in range(VIEWS):
                write_voc(out / split, f"{item:06}-{view}", surface.views[view], seen[view], simulated=True)


def write_heads(
    out: Path, items: int, seed: int, product: Product = STANDARD, defect_share: float | None = None
) -> None:
    """A head camera's frames, half of them defective. With a `defect_share`, all lie in `out` itself."""
    camera = {"sensor": "camera", "subject": heads.SUBJECT, "mm_per_px": heads.MM_PER_PX}
    write_origin(out, ORIGIN.model_copy(update=camera))
    supply = product.heads(seed, 0.5 if defect_share is None else defect_share, TRAINING_SET_STREAM)
    for item in progress(range(items), "rendering", "part"):
        head = supply.part(item)
        boxes = [(head.defect, head.box)] if head.defect else []
        write_voc(out / _split(item, defect_share), f"{item:06}", supply.render(head), boxes, simulated=True)


def _split(item: int, defect_share: float | None) -> str:
    if defect_share is not None:
        return ""
    return "val" if item % VAL_EVERY == 1 else "train"


def _shown(supply: Cartridges, part: TurnedPart) -> list[tuple[str, Box]]:
    """A box in the frame for each view in which the light shows a defect."""
    if not part.defects:
        return []
    clean = supply.render(replace(part, defects=()), noisy=False)
    found: list[tuple[str, Box]] = []
    for defect in part.defects:
        changed = cv2.absdiff(supply.render(replace(part, defects=(defect,)), noisy=False), clean) >= _LEAST_CHANGE
        for strip in supply.views.layout:
            x, y, width, height = cv2.boundingRect(changed[:, strip.start : strip.end].astype(np.uint8))
            if width:
                found.append((defect.label, (strip.start + x, y, strip.start + x + width, y + height)))
    return found


def supply_seed(seed: int, batch: int) -> int:
    """Each batch has its own generator, so that a network cannot learn one generator's textures and noise."""
    return seed + (batch << 32)


def labels(surface: Surface, view: int, defects: Iterable[Mark]) -> list[tuple[str, Box]]:
    """The box of every defect that reaches into a view."""
    rows, columns = surface.views.shape[1:]
    found = []
    for defect in defects:
        arc, rise = defect.rim()
        heights = defect.height_mm + rise
        centre = math.radians(defect.angle_deg)
        if math.cos(centre - view * math.pi / 2) < -0.3:
            continue
        x, y = surface.in_view(view, heights, centre + arc / surface.radius_mm(heights))
        x, y = np.clip(x, 0, columns), np.clip(y, 0, rows)
        if np.ptp(x) >= _LEAST_COLUMNS:
            found.append((defect.label, (float(x.min()), float(y.min()), float(x.max()), float(y.max()))))
    return found
