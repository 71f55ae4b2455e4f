"""`rnnbench bisect`: the first commit that is a regression against a good one."""

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from rnnbench.cases.series import METRICS, Series
from rnnbench.errors import UsageError
from rnnbench.history.compare.comparison import WORSE, Comparison, ValuePair, VerdictChange
from rnnbench.measure.plan import Plan
from rnnbench.runner.backfill import store_failure
from rnnbench.runner.bench import Bench, open_bench
from rnnbench.runner.builds.build import BrokenCommitError, UnavailableError
from rnnbench.runner.builds.commits import say_if_dirty
from rnnbench.runner.builds.packages import Packages
from rnnbench.runner.gate.pair import Question, measure_pair
from rnnbench.runner.ranges import commit_named, commits_between, is_ancestor
from rnnbench.runner.settings import Settings
from rnnbench.verdicts import FAULTY, STATUS, with_cause

Row = ValuePair | VerdictChange


@dataclass(frozen=True)
class Decision:
    commit: str
    state: Literal["good", "bad", "unknown"]
    why: str = ""  # it is unknown
    comparison: Comparison | None = None  # with GOOD
    worst: Row | None = None  # of a bad one


@dataclass(frozen=True)
class Bisection:
    good: str  # the last commit that is known to be
    left: Sequence[Decision]  # those after it, up to the first that is known to be bad

    @property
    def found(self) -> Decision | None:
        return self.left[0] if len(self.left) == 1 and self.left[0].state == "bad" else None


def search(
    good: str, commits: Sequence[str], last: Decision, decide: Callable[[str], Decision]
) -> Bisection:
    """`last` is that of the last commit, which is bad. Unknown commits are stepped around."""
    known, low, high = {len(commits) - 1: last}, -1, len(commits) - 1
    while untried := [index for index in range(low + 1, high) if index not in known]:
        # Commits that can't be measured come in runs, so the next try keeps away from them.
        taken = [low, high, *(index for index in known if low < index < high)]
        index = max(untried, key=lambda own: min(abs(own - other) for other in taken))
        known[index] = decide(commits[index])
        low = index if known[index].state == "good" else low
        high = index if known[index].state == "bad" else high
    left = [known[index] for index in range(low + 1, high + 1)]
    return Bisection(commits[low] if low >= 0 else good, left)


def bisect(question: Question, plan: Plan, packages: Packages, settings: Settings) -> Bisection:
    root, builder = settings.root, settings.commits
    commits = commits_between(root, question.base, question.head)
    if not is_ancestor(root, good := commit_named(root, question.base), commits[-1]):
        raise UsageError(
            f"{question.base} is no ancestor of {question.head}; start from their `git merge-base`"
        )
    builder.require_subject(plan)
    say_if_dirty(root)
    plan = plan.narrowed(list(map(Series.parse, question.compared(plan))))
    packages = builder.with_matrix(packages)
    try:
        with (
            builder.build(good, plan, packages, "gate/base") as build,
            open_bench(build, settings.timeout) as base,
        ):
            trial = _Trial(base, plan, packages, replace(question, base=good), settings)
            last = trial.decide(commits[-1])
            if last.state == "unknown":
                return _untried(good, commits, last)
            if last.state == "good":
                raise UsageError(f"{question.head} is no regression against {question.base}")
            return search(good, commits, last, trial.narrowed(last).decide)
    except UnavailableError as error:
        return _untried(
            good, commits, Decision(commits[-1], "unknown", f"GOOD can't be measured: {error}")
        )


def _untried(good: str, commits: Sequence[str], last: Decision) -> Bisection:
    return Bisection(good, [*(Decision(commit, "unknown") for commit in commits[:-1]), last])


@dataclass(frozen=True)
class _Trial:
    base: Bench
    plan: Plan
    packages: Packages
    question: Question
    settings: Settings
    sought: Sequence[Row] = ()  # BAD's regressions, once they are known

    def narrowed(self, bad: Decision) -> "_Trial":
        """To the series and the metrics in which BAD is bad."""
        rows = self._regressions(bad.comparison) if bad.comparison else []
        wanted = {row.metric if isinstance(row, ValuePair) else "drift" for row in rows}
        settings = replace(self.settings, metrics=[m for m in METRICS if m in wanted])
        series = dict.fromkeys(Series.parse(row.place.series) for row in rows)
        return replace(self, plan=self.plan.narrowed(list(series)), settings=settings, sought=rows)

    def _regressions(self, comparison: Comparison) -> list[Row]:
        """More memory or a larger error is one only where that metric alone was asked for."""
        asked = self.settings.metrics if len(self.settings.metrics) == 1 else ()
        worse = [v for v in comparison.values if v.metric in asked and v.outcome in WORSE]
        return [row for row in comparison.rows if row.regression or row in worse]

    def decide(self, commit: str) -> Decision:
        try:
            with (
                self.settings.commits.build(commit, self.plan, self.packages, "gate/head") as build,
                open_bench(build, self.settings.timeout) as head,
            ):
                question = replace(self.question, head=commit)
                found = self._decision(
                    commit, measure_pair([self.base, head], question, self.settings)
                )
        except UnavailableError as error:
            if isinstance(error, BrokenCommitError):
                store_failure(error, self.settings)
            found = Decision(commit, "unknown", str(error))
        state = f"can't be measured: {found.why}" if found.why else f"is {found.state}"
        print(f"{commit[:8]} {state}", file=sys.stderr)
        return found

    def _decision(self, commit: str, comparison: Comparison) -> Decision:
        rows = self._regressions(comparison)
        if not rows and not self.sought:
            self._require_good_start()
        # A commit that raises says nothing of one that is slow or wrong.
        broken = [r for r in rows if isinstance(r, VerdictChange) and r.head.verdict in STATUS]
        raising = any(
            isinstance(r, VerdictChange) and r.head.verdict in STATUS for r in self.sought
        )
        if telling := [row for row in rows if raising or not self.sought or row not in broken]:
            return Decision(commit, "bad", "", comparison, telling[0])
        sizes = {
            (r.place.series, r.metric): r.ratio for r in self.sought if isinstance(r, ValuePair)
        }
        doubts = [
            *(f"{row.place.series}: {row.head.verdict}: {row.detail}" for row in broken),
            *(f"{gap.series}: {gap.why}" for gap in comparison.not_compared),
            *(
                f"{value.place.series}: the machine is too noisy to tell (± {value.margin:.0%})"
                for value in comparison.values
                if value.ratio * (1 + value.margin)
                > sizes.get((value.place.series, value.metric), math.inf)
                and value.ratio * (1 + value.margin) > 1 + comparison.threshold
                and value.unit == "seconds"
            ),
        ]
        return Decision(commit, "unknown" if doubts else "good", next(iter(doubts), ""), comparison)

    def _require_good_start(self) -> None:
        for series, entry in self.base.measurements.entries.items():
            if entry["verdict"] in FAULTY:
                raise UsageError(
                    f"{self.question.base[:8]} is already bad: {series} is "
                    f"{with_cause(entry['verdict'], entry['cause'])}. {entry['reason'][:200]} "
                    "Give an earlier GOOD"
                )
