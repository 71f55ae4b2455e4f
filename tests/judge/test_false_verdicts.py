"""Code that is easy to pass though wrong, or to accuse though right."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from rnnbench import check, check_model, compare_models
from rnnbench.cases.formats import FORMATS
from rnnbench.checks import Scope
from rnnbench.judge.cases import check_like
from tests import corpus
from tests.corpus import small_case
from tests.recurrences import min_gru_log, min_gru_loop


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_complex_outputs_and_parameters_count():
    x = torch.randn(9)
    assert compare_models(torch.fft.rfft, lambda x: torch.fft.rfft(x), x).verdict == "ok"
    assert compare_models(torch.fft.rfft, lambda x: torch.fft.rfft(x).conj(), x).verdict == "wrong"
    layer, z = nn.Linear(3, 2, dtype=torch.cfloat), torch.randn(4, 3, dtype=torch.cfloat)
    assert check_model(layer, z).verdict == "ok"
    layer.weight.register_hook(torch.conj_physical)
    assert check_model(layer, z).verdict == "wrong"


class Gru(nn.GRU):
    """`change` gets the layer and its output."""

    def __init__(self, change=lambda layer, output: output):
        torch.manual_seed(1)
        super().__init__(8, 16)
        self.change = change

    def forward(self, x, h=None):
        output, h = super().forward(x, h)
        return self.change(self, output), h


class Overwriting(torch.autograd.Function):
    @staticmethod
    def forward(ctx, value):
        ctx.slope = torch.ones_like(value)
        return value.clone()

    @staticmethod
    def backward(ctx, grad):
        return ctx.slope.mul_(grad).clone()


def in_workspace(layer, output):
    if getattr(layer, "workspace", None) is None:
        layer.workspace = torch.empty_like(output)
    layer.workspace.data.copy_(output)
    return layer.workspace.detach().add_(output - output.detach())


def with_cached_weight(layer, output):
    if getattr(layer, "cached", None) is None:
        layer.cached = layer.bias_ih_l0.detach().clone()
    return output + (layer.cached - layer.bias_ih_l0.detach()).sum()


ENTRY_POINTS = {
    "check": lambda model: check(model, small_case("gru")),
    "check_model": lambda model: check_model(model, torch.randn(5, 2, 8)),
    "compare_models": lambda model: compare_models(Gru(), model, torch.randn(5, 2, 8)),
}


@pytest.mark.parametrize("entry", ENTRY_POINTS)
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda layer, y: y, None),
        (lambda layer, y: y if layer.training else y / 2, "mode-mismatch"),
        (lambda layer, y: y if torch.is_grad_enabled() else y + 0.01, "mode-mismatch"),
        (lambda layer, y: Overwriting.apply(y), "nondeterministic"),
        (in_workspace, "nondeterministic"),
        (with_cached_weight, "nondeterministic"),
    ],
    ids=["right", "evaluation", "no_grad", "second backward", "workspace", "cached weight"],
)
def test_every_entry_point_has_every_guard(entry, change, cause):
    report = ENTRY_POINTS[entry](Gru(change))
    assert (bool(report), report.cause) == (cause is None, cause), str(report)


def test_state_in_registered_buffers_is_no_fault_and_a_frozen_weight_is_listed():
    normed = nn.utils.parametrizations.spectral_norm(nn.Linear(4, 4))
    model = nn.Sequential(nn.utils.spectral_norm(nn.Linear(4, 4)), nn.BatchNorm1d(4), normed)
    model[1].weight.requires_grad_(False)
    for mode in (model.train, model.eval):
        report = check_model(mode(), torch.randn(6, 4))
        assert report.verdict == "ok" and "grad_1.weight" in report.unchecked, str(report)


def test_code_that_raises_for_the_inputs_as_given_is_an_error():
    def picky(x):
        return x.tanh() if x.requires_grad else x[len(x)]

    assert compare_models(torch.tanh, picky, torch.randn(4)).verdict == "error"


def test_a_case_too_faint_to_show_a_cut_is_inconclusive():
    report = check(corpus.lstm(), small_case(weight_scale=1e-7))
    assert report.verdict == "inconclusive" and "weight_scale" in report.reason


def test_casts_autocast_and_mixed_dtypes_are_no_faults():
    def step(x, *, state):
        return torch.tanh(x.float() @ state)

    x, state = torch.randn(32, 8), torch.randn(8, 8)
    assert check_model(step, x.bfloat16(), kwargs={"state": state}).verdict == "ok"
    narrow = torch.autocast("cpu", torch.bfloat16)(step)
    report = compare_models(step, narrow, x, kwargs={"state": state})
    assert (report.verdict, report.cause) == ("convention", "reduced-precision")
    assert {"grad_x", "grad_state"} <= report.tensors.keys()
    assert check_model(narrow, x, kwargs={"state": state})


def test_a_lossy_form_is_a_convention_until_it_loses_too_much():
    z, c = torch.randn(2, 2, 400, 4)
    for steepness, verdict in ((0, "convention"), (3000, "wrong")):
        report = compare_models(min_gru_loop, min_gru_log, z + steepness * (z > 1), c)
        assert (report.verdict, report.cause) == (verdict, "lossy-form"), str(report)


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch has no TorchScript")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_scripted_layer_inside_a_wrapper_is_ok():
    class Wrapper(nn.Module):
        def __init__(self):
            super().__init__()
            self.rnn = nn.LSTM(8, 16)

        def forward(self, x, state: tuple[torch.Tensor, torch.Tensor]):
            return self.rnn(x, state)

    scripted, plain, x = torch.jit.script(Wrapper()), Wrapper(), torch.randn(5, 2, 8)
    plain.load_state_dict(scripted.state_dict())
    state = tuple(torch.randn(2, 1, 2, 16))
    reports = check_model(scripted, x, state), compare_models(plain, scripted, x, state)
    for report in (*reports, check(scripted, small_case())):
        assert report.verdict == "ok", str(report)


def test_a_language_model_at_length_1000_is_ok():
    tokens = torch.randint(30, (1000, 2))
    report = check_model(
        corpus.LanguageModel(30, 16),
        tokens,
        loss=lambda logits: functional.cross_entropy(logits.flatten(0, 1), tokens.flatten()),
    )
    assert report.verdict == "ok", str(report)


def by_exp(z):
    return ((2 * z).exp() - 1) / ((2 * z).exp() + 1)


def ones_for_no_state(x, state, w):
    return corpus.lstm()(x, state or 2 * (x.new_ones(1, x.shape[1], 16),), w)


def lstm_with(carry):
    return corpus.lstm(lambda t, h, c: (h, carry(t, c)))


@pytest.mark.builds
@pytest.mark.parametrize(
    ("impl", "cause"),
    [
        (corpus.lstm(), None),
        (corpus.lstm(tanh=lambda z: z.clamp(-4, 4).tanh()), "clipped"),
        (lstm_with(lambda t, c: c.clamp(-50, 50)), "clipped"),
        (lstm_with(lambda t, c: corpus.regrad(c, lambda g: g.clamp(-10, 10))), "clipped"),
        (corpus.lstm(tanh=by_exp), "non-finite"),
        (ones_for_no_state, "forward-mismatch"),
        (lambda x, s, w: corpus.lstm()(x + ~x.any(2, True), s, w), "forward-mismatch"),
        (lstm_with(lambda t, c: torch.cat([c[:8], c[8:].detach()])), "backward-mismatch"),
        (lstm_with(lambda t, c: torch.cat([c[:, :32], 0 * c[:, 32:]], 1)), "forward-mismatch"),
        (lstm_with(lambda t, c: c * (t != 512)), "forward-mismatch"),
    ],
)
def test_the_sweep_reaches_what_ordinary_cases_do_not(impl, cause):
    cpu, case = torch.device("cpu"), small_case(seq_len=12)
    report = check_like(impl, case, cpu, FORMATS["float32"], Scope(), True, lambda _: None)[-1]
    assert (bool(report), report.cause) == (cause is None, cause), str(report)


def test_pytest_shows_the_cause_and_the_advice():
    report = check(corpus.FAULTS["detach h"][1], small_case())
    with pytest.raises(AssertionError) as caught:
        assert report, report
    assert "detached-state" in str(caught.value) and report.advice in str(caught.value)
