"""Code that approximates on purpose."""

import copy
from dataclasses import replace

import pytest
import torch
from torch import nn

from rnnbench import Case, built_in, check, compare_models
from rnnbench.errors import UsageError

pytestmark = pytest.mark.filterwarnings("ignore")

SCAN = built_in("linear_scan")
SMALL = Case("gru", seq_len=4, batch=2, input_size=3, hidden_size=4)


class Speller(nn.Module):
    def __init__(self, width=48):
        super().__init__()
        self.letters, self.rnn = nn.Embedding(30, width), nn.LSTM(width, width)
        self.out = nn.Linear(width, 30)

    def forward(self, tokens):
        y, state = self.rnn(self.letters(tokens))
        return {"logits": (logits := self.out(y)), "top": logits.argmax(-1), "state": state}


def speller(seed=0):
    torch.manual_seed(seed)
    return Speller(), torch.randint(30, (12, 3))


def quantised(model, dtype=torch.qint8, without=""):
    model = copy.deepcopy(model)
    if without:
        model.get_parameter(without).data.zero_()
    return torch.ao.quantization.quantize_dynamic(model, dtype=dtype)


def rounded(model):
    return copy.deepcopy(model).half().float()


@pytest.mark.parametrize(
    ("convert", "name"),
    [(quantised, "int8"), (lambda m: quantised(m, torch.float16), "float16"), (rounded, "float16")],
)
def test_a_coarse_model_has_reduced_precision_with_its_size(convert, name):
    model, tokens = speller()
    report = compare_models(model, convert(model), tokens)
    assert (report.verdict, report.cause) == ("convention", "reduced-precision")
    assert report.details["format"] == name and "budget" in report.reason
    assert 1e-5 < report.relative_error < 0.05 and "gradients" in report.unchecked
    assert model.training


@pytest.mark.parametrize("bias", ["rnn.bias_hh_l0", "out.bias"])
def test_an_int8_model_that_lost_a_bias_is_wrong(bias):
    model, tokens = speller()
    report = compare_models(model, quantised(model, without=bias), tokens)
    assert (report.verdict, report.cause) == ("wrong", "missing-bias") and bias in report.reason


@pytest.mark.parametrize(("budget", "verdict"), [(0.05, "convention"), (1e-3, "wrong")])
def test_a_budget_decides_for_a_coarse_model(budget, verdict):
    model, tokens = speller()
    report = compare_models(model, quantised(model), tokens, budget=budget)
    assert (report.verdict, report.cause) == (
        verdict,
        "within-budget" if report else "reduced-precision",
    )


def test_a_function_gets_each_sides_own_outputs_with_their_whole_numbers():
    model, tokens = speller()

    def agree(expected, got):
        assert expected["state"][1].shape == (1, 3, 48)
        return (expected["top"] == got["top"]).float().mean() > 0.8

    assert compare_models(model, quantised(model), tokens, budget=agree).cause == "within-budget"
    assert compare_models(model, speller(1)[0], tokens, budget=agree).verdict == "wrong"


def test_values_alone_need_no_pairing_and_the_same_weights_no_budget():
    model, tokens = speller()
    wider = copy.deepcopy(model)
    wider.unused = nn.Linear(2, 2)
    assert compare_models(model, wider, tokens, skip="gradients").verdict == "ok"
    assert compare_models(model, speller(1)[0], tokens, skip="gradients").verdict == "wrong"
    assert compare_models(model, speller(1)[0], tokens).cause == "different-weights"


def leaking(share):
    def scan(*inputs, **named):
        output, state = SCAN.reference(*inputs, **named)
        return output + share * output.flip(0), state

    return scan


@pytest.mark.parametrize("skip", [(), "values"])
def test_the_laws_get_the_same_room(skip):
    short = replace(SCAN, seq_lens=[2, 9], regimes={})
    assert check(leaking(1e-3), short, skip=skip).verdict == "wrong"
    assert check(leaking(1e-3), short, skip=skip, budget=0.02).cause == "within-budget"
    assert check(leaking(0.1), short, skip=skip, budget=0.02).verdict == "wrong"


def test_a_function_covers_no_fault_that_only_the_gradients_have():
    class Cut(nn.GRU):
        def forward(self, x, state):
            return super().forward(x, state.detach())

    assert check(Cut(3, 4), SMALL, budget=lambda expected, got: True).verdict == "wrong"


def test_in_16_bits_a_budget_holds_for_rounding_too():
    assert check("loop", SMALL, dtype="bfloat16", budget=0.2).verdict == "ok"
    assert check("loop", SMALL, dtype="bfloat16", budget=1e-4).cause == "reduced-precision"
    assert check("loop", SMALL, budget=1e-12).verdict == "ok"


@pytest.mark.parametrize("budget", [0, -1, 2, float("nan"), "0.1", True, lambda a, b: 0.3, len])
def test_a_budget_that_is_none_is_refused(budget):
    model, tokens = speller()
    with pytest.raises(UsageError, match="budget"):
        compare_models(model, rounded(model), tokens, budget=budget)


def test_a_large_negative_output_is_held_to_as_many_digits_as_the_others():
    def scores(x, low=-2e4):
        return torch.cat([x.tanh(), low + x[:1]])

    x = torch.randn(8, 3, generator=torch.Generator().manual_seed(0))
    assert compare_models(scores, lambda x: scores(x), x).verdict == "ok"
    assert compare_models(scores, lambda x: scores(x, -2.001e4), x).verdict == "wrong"


@pytest.mark.parametrize("convert", [copy.deepcopy, quantised])
def test_few_whole_numbers_may_differ_only_at_a_near_tie(convert):
    class Choosing(nn.Module):
        def __init__(self, choose):
            super().__init__()
            self.out, self.choose = nn.Linear(32, 4), choose

        def forward(self, x):
            return (logits := self.out(x)), self.choose(logits)

    torch.manual_seed(0)
    model, x = Choosing(lambda logits: logits.argmax(-1)), torch.randn(2, 32)
    other = convert(model)
    other.choose = lambda logits: logits.argmin(-1)
    assert compare_models(model, other, x, skip="gradients").verdict == "wrong"
    model.out.weight.data[:] = model.out.weight.data[0].clone()
    model.out.bias.data[:] = 0.3
    other = convert(model)
    other.choose = lambda logits: 3 - logits.flip(-1).argmax(-1)
    assert compare_models(model, other, x, skip="gradients")
