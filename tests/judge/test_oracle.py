import random

import numpy as np
import pytest

from rnnbench.cases.arrays import draw_arrays
from rnnbench.cases.formats import FORMATS
from rnnbench.judge.answers import oracle
from tests.corpus import random_case


@pytest.mark.parametrize("seed", range(40))
def test_the_oracle_agrees_with_finite_differences(seed):
    case = random_case(random.Random(seed), 7)
    # Moved off the grid, so that no ReLU input is exactly 0.
    noise = np.random.RandomState(seed)
    arrays = {
        n: a + 0.01 * noise.randn(*a.shape)
        for n, a in draw_arrays(case, FORMATS["float64"]).items()
    }
    trace = oracle.forward(case, arrays)
    slopes = [np.array(tape.saved) > 0 for tape in trace.tapes] if case.cell == "rnn_relu" else []

    def loss(name, move):
        outputs = oracle.forward(case, arrays | {name: arrays[name] + move}).outputs
        return sum((value * arrays[f"grad_{key}"]).sum() for key, value in outputs.items())

    for key, gradient in oracle.backward(case, arrays, trace, slopes=slopes).items():
        name, move = key.removeprefix("grad_"), 1e-7 * noise.randn(*gradient.shape)
        measured = (loss(name, move) - loss(name, -move)) / 2
        assert (gradient * move).sum() == pytest.approx(measured, rel=1e-5, abs=1e-12), name
