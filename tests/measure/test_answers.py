"""Whole models without a reference, each measured as a worker would, and then held together."""

import json

import pytest

from rnnbench.history.change.answers import answer_in, answers_apart
from rnnbench.history.change.faults import worsening
from rnnbench.measure import requests
from rnnbench.measure.plan import Plan
from tests.measuring import answer, judged

MODEL = """
import numpy, torch
from torch import nn
class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.out = nn.GRU(3, 4, 2, dropout=0.3), nn.Linear(4, 2)
        self.register_buffer("scale", torch.ones(()))
        self.first, self.second = nn.Linear(2, 2), nn.Linear(2, 2)
        self.mixing = torch.tensor(numpy.random.randn(3, 3), dtype=torch.float32)
    def forward(self, x):
        y = self.rnn(x @ self.mixing.to(x))[0]
        z = self.out(nn.functional.dropout(y, 0.2, self.training))
        return self.second(self.first(z)) * self.scale
def example():
    return Tagger(), torch.randn(5, 2, 3)
"""
SCALED = "y = self.rnn(x @ self.mixing.to(x))[0]; y = y + {} * (y - y.detach())"


def measure(folder, old="", new="", dtype="float32", text=MODEL):
    assert old in text
    (folder / "model.py").write_text(text.replace(old, new))
    plan = Plan([], {"tagger": ["model.py:example"]})
    return judged(plan, f"model/tagger/own/{dtype}/cpu", folder)


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return measure(tmp_path_factory.mktemp("base"))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("self.rnn", "self.encoder"),
        ("x @ self.mixing.to(x)", "(x[..., None] * 3 * self.mixing.to(x)).flip(2).sum(2) / 3"),
        ("dropout(y, 0.2, self.training)", "dropout(y.flip(1), 0.5, self.training).flip(1)"),
    ],
)
def test_a_rewrite_or_other_dropout_moves_nothing(tmp_path, base, old, new):
    apart = answers_apart(base, measure(tmp_path, old, new))
    assert apart.distance < 1e-6 and not apart.has_moved


@pytest.mark.parametrize(
    ("old", "new", "least", "most"),
    [
        ("self.rnn(x @", "self.rnn(x.flip(0) @", 0.01, 2),
        ("ones(())", "ones(()) * 1.0001", 1e-4 / 1.5, 1.5e-4),
    ],
)
def test_another_function_is_worse(tmp_path, base, old, new, least, most):
    head = measure(tmp_path, old, new)
    apart = answers_apart(base, head)
    assert head["verdict"] == "ok" and apart.is_worse and least < apart.distance < most


@pytest.mark.parametrize(
    ("old", "new", "why"),
    [
        ("nn.Linear(4, 2)", "nn.Linear(4, 2); self.out.bias.data[0] += 0.01", "the weights differ"),
        ("self.first, self.second =", "self.second, self.first =", "the weights differ"),
        ("randn(5, 2, 3)", "randn(6, 2, 3)", "the inputs differ"),
        ("randn(3, 3)", "default_rng().random((3, 3))", "the buffers differ"),
        ("self.training))", "self.training))[-1]", "other shapes"),
    ],
)
def test_what_cannot_be_compared_says_why_and_fails_nothing(tmp_path, base, old, new, why):
    apart = answers_apart(base, measure(tmp_path, old, new))
    assert why in apart.why_not and not apart.is_worse


@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
def test_rounding_is_that_of_the_dtype(tmp_path, dtype):
    first, rewritten, reversed_ = (
        measure(tmp_path, "self.rnn(x @", f"self.rnn({x} @", dtype)
        for x in ("x", "(x * 3 / 3)", "x.flip(0)")
    )
    assert not answers_apart(first, rewritten).is_worse
    assert answers_apart(first, reversed_).is_worse


def test_a_change_that_only_evaluation_mode_shows_is_worse(tmp_path):
    normed = MODEL.replace("nn.Linear(2, 2), ", "nn.BatchNorm1d(2), ")
    flipped = "(z if self.training else z.flip(0)))"
    first, second = (measure(tmp_path, "(z))", own, text=normed) for own in ("(z))", flipped))
    assert answers_apart(first, second).is_worse


def test_a_frozen_weight_leaves_the_gradients_uncompared_and_that_is_said(tmp_path, base):
    head = measure(tmp_path, "nn.Linear(4, 2)", "nn.Linear(4, 2).requires_grad_(False)")
    assert "other tensors get a gradient" in answers_apart(base, head).left_out
    assert not answers_apart(base, base).left_out


@pytest.mark.parametrize("mode", ["Tagger()", "Tagger().eval()"])
@pytest.mark.parametrize("noise", ["0.2))", "0.2, False)) + torch.randn(2)"])
def test_noise_that_now_stays_on_in_evaluation_mode_is_worse(tmp_path, mode, noise):
    text = MODEL.replace("Tagger()", mode)
    old, new = (
        measure(tmp_path, "0.2, self.training))", own, text=text)
        for own in ("0.2, self.training))", noise)
    )
    assert answers_apart(old, new).is_worse
    again = answers_apart(new, new)
    assert "random numbers" in again.why_not + again.left_out and not again.is_worse


def test_new_noise_in_training_hides_no_change_and_makes_none(tmp_path, base):
    noisy = MODEL.replace("self.training))", "self.training)) + self.training * torch.randn(2)")
    same, flipped = (measure(tmp_path, "(x @", own, text=noisy) for own in ("(x @", "(x.flip(0) @"))
    assert not answers_apart(base, same).has_moved and answers_apart(base, flipped).is_worse
    assert not answers_apart(same, same).left_out and answers_apart(same, flipped).is_worse


def test_a_model_that_raises_in_evaluation_mode_says_so(tmp_path, base):
    head = measure(tmp_path, "y = self", "assert self.training, 'no serving'; y = self")
    assert "no serving" in answers_apart(base, head).left_out


def test_a_mask_of_its_dtypes_least_number_is_right(tmp_path):
    masked = "* self.scale, z.masked_fill(torch.eye(2).bool(), torch.finfo(z.dtype).min)"
    assert measure(tmp_path, "* self.scale", masked)["verdict"] == "ok"


def test_a_model_that_can_be_built_only_once_is_sketched(tmp_path):
    once = "once = [Tagger]\ndef example():\n    return once.pop()(),"
    assert "outputs" in answer_in(measure(tmp_path, "def example():\n    return Tagger(),", once))


def test_a_sketch_takes_under_2_kb(base):
    assert 1000 < len(json.dumps(answer_in(base))) < 2000


def test_a_fault_that_grows_is_worse_and_its_mending_changes_no_answer(tmp_path, base):
    line = SCALED.partition(";")[0]
    small, large = (measure(tmp_path, line, SCALED.format(size)) for size in (0.1, 0.2))
    assert worsening(small, large).kind == "more wrong"
    assert worsening(large, small) is worsening(small, small) is None
    assert answers_apart(small, base).has_moved and not answers_apart(small, base).is_worse


KERNEL = """
from rnnbench import built_in
reference = built_in("linear_scan").reference
def scan(*inputs, **named):
    steps = next(iter([*inputs, *named.values()])).shape[1]
    {guard}
    output, state = reference(*inputs, **named)
    return output * (1.01 if {wrong} else 1), state
"""


@pytest.mark.parametrize(
    ("guard", "wrong", "verdict"),
    [
        ("pass", "steps == 33", "wrong"),
        ("assert steps in (4, 8, 16)", "steps == 16", "wrong"),
        ("assert steps in (4, 8, 16)", "False", "error"),
    ],
)
def test_the_default_check_tries_the_lengths_that_are_not_timed(tmp_path, guard, wrong, verdict):
    (tmp_path / "kernel.py").write_text(KERNEL.format(guard=guard, wrong=wrong))
    plan = Plan([], {"mine": ["kernel.py:scan"]}, {"own": {"seq_len": 8, "batch": 2}})
    series = "linear_scan/mine/own/float32/cpu"
    assert judged(plan, series, tmp_path)["verdict"] == "ok"
    assert answer(plan, series, requests.CheckOtherSizes(), tmp_path)["verdict"] == verdict
