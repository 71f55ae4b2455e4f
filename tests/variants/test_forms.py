import inspect
from dataclasses import replace

import pytest
import torch

from rnnbench import check
from rnnbench.checks import Scope
from rnnbench.judge.series import check_at
from rnnbench.judge.subjects.draws import Size
from rnnbench.recurrences import selective_scan
from rnnbench.recurrences.built_in import FORMS, built_in
from rnnbench.recurrences.parts import compiling
from rnnbench.variants.forms import form

EVERY = [(cell, name) for cell in FORMS for name in FORMS[cell]]
FAST = [pair for pair in EVERY if pair[1] in ("parallel-scan", "chunked")]
needs_compiler = pytest.mark.skipif(not hasattr(torch, "compile"), reason="an old torch")


@pytest.fixture
def uncompiled(monkeypatch):
    """The blocks of the compiled forms, without the minutes that compiling all of them takes."""
    monkeypatch.setattr(compiling, "_compiled", lambda reference, *_: reference)
    monkeypatch.setattr(compiling, "require_compiler", lambda device: None)


@pytest.mark.parametrize(("cell", "name"), [pair for pair in EVERY if pair[1] != "log-space"])
def test_each_form_is_right_in_every_regime(cell, name, uncompiled, monkeypatch):
    monkeypatch.setattr(selective_scan, "CHUNK", 16)
    recurrence = replace(built_in(cell, 4), seq_lens=[1, 37 if (cell, name) in FAST else 6])
    report = check(form(cell, name), recurrence)
    assert report.verdict == "ok", str(report)
    assert report.details["regimes"] == dict.fromkeys(recurrence.regimes, "ok")


@pytest.mark.parametrize(("cell", "name"), FAST)
def test_a_fast_form_equals_the_reference_at_any_length(cell, name):
    torch.manual_seed(0)
    recurrence = built_in(cell, 2)
    for seq_len in (*range(1, 10), 31, 32, 33, 64, 100, 128, 129):
        inputs = recurrence.inputs(seq_len, 1)
        ours, exact = form(cell, name)(**inputs), recurrence.reference(**inputs)
        torch.testing.assert_close(ours, exact, rtol=1e-4, atol=1e-4)


def test_log_space_is_wrong_after_a_hard_reset_alone():
    report = check(
        form("linear_scan", "log-space"), replace(built_in("linear_scan"), seq_lens=[1, 40])
    )
    failing = [name for name, verdict in report.details["regimes"].items() if verdict == "wrong"]
    assert (report.verdict, failing) == ("wrong", ["hard reset"])


@pytest.mark.parametrize(("cell", "name"), EVERY)
def test_a_form_has_the_references_signature_and_a_wide_state(cell, name, uncompiled):
    torch.manual_seed(0)
    recurrence, impl = built_in(cell, 4), form(cell, name)
    assert inspect.signature(impl) == inspect.signature(recurrence.reference)
    given = [t.bfloat16() for n, t in recurrence.inputs(5, 2).items() if n != "initial_state"]
    (output, state), exact = impl(*given), recurrence.reference(*(t.float() for t in given))
    assert output.dtype == torch.bfloat16
    torch.testing.assert_close(state, exact[1], rtol=1e-4, atol=1e-4)


@needs_compiler
@pytest.mark.builds
def test_a_compiled_form_takes_one_graph_for_any_number_of_blocks():
    torch.manual_seed(0)
    recurrence, impl = built_in("linear_scan"), form("linear_scan", "compiled")
    for blocks in (1, 50):
        inputs = recurrence.inputs(blocks * compiling.BLOCK, 2)
        with torch._dynamo.config.patch(error_on_recompile=True):
            torch.testing.assert_close(impl(**inputs), recurrence.reference(**inputs))


@needs_compiler
def test_a_missing_compiler_is_unsupported(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    impl, cpu = form("gla", "compiled"), torch.device("cpu")
    report = check_at(impl, built_in("gla"), Size(4, 2), cpu, None, Scope()).report
    assert report.verdict == "unsupported" and "no-such-compiler" in report.reason


def test_a_form_that_does_not_exist_is_named():
    with pytest.raises(NotImplementedError, match="it has stepwise, chunked"):
        form("gla", "log-space")


@pytest.mark.builds
@needs_compiler
def test_one_compiled_step_gives_the_state_its_own_gradient():
    def gradients(function):
        torch.manual_seed(0)
        given = [t.requires_grad_() for t in built_in("linear_scan").inputs(1, 3).values()]
        outputs = function(*given)
        return torch.autograd.grad(outputs, given, [torch.randn_like(t) for t in outputs])

    ours, exact = (gradients(form("linear_scan", name)) for name in ("compiled", "stepwise"))
    torch.testing.assert_close(ours, exact)
