"""What a GPU does, imitated on the CPU. tests/test_gpu.py has the real thing."""

import copy
import itertools
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_sequence
from torch.utils._python_dispatch import TorchDispatchMode

from rnnbench import Recurrence, built_in, check, check_model, compare_models, versions
from rnnbench.cases.case import CELLS
from rnnbench.cases.workloads import WORKLOADS, workload_case
from rnnbench.checks import PATHS
from rnnbench.judge.subjects.protocol import Seen
from rnnbench.judge.subjects.torch import devices, isolation, placing, subject
from rnnbench.judge.subjects.torch.code import FunctionCode
from rnnbench.judge.subjects.torch.nests import arguments_for, map_named
from rnnbench.judge.subjects.torch.operators import IndexesOnHost
from rnnbench.measure.plan import Plan
from tests import shell
from tests.corpus import FAULTS, Classifier, regrad, small_case
from tests.measuring import judged, measured

aten = torch.ops.aten
SCAN = replace(built_in("linear_scan", 4), seq_lens=[1, 5], regimes={})
FUNCTIONAL = pytest.mark.skipif(
    not hasattr(torch, "func"), reason="before torch 2, functional_call leaves an RNN its weights"
)


def narrowed(value, bits, truncating):
    if value.dtype != torch.float32:
        return value
    step = 2 ** (24 - bits)
    pattern = value.contiguous().view(torch.int32) + (0 if truncating else step // 2)
    return (pattern & -step).view(torch.float32)


class NarrowProducts(TorchDispatchMode):
    """`rows` confines it to products with that inner size: those that sum over a batch."""

    def __init__(self, truncating, rows=None, bits=11):
        super().__init__()
        self.options, self.rows = (bits, truncating), rows

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func in (aten.mm.default, aten.addmm.default) and self.rows in (None, len(args[-1])):
            args = (*args[:-2], *(narrowed(factor, *self.options) for factor in args[-2:]))
        return func(*args, **kwargs or {})


class SwitchedProducts(NarrowProducts):
    """As on a GPU, it is off where torch's flag is."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if versions.tf32_flags()["matmul_tf32"]:
            return super().__torch_dispatch__(func, types, args, kwargs)
        return func(*args, **kwargs or {})


@pytest.fixture
def ampere(monkeypatch):
    monkeypatch.setattr(devices, "has_tf32", lambda device: True)


@pytest.mark.parametrize(
    ("cell", "weights_only", "truncating"),
    [(c, only, only == bool(n % 2)) for n, c in enumerate(CELLS) for only in (True, False)],
)
def test_tf32_is_a_convention_where_the_flag_allows_it(ampere, cell, weights_only, truncating):
    for steps, size in ((1, 16), (10, 16), *[(60, 64)] * (cell == "rnn_relu" and truncating)):
        case = small_case(cell, seq_len=steps, batch=5, hidden_size=size, seed=steps)
        rows = case.batch if weights_only else None
        with SwitchedProducts(truncating, rows), versions.tf32_forced(True):
            allowed = check("loop", case, skip=() if steps == 1 and truncating else PATHS)
        with NarrowProducts(truncating, rows):
            forbidden = check("loop", case)
        assert (allowed.verdict, allowed.cause) == ("convention", "reduced-precision"), allowed
        assert (forbidden.verdict, forbidden.cause) == ("wrong", "reduced-precision"), forbidden


def test_tf32_in_only_some_products_is_told_by_its_switch(ampere):
    case = small_case("gru", seq_len=7, batch=8, input_size=33, hidden_size=1, num_layers=3)
    case = replace(case, lengths=(2, 3, 1, 3, 6, 1, 2, 1), no_grad=("x", "h0"), seed=415775)
    case = replace(case, batch_first=True)
    with versions.tf32_forced(True):
        with SwitchedProducts(truncating=False, rows=8):
            report = check("loop", case)
        assert (report.verdict, report.cause) == ("convention", "reduced-precision"), report
        assert "switched off" in report.reason
        with SwitchedProducts(truncating=False, bits=8):
            assert check("loop", small_case()).verdict == "wrong"


@pytest.mark.parametrize("rows", [None, 4])
@pytest.mark.parametrize("truncating", [True, False])
def test_the_flag_does_not_excuse_bfloat16(ampere, rows, truncating):
    with versions.tf32_forced(True), NarrowProducts(truncating, rows, bits=8):
        assert check("loop", small_case()).verdict == "wrong"


def test_the_flag_excuses_no_fault(ampere):
    with versions.tf32_forced(True), SwitchedProducts(truncating=True):
        for name in ("detach h", "NaN gradient"):
            assert check(FAULTS[name][1], small_case()).verdict == "wrong"


@pytest.mark.parametrize("cell", CELLS)
def test_tf32_is_not_taken_for_dropout_in_the_first_layer(ampere, cell):
    with versions.tf32_forced(True), SwitchedProducts(truncating=False):
        report = check("loop", small_case(cell, num_layers=2, dropout=0.5))
    assert (report.verdict, report.cause) == ("convention", "reduced-precision"), report


def test_convolutions_may_use_tf32_by_default(ampere):
    class NarrowConvolutions(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if func is aten.convolution.default and versions.tf32_flags()["cudnn_conv_tf32"]:
                args = (*(narrowed(factor, 11, True) for factor in args[:2]), *args[2:])
            return func(*args, **kwargs or {})

    torch.manual_seed(0)
    model, x = nn.Conv1d(16, 16, 3), torch.randn(2, 16, 12)
    with NarrowConvolutions():
        assert check_model(model, x).verdict == "convention"
        with versions.tf32_forced(False):
            assert check_model(model, x).verdict == "ok"


def test_the_flag_excuses_no_error_that_stays_once_it_is_off(ampere):
    with versions.tf32_forced(True), NarrowProducts(truncating=False):
        assert check("loop", small_case()).verdict == "wrong"


FLAGS = """
import sys, torch, rnnbench
from rnnbench import versions
from rnnbench.judge.subjects.torch import devices
from tests.corpus import FAULTS, small_case

backends = torch.backends
def flags():
    found = []
    for top in (backends.fp32_precision, "ieee", "tf32"):
        before, backends.fp32_precision = backends.fp32_precision, top
        owners = backends.cudnn.rnn, backends.cudnn.conv, backends.cuda.matmul, backends.mkldnn.rnn
        found.append([owner.fp32_precision for owner in owners])
        backends.fp32_precision = before
    return found

devices.has_tf32 = lambda device: True
for setting in sys.argv[1:]:
    exec(setting)
    before = flags()
    assert not rnnbench.check(FAULTS["float16 products"][1], small_case())
    for on in (True, False):
        with versions.tf32_forced(on):
            assert list(versions.tf32_flags().values()) == [on] * 3, setting
    assert flags() == before, (setting, before, flags())
"""


@pytest.mark.skipif(not hasattr(torch.backends, "fp32_precision"), reason="an old torch")
def test_the_flags_are_as_they_were_and_still_inherit():
    """In a process of its own: cuDNN's default can't be set again once a test has replaced it."""
    settings = (
        "pass",
        "backends.fp32_precision = 'ieee'",
        "backends.fp32_precision = 'tf32'",
        "backends.cudnn.rnn.fp32_precision = 'ieee'",
        "backends.fp32_precision = 'none'; torch.set_float32_matmul_precision('high')",
        "backends.cudnn.allow_tf32 = False",
    )
    shell.run(sys.executable, "-c", FLAGS, *settings, cwd=shell.ROOT)


@pytest.fixture
def cudnn(monkeypatch):
    """The LSTM kernel, with cuDNN's two refusals."""

    def refuse(grad):
        raise RuntimeError("cudnn RNN backward can only be called in training mode")

    def lstm(x, state, weights, bias, layers, dropout, training, *rest):
        in_use = torch.backends.cudnn.enabled
        if in_use and not state[0].is_contiguous():
            raise RuntimeError("rnn: hx is not contiguous")
        output, *final = torch.lstm(x, state, weights, bias, layers, dropout, training, *rest)
        return regrad(output, refuse) if in_use and not training else output, *final

    monkeypatch.setattr(torch._VF, "lstm", lstm, raising=False)


@pytest.mark.parametrize(
    "impl", [nn.LSTM(8, 16), "fused", pytest.param("functional", marks=FUNCTIONAL), "stepwise"]
)
def test_a_strided_state_that_cudnn_refuses_is_no_fault(cudnn, impl):
    assert check(impl, small_case(contiguous=False)).verdict == "ok"


def inexact_cudnn(monkeypatch, error):
    """The LSTM kernel, with outputs that are off by this share while cuDNN is on."""

    class CudnnRnn(torch.autograd.Function):
        forward = staticmethod(lambda _, output: output * (1 + error * (1e3 * output).sin()))
        backward = staticmethod(lambda _, grad: grad)

    def lstm(*arguments):
        output, *final = torch.lstm(*arguments)
        in_use = torch.backends.cudnn.enabled and output.dtype == torch.float32
        return CudnnRnn.apply(output) if in_use else output, *final

    monkeypatch.setattr(torch._VF, "lstm", lstm, raising=False)


@pytest.mark.parametrize("tf32", [True, False])
def test_a_few_bits_that_cudnn_loses_are_a_convention(ampere, monkeypatch, tf32):
    inexact_cudnn(monkeypatch, 1e-5)
    with versions.tf32_forced(tf32):
        report = check("fused", small_case())
    assert (report.verdict, report.cause) == ("convention", "reduced-precision"), report
    assert report.drift > 16 and torch.backends.cudnn.enabled


def test_cudnns_bits_are_allowed_through_every_entry_point(monkeypatch):
    inexact_cudnn(monkeypatch, 3e-5)
    torch.manual_seed(0)
    layer, x = nn.LSTM(8, 16), torch.randn(10, 4, 8)
    recurrence = Recurrence(
        lambda n, b: torch.randn(n, b, 8), reference=copy.deepcopy(layer), seq_lens=[9]
    )
    for report in (
        check(layer, small_case()),
        check(layer, recurrence),
        check_model(layer, x),
        compare_models(copy.deepcopy(layer), layer, x),
    ):
        assert (report.verdict, report.cause) == ("convention", "reduced-precision"), str(report)
        assert "cuDNN" in report.reason


class CudnnRelu(nn.RNN):
    """cuDNN gives ReLU the slope 1 at exactly 0."""

    def forward(self, x, h):
        h, outputs = h[0], []
        for x_t in x:
            z = x_t @ self.weight_ih_l0.T + h @ self.weight_hh_l0.T
            outputs.append(h := z * (z >= 0))
        return torch.stack(outputs), h[None]


@pytest.mark.parametrize("entry", ["check", "compare_models", "the other way round"])
def test_a_slope_at_zero_is_named_before_tf32(ampere, entry):
    case = replace(workload_case("rnn_relu", WORKLOADS["relu-identity"]), seq_len=30)
    plain, layer = (kind(1, 20, nonlinearity="relu", bias=False) for kind in (nn.RNN, CudnnRelu))
    for weight in [*plain.parameters(), *layer.parameters()]:
        nn.init.eye_(weight)
    torch.manual_seed(0)
    x, h = torch.randn(30, 64, 1), torch.randn(1, 64, 20)
    with versions.tf32_forced(True), SwitchedProducts(truncating=False, rows=64):
        if entry == "check":
            report = check(layer, case)
        else:
            report = compare_models(
                *[plain, layer][:: 1 if entry == "compare_models" else -1], x, h
            )
    assert (report.verdict, report.cause) == ("convention", "relu-at-zero"), str(report)
    assert report.details["slope"] == 1 and "TF32" in report.reason


class MasksByDtype(TorchDispatchMode):
    """On CUDA, one seed gives float32 and float64 other masks."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func is aten.bernoulli_.float and args[0].dtype == torch.float64:
            torch.rand(1)
        return func(*args, **kwargs or {})


class Dropping(nn.Module):
    def __init__(self, inside, rate=0.3, change=lambda y: y):
        super().__init__()
        torch.manual_seed(0)
        self.rnn, self.drop = nn.GRU(4, 6, 2, dropout=rate * inside), nn.Dropout(rate)
        self.change = change

    def forward(self, x):
        return self.change(self.drop(self.rnn(x)[0]))


@pytest.mark.parametrize("inside", [False, True], ids=["nn.Dropout", "inside the layer"])
def test_dropout_whose_masks_depend_on_the_dtype_is_ok_and_hides_no_fault(inside):
    x, doubled = torch.randn(5, 3, 4), lambda y: regrad(y, lambda g: 2 * g)
    recurrence = Recurrence(lambda n, b: torch.randn(n, b, 4), seq_lens=[3, 4])
    with MasksByDtype():
        for report in (
            check_model(Dropping(inside), x),
            compare_models(Dropping(inside), Dropping(inside), x),
            check(Dropping(inside), recurrence),
        ):
            assert report.verdict == "ok", str(report)
        assert check_model(Dropping(inside, change=doubled), x).verdict == "wrong"
        assert compare_models(Dropping(inside), Dropping(inside, 0.5), x).verdict == "wrong"


@pytest.mark.parametrize("kind", ["mps", "xpu"])
def test_the_generators_of_other_devices_are_read(monkeypatch, kind):
    own = torch.Generator()
    backend = SimpleNamespace(manual_seed=own.manual_seed, get_rng_state=own.get_state)
    monkeypatch.setattr(torch, kind, backend, raising=False)
    marks = []
    for draws in (0, 0, 1):
        isolation.replay(device := SimpleNamespace(type=kind))
        torch.rand(draws, generator=own)
        marks.append(isolation.random_mark(device))
    assert marks[0] == marks[1] != marks[2]


@FUNCTIONAL
def test_cudnn_excuses_no_larger_error_and_no_fault_around_it(monkeypatch):
    layer = nn.LSTM(8, 16)

    def scaled(x, state, weights):
        output, final = torch.func.functional_call(layer, weights, (x, state))
        return output * (1 + 1e-5), final

    with versions.tf32_forced(False):
        inexact_cudnn(monkeypatch, 1e-5)
        assert check(scaled, small_case()).verdict == "wrong"
        inexact_cudnn(monkeypatch, 1e-3)
        assert check("fused", small_case()).verdict == "wrong"


@FUNCTIONAL
def test_cudnn_does_not_excuse_an_error_in_only_some_calls(monkeypatch):
    layer, calls = nn.LSTM(8, 16), itertools.count(1)

    def unsteady(x, state, weights):
        output, final = torch.func.functional_call(layer, weights, (x, state))
        return output * (1 + 1e-5 * (next(calls) % 3 == 0)), final

    inexact_cudnn(monkeypatch, 0)
    with versions.tf32_forced(False):
        assert check(unsteady, small_case()).verdict == "wrong"


def test_a_strided_workload_is_timed_on_cudnn(cudnn):
    for metric in ("train_time", "inference_time"):
        assert measured(Plan([]), metric, "lstm/fused/strided/float32/cpu")["value"] > 0


def test_a_model_in_evaluation_mode_is_checked_without_cudnn(cudnn):
    reference, candidate = (nn.LSTM(4, 6, 2, dropout=0.5).eval() for _ in range(2))
    candidate.load_state_dict(reference.state_dict())
    x = torch.randn(5, 3, 4)
    for report in (check_model(candidate, x), compare_models(reference, candidate, x)):
        assert report.verdict == "ok" and "without cuDNN" in report.reason
    assert torch.backends.cudnn.enabled and not candidate.training


def test_labels_move_and_lengths_stay(monkeypatch):
    def devices_of(inputs):
        return [tensor.device.type for tensor in inputs.values.values()]

    def run(subject, inputs):  # the meta device holds no values, so only devices count
        if devices_of(inputs) != ["meta", "meta", "cpu"]:
            raise RuntimeError("on the wrong device")

    monkeypatch.setattr(placing, "try_call", run)
    inputs = arguments_for(model := Classifier(), Classifier.inputs(), {})
    found = placing.moved(FunctionCode(model), inputs, torch.device("meta"), None)
    assert devices_of(found) == ["meta", "meta", "cpu"]


def test_batch_sizes_stay_on_the_host():
    packed = pack_sequence([torch.ones(1, 2), torch.ones(3, 2)], enforce_sorted=False)
    placed = map_named(lambda _, tensor: tensor.to("meta"), packed)
    assert [part.device.type for part in placed] == ["meta", "cpu", "meta", "meta"]


@pytest.mark.skipif(torch.cuda.is_available(), reason="here the GPU works")
@pytest.mark.parametrize(("available", "count"), [(True, 1), (False, 1)])
def test_a_gpu_that_is_here_and_fails_is_an_error(monkeypatch, available, count):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: available)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
    with pytest.raises(Exception, match=r"CUDA|NVIDIA") as caught:
        torch.empty(1, device="cuda")
    report = check("fused", small_case(), device="cuda")
    assert report.verdict == "error" and str(caught.value)[:30] in report.reason
    assert judged(Plan([]), "gru/fused/tiny/float32/cuda")["fatal"]


def test_a_crash_of_the_gpu_on_an_optional_path_is_no_refusal():
    def failing(message):
        def scan(x, g, initial_state=None):
            if not x.is_contiguous():
                raise RuntimeError(message)
            return SCAN.reference(x, g, initial_state)

        return check(scan, SCAN)

    assert failing("x must be contiguous").verdict == "ok"
    assert failing("CUDA error: an illegal memory access was encountered").verdict == "error"


def test_tf32s_flag_leaves_sums_in_any_order_their_room(ampere):
    calls = itertools.count()

    def scan(x, g, initial_state=None):
        y, h = SCAN.reference(x, g, initial_state)
        jitter = 50 * torch.finfo(x.dtype).eps * (next(calls) % 2)
        return y * (1 + jitter), h

    with versions.tf32_forced(True):
        assert check(scan, SCAN).cause != "nondeterministic"


@FUNCTIONAL
@pytest.mark.parametrize("seed", range(6))
def test_tf32s_flag_hides_no_wrong_tangent(ampere, seed):
    class Doubled(torch.autograd.Function):
        forward = staticmethod(lambda x: 2 * x)
        setup_context = staticmethod(lambda *_: None)
        backward = staticmethod(lambda _, cotangent: 2 * cotangent)
        jvp = staticmethod(lambda _, tangent: (2.06 if tangent.dtype == x.dtype else 2) * tangent)

    x = torch.randn(5 + seed, 3, 4, generator=torch.Generator().manual_seed(seed))
    with versions.tf32_forced(True):
        report = compare_models(lambda x: 2 * x, Doubled.apply, x, also=["forward mode"])
    assert (report.verdict, report.cause) == ("wrong", "backward-mismatch"), report


@pytest.mark.parametrize("detaches", [False, True])
def test_gradients_in_evaluation_mode_are_judged_beside_cudnn(cudnn, monkeypatch, detaches):
    class Tagger(nn.Module):
        def __init__(self, detaches):
            super().__init__()
            torch.manual_seed(0)
            self.rnn, self.out, self.detaches = nn.LSTM(4, 6), nn.Linear(6, 3), detaches

        def forward(self, x):
            y = self.rnn(x)[0]
            return self.out(y.detach() if self.detaches and not self.training else y)

    monkeypatch.setattr(subject, "cudnn_allowed", lambda device: torch.backends.cudnn.enabled)
    report = compare_models(Tagger(False), Tagger(detaches), torch.randn(5, 3, 4))
    assert report.cause == ("mode-mismatch" if detaches else None), report
    assert "without cuDNN" not in report.reason


def test_an_index_is_tried_on_the_host_before_a_device_gets_it():
    table, reached = nn.Embedding(4, 3), []

    class Device(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            reached.extend([func] if args and args[0] is table.weight else [])
            return func(*args, **kwargs or {})

    with torch.no_grad(), Device(), IndexesOnHost(Seen()):
        with pytest.raises(IndexError):
            table(torch.tensor([4]))
        assert not reached
        rows = table(torch.tensor([3, 0]))[torch.tensor([1]), :]
    assert reached and rows.equal(table.weight[:1])
