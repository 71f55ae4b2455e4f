"""The verdicts, and what each means to a shell and to stored results."""

from collections.abc import Iterable

VERDICTS = ("ok", "convention", "unsupported", "inconclusive", "error", "wrong")  # best to worst
UNKNOWN = "unknown"  # for a stored value whose verdict is lost. No check gives it.
STORED_VERDICTS = (*VERDICTS[:3], UNKNOWN, *VERDICTS[3:])
PASSING = ("ok", "convention")
FAULTY = ("wrong", "error")
STATUS = {"error": "failed", "unsupported": "skipped"}  # every other verdict is stored as "ok"


def exit_status(verdicts: Iterable[str]) -> int:
    worst = max(verdicts, key=VERDICTS.index)
    return 0 if worst in PASSING else 1 if worst in FAULTY else 3


def with_cause(verdict: str, cause: str | None) -> str:
    return f"{verdict} ({cause})" if cause else verdict
