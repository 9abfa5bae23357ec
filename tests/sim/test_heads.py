from dataclasses import replace

import numpy as np

from appliance.learn.datasets.folder import read_folder, read_origin
from appliance.sim.cartridges.catalogue import Product
from appliance.sim.cartridges.heads import DEFECTS, Heads


def test_each_defect_shows_within_its_box_and_a_head_depends_on_its_number_alone():
    supply = Heads(seed=4, defect_share=1)
    heads = [supply.part(number) for number in range(9)]
    assert {head.defect for head in heads} == set(DEFECTS)
    for head in heads:
        bad, good = supply.render(head), supply.render(replace(head, defect=None, dent=None))
        left, top, right, bottom = map(round, head.box)
        assert np.abs(bad.astype(int) - good)[top:bottom, left:right].mean() > 15
    assert np.array_equal(Heads(seed=4, defect_share=1).render(heads[-1]), bad)


def test_a_head_is_as_wide_as_its_case():
    supply = Product(shape="revolver").heads(seed=1, defect_share=0)
    columns = np.flatnonzero((supply.render(supply.part(1)) > 24).sum(0) > 3)
    assert abs(len(columns) * supply.views.mm_per_px - 11) < 0.15
    assert supply.render(None).max() < 24


def test_a_folder_of_heads_is_labelled(linesift, tmp_path):
    out = tmp_path / "heads"
    assert linesift("sim", "dataset", "line", "--heads", "--items", 3, "--defect-share", 1, "--out", out).exit_code == 0
    assert (read_origin(out).sensor, read_origin(out).subject) == ("camera", "cartridge-head")
    assert [len(sample.labels) for sample in read_folder(out)] == [1, 1, 1]
