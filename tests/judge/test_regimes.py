from dataclasses import replace

import pytest
import torch

from rnnbench import check
from rnnbench.recurrences.built_in import FORMS, built_in
from rnnbench.recurrences.linear_scan import reference
from rnnbench.variants.forms import form

SCAN = replace(built_in("linear_scan"), seq_lens=[1, 24])


def running_sums(x, g, initial_state=None, mask_first=True):
    G = g.cumsum(1)
    gaps = (G[:, :, None] - G[:, None]).movedim(-1, 1)
    weights = gaps.tril().exp().tril() if mask_first else gaps.exp().tril()
    h = torch.einsum("bdts,bsd->btd", weights, x)
    h = h if initial_state is None else h + G.exp() * initial_state[:, None]
    return h, h[:, -1]


def masked_late(x, g, initial_state=None):
    return running_sums(x, g, initial_state, mask_first=False)


def kept_below_one(x, g, initial_state=None):
    return reference(x, g.clamp(max=-1e-5), initial_state)


def reset_below(x, g, initial_state=None):
    return reference(x, g.masked_fill(g < -2, -1e30), initial_state)


@pytest.mark.parametrize(
    ("impl", "cause", "failing"),
    [
        (kept_below_one, "clipped", ["gates near 1"]),
        (reset_below, "forward-mismatch", ["strong decay"]),
        (masked_late, "non-finite", ["strong decay", "hard reset"]),
        (running_sums, "forward-mismatch", ["hard reset"]),
    ],
)
def test_a_fault_is_caught_in_its_regime_and_the_others_are_said_to_pass(impl, cause, failing):
    report = check(impl, SCAN)
    assert (report.verdict, report.cause) == ("wrong", cause), str(report)
    assert [n for n, found in report.details["regimes"].items() if found == "wrong"] == failing
    passing = ", ".join(["ordinary inputs", *(n for n in SCAN.regimes if n not in failing)])
    assert f"Passes with: {passing}. Fails with: {', '.join(failing)}." in report.reason
    assert report.details["regime"] == failing[0] and failing[0] in report.checked
    with pytest.raises(AssertionError, match=cause):
        exec(report.details["reproduce"], {"impl": impl})
    check(impl, replace(SCAN, regimes={})).assert_ok()


def test_a_failure_in_a_regime_is_shrunk():
    def impl(x, g, initial_state=None):
        return form("linear_scan", "parallel-scan")(x + 0 * (g * g), g, initial_state)

    report = check(impl, "linear_scan")
    assert (report.details["regime"], report.where.seq_len) == ("hard reset", 1), str(report)


@pytest.mark.parametrize("cell", FORMS)
def test_each_regime_reaches_what_it_is_named_for(cell):
    def log_gates(regime):
        torch.manual_seed(0)
        given = built_in(cell).in_regime(regime).inputs(64, 2)
        if cell == "selective_scan":
            return given["delta"][..., None] * given["A"]
        return given["g"] if "g" in given else torch.nn.functional.logsigmoid(given["f"])

    assert log_gates("gates near 1").sum(1).min() > -0.1
    assert (-log_gates("strong decay")).unflatten(1, (4, 16)).sum(2).exp().isinf().any()
    assert log_gates("hard reset").min() <= -1e30


def test_an_input_gate_without_its_stabiliser_is_caught():
    def impl(q, k, v, i, f, initial_state=None):
        return built_in("mlstm").reference(q, k, v, i.exp().log(), f, initial_state)

    report = check(impl, replace(built_in("mlstm", 4), seq_lens=[3]))
    assert (report.cause, report.details["regime"]) == ("non-finite", "large input gates")


def test_a_regime_that_float16_cannot_hold_is_not_checked():
    report = check(form("linear_scan", "parallel-scan"), SCAN, dtype="float16")
    assert report and "float16" in report.unchecked["hard reset"], str(report)


def test_bad_regimes_are_named():
    with pytest.raises(TypeError, match="regimes must map names"):
        replace(SCAN, regimes=["hard reset"])
    with pytest.raises(ValueError, match="hard reset"):
        SCAN.in_regime("reset")
