"""A dressed person: a body, what is worn and hidden on it, and how it stands in the booth."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from appliance.sim.people.body import Body, make_body
from appliance.sim.people.dressing import WHOLE, Dresser, PanelView, Span, Threat
from appliance.sim.people.solids import PITCH_M, Surface
from appliance.sim.people.things import MAKERS, Thing

ANY_ROUGHNESS = (0.09, 0.36)
"""The diffuse part of the skin's echo. Nobody knows it for a given radar, so it runs from glossy to matt."""
USUAL_ROUGHNESS = (0.15, 0.24)
USUAL_STATURES_M = (1.55, 1.9)


@dataclass(frozen=True)
class Person:
    """`surface` is sorted by row, and `solids` is as `solids.look` takes it.

    The diffuse echo of a slanted surface falls by its cosine to the power `falloff`, beside its foreshortening.
    `sway` is the amplitude in metres, the cycles in a scan and the phase of a rocking to and fro.
    """

    stature: float
    arms_raised: bool
    surface: Surface
    solids: np.ndarray
    falloff: float
    sway: tuple[float, float, float]
    threats: tuple[Threat, ...]

    def moved(self, across: float, forwards: float) -> "Person":
        return replace(self, surface=self.surface.having(y=self.surface.y + across, z=self.surface.z + forwards))


def make_person(
    rng: np.random.Generator,
    carried: Sequence[tuple[str | Thing, int | None]] = (),
    view: PanelView = WHOLE,
    body: Body | None = None,
    roughness: Span = ANY_ROUGHNESS,
) -> Person:
    """Somebody who hides each (thing or its maker's name, side) of `carried`, at any rotation. A side of None is
    anywhere from the ankles up, the flanks included.

    Things lie within `view`: one that the scanner cannot see would test nothing. One that finds no room is left out.
    """
    dresser = Dresser(rng, body or make_body(rng), roughness)
    for thing, side in carried:
        dresser.hide(MAKERS[thing](rng) if isinstance(thing, str) else thing, side, view)
    dresser.add_fasteners()
    surface = _posed(rng, dresser.clothed())
    return Person(
        dresser.body.stature,
        dresser.body.arms_raised,
        surface[np.argsort(surface.row, kind="stable")],
        np.array([(each.through, each.loss, each.index) for each in dresser.solids]),
        rng.choice([0, rng.uniform(-0.35, 0.8)]),
        (rng.choice([0, 0.001, 0.003]) * rng.random(), rng.uniform(0.3, 1.2), rng.uniform(0, 2 * np.pi)),
        tuple(dresser.threats),
    )


def usual_person(rng: np.random.Generator, carried: Sequence[tuple[str, int]], view: PanelView) -> Person:
    """From the middle of the ranges, for a rehearsal of the station rather than a test of its model."""
    return make_person(rng, carried, view, make_body(rng, rng.uniform(*USUAL_STATURES_M)), USUAL_ROUGHNESS)


def _posed(rng: np.random.Generator, surface: Surface) -> Surface:
    """A little off the marks, turned and leaning, as far as the hands stay within the scanner."""
    turn, lean, tilt = rng.normal(0, [0.08, 0.02, 0.008]) * rng.choice([0, 1, 1, 1.5])
    rotation = np.array([[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]], np.float32)
    y, z = rotation.T @ np.array([surface.y, surface.z])
    above = surface.row * PITCH_M - 1
    y = y + tilt * above
    across = np.clip(rng.normal(0, 0.025), min(-WHOLE.reach - y.min(), 0), max(WHOLE.reach - y.max(), 0))
    normal = np.column_stack([surface.normal[:, 0], surface.normal[:, 1:] @ rotation])
    return surface.having(y=y + across, z=z + lean * above + np.clip(rng.normal(0, 0.025), -0.05, 0.05), normal=normal)
