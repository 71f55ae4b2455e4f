"""A finding, and the table of them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import pandas as pd

from rnnbench.history.change.kinds import Change, Move, OfResults
from rnnbench.history.compare.operators import OperatorChange
from rnnbench.units import counted

Kind = Literal[
    Move,
    OfResults,
    "verdict changed",
    "drift grew past its limit",
    "started failing",
    "stopped being measured",
    "fault",
    "creeping",
]
COLUMNS = [
    *("id", "kind", "title", "regression", "news", "ratio", "noise", "count", "recovered"),
    *("confirmed", "axis", "previous", "start", "unmeasured", "changed", "subject", "link"),
    *("machines", "series", "reason", "accepted", "command"),
    *("worst_ratio", "worst_series", "ended", "last_measured", "unpaired", "operators", "bisect"),
    *("command_note", "earlier", "distance"),
]


class Member(NamedTuple):
    """One series of a finding, in one place."""

    series: str
    where: str  # the machine and the environment, as far as they vary in the results
    ratio: float  # NaN for a change of verdict
    row: int  # its index in the table


@dataclass(frozen=True)
class Finding:
    """One cause, with all the series that it moved. Text that is not known is empty."""

    id: str
    kind: Kind
    title: str
    regression: bool
    ratio: float  # NaN for a change of verdict, as is `noise`
    noise: float
    recovered: bool
    confirmed: bool
    axis: str  # "commit", or the package along whose versions it lies
    previous: str  # the last commit or version before it
    start: str  # the first one with it; both are empty for a fault that was always there
    unmeasured: float  # the number of commits between these two
    changed: tuple[str, ...]  # all that differs between them: code, a package, the machine, …
    subject: str
    link: str
    machines: tuple[str, ...]
    series: tuple[str, ...]
    reason: str
    accepted: str  # why
    command: str
    row: int  # the index in the table of the row that shows it best
    members: tuple[Member, ...] = ()  # all of them, the worst first
    worst_ratio: float = math.nan  # `ratio` is their median
    worst_series: str = ""
    ended: str = ""  # the commit or version at which it recovered
    last_measured: str = ""  # a date, if its series are no longer measured; then it is history
    unpaired: bool = False  # of times that were not taken in turns, so the machine may be the cause
    operators: tuple[OperatorChange, ...] = ()  # those that changed most in the worst series
    bisect: str = ""  # the command that finds its commit or release among the unmeasured ones
    command_note: str = ""  # what to know before running either command
    size_left: float = 0.0  # the worst series' absolute log ratio, less what was undone since
    earlier: str = ""  # what was accepted of its series before
    distance: float = math.nan  # by which an answer changed, relative to its size
    changes: tuple[Change, ...] = ()  # what accepting it would accept

    @property
    def count(self) -> int:
        return len(self.series)

    @property
    def needs_attention(self) -> bool:
        return self.regression and not (self.recovered or self.last_measured or self.accepted)

    @property
    def marks(self) -> list[str]:
        marks = {
            "unconfirmed": not self.confirmed,
            "recovered": self.recovered,
            "no longer measured": bool(self.last_measured),
            "unpaired": self.unpaired,
            "accepted": bool(self.accepted),
        }
        return [mark for mark, applies in marks.items() if applies]

    @property
    def notes(self) -> list[str]:
        notes = [] if math.isnan(self.noise) else [f"noise {self.noise:.1%}"]
        if self.unmeasured > 0:
            notes.append(f"{counted(int(self.unmeasured), 'commit')} between not measured")
        if self.changed:
            notes.append(f"changed there: {', '.join(self.changed)}")
        return [f"id {self.id}", *notes]


def findings_table(findings: Sequence[Finding]) -> pd.DataFrame:
    rows = [
        vars(finding)
        | {
            "news": finding.needs_attention,
            "count": finding.count,
            "changed": ", ".join(finding.changed),
            "machines": ", ".join(finding.machines),
            "series": "; ".join(finding.series),
            "operators": "; ".join(map(str, finding.operators)),
        }
        for finding in findings
    ]
    return pd.DataFrame(rows, columns=COLUMNS)
