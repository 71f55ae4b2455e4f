"""`rnnbench run`: the working tree, or commits one after another."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import cast

from packaging.utils import canonicalize_version

from rnnbench.cases.series import Metric, Series
from rnnbench.cases.variant_names import OF_FRAMEWORKS
from rnnbench.cases.workloads import fingerprint
from rnnbench.measure.plan import ROUNDS, Plan, method_of
from rnnbench.runner.bench import Bench, Wanted, open_bench
from rnnbench.runner.builds.build import Packages, UnavailableError
from rnnbench.runner.builds.packages import in_words
from rnnbench.runner.builds.working import resolved
from rnnbench.runner.progress import progress
from rnnbench.runner.record import record
from rnnbench.runner.settings import Settings
from rnnbench.store.entries import Entry, is_whole
from rnnbench.store.records import FailedAttempt, Record
from rnnbench.store.save import read_record


@dataclass
class Outcome:
    """Of the working tree or of one commit, in each environment."""

    commit: str = ""  # empty for the working tree
    benches: list[Bench] = field(default_factory=list)
    measured_already: list[str] = field(default_factory=list)  # environments
    stored: list[Entry] = field(default_factory=list)  # what a commit had before
    unavailable: dict[str, str] = field(default_factory=dict)  # their packages in words, and why
    failed_attempts: set[FailedAttempt] = field(default_factory=set)


def run_working_tree(
    plan: Plan, environments: Sequence[Packages], settings: Settings, threads: Sequence[int]
) -> Iterator[Outcome]:
    """One outcome for each count of threads. They are all of one run."""
    tree = settings.working_tree(plan)
    for count in threads:
        outcome = Outcome()
        with ExitStack() as stack:
            for packages in _distinct(environments, settings, outcome):
                try:
                    build = replace(tree, threads=count).build(plan, packages)
                    bench = open_bench(build, settings.wanted(plan), settings.timeout)
                    outcome.benches.append(stack.enter_context(bench))
                except UnavailableError as error:
                    outcome.unavailable[in_words(packages)] = str(error)
            outcome.failed_attempts = record(outcome.benches, settings).failed_attempts
        yield outcome


def run_commits(
    commits: Sequence[str], plan: Plan, environments: Sequence[Packages], settings: Settings
) -> Iterator[Outcome]:
    """What is stored is skipped. An environment that can't be made is not tried again."""
    settings.commits.require_subject(plan)
    outcome = Outcome()
    environments = _distinct(
        list(map(settings.commits.with_matrix, environments)), settings, outcome
    )
    for commit in progress(commits, "commits"):
        outcome.commit = commit
        with ExitStack() as stack:
            for packages in list(environments):
                try:
                    unbuilt = settings.commits.unbuilt(commit, plan, packages, "commits")
                except UnavailableError as error:
                    environments.remove(packages)
                    outcome.unavailable[in_words(packages)] = str(error)
                    continue
                path = settings.machine_folder / f"{unbuilt.name}.jsonl"
                stored = Record() if settings.again else read_record(path)
                outcome.stored += [e for e in stored.entries if _is_of(e, unbuilt.plan, settings)]
                if wanted := _missing(stored, unbuilt.plan, settings):
                    bench = open_bench(
                        stack.enter_context(unbuilt.built()), wanted, settings.timeout
                    )
                    outcome.benches.append(stack.enter_context(bench))
                else:
                    outcome.measured_already.append(unbuilt.env.name)
            outcome.failed_attempts = record(outcome.benches, settings).failed_attempts
        yield outcome
        outcome = Outcome()


def _distinct(
    environments: Sequence[Packages], settings: Settings, outcome: Outcome
) -> list[Packages]:
    """`latest` may be a version that is named too, and 2.13 is 2.13.0."""
    found: dict[frozenset[tuple[str, str]], Packages] = {}
    for packages in environments:
        try:
            releases = resolved(packages, settings.index_url)
            found.setdefault(
                frozenset((n, canonicalize_version(v)) for n, v in releases.items()), releases
            )
        except UnavailableError as error:
            outcome.unavailable[in_words(packages)] = str(error)
    return list(found.values())


def _missing(stored: Record, plan: Plan, settings: Settings) -> Wanted:
    done = {
        (series, metric)
        for (series, method, metric), entry in stored.by_key().items()
        # An old commit of rnnbench measures by its own method.
        if (method == method_of(cast(Metric, metric)) or not plan.targets)
        and _is_of(entry, plan, settings)
        and _is_done(entry, metric)
    }
    lacking: dict[str, list[Metric]] = {
        series: [metric for metric in metrics if (series, metric) not in done]
        for series, metrics in settings.wanted(plan).items()
    }
    if not any(lacking.get(series) for series in settings.expected(plan)):
        return {}
    return {series: metrics for series, metrics in lacking.items() if metrics}


def _is_of(entry: Entry, plan: Plan, settings: Settings) -> bool:
    """Whether its series' name stood for the same code, sizes, checks and threads then."""
    series = Series.parse(entry["series"])
    named = entry.get("target", ""), entry.get("recurrence", ""), entry.get("variant", "")
    places = {place for place in named if ":" in place}
    shapes = (shape or {} for shape in (entry.get("case", plan.shape(series)), plan.shape(series)))
    is_alike = places <= set(plan.places_of(series)) and len(set(map(fingerprint, shapes))) == 1
    budgets = {
        str(budget).rpartition(":")[2] for budget in (entry.get("budget"), plan.budget(str(series)))
    }
    is_alike &= len(budgets) == 1 and entry.get("seq_lens", []) == list(plan.lengths(str(series)))
    scope, stored = plan.scope(series), (entry.get("skip", []), entry.get("also", []))
    is_alike &= list(map(set, stored)) == [set(scope.skip), set(scope.also)]
    return is_alike and entry["environment"].get("threads", 1) == settings.threads


def _is_done(entry: Entry, metric: str) -> bool:
    """Not a failure, a time that was cut short, or code that could not be tried."""
    measured = entry["metrics"][metric]
    if measured.get("verdict") == "unsupported":
        was_tried = entry["verdict"] != "unsupported" or entry.get("cause") == "needs-gpu"
        is_of_framework = Series.parse(entry["series"]).variant in OF_FRAMEWORKS
        return was_tried or not ("target" in entry or is_of_framework)
    return is_whole(measured) and len(measured.get("rounds", range(ROUNDS))) >= ROUNDS
