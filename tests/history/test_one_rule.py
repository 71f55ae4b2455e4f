"""`compare`, the findings and the dashboard agree."""

import numpy as np
import pytest
from rnnbench.dashboard.address import Address
from rnnbench.dashboard.live import Snapshot
from rnnbench.dashboard.views import compare as compare_view

from rnnbench import load_results
from rnnbench.cli import main
from rnnbench.history.compare.compare import compare_measured, compare_stored
from rnnbench.history.findings.find import find_findings
from tests.histories import SERIES, beside, commit_id, entry, store
from tests.history.models import GOOD, attention, measured

WORSE = {
    "seconds": lambda state, random: state["seconds"] * random.choice([1.2, 2.7, 8.3]),
    "memory": lambda state, random: state["memory"] * random.choice([1.1, 333]),
    "grad_error": lambda state, random: state["grad_error"] * random.choice([5, 94]),
    "answer": lambda state, random: state["answer"] + random.uniform(0.01, 1),
    "verdict": lambda state, random: random.choice(["wrong", "error", "unsupported"]),
}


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
