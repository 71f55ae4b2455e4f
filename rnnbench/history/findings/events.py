"""What happened to single series. `find` groups these by cause."""

from dataclasses import dataclass
from math import nan

from rnnbench.history.compare.noise import OF_PRECISION
from rnnbench.history.findings.finding import Kind
from rnnbench.history.table.lines import State
from rnnbench.verdicts import FAULTY, PASSING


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
    recovered: bool = False
    confirmed: bool = True
    worse: bool = False
    start: int | None = None  # a row of the run where it began, if the series has none there

    @property
    def turn(self) -> str:
        """Empty for a change of value. A finding's id is made from it, so its form must stay."""
        if self.start is not None:
            return "absent"
        return " → ".join(str(state) for state in (self.before, self.after) if state)


@dataclass(frozen=True, slots=True)
class Located:
    """An event, with what its row says of the series and of the run."""

    event: Event
    label: str
    benchmark: str
    machine: str
    metric: str  # empty for another project's benchmark, as are the next four
    cell: str
    variant: str
    workload: str
    torch: str
    version: str  # of the package that is the event's axis
    after: int  # the position of the last commit before it, or -1
    at: int
    excuse: str  # why it is a known fault


def verdict_event(before: State, after: State, row: int, previous: int) -> Event:
    old, new = before.verdict, after.verdict
    kind: Kind = "verdict changed"
    if new == "error":
        kind = "started failing"
    elif new == "unsupported":
        kind = "stopped being measured"
    elif old in PASSING and new == "wrong" and after.cause in OF_PRECISION:
        kind = "drift grew past its limit"
    worse = (old in PASSING and new not in PASSING) or (new in FAULTY and old not in FAULTY)
    return Event(kind, row, previous, before=before, after=after, worse=worse)
