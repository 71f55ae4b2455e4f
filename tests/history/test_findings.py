import math

import numpy as np
import pytest

from rnnbench import load_results
from rnnbench.history.accepted import FILE_NAME, accept, read_accepted
from rnnbench.history.findings.find import find_findings
from rnnbench.store.save import Run, Source, save
from tests.histories import SERIES, commit_id, date_of, entry, store, store_plain
from tests.shell import commit, git

MANY = [f"lstm/v{number}/tiny/float32/cpu" for number in range(12)]


def findings(folder):
    return find_findings(folder, load_results(folder), read_accepted(folder))


def history(folder, levels, start=0, machine="box", **more):
    random = np.random.RandomState(start)
    for number, level in enumerate(levels, start):
        entries = [
            entry(series, level * random.lognormal(0, 0.01), at=number, **more) for series in MANY
        ]
        store(folder, number, entries, machine)


def test_many_series_with_one_cause_are_one_finding(tmp_path):
    history(tmp_path, [1.0] * 10 + [1.18] * 10)
    (found,) = findings(tmp_path)
    assert (
        found.title
        == f"At commit {commit_id(10)[:8]}, lstm training on tiny got 18% slower in 12 series"
    )
    assert found.needs_attention and found.confirmed and 0.003 < found.noise < 0.02
    assert found.command.startswith(
        f"rnnbench compare {commit_id(9)[:12]} {commit_id(10)[:12]} --measure"
    )


def test_noise_alone_is_no_finding(tmp_path):
    history(tmp_path, [1.0] * 25)
    assert findings(tmp_path) == []


def test_a_slowdown_that_went_away_is_recovered(tmp_path):
    history(tmp_path, [1.0] * 8 + [1.5] * 6 + [1.0] * 8)
    (found,) = findings(tmp_path)
    assert found.recovered and not found.needs_attention


def test_the_newest_point_is_unconfirmed(tmp_path):
    history(tmp_path, [1.0] * 12 + [1.4])
    (found,) = findings(tmp_path)
    assert (found.kind, found.confirmed) == ("slower", False)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"machine": "new"}, "machine"),
        ({"cpu": "Other"}, "machine"),
        ({"method": "2"}, "benchmark version"),
        ({"yardstick": 2e-4}, "the machine's speed"),
    ],
)
def test_a_new_machine_or_method_is_no_regression_of_the_code(tmp_path, change, named):
    history(tmp_path, [1.0] * 8)
    history(tmp_path, [2.0] * 8, 8, **change)
    (found,) = findings(tmp_path)
    assert not found.regression and named in found.changed


@pytest.mark.parametrize(
    ("after", "kind"),
    [
        ({"verdict": "wrong", "cause": "detached-state"}, "verdict changed"),
        ({"verdict": "wrong", "cause": "reduced-precision"}, "drift grew past its limit"),
        ({"verdict": "error"}, "started failing"),
        ({"verdict": "unsupported"}, "stopped being measured"),
        ({"drift": 10.0}, "larger error"),
        ({"drift": 6.0}, None),
    ],
)
def test_verdicts_always_count_and_drift_only_several_times_over(tmp_path, after, kind):
    store(tmp_path, 0, [entry()])
    store(tmp_path, 1, [entry(**after)])
    assert [found.kind for found in findings(tmp_path)] == [kind] * bool(kind)


def test_findings_along_torch_versions(tmp_path):
    for torch, seconds, verdict in (
        ("2.9.0", 1, "ok"),
        ("2.10.0", 2, "ok"),
        ("2.11.0", 2, "error"),
    ):
        store(tmp_path, 0, [entry(seconds=seconds, verdict=verdict, torch=torch)])
    found = [(f.kind, f.previous, f.start, f.changed) for f in findings(tmp_path)]
    assert found == [
        ("started failing", "2.10.0", "2.11.0", ("torch",)),
        ("slower", "2.9.0", "2.10.0", ("torch",)),
    ]


def test_an_accepted_finding_needs_no_attention_until_it_changes(tmp_path):
    history(tmp_path, [1.0] * 8 + [1.2] * 8)
    accept(tmp_path, findings(tmp_path)[0], 'the "safe" path')
    (found,) = findings(tmp_path)
    assert found.accepted == 'the "safe" path' and not found.needs_attention
    history(tmp_path, [1.6] * 8, 8)
    assert findings(tmp_path)[0].needs_attention


def test_a_known_fault_is_accepted_only_for_its_versions(tmp_path):
    store(tmp_path, 0, [entry(verdict="error")])
    for versions, urgent in ((">=2.13", False), ("<2.13", True)):
        rule = (
            '[[accept]]\r\nseries = "lstm/*"\r\nverdict = "error"\r\ntorch '
            f'= "{versions}"\r\nreason = "known"'
        )
        (tmp_path / FILE_NAME).write_text(rule, encoding="utf-8-sig")
        (found,) = findings(tmp_path)
        assert (found.kind, found.needs_attention, found.series) == ("fault", urgent, (SERIES,))
    (tmp_path / FILE_NAME).write_text('[[accept]]\nserie = "x"')
    with pytest.raises(ValueError, match="unknown key 'serie'"):
        findings(tmp_path)


def test_another_projects_unit_odd_values_and_removed_benchmarks(tmp_path):
    for number in range(16):
        results = {
            "track_score": [[1.0 + (number >= 8)], []],
            "time_odd": [[0, -1, math.inf], [["1", "2", "3"]]],
        }
        store_plain(tmp_path, number, results | ({"time_gone": [[1.0], []]} if number < 10 else {}))
    found = {f.kind: (f.start, f.regression) for f in findings(tmp_path)}
    assert found == {
        "changed": (commit_id(8), False),
        "stopped being measured": (commit_id(10), False),
    }


def test_a_branch_is_compared_with_its_ancestors_and_not_its_siblings(tmp_path):
    def measured(subject, **state):
        made = commit(tmp_path, subject)
        source = Source("commit", made, date_of(len(list(tmp_path.glob("results/box/*.jsonl")))))
        run = Run(source, "env", {"machine": "box", "python": "3.11"})
        save(tmp_path / "results", run, [entry(**state)])
        return made

    (tmp_path / ".gitignore").write_text("results")
    fork, tips = measured("Start"), {}
    for name, state in {
        "cut": {"verdict": "wrong", "cause": "detached-state"},
        "crash": {"verdict": "error"},
        "fine": {},
    }.items():
        git(tmp_path, "checkout", "-q", "-b", name, fork)
        tips[name] = measured(name, **state)
    git(tmp_path, "branch", "-D", "crash")
    found = findings(tmp_path / "results")
    assert {(f.previous, f.unmeasured) for f in found} == {(fork, 0)}
    assert {f.start: f.needs_attention for f in found} == {tips["cut"]: True, tips["crash"]: False}


@pytest.mark.parametrize(
    ("asked", "finished", "stopped"),
    [
        ("--suite standard", True, True),
        ("--suite standard", False, False),
        ("--suite standard --cell lstm", True, False),
        ("--suite quick", True, False),
    ],
)
def test_a_series_has_stopped_only_if_a_run_was_asked_for_it(tmp_path, asked, finished, stopped):
    store(tmp_path, 0, [entry(), entry("gru/loop/tiny/float32/cpu")], asked="--suite standard")
    store(tmp_path, 1, [entry()], asked=asked, finished=finished)
    assert [f.kind for f in findings(tmp_path)] == ["stopped being measured"] * stopped


@pytest.mark.filterwarnings("ignore:.*is missing")
def test_a_lost_verdict_neither_ends_a_fault_nor_hides_its_start(tmp_path):
    for number, cause in enumerate([None, None, "detached-state", "detached-state"]):
        store(tmp_path, number, [entry(verdict="wrong" if cause else "ok", cause=cause, drift=1)])
    for number in (1, 3):
        next(tmp_path.glob(f"box/{commit_id(number)[:8]}*.jsonl")).unlink()
    (found,) = findings(tmp_path)
    assert (found.previous, found.start, found.needs_attention) == (
        commit_id(0),
        commit_id(2),
        True,
    )
