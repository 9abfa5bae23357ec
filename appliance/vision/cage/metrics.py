"""What a frame says of the lamp, the lens and the part's place, for following drift.

The keys are a measure's name, then where it was taken. Brightness is a grey level. Focus is a ratio of differences, so
that the lamp does not change it. A position is a share of the view, from its middle. Glare is the share of a
frame's light that lies in white pixels.
"""

import numpy as np

from appliance.vision.cage.silhouette import Silhouette
from appliance.vision.frame_checks import mean_level
from appliance.vision.settings import CageViews

_LINE_PIXELS, _THUMBNAIL = 24_000, 48
"""Pixels of whole rows that are searched for edges, as many of whole columns, and the side of the thumbnail."""
_FINE, _BROAD = 2, 8
_WHITE = 250


def of_cage(part: Silhouette, cage: CageViews) -> dict[str, float]:
    """From what finding the part has measured already. Each view has a mirror of its own, so the worst one counts."""
    traces = part.traces
    along = cage.width * cage.height / cage.across
    middles = [(trace.top + trace.bottom) / 2 for trace in traces]
    metrics = {
        "brightness": min(mean_level(trace.counts) for trace in traces),
        "focus": float(_sharpness(np.array([trace.edges for trace in traces])).mean(1).min()),
        "position along the part": sum(middles) / len(middles) / along - 0.5,
    }
    for view, (trace, strip, middle) in enumerate(zip(traces, cage.layout, middles, strict=True)):
        share = (trace.axis + trace.slant * middle - strip.start) / (strip.end - strip.start)
        metrics[f"position across view {view}"] = share - 0.5
    return metrics


def of_whole(pixels: np.ndarray) -> dict[str, float]:
    """From a few rows and columns, so that the time hardly grows with the frame. The part is what stands out."""
    colours = _every(_every(np.atleast_3d(pixels), _THUMBNAIL).swapaxes(0, 1), _THUMBNAIL).astype(np.float32)
    small = colours.mean(2)
    brightest = np.atleast_3d(pixels)[..., colours.sum((0, 1)).argmax()]
    rows, columns = (
        _every(lines, _LINE_PIXELS // lines.shape[1] + 1).astype(np.int16, order="C")
        for lines in (brightest, brightest.T)
    )
    unlike = np.square(small - np.median(small)) + 1e-6
    across, down = (
        float(np.average((np.arange(len(weights)) + 0.5) / len(weights) - 0.5, weights=weights))
        for weights in (unlike.sum(1), unlike.sum(0))
    )
    fine, broad = (_steepest(rows, reach) + _steepest(columns, reach) for reach in (_FINE, _BROAD))
    return {
        "brightness": float(small.mean()),
        "glare": float(colours[colours >= _WHITE].sum() / max(colours.sum(), 1)),
        "focus": fine / max(broad, 1),
        "position across the frame": across,
        "position down the frame": down,
    }


def _sharpness(edges: np.ndarray) -> np.ndarray:
    """The share of each edge's step that is taken within three pixels. Haze spreads the rest, as blur does."""
    step = np.abs(edges[..., -2:].mean(-1) - edges[..., :2].mean(-1))
    return np.abs(edges[..., 3:] - edges[..., :-3]).max(-1) / np.maximum(step, np.ptp(edges, axis=-1) / 2 + 1)


def _every(lines: np.ndarray, count: int) -> np.ndarray:
    step = max(len(lines) // count, 1)
    return lines[step // 2 :: step]


def _steepest(lines: np.ndarray, reach: int) -> float:
    """The largest change within `reach` pixels along each line, on average."""
    return float(np.abs(lines[:, reach:] - lines[:, :-reach]).max(1, initial=0).mean())
