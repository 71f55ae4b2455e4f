import pytest
import torch

from benchmarks.suites import series_ids
from rnnbench import check
from rnnbench.cases.case import CELLS
from rnnbench.cases.variant_names import COMPILING, PORTS, applies
from rnnbench.cases.workloads import WORKLOADS, workload_case
from rnnbench.variants.registry import VARIANTS
from tests.corpus import small_case

TORCH = tuple(int(part) for part in torch.__version__.split(".")[:2])
SPECIAL = (*COMPILING, *PORTS, "inplace", "tf32", "ieee", "functional")
EAGER = [name for name in VARIANTS if name not in SPECIAL and "autocast" not in name]
EVERYTHING = {"num_layers": 2, "bidirectional": True, "batch_first": True, "lengths": [4, 10, 1, 7]}
default_torch = pytest.mark.skipif(TORCH != (2, 13), reason="a fact about torch 2.13")


def workload(cell, name):
    return workload_case(cell, WORKLOADS[name])


@pytest.mark.parametrize(
    ("variant", "cell"), [(v, c) for v in EAGER for c in CELLS if applies(v, c)]
)
def test_each_variant_is_right_with_and_without_options(variant, cell):
    for case in (small_case(cell), small_case(cell, **EVERYTHING), workload(cell, "fixed-state")):
        report = check(variant, case)
        assert report.verdict == "ok", report


@pytest.mark.parametrize("variant", EAGER)
def test_no_variant_makes_a_tensor_on_the_wrong_device(variant):
    case = small_case(
        "gru" if applies(variant, "gru") else "rnn_relu", num_layers=2, bidirectional=True
    )
    report = check(variant, case, device="meta")
    assert "ran on the meta device" in report.reason, report  # and so got to the end


@default_torch
@pytest.mark.parametrize(
    "variant", ["scripted", "exported", "scan", "functional", "autocast", "autocast-cells"]
)
def test_compilers_and_autocast_are_right_on_a_plain_case(variant):
    report = check(variant, workload("gru", "tiny"))
    assert report.verdict == "ok", report


@default_torch
@pytest.mark.parametrize(
    ("series", "verdict", "cause"),
    [
        ("gru/exported/dropout-1", "wrong", "skipped-dropout"),
        pytest.param(
            "gru/autocast-cells/long", "wrong", "narrow-accumulation", marks=pytest.mark.builds
        ),
        ("rnn_relu/clamp/relu-identity", "convention", "relu-at-zero"),
        ("lstm/inplace/small", "error", None),
    ],
)
def test_the_grid_shows_torchs_own_faults(series, verdict, cause):
    cell, variant, name = series.split("/")
    report = check(variant, workload(cell, name))
    assert (report.verdict, report.cause) == (verdict, cause)
    assert f"{series}/float32/cpu" in series_ids("standard")


@default_torch
@pytest.mark.builds
def test_compiled_really_compiles():
    report = check("compiled", small_case("rnn_tanh", seq_len=2))
    assert (report.verdict, report.details["kernel"]) == ("ok", "inductor")


@default_torch
def test_compiled_is_unsupported_where_nothing_is_compiled(monkeypatch):
    with torch.compiler.set_stance("force_eager"):
        assert "compiled no graph" in check("compiled", small_case()).reason
    monkeypatch.setenv("CXX", "no-such-compiler")
    report = check("compiled", small_case())
    assert report.verdict == "unsupported" and "C++ compiler" in report.reason


def test_an_api_that_torch_lacks_is_unsupported(monkeypatch):
    monkeypatch.delattr(torch.jit, "script", raising=False)
    report = check("scripted", small_case())
    assert report.verdict == "unsupported" and "torch.jit.script" in report.reason


@pytest.mark.skipif(
    TORCH < (2, 0) or not torch.backends.mkldnn.is_available(), reason="no oneDNN LSTM"
)
def test_the_kernel_that_ran_is_recorded():
    assert [check(v, small_case()).details["kernel"] for v in ("fused", "native")] == [
        "oneDNN",
        "native",
    ]
