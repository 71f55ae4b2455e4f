import numpy as np
import pytest

from rnnbench.store.sketches import as_text, distance, sketch

DIFFERENCES = {
    "dense": lambda random, shape: random.standard_normal(shape),
    "constant": lambda random, shape: np.ones(shape),
    "one product": lambda random, shape: np.outer(*map(random.standard_normal, shape)),
    "two elements": lambda random, shape: np.isin(
        np.arange(np.prod(shape)), random.randint(np.prod(shape), size=2)
    ).reshape(shape),
}


def apart(first, second):
    return distance(*(as_text(sketch(own, 48)[0]) for own in (first, second)))


def estimate_over_truth(random, kind):
    shapes = random.randint(1, 150, (random.randint(1, 4), 2))
    first, size = [random.standard_normal(own) for own in shapes], 10 ** random.uniform(-9, 0)
    gaps = [size * DIFFERENCES[kind](random, tuple(own)) for own in shapes]
    return apart(first, map(np.add, first, gaps)) / np.sqrt(sum(np.sum(gap**2) for gap in gaps))


@pytest.mark.parametrize("kind", DIFFERENCES)
def test_the_estimate_is_within_a_factor_of_1_5_in_99_of_100(kind):
    random = np.random.RandomState(0)
    assert sum(1 / 1.5 < estimate_over_truth(random, kind) < 1.5 for _ in range(100)) >= 99


@pytest.mark.parametrize("mask", [-1e9, -3e38, -np.inf, np.nan])
def test_a_mask_drowns_nothing(mask):
    assert apart([np.array([mask, 1.0])], [np.array([mask, 1.001])]) == pytest.approx(1e-3)


def test_numbers_as_large_as_a_mask_still_show_a_change():
    assert apart([np.array([3e12, -5e12])], [np.array([3.003e12, -5e12])]) > 1e-5


def test_a_sketch_is_the_same_in_every_release():
    numbers, size = sketch([np.arange(3e6), None, np.ones((2, 3))], 2)
    assert [*numbers, size] == pytest.approx([1786805175, 1741418461, 2999999250], abs=1)
