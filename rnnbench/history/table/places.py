"""Words for where a row was measured, as far as they tell it from the other rows."""

from collections import Counter
from collections.abc import Sequence

import pandas as pd

from rnnbench.history.table.lines import HOST
from rnnbench.history.table.setups import setups_of


class Places:
    def __init__(self, tables: Sequence[pd.DataFrame], apart_from: str = "") -> None:
        """`apart_from` is what the reader is told anyway: a package, or the machine."""
        hosts, self._facts = set(), dict[str, dict[str, str]]()
        for rows in tables:
            hosts |= set(rows[HOST].drop_duplicates().itertuples(index=False))
            self._facts |= {n: {**s.versions, **s.others} for n, s in setups_of(rows).items()}
        every = list(self._facts.values())
        names = {n for own in every for n in own if apart_from not in (n, "environment")}
        self._varying = sorted(n for n in names if len({own.get(n) for own in every}) > 1)
        kinds = Counter(machine for machine, _ in hosts)
        self.several_machines = len(kinds) > 1 and apart_from != "machine"
        self._mixed = {
            name for name in kinds if kinds[name] > 1 and apart_from not in ("device", "threads")
        }
        self._names = len({repr(sorted(own.items())) for own in every}) < len(every)

    def of(self, row: pd.Series) -> str:
        words = [row["machine"]] * self.several_machines
        words += [row["hardware"]] * (row["machine"] in self._mixed)
        return ", ".join(filter(None, [*words, self.environment_of(row)]))

    def environment_of(self, row: pd.Series) -> str:
        facts = self._facts[row["setup"]]
        words = [f"{n} {facts[n]}" if n in facts else f"no {n}" for n in self._varying]
        return ", ".join(filter(None, words + [row["setup"]] * self._names))
