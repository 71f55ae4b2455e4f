"""Each kind of command that is printed, pasted into a shell."""

import os
import shlex
from importlib import metadata

import pytest

from rnnbench import load_results
from rnnbench.history.commands import compare_command, point_command
from rnnbench.history.findings.find import find_findings
from rnnbench.history.table.setups import setups_of, with_setup
from tests.histories import commit_id, entry, store, store_plain
from tests.shell import BIN, ROOT, commit, git, replace_in, rnnbench, run

LAYER = """
import torch
def run(x, h, w):
    h, outputs = h[0], []
    for x_t in x @ w["weight_ih_l0"].T + w["bias_ih_l0"] + w["bias_hh_l0"]:
        outputs.append(h := torch.tanh(x_t + h @ w["weight_hh_l0"].T))
    return torch.stack(outputs), h[None]
"""
CHOSEN = "--target layer.py:run --cell rnn_tanh --seq-len 3 --hidden-size 4 --no-batch-first"


def pasted(command, folder, status):
    path = f"{BIN}{os.pathsep}{os.environ['PATH']}"
    return run("sh", "-c", command, cwd=folder, status=status, PATH=path, TMPDIR=str(folder)).stdout


@pytest.mark.builds
def test_measuring_commands_take_the_commit_and_not_the_working_tree(tmp_path, monkeypatch):
    (project := tmp_path / "project").mkdir()
    (layer := project / "layer.py").write_text(LAYER)
    good, folder = commit(project, "Start"), tmp_path / "my results"
    replace_in(layer, "+ h @", "+ h.detach() @")
    culprit, bad = commit(project, "Detach"), commit(project, "Go on")
    layer.write_text(LAYER)
    commit(project, "Mend")
    for own in (good, bad):
        words = "--existing", "--metric", "drift", "--variant", "run", "--results", folder
        rnnbench("run", own, *CHOSEN.split(), *words, cwd=project)
    monkeypatch.chdir(project)
    rows = with_setup(load_results(folder))
    (found,) = find_findings(folder, rows)
    row = rows.loc[found.row]
    point = point_command(folder, row, setups_of(rows)[row["setup"]])
    assert not point.note and not found.command_note
    assert "wrong (detached-state)" in pasted(point.text, project, 0)
    assert "ok → wrong (detached-state)" in pasted(found.command, project, 1)
    assert f"first bad commit is {culprit[:8]}" in pasted(found.bisect, project, 0)
    assert set(load_results(folder)["commit"]) == {good, culprit, bad}


def test_a_stored_comparison_keeps_its_filters_and_its_folder(tmp_path):
    folder = tmp_path / "my results"
    for number, seconds in enumerate((1, 2)):
        store(folder, number, [entry(), entry("gru/loop/tiny/float32/cpu", seconds)])
    for cell, status in (("lstm", 0), ("gru", 1)):
        command = compare_command(folder, commit_id(0), commit_id(1), {"cell": [cell]}, "box")
        assert "in 2 comparisons" in pasted(command.text, tmp_path, status)


@pytest.mark.parametrize(
    ("torch", "note"),
    [
        ("1.13.1+cu117", "The first time, this downloads torch 1.13.1."),
        (metadata.version("torch"), ""),
    ],
)
def test_a_download_of_torch_is_announced(tmp_path, torch, note):
    store(tmp_path, 0, [entry(verdict="error", torch=torch)])
    (found,) = find_findings(tmp_path, load_results(tmp_path))
    assert found.command_note == note
    assert f"--with torch=={torch.partition('+')[0]}" in found.command


def test_another_projects_finding_offers_asv(tmp_path):
    made = [commit(tmp_path, str(number)) for number in range(3)]
    for number, seconds in ((0, 1.0), (2, 3.0)):
        store_plain(tmp_path / "r", number, {"time_x": [[seconds], []]}, commit=made[number])
    (found,) = find_findings(tmp_path / "r", load_results(tmp_path / "r"))
    good, bad = made[0][:12], made[2][:12]
    assert shlex.split(found.bisect) == ["asv", "find", f"{good}..{bad}", "--bench", r"^time_x\b"]


@pytest.mark.builds
def test_each_command_of_the_example_that_needs_no_download_answers_as_its_card_does(tmp_path):
    rows = load_results(folder := ROOT / "dashboard/example")
    urgent = [one for one in find_findings(folder, rows) if one.needs_attention]
    at_hand = [one for one in urgent if "download" not in one.command_note]
    assert len(at_hand) > 2
    git(tmp_path, "clone", "-q", ROOT, clone := tmp_path / "clone")  # the model's is of a commit
    for finding in at_hand:
        row, is_comparison = rows.loc[finding.row], finding.command.startswith("rnnbench compare")
        status = 1 if is_comparison else 3 if row["verdict"] == "error" else 0
        said = pasted(finding.command, clone, status)
        if finding.worst_ratio > 0:
            assert f"{finding.worst_ratio:.2f}×" in said, finding.title
        else:
            assert f"1 {row['verdict']}" in said, finding.title
            assert row["verdict"] != "wrong" or f"({row['cause']})" in said, finding.title
