"""`rnnbench run`: measures builds, and saves as it goes."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field

from rnnbench.cases.series import METRICS, ROUND_METRICS
from rnnbench.measure.plan import MOST_ROUNDS, Plan
from rnnbench.runner.bench import Bench, open_bench
from rnnbench.runner.builds.build import Build, UnavailableError
from rnnbench.runner.builds.packages import Packages, in_words
from rnnbench.runner.builds.source import working_source
from rnnbench.runner.builds.working import working_environment
from rnnbench.runner.progress import progress_bar
from rnnbench.runner.settings import Settings
from rnnbench.store.entries import Entry
from rnnbench.store.records import FailedAttempt
from rnnbench.store.save import Source


@dataclass
class Outcome:
    source: Source
    entries: dict[str, list[Entry]] = field(default_factory=dict)  # by environment
    unavailable: list[str] = field(default_factory=list)
    failed_attempts: set[FailedAttempt] = field(default_factory=set)  # where a value was kept


def run(plan: Plan, environments: Sequence[Packages], settings: Settings) -> Outcome:
    """The working tree. Each later environment takes turns with the first."""
    outcome = Outcome(working_source(settings.root, plan, [settings.results]))
    settings.prepare_folder(plan)
    done: list[Build] = []
    for packages in environments:
        try:
            if packages:
                print(f"Preparing {in_words(packages)}", file=sys.stderr)
            env = working_environment(
                settings.root, plan, packages, settings.index_url, settings.existing
            )
            record(build := Build(env, outcome.source, plan, True), done, settings, outcome)
            done.append(build)
        except UnavailableError as error:
            print(f"rnnbench: {error}", file=sys.stderr)
            outcome.unavailable.append(in_words(packages))
    return outcome


def record(build: Build, alive: Sequence[Build], settings: Settings, outcome: Outcome) -> None:
    """`alive` are builds of the same code in other environments, which have been recorded."""
    with open_bench(build, settings.timeout) as bench:
        try:
            _measure(bench, settings, outcome)
            settings.baselines(alive).relate(bench, bench.measurements.timed())
        except BaseException:
            _save(bench, settings, outcome)
            raise
        measured = [entry for entry in bench.measurements.entries.values() if entry["metrics"]]
        _save(bench, settings, outcome, finished=bool(measured))
    outcome.entries[build.env.name] = measured


def _save(bench: Bench, settings: Settings, outcome: Outcome, finished: bool = False) -> None:
    build = bench.build
    if build.is_working_tree and build.source.kind == "commit":  # it may have been edited since
        build.source = working_source(settings.root, build.plan, [settings.results])
    outcome.source = build.source
    if (entries := bench.measurements.take_unsaved()) or finished:
        outcome.failed_attempts.update(settings.store(build, entries, finished))


def _measure(bench: Bench, settings: Settings, outcome: Outcome) -> None:
    """A first pass measures everything once. The later rounds only sharpen the times."""
    series = list(bench.plan.series) if settings.devices_asked_for else bench.present()
    metrics = [metric for metric in METRICS if metric in settings.metrics]
    timed = [metric for metric in metrics if metric in ROUND_METRICS]
    rounds = MOST_ROUNDS if timed else 1
    with progress_bar(len(series) * rounds, in_words(bench.build.env.requirements)) as bar:
        for number in range(rounds):
            for one in series:
                for metric in timed if number else metrics:
                    if bench.measurements.wants(metric, one):
                        bench.measure(metric, one)
                if not number:
                    _save(bench, settings, outcome)
                bar.update()
            _save(bench, settings, outcome)
