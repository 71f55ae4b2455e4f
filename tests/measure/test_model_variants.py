"""A model's variants, each judged as a worker would."""

from copy import deepcopy

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from rnnbench import compare_models, versions
from rnnbench.checks import Scope
from rnnbench.judge.subjects.torch.tensors import placed
from rnnbench.measure.models.example import Example
from rnnbench.measure.models.sizes import sizes_of
from rnnbench.measure.models.variant import ModelVariant
from rnnbench.measure.plan import Plan
from tests import measuring
from tests.shell import ROOT

pytestmark = pytest.mark.filterwarnings("ignore")
tracing = pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch can't trace")


class Speller(nn.Module):
    def __init__(self):
        super().__init__()
        self.letters, self.rnn, self.out = nn.Embedding(20, 32), nn.LSTM(32, 32), nn.Linear(32, 20)

    def forward(self, tokens, state):
        self.rnn.flatten_parameters()
        y, state = self.rnn(self.letters(tokens), state)
        return {"logits": self.out(y)}, state


class Looping(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRUCell(4, 8)

    def forward(self, x):
        h = None
        for step in range(x.shape[1]):
            h = self.cell(x[:, step], h)
        return h


class Remembering(nn.Module):
    """It keeps its state in an attribute."""

    def __init__(self):
        super().__init__()
        self.rnn, self.h = nn.GRU(4, 8), torch.zeros(1, 2, 8)

    def forward(self, x):
        y, h = self.rnn(x, self.h)
        self.h = h.detach()
        return y


class Packing(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = nn.GRU(4, 8, batch_first=True)

    def forward(self, x, lengths):
        return pad_packed_sequence(self.rnn(pack_padded_sequence(x, lengths, True))[0])[0]


def example(kind):
    torch.manual_seed(0)
    x = torch.randn(3, 6, 4)
    model, *inputs = {
        "speller": (Speller(), torch.randint(20, (6, 2)), None),
        "looping": (Looping(), x),
        "remembering": (Remembering(), torch.randn(6, 2, 4)),
        "lengths": (Packing(), x, torch.tensor([6, 4, 2])),
        "listed": (Packing(), x, [6, 4, 2]),
        "packed": (nn.GRU(4, 8), pack_padded_sequence(x, [6, 4, 2], True)),
        "one step": (nn.LSTM(4, 8), x[:1, :1], (torch.zeros(1, 1, 8), torch.zeros(1, 1, 8))),
    }[kind]
    return Example(model.eval(), tuple(inputs))


def judged(kind, variant, budget=None):
    if variant == "onnxruntime":
        pytest.importorskip(variant)  # the environments of other versions of torch lack it
    own = ModelVariant(example(kind), variant, Scope(budget=budget))
    first = own.judge().report
    return first, first and own.check_other_sizes()


@pytest.mark.parametrize(
    ("kind", "time", "batch"),
    [
        ("speller", {"0": (0,)}, {"0": (1,)}),
        ("looping", {"0": (1,)}, {"0": (0,)}),
        ("lengths", {"0": (1,)}, {"0": (0,), "1": (0,)}),
        ("listed", {"0": (1,)}, {"0": (0,), "1.numbers": (0,)}),
        ("packed", {"0.steps": (0,)}, {"0.steps": (1,), "0.lengths": (0,)}),
        ("one step", {"0": (0,)}, {"0": (1,), "1.0": (1,), "1.1": (1,)}),
    ],
)
def test_time_and_batch_are_found_by_trying(kind, time, batch):
    sizes = sizes_of(own := example(kind))
    assert (sizes.time.places, sizes.batch.places) == (time, batch)
    assert all(map(own.takes, (sizes.at_length(1), sizes.at_length(13), sizes.at_batch(5))))


@pytest.mark.parametrize(
    ("variant", "least", "most"),
    [
        ("eager", 1e-8, 1e-6),
        ("native", 1e-8, 1e-6),
        ("onnxruntime", 1e-8, 1e-6),
        ("autocast", 1e-3, 2e-2),
        ("bfloat16", 1e-3, 2e-2),
        ("float16", 1e-4, 2e-3),
        ("int8", 3e-3, 6e-2),
    ],
)
def test_each_sound_variant_passes_with_the_error_of_its_format(variant, least, most):
    if variant == "autocast" and versions.cpu_lacks_bfloat16():
        pytest.skip("on this CPU, torch has no LSTM under autocast")
    first, others = judged("speller", variant)
    if first.verdict == "unsupported" and torch.__version__ < "2.2":
        pytest.skip(first.reason)
    assert first and others and not others.unchecked
    assert least < first.tensors["output.0.logits"].relative_error < most
    assert all(least < error < most for error in others.details["stream"])
    assert ("grad_out.weight" in first.tensors) == (variant not in ("int8", "onnxruntime"))


@pytest.mark.parametrize("kind", ["packed", "listed", "remembering", "one step", "looping"])
def test_int8_takes_any_kind_of_input_and_state(kind):
    first, others = judged(kind, "int8")
    assert first.cause == others.cause == "reduced-precision" and first and others


def without_bias(convert):
    def variant(model, *inputs):
        model.rnn.bias_hh_l0.data.zero_()
        return convert(model)

    return variant


@pytest.mark.parametrize(
    "convert", [torch.ao.quantization.quantize_dynamic, lambda m: m.half().float(), lambda m: m]
)
def test_a_variant_that_lost_a_bias_is_wrong_and_the_model_stays_as_it_is(convert):
    model = nn.Sequential()
    model.rnn = nn.LSTM(32, 32)
    own = ModelVariant(
        Example(model.eval(), (torch.randn(6, 2, 32),)), without_bias(convert), Scope()
    )
    report = own.judge().report
    assert (report.verdict, report.cause) == ("wrong", "missing-bias")
    assert model.rnn.bias_hh_l0.any()


@tracing
def test_an_export_that_froze_the_length_is_wrong_at_another():
    first, others = judged("looping", lambda model, x: torch.jit.trace(model, x))
    assert first and others.verdict in ("wrong", "error") and "length 3" in others.reason


@pytest.mark.parametrize(
    ("kind", "variant"),
    [
        ("speller", lambda model, *_: lambda tokens, state: model(tokens, None)),
        ("remembering", "onnxruntime"),
    ],
)
def test_a_state_that_is_dropped_is_found_though_the_example_starts_from_zeros(kind, variant):
    first, others = judged(kind, variant)
    assert first and (others.verdict, others.cause) == ("wrong", "ignored-state")


def test_a_budget_holds_over_the_whole_stream():
    class Summing(nn.Linear):
        def forward(self, x, total):
            for step in x:
                total = total + super().forward(step) ** 2
            return total

    torch.manual_seed(0)
    given = Example(Summing(4, 64).eval(), (torch.randn(60, 1, 4), torch.zeros(1, 64)))
    own = ModelVariant(given, "bfloat16", Scope(skip=("gradients",), budget=0.03))
    assert own.judge().report.cause == "within-budget"
    report = own.check_other_sizes()
    errors = report.details["stream"]
    assert report.verdict == "wrong" and errors[0] < 0.03 < errors[-1]


def test_a_users_budget_gets_each_piece_as_the_model_returns_it():
    def agree(expected, got):
        return (expected[0]["logits"] - got[0]["logits"]).abs().max() < 0.05

    assert all(report.cause == "within-budget" for report in judged("speller", "int8", agree))


@pytest.mark.parametrize(
    ("variant", "model", "why"),
    [
        ("int8", nn.Conv1d(4, 4, 1), "quantised nothing"),
        ("autocast", nn.PReLU().double(), "float64"),
        ("bfloat16", nn.Linear(6, 4).bfloat16(), "already"),
    ],
)
def test_one_that_would_not_do_what_its_name_says_is_unsupported(variant, model, why):
    x = torch.randn(2, 4, 6).to(next(model.parameters()))
    with pytest.raises(NotImplementedError, match=why):
        ModelVariant(Example(model, (x,)), variant, Scope()).judge()


class Choosing(nn.Module):
    """It bans one token, chooses among the others, and takes its state as two arguments."""

    def __init__(self, mask):
        super().__init__()
        self.rnn, self.drop, self.mask = nn.LSTM(16, 32), nn.Dropout(0.5), mask

    def forward(self, x, h, c):
        y, (h, c) = self.rnn(x, None if h is None else (h, c))
        logits = self.drop(y).masked_fill(torch.arange(32) == 0, self.mask)
        return {"h": h, "c": c, "logits": logits, "tokens": logits.argmax(-1)}


def of_choosing(variant, mask=-1e9, budget=None):
    torch.manual_seed(0)
    given = Example(Choosing(mask).eval(), (torch.randn(6, 2, 16), None, None))
    own = ModelVariant(given, variant, Scope(budget=budget))
    return own.judge().report and own.check_other_sizes()


def changing(change):
    return lambda model, *_: lambda *inputs: change(model(*inputs))


def remembering(model, *_):
    known = {}
    return lambda x, h, c: known.setdefault((x.shape, float(h.sum())), model(x, h, c))


def spoiling(model, *_):
    return lambda x, h, c: (model(x, h, c), x.detach().zero_())[0]


FAULTS = {
    "other logits": changing(
        lambda out: out | {"logits": out["logits"].where(out["logits"] < -9, -out["logits"])}
    ),
    "no mask": changing(
        lambda out: out | {"logits": out["logits"].masked_fill(out["logits"] < -9, 0)}
    ),
    "other tokens": changing(lambda out: out | {"tokens": out["logits"].argmin(-1)}),
    "training mode": lambda model, *_: model.train(),
    "no state": lambda model, *_: lambda x, h, c: model(x, None, None),
    "old answers": remembering,
    "changed input": spoiling,
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("mask", [-1e4, -torch.inf])
def test_a_faulty_variant_is_wrong_whatever_masks_its_output(fault, mask):
    assert of_choosing(FAULTS[fault], mask).verdict == "wrong"


@pytest.mark.parametrize(
    "variant", ["int8", "bfloat16", changing(lambda out: dict(reversed(out.items())))]
)
@pytest.mark.parametrize("mask", [-1e9, -torch.inf])
def test_a_sound_one_passes_with_any_mask_and_order_of_keys(variant, mask):
    report = of_choosing(variant, mask)
    assert report and not report.unchecked


def test_a_size_that_the_model_refuses_is_named():
    class Long(nn.GRU):
        def forward(self, x):
            assert len(x) > 1, "too short"
            return super().forward(x)

    own = ModelVariant(Example(Long(3, 4).eval(), (torch.randn(6, 2, 3),)), "native", Scope())
    report = own.judge().report and own.check_other_sizes()
    assert list(report.unchecked) == ["length 1"] and "too short" in report.unchecked["length 1"]


def test_a_budgets_function_is_asked_where_only_the_tokens_differ():
    def agree(expected, got):
        return torch.equal(expected["tokens"], got["tokens"])

    report = of_choosing(FAULTS["other tokens"], budget=agree)
    assert report.verdict == "wrong" and "whole numbers in output.tokens" in report.reason


def test_variants_share_an_exact_answer_only_where_the_model_is_the_same(tmp_path):
    def error(given, folder):
        own = ModelVariant(given, "bfloat16", Scope(), folder)
        return own.judge().report.relative_error, own.check_other_sizes().details["stream"]

    first, other = example("listed"), example("listed")
    other.model.rnn.bias_hh_l0.data += 1
    for given in (first, first, other):
        assert error(given, str(tmp_path)) == error(given, "")
    assert any(tmp_path.iterdir())


@tracing
def test_a_frozen_script_is_judged_like_any_other():
    def frozen(model, *inputs):
        return torch.jit.freeze(torch.jit.trace(model, inputs))

    assert all(judged("one step", frozen))


def test_the_width_of_packed_rows_is_never_taken_for_time():
    model = Packing().eval()
    model.rnn = nn.LSTM(4, 8, batch_first=True)
    sizes = sizes_of(Example(model, (torch.randn(3, 7, 4), torch.tensor([7, 7, 7]))))
    assert sizes.time.places == {"0": (1,)}


def test_lengths_follow_the_steps_where_the_longest_row_is_padded_too():
    sizes = sizes_of(Example(Packing().eval(), (torch.randn(3, 7, 4), torch.tensor([6, 4, 2]))))
    assert sizes.at_length(14)[1].tolist() == [12, 8, 4]


class Masked(nn.Module):
    """It has complex weights, and a mask of bytes."""

    def __init__(self, detaches=False):
        super().__init__()
        torch.manual_seed(0)
        self.out, self.detaches = nn.Linear(4, 4), detaches
        self.turn = nn.Parameter(torch.randn(4, dtype=torch.complex64))
        self.register_buffer("mask", torch.ones(4, 4, dtype=torch.int8).tril())

    def forward(self, x):
        y = self.out((x * self.turn).imag @ self.mask.to(x.dtype))
        return y + (y.detach() if self.detaches else y)


def test_a_mask_of_bytes_makes_no_model_a_quantised_one():
    x = torch.randn(5, 2, 4)
    assert compare_models(Masked(), Masked(), x).verdict == "ok"
    assert compare_models(Masked(), Masked(detaches=True), x).verdict == "wrong"
    reference = Masked()
    reference.mask = reference.mask.bool()
    assert compare_models(reference, Masked(detaches=True), x).verdict == "wrong"


def test_a_table_of_bytes_that_only_the_candidate_holds_hides_no_wrong_gradient():
    candidate = Masked(detaches=True)
    candidate.register_buffer("table", torch.arange(-8, 8, dtype=torch.int8).view(4, 4))
    assert compare_models(Masked(), candidate, torch.randn(5, 2, 4)).verdict == "wrong"


@pytest.mark.parametrize("keeps_original", [False, True])
def test_weights_in_bytes_are_held_to_int8(keeps_original):
    class InBytes(nn.Module):
        def __init__(self, layer):
            super().__init__()
            self.scale = layer.weight.abs().max().item() / 127
            self.register_buffer("whole", (layer.weight / self.scale).round().to(torch.int8))
            self.layer = deepcopy(layer) if keeps_original else None

        def forward(self, x):
            return x @ (self.whole.to(x.dtype) * self.scale).T

    torch.manual_seed(0)
    layer = nn.Linear(16, 16, bias=False)
    report = compare_models(layer, InBytes(layer), torch.randn(5, 2, 16))
    assert (report.verdict, report.cause) == ("convention", "reduced-precision"), report


def masked():
    return Masked(), torch.randn(5, 2, 4)


def test_a_tracked_model_keeps_its_complex_weights():
    plan = Plan([], {"masked": [f"{__file__}:masked"]})
    entry = measuring.judged(plan, "model/masked/own/float32/cpu")
    assert entry["verdict"] == "ok", entry
    assert placed(Masked(), None, torch.float64).turn.dtype == torch.complex128


def test_a_variant_without_gradients_has_a_compile_time(tmp_path, monkeypatch):
    pytest.importorskip("onnxruntime")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", "")  # so that it is put back
    plan = Plan([], {"speller": [f"{ROOT}/examples/speller/model.py:example"]})
    timed = measuring.measured(plan, "compile_time", "model/onnxruntime/speller/float32/cpu")
    assert timed["value"] >= 0
