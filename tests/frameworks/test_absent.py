"""A framework that isn't installed."""

import sys

import pytest

import rnnbench
from tests.shell import run

CASE = rnnbench.Case("gru", seq_len=2, batch=2, input_size=2, hidden_size=2)


@pytest.fixture
def absent(monkeypatch):
    for name in ("jax", "flax", "flax.linen", "onnx", "onnxruntime"):
        monkeypatch.setitem(sys.modules, name, None)


def test_the_message_says_what_to_install(absent):
    with pytest.raises(ImportError, match="pip install jax"):
        rnnbench.from_jax(print)
    with pytest.raises(ImportError, match="pip install onnx onnxruntime"):
        rnnbench.from_onnx(b"")
    for variant in ("flax", "onnxruntime"):
        report = rnnbench.check(variant, CASE)
        assert report.verdict == "unsupported" and f"--with {variant}==" in report.reason


def test_none_is_imported_until_it_is_used():
    code = "import sys, rnnbench; rnnbench.check, rnnbench.from_jax, rnnbench.from_onnx"
    loaded = run(sys.executable, "-c", f"{code}; print(*sys.modules)").stdout.split()
    assert not {"jax", "flax", "keras", "onnx", "onnxruntime"} & {*loaded}
