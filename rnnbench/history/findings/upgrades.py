"""The packages under a user's code that changed where a finding began, beside the commit."""

import math
from dataclasses import dataclass, field

import pandas as pd

from rnnbench.history.findings.events import Event
from rnnbench.history.findings.locate import History
from rnnbench.store.entries import changed_parts, parts_in_words


@dataclass(frozen=True)
class Upgrades:
    parts: dict[str, tuple[str, str]] = field(default_factory=dict)
    are_the_cause: bool = False  # the code alone, timed in turns, accounts for little of it

    @classmethod
    def at(cls, history: History, event: Event) -> "Upgrades":
        row = history.rows.iloc[event.row]
        if event.axis != "commit" or event.previous is None or pd.isna(row["target"]):
            return cls()
        old, new = map(history.entries.of, (history.rows.iloc[event.previous], row))
        relative = new.get("metrics", {}).get(row["metric"], {}).get("relative")
        share = math.log(relative.get("packages", 1.0)) if relative and event.size else 0.0
        return cls(changed_parts(old, new), abs(share) > 0.75 * event.size > 0)

    def changed(self, otherwise: tuple[str, ...]) -> tuple[str, ...]:
        if self.are_the_cause:
            return tuple(self.parts) or ("packages",)
        return (*self.parts, *otherwise)

    @property
    def sentence(self) -> str:
        listed = parts_in_words(self.parts)
        if self.are_the_cause:
            return f"That is down to the packages, not the code{f': {listed}' if listed else ''}."
        return f"With it came other packages: {listed}." if listed else ""
