import math

import numpy as np
import pytest

from rnnbench import Step, find_steps
from tests.histories import SHAPES, hits, shaped_series, stepped_series


def test_a_step_has_the_index_of_its_first_value_and_both_levels():
    assert find_steps([1, 1, 9, 1, 1, 1, math.nan, 2, 2, 2, 2]) == [Step(7, 1, 2)]


@pytest.mark.parametrize(
    "values",
    [
        [],
        [1],
        [0] * 20,
        [-1, math.inf, math.nan] * 9,
        [1] * 9 + [1.02] * 9,
        [1] * 9 + [2] + [1] * 9,
        np.linspace(1, 1.3, 12),
        np.linspace(1, 1.3, 400),
        [1, 1, 1, 1, 1, 2, 2] * 9,
    ],
)
def test_no_step_in_degenerate_tiny_or_brief_changes(values):
    assert find_steps(values) == []


def test_planted_steps_are_found_and_flat_series_stay_flat():
    random, found, planted, right = np.random.RandomState(1), 0, 0, 0
    for _ in range(100):
        values, where = stepped_series(random, 2)
        indexes = [step.index for step in find_steps(values)]
        found, planted, right = found + len(indexes), planted + 2, right + hits(indexes, where)
    assert 2 * right / (found + planted) >= 0.97
    assert sum(len(find_steps(stepped_series(random, 0)[0])) for _ in range(100)) <= 3


@pytest.mark.parametrize("seed", range(10))
def test_the_unit_does_not_matter(seed):
    values, _ = stepped_series(np.random.RandomState(seed), 2)
    assert [s.index for s in find_steps(values)] == [s.index for s in find_steps(values * 1e9)]


@pytest.mark.parametrize(
    ("values", "indexes"),
    [
        ([1, 1, 1] + [2] * 30, [3]),
        ([1, 1] + [2] * 300, [2]),
        ([1] * 90 + [2] * 2 + [1] * 90, [90, 92]),
        ([1] * 9 + [2] * 2 + [4] * 9, [9, 11]),
        (([1] * 20 + [2] * 20) * 3, [20, 40, 60, 80, 100]),
    ],
)
def test_short_levels_are_found_where_they_begin(values, indexes):
    noise = np.random.RandomState(0).lognormal(0, 0.01, len(values))
    for series in (values, values * noise):
        assert [step.index for step in find_steps(series)] == indexes


@pytest.mark.parametrize("shape", SHAPES)
def test_trends_and_seasons_are_no_stairs_and_hide_few_steps(shape):
    random, right, false = np.random.RandomState(2), 0, 0
    for _ in range(20):
        values, where = shaped_series(random, shape, True)
        indexes = [step.index for step in find_steps(values)]
        right, false = right + hits(indexes, where), false + len(indexes) - hits(indexes, where)
    assert right >= 14 and false <= (8 if shape == "walk" else 2)


def test_steps_that_follow_closely_are_neither_a_slope_nor_wandering():
    levels = [1] * 2 + [1.6] * 2 + [12] * 9 + [2.4] * 8 + [3.6] * 6 + [5.5] * 8
    values = levels * np.random.RandomState(0).lognormal(0, 0.04, len(levels))
    assert {4, 13, 21, 27} <= {step.index for step in find_steps(values)} <= {2, 4, 13, 21, 27}


def hosted(random, spell):
    """Three kinds of runner. In the `spell`, every run happens to get the fastest."""
    levels = random.choice([1, 0.77, 0.6], 300, p=[0.7, 0.15, 0.15])
    levels[spell] = 0.6
    return levels * random.lognormal(0, 0.01, 300)


@pytest.mark.parametrize("spell", [slice(100, 115), slice(280, 292), slice(296, 300)])
def test_a_spell_on_one_kind_of_runner_is_no_step_and_hides_none(spell):
    random, false, right = np.random.RandomState(0), 0, 0
    for _ in range(20):
        values = hosted(random, spell)
        false += len(find_steps(values))
        values[200:] *= random.uniform(1.1, 1.7)
        right += hits([step.index for step in find_steps(values)], [200])
    assert false <= 2 and right >= 18
