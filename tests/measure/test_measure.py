import pytest

from rnnbench.measure import timing
from rnnbench.measure.plan import Plan, project_plan
from rnnbench.measure.probes import measure


def value(metric, series, plan=None):
    return measure(plan or Plan([]), metric, series)["metrics"][metric]


def test_a_round_leaves_out_the_warm_up_and_waits_for_the_device():
    now, queued, costs = [0.0], [], iter([5.0, 1.0, 1.0])

    def wait():
        now[0] += sum(queued)
        queued.clear()

    timed = timing.time_round(lambda: queued.append(next(costs, 0.25)), wait, lambda: now[0])
    assert timed.samples == [0.25, 0.25] and timed.number == 1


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
    measured = value(metric, f"gru/fused/{workload}/float32/cpu")
    assert measured["value"] == min(measured["rounds"][0]) > 0


@pytest.mark.parametrize(
    ("series", "words"),
    [
        ("gru/fused/tiny/float32/cuda:63", "CUDA|present"),
        ("gru/future/tiny/float32/cpu", "does not know"),
    ],
)
def test_what_is_not_here_is_a_skip_with_a_reason(series, words):
    measured = value("train_time", series)
    assert measured["verdict"] == "unsupported"
    assert any(word in measured["reason"] for word in words.split("|"))


def test_a_nan_gradient_is_wrong_and_stored_as_a_huge_number(tmp_path, monkeypatch):
    (tmp_path / "nan.py").write_text(
        "from tests.corpus import FAULTS\nimpl = FAULTS['NaN gradient'][1]\n"
    )
    monkeypatch.setenv("RNNBENCH_ROOT", str(tmp_path))
    entry = measure(Plan([], {"mine": "nan.py:impl"}), "drift", "lstm/mine/tiny/float32/cpu")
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
