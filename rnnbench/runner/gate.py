"""`compare --measure`: builds two commits or versions of a package, measures and compares them."""

import math
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from rnnbench.cases.series import ERROR_METRICS, METRICS
from rnnbench.errors import UsageError
from rnnbench.history.accepted import Acceptance
from rnnbench.history.accepting import with_accepted
from rnnbench.history.change.kinds import THRESHOLD
from rnnbench.history.change.noise import is_too_noisy, sigmas_for
from rnnbench.history.change.values import InTurns, Paired, threshold_for
from rnnbench.history.compare.compare import compare_measured
from rnnbench.history.compare.comparison import Comparison, Gap
from rnnbench.history.compare.sides import COLUMN_AXES, axis_of, value_of
from rnnbench.history.table.load import read_folder
from rnnbench.measure.plan import ROUNDS, Plan
from rnnbench.runner.bench import Bench, Key, Wanted, open_bench, timed_in_both
from rnnbench.runner.builds.build import Build, UnavailableError
from rnnbench.runner.builds.commits import say_if_dirty
from rnnbench.runner.builds.packages import one_of_each
from rnnbench.runner.ranges import commit_named
from rnnbench.runner.record import Deciding, record
from rnnbench.runner.selection import require_places
from rnnbench.runner.settings import Settings
from rnnbench.runner.tracked import as_named_by
from rnnbench.store.entries import Entry, with_metrics
from rnnbench.store.save import save
from rnnbench.verdicts import PASSING, with_cause

_SIDES = "base", "head"


@dataclass(frozen=True)
class Question:
    base: str
    head: str
    threshold: float | None  # for all series, in place of their own
    accepted: Sequence[Acceptance] = ()
    variants: Sequence[str] = ()  # those that were asked for by name


class Sides:
    """Builds commits, or the working tree on versions of a package. Both sides get the `pins`."""

    def __init__(self, question: Question, plan: Plan, pins: Sequence[str], settings: Settings):
        self.axis, self._settings, self._pins = (
            axis_of(question.base, question.head),
            settings,
            pins,
        )
        if self.axis == "commit":
            for name in (question.base, question.head):
                commit_named(settings.root, name)
            settings.commits.require_subject(plan)
            say_if_dirty(settings.root)
        elif self.axis in COLUMN_AXES:
            raise UsageError(
                f"commits and versions of a package can be measured; for {self.axis}=, `run` each "
                "and then `compare`"
            )
        else:
            for name in (question.base, question.head):
                one_of_each([f"{self.axis}=={value_of(name)}", *pins])
            require_places(settings.root, plan)
            self._tree = settings.working_tree(plan)

    @contextmanager
    def build(self, name: str, plan: Plan, place: str) -> Iterator[Build]:
        if self.axis != "commit":
            yield self._tree.build(
                plan, one_of_each([f"{self.axis}=={value_of(name)}", *self._pins])
            )
            return
        commits, commit = self._settings.commits, commit_named(self._settings.root, name)
        packages = commits.with_matrix(one_of_each(self._pins))
        print(f"Building {commit[:8]}", file=sys.stderr)
        with commits.unbuilt(commit, plan, packages, f"gate/{place}").built() as build:
            yield build


def wanted_of(plan: Plan, settings: Settings) -> Wanted:
    """A verdict is always compared, and drift is the metric that carries it."""
    metrics = [metric for metric in METRICS if metric in ("drift", *settings.metrics)]
    return replace(settings, metrics=metrics).wanted(plan)


def gate(
    question: Question,
    plan: Plan,
    tracked: Sequence[Plan | None],
    pins: Sequence[str],
    settings: Settings,
) -> Comparison:
    """`tracked` is what BASE and HEAD themselves track."""
    sides, names = Sides(question, plan, pins, settings), (question.base, question.head)
    try:
        with ExitStack() as stack:
            benches = []
            for name, tracked_there, place in zip(names, tracked, _SIDES):
                build = stack.enter_context(
                    sides.build(name, as_named_by(plan, tracked_there), place)
                )
                bench = open_bench(build, wanted_of(plan, settings), settings.timeout)
                benches.append(stack.enter_context(bench))
            return compare_benches(benches, question, settings)
    except UnavailableError as error:
        expected = settings.expected(replace(plan, series=plan.compared(question.variants)))
        gaps = [Gap(series, "", str(error)) for series in expected]
        return Comparison(*names, not_compared=gaps, measured=True)


def compare_benches(sides: Sequence[Bench], question: Question, settings: Settings) -> Comparison:
    """Both are stored. A side that doesn't build or start raises."""
    settings = replace(settings, rounds=ROUNDS)  # the turns decide, and these are only stored
    if broken := [side for side in sides if side.failure()]:
        record(broken, settings)
        raise UnavailableError(f"{broken[-1].failure()}. Fix that, or compare one that builds")
    compared = sides[1].build.plan.compared(question.variants)
    thresholds = {series: _threshold(question, sides[1].build.plan, series) for series in compared}
    estimates = record(sides, settings, thresholds).estimates
    pairs = _entry_pairs(sides, compared)
    on_gpu = [
        head["series"] for base, head in pairs if base["cause"] == head["cause"] == "needs-gpu"
    ]
    if len(on_gpu) < len(pairs):  # or else nothing was tried, which is no pass
        compared = [series for series in compared if series not in on_gpu]
    timed = [key for key in timed_in_both(*sides) if key[0] in compared]
    times: Paired = {
        key: InTurns(
            estimate.change, sigmas_for(len(timed)) * estimate.error, estimate.base, estimate.head
        )
        for key, estimate in estimates.items()
    }
    untimed = [key for key in timed if key not in estimates]
    with tempfile.TemporaryDirectory() as scratch:
        tables = _tables(Path(scratch), sides, compared, untimed, settings)
        names = question.base, question.head
        found = compare_measured(Path(scratch), names, tables, times, question.threshold)
    gaps = [*found.not_compared, *_too_noisy(times, thresholds)]
    gaps += [Gap(*key, "one side died or hung while it was timed in turns") for key in untimed]
    if set(settings.metrics) & set(ERROR_METRICS):
        gaps += _unjudged(pairs)
    notes = [f"{series} runs only on a GPU" for series in on_gpu if series not in compared]
    notes += _standing_faults(pairs, found)
    found = replace(found, not_compared=gaps, notes=[*found.notes, *notes])
    return with_accepted(found, settings.results, question.accepted)


def _threshold(question: Question, plan: Plan, series: str) -> float:
    if question.threshold is not None:
        return question.threshold
    return plan.threshold(series) or THRESHOLD


def _tables(
    scratch: Path,
    sides: Sequence[Bench],
    compared: Sequence[str],
    without: Sequence[Key],
    settings: Settings,
) -> list[pd.DataFrame]:
    """What each side has just measured, as stored results are read."""
    for name, side in zip(_SIDES, sides):
        entries = [
            with_metrics(
                entry, (m for m in entry["metrics"] if (entry["series"], m) not in without)
            )
            for entry in side.to_store(compared)
        ]
        save(scratch / name, settings.run_of(side.build, True), entries)
    rows = read_folder(scratch)[0]
    return [rows[rows["file"].str.startswith(name)] for name in _SIDES]


def _entry_pairs(sides: Sequence[Bench], compared: Sequence[str]) -> list[tuple[Entry, Entry]]:
    base, head = (side.entries for side in sides)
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


def _standing_faults(pairs: Sequence[tuple[Entry, Entry]], found: Comparison) -> list[str]:
    changed, notes = {change.place.series for change in found.verdicts}, []
    for head in (head for _, head in pairs if head["series"] not in changed):
        if head["verdict"] == "wrong":
            notes.append(
                f"{head['series']}: {with_cause('wrong', head['cause'])}, and was wrong on BASE too"
            )
        elif (others := head.get("other_sizes")) and others["verdict"] not in PASSING:
            notes.append(f"{head['series']}: {head['reason']}")
    return notes


def _too_noisy(paired: Paired, thresholds: Deciding) -> list[Gap]:
    said = "the machine is too noisy to tell (± {:.0%}); try a quieter one"
    return [
        Gap(*key, said.format(math.expm1(time.margin)))
        for key, time in paired.items()
        if is_too_noisy(time.change, time.margin, threshold_for(key[1], thresholds[key[0]]))
    ]
