"""An ONNX model on either side of a check."""

import copy
from collections import OrderedDict
from dataclasses import replace

import pytest
import torch
from torch import nn

from rnnbench import Case, Recurrence, check, check_model, compare_models, from_onnx, versions
from rnnbench.measure.native import native_step

runtime = pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.filterwarnings("ignore")

OPEN = {"x": {0: "time", 1: "batch"}, "h": {1: "batch"}, "c": {1: "batch"}}


def inputs(seq_len, batch):
    return {"x": torch.randn(seq_len, batch, 3), "state": tuple(torch.randn(2, 1, batch, 4))}


class Lstm(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.rnn = nn.LSTM(3, 4)

    def forward(self, x, state):
        return self.rnn(x, state)


torch.manual_seed(0)
GIVEN = tuple(inputs(6, 2).values())
STREAM = Recurrence(inputs, reference=Lstm(), state="state", seq_lens=[1, 2, 9])


@pytest.fixture
def export(tmp_path):
    def exported(model=None, axes=OPEN, names=("x", "h", "c"), given=GIVEN):
        file = tmp_path / "my mödel.onnx"
        versions.export_onnx(model or Lstm(), given, str(file), list(names), axes)
        return file

    return exported


@pytest.mark.parametrize("read", [str, lambda own: own.read_bytes(), runtime.InferenceSession])
def test_it_needs_no_skip_in_any_form(export, read):
    report = compare_models(Lstm(), from_onnx(read(export())), *GIVEN)
    assert report.verdict == "ok" and report.unchecked["gradients"] == "ONNX Runtime has none"


def test_it_gets_the_sweep_the_laws_and_the_causes(export):
    report = check(from_onnx(export()), replace(STREAM, seq_lens=None, state_may_be_none=True))
    assert report.verdict == "ok" and report.details.get("kernel") == "ONNX Runtime"
    assert {"state-handoff", "row-leak", "no initial state", "long sequences"} <= {*report.checked}
    lost = Lstm()
    lost.rnn.bias_hh_l0.data.zero_()
    report = check(from_onnx(export(lost)), STREAM)
    assert report.cause == "missing-bias" and "bias_hh_l0" in report.reason


def test_as_a_reference_it_is_not_exact_and_leaves_gradients_to_finite_differences(export):
    exported, port = from_onnx(export()), Lstm()
    for own in (port, copy.deepcopy(port).double()):
        report = compare_models(exported, own, *GIVEN)
        assert report.verdict == "ok" and "stays in float32" in report.unchecked["rounding"]
    assert check(port, replace(STREAM, reference=exported)).verdict == "ok"
    port.rnn.weight_hh_l0.register_hook(lambda gradient: gradient / 2)
    assert compare_models(exported, port, *GIVEN).cause == "scaled-gradient"
    port.rnn.weight_hh_l0.data *= 1.01
    assert compare_models(exported, port, *GIVEN).cause == "forward-mismatch"


def test_a_quantised_one_has_reduced_precision_and_is_no_reference(export, tmp_path):
    from onnxruntime.quantization import quantize_dynamic

    # Over the full range, its products saturate on a CPU without VNNI, and it really is wrong.
    quantize_dynamic(export(), coarse := tmp_path / "int8.onnx", reduce_range=True)
    report = compare_models(Lstm(), from_onnx(coarse), *GIVEN)
    assert (report.verdict, report.details["format"]) == ("convention", "int8")
    assert compare_models(from_onnx(coarse), Lstm(), *GIVEN).verdict == "inconclusive"


def test_a_model_of_tokens_alone_is_compared(export):
    torch.manual_seed(0)
    model, tokens = nn.Sequential(nn.Embedding(9, 3), nn.GRU(3, 4)), torch.randint(9, (5, 2))
    exported = from_onnx(export(model, {}, ["tokens"], (tokens,)))
    assert compare_models(model, exported, tokens).verdict == "ok"
    assert compare_models(exported, model, tokens).verdict == "ok"


def test_fixed_sizes_and_other_names_are_told_with_the_fix(export):
    report = check(from_onnx(export(axes={})), STREAM)
    assert report.verdict == "error" and "[6, 2, 3] for x" in report.reason
    assert "dynamic_axes" in report.reason
    report = check(from_onnx(export(axes={}, names=("audio", "h", "c"))), STREAM)
    assert report.verdict == "error" and "takes audio, h, c" in report.reason
    assert "input_names" in report.reason


def test_what_is_no_model_is_refused(export, tmp_path):
    for given in (tmp_path / "absent.onnx", b"text"):
        with pytest.raises(ValueError, match="can't load"):
            from_onnx(given)
    with pytest.raises(TypeError, match="a path, bytes"):
        from_onnx(Lstm())
    with pytest.raises(ValueError, match="no gradients"):
        check_model(from_onnx(export()), *GIVEN)
    case = Case("lstm", seq_len=6, batch=2, input_size=3, hidden_size=4)
    assert "holds its own weights" in check(from_onnx(export()), case).reason


@pytest.mark.parametrize("cell", ["rnn_tanh", "rnn_relu", "gru", "lstm"])
def test_its_own_operators_compute_each_cell(cell):
    options = {"bidirectional": True, "num_layers": 2, "lengths": [3, 5, 1], "batch_first": True}
    case = Case(cell, seq_len=5, batch=3, input_size=4, hidden_size=6, **options)
    assert check("onnxruntime", case).verdict == "ok"


def test_a_layers_name_makes_no_model_coarse(export):
    named = nn.Sequential(OrderedDict(QLinear=nn.Linear(3, 3), DynamicQuantizeLinear=nn.Tanh()))
    assert not from_onnx(export(named, {}, ["x"], GIVEN[:1])).coarse


def test_only_the_sessions_own_call_is_timed_and_never_a_part_of_the_work(export):
    exported = from_onnx(export())
    step = native_step(lambda: exported(GIVEN[0].contiguous(), GIVEN[1]), training=False)
    assert step()[0].shape == (6, 2, 4) and step.operators()["onnx::LSTM"] == 1
    for around in (torch.tanh, lambda x: x.numpy() * 2):
        with pytest.raises(NotImplementedError, match="computes outside"):
            native_step(lambda around=around: exported(around(GIVEN[0]), GIVEN[1]), training=False)
