import sys
from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace

import pytest
import torch

from rnnbench import track
from rnnbench.measure import probes, subjects, timing
from rnnbench.measure.passes import layer_step
from rnnbench.measure.plan import Plan
from rnnbench.measure.tracked import project_plan
from rnnbench.recurrences.built_in import FORMS
from tests.corpus import small_case
from tests.measuring import judged, measured
from tests.shell import ROOT, run


def value(metric, series, plan=None, root="."):
    return measured(plan or Plan([]), metric, series, root)


def test_a_round_leaves_out_the_warm_up_and_waits_for_the_device():
    now, queued, costs = [0.0], [], iter([5.0, 1.0, 1.0])

    def wait():
        now[0] += sum(queued)
        queued.clear()

    timed = timing.time_round(lambda: queued.append(next(costs, 0.25)), wait, lambda: now[0])
    assert timed.samples == [0.25, 0.25] and timed.number == 1


@pytest.mark.builds
def test_only_recomputing_saves_memory():
    plan = Plan(
        [], workloads={"own": {"seq_len": 400, "batch": 4, "input_size": 8, "hidden_size": 16}}
    )
    loop, manual, checkpointed = (
        value("memory", f"lstm/{variant}/own/float32/cpu", plan)["value"]
        for variant in ("loop", "manual-bptt", "checkpointed")
    )
    assert loop > 400 * 4 * 16 * 4 * 4  # at least the gates of every step
    assert manual > 0.9 * loop and checkpointed < 0.5 * loop


@pytest.mark.parametrize("metric", ["train_time", "inference_time"])
@pytest.mark.parametrize("workload", ["tiny", "ragged"])
def test_a_time_comes_with_its_samples(metric, workload):
    found = value(metric, f"gru/fused/{workload}/float32/cpu")
    assert found["value"] == min(found["rounds"][0]) > 0


@pytest.mark.parametrize(
    ("series", "words"),
    [
        ("gru/fused/tiny/float32/cuda:63", "CUDA|present"),
        ("gru/future/tiny/float32/cpu", "does not know"),
    ],
)
def test_what_is_not_here_is_a_skip_with_a_reason(series, words):
    found = value("train_time", series)
    assert found["verdict"] == "unsupported"
    assert any(word in found["reason"] for word in words.split("|"))


def test_a_nan_gradient_is_wrong_and_stored_as_a_huge_number(tmp_path):
    (tmp_path / "nan.py").write_text(
        "from tests.corpus import FAULTS\nimpl = FAULTS['NaN gradient'][1]\n"
    )
    entry = judged(Plan([], {"mine": ["nan.py:impl"]}), "lstm/mine/tiny/float32/cpu", tmp_path)
    assert entry["verdict"] == "wrong" and entry["metrics"]["grad_error"]["value"] == 1e30


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (({"a/b": ("lstm", "m.py:M")},), "letters"),
        (({"mine": "m.py:M"},), r"\(cell, target\)"),
        (({"mine": ("lstm", "m.py:M")}, {"big": {"seq_len": 3}}), "workload big"),
        (({"fused": ("lstm", "m.py:M")},), "another name"),
    ],
)
def test_a_bad_benchmark_file_names_the_cause(arguments, words):
    with pytest.raises(ValueError, match=words):
        project_plan(*arguments)


RECORDER = """
import torch
class Layer(torch.nn.GRU):
    def forward(self, *inputs):
        print("mode", self.training, torch.is_grad_enabled())
        return super().forward(*inputs)
def model():
    return Layer(3, 4), torch.ones(2, 1, 3)
"""


@pytest.mark.parametrize("series", ["gru/layer/tiny/float32/cpu", "model/whole/own/float32/cpu"])
def test_inference_is_timed_in_evaluation_mode(tmp_path, capsys, series):
    (tmp_path / "mine.py").write_text(RECORDER)
    plan = Plan([], {"layer": ["mine.py:Layer"], "whole": ["mine.py:model"]})
    for metric, mode in (("train_time", "mode True True"), ("inference_time", "mode False False")):
        value(metric, series, plan, tmp_path)
        assert set(capsys.readouterr().out.splitlines()) == {mode}


@pytest.mark.parametrize("variant", ["fused", "loop"])
def test_inference_has_no_dropout(variant):
    case = small_case("gru", num_layers=2, dropout=0.5)
    with layer_step(variant, case, torch.device("cpu"), torch.float32, False) as step:
        assert torch.equal(step()[0], step()[0])


def test_nothing_touches_cuda_before_a_fork():
    script = """
import sys, torch
touched = []
def watch(frame, event, function):
    name = function.__name__ if event == "c_call" else frame.f_code.co_name
    in_cuda = frame.f_code.co_filename.endswith(("cuda/__init__.py", "cudnn/__init__.py"))
    if name == "_show_config" or in_cuda and name in ("_lazy_init", "is_available", "version"):
        touched.append(name)
sys.setprofile(watch)
from rnnbench.measure import worker
worker.preload(with_dynamo=True)
sys.setprofile(None)
print(touched, "torch._dynamo" in sys.modules)
"""
    assert run(sys.executable, "-c", script, cwd=ROOT).stdout == f"[] {hasattr(torch, 'compile')}\n"


def test_compile_time_counts_the_first_steps_and_not_the_warm_ones(monkeypatch, tmp_path):
    now, costs = [0.0], iter([7.0])

    def step():
        now[0] += next(costs, 1.0)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", "")  # so that it is put back
    monkeypatch.setattr(probes, "time", SimpleNamespace(perf_counter=lambda: now[0]))
    monkeypatch.setattr(timing, "sample", partial(timing.sample, clock=lambda: now[0]))
    ready = SimpleNamespace(steps=lambda training: nullcontext(step), trains=True)
    assert probes.compile_time(ready, torch.device("cpu")) == {"value": 6.0}


def test_track_leaves_out_and_adds_by_a_pattern_of_series(tmp_path):
    (tmp_path / "mine.py").write_text("from tests.judge.test_paths import while_frozen\n")
    variants = dict.fromkeys(["one", "two"], ("linear_scan", "mine.py:while_frozen"))
    tracked = partial(track, variants, workloads=["length-16"])
    plan = tracked(skip={"*/one/*": ["frozen inputs", "hard reset"]}).plan
    verdicts = [
        judged(plan, f"linear_scan/{n}/length-16/float32/cpu", tmp_path)["verdict"]
        for n in variants
    ]
    assert verdicts == ["ok", "wrong"]
    with pytest.raises(ValueError, match="no series matches"):
        tracked(skip={"one": ["strides"]})
    with pytest.raises(ValueError, match="choose from second derivatives"):
        tracked(also=["strides"])


def test_a_gpus_own_time_is_between_its_events_and_leaves_out_clearing_its_cache(monkeypatch):
    now, done = [0.0], []

    def spend(what, milliseconds):
        done.append(what)
        now[0] += milliseconds

    class Event(SimpleNamespace):
        def record(self):
            self.at = now[0]

        def elapsed_time(self, end):
            assert done[-1] == "wait"
            return end.at - self.at

    monkeypatch.setattr(torch.cuda, "Event", Event)
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda _: spend("wait", 7))
    filler = SimpleNamespace(zero_=partial(spend, "clear", 5))
    monkeypatch.setattr(torch, "empty", lambda *_, **__: filler)
    assert timing.device_time(partial(spend, "call", 2), torch.device("cuda"), 3) == 0.002
    assert done == ["clear", "call", "wait"] * 3


@pytest.mark.parametrize("cell", FORMS)
def test_a_workload_gives_a_built_in_recurrence_its_width_and_heads(cell):
    def memory(**sizes):
        plan = Plan([], workloads={"own": {"seq_len": 16, "batch": 2, **sizes}})
        return value("memory", f"{cell}/stepwise/own/float32/cpu", plan)["value"]

    assert 1.5 * memory(width=8, heads=3) < min(memory(width=8, heads=9), memory(width=24, heads=3))


def test_a_size_that_fills_a_gpu_is_judged_shorter_and_says_so(monkeypatch):
    monkeypatch.setattr(subjects, "_MOST_JUDGED", 2**15)
    plan = Plan([], workloads={"own": {"seq_len": 512, "batch": 4, "width": 4, "heads": 4}})
    found = judged(plan, "gla/chunked/own/float32/cpu")
    assert found["verdict"] == "ok" and "Judged at 128 steps and 2 rows" in found["reason"]


@pytest.mark.parametrize("threshold", [0.2, "20", {"gru/*": 20}, {"*": float("nan")}])
def test_a_threshold_that_is_no_percentage_or_has_no_series_is_refused(threshold):
    with pytest.raises(ValueError, match=r"percentage from 1|no series matches"):
        track({"mine": ("lstm", "model.py:Mine")}, threshold=threshold)
