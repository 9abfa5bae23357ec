from dataclasses import replace

import pytest
from pydantic import ValidationError

from appliance.sim.cartridges.parts import CASE, Cartridges
from appliance.vision.cage.silhouette import find
from appliance.vision.gauging.outline import misfit
from appliance.vision.settings import CageViews, Outline


def verdict(supply, part):
    return misfit(find(supply.render(part), CageViews()), Outline(points_mm=CASE), 0.03)


def test_good_parts_fit_and_misfits_are_named():
    supply = Cartridges(seed=5, defect_share=0.5, misfit_share=0.6)
    parts = [supply.part(number) for number in range(20)]
    assert {part.misfit for part in parts} == {None, "wrong", "short", "upside-down"}
    for part in parts:
        reason = verdict(supply, part)
        assert (reason and reason.split()[0]) == part.misfit, reason


def test_a_part_without_its_groove_is_wrong(supply):
    assert verdict(supply, replace(supply.part(0), shape=CASE[:1] + CASE[4:])).startswith("wrong part")


@pytest.mark.parametrize("points", [[(1, 5), (9, 5)], [(0, 5), (9, 5), (4, 5)], [(0, 5)], [(0, 5), (9, -1)]])
def test_an_impossible_outline_is_refused(points):
    with pytest.raises(ValidationError):
        Outline(points_mm=points)
