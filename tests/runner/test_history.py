"""Times in turns with a baseline, backfilling and bisecting, on a project of a few lines."""

import json
import random

import pytest

from rnnbench import load_results
from rnnbench.cli import main
from rnnbench.measure.plan import Plan
from rnnbench.measure.requests import Profile
from rnnbench.runner.bisect import Decision, search
from rnnbench.runner.ranges import commits_in
from rnnbench.store.save import read_record
from tests.measuring import answer
from tests.runner.sleeper import OWN, TARGET, TIME, adopt, change
from tests.shell import asv, commit, git, replace_in, rnnbench


def times(project):
    """Each commit's stored training time."""
    records = project.glob(".asv/results/*/*.jsonl")
    found = ((path.name[:8], read_record(path).entries) for path in records)
    return {
        c: e["metrics"]["train_time"]
        for c, own in found
        for e in own
        if "train_time" in e["metrics"]
    }


@pytest.mark.builds
def test_a_backfill_measures_commits_that_never_heard_of_rnnbench_and_resumes(project):
    start, first = git(project, "rev-parse", "HEAD"), commit(project, "Change nothing")
    broken = change(project, "import time,", "import absent, time,")
    replace_in(project / "layer.py", "absent, ", "")
    slow = change(project, "0.004", "0.012")
    adopt(project)
    (project / "layer.py").write_text("an unfinished edit")
    before = git(project, "status", "--porcelain")
    done = rnnbench("run", f"{start}..HEAD", *TIME, cwd=project)
    assert git(project, "status", "--porcelain") == before and "\r" not in done.stderr
    stored = times(project)
    assert stored[broken[:8]]["verdict"] == "error" and "relative" not in stored[first[:8]]
    relative = stored[slow[:8]]["relative"]
    assert 1.7 < relative["ratio"] < 3.3 and relative["baseline"].startswith(first[:8])
    assert stored[slow[:8]]["operators"]["aten::tanh"][0] == 3
    assert rnnbench("run", f"{start}..HEAD", *TIME, cwd=project).stdout.count("already") == 2
    assert times(project) == stored


@pytest.mark.builds
def test_a_baseline_that_no_longer_runs_is_replaced_without_a_step(project, tmp_path):
    (needed := tmp_path / "needed").touch()
    adopt(project)
    first = change(project, "PAUSE = ", f"open({str(needed)!r}); PAUSE = ")
    rnnbench("run", *TIME, cwd=project)
    second = change(project, f"open({str(needed)!r}); PAUSE = 0.004", "PAUSE = 0.012")
    rnnbench("run", *TIME, cwd=project)
    needed.unlink()
    third = commit(project, "Change nothing")
    rnnbench("run", *TIME, cwd=project)
    before, after = (times(project)[own[:8]]["relative"] for own in (second, third))
    assert before["baseline"] == after["baseline"] and after["baseline"].startswith(first[:8])
    assert after["beside"].startswith(second[:8]) and after["noise"] > before["noise"]
    assert after["ratio"] == pytest.approx(before["ratio"], rel=0.15) and after["ratio"] > 1.7


@pytest.mark.builds
def test_plain_asv_takes_turns_with_a_baseline_from_a_history_that_it_only_reads(project):
    adopt(project)
    first = commit(project, "Track")
    asv("machine", "--yes", "--machine", "box", cwd=project)
    rnnbench("run", *TIME, "--machine", "box", "--results", ".asv/past", cwd=project)
    slow = change(project, "0.004", "0.012")
    only = ("--machine", "box", "--bench", "train_time.*/run/")
    asv("run", *only, cwd=project, RNNBENCH_HISTORY=".asv/past")
    ((name, measured),) = times(project).items()
    assert name == slow[:8] and measured["relative"]["baseline"].startswith(first[:8])
    assert 1.7 < measured["relative"]["ratio"] < 3.3


def test_a_commit_never_borrows_a_module_from_the_working_tree(project):
    (project / "python").mkdir()
    git(project, "mv", "layer.py", "python")
    (project / "adapter.py").write_text("from layer import run")
    commit(project, "Move")
    replace_in(project / "python/layer.py", "+ h @", "+ h.detach() @")
    arguments = ("run", "HEAD", "--target", *TARGET, *OWN, "--metric", "drift")
    assert "1 ok" in rnnbench(*arguments, cwd=project, PYTHONPATH=str(project / "python")).stdout


@pytest.mark.builds
def test_bisect_steps_around_a_commit_that_raises_and_stores_what_it_measured(project):
    good = git(project, "rev-parse", "HEAD")
    change(project, "import time,", "import absent, time,")
    change(project, "absent, ", "")
    first_bad = change(project, "+ h @", "+ h.detach() @")
    adopt(project)
    metrics = ("--metric", "drift", "--metric", "memory")
    found = rnnbench("bisect", good, "HEAD", *OWN, *metrics, "--json", cwd=project)
    said = json.loads(found.stdout)
    assert (said["commit"], said["cause"], said["ratio"]) == (first_bad, "detached-state", None)
    assert {good, first_bad} < set(load_results(project / ".asv/results")["commit"])
    commit(project, "Track")
    done = rnnbench("bisect", first_bad, "HEAD", *OWN, "--metric", "drift", cwd=project, status=2)
    assert "already bad" in done.stderr


@pytest.mark.builds
def test_bisect_gives_the_range_that_is_left_and_why(project):
    good = git(project, "rev-parse", "HEAD")
    broken = change(project, "import time,", "import absent, time,")
    replace_in(project / "layer.py", "absent, ", "")
    slow = change(project, "0.004", "0.012")
    adopt(project)
    said = rnnbench("bisect", good, slow, *TIME, "--threshold", "40", cwd=project, status=3).stdout
    assert f"{good[:8]}..{slow[:8]}" in said and broken[:8] in said and "absent" in said


@pytest.mark.parametrize("seed", range(40))
def test_the_search_names_a_commit_only_where_its_parent_is_known_to_be_good(seed):
    rng, asked = random.Random(seed), []
    count = rng.randint(1, 64)
    first_bad, start = rng.randrange(count), rng.randrange(count)
    unknown = set(range(start, min(count - 1, start + rng.choice([0, 1, 8]))))

    def decide(commit):
        asked.append(commit)
        return Decision(
            commit, "unknown" if commit in unknown else "bad" if commit >= first_bad else "good"
        )

    result = search(-1, range(count), Decision(count - 1, "bad"), decide)
    assert first_bad in [decision.point for decision in result.left]
    assert bool(result.found) == (not unknown & {first_bad - 1, first_bad})
    assert len(asked) <= 7 + len(unknown) + 2 * bool(unknown)


def test_steps_are_evenly_spread_along_first_parents(project):
    start = git(project, "rev-parse", "HEAD")
    git(project, "checkout", "-qb", "side")
    commit(project, "Aside")
    git(project, "checkout", "-q", "main")
    made = [commit(project, f"Step {n}") for n in range(6)]
    git(project, "merge", "-q", "--no-ff", "-m", "Merge", "side")
    made.append(git(project, "rev-parse", "HEAD"))
    assert commits_in(project, f"{start}..") == made == commits_in(project, f"{start}..HEAD", 99)
    assert commits_in(project, f"{start}..HEAD", 3) == made[::3]
    assert commits_in(project, f"{start}..HEAD", 1) == made[-1:] == commits_in(project, "HEAD^!")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("run HEAD..HEAD", "is empty"),
        ("run HEAD..HEAD~1", "older commit first"),
        ("run HEAD~1...HEAD", "two dots"),
        ("run nope..HEAD", "unknown commit nope"),
        ("run --steps 3", "goes with a range"),
        ("run HEAD~1..HEAD", "rnnbench init"),
        ("bisect HEAD HEAD~1", "older commit first"),
        ("bisect side HEAD", "no ancestor"),
        ("shallow: run HEAD~1..HEAD", "git fetch --unshallow"),
        ("shallow: bisect HEAD~1 HEAD", "git fetch --unshallow"),
    ],
)
def test_a_bad_range_gets_one_line(project, monkeypatch, capsys, arguments, words):
    git(project, "checkout", "-qb", "side")
    commit(project, "Aside")
    git(project, "checkout", "-q", "main")
    commit(project, "Second")
    folder, _, arguments = arguments.rpartition(": ")
    git(project, "clone", "-q", "--depth", "1", project.as_uri(), "shallow")
    monkeypatch.chdir(project / folder)
    assert main(arguments.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line


def test_operators_are_counted_once_and_their_shares_add_up():
    operators = answer(Plan([]), "gru/loop/tiny/float32/cpu", Profile()).operators
    training, inference = operators["train_time"], operators["inference_time"]
    assert (inference["aten::sigmoid"][0], training["aten::sigmoid_backward"][0]) == (16, 16)
    assert "aten::sigmoid_backward" not in inference and "aten::as_strided" not in training
    assert 0.2 < sum(share for _, share in training.values()) <= 1.02
