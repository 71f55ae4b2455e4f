import numpy as np
import pytest
from rnnbench.dashboard.thinning import drawn_points
from rnnbench.dashboard.zoom import WHOLE


@pytest.mark.parametrize("seed", range(5))
def test_a_long_line_keeps_its_spikes_its_wrong_points_and_all_that_is_zoomed_in_on(seed):
    random, x = np.random.RandomState(seed), np.arange(2000)
    heights, verdicts = random.lognormal(0, 0.1, len(x)), np.full(len(x), "ok", object)
    spike, dip, wrong = random.choice(x, 3, replace=False)
    heights[[spike, dip]], verdicts[wrong] = (9, 0.1), "wrong"
    drawn = drawn_points(x, heights, verdicts, len(x), WHOLE)
    assert {0, spike, dip, wrong, x[-1]} <= set(drawn) and len(drawn) < 300
    assert set(range(700, 900)) <= set(drawn_points(x, heights, verdicts, len(x), (700, 900)))
