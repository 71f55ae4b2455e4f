"""An acceptance lasts, and excuses one change."""

import json
import shutil

import pytest

from rnnbench.cli import main
from rnnbench.history.accepted import FILE_NAME
from tests.histories import commit_id, entry, store
from tests.history.models import GOOD, attention, measured
from tests.shell import commit, git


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


def taking(times):
    return GOOD | {"memory": times * GOOD["memory"]}


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path)


def test_a_branch_that_goes_on_after_its_squash_gets_no_second_allowance(project, capsys):
    git(root := project.root, "checkout", "-qb", "work")
    project.commit("Change", taking(3))
    compare(capsys, "main", "work", "--accept", "meant")
    commit(root, "Accept it")
    git(root, "checkout", "-q", "main")
    git(root, "merge", "--squash", "work")
    project.measure(commit(root, "All in one"), taking(3))
    git(root, "checkout", "-q", "work")
    git(root, "merge", "--no-edit", "main")
    project.commit("Worse still", taking(8))
    assert compare(capsys, "main", "work")[0] == 1


def test_an_acceptance_excuses_no_branch_that_lacks_its_change(project, capsys):
    git(project.root, "checkout", "-qb", "other")
    project.commit("Unrelated", taking(2.5))
    git(project.root, "checkout", "-q", "main")
    project.commit("Change", taking(3))
    compare(capsys, "HEAD~1", "HEAD", "--accept", "meant")
    assert compare(capsys, project.first, "other")[0] == 1 and attention(project.results)


@pytest.mark.parametrize(
    ("meant", "later"),
    [(taking(3), taking(2.5)), (GOOD | {"verdict": "wrong"}, GOOD | {"verdict": "wrong"})],
)
def test_a_change_that_was_undone_leaves_no_allowance(project, capsys, meant, later):
    project.commit("Change", meant)
    compare(capsys, "HEAD~1", "HEAD", "--accept", "meant")
    project.commit("Undo", GOOD)
    project.commit("Break", GOOD | {"verdict": "error"})
    project.commit("Another", later)
    assert compare(capsys, project.first, "HEAD")[0] == 1 and attention(project.results)
    assert compare(capsys, project.first, "HEAD", "--accept", "meant too")[0] == 0


def test_a_branch_is_still_excused_once_main_has_a_change_of_its_own(project, capsys):
    git(project.root, "checkout", "-qb", "work")
    project.commit("Change", taking(1.5))
    compare(capsys, "main", "work", "--accept", "meant")
    commit(project.root, "Accept it")
    git(project.root, "checkout", "-q", "main")
    base = project.commit("Meanwhile", taking(2))
    git(project.root, "merge", "--no-edit", "work")
    assert compare(capsys, base, project.commit("Both", taking(3)))[0] == 0


def test_a_base_inside_the_accepted_range_goes_by_its_stored_value(project, capsys):
    inside = project.commit("Change", taking(3))
    project.commit("Go on", taking(3))
    compare(capsys, project.first, "HEAD", "--accept", "meant")
    project.commit("Worse still", taking(6))
    assert compare(capsys, inside, "HEAD")[0] == 1


def test_a_fault_accepted_of_one_release_excuses_no_other_and_no_commit(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    for torch, verdict in {"2.13": "ok", "2.14": "wrong", "2.15": "ok", "2.16": "wrong"}.items():
        store(tmp_path, 0, [entry(torch=torch, verdict=verdict)])
    store(tmp_path, 1, [entry(torch="2.13", verdict="wrong")])
    assert compare(capsys, "torch=2.13", "torch=2.14", "--results", ".", "--accept", "its")[0] == 0
    assert compare(capsys, "torch=2.15", "torch=2.16", "--results", ".")[0] == 1
    assert compare(capsys, commit_id(0), commit_id(1), "--results", ".")[0] == 1


def test_a_branchs_own_file_is_read_from_any_folder_and_with_any_line_ends(
    project, monkeypatch, capsys
):
    git(project.root, "checkout", "-qb", "work")
    project.commit("Change", taking(3))
    assert compare(capsys, "main", "work", "--accept", "no UTF-8: \udcff")[0] == 0
    file = project.root / FILE_NAME
    file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    project.commit("Accept it", taking(3))
    git(project.root, "checkout", "-q", "main")
    monkeypatch.chdir(project.root / "deep")
    assert compare(capsys, "main", "work")[0] == 0
