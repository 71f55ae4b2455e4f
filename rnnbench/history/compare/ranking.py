"""The variants of one workload, fastest first, and which of them is the one to take."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from rnnbench.history.change.noise import is_blind, sigmas_for
from rnnbench.history.change.values import InTurns, judge_pairs, side_by_side
from rnnbench.history.table.lines import baselines, label
from rnnbench.history.table.samples import Entries
from rnnbench.store.entries import Speedup

ERROR_OF = {"train_time": "grad_error", "inference_time": "output_error"}
_UNEVEN = 1.15  # a machine whose own speed differed by more than this is the likely cause


@dataclass(frozen=True)
class Against:
    """One variant's time over another's."""

    other: str
    ratio: float
    margin: float  # the relative change that noise could explain
    outcome: str  # slower, faster or same
    pace: float  # how many times the machine's own speed differed between the two

    @property
    def is_unclear(self) -> bool:
        return self.outcome == "same" and is_blind(math.log1p(self.margin))

    @property
    def words(self) -> str:
        gap = f"{max(self.ratio, 1 / self.ratio):.3g}×"
        if self.outcome != "same":
            return f"{gap} {self.outcome} than {self.other}"
        if not self.is_unclear:
            return f"as fast as {self.other}, within noise"
        why = "their rounds scatter"
        if self.pace > _UNEVEN:
            why = f"the machine's own speed differed {self.pace:.2g}× between them"
        noise = f"noise could explain {1 + self.margin:.3g}×"
        return f"can't tell: {gap} from {self.other}, but {why}, and {noise}"


@dataclass(frozen=True)
class Standing:
    variant: str
    row: int  # the index of its time
    error: float
    memory: float  # NaN where it has none
    is_eligible: bool  # it passes, no newer commit of it is faulty, and it keeps to the budget
    to_fastest: Against  # to the fastest that is eligible
    to_baseline: Against | None

    @property
    def may_be_fastest(self) -> bool:
        return self.is_eligible and self.to_fastest.outcome == "same"


@dataclass(frozen=True)
class Ranking:
    standings: Sequence[Standing]  # of the variants that have both a time and an error
    budget: float | None
    is_from_turns: bool = False  # its ratios are from the table's `speedup`, and not its times

    @property
    def leaders(self) -> list[Standing]:
        return [one for one in self.standings if one.may_be_fastest]

    @property
    def is_unclear(self) -> bool:
        return any(one.to_fastest.is_unclear for one in self.leaders[1:])

    @property
    def conclusion(self) -> str:
        names = [one.variant for one in self.leaders]
        within = "" if self.budget is None else f" within a budget of {self.budget:g}"
        if not names:
            return f"No variant is known to be correct{within}"
        if len(names) == 1:
            return f"{names[0]} is the fastest correct variant{within}"
        listed = f"{', '.join(names[:-1])} and {names[-1]}"
        if self.is_unclear:
            return f"The times are too noisy to tell which of {listed} is fastest{within}"
        return f"{listed} tie for fastest{within}, within noise"


def rank(entries: Entries, rows: pd.DataFrame, time: str, budget: float | None = None) -> Ranking:
    """`rows` are `as_of_now`, with one for each variant and metric."""
    values = {(row.variant, row.metric): row.value for row in rows.itertuples()}
    times = rows[(rows["metric"] == time) & (rows["shown"] > 0)]
    times = times.assign(
        value=times["shown"],
        relative=math.nan,  # a ratio to an earlier build says nothing of another variant
        error=[values.get((name, ERROR_OF[time]), math.nan) for name in times["variant"]],
    ).dropna(subset="error")
    if times.empty:
        return Ranking([], budget)
    speedups = _speedups(entries, times)
    order = [-speedups[name]["ratio"] for name in times["variant"]] if speedups else times["value"]
    times = times.assign(order=order).sort_values("order")
    eligible = times["is_sound"] & (times["error"] <= (math.inf if budget is None else budget))
    names, usual = times["variant"].tolist(), baselines(times).tolist()
    to_fastest = _against(times, [eligible.argmax()] * len(times), speedups)
    to_usual = _against(times, [names.index(n) if n in names else 0 for n in usual], speedups)
    standings = [
        Standing(
            name,
            times.index[place],
            times["error"].iloc[place],
            values.get((name, "memory"), math.nan),
            bool(eligible.iloc[place]),
            to_fastest[place],
            to_usual[place] if usual[place] in names and usual[place] != name else None,
        )
        for place, name in enumerate(names)
    ]
    return Ranking(standings, budget, bool(speedups))


def stored_budget(entries: Entries, rows: pd.DataFrame) -> float | None:
    """The relative error with which these rows were judged, if that is one number."""
    judged = rows[rows["target"].notna()].drop_duplicates("variant").to_dict("records")
    budgets = {entries.of(row).get("budget") for row in judged}
    numbers = [budget for budget in budgets if isinstance(budget, float)]
    return numbers[0] if len(numbers) == 1 else None


def _speedups(entries: Entries, times: pd.DataFrame) -> dict[str, Speedup]:
    """A model's variants are timed in turns with each other. Empty unless all of these were."""
    found = {}
    for row in times.to_dict("records"):
        measured = entries.of(row).get("metrics", {}).get(row["metric"], {})
        if "speedup" not in measured:
            return {}
        found[row["variant"]] = measured["speedup"]
    return found if times["file"].nunique() == 1 else {}


def _against(
    times: pd.DataFrame, others: Sequence[int], speedups: Mapping[str, Speedup]
) -> list[Against]:
    """Each row against the one at its place in `others`."""
    pairs, turns = side_by_side(times.iloc[list(others)], times), {}
    for pair in pairs.to_dict("records") if speedups else ():
        ours, theirs = speedups[pair["variant"]], speedups[pair["variant_base"]]
        change = math.log(theirs["ratio"] / ours["ratio"])
        margin = sigmas_for(1) * math.hypot(ours["noise"], theirs["noise"])
        seconds = pair["value_base"], pair["value"]
        turns[label(pair), pair["metric"]] = InTurns(change, margin, *seconds)
    judged = judge_pairs(pairs, paired=turns)
    paces = (judged["yardstick"] / judged["yardstick_base"]).mask(judged["paired"]).fillna(1)
    return [
        Against(pair.variant_base, pair.ratio, pair.margin, pair.outcome, max(pace, 1 / pace))
        for pair, pace in zip(judged.itertuples(), paces)
    ]
