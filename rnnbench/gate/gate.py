"""`compare --measure`: builds two commits or versions of a package, and measures both."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

from asv.config import Config

from rnnbench.cases.series import ERROR_METRICS, Series
from rnnbench.errors import UsageError
from rnnbench.gate.alternate import Key, alternate
from rnnbench.gate.sides import Side, commit_sides, for_commit, stored_table, version_sides
from rnnbench.history.accepted import Acceptance
from rnnbench.history.compare.compare import compare_measured
from rnnbench.history.compare.comparison import Comparison, Gap, InTurns
from rnnbench.history.compare.sides import COLUMN_AXES, axis_of, value_of
from rnnbench.measure.plan import BASELINES, Plan
from rnnbench.runner.bench import open_bench
from rnnbench.runner.builds import UnavailableError
from rnnbench.runner.packages import Packages, combinations, first_in_matrix
from rnnbench.runner.run import Settings
from rnnbench.store.entries import Entry
from rnnbench.store.location import read_config
from rnnbench.verdicts import PASSING, with_cause

_BLIND = 0.15  # a margin above this and the threshold leaves real slowdowns unseen


@dataclass(frozen=True)
class Question:
    base: str
    head: str
    threshold: float
    accepted: Sequence[Acceptance] = ()
    tracked: Sequence[Plan | None] = (None, None)  # by BASE and by HEAD themselves
    pins: Sequence[str] = ()  # PACKAGE==VERSION, for both sides


def gate(question: Question, plan: Plan, settings: Settings, variants: Sequence[str]) -> Comparison:
    """Beside code of the user's own, its baseline is only stored, unless `variants` names it."""
    kind, names = axis_of(question.base, question.head), (question.base, question.head)
    if kind in COLUMN_AXES and kind != "commit":
        raise UsageError(
            f"--measure is for commits and versions of a package; for a {kind}, `run` on each "
            "and then `compare`"
        )
    versions = [_packages(question, kind, name) for name in names]
    aside = [name for name in BASELINES if plan.targets and name not in variants]
    compared = [series for series in plan.series if Series.parse(series).variant not in aside]
    try:
        with ExitStack() as stack:
            if kind == "commit":
                plans = [for_commit(plan, own, settings.root) for own in question.tracked]
                conf = Config.from_json({"repo": ".", **read_config(settings.root)})
                packages = {**first_in_matrix(conf), **versions[0]}
                sides = commit_sides(names, plan, settings, packages, stack)
            else:
                plans, sides = [plan, plan], version_sides(versions, plan, settings)
            openers = [
                partial(open_bench, side.env, own, side.measurements, settings.timeout)
                for side, own in zip(sides, plans)
            ]
            try:
                paired = alternate(
                    openers,
                    settings.metrics,
                    settings.devices_asked_for,
                    question.threshold,
                    compared,
                )
            finally:  # also after Ctrl-C
                settings.prepare_folder(plan)
                tables = [stored_table(side, settings) for side in sides]
    except UnavailableError as error:
        gaps = [
            Gap(series, "", str(error))
            for series in compared
            if series.endswith("cpu") or settings.devices_asked_for
        ]
        return Comparison(*names, not_compared=gaps, threshold=question.threshold, measured=True)
    base, head = (table[~table["variant"].isin(aside)] for table in tables)
    found = compare_measured(names, (base, head), paired, question.threshold, question.accepted)
    gaps = [*found.not_compared, *_too_noisy(paired, question.threshold)]
    verdicts = _entry_pairs(sides, compared)
    if set(settings.metrics) & set(ERROR_METRICS):
        gaps += _unjudged(verdicts)
    return replace(found, not_compared=gaps, notes=[*found.notes, *_standing_faults(verdicts)])


def _packages(question: Question, kind: str, side: str) -> Packages:
    own = [f"{kind}=={value_of(side)}"] * (kind != "commit")
    packages, *others = combinations([], [*own, *question.pins])
    if others:
        raise UsageError("both sides get each --with, so give one version of each other package")
    return packages


def _entry_pairs(sides: Sequence[Side], compared: Sequence[str]) -> list[tuple[Entry, Entry]]:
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


def _too_noisy(paired: dict[Key, InTurns], threshold: float) -> list[Gap]:
    limit, gaps = math.log1p(threshold), []
    for (series, metric), (change, margin, *_) in paired.items():
        if margin > max(_BLIND, limit) and change + margin > limit and change < margin:
            noise = f"± {math.expm1(margin):.0%}"
            why = f"the machine is too noisy to tell ({noise}); try a quieter one"
            if math.isinf(margin):
                why = "one side died or hung while it was timed in turns"
            gaps.append(Gap(series, metric, why))
    return gaps
