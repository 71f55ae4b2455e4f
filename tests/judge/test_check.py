import json
import random

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from rnnbench import check, versions
from rnnbench.checks import PATHS
from tests import corpus
from tests.corpus import CORRECT, FAULTS, random_case, small_case


@pytest.mark.parametrize("name", FAULTS)
def test_each_fault_is_caught_and_named(name):
    cell, impl, cause = FAULTS[name]
    report = check(impl, small_case(cell))
    assert (report.verdict, report.cause) == ("wrong", cause), report
    assert not report
    assert json.loads(json.dumps(report.to_dict(), allow_nan=False))["cause"] == cause


def spared(seed):
    """The paths cost several times the rest, so a quarter of the examples take them."""
    return PATHS if seed % 4 else ()


@settings(max_examples=120, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 10**6), st.sampled_from(CORRECT), st.sampled_from(["float32", "float64"]))
def test_correct_code_is_ok_with_any_options(seed, variant, dtype):
    report = check(variant, random_case(random.Random(seed), 20), dtype=dtype, skip=spared(seed))
    assert report.verdict == "ok", report


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_correct_code_in_16_bits_is_never_accused_and_mostly_ok(dtype):
    if dtype == "float16" and torch.__version__ < "2.2":
        pytest.skip("an old torch has no float16 products on a CPU")
    rng, passed = random.Random(0), 0
    for number in range(30):
        variant, case = rng.choice(["loop", "native"]), random_case(rng, 50)
        report = check(variant, case, dtype=dtype, skip=spared(number))
        assert report.verdict in ("ok", "inconclusive"), report
        assert report or case.seq_len > 3 or case.cell == "rnn_relu", report
        passed += bool(report)
    assert passed >= 25


def test_a_gross_fault_shows_in_bfloat16():
    assert check(corpus.lstm(), small_case(), dtype=torch.bfloat16).verdict == "ok"
    assert (
        check(FAULTS["detach h and c"][1], small_case(), dtype="bfloat16").cause == "detached-state"
    )


def test_the_report_says_where():
    assert check(FAULTS["truncate every 4"][1], small_case()).details["every"] == 4
    assert "i, o, f, g" in str(check(FAULTS["gates iofg"][1], small_case()))
    assert check(FAULTS["last row dropped"][1], small_case()).details["rows"] == [3]
    assert check(FAULTS["in place through .data"][1], small_case()).details["gates"] == ["g"]
    late = check(corpus.lstm(lambda t, h, c: (h, c * (1.01 if t == 6 else 1))), small_case())
    assert "from time step 6" in str(late) and late.where.step == 6


@pytest.mark.parametrize("slope", [1.0, 0.5, 0.3])
def test_another_slope_at_zero_is_a_convention(slope):
    impl = corpus.rnn(lambda z: z * ((z > 0) + slope * (z == 0)))
    report = check(impl, small_case("rnn_relu", input_size=1, init="identity", bias=False))
    assert (report.verdict, report.cause) == ("convention", "relu-at-zero")
    assert report.details["slope"] == pytest.approx(slope, abs=1e-4)


def test_a_slope_above_one_is_wrong():
    impl = corpus.rnn(lambda z: z * ((z > 0) + 1.5 * (z == 0)))
    assert (
        check(impl, small_case("rnn_relu", input_size=1, init="identity", bias=False)).verdict
        == "wrong"
    )


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.builds) for seed in (1, 2, 3))]
)
@pytest.mark.parametrize("cell", ["rnn_tanh", "lstm"])
def test_a_chaotic_case_is_inconclusive(cell, seed):
    report = check(
        "loop", small_case(cell, seq_len=200, hidden_size=64, weight_scale=20, seed=seed)
    )
    assert report.verdict == "inconclusive"
    assert "weight_scale" in report.reason


@pytest.mark.parametrize(
    ("module", "options"),
    [
        (nn.LSTM(8, 16, 2, bidirectional=True), {"num_layers": 2, "bidirectional": True}),
        (
            nn.GRU(8, 16, batch_first=True),
            {"cell": "gru", "batch_first": True, "lengths": [3, 9, 1, 5]},
        ),
        (nn.LSTMCell(8, 16), {}),
        (
            nn.GRUCell(8, 16),
            {"cell": "gru", "num_layers": 2, "bidirectional": True, "dropout": 0.5},
        ),
        (nn.GRU(8, 16, 2, dropout=0.3), {"cell": "gru", "num_layers": 2, "dropout": 0.3}),
    ],
)
def test_layers_and_cells_are_ok(module, options):
    report = check(module, small_case(**options))
    assert report.verdict == "ok", report


class OwnNames(nn.Module):
    is_cell = True

    def __init__(self):
        super().__init__()
        self.both = nn.Linear(24, 16)
        self.calls = []

    def forward(self, x, h):
        self.calls.append(len(x))
        self.last = h
        return self.both(torch.cat([x, h], 1)).tanh()


def load(w):
    weight = torch.cat([w["weight_ih_l0"], w["weight_hh_l0"]], 1)
    return {"both.weight": weight, "both.bias": w["bias_ih_l0"] + w["bias_hh_l0"]}


def test_load_carries_gradients_back_to_torchs_weights():
    module = OwnNames()
    assert check(module, small_case("rnn_tanh"), load=load).verdict == "ok"
    module.both.weight.register_hook(lambda grad: 2 * grad)
    assert check(module, small_case("rnn_tanh"), load=load).cause == "scaled-gradient"


@pytest.mark.parametrize("raises", [False, True])
def test_the_caller_is_left_untouched(raises):
    def meddle(*_):
        torch.manual_seed(5)
        torch.backends.mkldnn.enabled = False
        torch.set_default_dtype(torch.float64)
        assert not raises

    module = OwnNames().eval()
    module.register_forward_hook(meddle)
    module.both.bias.requires_grad_(False)
    module.both.weight.grad = grad = torch.ones(16, 24)
    weight, states = (
        module.both.weight.clone(),
        (torch.get_rng_state(), np.random.get_state()[1], random.getstate()),
    )
    with torch.no_grad():
        report = check(module, small_case("rnn_tanh"), dtype="float64", load=load)
    assert report.verdict == ("error" if raises else "ok")
    assert torch.equal(module.both.weight, weight) and module.both.weight.grad is grad
    assert module.both.weight.dtype == torch.float32
    assert not module.training and not module.both.bias.requires_grad
    assert module.calls == [] and not hasattr(module, "last")
    assert torch.equal(states[0], torch.get_rng_state()) and states[2] == random.getstate()
    assert np.array_equal(states[1], np.random.get_state()[1])
    assert torch.backends.mkldnn.enabled and torch.get_default_dtype() == torch.float32


def two_layers(between):
    def impl(x, state, w, case):
        finals = []
        for layer in (0, 1):
            own = {name[:-1] + "0": value for name, value in w.items() if name.endswith(str(layer))}
            x, h = corpus.gru()(
                between(x, case.dropout) if layer else x, state[layer : layer + 1], own
            )
            finals.append(h)
        return x, torch.cat(finals)

    return impl


def dropped(x, rate):
    return nn.functional.dropout(x, rate)


@pytest.mark.parametrize(
    ("between", "cause"),
    [
        (dropped, None),
        (lambda x, rate: x, "skipped-dropout"),
        (lambda x, rate: dropped(x, rate) * (1 - rate), "forward-mismatch"),
        (lambda x, rate: dropped(x, 0.5), "forward-mismatch"),
        (lambda x, rate: x + (dropped(x, rate) - x).detach(), "backward-mismatch"),
    ],
    ids=["right", "lost", "unscaled", "always on", "no mask in backward"],
)
def test_random_dropout(between, cause):
    report = check(two_layers(between), small_case("gru", num_layers=2, dropout=0.5))
    assert (bool(report), report.cause) == (cause is None, cause), report


@pytest.mark.parametrize(
    ("impl", "verdict", "words"),
    [
        (lambda x, s, w: x, "error", "write `return output, (h_n, c_n)`"),
        (
            corpus.with_result(lambda y, s: (y, (s[0][0], s[1]))),
            "error",
            "h_n has shape (4, 16), expected (1, 4, 16)",
        ),
        (lambda x, s, w: 1 / 0, "error", "ZeroDivisionError: division by zero (at test_check.py"),
        ("clamp", "unsupported", "does not apply"),
    ],
)
def test_what_can_not_be_judged_has_a_reason(impl, verdict, words):
    report = check(impl, small_case())
    assert report.verdict == verdict and words in report.reason
    assert report.drift > report.limit


def test_a_python_on_which_torch_cannot_compile_is_unsupported():
    def compiled(x, state, weights):
        raise RuntimeError("Python 3.11+ not yet supported for torch.compile")  # as in 2.0.0

    assert check(compiled, small_case()).verdict == "unsupported"


def test_an_absent_device_is_unsupported():
    assert check("fused", small_case(), device="cuda:63").verdict == "unsupported"


@pytest.mark.parametrize(
    ("impl", "options", "error", "words"),
    [
        (nn.LSTM(8, 32), {}, ValueError, r"\(128, 8\).*\(64, 8\)"),
        (OwnNames(), {}, ValueError, "from_torch_weights"),
        (OwnNames(), {"load": lambda w: {}}, ValueError, "both.weight, both.bias"),
        (nn.LSTM, {}, TypeError, "instance"),
        ("fast", {}, ValueError, "choose from fused"),
        ("fused", {"dtype": "int8"}, ValueError, "choose from float64"),
        ("fused", {"device": "gpu"}, ValueError, "cpu, cuda"),
    ],
)
def test_bad_arguments_raise(impl, options, error, words):
    with pytest.raises(error, match=words):
        check(impl, small_case(), **options)


def test_a_notebook_gets_text_and_not_markup():
    def impl(x, state, weights):
        raise RuntimeError("<script>")

    assert "&lt;script&gt;" in check(impl, small_case())._repr_html_()


@pytest.mark.parametrize("seed", range(3))
def test_bfloat16_does_not_pass_for_tf32(seed):
    def truncated(value):  # TF32 as hardware does it
        cut = (value.detach().view(torch.int32) & -(2**13)).view(torch.float32)
        return value + (cut - value.detach())

    products = {
        "tf32": lambda a, b: nn.functional.linear(truncated(a), truncated(b)),
        "bfloat16": corpus.rounded_product(torch.bfloat16),
    }
    for name, product in products.items():
        report = check(corpus.lstm(mm=product), small_case(seed=seed))
        assert (report.cause, report.details["format"]) == ("reduced-precision", name)


def test_biases_that_cancel_raise_no_false_alarm():
    sizes = {"seq_len": 20, "batch": 3, "input_size": 1, "hidden_size": 2, "num_layers": 2}
    case = small_case("rnn_relu", **sizes, lengths=(17, 14, 2), no_grad=("x", "h0"), seed=582803)
    report = check("native", case, dtype="bfloat16")
    assert report.verdict in ("ok", "inconclusive") and report.tensors, report


@pytest.mark.parametrize(
    ("impl", "cause"),
    [
        (lambda x, s, w: corpus.lstm()(x, (0 * s[0], 0 * s[1]), w), "ignored-state"),
        (lambda x, s, w: corpus.lstm()(x - x.mean(1, True), s, w), "row-leak"),
        (lambda x, s, w: corpus.lstm()(x - x.mean(0), s, w), "future-leak"),
        (
            corpus.with_result(lambda y, s: (y, (s[0], corpus.regrad(s[1], torch.zeros_like)))),
            "ignored-cotangent",
        ),
        (corpus.lstm(forget_bias=1.0), "forward-mismatch"),
    ],
)
def test_the_laws_and_experiments_of_any_recurrence_serve_a_case(impl, cause):
    report = check(impl, small_case())
    assert report.cause == cause, report


def test_a_layer_that_ignores_the_lengths_breaks_the_padding_law():
    def unpacked(x, state, w):
        padded, lengths = nn.utils.rnn.pad_packed_sequence(x)
        output, final = corpus.lstm()(padded, state, w)
        return nn.utils.rnn.pack_padded_sequence(output, lengths, enforce_sorted=False), final

    report = check(unpacked, small_case(lengths=(10, 3, 7, 1)))
    assert report.cause == "padding-leak" and "runs on through the padding" in str(report)


def test_dropout_that_is_skipped_has_a_cause_of_its_own():
    report = check(nn.GRU(8, 16, 2), small_case("gru", num_layers=2, dropout=1.0))
    assert report.cause == "skipped-dropout" and "dropout" in report.advice


@pytest.mark.parametrize(("has_bfloat16", "verdict"), [(False, "unsupported"), (True, "error")])
def test_an_lstm_that_the_cpu_cannot_run_in_bfloat16_is_no_fault(
    monkeypatch, has_bfloat16, verdict
):
    def refused(x, state, weights):
        raise RuntimeError("could not create a primitive descriptor for the LSTM forward")

    monkeypatch.setattr(versions, "cpu_lacks_bfloat16", lambda: not has_bfloat16)
    assert check(refused, small_case()).verdict == verdict
