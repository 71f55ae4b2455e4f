"""What happened to single series. `find` groups these by cause."""

from dataclasses import dataclass
from math import hypot, log, nan

import numpy as np
import pandas as pd

from rnnbench.history.change.kinds import THRESHOLD
from rnnbench.history.change.verdicts import way_of_verdicts
from rnnbench.history.findings.finding import Kind
from rnnbench.history.table.lines import State
from rnnbench.verdicts import OF_PRECISION, PASSING

CONFIRMING, CONFIRMING_PAIRED = 4, 2  # runs since a change of a time


@dataclass(frozen=True, slots=True)
class Event:
    kind: Kind
    row: int  # in the table: the first row of the new state
    previous: int | None  # the last row of the old one
    ratio: float = nan
    noise: float = nan
    before: State | None = None  # with `after`, for a change of verdict
    after: State | None = None
    axis: str = "commit"  # or a package
    changed: tuple[str, ...] = ("code",)
    confirmed: bool = True
    worse: bool = False
    start: int | None = None  # a row of the run where it began, if the series has none there
    last: int | None = None  # the newest row that has it, if that isn't `row`
    end: int | None = None  # the first row at which it had recovered
    then: State | None = None  # and the verdict there
    span: tuple[int, int] | None = None  # the first and last row of a creep or a standing fault
    unpaired: bool = False
    now: tuple[int, float] | None = None  # a later row that has another ratio, and that ratio
    margin: float = 0.0  # as a `Change` has it
    threshold: float = THRESHOLD
    distance: float = nan  # by which an answer changed
    detail: str = ""

    @property
    def recovered(self) -> bool:
        return self.end is not None

    @property
    def newest(self) -> int:
        return self.row if self.last is None else self.last

    @property
    def size(self) -> float:
        """0 for a change of verdict."""
        return abs(log(self.ratio)) if self.ratio > 0 else 0.0

    @property
    def size_left(self) -> float:
        return abs(log(self.now[1])) if self.now and not self.recovered else self.size

    @property
    def turn(self) -> str:
        """Empty for a change of value. A finding's id is made from it, so its form must stay."""
        if self.start is not None:
            return "absent"
        return " → ".join(str(state.in_ids) for state in (self.before, self.after) if state)


@dataclass(frozen=True, slots=True)
class Located:
    """An event, with what its row says of the series and of the run."""

    event: Event
    label: str
    benchmark: str
    machine: str
    metric: str  # empty for another project's benchmark, as are the next six
    cell: str
    variant: str
    workload: str
    torch: str
    dtype: str
    device: str
    where: str  # its machine and environment, as far as they vary
    environment: str  # the same without the machine
    state: State  # in the newest row that has it, whose cause may be the more exact
    reason: str
    gone: bool  # its series is no longer measured there
    place: str  # the commit or version at which it began; empty if it was always there
    after: int  # the position of the last commit before it, or -1
    at: int
    excuse: str  # why it is a known fault
    is_own: bool  # a user's code, and no built-in variant
    accepted: str = ""  # why, by any acceptance
    earlier: str = ""  # what was accepted of its series before


def is_confirmed(first: int, length: int, paired: bool) -> bool:
    """Whether enough of a line's runs show a time's change that begins at the `first`."""
    since = length - first
    return since >= CONFIRMING_PAIRED if paired else since >= CONFIRMING and first > 1


def pair_event(pair: pd.Series) -> Event:
    """Of two rows whose values were judged to differ."""
    errors = hypot(pair["relative_noise"], pair["relative_noise_base"])
    is_time = pair["unit"] == "seconds" and pair["metric"] != "compile_time"
    return Event(
        pair["outcome"],
        pair["row"],
        pair["row_base"],
        pair["ratio"],
        errors if pair["paired"] else np.fmax(pair["noise"], pair["noise_base"]) / 2,
        confirmed=pair["way"] != "unclear",
        worse=pair["way"] == "worse",
        unpaired=is_time and not pair["paired"],
        margin=pair["margin"],
        threshold=pair["threshold"],
    )


def verdict_event(before: State, after: State, row: int, previous: int, passed: bool) -> Event:
    """`passed` says whether the series has ever passed before."""
    old, new = before.verdict, after.verdict
    kind: Kind = "verdict changed"
    if new == "error":
        kind = "started failing"
    elif new == "unsupported":
        kind = "stopped being measured"
    elif old in PASSING and new == "wrong" and after.cause in OF_PRECISION:
        kind = "drift grew past its limit"
    # A fault that gives way to a skip is still worse than what once passed.
    against = State("ok") if passed and new == "unsupported" else before
    worse = way_of_verdicts(against, after) in ("worse", "unclear")
    return Event(kind, row, previous, before=before, after=after, worse=worse)


Group = list[Located]
Step = tuple[int, int]  # two rows: the last before it, and the first after it
