"""Tracking a recurrence of one's own, along commits and along a package's versions."""

import json
import os
import shutil

import pytest

from rnnbench import load_results
from rnnbench.cli import main
from rnnbench.measure.tracked import project_plan
from rnnbench.runner.builds.packages import combinations
from rnnbench.runner.builds.torches import installed_torch
from tests.measuring import judged, measured
from tests.shell import ROOT, asv, commit, replace_in, rnnbench
from tests.wheels import wheel

SCAN = """
import torch, rnnbench
def inputs(seq_len, batch):
    return {"x": torch.randn(batch, seq_len, 8), "g": -torch.rand(batch, seq_len, 8)}
def loop(x, g):
    h, outputs = 0, []
    for x_t, g_t in zip(x.unbind(1), g.unbind(1)):
        outputs.append(h := g_t.exp() * h + x_t)
    return torch.stack(outputs, 1)
def at_once(x, g):
    total, seen = g.cumsum(1), torch.ones(x.shape[1], x.shape[1]).tril().bool()[..., None]
    return ((total[:, :, None] - total[:, None]).where(seen, -torch.inf).exp() * x[:, None]).sum(2)
class Module(torch.nn.Module):
    def forward(self, x, g): return loop(x, g)
def mine(x, g): return loop(x, g)
def borrowed(x, g):
    import gates
    return loop(x, gates.through(g))
def greedy(x, g): return loop(x, g) + torch.zeros(x.shape[1] ** 3 * 2**14).sum()
scan = rnnbench.Recurrence(inputs, reference=loop)
gla = rnnbench.Recurrence(inputs, gradients=False)
"""
ERRORS = ("--metric", "grad_error", "--device", "cpu")


@pytest.fixture
def folder(tmp_path):
    (root := tmp_path / "my kernels").mkdir()
    (root / "scan.py").write_text(SCAN)
    return root


@pytest.mark.builds
def test_the_example_is_tracked_beside_its_reference_and_the_gate_catches_a_cut(tmp_path):
    project = shutil.copytree(ROOT / "examples/chunked", tmp_path / "chunked")
    commit(project, "Add the kernel")
    rnnbench("init", "kernel.py:chunked_gla", "--cell", "gla", "--seq-len", "40", cwd=project)
    commit(project, "Track the kernel")
    rnnbench("run", "--device", "cpu", cwd=project)
    rows = load_results(project / ".asv/results")
    assert set(rows["variant"]) == {"chunked_gla", "reference"} and len(rows) == 12
    assert (set(rows["verdict"]), set(rows["status"])) == ({"ok"}, {"ok"})
    assert (set(rows["workload"]), set(rows["source"])) == ({"length-40"}, {"commit"})
    assert rows.query("metric == 'grad_error'")["value"].between(1e-8, 1e-5).all()
    replace_in(project / "kernel.py", "* state +", "* state.detach() +")
    commit(project, "Save memory")
    done = rnnbench(
        "compare", "HEAD~1", "HEAD", "--measure", "--existing", *ERRORS, cwd=project, status=1
    )
    assert "ok → wrong" in done.stdout


@pytest.mark.builds
def test_a_form_that_loses_digits_fails_while_its_verdict_holds(folder):
    commit(folder, "Start")
    rnnbench("init", "scan.py:mine", "--cell", "scan.py:scan", "--seq-len", "200", cwd=folder)
    commit(folder, "Track")
    replace_in(folder / "scan.py", "mine(x, g): return loop", "mine(x, g): return at_once")
    commit(folder, "Do it all at once")
    gate = ("compare", "HEAD~1", "HEAD", "--measure", "--existing", *ERRORS)
    assert "larger error" in rnnbench(*gate, cwd=folder, status=1).stdout
    assert set(load_results(folder / ".asv/results")["verdict"]) <= {"ok", "convention"}


def release(links, version, through):
    files = {"gates.py": f"def through(g): return {through}"}
    wheel(links, "gates", version, ["torch==1.0"], files=files)


@pytest.mark.builds
def test_a_package_is_a_version_axis(folder, tmp_path, monkeypatch):
    release(tmp_path / "links", "1.0", "g")
    release(tmp_path / "links", "2.0", "g.detach()")
    wheel(tmp_path / "links", "other_one", "3")
    for name, value in (("UV_FIND_LINKS", tmp_path / "links"), ("UV_OFFLINE", 1)):
        monkeypatch.setenv(name, str(value))
    commit(folder, "Start")
    target = ("--target", "scan.py:borrowed", "--cell", "scan.py:scan", "--seq-len", "5", *ERRORS)
    pins = (f"--with={pin}" for pin in ("gates==1.0", "gates==9", "Gates==2.0", "other_one==3"))
    assert "can't install gates 9" in rnnbench("run", *target, *pins, cwd=folder).stderr
    rows = load_results(folder / ".asv/results").query("variant == 'borrowed'")
    assert list(rows.sort_values("environment")["verdict"]) == ["ok", "wrong"]
    assert rows["environment"].str.contains("other-one3").all()
    assert rows["torch"].str.startswith(installed_torch()).all()
    sides = ("compare", "gates=1.0", "gates=2.0")
    assert "missing-gradient" in rnnbench(*sides, cwd=folder, status=1).stdout
    said = rnnbench(*sides, "--measure", *target, "--json", cwd=folder, status=1).stdout
    assert "missing-gradient" in said and not json.loads(said)["not_compared"]
    said = rnnbench("compare", "gates=1.0", "gates=9", "--measure", *target, cwd=folder, status=3)
    assert "can't install gates 9" in said.stdout


@pytest.mark.builds
def test_asvs_matrix_holds_a_package_against_the_projects_own_pin(folder, tmp_path):
    release(folder / "links", "1.0", "g")
    release(folder / "links", "2.0", "g.detach()")
    commit(folder, "Start")
    rnnbench("init", "scan.py:borrowed", "--cell", "scan.py:scan", "--seq-len", "5", cwd=folder)
    replace_in(folder / "asv.conf.json", '{"torch"', '{"gates": ["0.1", "2.0"], "torch"')
    (folder / "requirements.txt").write_text("gates==1.0")
    commit(folder, "Track")
    asv("machine", "--yes", cwd=folder)
    links = " ".join([(folder / "links").as_uri(), *os.getenv("PIP_FIND_LINKS", "").split()])
    done = asv("run", "--bench", "drift.*borrowed", cwd=folder, PIP_FIND_LINKS=links)
    assert "is left out" in done.stdout
    (row,) = load_results(folder / ".asv/results").itertuples()
    assert "gates2.0" in row.environment and row.verdict == "wrong"


def test_versions_of_several_packages_combine():
    assert combinations([], []) == [{}]
    assert combinations(["2.8.0"], ["a==1", "B_c == 2", "a==3", "a==1", "torch==2.8.0"]) == [
        {"torch": "2.8.0", "a": "1", "b-c": "2"},
        {"torch": "2.8.0", "a": "3", "b-c": "2"},
    ]


def beside_reference(target, cell, seq_len=4):
    plan = project_plan({"mine": (cell, target)}, {"own": {"seq_len": seq_len, "batch": 2}})
    return [(plan, series) for series in plan.series if series.endswith("cpu")]


def test_a_class_is_built_and_other_inputs_are_another_shape(folder):
    both = beside_reference("scan.py:Module", "scan.py:scan")
    mine, reference = (judged(*one, folder) for one in both)
    assert (mine["verdict"], reference["verdict"]) == ("ok", "ok")
    replace_in(folder / "scan.py", "seq_len, 8", "seq_len, 9")
    assert judged(*both[0], folder)["shape"] != mine["shape"]


@pytest.mark.parametrize(
    ("metric", "mine"), [("train_time", "gradients=False"), ("inference_time", "")]
)
def test_what_a_recurrence_lacks_is_a_skip(folder, metric, mine):
    both = beside_reference("scan.py:mine", "scan.py:gla")
    own, reference = (measured(plan, metric, series, folder) for plan, series in both)
    assert mine in own["reason"] if mine else own["value"] > 0
    assert reference["verdict"] == "unsupported" and "no reference" in reference["reason"]


def test_what_is_too_large_for_memory_is_a_failed_row(folder, monkeypatch):
    monkeypatch.setenv("RNNBENCH_MAX_GB", "0.1")
    both = beside_reference("scan.py:greedy", "scan.py:scan", 40)
    greedy, reference = (judged(*one, folder) for one in both)
    assert (greedy["verdict"], reference["verdict"]) == ("error", "ok")
    assert "RNNBENCH_MAX_GB" in greedy["reason"]


def test_each_cell_gets_the_workloads_that_suit_it():
    variants = {"a": ("gru", "m.py:A"), "b": ("m.py:gla", "m.py:b"), "c": ("n.py:gla", "m.py:c")}
    plan = project_plan(variants, ["tiny", "length-16"])
    assert plan.recurrences == {"own-gla": ("m.py:gla",), "n.py.gla": ("n.py:gla",)}
    assert {tuple(s.split("/")[1:3]) for s in plan.series if s.startswith(("gru", "own-gla"))} == {
        *[(variant, "tiny") for variant in ("a", "fused", "b", "reference")],
        *[(variant, "length-16") for variant in ("b", "reference")],
    }


def test_init_takes_a_whole_model(tmp_path):
    project = shutil.copytree(ROOT / "examples/tagger", tmp_path / "tagger")
    commit(project, "Start")
    assert "give --cell" in rnnbench("init", "model.py:Tagger", cwd=project, status=2).stderr
    rnnbench("init", "model.py:tagger_example", cwd=project)
    assert "model/tagger_example/own/" in rnnbench("run", "--dry-run", cwd=project).stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--with triton", "PACKAGE==VERSION"),
        ("--with=--index-url==1", "PACKAGE==VERSION"),
        ("--with python==3.12", "no package"),
        ("--target scan.py:mine --cell gla --hidden-size 4", "leave out --hidden-size"),
        ("--target scan.py:mine --cell gla --seq-len 100000000", "at most"),
        ("--target scan.py:mine --cell gla --batch 0", "at least 1"),
        ("--target scan.py:mine --cell none.py:scan", "no file none.py"),
        ("--target scan.py:mine --cell mamba", "selective_scan"),
        ("--target scan.py:mine", "give --cell"),
        ("--target log-space --cell gla", "choose from stepwise"),
    ],
)
def test_a_slip_gets_one_line(folder, monkeypatch, capsys, arguments, words):
    monkeypatch.chdir(folder)
    assert main(["run", *arguments.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line


def test_a_variant_of_ones_own_is_compared_whatever_its_name():
    plan = project_plan({"reference": ("gru", "model.py:Plain")})
    assert {s.split("/")[1] for s in plan.compared()} == {"reference"}
