"""Measures two builds in turns, stores both, and compares them."""

import math
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from rnnbench.cases.series import ERROR_METRICS, METRICS, ROUND_METRICS, Series
from rnnbench.history.accepted import Acceptance
from rnnbench.history.compare.compare import compare_measured
from rnnbench.history.compare.comparison import Comparison, Gap, InTurns, Paired
from rnnbench.history.compare.noise import sigmas_for
from rnnbench.history.table.load import read_folder
from rnnbench.measure.plan import BASELINES, ROUNDS, Plan
from rnnbench.runner.baselines import chained
from rnnbench.runner.bench import Bench
from rnnbench.runner.earlier import Earlier
from rnnbench.runner.measurements import has_metric
from rnnbench.runner.progress import progress_bar
from rnnbench.runner.settings import Settings
from rnnbench.runner.turns import Effort, Estimate, Key, in_turns
from rnnbench.store.entries import Entry
from rnnbench.verdicts import PASSING, with_cause

DECIDING = Effort(stages=4, restarts=3, seconds=0.7, fewest_pairs=12, new_servers=True)
_BLIND = 0.15  # a margin above this and the threshold leaves real slowdowns unseen


@dataclass(frozen=True)
class Question:
    base: str
    head: str
    threshold: float
    accepted: Sequence[Acceptance] = ()
    variants: Sequence[str] = ()  # those that were asked for by name

    def compared(self, plan: Plan) -> list[str]:
        """Beside code of the user's own, `fused` or `reference` is only stored, unless named."""
        aside = set(BASELINES) - {*self.variants, *plan.targets} if plan.targets else set()
        return [series for series in plan.series if Series.parse(series).variant not in aside]


def measure_pair(sides: Sequence[Bench], question: Question, settings: Settings) -> Comparison:
    """A time that may be past the threshold is measured again before it counts."""
    compared, limit = question.compared(sides[1].plan), math.log1p(question.threshold)

    def is_open(_: Key, found: Estimate, stage: int) -> bool:
        margin = sigmas_for(len(keys)) * found.error
        return found.change + margin > limit and (stage == 0 or found.change - margin < limit)

    try:
        _first_pass(sides, settings)
        base, head = (side.measurements.timed() for side in sides)
        keys = [key for key in head if key in base and key[0] in compared]
        estimates = in_turns(sides, keys, DECIDING, is_open)
        _relate(sides[0], sides[1], estimates, settings)
    finally:  # also after Ctrl-C
        settings.prepare_folder(sides[1].plan)
        tables = [_stored_table(side, compared, settings) for side in sides]
    paired = {key: InTurns(0.0, math.inf, math.nan, math.nan) for key in keys}
    for key, (change, error, *typical) in estimates.items():
        paired[key] = InTurns(change, sigmas_for(len(keys)) * error, *typical)
    names, times = (question.base, question.head), {(s, str(m)): t for (s, m), t in paired.items()}
    entries = [side.measurements.of(compared) for side in sides]
    found = compare_measured(names, tables, entries, times, question.threshold, question.accepted)
    gaps = [*found.not_compared, *_too_noisy(times, limit)]
    verdicts = _entry_pairs(sides, compared)
    if set(settings.metrics) & set(ERROR_METRICS):
        gaps += _unjudged(verdicts)
    return replace(found, not_compared=gaps, notes=[*found.notes, *_standing_faults(verdicts)])


def _first_pass(sides: Sequence[Bench], settings: Settings) -> None:
    """Judge and measure as `run` does, for the store. What a side has is not measured again."""
    series = list(sides[1].plan.series) if settings.devices_asked_for else sides[1].present()
    metrics = [metric for metric in METRICS if metric in ("drift", *settings.metrics)]
    with progress_bar(len(series), "judging") as bar:
        for one in series:
            for number in range(ROUNDS):
                for metric in (m for m in metrics if has_metric(one, m)):
                    for side in sides:
                        known = side.measurements.known(metric, one)
                        if not known or (
                            metric in ROUND_METRICS and len(known.get("rounds", ())) == number
                        ):
                            side.measure(metric, one)
            bar.update()


def _relate(base: Bench, head: Bench, estimates: dict[Key, Estimate], settings: Settings) -> None:
    """BASE gets its place in the history if it has none, and HEAD gets its own through BASE."""
    if base.build.name == head.build.name:
        return
    entries = base.measurements.entries
    earlier = Earlier(settings.root, settings.machine_folder, base.build)
    if stored := earlier.named(base.build.name):
        for series, metric in estimates:
            if relative := stored.relative(entries[series], metric):
                base.measurements.set_relative(series, metric, relative)
    lacking = [(s, m) for s, m in estimates if "relative" not in base.measurements.known(m, s)]
    settings.baselines().relate(
        base, [k for k in lacking if earlier.has_ratios(entries[k[0]], k[1])]
    )
    for (series, metric), estimate in estimates.items():
        if entries[series].get("shape") == head.measurements.entries[series].get("shape"):
            own = base.measurements.known(metric, series).get("relative")
            head.measurements.set_relative(series, metric, chained(estimate, base.build.name, own))


def _stored_table(side: Bench, compared: Sequence[str], settings: Settings) -> pd.DataFrame:
    """Keep a side's results for the dashboard, and return the compared ones alone as a table."""
    if entries := side.measurements.take_unsaved():
        settings.store(side.build, entries)
    with tempfile.TemporaryDirectory() as scratch:
        replace(settings, results=Path(scratch)).store(side.build, side.measurements.of(compared))
        rows = read_folder(Path(scratch))[0]
    return rows[rows["metric"].isin(["drift", *settings.metrics])]  # BASE may have more


def _entry_pairs(sides: Sequence[Bench], compared: Sequence[str]) -> list[tuple[Entry, Entry]]:
    base, head = (side.measurements.entries for side in sides)
    return [
        (base[series], head[series]) for series in compared if series in base and series in head
    ]


def _unjudged(pairs: Sequence[tuple[Entry, Entry]]) -> list[Gap]:
    """An inconclusive side could hide the very fault that the gate is there to stop."""
    return [
        Gap(head["series"], "drift", f"inconclusive on {name}: {entry['reason']}")
        for base, head in pairs
        for name, entry in (("BASE", base), ("HEAD", head))
        if entry["verdict"] == "inconclusive" and head["verdict"] not in PASSING
    ]


def _standing_faults(pairs: Sequence[tuple[Entry, Entry]]) -> list[str]:
    return [
        f"{head['series']}: {with_cause('wrong', head['cause'])}, and was wrong on BASE too"
        for base, head in pairs
        if base["verdict"] == head["verdict"] == "wrong"
    ]


def _too_noisy(paired: Paired, limit: float) -> list[Gap]:
    gaps = []
    for (series, metric), (change, margin, *_) in paired.items():
        if margin > max(_BLIND, limit) and change + margin > limit and change < margin:
            noise = f"± {math.expm1(margin):.0%}"
            why = f"the machine is too noisy to tell ({noise}); try a quieter one"
            if math.isinf(margin):
                why = "one side died or hung while it was timed in turns"
            gaps.append(Gap(series, metric, why))
    return gaps
