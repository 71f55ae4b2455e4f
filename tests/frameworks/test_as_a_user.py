"""`make test-frameworks`: the manual, Keras on each back end, and the commands."""

import json
import re
import sys

import pytest

from rnnbench import load_results
from tests.shell import ROOT, rnnbench, run

pytestmark = pytest.mark.frameworks

BLOCKS = re.findall(r"```python\n(.*?)```", (ROOT / "docs/frameworks.md").read_text(), re.DOTALL)
STATEFUL = """
import sys, keras, rnnbench, torch
layer, x = keras.layers.GRU(4, stateful=True), torch.randn(3, 5, 2)
layer.build(x.shape)
try:
    report = rnnbench.check_model(layer if sys.argv[1] == "torch" else rnnbench.from_jax(layer), x)
    print(bool(report), report.reason)
except ValueError as error:
    print(False, error)
assert not keras.ops.any(layer.states[0].value)
try:
    unbuilt = keras.layers.GRU(4)
    rnnbench.check_model(unbuilt if sys.argv[1] == "torch" else rnnbench.from_jax(unbuilt), x)
except ValueError as error:
    print(error)
"""
CELLS = """
import sys, rnnbench
for cell in ("rnn_tanh", "rnn_relu", "gru", "lstm"):
    options = dict(bidirectional=True, num_layers=2, lengths=[3, 5, 1], batch_first=cell == "gru")
    case = rnnbench.Case(cell, seq_len=5, batch=3, input_size=4, hidden_size=6, **options)
    print(rnnbench.check(sys.argv[1], case).verdict)
"""
TARGETS = """
import dataclasses, time, jax, rnnbench
from rnnbench.variants.ports.scans import lax_scan

def slow_to_trace(x, g, initial_state=None):
    time.sleep(0.3)
    return lax_scan(x, g, initial_state)

scan = rnnbench.from_jax(slow_to_trace)
def mixed(x, g, initial_state=None):
    return scan(x + 0, g, initial_state)
"""


def test_the_flax_example_has_at_most_eight_lines():
    assert len([line for line in BLOCKS[0].splitlines() if line]) <= 8


@pytest.mark.parametrize(("backend", "chosen"), [("jax", [0, 1, 2, 3]), ("torch", [2])])
def test_the_manuals_examples_run(tmp_path, backend, chosen):
    code = "\n".join(["import rnnbench, torch", *(BLOCKS[number] for number in chosen)])
    run(sys.executable, "-c", code, cwd=tmp_path, KERAS_BACKEND=backend)
    assert len(BLOCKS) == 4


@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_a_stateful_keras_layer_is_told_that_its_state_survives(backend):
    said = run(sys.executable, "-c", STATEFUL, backend, KERAS_BACKEND=backend).stdout
    assert said.startswith("False") and "state survives calls" in said and "kink" not in said
    assert "not built yet" in said


@pytest.mark.parametrize("variant", ["flax", "keras-jax", "keras-torch"])
def test_each_frameworks_own_layers_compute_each_cell(variant):
    assert run(sys.executable, "-c", CELLS, variant).stdout.split() == ["ok"] * 4


def values(folder):
    rows = load_results(folder / ".asv/results")
    return rows, rows.set_index(["variant", "metric"])["value"].dropna()


def test_the_suite_gives_what_each_framework_can_tell_and_no_zero(tmp_path):
    chosen = ("--variant=flax", "--variant=onnxruntime", "--cell=gru", "--workload=small")
    rnnbench("run", "--suite=frameworks", *chosen, cwd=tmp_path)
    rows, found = values(tmp_path)
    assert set(rows["kernel"]) == {"XLA", "ONNX Runtime"} and (found > 0).all()
    assert {"memory", "train_time", "compile_time"} <= {*found["flax"].index}
    assert not {"memory", "train_time"} & {*found["onnxruntime"].index}
    (stored,) = (tmp_path / ".asv/results").glob("*/*.jsonl")
    assert all(word in stored.read_text() for word in ("jax::dot_general", "onnx::GRU", '"jaxlib"'))


def test_a_users_target_is_timed_with_compiling_apart_and_never_with_conversions(tmp_path):
    (tmp_path / "mine.py").write_text(TARGETS)
    common = ("--cell=linear_scan", "--seq-len=8", "--device=cpu", "--skip=other sizes")
    common += tuple(f"--skip={name}" for name in ("frozen inputs", "state-handoff"))
    rnnbench("run", "--target=mine.py:scan", *common, cwd=tmp_path)
    found = values(tmp_path)[1]["scan"]
    assert found["compile_time"] > 0.3 > 10 * found["train_time"]
    rnnbench(
        "run", "--target=mine.py:mixed", *common, "--metric=train_time", cwd=tmp_path, status=3
    )
    assert "computes outside that framework too" in " ".join(values(tmp_path)[0]["reason"].dropna())


def test_two_releases_are_run_and_compared(tmp_path):
    chosen = ("--variant=lax-scan", "--workload=length-64", "--metric=drift")
    pins = ("--with=jax==0.10.1", "--with=jax==0.10.2")
    rnnbench("run", "--suite=frameworks", *chosen, *pins, cwd=tmp_path)
    done = rnnbench("compare", "jax=0.10.1", "jax=0.10.2", "--json", cwd=tmp_path)
    assert {row["metric"] for row in json.loads(done.stdout)["comparisons"]} >= {"drift"}
