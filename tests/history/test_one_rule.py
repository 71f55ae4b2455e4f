"""`compare`, the findings and the dashboard agree, and an acceptance excuses one change."""

import json
import shutil

import numpy as np
import pytest
from rnnbench.dashboard.address import Address
from rnnbench.dashboard.live import Snapshot
from rnnbench.dashboard.views import compare as compare_view

from rnnbench import load_results
from rnnbench.cli import main
from rnnbench.history.accepted import FILE_NAME, read_accepted
from rnnbench.history.compare.compare import compare_measured, compare_stored
from rnnbench.history.findings.find import find_findings
from rnnbench.store.sketches import as_text
from tests.histories import SERIES, beside, commit_id, entry, store
from tests.shell import commit, git

GOOD = {"seconds": 1.0, "memory": 1e5, "grad_error": 1e-7, "answer": 0.0}
WORSE = {
    "seconds": lambda state, random: state["seconds"] * random.choice([1.2, 2.7, 8.3]),
    "memory": lambda state, random: state["memory"] * random.choice([1.1, 333]),
    "grad_error": lambda state, random: state["grad_error"] * random.choice([5, 94]),
    "answer": lambda state, random: state["answer"] + random.uniform(0.01, 1),
    "verdict": lambda state, random: random.choice(["wrong", "error", "unsupported"]),
}


def measured(state, number, baseline=None, noise=1.0):
    """An entry of a model with no reference, whose time is paired with commit 0's."""

    def sketch(value):
        numbers = as_text(np.array([1.0, value, 0, 0, 0, 0]))
        return {"numbers": numbers, "layout": "", "size": 1.0, "rounding": 1e-6}

    given = {name: value for name, value in state.items() if name != "answer"}
    if number:
        given["relative"] = beside(0, state["seconds"] * noise, commit=baseline)
    found = entry(at=number, target="model.py:example", **given)
    if "value" in found["metrics"]["drift"]:
        answer = dict.fromkeys(("weights", "inputs", "buffers", "gradients"), sketch(0))
        answer |= {"outputs": sketch(state["answer"]), "has_reference": False, "evaluating": False}
        answer["names"] = ["", ""]
        found["metrics"]["drift"]["answer"] = answer
    return found


def attention(folder):
    rows = load_results(folder)
    return [f for f in find_findings(folder, rows, read_accepted(folder)) if f.needs_attention]


@pytest.mark.parametrize("seed", range(24))
def test_all_give_one_answer_on_any_history_and_accepting_it_calms_all(tmp_path, monkeypatch, seed):
    monkeypatch.chdir(tmp_path)
    random, states = np.random.RandomState(seed), [GOOD]
    count = random.choice([2, 3, 4, 6, 12])
    for _ in range(1, count):
        name, luck = random.choice(list(WORSE)), random.rand() * count
        worse = states[-1] | {name: WORSE[name](states[-1], random)}
        states.append(worse if luck < 1.7 else GOOD if luck < 2.2 else states[-1])
    for number, state in enumerate(states):
        store(tmp_path, number, [measured(state, number, noise=random.lognormal(0, 0.005))])
    rows, sides = load_results(tmp_path), (commit_id(0), commit_id(count - 1))
    is_worse = states[-1] != GOOD
    assert compare_stored(tmp_path, rows, *sides).exit_status == is_worse
    tables = [rows[rows["commit"] == side] for side in sides]
    assert compare_measured(tmp_path, sides, tables, {}).exit_status == is_worse
    address = Address(f"base={sides[0]}&head={sides[1]}")
    heading = compare_view.view(Snapshot.of(tmp_path, rows), address)[1]
    assert (heading.className == "alarm") == bool(attention(tmp_path)) == is_worse
    for finding in attention(tmp_path):
        assert main(["accept", finding.id, "--reason", "meant", "--results", "."]) == 0
    assert not attention(tmp_path) and main(["compare", *sides, "--results", "."]) == 0


@pytest.mark.parametrize("at", [1, 2, 3])
def test_each_time_that_grew_in_a_short_history_is_told(tmp_path, at):
    for number, wobble in enumerate((1, 1.02, 0.9, 1.1)):
        own = entry(at=number)
        for metric, ratio in (("train_time", 2.7), ("inference_time", 8.3 * wobble)):
            paired = {"relative": beside(0, ratio if number >= at else 1)} if number else {}
            own["metrics"][metric] = {"value": 1.0, **paired}
        store(tmp_path, number, [own])
    (found,) = (own for own in attention(tmp_path) if own.start == commit_id(at))
    assert found.series == (f"{SERIES} inference_time", f"{SERIES} train_time")


def test_a_series_that_is_wrong_now_needs_attention_whatever_else_changed(tmp_path):
    store(tmp_path / "a", 0, [entry(shape="small")])
    store(tmp_path / "a", 1, [entry(shape="large", verdict="wrong")])
    for number, torch, verdict in (
        (0, "2.8.0", "wrong"),
        (0, "2.9.0", "ok"),
        (1, "2.8.0", "wrong"),
    ):
        store(tmp_path / "b", number, [entry(torch=torch, verdict=verdict)])
    assert len(attention(tmp_path / "a")) == len(attention(tmp_path / "b")) == 1


@pytest.mark.parametrize("verdicts", [["wrong"], ["ok", "wrong"]])
def test_a_later_run_of_one_metric_ends_a_fault_of_them_all(tmp_path, verdicts):
    for number, verdict in enumerate(verdicts):
        store(tmp_path, number, [entry(verdict=verdict)], asked="all")
    store(tmp_path, 2, [entry() | {"metrics": {"drift": {"value": 1.0}}}], asked="drift")
    (found,) = find_findings(tmp_path, load_results(tmp_path))
    assert found.recovered and found.ended == commit_id(2)


def test_a_machine_that_never_ran_again_goes_by_one_that_recovered(tmp_path):
    runs = [("a", "ok"), ("b", "ok"), ("a", "wrong"), ("b", "wrong"), ("b", "ok")]
    for number, (machine, verdict) in enumerate(runs):
        store(tmp_path, number, [entry(verdict=verdict, at=number)], machine)
    assert not attention(tmp_path)


def test_a_series_own_threshold_holds_for_steps_and_for_their_sum(tmp_path):
    for number, seconds in enumerate([1] * 9 + [1.2] * 9 + [1.44] * 9):
        store(tmp_path, number, [measured(GOOD | {"seconds": seconds, "threshold": 0.3}, number)])
        if number == 17:
            assert not attention(tmp_path)
    (found,) = attention(tmp_path)
    assert (found.kind, round(found.ratio, 2)) == ("creeping", 1.44)
    assert found.command.endswith("--threshold 30")


@pytest.mark.parametrize(("passes", "status"), [(1, 3), (2, 1)])
def test_a_small_slowdown_along_versions_counts_once_it_has_repeated(tmp_path, passes, status):
    store(tmp_path, 0, [entry()])
    store(tmp_path, 0, [entry(torch="2.14.0", relative=beside(0, 1.2) | {"passes": passes})])
    assert main(["compare", "torch=2.13.0", "torch=2.14.0", "--results", str(tmp_path)]) == status
    assert len(attention(tmp_path)) == (status == 1)


class Project:
    """A repository whose commits get made-up results."""

    def __init__(self, root):
        self.root, self.results, self.runs = root, root / ".asv/results", 0
        (root / "deep").mkdir(parents=True)
        (root / ".gitignore").write_text(".asv")
        self.first = None
        self.first = self.commit("Start", GOOD)

    def commit(self, subject, state):
        (self.root / subject).touch()
        return self.measure(commit(self.root, subject), state)

    def measure(self, made, state):
        self.runs += 1
        entries = [measured(state, 0 if made == (self.first or made) else self.runs, self.first)]
        store(self.results, self.runs, entries, commit=made)
        return made


def compare(capsys, *words):
    capsys.readouterr()
    status = main(["compare", *words, "--json"])
    return status, "; ".join(
        row["detail"] for row in json.loads(capsys.readouterr().out)["comparisons"]
    )


@pytest.mark.parametrize("rewritten", ["not", "squashed", "rebased", "squashed onto a newer main"])
@pytest.mark.parametrize(
    ("meant", "further"),
    [
        ({"seconds": 2.0}, {"seconds": 3.0}),
        ({"memory": 3e5}, {"memory": 3.3e5}),
        ({"answer": 0.5}, {"answer": 0.4}),
    ],
)
def test_an_acceptance_outlives_its_hashes_and_excuses_nothing_more(
    tmp_path, monkeypatch, capsys, rewritten, meant, further
):
    project = Project(root := tmp_path / "project")
    monkeypatch.chdir(root / "deep")
    git(root, "checkout", "-qb", "work")
    project.commit("Change", GOOD | meant)
    assert compare(capsys, "main", "work")[0] == 1
    assert compare(capsys, "main", "work", "--accept", "safer")[0] == 0
    commit(root, "Accept it")
    assert (root / FILE_NAME).exists()
    git(root, "checkout", "-q", "main")
    is_moved = rewritten in ("rebased", "squashed onto a newer main")
    base = project.commit("Meanwhile", GOOD) if is_moved else project.first
    if rewritten.startswith("squashed"):
        git(root, "merge", "--squash", "work")
        commit(root, "All in one")
    else:
        git(root, "cherry-pick", "--ff", "main..work")
    git(tmp_path, "clone", "-q", "--no-local", "--single-branch", root, clone := tmp_path / "clone")
    shutil.rmtree(project.results)
    project.root, project.results = clone, clone / ".asv/results"
    monkeypatch.chdir(clone)
    for own in dict.fromkeys([project.first, base]):
        project.measure(own, GOOD)
    head = project.measure(git(clone, "rev-parse", "HEAD"), GOOD | meant)
    assert compare(capsys, base, head)[0] == 0 and not attention(project.results)
    project.commit("Worse still", GOOD | further)
    for start in (base, head):
        status, details = compare(capsys, start, "HEAD")
        assert status == 1 and "Accepted before" in details
    monkeypatch.chdir(tmp_path)
    (found,) = attention(project.results)
    assert found.previous == head and "safer" in found.earlier


def test_an_accepted_finding_stays_so_after_a_commit_a_backfill_and_noise(tmp_path, monkeypatch):
    project = Project(tmp_path)
    (tmp_path / ".git/info/exclude").write_text(FILE_NAME)
    monkeypatch.chdir(tmp_path)
    between = [commit(tmp_path, f"Unmeasured {number}") for number in range(2)]
    slow = GOOD | {"seconds": 2.7}
    store(project.results, 2**20, [measured(slow, 2**20, project.first)], kind="dirty")
    assert main(["accept", attention(project.results)[0].id, "--reason", "meant"]) == 0
    project.runs = 2**20
    project.commit("Commit that", slow)
    assert not attention(project.results)
    for made in between:
        project.measure(made, GOOD)
    project.commit("Go on", GOOD | {"seconds": 2.9})
    assert not attention(project.results)
    worse = project.commit("Worse still", GOOD | {"seconds": 6.0})
    assert [found.start for found in attention(project.results)] == [worse]


def test_an_accepted_fault_fails_again_once_it_was_mended(tmp_path, monkeypatch, capsys):
    project, wrong = Project(tmp_path), GOOD | {"verdict": "wrong"}
    monkeypatch.chdir(tmp_path)
    project.commit("Break", wrong)
    assert compare(capsys, "HEAD~1", "HEAD", "--accept", "known")[0] == 0
    assert compare(capsys, "HEAD~1", "HEAD")[0] == 0 and not attention(project.results)
    project.commit("Mend", GOOD)
    project.commit("Break again", wrong)
    assert compare(capsys, "HEAD~1", "HEAD")[0] == 1 and attention(project.results)


def test_a_fault_that_was_always_there_is_accepted_until_it_is_mended(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number, verdict in enumerate(["wrong", "wrong", "ok", "wrong"]):
        store(tmp_path, number, [entry(verdict=verdict)])
        if not number:
            assert (
                main(["accept", attention(tmp_path)[0].id, "--reason", "x", "--results", "."]) == 0
            )
        assert len(attention(tmp_path)) == (number == 3)


def test_two_accepted_answers_excuse_no_third(tmp_path, monkeypatch, capsys):
    project = Project(tmp_path)
    monkeypatch.chdir(tmp_path)
    for answer in (0.8, 1.2):
        project.commit(f"Answer {answer}", GOOD | {"answer": answer})
        assert compare(capsys, project.first, "HEAD", "--accept", "meant")[0] == 0
    assert compare(capsys, project.first, "HEAD")[0] == 0 and not attention(project.results)
    project.commit("As far, and another", GOOD | {"answer": -1.2})
    assert compare(capsys, project.first, "HEAD")[0] == 1 and attention(project.results)


@pytest.mark.parametrize(
    ("errors", "length", "status"),
    [
        ({"a": 0.5, "b": 0.01}, 65, 0),
        ({"a": 0.5, "b": 0.1}, 65, 1),
        ({"c": 0.1}, 65, 1),
        ({}, 5, 1),
    ],
)
def test_an_accepted_fault_excuses_no_other_of_its_cause(
    tmp_path, monkeypatch, errors, length, status
):
    monkeypatch.chdir(tmp_path)
    known = {"a": 0.5, "b": 0.01, "c": 1e-7}
    store(tmp_path, 0, [entry()])
    for number, (own, seq_len) in enumerate([(known, 65), (known | errors, length)], 1):
        report = {"limit": 16, "tensors": {name: [e, 1e-7, e] for name, e in own.items()}}
        fault = report | {"seq_len": seq_len, "trial": ""}
        store(tmp_path, number, [entry(verdict="wrong") | {"report": report, "fault": fault}])
    assert main(["compare", commit_id(0), commit_id(1), "--results", ".", "--accept", "known"]) == 0
    for base in (0, 1):
        assert main(["compare", commit_id(base), commit_id(2), "--results", "."]) == status
    assert len(attention(tmp_path)) == status
