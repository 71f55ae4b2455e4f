"""The verdicts, and what each means to a shell and to stored results."""

from collections.abc import Iterable
from typing import Literal, get_args

Verdict = Literal["ok", "convention", "unsupported", "inconclusive", "error", "wrong"]
Cause = Literal[
    "relu-at-zero",
    "reduced-precision",
    "narrow-accumulation",
    "lossy-form",
    "within-budget",
    "detached-state",
    "truncated-bptt",
    "scaled-gradient",
    "missing-gradient",
    "ignored-state",
    "ignored-cotangent",
    "ignored-strides",
    "clipped",
    "gate-order",
    "missing-bias",
    "reversed-output",
    "gru-reset-before",
    "skipped-dropout",
    "forward-mismatch",
    "backward-mismatch",
    "future-leak",
    "row-leak",
    "padding-leak",
    "state-handoff",
    "step-mismatch",
    "mode-mismatch",
    "nondeterministic",
    "mutated-input",
    "non-finite",
    "shared-parameters",
    "different-weights",
    # Of a benchmark that is `unsupported`:
    "no-target",
    "needs-gpu",
]

VERDICTS: tuple[Verdict, ...] = get_args(Verdict)  # best to worst
UNKNOWN = "unknown"  # for a stored value whose verdict is lost. No check gives it.
STORED_VERDICTS = (*VERDICTS[:3], UNKNOWN, *VERDICTS[3:])
PASSING = ("ok", "convention")
FAULTY = ("wrong", "error")
OF_PRECISION = ("reduced-precision", "narrow-accumulation", "lossy-form")
STATUS = {"error": "failed", "unsupported": "skipped"}  # every other verdict is stored as "ok"


def exit_status(verdicts: Iterable[str]) -> int:
    worst = max(verdicts, key=VERDICTS.index)
    return 0 if worst in PASSING else 1 if worst in FAULTY else 3


def with_cause(verdict: str, cause: str | None) -> str:
    return f"{verdict} ({cause})" if cause else verdict
