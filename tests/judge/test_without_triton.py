import sys
from dataclasses import replace

import pytest
import torch

import rnnbench
from rnnbench.errors import UsageError
from rnnbench.recurrences.built_in import built_in

SCAN = replace(built_in("linear_scan", 3), seq_lens=[2, 5], regimes={})


def test_a_missing_triton_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    with pytest.raises(UsageError, match="pip install triton"):
        rnnbench.interpret_triton()

    def scan(x, g, initial_state=None):
        import triton  # noqa: F401

    report = rnnbench.check(scan, SCAN)
    assert report.verdict == "unsupported" and "pip install triton" in report.reason


def test_code_without_a_backward_pass_is_not_ok():
    class Forward(torch.autograd.Function):
        @staticmethod
        def forward(ctx, *inputs):
            return SCAN.reference(*inputs)

        @staticmethod
        def backward(ctx, *cotangents):
            raise NotImplementedError("for inference only")

    def scan(x, g, initial_state=None):
        return Forward.apply(x, g, initial_state)

    report = rnnbench.check(scan, SCAN)
    assert (report.verdict, report.reason) == ("unsupported", "for inference only")
    assert rnnbench.check(scan, replace(SCAN, gradients=False))
