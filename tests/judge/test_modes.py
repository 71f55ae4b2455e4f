"""Serving, the other mode and noise: each is judged, and excuses only itself."""

from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.nn import functional

from rnnbench import built_in, check, check_model, compare_models
from tests.corpus import regrad, small_case

SCAN = replace(built_in("linear_scan", 4), regimes={}, seq_lens=[1, 9])
ALONE = replace(SCAN, reference=None)
loop = SCAN.reference


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Model(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.norm = function, nn.BatchNorm1d(4)

    def forward(self, *arguments, **named):
        return self.function(self, *arguments, **named)


def last_step_while_serving(x, g, initial_state=None):
    output, state = loop(x, g, initial_state)
    return output if torch.is_grad_enabled() else output[:, -1:], state


def one_row_with_no_state(x, g, initial_state=None):
    output, state = loop(x, g, initial_state)
    return output, state[:1] if initial_state is None else state


@pytest.mark.parametrize("impl", [last_step_while_serving, one_row_with_no_state])
def test_a_wrong_shape_on_a_path_is_no_loud_refusal(impl):
    report = check(impl, SCAN)
    assert not report and "shapes" in report.reason, report


@pytest.mark.parametrize(
    ("when", "cause"),
    [
        (lambda x, state: not x.is_contiguous(), "ignored-strides"),
        (lambda x, state: state is None, "mode-mismatch"),
    ],
)
def test_code_for_serving_takes_the_paths_too(when, cause):
    def impl(x, g, initial_state=None):
        off = not torch.is_grad_enabled() and when(x, initial_state)
        return loop(x * (1 + off), g, initial_state)

    assert check(impl, SCAN).cause == cause


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("change", [lambda y: 2 * y, lambda y: regrad(y, lambda grad: 2 * grad)])
def test_the_other_mode_is_held_against_the_reference(training, change):
    right = Model(lambda model, x: model.norm(x)).train(training)
    wrong = Model(lambda m, x: m.norm(x) if m.training == training else change(m.norm(x)))
    report = compare_models(right, wrong.train(training), torch.randn(6, 4))
    assert report.cause == "mode-mismatch", report


def test_modes_may_differ_as_the_reference_does():
    def classify(model, x):
        return model.norm(x) if model.training else model.norm(x).softmax(-1)

    assert compare_models(Model(classify), Model(classify), torch.randn(6, 4)).verdict == "ok"


def test_dropout_that_stays_on_in_evaluation_is_wrong():
    class Always(nn.GRU):
        def forward(self, x, state=None):
            return super().forward(x if self.training else functional.dropout(x), state)

    assert check(Always(8, 16), small_case("gru")).cause == "mode-mismatch"
    right = Model(lambda model, x: functional.dropout(x, 0.3, model.training))
    wrong = Model(lambda model, x: functional.dropout(x, 0.3))
    assert compare_models(right, wrong, torch.randn(6, 4)).cause == "mode-mismatch"


@pytest.mark.parametrize("noise", [functional.dropout, lambda x: x + torch.randn_like(x)])
def test_noise_on_an_input_is_no_misread_layout(noise):
    assert check_model(lambda x: noise(x).tanh(), torch.randn(5, 3, 4)).verdict == "ok"


def test_a_counter_is_no_excuse_for_another_function():
    def counting(model, x):
        model.norm.num_batches_tracked += model.training
        return (x if model.training else 2 * x).tanh()

    model = Model(counting).requires_grad_(False)
    assert check_model(model, torch.randn(6, 4)).cause == "mode-mismatch"


@pytest.mark.parametrize(("axis", "cause"), [(0, "row-leak"), (1, "future-leak")])
def test_a_random_draw_is_no_excuse_for_a_leak(axis, cause):
    def impl(x, g, initial_state=None):
        torch.rand(())
        return loop(x + x.mean(axis, keepdim=True), g, initial_state)

    assert check(impl, ALONE).cause == cause


def test_a_refusal_of_its_own_state_is_named():
    def impl(x, g, initial_state=None):
        if getattr(initial_state, "is_final", False):
            raise NotImplementedError("no second piece")
        output, state = loop(x, g, initial_state)
        state.is_final = True
        return output, state

    report = check(impl, SCAN)
    assert not report and "no second piece" in report.reason, report


def test_masked_logits_are_compared_where_they_are_finite():
    def masked(x):
        return x.masked_fill(torch.arange(4) == 2, -torch.inf).log_softmax(-1)

    x = torch.randn(6, 4)
    assert compare_models(masked, lambda x: masked(x), x).verdict == "ok"
    assert compare_models(masked, lambda x: masked(1.01 * x), x).verdict == "wrong"


def test_a_module_is_found_behind_another_function():
    layer = nn.Linear(4, 4)

    def inner(x):
        return layer(x).tanh()

    assert compare_models(inner, lambda x: inner(x), torch.randn(6, 4)).verdict == "ok"


def test_what_is_not_judged_is_listed():
    weight, x = torch.randn(4, requires_grad=True), torch.randn(6, 4)
    assert "tensors that it closes over" in check_model(lambda x: x * weight, x).unchecked

    def both(x):
        return x.tanh(), x.argmax(-1)

    assert "output.1" in compare_models(both, lambda x: both(x), x).unchecked
