import numpy as np
import pytest
from scipy import stats

from appliance.teaching.limit import limit_for, suspects


@pytest.mark.parametrize(("parts", "rate"), [(20, 0.01), (50, 0.01), (50, 0.05), (600, 0.01), (50, 0.3)])
def test_further_good_parts_reject_at_the_stated_rate(parts, rate):
    trays = np.random.default_rng(1).gumbel(3, 1, (400, parts))
    rejected = stats.gumbel_r.sf([limit_for(tray, rate) for tray in trays], 3)
    assert 0.6 * rate < rejected.mean() < 1.2 * rate


def test_a_good_tray_seldom_has_a_suspect():
    assert sum(suspects(tray).any() for tray in np.random.default_rng(2).gumbel(3, 1, (400, 50))) <= 8


def test_bad_parts_do_not_hide_each_other():
    tray = np.append(np.random.default_rng(3).gumbel(3, 1, 46), [25, 26, 30, 400])
    assert np.flatnonzero(suspects(tray)).tolist() == [46, 47, 48, 49]
