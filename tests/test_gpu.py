"""`make test-gpu`. These fail, and are not skipped, where there is no GPU."""

import copy
import random
from dataclasses import replace
from functools import partial

import pytest
import torch

from rnnbench import check, check_model, compare_models, load_results
from rnnbench.cases.case import CELLS
from rnnbench.cases.workloads import WORKLOADS, workload_case
from rnnbench.checks import Scope
from rnnbench.measure.models.example import Example
from rnnbench.measure.models.variant import ModelVariant
from rnnbench.measure.plan import Plan
from rnnbench.recurrences.built_in import FORMS, built_in
from rnnbench.variants.forms import form
from tests import recurrences
from tests.corpus import CORRECT, FAULTS, Classifier, random_case, small_case
from tests.measuring import judged
from tests.shell import commit, replace_in, rnnbench

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def gpu():
    if not torch.cuda.is_available():
        pytest.fail(f"torch {torch.__version__} finds no CUDA GPU", pytrace=False)


FLAT = pytest.mark.filterwarnings("error:RNN module weights are not part of single")


@pytest.mark.parametrize(
    "dtype",
    # flatten_parameters does nothing in bfloat16, so there torch always warns.
    [*(pytest.param(name, marks=FLAT) for name in ("float64", "float32", "float16")), "bfloat16"],
)
@pytest.mark.parametrize("cell", CELLS)
def test_correct_variants_pass(cell, dtype):
    for variant in CORRECT:
        report = check(variant, small_case(cell, contiguous=False), device="cuda", dtype=dtype)
        assert report, report


def test_the_switches_choose_the_kernel_and_the_precision():
    case = small_case(batch=64, input_size=256, hidden_size=256)
    assert check("native", case, device="cuda").details["kernel"] == "native"
    exact = check("ieee", case, device="cuda")
    assert (exact.verdict, exact.details["kernel"]) == ("ok", "cuDNN")
    if torch.cuda.get_device_capability()[0] >= 8:
        report = check("tf32", case, device="cuda")
        assert (report.verdict, report.cause) == ("convention", "reduced-precision")


@pytest.mark.parametrize("cell", ["gru", "lstm"])
def test_cudnn_without_tf32_is_not_accused_on_a_small_layer(cell):
    case = small_case(cell, seq_len=24, batch=8, hidden_size=32)
    check("ieee", case, device="cuda").assert_ok()


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16"])
def test_random_correct_cases_are_not_accused(dtype):
    rng = random.Random(0)
    for _ in range(50):
        case, variant = random_case(rng, 100), rng.choice(CORRECT)
        report = check(variant, case, device="cuda", dtype=dtype)
        assert report or report.verdict == "inconclusive", report


@pytest.mark.parametrize("name", FAULTS)
def test_each_fault_in_a_cell_is_caught_and_named(name):
    cell, impl, cause = FAULTS[name]
    report = check(impl, small_case(cell), device="cuda")
    assert (report.verdict, report.cause) == ("wrong", cause), report


def test_dropout_is_judged():
    assert check("fused", small_case(num_layers=2, dropout=0.5), device="cuda")


@pytest.mark.parametrize("name", recurrences.FAULTS)
def test_each_fault_in_a_recurrence_is_caught_and_named(name):
    impl, recurrence, cause = recurrences.FAULTS[name]
    if name in recurrences.LATE:
        recurrence = replace(recurrence, seq_lens=recurrences.LATE[name])
    report = check(impl, recurrence, device="cuda")
    assert (report.verdict, report.cause) == ("wrong", cause), report


@pytest.mark.parametrize("dtype", [None, "bfloat16"])
@pytest.mark.parametrize("name", recurrences.CORRECT)
def test_correct_recurrences_pass(name, dtype):
    impl, recurrence = recurrences.CORRECT[name]
    check(impl, replace(recurrence, seq_lens=[1, 9, 33]), device="cuda", dtype=dtype).assert_ok()


@pytest.mark.parametrize(
    ("cell", "name"), [(c, n) for c in FORMS for n in FORMS[c] if n in ("parallel-scan", "chunked")]
)
def test_a_fast_form_is_right_in_every_regime(cell, name):
    report = check(form(cell, name), replace(built_in(cell), seq_lens=[1, 70]), device="cuda")
    assert report.verdict == "ok", report


def test_models():
    reference, candidate, x = (
        torch.nn.LSTM(8, 16),
        torch.nn.LSTM(8, 16).cuda(),
        torch.randn(9, 3, 8),
    )
    candidate.load_state_dict(reference.state_dict())
    assert check_model(candidate, x.cuda())
    assert compare_models(reference, candidate, x)
    assert check_model(candidate.eval(), x.cuda())
    assert compare_models(reference.eval(), candidate, x)


def test_cudnns_slope_at_zero_is_named_whatever_tf32_adds():
    case = workload_case("rnn_relu", WORKLOADS["relu-identity"])
    report = check("fused", case, device="cuda")
    assert (report.verdict, report.cause, report.details["slope"]) == (
        "convention",
        "relu-at-zero",
        1,
    )


@pytest.mark.parametrize("inside", [0.0, 0.5])
def test_a_model_with_dropout_passes(inside):
    reference = torch.nn.Sequential(torch.nn.Dropout(0.3), torch.nn.LSTM(8, 16, 2, dropout=inside))
    candidate, x = copy.deepcopy(reference).cuda(), torch.randn(9, 3, 8)
    check_model(candidate, x.cuda()).assert_ok()
    compare_models(reference, candidate, x).assert_ok()


def test_a_users_layer_takes_a_strided_case():
    case = small_case(contiguous=False)
    assert check(torch.nn.LSTM(case.input_size, case.hidden_size), case, device="cuda")


def test_lengths_stay_on_the_host_and_labels_move():
    reference, candidate = Classifier(), Classifier().cuda()
    candidate.load_state_dict(reference.state_dict())
    assert compare_models(reference, candidate, *Classifier.inputs())


def test_a_convolution_may_use_tf32():
    assert check_model(torch.nn.Conv1d(64, 64, 3).cuda(), torch.randn(8, 64, 32, device="cuda"))


def kernel_verdict(**options):
    """Triton comes with torch's CUDA builds."""
    from tests.kernels.scans import scan

    recurrence = replace(built_in("linear_scan"), seq_lens=[1, 9, 70], regimes={})
    report = check(partial(scan, **options), recurrence, device="cuda")
    return report.verdict, report.cause, report.details.get("kernel")


@pytest.mark.parametrize("form", ["steps", "chunks", "torch"])
def test_a_compiled_kernel_is_judged_in_its_own_dtype(form):
    assert kernel_verdict(form=form, fault="float64") == ("ok", None, "triton")
    assert kernel_verdict(form=form, fault="backward") == ("wrong", "backward-mismatch", "triton")


def test_a_kernels_product_may_use_tf32():
    if torch.cuda.get_device_capability()[0] >= 8:
        found = kernel_verdict(form="chunks", fault="tf32")
        assert found == ("convention", "reduced-precision", "triton")
    assert kernel_verdict(fault="epsilon")[:2] == ("wrong", "forward-mismatch")


def test_running_out_of_memory_is_a_row(tmp_path):
    (tmp_path / "big.py").write_text("def impl(x, state, weights):\n    x.new_empty(2**45)\n")
    entry = judged(Plan([], {"big": ["big.py:impl"]}), "gru/big/tiny/float32/cuda", tmp_path)
    assert entry["verdict"] == "error" and "out of memory" in entry["reason"]


def test_a_run_measures_both_devices_row_by_row(tmp_path):
    rnnbench("run", "--cell", "lstm", "--workload", "tiny", cwd=tmp_path)
    rows = load_results(tmp_path / ".asv/results")
    assert dict(rows["device"].value_counts()) == {"cpu": 24, "cuda": 24}
    assert (rows["value"][rows["unit"].isin(["seconds", "bytes"])] > 0).all()
    times = rows[rows["unit"] == "seconds"]
    assert ((times["device_time"] > 0) == (times["device"] == "cuda")).all()
    rnnbench("compare", "device=cpu", "device=cuda", cwd=tmp_path)


MODEL = """
import torch

def rnn(x, state, weights):
    torch.cuda._sleep(10_000_000)  # cycles on the GPU, for which the host doesn't wait
    return torch.func.functional_call(LAYER, weights, (x, state))

LAYER = torch.nn.GRU(8, 16, device="cuda")
"""


def test_the_gate_and_the_history_see_time_spent_on_the_gpu(tmp_path):
    (tmp_path / "model.py").write_text(MODEL)
    (tmp_path / ".gitignore").write_text(".asv\n__pycache__\n")
    first = commit(tmp_path, "Add the model")
    replace_in(tmp_path / "model.py", "10_000_000", "15_000_000")
    second = commit(tmp_path, "Keep the GPU busy for longer")
    chosen = ["--target=model.py:rnn", "--cell=gru", "--workload=tiny", "--device=cuda"]
    chosen.append("--existing")
    said = rnnbench("compare", first, second, "--measure", *chosen, cwd=tmp_path, status=1)
    assert "slower" in said.stdout
    rnnbench("run", f"{first}^!", *chosen, cwd=tmp_path)
    rnnbench("run", *chosen, cwd=tmp_path)
    rows = load_results(tmp_path / ".asv/results").set_index(["commit", "variant", "metric"])
    assert rows["relative"].to_dict()[second, "rnn", "inference_time"] == pytest.approx(
        1.5, abs=0.15
    )


class Positional(torch.nn.Module):
    """It takes no more than 12 steps."""

    def __init__(self):
        super().__init__()
        self.places, self.rnn = torch.nn.Embedding(12, 8), torch.nn.LSTM(8, 16)

    def forward(self, x):
        return self.rnn(x + self.places(torch.arange(len(x), device=x.device))[:, None])[0]


@FLAT
@pytest.mark.parametrize("name", ["eager", "native", "autocast", "float16"])
def test_a_models_variant_outlives_a_length_that_the_model_refuses(name):
    example = Example(Positional().cuda().eval(), (torch.randn(8, 3, 8, device="cuda"),))
    variant = ModelVariant(example, name, Scope())
    variant.judge().report.assert_ok()
    report = variant.check_other_sizes()
    assert report and "IndexError" in report.unchecked["length 17"], report
    with variant.steps(False) as step:
        step()
