import copy

import pytest
import torch
from torch import nn
from torch.nn import functional

from rnnbench import check_model, compare_models
from tests.corpus import one_element, regrad


class Tagger(nn.Module):
    """Embedding, a cell loop, batch norm, dropout, noise, an unused parameter, nested output."""

    def __init__(self, carry=lambda h: h, head=lambda w: w, activation=torch.relu):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.cell = nn.Embedding(20, 6), nn.GRUCell(6, 8)
        self.mix, self.norm, self.head = nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Linear(8, 3)
        self.unused = nn.Parameter(torch.ones(2))
        self.carry, self.change, self.activation = carry, head, activation

    def forward(self, tokens):
        h = torch.zeros(tokens.shape[1], 8)
        for x in self.embed(tokens):
            h = self.cell(x, self.carry(h.to(x.dtype)))
        z = functional.dropout(
            self.activation(self.norm(self.mix(h))), 0.2
        ) + 0.1 * torch.randn_like(h)
        return {
            "logits": functional.linear(z, self.change(self.head.weight), self.head.bias),
            "more": (h, [tokens]),
        }


TOKENS = torch.randint(20, (7, 5), generator=torch.Generator().manual_seed(0))


def off(report):
    return {name for name, tensor in report.tensors.items() if tensor["drift"] > report.limit}


def test_a_correct_model_is_ok_and_untouched():
    model = Tagger()
    before = copy.deepcopy(model.state_dict())
    report = check_model(model, TOKENS)
    assert report.verdict == "ok", report
    assert all(torch.equal(value, before[name]) for name, value in model.state_dict().items())
    assert all(p.grad is None and p.dtype == torch.float32 for p in model.parameters())


@pytest.mark.parametrize(
    "loss",
    [
        lambda out: functional.cross_entropy(out["logits"], TOKENS[0] % 3),
        lambda out: functional.mse_loss(out["logits"], torch.ones(5, 3, dtype=torch.float32)),
        lambda out: functional.binary_cross_entropy(
            out["logits"].sigmoid(), torch.ones(5, 3, dtype=torch.float32)
        ),
    ],
)
def test_a_loss_may_close_over_its_targets(loss):
    report = check_model(Tagger(), TOKENS, loss=loss)
    assert report.verdict == "ok", report


def test_the_wrong_parameters_are_named():
    cut = check_model(Tagger(carry=torch.detach), TOKENS)
    assert (
        cut.verdict == "wrong"
        and "cell.weight_hh" in cut.reason
        and "grad_head.weight" not in off(cut)
    )
    subtle = check_model(Tagger(head=lambda w: regrad(w, one_element)), TOKENS)
    assert off(subtle) == {"grad_head.weight"}
    assert check_model(Tagger(head=torch.detach), TOKENS).cause == "missing-gradient"
    assert (
        check_model(Tagger(head=lambda w: regrad(w, lambda g: 2 * g)), TOKENS).cause
        == "scaled-gradient"
    )


def test_a_fault_only_in_float32_is_found():
    def faulty(weight):
        return regrad(weight, lambda g: g * (1.01 if g.dtype == torch.float32 else 1))

    report = check_model(Tagger(head=faulty), TOKENS)
    assert report.verdict == "wrong" and off(report) == {"grad_head.weight"}


def test_a_kink_at_the_point_is_inconclusive():
    model = nn.RNN(1, 6, nonlinearity="relu", bias=False)
    for weight in model.parameters():
        nn.init.eye_(weight)
    report = check_model(model, torch.randn(9, 3, 1))
    assert report.verdict == "inconclusive" and "kink" in report.reason


def test_a_model_that_casts_down_is_judged_all_the_same():
    def cast(z):
        return z.float().tanh().to(z.dtype)

    assert check_model(Tagger(activation=cast), TOKENS).verdict == "ok"
    assert check_model(Tagger(activation=cast, carry=torch.detach), TOKENS).verdict == "wrong"


def test_a_loss_that_is_no_scalar_is_a_bad_argument():
    with pytest.raises(ValueError, match="one element"):
        check_model(Tagger(), TOKENS, loss=lambda out: out["logits"])


class Kernel(nn.Module):
    """A GRU with other names and no float64."""

    def __init__(self, reference, carry=lambda h: h):
        super().__init__()
        self.own, self.carry = (
            nn.ParameterList(nn.Parameter(p.detach().clone()) for p in reference.parameters()),
            carry,
        )

    def forward(self, x):
        assert x.dtype != torch.float64
        h, outputs = x.new_zeros(x.shape[1], 16), []
        for x_t in x:
            h = torch.gru_cell(x_t, self.carry(h), *self.own)
            outputs.append(h)
        return torch.stack(outputs), h[None]


@pytest.fixture
def gru():
    torch.manual_seed(0)
    return nn.GRU(8, 16), torch.randn(30, 4, 8)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_an_equal_kernel_is_ok_whatever_grads_are_left_over(gru, dtype):
    reference, x = gru
    reference(x)[0].sum().backward()
    report = compare_models(reference, Kernel(reference).to(dtype), x)
    assert report.verdict == "ok", report


def test_a_faulty_kernel_is_wrong(gru):
    reference, x = gru
    assert (
        compare_models(reference, Kernel(reference, torch.detach), x).cause == "backward-mismatch"
    )
    assert (
        compare_models(reference, Kernel(reference, lambda h: 1.001 * h), x).cause
        == "forward-mismatch"
    )


def test_a_void_comparison_is_inconclusive(gru):
    reference, x = gru
    for candidate, cause in (
        (reference, "shared-parameters"),
        (nn.GRU(8, 16), "different-weights"),
    ):
        report = compare_models(reference, candidate, x)
        assert (report.verdict, report.cause) == ("inconclusive", cause)
    with pytest.raises(ValueError, match="shape"):
        compare_models(reference, nn.GRU(8, 5), x)


def test_noisy_models_compare_under_the_same_noise():
    report = compare_models(Tagger(), Tagger(), TOKENS)
    assert report.verdict == "ok", report
    assert compare_models(Tagger(), Tagger(carry=torch.detach), TOKENS).verdict == "wrong"


class Stateful(nn.LSTM):
    def forward(self, x):
        output, self.hidden = super().forward(x, getattr(self, "hidden", None))
        return output


def test_a_state_that_survives_the_call_is_wrong_and_the_models_own_is_kept():
    model, x = Stateful(3, 4), torch.randn(5, 2, 3)
    model(x).sum().backward()
    hidden = model.hidden
    report = check_model(model, x)
    assert report.cause == "nondeterministic" and model.hidden is hidden, report


def test_an_embeddings_padding_row_is_no_fault():
    report = check_model(nn.Sequential(nn.Embedding(3, 4, padding_idx=0), nn.GRU(4, 4)), TOKENS % 3)
    assert report.verdict == "ok", report


def test_a_model_with_no_gradient_to_check_does_not_pass():
    with pytest.raises(ValueError, match="none to check"):
        check_model(Tagger().requires_grad_(False), TOKENS)


def test_an_output_is_no_gradient_whatever_its_name():
    x = torch.randn(4, 3)
    report = compare_models(lambda x: {"grad_norm": x.sin()}, lambda x: {"grad_norm": x.cos()}, x)
    assert report.cause == "forward-mismatch"


def test_a_lazy_layer_is_refused_until_it_has_been_called():
    model, x = nn.Sequential(nn.LazyLinear(3), nn.Tanh()), torch.randn(4, 5)
    with pytest.raises(ValueError, match=r"0\.weight.*call the model once"):
        check_model(model, x)
    model(x)
    assert check_model(model, x).verdict == "ok"
