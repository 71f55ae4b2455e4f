"""What happened to single series. `findings` groups these by cause."""

from dataclasses import dataclass
from math import nan

from rnnbench.verdicts import FAULTY, PASSING, with_cause

_OF_PRECISION = ("reduced-precision", "narrow-accumulation")


@dataclass(frozen=True, slots=True)
class Event:
    kind: str
    row: int  # in the table: the first row of the new state
    previous: int | None  # the last row of the old one
    ratio: float = nan
    noise: float = nan
    detail: str = ""  # such as "ok → wrong (detached-state)"
    changed: tuple[str, ...] = ("code",)
    recovered: bool = False
    confirmed: bool = True
    worse: bool = False
    start: int | None = None  # a row of the run where it began, if the series has none there


def verdict_event(before: tuple[str, str], after: tuple[str, str], **facts: object) -> Event:
    """`before` and `after` are (verdict, cause), with "" for no cause."""
    (old, _), (new, cause) = before, after
    kind = "verdict changed"
    if new == "error":
        kind = "started failing"
    elif new == "unsupported":
        kind = "stopped being measured"
    elif old in PASSING and new == "wrong" and cause in _OF_PRECISION:
        kind = "drift grew past its limit"
    detail = f"{with_cause(*before)} → {with_cause(*after)}"
    worse = (old in PASSING and new not in PASSING) or (new in FAULTY and old not in FAULTY)
    return Event(kind, detail=detail, worse=worse, **facts)  # type: ignore[arg-type]
