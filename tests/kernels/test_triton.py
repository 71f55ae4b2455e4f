"""`make test-kernels`: real Triton, and no GPU."""

import importlib
import json
import sys
from dataclasses import replace
from functools import partial

import pytest
import torch

import rnnbench
from rnnbench.recurrences.built_in import built_in
from tests import shell

pytestmark = pytest.mark.kernels

SCAN = replace(built_in("linear_scan", 3), seq_lens=[1, 2, 9, 18], regimes={})


@pytest.fixture
def scans():
    rnnbench.interpret_triton()
    return importlib.import_module("tests.kernels.scans")


@pytest.fixture
def judged(scans):
    def judged(recurrence=SCAN, dtype=None, **options):
        return rnnbench.check(partial(scans.scan, **options), recurrence, dtype=dtype)

    return judged


@pytest.mark.parametrize(
    ("form", "dtype"),
    [
        *(("steps", dtype) for dtype in ("float32", "float16", "bfloat16")),
        *(("chunks", dtype) for dtype in ("float32", "float16")),
        ("torch", "float32"),
    ],
)
def test_right_kernels_pass(judged, form, dtype):
    report = judged(form=form, dtype=dtype)
    assert report.verdict == "ok", report
    assert report.details["kernel"] == "triton-interpreter"
    assert {"values", "gradients", "state-handoff"} <= set(report.checked)
    assert ("autotuning" in report.unchecked) == (form == "chunks")


@pytest.mark.parametrize(
    ("form", "fault", "verdict", "cause", "said"),
    [
        ("steps", "epsilon", "wrong", "forward-mismatch", "output"),
        ("steps", "backward", "wrong", "backward-mismatch", "gradients of g"),
        ("torch", "backward", "wrong", "backward-mismatch", "gradients of g"),
        ("steps", "half", "wrong", "reduced-precision", "float16"),
        ("chunks", "tail load", "wrong", "non-finite", "in_chunks goes outside"),
        ("chunks", "tail store", "error", None, "in_chunks writes outside"),
        ("steps", "shapes", "error", None, "scans.py"),
        ("steps", "libdevice", "unsupported", None, "libdevice.exp"),
        ("steps", "backward libdevice", "unsupported", None, "libdevice.fast_dividef"),
        ("torch", "backward libdevice", "unsupported", None, "libdevice.fast_dividef"),
        ("steps", "assembly", "unsupported", None, "inline_asm"),
    ],
)
def test_a_kernels_fault_is_told_from_the_interpreters(judged, form, fault, verdict, cause, said):
    report = judged(form=form, fault=fault)
    assert (report.verdict, report.cause) == (verdict, cause), report
    assert said in report.reason


def test_a_bfloat16_product_is_unsupported(judged):
    report = judged(form="chunks", dtype="bfloat16")
    assert report.verdict == "unsupported" and "bfloat16 products" in report.reason


@pytest.mark.parametrize("fault", ["", "backward"])
def test_without_a_reference(judged, fault):
    """Finite differences in float32 show a fault, and are often too coarse to rule one out."""
    report = judged(replace(SCAN, reference=None, seq_lens=[2]), fault=fault)
    assert report.verdict in (["wrong"] if fault else ["ok", "inconclusive"]), report


@pytest.mark.parametrize(("form", "shortest"), [("steps", 1), ("torch", 1), ("steps", 18)])
def test_float64_accuses_no_kernel(scans, form, shortest):
    """Nor one that only the backward pass, or only a long sequence, launches."""

    def scan(x, g, initial_state=None):
        if x.shape[1] < shortest:
            return SCAN.reference(x, g, initial_state)
        return scans.scan(x, g, initial_state, form, "float64")

    report = rnnbench.check(scan, SCAN)
    assert report.verdict == "ok" and "Triton" in report.unchecked["float64"], report
    assert report.details["kernel"] == "triton-interpreter"


def test_a_kernel_is_no_reference(scans):
    report = rnnbench.check(SCAN.reference, replace(SCAN, reference=scans.scan))
    assert report.verdict == "inconclusive" and "plain torch" in report.reason


def test_a_lossy_kernel_is_told_from_a_faulty_one(judged):
    def steep(inputs):
        return inputs | {"g": inputs["g"] - 300 * torch.rand_like(inputs["g"]) ** 8}

    recurrence = replace(SCAN, seq_lens=[32], regimes={"steep": steep}).in_regime("steep")
    report = judged(recurrence, form="chunks")
    assert (report.verdict, report.cause) == ("convention", "lossy-form"), report
    assert judged(recurrence, fault="epsilon").verdict == "wrong"


def test_plain_torch_is_judged_as_before(judged):
    assert judged()
    report = rnnbench.check(partial(SCAN.reference), SCAN)
    assert report.details["kernel"] == "native" and "float64" not in report.unchecked


def test_bfloat16_is_rounded_as_torch_rounds(scans):
    x, g, h0 = (t.bfloat16() for t in SCAN.inputs(9, 5).values())
    wide = scans.scan(x.float(), g.float(), h0.float())[0]
    assert torch.equal(scans.scan(x, g, h0)[0], wide.bfloat16())


def python(code, **variables):
    code = f"import rnnbench\nfrom tests.kernels.test_triton import SCAN\n{code}"
    variables = {"TRITON_INTERPRET": "0", "CUDA_VISIBLE_DEVICES": ""} | variables
    return shell.run(sys.executable, "-c", code, cwd=shell.ROOT, **variables).stdout


def test_it_says_what_to_do_and_may_be_called_late_and_twice():
    before, after = python(
        "from functools import partial\nfrom tests.kernels.scans import scan\n"
        "chunks = partial(scan, form='chunks')\n"
        "print(repr(rnnbench.check(chunks, SCAN)))\n"
        "rnnbench.interpret_triton(); rnnbench.interpret_triton()\n"
        "print(rnnbench.check(chunks, SCAN).verdict)"
    ).splitlines()
    assert before.startswith("unsupported") and "--interpret-triton" in before
    assert after == "ok"


def test_tritons_own_switch_gets_the_same_care():
    code = "from tests.kernels.scans import scan\nprint(rnnbench.check(scan, SCAN).verdict)"
    assert python(code, TRITON_INTERPRET="1") == "ok\n"


def test_the_formats_of_a_compiled_kernel_are_read():
    """Triton compiles for a GPU that isn't there. Only the launch is stood in for."""
    assert python(
        "import triton\nfrom triton.backends.compiler import GPUTarget\n"
        "from rnnbench.judge.subjects.triton.launches import Launches\n"
        "from rnnbench.judge.subjects.triton.switch import watching\n"
        "from tests.kernels.scans import in_chunks\n"
        "def compiled(kernel, fault, **_):\n"
        "    kinds = ['*fp32'] * 4 + ['i32'] * 2 + ['constexpr'] * 2\n"
        "    signature, fixed = dict(zip(kernel.arg_names, kinds)), dict(BLOCK=16, FAULT=fault)\n"
        "    source = triton.compiler.ASTSource(kernel, signature, fixed)\n"
        "    return triton.compile(source, GPUTarget('cuda', 80, 32))\n"
        "triton.JITFunction.run = compiled\n"
        "for fault in ('', 'tf32'):\n"
        "    with watching(Launches()) as seen:\n"
        "        in_chunks[1,](fault)\n"
        "    print(seen.kernel, *sorted(seen.formats))"
    ).splitlines() == ["triton float32", "triton float32 tf32"]


def test_a_public_kernel_from_the_command_line():
    target = "examples/kernels/flash_linear_attention.py:recurrent_hgrn"
    options = "--cell", "linear_scan", "--seq-len", 9, "--interpret-triton", "--json"
    done = shell.rnnbench("check", target, *options, cwd=shell.ROOT, TRITON_INTERPRET="0")
    report = json.loads(done.stdout)
    assert (report["verdict"], report["details"]["kernel"]) == ("ok", "triton-interpreter")


def test_a_store_outside_at_other_widths_alone_is_no_refusal(scans):
    one_block = replace(rnnbench.built_in("linear_scan", 32), seq_lens=[1, 2], regimes={})
    kernel = partial(scans.scan, fault="width store")
    rnnbench.check(kernel, one_block, skip=["widths"]).assert_ok()
    report = rnnbench.check(kernel, one_block)
    assert report.verdict == "error" and "writes outside" in report.reason, report
