from dataclasses import replace

import pytest
import torch
from torch import nn

from rnnbench import Recurrence
from rnnbench.checks import Scope
from rnnbench.judge.series import check_at
from rnnbench.judge.subjects.draws import Size
from rnnbench.measure.subjects import timed_call
from rnnbench.recurrences.built_in import built_in
from rnnbench.variants.forms import form

CPU, SCAN = torch.device("cpu"), built_in("linear_scan", 4)
scan = form("linear_scan", "parallel-scan")


def stateless(x, g, initial_state=None):
    return scan(x, g, None if initial_state is None else 0 * initial_state)


def late(x, g, initial_state=None):
    return scan(x + (torch.arange(x.shape[1]) > 500)[:, None], g, initial_state)


def overflowing(x, g, initial_state=None):
    return scan(x + 0 * (-5 * g.cumsum(1)).exp(), g, initial_state)


def other_without_a_graph(x, g, initial_state=None):
    return scan(x + (not torch.is_grad_enabled()), g, initial_state)


def whole_chunks(x, g, initial_state=None):
    assert x.shape[1] % 16 == 0
    return scan(x, g, initial_state)


@pytest.mark.parametrize(
    ("impl", "seq_len", "verdict", "cause"),
    [
        (scan, 1, "ok", None),
        (scan, 520, "ok", None),
        (stateless, 16, "wrong", "ignored-state"),
        (stateless, 520, "wrong", "ignored-state"),
        (late, 16, "ok", None),
        (late, 520, "wrong", "forward-mismatch"),
        (overflowing, 520, "wrong", "non-finite"),
        (other_without_a_graph, 16, "wrong", "mode-mismatch"),
        (other_without_a_graph, 520, "wrong", "mode-mismatch"),
        (whole_chunks, 32, "ok", None),
        (whole_chunks, 33, "error", None),
    ],
)
def test_the_verdict_is_that_of_the_size(impl, seq_len, verdict, cause):
    report = check_at(impl, SCAN, Size(seq_len, 2), CPU, torch.float32, Scope()).report
    assert (report.verdict, report.cause) == (verdict, cause), str(report)


@pytest.mark.parametrize("recurrence", [SCAN, replace(SCAN, reference=None)])
def test_the_errors_are_those_of_the_timed_run(recurrence):
    report = check_at(scan, recurrence, Size(16, 2), CPU, torch.bfloat16, Scope()).report
    code, inputs = timed_call(scan, recurrence, Size(16, 2), CPU, torch.bfloat16)
    exact = SCAN.reference(**{name: t.double() for name, t in inputs.values.items()})[0]
    error = (code.call(inputs).tensors["output"] - exact).norm() / exact.norm()
    assert report.tensors["output"].relative_error == pytest.approx(error.item())
    assert all(tensor.requires_grad for tensor in inputs.values.values())


def test_a_timed_module_is_cast():
    layer = Recurrence(lambda seq_len, batch: torch.randn(batch, seq_len, 3))
    code, inputs = timed_call(nn.Linear(3, 3), layer, Size(4, 2), CPU, torch.bfloat16)
    assert code.call(inputs).tensors["output"].dtype == torch.bfloat16
