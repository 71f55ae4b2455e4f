"""The operators of a step, and their shares of its time."""

import itertools
import time

import torch
from torch.profiler import record_function

from rnnbench.measure.operators import count_operators

CPU = torch.device("cpu")


def call(name, seconds):
    with record_function(name):
        time.sleep(seconds)


def test_a_pause_is_not_blamed_on_the_operator_that_it_fell_on():
    steps = itertools.count()

    def step():
        paused = next(steps)
        call("own::slow", 0.05)
        for number in range(3):
            call("own::quick", 0.1 * (number == paused))
            time.sleep(0.1 * (number == paused))

    operators = count_operators(step, CPU)
    assert (operators["own::slow"][0], operators["own::quick"][0]) == (1, 3)
    assert operators["own::quick"][1] < 0.3 < operators["own::slow"][1]


def test_a_step_whose_calls_vary_is_counted_by_its_first():
    calls, x = iter((2, 0, 5)), torch.ones(100, 100)
    operators = count_operators(lambda: [x.mm(x) for _ in range(next(calls))], CPU)
    assert operators["aten::mm"][0] == 2 and 0 < operators["aten::mm"][1] <= 1
