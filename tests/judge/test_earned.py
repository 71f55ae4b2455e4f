"""`ok` is earned: an allowance needs its evidence, and what was declared has to be tried."""

import copy
from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.nn import functional

from rnnbench import Recurrence, built_in, check, check_model, compare_models
from tests.corpus import regrad, small_case

SCAN = replace(built_in("linear_scan", 4), regimes={}, seq_lens=[1, 2, 9, 11])
loop = SCAN.reference


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("autocast", [False, True])
def test_a_fault_is_not_taken_for_autocast(autocast):
    def impl(x, g, initial_state=None):
        if x.dtype == torch.float64:
            return loop(x, g, initial_state)
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            output, state = loop((x @ torch.eye(x.shape[2])).bfloat16().float(), g, initial_state)
        return 1.01 * output, state

    assert check(impl, SCAN).verdict == "wrong"


def test_a_cast_to_autocasts_own_dtype_is_part_of_it():
    def product(x, w):
        with torch.autocast("cpu", torch.bfloat16):
            return x.to(torch.bfloat16) @ w

    report = compare_models(torch.matmul, product, *torch.randn(2, 16, 16))
    assert (report.verdict, report.cause) == ("convention", "reduced-precision")


@pytest.mark.parametrize("law", ["mode-mismatch", "nondeterministic"])
def test_the_laws_about_calls_and_modes_see_what_16_bits_hide(law):
    earlier = [0.0]

    def impl(x, g, initial_state=None):
        factor = 1 + 1e-3 * (not torch.is_grad_enabled())
        if law == "nondeterministic":
            factor, earlier[0] = 1 + 1e-3 * earlier[0], float(x.detach().abs().max().clamp(max=9))
        return loop(factor * x, g, initial_state)

    assert check(impl, SCAN, dtype="bfloat16").cause == law


class Scaled(nn.Module):
    """Its evaluation mode is wrong, whatever it has that looks like dropout."""

    p = dropout = 0.5

    def __init__(self, used):
        super().__init__()
        self.layer, self.drop, self.used = nn.Linear(4, 4), nn.Dropout(0.5), used

    def forward(self, x):
        return (self.drop(x) if self.used else x) + self.layer(x) * (1 if self.training else 2)


@pytest.mark.parametrize("used", [False, True])
def test_dropout_excuses_only_itself(used):
    assert check_model(Scaled(used), torch.randn(5, 4)).cause == "mode-mismatch"


def test_whole_numbers_are_a_mask_only_if_they_act_as_one():
    x, ones = torch.randn(5, 4, requires_grad=True), torch.ones(5, 4)
    assert (
        check_model(lambda x, h: x * h.detach(), x, ones.clone().requires_grad_()).verdict
        == "wrong"
    )
    assert check_model(lambda x, h: x + h.detach(), x, ones).verdict == "wrong"
    for masked in (lambda x, m: x * (m == 1), lambda x, m: x.masked_fill(~m.bool(), 0)):
        for mask in (ones, ones.tril()):
            check_model(masked, x, mask).assert_ok()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("change", [torch.detach, lambda w: regrad(w, lambda g: 2 * g)])
def test_a_gradient_that_differences_cannot_see_is_not_ok(dtype, change):
    faint = 1e-6 if dtype == torch.float32 else 1e-14

    def model(x, w):
        assert x.dtype == dtype
        return 5 + x + faint * change(w)

    assert not check_model(model, *torch.randn(2, 30, 30, dtype=dtype))


def test_a_gradient_that_has_died_away_is_not_checked_by_differences():
    def last(x, h):
        return 1e-30 * h + x.tanh()

    report = check_model(last, *torch.randn(2, 5, 4))
    assert report.verdict == "inconclusive" and "h is too faint" in report.reason


def test_a_gradient_that_is_truly_zero_is_ok():
    attention = nn.MultiheadAttention(4, 1)  # its keys' bias cancels in the softmax
    check_model(lambda x: attention(x, x, x)[0], torch.randn(5, 2, 4)).assert_ok()
    check_model(lambda x, t: x * (t > 0.5) + t.round(), *torch.randn(2, 9, 4)).assert_ok()


def test_code_that_raises_on_its_own_state_or_on_none_is_not_ok():
    def narrower(x, g, initial_state=None):
        output, state = loop(x, g, initial_state)
        return output, state[:, 1:]

    assert check(narrower, replace(SCAN, reference=None)).verdict == "error"

    def needs_one(x, g, initial_state=None):
        return loop(x, g, initial_state + 0)

    assert check(needs_one, SCAN).verdict == "error"
    own = check(
        needs_one, Recurrence(SCAN.inputs, reference=loop, state="initial_state", seq_lens=[2, 4])
    )
    assert own.verdict == "ok" and "no initial state" in own.unchecked


@pytest.mark.parametrize("seq_lens", [[8, 12], [8]])
def test_a_state_is_tried_even_where_no_piece_is_an_allowed_length(seq_lens):
    gru = nn.GRU(4, 4)
    declared = Recurrence(lambda n, b: {"x": torch.randn(n, b, 4)}, state="h", seq_lens=seq_lens)
    assert "state-handoff" in check(lambda x, h=None: gru(x, h), declared).checked
    assert not check(lambda x, h=None: gru(x), declared)
    assert check(lambda x, h=None: gru(x, h)[0], declared).verdict == "inconclusive"
    with_reference = replace(declared, reference=lambda x, h=None: gru(x, h))
    assert check(lambda x, h=None: gru(x), with_reference).verdict == "wrong"


def test_a_state_is_tried_in_both_directions_too():
    gru = nn.GRU(4, 4, bidirectional=True)

    def inputs(seq_len, batch):
        return {"x": torch.randn(seq_len, batch, 4), "h": torch.randn(2, batch, 4)}

    declared = Recurrence(inputs, state="h", causal=False, seq_lens=[3, 4])
    check(lambda x, h: gru(x, h), declared).assert_ok()
    assert check(lambda x, h: gru(x), declared).cause == "ignored-state"


def test_padding_that_could_not_be_tried_is_not_ok():
    def inputs(seq_len, batch, lengths):
        return torch.randn(batch, seq_len, 3), lengths

    declared = Recurrence(inputs, padding="right", seq_lens=[1])
    assert check(lambda x, lengths: x.sum(1), declared).verdict == "inconclusive"


def test_a_filter_with_a_detached_tap_has_no_cut():
    def plain(x, w):
        return functional.conv1d(functional.pad(x.mT, (4, 0)), w[:, None], groups=3).mT

    def impl(x, w):
        return plain(x.detach(), w * (torch.arange(5) < 2)) + plain(x, w * (torch.arange(5) >= 2))

    filters = Recurrence(lambda n, b: (torch.randn(b, n, 3), torch.randn(3, 5)), reference=plain)
    assert check(impl, filters).cause == "backward-mismatch"


def test_a_mismatch_in_one_whole_call_is_no_handoff():
    def impl(x, g, initial_state=None):
        return loop(x, torch.cat([g[:, :1], g[:, :-1]], 1), initial_state)

    assert check(impl, SCAN).cause == "forward-mismatch"


def test_a_class_of_the_same_name_is_not_torchs_own_layer():
    class GRU(nn.GRU):
        def forward(self, x, h):
            return super().forward(1.01 * x, h)

    assert "torch's own" not in check(GRU(8, 16), small_case("gru")).advice
    hooked = nn.GRU(8, 16)
    hooked.register_forward_pre_hook(lambda _, given: (1.01 * given[0], given[1]))
    assert "torch's own" in check(hooked, small_case("gru")).advice


def spikes(slope):
    def layer(x, v):
        fired = []
        for current in x.unbind(1):
            v = 0.8 * v + current
            fired.append(
                (v > 1).to(v.dtype)
                + regrad(v, lambda g, v=v: g * slope(v.detach() - 1))
                - v.detach()
            )
        return torch.stack(fired, 1), v

    return layer


def test_a_surrogate_gradient_can_be_declared_and_is_still_judged():
    safe = spikes(lambda u: (50 * u).sigmoid() * (-50 * u).sigmoid())
    neurons = Recurrence(
        lambda n, b: {"x": torch.randn(b, n, 8), "v": torch.randn(b, 8)}, state="v", seq_lens=[2, 9]
    )
    report = check(safe, neurons)
    assert report.verdict == "wrong" and 'skip=["finite differences"]' in report.advice
    assert check(safe, neurons, skip=["finite differences"]).verdict == "ok"
    held = replace(neurons, reference=safe)
    assert (
        check(spikes(lambda u: (-50 * u).exp() / (1 + (-50 * u).exp()) ** 2), held).cause
        == "non-finite"
    )
    other = spikes(lambda u: 1 / (1 + 5 * u.abs()) ** 2)
    assert "skip=" in check(other, held).reason
    assert check(other, held, skip=["finite differences"]).verdict == "wrong"


def test_a_loss_may_differentiate_by_the_input():
    model, x = nn.GRU(4, 4), torch.randn(6, 2, 4, requires_grad=True)

    def penalty(output):
        return torch.autograd.grad(output[0].sum(), x, create_graph=True)[0].square().sum()

    check_model(model, x, loss=penalty).assert_ok()
    compare_models(copy.deepcopy(model), model, x, loss=penalty).assert_ok()
    assert x.grad is None


def test_a_tensor_that_a_long_graph_closes_over_keeps_its_gradient():
    first = torch.ones(2, requires_grad=True)

    def long(x):
        h = first * x
        for _ in range(2100):
            h = 0.999 * h + 0.001 * x
        return h

    check_model(long, torch.randn(2), skip=["strides", "fresh memory"]).assert_ok()
    assert first.grad is None
