"""`rnnbench variants`, and the same variants tracked over commits."""

import json
import shlex
import shutil

import pytest

from rnnbench import load_results, track
from rnnbench.cli import main
from rnnbench.errors import UsageError
from tests.runner.sleeper import findings
from tests.shell import ROOT, asv, commit, replace_in, rnnbench

MODEL = """
import os, time, torch
SEEN = set()
class Tagger(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = torch.nn.GRU(16, 32)
    def forward(self, x):
        time.sleep(0.004)
        return self.rnn(x)[0]
def example():
    return Tagger(), torch.randn(5, 2, 16)
def hasty(model, x):
    return lambda x: model.rnn(x)[0]
def raising(model, x):
    raise KeyError("<b>|no way")
def crashing(model, x):
    return lambda x: os._exit(9)
def unprofiled(model, x):
    return lambda x: os._exit(9) if torch.autograd._profiler_enabled() else model(x)
def hanging(model, x):
    return lambda x: time.sleep(999)
"""
VARIANTS = ("variants", "model.py:example", "--device", "cpu")


def named(*variants):
    return [word for own in variants for word in ("--variant", own)]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "my modèle").mkdir()
    (tmp_path / "my modèle/model.py").write_text(MODEL)
    return tmp_path / "my modèle"


def test_each_variant_is_a_row_that_is_stored_and_one_that_fails_stops_no_other(folder, capsys):
    chosen = named("model.py:raising", "model.py:crashing", "model.py:hasty", "int8")
    done = rnnbench(*VARIANTS, *chosen, "--inference", "--json", cwd=folder, status=1)
    rows = {row["variant"]: row for row in json.loads(done.stdout)}
    assert next(iter(rows)) == "hasty" and rows["hasty"]["speedup"] > 3
    assert rows["eager"]["speedup"] == 1 and rows["eager"]["train_time"] is None
    assert rows["int8"]["memory"] < rows["eager"]["memory"]
    assert "no way" in rows["raising"]["reason"] and rows["crashing"]["verdict"] == "error"
    stored = load_results(results := folder / ".asv/results")
    errors = stored[stored["metric"] == "output_error"].set_index("variant")
    assert errors.loc["int8", "value"] == rows["int8"]["output_error"] > 1e-3
    assert set(stored["threads"]) == {1}
    for head, status in (("int8", 0), ("raising", 1)):
        sides = "variant=eager", f"variant={head}"
        assert main(["compare", *sides, "--results", str(results)]) == status
    assert "differ by no more than rounding" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["model.py:example", "--variant", "int4"], "int8"),
        (["model.py:example", "--variant", "other.py:mine"], "no file other.py"),
        (["model.py"], "file.py:name"),
        (["model.py:example", "--device", "tpu"], "unknown device"),
    ],
)
def test_a_slip_is_named_before_anything_runs(folder, monkeypatch, capsys, words, said):
    monkeypatch.chdir(folder)
    assert main(["variants", *words]) == 2 and said in capsys.readouterr().err


def test_a_dtype_and_a_device_apply_only_to_the_variants_that_they_suit():
    models = {"tagger": "model.py:example"}
    plan = track(models=models, model_variants=["int8"], dtypes=["bfloat16"]).plan
    assert sorted(one for one in plan.series if "/tagger/own/" not in one) == [
        "model/eager/tagger/bfloat16/cpu",
        "model/eager/tagger/bfloat16/cuda",
        "model/int8/tagger/float32/cpu",
    ]
    with pytest.raises(UsageError, match="needs a name"):
        track(models=models, budget=lambda expected, got: True)


@pytest.mark.builds
def test_the_example_projects_commands_run_as_written(tmp_path):
    shutil.copytree(ROOT / "examples/speller", project := tmp_path / "speller")
    lines = (project / "README.md").read_text().splitlines()
    said = [
        rnnbench(*shlex.split(line, comments=True)[1:], cwd=project).stdout
        for line in lines
        if line.startswith("rnnbench variants")
    ]
    assert len(said) == 2 and all("baseline" in own for own in said)
    assert "within-budget" in said[1] and (project / "variants.html").stat().st_size > 1e6


@pytest.mark.builds
def test_a_crash_in_the_profiler_costs_a_variant_only_its_memory(folder):
    done = rnnbench(*VARIANTS, *named("model.py:unprofiled"), "--inference", "--json", cwd=folder)
    (row,) = (row for row in json.loads(done.stdout) if row["variant"] == "unprofiled")
    assert row["memory"] is None and row["inference_time"] > 0 and 0.5 < row["speedup"] < 2
    (record,) = folder.glob(".asv/results/*/*.jsonl")
    assert "--inference" in record.read_text()  # so it ends no line of training


@pytest.mark.builds
def test_threads_are_rows_and_sides_and_a_hang_is_a_row(folder):
    chosen = (*named("model.py:hanging", "bfloat16"), "--threads", "1", "--threads", "2")
    done = rnnbench(*VARIANTS, *chosen, "--timeout", "8", "--markdown", cwd=folder, status=1)
    assert "| eager (2 threads)" in done.stdout and "hanging: it hung" in done.stdout
    stored = load_results(folder / ".asv/results")
    assert set(stored["threads"]) == {1, 2} and stored["commit"].nunique() == 1
    sides = ("compare", "threads=1", "threads=2", "--variant", "eager", "--json")
    rows = json.loads(rnnbench(*sides, cwd=folder).stdout)["comparisons"]
    assert {"inference_time", "train_time", "answer"} <= {row["metric"] for row in rows}


@pytest.mark.builds
def test_a_run_on_several_threads_keeps_each_count_and_ties_none_to_another(folder):
    head = commit(folder, "Start")
    run = ("run", head, "--target", "model.py:example", "--device", "cpu", "--existing")
    counts = ("--threads", "1", "--threads", "2", "--dtype", "float32", "--dtype", "bfloat16")
    rnnbench(*run, *counts, "--metric", "inference_time", cwd=folder)
    stored = load_results(folder / ".asv/results")
    assert sorted(stored["threads"]) == [1, 1, 2, 2] and stored["relative"].isna().all()
    assert (
        "in 1 comparison"
        in rnnbench(
            "compare", "dtype=float32", "dtype=bfloat16", "--threads", "2", cwd=folder
        ).stdout
    )


@pytest.mark.builds
def test_the_gate_and_the_history_hold_a_tracked_variant_to_its_budget(folder):
    commit(folder, "Start")
    chosen = named("int8", "onnxruntime")
    rnnbench("init", "model.py:example", *chosen, "--budget", "0.05", cwd=folder)
    commit(folder, "Track")
    asv("machine", "--yes", cwd=folder)
    asv("run", "--quick", cwd=folder)
    verdicts = load_results(folder / ".asv/results").query("metric == 'drift' and device == 'cpu'")
    assert set(verdicts["verdict"]) == {"ok", "convention"} and len(verdicts) == 4
    outlier = "GRU(16, 32); self.rnn.weight_ih_l0.data[0, 0] = 30"
    replace_in(folder / "model.py", "GRU(16, 32)", outlier)
    commit(folder, "Retrain")
    gate = ("compare", "HEAD~1", "HEAD", "--measure", "--device", "cpu", "--metric", "drift")
    rows = json.loads(rnnbench(*gate, "--json", cwd=folder, status=1).stdout)["comparisons"]
    assert [row["series"] for row in rows if row["regression"]] == [
        "model/int8/example/float32/cpu"
    ]
    (found,) = (own for own in findings(folder) if own.news == "True")
    assert "the int8 variant of example" in found.title
    again = rnnbench(*shlex.split(found.command)[1:], cwd=folder, status=None)
    assert "beyond the budget of 0.05" in again.stdout


@pytest.mark.builds
def test_a_cost_at_each_new_length_fails_the_gate(folder):
    commit(folder, "Start")
    rnnbench("init", "model.py:example", "--seq-lens", "10..17", cwd=folder)
    commit(folder, "Track")
    gate = ("compare", "HEAD~1", "HEAD", "--measure", "--device", "cpu", "--existing", "--json")
    rnnbench(*gate[:1], "HEAD", *gate[2:], "--metric", "first_call_time", cwd=folder)
    pause = "time.sleep(0.004 if len(x) in SEEN else 0.054); SEEN.add(len(x))"
    replace_in(folder / "model.py", "time.sleep(0.004)", pause)
    commit(folder, "Prepare each length")
    rows = json.loads(rnnbench(*gate, cwd=folder, status=1).stdout)["comparisons"]
    assert [row["metric"] for row in rows if row["regression"]] == ["first_call_time"]
    replace_in(folder / "model.py", "SEEN.add(", "SEEN.clear(); SEEN.add(")
    commit(folder, "Keep only the last length")
    rows = json.loads(rnnbench(*gate, "--metric", "inference_time", cwd=folder, status=1).stdout)
    (row,) = (own for own in rows["comparisons"] if own["regression"])
    assert row["metric"] == "inference_time"
