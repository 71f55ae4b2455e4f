"""`rnnbench run`: the working tree, or commits one after another."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

from rnnbench.cases.series import Metric, Series
from rnnbench.cases.workloads import fingerprint
from rnnbench.measure.plan import ROUNDS, Plan
from rnnbench.runner.bench import Bench, Wanted, open_bench
from rnnbench.runner.builds.build import Packages, UnavailableError
from rnnbench.runner.builds.packages import in_words
from rnnbench.runner.builds.working import resolved
from rnnbench.runner.progress import progress
from rnnbench.runner.record import record
from rnnbench.runner.settings import Settings
from rnnbench.store.entries import Entry, is_whole
from rnnbench.store.records import FailedAttempt
from rnnbench.store.save import read_record


@dataclass
class Outcome:
    """Of the working tree or of one commit, in each environment."""

    commit: str = ""  # empty for the working tree
    benches: list[Bench] = field(default_factory=list)
    measured_already: list[str] = field(default_factory=list)  # environments
    unavailable: dict[str, str] = field(default_factory=dict)  # their packages in words, and why
    failed_attempts: set[FailedAttempt] = field(default_factory=set)


def run_working_tree(plan: Plan, environments: Sequence[Packages], settings: Settings) -> Outcome:
    outcome, tree = Outcome(), settings.working_tree(plan)
    with ExitStack() as stack:
        for packages in _distinct(environments, settings, outcome):
            try:
                bench = open_bench(
                    tree.build(plan, packages), settings.wanted(plan), settings.timeout
                )
                outcome.benches.append(stack.enter_context(bench))
            except UnavailableError as error:
                outcome.unavailable[in_words(packages)] = str(error)
        outcome.failed_attempts = record(outcome.benches, settings).failed_attempts
    return outcome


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
                if wanted := _missing(unbuilt.name, plan, settings):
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
    """`latest` may be a version that is named too."""
    found = {}
    for packages in environments:
        try:
            own = resolved(packages, settings.index_url)
            found[in_words(own)] = own
        except UnavailableError as error:
            outcome.unavailable[in_words(packages)] = str(error)
    return list(found.values())


def _missing(name: str, plan: Plan, settings: Settings) -> Wanted:
    wanted = settings.wanted(plan)
    if settings.again:
        return wanted
    stored = read_record(settings.machine_folder / f"{name}.jsonl").by_key()
    done = {
        (series, metric)
        for (series, _, metric), entry in stored.items()
        if _is_done(entry, metric, plan)
    }
    lacking: dict[str, list[Metric]] = {
        series: [metric for metric in metrics if (series, metric) not in done]
        for series, metrics in wanted.items()
    }
    if not any(lacking.get(series) for series in settings.expected(plan)):
        return {}
    return {series: metrics for series, metrics in lacking.items() if metrics}


def _is_done(entry: Entry, metric: str, plan: Plan) -> bool:
    """Not a failure, a time that was cut short, or a target that wasn't found."""
    measured, shape = entry["metrics"][metric], plan.shape(Series.parse(entry["series"]))
    if "case" in entry and fingerprint(entry["case"] or {}) != fingerprint(shape or {}):
        return False
    if measured.get("verdict") == "unsupported":
        return entry.get("cause") != "no-target"
    return is_whole(measured) and len(measured.get("rounds", range(ROUNDS))) >= ROUNDS
