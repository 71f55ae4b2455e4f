"""One line of ratios from several jobs, and from hardware that varies."""

import random

import pytest

from rnnbench import load_results
from rnnbench.history.findings.find import find_findings
from rnnbench.store.merge import merge
from tests.histories import beside, commit_id, entry, store


def findings(folder):
    return find_findings(folder, load_results(folder))


def job(folder, numbers, seconds, at=0):
    """Its first commit is its baseline."""
    for number in numbers:
        ratio = seconds[number] / seconds[numbers[0]]
        more = {"relative": beside(numbers[0], ratio)} if number != numbers[0] else {}
        store(folder, number, [entry(seconds=seconds[number], at=at, **more)], depth=number + 1)
    return folder


@pytest.mark.parametrize("seed", range(12))
def test_jobs_that_share_a_commit_make_one_line_in_any_order(tmp_path, seed):
    rng, seconds = random.Random(seed), [1.0, 1.0, 1.0, 2.0, 2.0, 2.0]
    spans = [[0, 1], [1, 2], [2, 3], [3, 4, 5]]
    folders = []
    for number, span in enumerate(spans):
        rng.shuffle(span)
        folders.append(job(tmp_path / str(number), span, seconds, rng.randrange(9)))
    rng.shuffle(folders)
    merge(folders, tmp_path / "all", keep_newest=bool(seed % 2))
    rows = load_results(tmp_path / "all").query("metric == 'train_time'")
    assert rows["baseline"].notna().all() and rows["baseline"].nunique() == 1
    assert list(rows["relative"] / rows["relative"].iloc[0]) == pytest.approx(seconds)
    (found,) = findings(tmp_path / "all")
    assert (found.kind, found.start, found.unpaired) == ("slower", commit_id(3), False)


def hosted(folder, machines, ratio):
    """Each commit on one machine, beside the first commit."""
    for machine in set(machines):
        store(folder, 0, [entry(cpu=machine)], machine, depth=1)
    for number, machine in enumerate(machines, 1):
        own = ratio(number, machine)
        timed = entry(seconds=own * 1e-3, cpu=machine, relative=beside(0, own))
        store(folder, number, [timed], machine, depth=number + 1)
    return findings(folder)


@pytest.mark.parametrize("seed", range(12))
def test_ratios_to_one_baseline_place_a_step_whatever_the_hardware(tmp_path, seed):
    rng = random.Random(seed)
    machines, step = rng.choices("abcd", k=8), rng.randint(2, 8)
    (found,) = hosted(tmp_path, machines, lambda n, m: 1.4 + 0.1 * (m == "a") if n >= step else 1.0)
    assert (found.start, found.unmeasured) == (commit_id(step), 0)


def test_hardware_that_does_not_show_a_step_does_not_place_it(tmp_path):
    (found,) = hosted(tmp_path, "abbabb", lambda n, m: 2.0 if m == "a" and n >= 2 else 1.0)
    assert (found.previous, found.start) == (commit_id(1), commit_id(4))


def test_a_commit_that_lacks_the_target_is_no_finding(tmp_path):
    for number, verdict in enumerate(["unsupported", "ok", "unsupported", "ok", "unsupported"]):
        store(
            tmp_path,
            number,
            [entry(verdict=verdict, cause=(verdict != "ok" and "no-target") or None, drift=1)],
        )
    assert findings(tmp_path) == []


def test_what_the_packages_did_is_put_down_to_them(tmp_path):
    own = {"target": "model.py:Mine", "case": {"seq_len": 8}}
    store(tmp_path, 0, [entry(**own) | {"packages": {"gates": "1.0"}}], depth=1)
    slow = entry(seconds=7e-3, relative=beside(0, 7.0) | {"packages": 7.0}, **own)
    store(tmp_path, 5, [slow | {"packages": {"gates": "2.0"}}], depth=6)
    (found,) = findings(tmp_path)
    assert found.changed == ("gates",) and "not the code: gates 1.0 → 2.0" in found.title
    assert found.needs_attention and found.bisect.startswith("rnnbench bisect gates=1.0 gates=2.0")


@pytest.mark.parametrize(
    ("old", "new", "is_offered"),
    [("2.8.0", "2.13.0", True), ("2.8.0", "2.8.1", False), ("2.8.0", "2.8.2", True)],
)
def test_a_bisection_is_offered_where_releases_may_lie_between(tmp_path, old, new, is_offered):
    store(tmp_path, 0, [entry(torch=old)])
    store(tmp_path, 0, [entry(torch=new, verdict="wrong", cause="clipped")])
    (found,) = findings(tmp_path)
    assert found.bisect.startswith(f"rnnbench bisect torch={old} torch={new} ") == is_offered


@pytest.mark.parametrize(
    ("before", "after", "is_offered"),
    [
        ("ok", "wrong", True),
        ("ok", "inconclusive", False),
        ("wrong", "error", False),
        ("inconclusive", "wrong", False),
    ],
)
def test_no_bisection_is_offered_that_would_be_refused(tmp_path, before, after, is_offered):
    for number, verdict in ((0, before), (5, after)):
        store(tmp_path, number, [entry(verdict=verdict, target="m.py:Mine")], depth=number + 1)
    assert any(found.bisect for found in findings(tmp_path)) == is_offered
