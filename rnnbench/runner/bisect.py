"""`rnnbench bisect`: the first commit or release that is a regression against a good one."""

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from packaging.version import Version

from rnnbench.cases.series import METRICS, Series
from rnnbench.errors import UsageError
from rnnbench.history.change.kinds import ANSWER
from rnnbench.history.compare.comparison import Comparison, ValuePair, VerdictChange
from rnnbench.history.compare.sides import axis_of, value_of
from rnnbench.measure.plan import Plan
from rnnbench.runner.bench import Bench, open_bench
from rnnbench.runner.builds import installer, releases
from rnnbench.runner.builds.build import Build, UnavailableError
from rnnbench.runner.builds.packages import pin
from rnnbench.runner.builds.working import resolved
from rnnbench.runner.gate import Question, Sides, compare_benches, wanted_of
from rnnbench.runner.ranges import commit_named, commits_between, is_ancestor
from rnnbench.runner.settings import Settings
from rnnbench.units import counted
from rnnbench.verdicts import FAULTY, STATUS, with_cause

Row = ValuePair | VerdictChange


@dataclass(frozen=True)
class Decision:
    point: str  # a commit, or PACKAGE=VERSION
    state: Literal["good", "bad", "unknown"]
    why: str = ""  # it is unknown
    comparison: Comparison | None = None  # with the good end
    worst: Row | None = None  # of a bad one


@dataclass(frozen=True)
class Bisection:
    """It runs from the good end to the bad one, which for a fix is back in time."""

    good: str  # the last point that is known to be
    left: Sequence[Decision]  # those after it, up to the first that is known to be bad

    @property
    def found(self) -> Decision | None:
        return self.left[0] if len(self.left) == 1 and self.left[0].state == "bad" else None


def search(
    good: str, points: Sequence[str], last: Decision, decide: Callable[[str], Decision]
) -> Bisection:
    """`last` is that of the last point, which is bad. Unknown points are stepped around."""
    known, low, high = {len(points) - 1: last}, -1, len(points) - 1
    while untried := [index for index in range(low + 1, high) if index not in known]:
        # Points that can't be measured come in runs, so the next try keeps away from them.
        taken = [low, high, *(index for index in known if low < index < high)]
        index = max(untried, key=lambda place: min(abs(place - other) for other in taken))
        known[index] = decide(points[index])
        low = index if known[index].state == "good" else low
        high = index if known[index].state == "bad" else high
    left = [known[index] for index in range(low + 1, high + 1)]
    return Bisection(points[low] if low >= 0 else good, left)


def bisect(
    question: Question, plan: Plan, pins: Sequence[str], settings: Settings, fixed: bool = False
) -> Bisection:
    """With `fixed`, the question's base is the bad end."""
    is_of_commits = axis_of(question.base, question.head) == "commit"
    commits = _commits(question, settings) if is_of_commits else []
    sides = Sides(question, plan, pins, settings)
    line = commits or _releases(sides.axis, question, settings)
    good, *points = line[::-1] if fixed else line
    plan = plan.narrowed(list(map(Series.parse, plan.compared(question.variants))))
    try:
        with (
            sides.build(good, plan, "base") as build,
            open_bench(
                _in_line(build, good, line), wanted_of(plan, settings), settings.timeout
            ) as base,
        ):
            if failure := base.failure():
                raise UnavailableError(failure)
            trial = _Trial(sides, line, base, plan, replace(question, base=good), settings)
            last = trial.decide(points[-1])
            if last.state == "bad":
                return search(good, points, last, trial.narrowed(last).decide)
            if last.state == "good":
                old, new = question.base, question.head
                raise UsageError(
                    f"{old} is no worse than {new}"
                    if fixed
                    else f"{new} is no regression against {old}"
                )
    except UnavailableError as error:
        last = Decision(points[-1], "unknown", f"{short(good)} can't be measured: {error}")
    return Bisection(good, [*(Decision(point, "unknown") for point in points[:-1]), last])


def _commits(question: Question, settings: Settings) -> list[str]:
    commits = commits_between(settings.root, question.base, question.head)
    if not is_ancestor(
        settings.root, first := commit_named(settings.root, question.base), commits[-1]
    ):
        raise UsageError(
            f"{question.base} is no ancestor of {question.head}; start from their `git merge-base`"
        )
    return [first, *commits]


def _releases(package: str, question: Question, settings: Settings) -> list[str]:
    ends = (dict([pin(f"{package}=={value_of(side)}")]) for side in (question.base, question.head))
    try:
        old, new = (resolved(end, settings.index_url)[package] for end in ends)
        if Version(old) >= Version(new):
            raise UsageError(
                f"{package} {new} is not newer than {old}; give the older release first"
            )
        index = settings.index_url if package == "torch" else None
        between = releases.releases_between(package, old, new, index)
    except (UnavailableError, installer.InstallError) as error:
        raise UsageError(f"can't list the releases of {package}: {error}") from None
    size = ", which for its default build on Linux is several GB each" if package == "torch" else ""
    print(
        f"The index has {counted(len(between), 'release')} of {package} between {old} and {new}"
        f"{': ' if between else ''}{', '.join(between)}. Unless they are cached, this downloads "
        f"the two ends and about {len(between).bit_length()} of those, with what they need{size}.",
        file=sys.stderr,
    )
    return [f"{package}={version}" for version in (old, *between, new)]


def _in_line(build: Build, point: str, line: Sequence[str]) -> Build:
    """A release notes the one before it, so that no finding offers to search between them again."""
    if "=" in point and (index := line.index(point)):
        build.follows = {point.partition("=")[0]: value_of(line[index - 1])}
    return build


def _metric_of(row: Row) -> str:
    """That which has to be measured to see it."""
    if isinstance(row, VerdictChange):
        return "drift" if "drift" in row.metrics else row.metrics[0]
    return "drift" if row.metric == ANSWER else row.metric


def short(point: str) -> str:
    return point if "=" in point else point[:8]


@dataclass(frozen=True)
class _Trial:
    sides: Sides
    line: Sequence[str]
    base: Bench
    plan: Plan
    question: Question
    settings: Settings
    sought: Sequence[Row] = ()  # the bad end's regressions, once they are known
    left_out: Sequence[str] = ()  # of the bad end's answers, so these hide nothing that is sought

    def narrowed(self, bad: Decision) -> "_Trial":
        """To the series and the metrics in which the bad end is bad."""
        rows = self._regressions(bad.comparison) if bad.comparison else []
        wanted = set(map(_metric_of, rows))
        settings = replace(self.settings, metrics=[m for m in METRICS if m in wanted])
        series = dict.fromkeys(Series.parse(row.place.series) for row in rows)
        left_out = list(bad.comparison.unanswered.values()) if bad.comparison else []
        plan = self.plan.narrowed(list(series))
        return replace(self, plan=plan, settings=settings, sought=rows, left_out=left_out)

    def _regressions(self, comparison: Comparison) -> list[Row]:
        """Drift is always measured, for the verdict. Its growth counts if it is asked for."""
        return [
            row
            for row in comparison.rows
            if row.regression
            and (
                _metric_of(row) in self.settings.metrics
                if isinstance(row, ValuePair)
                else row.head.cause != "no-target"
            )
        ]

    def decide(self, point: str) -> Decision:
        self.base.wanted = wanted = wanted_of(self.plan, self.settings)
        try:
            with (
                self.sides.build(point, self.plan, "head") as build,
                open_bench(
                    _in_line(build, point, self.line), wanted, self.settings.timeout
                ) as head,
            ):
                question = replace(self.question, head=point)
                found = self._decision(
                    point, compare_benches([self.base, head], question, self.settings)
                )
        except UnavailableError as error:
            found = Decision(point, "unknown", str(error))
        state = f"can't be measured: {found.why}" if found.why else f"is {found.state}"
        print(f"{short(point)} {state}", file=sys.stderr)
        return found

    def _decision(self, point: str, comparison: Comparison) -> Decision:
        rows = self._regressions(comparison)
        if not rows and not self.sought:
            self._require_good_end()
        # A point that raises says nothing of one that is slow or wrong.
        broken = [
            row for row in comparison.verdicts if row.regression and row.head.verdict in STATUS
        ]
        raising = any(
            isinstance(r, VerdictChange) and r.head.verdict in STATUS for r in self.sought
        )
        if telling := [row for row in rows if raising or not self.sought or row not in broken]:
            return Decision(point, "bad", "", comparison, telling[0])
        sizes = {
            (r.place.series, r.metric): r.ratio for r in self.sought if isinstance(r, ValuePair)
        }
        doubts = [
            *(f"{row.place.series}: {row.head.verdict}: {row.detail}" for row in broken),
            *(f"{gap.series}: {gap.why}" for gap in comparison.not_compared),
            *(
                f"{place.series}: the answers can't be compared: {why}"
                for place, why in comparison.unanswered.items()
                if (place.series, ANSWER) in sizes and why not in self.left_out
            ),
            *(
                f"{value.place.series}: the machine is too noisy to tell (± {value.margin:.0%})"
                for value in comparison.values
                if value.ratio * (1 + value.margin)
                > sizes.get((value.place.series, value.metric), math.inf)
                and value.ratio * (1 + value.margin) > 1 + value.threshold
                and value.unit == "seconds"
            ),
        ]
        return Decision(point, "unknown" if doubts else "good", next(iter(doubts), ""), comparison)

    def _require_good_end(self) -> None:
        is_fix = self.question.base == self.line[-1]
        for series, entry in self.base.entries.items():
            if entry["verdict"] in FAULTY:
                raise UsageError(
                    f"{short(self.question.base)} is {'still' if is_fix else 'already'} bad: "
                    f"{series} is {with_cause(entry['verdict'], entry['cause'])}. "
                    f"{entry['reason'][:200]} Give {'a later NEW' if is_fix else 'an earlier GOOD'}"
                )
