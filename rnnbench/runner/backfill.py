"""`rnnbench run RANGE`: measures commits one after another, and skips what is there."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from rnnbench.cases.series import Series
from rnnbench.measure.plan import Plan
from rnnbench.runner.builds.build import BrokenCommitError, Build, UnavailableError
from rnnbench.runner.builds.environments import outline
from rnnbench.runner.builds.packages import Packages, in_words
from rnnbench.runner.builds.source import commit_source
from rnnbench.runner.measurements import Measurements, has_metric
from rnnbench.runner.progress import progress_bar
from rnnbench.runner.run import Outcome, record
from rnnbench.runner.settings import Settings
from rnnbench.store.entries import Entry
from rnnbench.store.save import Source, read_record

_PLACE = "commits"  # of their environments


@dataclass(frozen=True)
class Point:
    """One commit in one environment."""

    source: Source
    packages: Packages
    entries: Sequence[Entry] = ()  # none where it was measured already
    trouble: str = ""
    unavailable: bool = False  # then the trouble is the environment's, which is not tried again


def backfill(
    commits: Sequence[str], plan: Plan, environments: Sequence[Packages], settings: Settings
) -> Iterator[Point]:
    settings.commits.require_subject(plan)
    settings.prepare_folder(plan)
    environments = [settings.commits.with_matrix(packages) for packages in environments]
    names: dict[str, str] = {}  # of the environments
    with progress_bar(len(commits), "commits", "commit") as bar:
        for commit in commits:
            source, alive = commit_source(settings.root, commit), list[Build]()
            with ExitStack() as stack:
                for packages in list(environments):
                    try:
                        if (words := in_words(packages)) not in names:
                            names[words] = settings.commits.environment(packages, _PLACE).name
                        own = _missing(f"{commit[:8]}-{names[words]}", plan, settings)
                        entries = _record(commit, own, packages, alive, settings, stack)
                        yield Point(source, packages, entries)
                    except BrokenCommitError as error:
                        store_failure(error, settings)
                        yield Point(source, packages, trouble=str(error))
                    except UnavailableError as error:
                        environments.remove(packages)
                        yield Point(source, packages, trouble=str(error), unavailable=True)
            bar.update()


def _record(
    commit: str,
    plan: Plan,
    packages: Packages,
    alive: list[Build],
    settings: Settings,
    stack: ExitStack,
) -> list[Entry]:
    if not plan.series:
        return []
    build = stack.enter_context(settings.commits.build(commit, plan, packages, _PLACE))
    try:
        record(build, alive, settings, outcome := Outcome(build.source))
    except UnavailableError as error:  # its server doesn't start
        raise BrokenCommitError(str(error), build) from None
    alive.append(build)
    return outcome.entries[build.env.name]


def _missing(name: str, plan: Plan, settings: Settings) -> Plan:
    """All of a run that was cut short. A commit that didn't build is tried again."""
    stored = read_record(settings.machine_folder / f"{name}.jsonl")
    there = {
        (series, metric)
        for (series, _, metric), e in stored.by_key().items()
        if not e.get("unbuilt")
    }
    there = set() if stored.asked.get(settings.asked) is False else there
    return plan.narrowed(
        [
            Series.parse(series)
            for series in settings.expected(plan)
            if any(has_metric(series, m) and (series, m) not in there for m in settings.metrics)
        ]
    )


def store_failure(error: BrokenCommitError, settings: Settings) -> None:
    build, failed = error.build, Measurements(outline(error.build.env))
    stored = read_record(settings.machine_folder / f"{build.name}.jsonl")
    known = {(series, metric) for series, _, metric in stored.by_key()}
    for series in settings.expected(build.plan):
        for metric in settings.metrics:
            if has_metric(series, metric) and (series, metric) not in known:
                failed.fail(series, metric, str(error))
    settings.store(build, failed.take_unsaved())
