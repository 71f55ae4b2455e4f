"""Faults that show on one path alone, and what `skip` and `also` do."""

import io
import json
import sys
import time
from dataclasses import replace

import pytest
import torch
from torch import nn

from rnnbench import Recurrence, built_in, check, check_model, compare_models
from rnnbench.checks import ON_REQUEST, SEQUENCE_LAWS
from rnnbench.judge.sweep import progress
from rnnbench.judge.sweep.sweep import Sweep
from rnnbench.judge.sweep.trials import LENGTHS
from rnnbench.variants.forms import form
from tests import corpus
from tests.corpus import regrad, small_case

WHOLE = replace(built_in("linear_scan", 4), regimes={})
SCAN = replace(WHOLE, seq_lens=[2, 9])
loop, scan = WHOLE.reference, form("linear_scan", "parallel-scan")


def scan_inputs():
    torch.manual_seed(0)
    return WHOLE.inputs(6, 3)


ENTRY_POINTS = {
    "Recurrence": lambda impl, **scope: check(impl, SCAN, **scope),
    "no reference": lambda impl, **scope: check(impl, replace(SCAN, reference=None), **scope),
    "compare_models": lambda impl, **scope: compare_models(
        loop, impl, kwargs=scan_inputs(), **scope
    ),
    "check_model": lambda impl, **scope: check_model(impl, kwargs=scan_inputs(), **scope),
}
entry_points = pytest.mark.parametrize("judge", ENTRY_POINTS.values(), ids=ENTRY_POINTS)

LAYOUTS = {
    "sliced": lambda t: t.stride(-1) == 1 and t.stride(-2) > t.shape[-1] and t.storage_offset(),
    "transposed": lambda t: t.stride(-1) > 1,
    "swapped": lambda t: t.stride(-1) == 1 and 0 < t.stride(0) < t.stride(1),
    "expanded": lambda t: 0 in t.stride(),
}


def misread(tensor, when):
    return 1.01 * tensor if when(tensor) else tensor


@entry_points
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("what", ["input", "cotangent"])
def test_a_layout_that_is_misread_is_named(judge, layout, what):
    def impl(x, g, initial_state=None):
        if what == "input":
            return loop(x, misread(g, LAYOUTS[layout]), initial_state)
        output, state = loop(x, g, initial_state)
        return Reading.apply(output, LAYOUTS[layout]), state

    report = judge(impl)
    assert (report.verdict, report.cause) == ("wrong", "ignored-strides"), str(report)
    assert ("the cotangent of" in report.reason) == (what == "cotangent")


class Reading(torch.autograd.Function):
    @staticmethod
    def forward(ctx, value, when):
        ctx.when = when
        return value.clone()

    @staticmethod
    def backward(ctx, cotangent):
        return misread(cotangent, ctx.when), None


def while_frozen(x, g, initial_state=None):
    return loop(x if g.requires_grad else regrad(x, lambda d: 1.01 * d), g, initial_state)


def while_alone(x, g, initial_state=None):
    alone = (
        g.requires_grad
        and not x.requires_grad
        and not getattr(initial_state, "requires_grad", True)
    )
    return loop(x, g.detach() if alone else g, initial_state)


def unmasked(x, g, initial_state=None):
    return loop(x + 0 * x.new_empty(3).nan_to_num(torch.nan, 0, 0).sum(), g, initial_state)


@entry_points
@pytest.mark.parametrize("impl", [while_frozen, while_alone, unmasked])
def test_a_fault_on_a_path_is_wrong(judge, impl):
    assert judge(impl).verdict == "wrong"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda x, w: (misread(x, LAYOUTS["transposed"]), w), "ignored-strides"),
        (lambda x, w: (x if w["bias_hh_l0"].requires_grad else x.detach(), w), "missing-gradient"),
        (lambda x, w: (x + 0 * x.new_empty(3).sum(), w), "non-finite"),
    ],
)
def test_a_case_takes_the_paths_too(change, cause):
    def impl(x, state, weights):
        x, weights = change(x, weights)
        return corpus.lstm()(x, state, weights)

    assert check(impl, small_case()).cause == cause


@pytest.mark.builds
@pytest.mark.parametrize(
    ("when", "place"),
    [
        (lambda x: x.shape[2] % 2, {"width": 13}),
        (lambda x: x.shape[2] > 128, {"width": 131}),
        (lambda x: x.shape[2] % 2 and x.shape[1] > 64, {"width": 13, "seq_len": 65}),
        (lambda x: x.shape[1] > 4096, {"seq_len": 4097}),
    ],
    ids=["odd", "past 128", "odd, past a chunk", "past 4,096"],
)
def test_the_sweep_picks_widths_and_one_long_sequence(when, place):
    report = check(lambda x, g, initial_state=None: scan(misread(x, when), g, initial_state), WHOLE)
    assert report.verdict == "wrong" and place.items() <= report.where.items(), str(report)


@entry_points
def test_a_loud_refusal_is_listed_and_hides_nothing(judge):
    def picky(x, g, initial_state=None, then=loop):
        assert x.is_contiguous() and x.shape[2] == 4, "x has to be contiguous"
        return then(x, g, initial_state)

    report = judge(picky)
    assert report.verdict == "ok" and "has to be contiguous" in report.unchecked["strides"]
    assert "strides" not in report.checked

    def careless(x, g, initial_state):
        return loop(x, misread(g, LAYOUTS["sliced"]), initial_state)

    assert (
        judge(lambda x, g, initial_state=None: picky(x, g, initial_state, careless)).cause
        == "ignored-strides"
    )


@entry_points
def test_each_law_is_checked_or_not_and_any_of_them_can_be_skipped(judge):
    report = judge(scan)
    for name in (*SEQUENCE_LAWS, "nondeterministic", "mode-mismatch", "strides", *ON_REQUEST):
        assert (name in report.checked) != (name in report.unchecked), name
    assert (
        sum("vmap" in line and "second derivatives" in line for line in str(report).splitlines())
        == 1
    )
    skipped = [name for name in report.checked if name not in ("values", "gradients")]
    report = judge(scan, skip=skipped)
    assert (
        report and not set(skipped) & set(report.checked) and set(skipped) <= set(report.unchecked)
    )


def test_what_is_skipped_is_no_fault():
    assert check(while_frozen, SCAN, skip="frozen inputs").verdict == "ok"
    short = replace(built_in("linear_scan"), seq_lens=[1, 40])
    report = check(form("linear_scan", "log-space"), short, skip=["hard reset"])
    assert report and "hard reset" in report.unchecked
    layer = nn.LSTM(4, 4)
    exported = torch.no_grad()(lambda x: layer(x))
    assert not compare_models(layer, exported, torch.randn(5, 2, 4))
    assert compare_models(layer, exported, torch.randn(5, 2, 4), skip=["gradients"]).verdict == "ok"
    assert check_model(layer, torch.randn(5, 2, 4), skip=["gradients"]).verdict == "inconclusive"


@pytest.mark.parametrize("scope", [{"skip": ["stride"]}, {"also": ["strides"]}])
@entry_points
def test_an_unknown_name_is_refused_with_the_list(judge, scope):
    with pytest.raises(ValueError, match=r"choose from .*forward mode"):
        judge(scan, **scope)


class Squared(torch.autograd.Function):
    """`fault` is the one of its rules that is silently wrong."""

    @staticmethod
    def forward(value, fault):
        return value * value

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(inputs[0])
        ctx.save_for_forward(inputs[0])
        ctx.fault = inputs[1]

    @staticmethod
    def backward(ctx, cotangent):
        (value,) = ctx.saved_tensors
        return 2 * (
            value.detach() if ctx.fault == "second derivatives" else value
        ) * cotangent, None

    @staticmethod
    def jvp(ctx, tangent, _):
        return (2.02 if ctx.fault == "forward mode" else 2) * ctx.saved_tensors[0] * tangent

    @staticmethod
    def vmap(info, axes, value, fault):
        return value * (value.flip(axes[0]).roll(1, axes[0]) if fault == "vmap" else value), axes[0]


@pytest.mark.skipif(not hasattr(torch, "func"), reason="an old torch")
@entry_points
@pytest.mark.parametrize("name", ON_REQUEST)
def test_other_derivatives_are_judged_on_request(judge, name):
    def with_fault(fault):
        return lambda x, g, initial_state=None: loop(
            x + Squared.apply(x, fault) - x * x, g, initial_state
        )

    assert judge(with_fault(name)).verdict == "ok"
    assert judge(with_fault(name), also=[name]).verdict == "wrong"
    right = judge(with_fault(""), also=[name])
    assert right.verdict == "ok" and name in right.checked, str(right)
    assert judge(scan, also=[name]).verdict == "error"  # whose backward pass has none of the three


@pytest.mark.skipif(not hasattr(torch, "func"), reason="an old torch")
def test_other_derivatives_of_a_cell_and_of_a_models_weights():
    check("loop", small_case(), also=ON_REQUEST).assert_ok()
    model = corpus.LanguageModel(5, 4).double()
    check_model(model, torch.randint(5, (4, 2)), also=ON_REQUEST[:2]).assert_ok()


def test_slow_code_is_spared_repeats_and_told_which(monkeypatch):
    monkeypatch.setattr(Sweep, "budget", 0.0)
    seen = set()

    def impl(x, g, initial_state=None):
        seen.add(x.shape[1])
        return scan(x, g, initial_state)

    report = check(impl, WHOLE)
    assert report.verdict == "ok" and 513 not in seen
    assert all(n in seen or f"length {n}" in report.unchecked for n in LENGTHS)
    kinds = {
        "strides",
        "frozen inputs",
        "fresh memory",
        "widths",
        "long sequences",
        "state-handoff",
    }
    assert kinds <= set(report.checked)
    assert json.loads(json.dumps(report.to_dict()))["relative_error"] == report.relative_error


@pytest.mark.parametrize("terminal", [True, False])
def test_a_long_check_shows_progress_on_a_terminal_alone(monkeypatch, terminal):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    check_model(torch.sin, torch.randn(3))
    assert not stream.getvalue()
    monkeypatch.setattr(progress, "PATIENCE", 0.0)
    check_model(lambda x: time.sleep(0.01) or x.sin(), torch.randn(3))
    assert ("checking" in stream.getvalue()) == terminal


def test_a_parallel_form_gets_the_long_sequence_only_if_it_fits():
    def quadratic(x):
        return (x[:, None] * x.new_ones(x.shape[1], x.shape[1]).tril()[..., None]).sum(2)

    sums = Recurrence(lambda n, b: torch.randn(b, n, 8), reference=lambda x: x.cumsum(1))
    assert "memory" in check(quadratic, sums).unchecked["long sequences"]


def test_a_slow_model_whose_inputs_need_no_gradient_still_gets_a_weight_frozen(monkeypatch):
    monkeypatch.setattr("rnnbench.judge.sweep.sweep.Sweep.budget", 0.0)
    assert "frozen inputs" in check_model(torch.nn.Linear(4, 4), torch.randn(3, 4)).checked


def test_slow_code_is_still_served_a_prompt_of_several_chunks(monkeypatch):
    monkeypatch.setattr(Sweep, "budget", 0.0)

    def impl(x, g, initial_state=None):
        serving = not torch.is_grad_enabled() and x.shape[1] > 64
        return scan(x, 1.1 * g if serving else g, initial_state)

    report = check(impl, replace(WHOLE, reference=None), skip=["long sequences"])
    assert (report.verdict, report.cause, report.where.seq_len) == ("wrong", "mode-mismatch", 65)


def test_skipped_widths_are_not_tried_under_no_grad_either():
    short = replace(built_in("linear_scan"), seq_lens=[1, 2], regimes={})

    def of_one_width(x, g, initial_state=None):
        return short.reference(x if x.shape[2] == 16 else 2 * x, g, initial_state)

    assert check(of_one_width, short).verdict == "wrong"
    report = check(of_one_width, short, skip=["widths"])
    assert report.verdict == "ok" and report.unchecked["widths"] == "skipped", report
