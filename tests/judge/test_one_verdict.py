"""Each fault, through each entry point that can express it, gets one verdict.

It gets one cause too, wherever the entry point has the evidence for it.
"""

import sys
from dataclasses import dataclass, replace
from types import ModuleType

import pytest
import torch

from rnnbench import Recurrence, check, check_model, compare_models
from rnnbench.cases.arrays import draw_arrays
from rnnbench.cases.formats import FORMATS
from rnnbench.cli.commands import parser
from rnnbench.cli.targets import check_target
from rnnbench.measure import speed
from rnnbench.measure.plan import Plan
from tests import corpus, recurrences
from tests.corpus import small_case
from tests.measuring import judged

WRONG = "wrong"
RIGHT = {"lstm": corpus.lstm(), "gru": corpus.gru(), "rnn_tanh": corpus.rnn(torch.tanh)}
RIGHT["rnn_relu"] = corpus.rnn(torch.relu)
# With no oracle, no axes or no exact answer, a cause may be out of reach, and its symptom is named.
OF_VALUES, OF_GRADIENTS = {"forward-mismatch"}, {"backward-mismatch", "missing-gradient"}
NEED_THE_ORACLE = {"gate-order": OF_VALUES, "gru-reset-before": OF_VALUES}
NEED_THE_ORACLE["narrow-accumulation"] = {"reduced-precision"}
NEED_AXES = dict.fromkeys(("detached-state", "truncated-bptt"), OF_GRADIENTS)
NEED_AXES |= dict.fromkeys(("ignored-state", "state-handoff", "row-leak", "future-leak"), OF_VALUES)


@dataclass(frozen=True)
class Found:
    verdict: str
    cause: str | None

    @classmethod
    def of(cls, report):
        return cls(report.verdict, report.cause)


@pytest.fixture
def target(monkeypatch):
    """Makes objects importable, as `planted:NAME`."""
    monkeypatch.setitem(sys.modules, "planted", module := ModuleType("planted"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(speed, "speed_beside_fused", lambda *_: "")
    return vars(module).update


def by_command_line(*arguments):
    sent = []
    check_target(parser().parse_args(["check", *arguments]), sent.append)
    return Found.of([item for item in sent if hasattr(item, "verdict")][-1])


def by_series(cell, shape, **more):
    plan = Plan([], {"mine": ["planted:impl"]}, {"own": shape}, **more)
    entry = judged(plan, f"{cell}/mine/own/float32/cpu")
    return Found(entry["verdict"], entry["cause"])


def cell_inputs(case):
    tensors = {n: torch.tensor(a).float() for n, a in draw_arrays(case, FORMATS["float32"]).items()}
    state = tuple(tensors[name] for name in case.state_names)
    weights = {name: tensors[name] for name in case.weight_shapes()}
    return {"x": tensors["x"], "state": state if len(state) > 1 else state[0], "w": weights}


def through_entry_points(cell, impl, target):
    case, right = small_case(cell), RIGHT[cell]
    target(impl=impl)

    def inputs(seq_len, batch):
        return cell_inputs(replace(case, seq_len=seq_len, batch=batch, seed=torch.initial_seed()))

    recurrence = Recurrence(inputs, reference=right, state="state", seq_lens=[10, 20])
    sizes = [f"--{name.replace('_', '-')}={size}" for name, size in case.given().items()]
    return {
        "Case": Found.of(check(impl, case)),
        "series": by_series(cell, case.given()),
        "command line": by_command_line("planted:impl", "--cell", cell, *sizes),
        "Recurrence": Found.of(check(impl, recurrence)),
        "compare_models": Found.of(compare_models(right, impl, kwargs=cell_inputs(case))),
        "check_model": Found.of(check_model(impl, kwargs=cell_inputs(case))),
    }


# check_model says nothing of a forward pass, nor of casts that the code makes in every dtype.
NOT_FOR_CHECK_MODEL = ("gate-order", "gru-reset-before", "forward-mismatch", "reduced-precision")
NOT_FOR_CHECK_MODEL += ("narrow-accumulation",)
# A cut in only one of two states is told by the oracle alone. Pieces tell a swapped final state.
ALSO = {
    "detach h": OF_GRADIENTS,
    "detach c": OF_GRADIENTS,
    "h_n and c_n swapped": {"state-handoff"},
}


@pytest.mark.parametrize("name", corpus.FAULTS)
def test_a_fault_in_a_cell(name, target):
    cell, impl, cause = corpus.FAULTS[name]
    found = through_entry_points(cell, impl, target)
    if cause in NOT_FOR_CHECK_MODEL:
        del found["check_model"]
    assert {one.verdict for one in found.values()} == {WRONG}, found
    for entry, one in found.items():
        causes = {cause}
        if entry in ("Recurrence", "compare_models", "check_model"):
            causes |= NEED_THE_ORACLE.get(cause, set()) | ALSO.get(name, set())
        if entry in ("compare_models", "check_model"):
            causes |= NEED_AXES.get(cause, set())
        assert one.cause in causes, (entry, found)


def in_float32_alone(change):
    return lambda x, state, w: RIGHT["gru"](change(x) if x.dtype == torch.float32 else x, state, w)


@pytest.mark.parametrize(
    ("impl", "expected"),
    [
        (RIGHT["gru"], Found("ok", None)),
        (in_float32_alone(lambda x: x.bfloat16().float()), Found(WRONG, "reduced-precision")),
        (
            torch.autocast("cpu", torch.bfloat16)(RIGHT["gru"]),
            Found("convention", "reduced-precision"),
        ),
    ],
    ids=["right", "a cast", "autocast"],
)
def test_an_allowance_is_the_same_everywhere(impl, expected, target):
    found = through_entry_points("gru", lambda x, state, w: impl(x, state, w), target)
    assert set(found.values()) == {expected}, found


# These show only on a path that given inputs don't take: with no state.
NEED_A_RECURRENCE = ("state kept between calls",)
OF_GRADIENTS_ALONE = ("detached-state", "truncated-bptt", "scaled-gradient", "ignored-cotangent")


@pytest.mark.parametrize("name", recurrences.FAULTS)
def test_a_fault_in_a_recurrence(name, target):
    impl, recurrence, cause = recurrences.FAULTS[name]
    if name in recurrences.LATE:
        recurrence = replace(recurrence, seq_lens=recurrences.LATE[name])
    target(impl=impl, recurrence=recurrence)
    report = check(impl, recurrence)
    assert cause in repr(report) and report.advice in repr(report)
    length = recurrence.seq_lens[-1] if recurrence.seq_lens else max(report.where.seq_len + 3, 12)
    found = {
        "Recurrence": Found.of(report),
        "command line": by_command_line("planted:impl", "--cell", "planted:recurrence"),
        "series": by_series(
            "own", {"seq_len": length, "batch": 11}, recurrences={"own": ["planted:recurrence"]}
        ),
    }
    assert set(found.values()) == {Found(WRONG, cause)}, found
    if not recurrence.reference or name in NEED_A_RECURRENCE:
        return
    torch.manual_seed(0)
    made = recurrence.inputs(length, 11)
    args, kwargs = ((), made) if isinstance(made, dict) else (made, {})
    given = [compare_models(recurrence.reference, impl, *args, kwargs=kwargs)]
    if cause in (*OF_GRADIENTS_ALONE, *OF_GRADIENTS):
        given.append(check_model(impl, *args, kwargs=kwargs))
    for one in map(Found.of, given):
        assert one.verdict == WRONG and one.cause in {cause, *NEED_AXES.get(cause, ())}, given
