"""Code that takes no state, and decodes with a step function of its own."""

from dataclasses import replace
from functools import partial

import pytest
import torch
from torch import nn

from rnnbench import Recurrence, built_in, check
from rnnbench.recurrences.built_in import FORMS
from rnnbench.variants.forms import form

MAMBA = replace(built_in("selective_scan", 4, state=False), seq_lens=[1, 9], regimes={})
WHOLE = form("selective_scan", "parallel-scan")


def scan(x, delta, A, B, C, D):
    return WHOLE(x, delta, A, B, C, D)[0]


def update(state, x, delta, A, B, C, D, keep=1.0):
    """As Mamba's, it changes the state in place and returns the output alone."""
    decay = keep * (delta[..., None] * A).exp()
    state.copy_(decay * state + (delta * x)[..., None] * B[:, None])
    return (state * C[:, None]).sum(-1) + D * x


@pytest.mark.parametrize("cell", FORMS)
def test_each_built_in_serves_code_with_or_without_a_final_state(cell):
    stateless, whole = replace(built_in(cell, 4, state=False), seq_lens=[5]), form(cell, "stepwise")
    report = check(lambda **inputs: whole(**inputs)[0], stateless)
    assert report.verdict == "ok" and "state-handoff" in report.unchecked
    short = replace(stateless, regimes={})
    assert check(lambda **inputs: whole(**inputs), short).verdict == "ok"
    assert check(lambda **inputs: whole(**inputs)[0] * 1.001, short).verdict == "wrong"


def test_code_without_a_state_is_told_of_the_option():
    with pytest.raises(ValueError, match="state=False"):
        check(scan, "selective_scan")


@pytest.mark.parametrize("whole", [scan, lambda **inputs: WHOLE(**inputs)])
def test_a_step_that_updates_its_state_in_place_is_held_against_the_whole(whole):
    assert "step" in check(whole, replace(MAMBA, step=update)).checked
    forgetting = replace(MAMBA, step=lambda state, **now: update(state, **now, keep=0.999))
    report = check(whole, forgetting)
    assert (report.cause, report.where.step) == ("step-mismatch", 1)
    assert check(whole, forgetting, skip="step").verdict == "ok"


class Layer(nn.Module):
    def __init__(self, fault=""):
        super().__init__()
        self.rnn, self.fault = nn.GRU(3, 4), fault

    def forward(self, x, h=None):
        return self.rnn(x, h)

    def step(self, x, h):
        output, new = self.rnn(x[None], None if self.fault == "no state" else h)
        return output[0], h if self.fault == "old state" else new


@pytest.mark.parametrize("fault", ["", "no state", "old state"])
@pytest.mark.parametrize("state", ["h", None])
def test_a_modules_step_shares_its_weights_and_needs_no_reference(fault, state):
    def inputs(seq_len, batch):
        return torch.randn(seq_len, batch, 3), *([torch.randn(1, batch, 4)] if state else [])

    layer = Layer(fault)
    report = check(layer, Recurrence(inputs, state=state, step=layer.step, seq_lens=[2, 9]))
    assert report.cause == ("step-mismatch" if fault else None) and bool(report) != bool(fault)


def test_a_step_with_no_room_for_a_state_or_other_outputs_is_told_so():
    with pytest.raises(ValueError, match="left for its state"):
        check(scan, replace(MAMBA, step=lambda x, delta, A, B, C, D: x))
    report = check(scan, replace(MAMBA, step=lambda x, state: (x, x, state)))
    assert report.verdict == "error" and "return output, state" in report.reason


def scan_step(x, g, scale=None, state=None, cap=1.0):
    state = x if state is None else g.exp().clamp(max=cap) * state + x
    return state, state


def test_a_step_is_tried_in_each_regime_and_one_that_is_not_tried_does_not_pass():
    whole = form("linear_scan", "parallel-scan")
    short = replace(built_in("linear_scan", 4, state=False), seq_lens=[1, 9], step=scan_step)
    assert check(whole, short).verdict == "ok"
    report = check(whole, replace(short, step=partial(scan_step, cap=0.9999)))
    assert (report.cause, report.details["regime"]) == ("step-mismatch", "gates near 1")
    assert check(whole, replace(short, seq_lens=[1])).verdict == "inconclusive"
