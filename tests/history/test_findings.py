import math
from contextlib import chdir

import numpy as np
import pytest

from rnnbench import load_results
from rnnbench.cli import main
from rnnbench.history.accepted import FILE_NAME, Acceptance, accept, read_accepted
from rnnbench.history.compare.neighbours import like_for_like
from rnnbench.history.findings.find import find_findings
from rnnbench.history.summary import state_sentence
from rnnbench.store.save import Run, Source, save
from tests.histories import SERIES, commit_id, date_of, entry, store, store_plain
from tests.shell import ROOT, commit, git

MANY = [f"lstm/v{number}/tiny/float32/cpu" for number in range(12)]


def findings(folder):
    return find_findings(folder, load_results(folder), read_accepted(folder))


def by_id(folder, finding, reason, **size):
    """As earlier releases accepted."""
    with chdir(folder):
        accept(folder, [Acceptance(reason, finding=finding, **size)], "")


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
    assert found.title == (
        f"Since commit {commit_id(10)[:8]}, training a v6 LSTM (tiny) is 19% slower. "
        "11 more series moved with it, by 18% at the median."
    )
    assert found.needs_attention and found.confirmed and 0.003 < found.noise < 0.02
    assert found.command.startswith(
        f"rnnbench compare {commit_id(9)[:12]} {commit_id(10)[:12]} --cell lstm --variant v6"
    )


def test_noise_alone_is_no_finding(tmp_path):
    history(tmp_path, [1.0] * 25)
    assert findings(tmp_path) == []


def test_a_slowdown_that_went_away_is_recovered(tmp_path):
    history(tmp_path, [1.0] * 8 + [1.5] * 6 + [1.0] * 8)
    (found,) = findings(tmp_path)
    assert found.recovered and not found.needs_attention


def test_a_slowdown_that_was_partly_undone_is_told_and_ranked_by_what_is_left(tmp_path):
    lines = [1] * 8 + [10] * 8 + [2] * 8, [1] * 8 + [5] * 8 + [1] * 8, [1] * 20 + [3] * 4
    for number, levels in enumerate(zip(*lines)):
        store(tmp_path, number, [entry(s, own, at=number) for s, own in zip(MANY, levels)])
    lasting, eased = (one for one in findings(tmp_path) if one.needs_attention)
    assert lasting.start == commit_id(20)
    assert eased.title == (
        f"From commit {commit_id(8)[:8]}, training a v0 LSTM (tiny) was 10.0× slower. "
        f"Partly undone at commit {commit_id(16)[:8]}, so it is 2.0× slower. "
        "1 more series moved with it, by 5.0×; 1 recovered since."
    )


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
    with chdir(tmp_path):
        main(["accept", findings(tmp_path)[0].id, "--reason", 'the "safe" path', "--results", "."])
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


def test_the_recorded_example_keeps_its_ids_and_its_scatter_is_no_larger_error():
    found = findings(ROOT / "dashboard/example")
    assert {"96a05d7f", "cd9e8413", "cdd9790b", "9b4360c3", "b6130725"} <= {f.id for f in found}
    assert not [f for f in found if f.kind.endswith(" error")]


@pytest.mark.parametrize(
    ("errors", "expected"),
    [
        ([2e-7, 3e-6], [("larger error", 1, True)]),
        ([2e-7, 2e-7, 3e-6, 2.5e-6, 3e-7], [("larger error", 2, False)]),
        ([3e-6, 2e-7], [("smaller error", 1, False)]),
        ([2e-7, 5e-7, 1.2e-6, 3e-6], [("larger error", 3, True)]),
        ([2e-7, 6e-7, 1.5e-7, 5e-7], []),
        ([0.0, 1e-7, 2e-9], []),  # less than one rounding is luck
        ([0.0, 1e-5], [("larger error", 1, True)]),
    ],
)
def test_a_rounding_error_that_grows_several_times_over(tmp_path, errors, expected):
    for number, error in enumerate(errors):
        store(tmp_path, number, [entry(grad_error=error)])
    found = findings(tmp_path)
    assert [(f.kind, f.start, f.needs_attention) for f in found] == [
        (kind, commit_id(at), urgent) for kind, at, urgent in expected
    ]
    assert all(1 < max(f.ratio, 1 / f.ratio) < math.inf for f in found)
    assert all("--metric grad_error" in f.command for f in found)


def test_a_wrong_results_error_is_told_by_its_verdict_alone(tmp_path):
    store(tmp_path, 0, [entry(grad_error=1e-7)])
    store(tmp_path, 1, [entry(grad_error=0.5, verdict="wrong", cause="detached-state")])
    assert [f.kind for f in findings(tmp_path)] == ["verdict changed"]


def test_times_that_the_interpreter_skips_are_no_finding(tmp_path):
    store(tmp_path, 0, [entry()])
    store(tmp_path, 1, [entry(interpret_triton=True)])
    store(tmp_path, 1, [entry(interpret_triton=True, torch="2.14.0")])
    store(tmp_path, 1, [entry(torch="2.15.0")])
    store(tmp_path, 2, [entry(interpret_triton=True)])
    assert findings(tmp_path) == []


def test_a_made_up_workload_name_is_spelled_out(tmp_path):
    case = {"seq_len": 32, "batch": 16, "input_size": 32, "hidden_size": 64, "bias": False}
    series = "gru/Mine/t32-b16-i32-h64-3f4daa/float32/cpu"
    store(tmp_path, 0, [entry(series, verdict="error", target="m.py:Mine", case=case)])
    (found,) = findings(tmp_path)
    assert ", Mine (32 steps, batch 16, input 32, hidden 64, no bias) fails" in found.title
    assert "--target m.py:Mine --seq-len 32" in found.command and "--no-bias" in found.command


def plain(folder, *runs, start=0, **more):
    for number, values in enumerate(runs, start):
        store_plain(folder, number, {name: [[v], []] for name, v in values.items()}, **more)


@pytest.mark.parametrize("before", [1, 2, 3])
def test_a_finding_keeps_its_commit_and_id_as_the_history_grows(tmp_path, before):
    plain(tmp_path, *[{"time_x": 1.0}] * before, *[{"time_x": 2.0}] * 30)
    rows = load_results(tmp_path)
    found = [find_findings(tmp_path, rows[: before + n]) for n in (1, 2, 3, 4, 5, 7, 30)]
    assert len({one.id for (one,) in found}) == 1
    assert found[-1][0].start == commit_id(before) and found[-1][0].needs_attention


def test_a_steady_creep_is_one_finding_that_keeps_its_id(tmp_path):
    values = np.linspace(1, 1.3, 60) * np.random.RandomState(0).lognormal(0, 0.01, 60)
    plain(tmp_path, *({"time_x": value} for value in values))
    (found,) = findings(tmp_path)
    assert (found.kind, found.needs_attention) == ("creeping", True)
    assert found.ratio == pytest.approx(1.3, 0.03) and "% slower, with no single" in found.title
    assert [f.id for f in find_findings(tmp_path, load_results(tmp_path)[5:45])] == [found.id]


def test_the_worst_series_leads_the_title_and_sets_the_rank(tmp_path):
    for number in range(14):
        many = {f"time_{n}": 1.3 if number >= 5 else 1.0 for n in range(27)}
        more = {"time_worst": 140.0 if number >= 5 else 1.0, "time_lone": 1 + 0.44 * (number >= 9)}
        plain(tmp_path, many | more, start=number)
    first, second = findings(tmp_path)
    assert "time_worst is 140× slower. 27 more series" in first.title
    assert (first.worst_series, first.worst_ratio) == ("time_worst", pytest.approx(140))
    assert first.ratio == pytest.approx(1.3) and len(first.members) == 28
    assert second.worst_series == "time_lone"


def test_a_fault_names_its_environments_and_can_be_history(tmp_path):
    for number in (0, 48):
        for python, value in (("2.7", None), ("3.3", None), ("3.11", 1.0)):
            plain(tmp_path, {"time_x": value}, start=number, pins={}, python=python)
    said = "In every run with python 2.7 and python 3.3, time_x fail"
    (found,) = findings(tmp_path)
    assert found.title == f"{said}s." and found.needs_attention
    plain(tmp_path, {"time_x": 1.0}, start=20_000, pins={})
    (found,) = findings(tmp_path)
    assert found.title == f"{said}ed. It was last measured on 2023-11-16."
    assert not found.needs_attention and not found.recovered


def test_a_title_names_machines_and_versions_only_where_others_differ(tmp_path):
    for torch in ("2.8.0", "2.13.0"):
        store(tmp_path, 0, [entry(verdict="error", torch=torch)], machine="node")
    assert findings(tmp_path)[0].title.startswith("In every run, a ")
    store(tmp_path, 0, [entry()])
    assert findings(tmp_path)[0].title.startswith("In every run on node, a ")
    store(tmp_path, 0, [entry(verdict="error", torch="2.8.0")], machine="other")
    assert findings(tmp_path)[0].title.startswith("In every run on 2 machines, a ")


WRONG, ERROR = {"verdict": "wrong", "cause": "detached-state"}, {"verdict": "error"}


@pytest.mark.parametrize(
    ("states", "expected"),
    [
        ([{}, WRONG, {}], [(1, 2, "passed no gradient through its state. Mended at commit")]),
        ([WRONG, {}], [(1, 1, "passed no gradient through its state. Mended at commit")]),
        ([{}, ERROR, WRONG], [(2, None, "passes no"), (1, 2, "failed. Then, at commit")]),
        ([{}, WRONG, ERROR, WRONG], [(1, None, "passes no"), (2, 3, "failed")]),
        ([WRONG, ERROR, WRONG], [(None, None, "passes no"), (1, 2, "failed")]),
        ([{}, WRONG, {}, WRONG], [(3, None, "passes no"), (1, 2, "Mended")]),
        ([{}, WRONG, {"verdict": "inconclusive"}], [(1, None, "passes no"), (2, None, "clear")]),
        ([{}, WRONG | {"untimed": True}], [(1, None, "passes no")]),
    ],
)
def test_only_the_fault_that_is_there_now_is_current(tmp_path, states, expected):
    for number, state in enumerate(states):
        store(tmp_path, number, [entry(**state)])
    found = findings(tmp_path)
    assert [(f.start, f.ended) for f in found] == [
        tuple("" if at is None else commit_id(at) for at in own[:2]) for own in expected
    ]
    assert all(own[2] in f.title for f, own in zip(found, expected))
    assert [f.needs_attention for f in found] == [
        own[1:] == (None, "passes no") for own in expected
    ]


def lose_dropout(folder, causes):
    for torch, cause in zip(("2.7.0", "2.8.0", "2.16.0+cpu"), (None, *causes)):
        state = {"verdict": "wrong", "cause": cause, "untimed": True} if cause else {}
        series = [f"gru/{variant}/dropout-1/float32/cpu" for variant in ("compiled", "exported")]
        store(folder, 0, [entry(one, torch=torch, **state) for one in series])


@pytest.mark.parametrize("first", ["skipped-dropout", "forward-mismatch"])
def test_one_cause_across_variants_and_metrics_is_one_finding(tmp_path, first):
    lose_dropout(tmp_path / "old", ["forward-mismatch"] * 2)
    lose_dropout(tmp_path / "new", [first, "skipped-dropout"])
    (found,), (old,) = findings(tmp_path / "new"), findings(tmp_path / "old")
    assert found.title == (
        "Since torch 2.8, a compiled or exported GRU skips dropout between layers. "
        "Still so in 2.16. It shows in 2 series."
    )
    assert found.id == old.id
    by_id(tmp_path / "new", old.id, "torch's", count=old.count)
    assert [f.accepted for f in findings(tmp_path / "new")] == ["torch's"]


def test_released_ids_each_accept_their_own_part_of_a_cause(tmp_path):
    for torch, verdict in (("1.13.1+cu117", "unsupported"), ("2.8.0+cu128", "wrong")):
        state = {"verdict": verdict, "cause": "skipped-dropout" if verdict == "wrong" else None}
        series = [f"gru/{variant}/dropout-1/float32/cpu" for variant in ("compiled", "exported")]
        store(tmp_path, 0, [entry(one, torch=torch, **state) for one in series])
    by_id(tmp_path, "208060c8", "known", count=1)
    assert [(f.id, f.needs_attention) for f in findings(tmp_path)] == [
        ("404250c0", True),
        ("208060c8", False),
    ]
    by_id(tmp_path, "404250c0", "known", count=1)
    assert [f.accepted for f in findings(tmp_path)] == ["known"]


def test_a_clean_run_after_a_discarded_one_is_the_latest(tmp_path):
    store(tmp_path, 0, [entry()])
    store(tmp_path, 5, [entry(at=5, **WRONG)], kind="dirty")
    assert findings(tmp_path)[0].title.startswith("Since the uncommitted changes of 2023-11-15")
    store(tmp_path, 0, [entry(at=6)])
    assert findings(tmp_path) == []
    assert f"of commit {commit_id(0)[:8]}" in state_sentence(load_results(tmp_path))


def test_a_reference_that_a_recurrence_lacks_is_no_finding(tmp_path):
    for number, verdict in enumerate(("ok", "unsupported")):
        store(tmp_path, number, [entry(), entry("scan/reference/x/float32/cpu", verdict=verdict)])
    assert findings(tmp_path) == []
    assert "all 1 series right" in state_sentence(load_results(tmp_path))


def test_history_runs_along_first_parents_whatever_the_dates(tmp_path):
    folder, made = tmp_path / "results", {}
    (tmp_path / ".gitignore").write_text("results")
    made["start"] = commit(tmp_path, "start")
    git(tmp_path, "checkout", "-q", "-b", "side")
    made |= {name: commit(tmp_path, name) for name in ("side 1", "side 2", "side 3")}
    git(tmp_path, "checkout", "-q", "main")
    made |= {name: commit(tmp_path, name) for name in ("main 1", "main 2")}
    git(tmp_path, "merge", "-q", "--no-ff", "-m", "merge", "side")
    made["merge"] = git(tmp_path, "rev-parse", "HEAD")
    for (name, own), date in zip(made.items(), (9, 1, 3, 5, 4, 2, 0)):
        wrong = name in ("side 2", "side 3", "merge")
        store(folder, date, [entry(**WRONG if wrong else {})], commit=own)
    rows = load_results(folder).drop_duplicates("commit")
    assert list(rows["subject"]) == [
        "start",
        "main 1",
        "main 2",
        "side 1",
        "side 2",
        "side 3",
        "merge",
    ]
    assert list(rows["depth"][rows["mainline"]]) == [0, 1, 2, 3]
    charted = like_for_like(rows, "commit")
    assert list(charted["subject"]) == ["start", "main 1", "main 2", "merge"]
    (found,) = findings(folder)
    assert (found.previous, found.start, found.unmeasured) == (made["main 2"], made["merge"], 0)


def test_the_example_tells_each_fault_once_and_truly():
    titles = {f.id: f.title for f in findings(ROOT / "dashboard/example") if f.needs_attention}
    assert len(titles) == 11
    (dropout,) = (title for title in titles.values() if "skips dropout" in title)
    assert "every version that has it" in dropout and "GRU or LSTM" in dropout
    assert "Mended in torch 2.13. Still so with torch 2.11 on intel" in titles["96a05d7f"]
    assert titles["3ad4a68c"].startswith("From torch 2.0, inference with a fused LSTM (streaming)")
    assert "Still so in 2.16, by 3.2×" in titles["3ad4a68c"]


def test_a_faults_command_needs_a_gpu_only_where_the_fault_does(tmp_path):
    found = findings(ROOT / "dashboard/example")
    assert [f.id for f in found if "cuda" in f.command] == []
    store(tmp_path, 0, [entry(), entry(SERIES.replace("cpu", "cuda"), verdict="wrong")])
    assert "--device cuda" in findings(tmp_path)[0].command


def test_a_step_within_the_threshold_keeps_no_finding_open(tmp_path):
    for number in range(24):
        large, small = 1 + 0.5 * (8 <= number < 16), 1 + 0.04 * (number >= 8)
        plain(tmp_path, {"time_large": large, "time_small": small}, start=number)
    (found,) = findings(tmp_path)
    assert found.count == 2 and found.recovered and not found.needs_attention
