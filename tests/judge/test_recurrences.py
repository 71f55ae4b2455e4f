from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

import rnnbench
from rnnbench import Recurrence, built_in, check
from rnnbench.checks import ON_REQUEST
from tests import recurrences as r
from tests.recurrences import CORRECT, FAULTS, SCAN

SHORT = replace(SCAN, seq_lens=[1, 2, 3, 9, 10, 27])


@pytest.mark.parametrize("dtype", [None, "bfloat16"])
@pytest.mark.parametrize("name", CORRECT)
def test_correct_forms_pass(name, dtype):
    impl, recurrence = CORRECT[name]
    check(impl, replace(recurrence, seq_lens=[1, 8, 9, 33]), dtype=dtype).assert_ok()


def test_a_log_space_scan_is_a_lossy_form():
    report = check(r.min_gru_log, r.MIN_GRU)
    assert (report.verdict, report.cause) == ("convention", "lossy-form")
    assert 1e-6 < report.details["relative_error"] < 1e-2
    assert {"values", "gradients", "state-handoff", "row-leak", "future-leak"} <= set(
        report.checked
    )
    assert set(report.unchecked) == {"padding-leak", "widths", *ON_REQUEST}


def test_a_failure_is_shrunk_placed_and_can_be_run_again():
    def impl(x, g, state=None):
        bump = torch.zeros_like(x)
        bump[1:2, 20:] = 0.01
        return r.scan_parallel(x + bump, g, state)

    report = check(impl, SCAN)
    assert dict(report.where) == {
        "seq_len": 21,
        "tensor": "output",
        "step": 20,
        "row": 1,
        "width": None,
    }
    with pytest.raises(AssertionError, match="time step 20"):
        exec(report.details["reproduce"], {"impl": impl, "recurrence": SCAN})


@pytest.mark.parametrize(
    "name",
    [
        "initial state dropped",
        "state detached",
        "cut every 8",
        "final cotangent dropped",
        "gradient clipped",
        "gradient doubled",
        "mask one too wide",
        "state without its logarithm",
    ],
)
def test_the_cause_needs_no_reference(name):
    impl, recurrence, cause = FAULTS[name]
    report = check(impl, replace(recurrence, reference=None))
    assert report.cause == cause, str(report)
    assert report.details.get("every", 8) == 8


class InNumpy(torch.autograd.Function):
    """A compiled kernel, to torch: it computes in float32 whatever it is given."""

    @staticmethod
    def forward(ctx, x, factor):
        ctx.factor = factor
        return torch.from_numpy(np.cumsum(x.detach().numpy().astype("float32"), 1)).to(x.dtype)

    @staticmethod
    def backward(ctx, grad):
        return ctx.factor * grad.flip(1).cumsum(1).flip(1), None


def only_float32(x, factor):
    assert x.dtype == torch.float32
    return InNumpy.apply(x, factor)


def garbage_in_float64(x, factor):
    return InNumpy.apply(x, factor) + 1e3 * (x.dtype == torch.float64)


@pytest.mark.parametrize("reference", [None, lambda x: x.cumsum(1)])
@pytest.mark.parametrize("kernel", [InNumpy.apply, only_float32, garbage_in_float64])
def test_a_kernel_that_torch_cannot_see_is_judged_in_its_own_dtype(kernel, reference):
    sums = Recurrence(lambda n, b: torch.randn(b, n, 4), reference=reference, seq_lens=[1, 9, 70])
    report = check(lambda x: kernel(x, 1.0), sums)
    assert report.verdict == "ok" and "float64" in report.unchecked, str(report)
    assert check(lambda x: kernel(x, 1.2), sums).cause == "scaled-gradient"


def test_autocast_is_a_convention():
    short = replace(r.ATTENTION, seq_lens=[3, 20])
    report = check(torch.autocast("cpu", torch.bfloat16)(r.attention_chunked), short)
    assert (report.verdict, report.cause) == ("convention", "reduced-precision"), str(report)


@pytest.mark.skipif(not hasattr(torch, "compile"), reason="this torch has no compiler")
@pytest.mark.builds
def test_compiled_code_is_judged():
    compiled = torch.compile(r.scan_parallel, backend="aot_eager")
    assert check(compiled, replace(SCAN, seq_lens=[3])).verdict == "ok"


def test_dropout_and_batch_statistics_break_no_law_and_nothing_is_changed():
    model = nn.Sequential(
        nn.ConstantPad1d((1, 0), 0), nn.Conv1d(3, 3, 2), nn.BatchNorm1d(3), nn.Dropout()
    )
    before, state = {k: v.clone() for k, v in model.state_dict().items()}, torch.get_rng_state()
    report = check(model, Recurrence(lambda n, b: torch.randn(b, 3, n), seq_lens=[4, 9]))
    assert report.verdict == "ok" and "row-leak" in report.checked, str(report)
    assert all(torch.equal(value, before[name]) for name, value in model.state_dict().items())
    assert model.training and torch.equal(state, torch.get_rng_state())
    assert all(parameter.grad is None for parameter in model.parameters())


def test_torchs_own_layer_keeps_the_laws():
    def inputs(seq_len, batch):
        return {"input": torch.randn(seq_len, batch, 3), "hx": tuple(torch.randn(2, 2, batch, 4))}

    report = check(nn.LSTM(3, 4, 2), Recurrence(inputs, state="hx", seq_lens=[1, 2, 3, 9]))
    assert report.verdict == "ok" and "state-handoff" in report.checked, str(report)


def test_inference_code_is_checked_for_values_alone():
    impl = torch.no_grad()(r.scan_parallel)
    assert check(impl, SHORT).verdict == "wrong"
    report = check(impl, replace(SHORT, gradients=False))
    assert report.verdict == "ok" and "gradients" in report.unchecked


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"inputs": lambda n, b: 1 / 0}, r"inputs\(5, 2\) raised ZeroDivisionError"),
        ({"inputs": lambda n, b: r.scan_inputs(4, b)}, "same shapes for seq_len"),
        ({"inputs": lambda n, b: "x"}, "inputs returned str"),
        ({"state": "h0"}, "takes only x, g, state"),
        ({"padding": "right"}, "lengths"),
        ({"padding": "middle"}, "choose from right"),
        ({"seq_lens": [0]}, "whole numbers from 1"),
    ],
)
def test_a_bad_recurrence_names_the_cause(changes, words):
    with pytest.raises(ValueError, match=words):
        check(r.scan_parallel, replace(SCAN, **changes))


@pytest.mark.parametrize(
    ("reference", "words"),
    [
        (FAULTS["initial state dropped"][0], "reference itself is wrong"),
        (FAULTS["state detached"][0], "reference itself is wrong"),
        (FAULTS["first row's state for all"][0], "row-leak"),
        (lambda x, g, state=None: 1 / 0, "ZeroDivisionError"),
        (lambda x, g, state=None: r.scan_loop(x * torch.nan, g, state), "NaN"),
        (lambda x, g, state=None: r.scan_loop(x, g, state)[0], "other shapes"),
    ],
)
def test_a_broken_reference_never_makes_the_implementation_wrong(reference, words):
    report = check(r.scan_parallel, replace(SCAN, reference=reference))
    assert report.verdict in ("inconclusive", "error") and words in report.reason, str(report)


def test_a_length_that_raises_is_an_error_with_that_length():
    def impl(x, g, state=None):
        assert x.shape[1] < 40
        return r.scan_parallel(x, g, state)

    report = rnnbench.check(impl, SCAN)
    assert (report.verdict, report.where.seq_len) == ("error", 40)


def test_a_method_is_checked_with_its_modules_parameters():
    block = r.Block("rate")
    report = check(partial(block.forward), replace(r.BLOCK, seq_lens=[3, 4]))
    assert report.cause == "missing-gradient" and "rate" in report.reason


def test_the_period_of_a_cut_is_right_where_a_gradient_reaches_into_the_chunk_before():
    def chunked(x, g, initial_state=None):
        state, outputs = torch.zeros_like(x[:, 0]) if initial_state is None else initial_state, []
        for x_c, g_c in zip(x.split(4, 1), g.split(4, 1)):
            own, decay = built_in("linear_scan").reference(x_c, g_c)[0], g_c.cumsum(1).exp()
            outputs.append(own + decay * state[:, None])
            state = own[:, -1] + decay[:, -1] * state.detach()
        return torch.cat(outputs, 1), state

    report = check(chunked, replace(built_in("linear_scan"), seq_lens=[16]))
    assert (report.cause, report.details["every"]) == ("truncated-bptt", 4)
