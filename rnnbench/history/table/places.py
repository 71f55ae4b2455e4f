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
        names = {n for facts in every for n in facts if apart_from not in (n, "environment")}
        self._varying = sorted(n for n in names if len({facts.get(n) for facts in every}) > 1)
        kinds = Counter(machine for machine, _ in hosts)
        self.several_machines = len(kinds) > 1 and apart_from != "machine"
        self._mixed = {
            name for name in kinds if kinds[name] > 1 and apart_from not in ("device", "threads")
        }
        self._names = len({repr(sorted(facts.items())) for facts in every}) < len(every)

    def of(self, row: pd.Series) -> str:
        words = [row["machine"]] if self.several_machines else []
        words += [row["hardware"]] if row["machine"] in self._mixed else []
        return ", ".join(filter(None, [*words, self.environment_of(row)]))

    def environment_of(self, row: pd.Series) -> str:
        facts = self._facts[row["setup"]]
        words = [f"{name} {facts[name]}" for name in self._varying if name in facts]
        words = words or [f"no {name}" for name in self._varying]
        return ", ".join(filter(None, words + ([row["setup"]] if self._names else [])))
