import json
import re
import sys

import numpy as np
import pytest

from rnnbench.cli import main
from tests.shell import ROOT, rnnbench, run

TARGETS = """
import ctypes, dataclasses, os, sys, time, torch, traceback
from tests.corpus import FAULTS, lstm
from tests.recurrences import FAULTS as MODERN, SCAN, scan_parallel
print("a target may print")
detached = FAULTS["detach h"][1]
instance = torch.nn.GRU(3, 5)
def one_row(x, state, w): return lstm()(x * (1 + (x.shape[1] == 1)), state, w)
def exits(x, state, w): sys.exit(0)
def vanishes(x, state, w): os._exit(0)
def crashes(x, state, w): ctypes.string_at(0)
def crashes_when_timed(x, state, w):
    timed = any(frame.name == "time_round" for frame in traceback.extract_stack())
    return ctypes.string_at(0) if timed else lstm()(x, state, w)
def hangs(x, state, w): time.sleep(600)
def prints(x, state, w): return ctypes.CDLL(None).puts(b"from C") and lstm()(x, state, w)
short = dataclasses.replace(SCAN, seq_lens=[1, 4, 5])
stateless = MODERN["initial state dropped"][0]
class Narrow(torch.nn.LSTM):
    def __init__(self, input_size, hidden_size): super().__init__(input_size, hidden_size)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(TARGETS)
    (tmp_path / "broken.py").write_text("import absent_package")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("torch.nn:RNN --cell rnn_relu --num-layers 2 --no-bias --lengths 5,2", 0, "Training step"),
        ("mine.py:instance --cell gru", 0, "cases that it takes"),
        ("mine.py:detached --cell lstm --seq-len 5", 1, "detached-state"),
        ("mine.py:one_row --cell lstm", 1, "forward-mismatch"),
        ("mine.py:Narrow --cell lstm --num-layers 2", 3, "takes no argument num_layers"),
        ("broken.py:f --cell lstm", 2, "absent_package"),
        ("mine.py:nothing --cell lstm", 2, "it has"),
        ("mine.py:instance --cell lstm", 2, "shape"),
        ("fused", 2, "--cell"),
        ("fused --cell lstm --num-layers 100000000", 2, "10,000 at most"),
        ("mine.py:exits --cell lstm --batch 2", 1, "sys.exit(0)"),
        ("mine.py:vanishes --cell lstm", 1, "ended the process"),
        ("mine.py:crashes --cell lstm", 1, "SIGSEGV"),
        ("mine.py:hangs --cell lstm --timeout 10", 1, "hung"),
        ("mine.py:scan_parallel --cell mine.py:short", 0, "Checked: values"),
        ("mine.py:stateless --cell mine.py:short", 1, "ignored-state"),
        ("mine.py:stateless --cell mine.py:short --skip rows", 2, "choose from values"),
        ("loop --cell gru --seq-len 3 --skip strides --also vmap", 0, "strides (skipped)"),
        ("mine.py:scan_parallel --cell mine.py:stateless", 2, "no rnnbench.Recurrence"),
    ],
)
def test_exit_statuses(capsys, arguments, status, words):
    assert main(["check", *arguments.split()]) == status
    assert words in "".join(capsys.readouterr())


def test_a_sweeps_json_is_a_list_and_one_cases_is_not(capsys):
    main(["check", "mine.py:one_row", "--cell", "lstm", "--json"])
    assert [
        r["case"]["batch"] for r in json.loads(capsys.readouterr().out) if r["verdict"] != "ok"
    ] == [1]
    main(["check", "loop", "--cell", "lstm", "--batch", "2", "--json"])
    assert json.loads(capsys.readouterr().out)["environment"]["torch"]


def test_what_a_target_prints_from_c_stays_out_of_the_json():
    done = rnnbench(
        "check", "mine.py:prints", "--cell=lstm", "--batch=2", "--json", PYTHONPATH=str(ROOT)
    )
    assert json.loads(done.stdout)["verdict"] == "ok"


@pytest.mark.frameworks
def test_the_jax_example_passes_and_a_changed_answer_does_not(capsys):
    assert main(["export-case", "case.npz", "--cell", "lstm"]) == 0
    run(sys.executable, ROOT / "examples/jax_lstm.py", "case.npz", "answer.npz")
    assert main(["check", "answer.npz", "--case", "case.npz"]) == 0
    np.savez(
        "twice.npz", **{n: a * (1 + n.startswith("grad")) for n, a in np.load("answer.npz").items()}
    )
    assert main(["check", "twice.npz", "--case", "case.npz"]) == 1
    assert "scaled-gradient" in capsys.readouterr().out
    outputs = {n: a for n, a in np.load("answer.npz").items() if not n.startswith("grad")}
    np.savez("outputs.npz", **outputs)
    assert main(["check", "outputs.npz", "--case", "case.npz"]) == 0
    assert "Not checked: gradients" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "patterns"),
    [
        ("whole-vs-stepwise", ["accumulate to 2.0000", r"differ by (0.0e\+00|\d.\de-0[789])"]),
        (
            "relu-at-zero",
            ["slope 0 .*0.182044.* 22.8361", "slope ½ .* 23.0016", "slope 1 .* 44.0107"],
        ),
        (
            "inplace-gates",
            ["on slices +ok", "unsafe_chunk +ok", "in place on chunks +error", r"\.data +wrong"],
        ),
        ("detached-and-noisy", ["correct code is ok", "shows: wrong"]),
        pytest.param(
            "stacked-manual",
            [r"off by [1-9]\d%", "manual-bptt +ok", "checkpointed +ok"],
            marks=pytest.mark.builds,
        ),
    ],
)
def test_the_five_questions(capsys, name, patterns):
    assert main(["explain", name]) == 0
    said = capsys.readouterr().out
    assert [pattern for pattern in patterns if not re.search(pattern, said)] == [], said


def test_the_python_examples_in_the_docs_run():
    pages = [ROOT / "README.md", ROOT / "docs/checking.md", ROOT / "docs/recurrences.md"]
    blocks = [
        block
        for page in pages
        for block in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    ]
    assert len(blocks) > 2
    names = {}
    for block in blocks:
        exec(block, names)


def test_the_readme_shows_the_report_that_its_lines_print(capsys):
    code, shown = re.findall(
        r"```(?:python|text)\n(.*?)```", (ROOT / "README.md").read_text(), re.S
    )
    exec(code, {})
    printed, shown = (
        re.sub(r"(drift|error) \S+", "", text) for text in (capsys.readouterr().out, shown)
    )
    assert printed.startswith(shown.removesuffix("  …\n"))


def test_the_json_tells_of_a_crash_that_came_after_the_verdict(capsys):
    target = "mine.py:crashes_when_timed"
    assert main(["check", target, "--cell", "lstm", "--seq-len", "2", "--json"]) == 1
    assert json.loads(capsys.readouterr().out)["verdict"] == "error"
