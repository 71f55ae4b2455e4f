"""`rnnbench run`: measures a plan in each environment, and saves as it goes."""

import platform
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tqdm import tqdm

from rnnbench import hardware
from rnnbench.cases.series import METRICS, ROUND_METRICS, Metric
from rnnbench.errors import UsageError
from rnnbench.measure.plan import MOST_ROUNDS, TIMEOUT, Plan
from rnnbench.measure.tracking import describe, metrics_of
from rnnbench.runner.bench import Bench, open_bench
from rnnbench.runner.builds import UnavailableError, working_environment
from rnnbench.runner.environments import Environment, outline
from rnnbench.runner.measurements import Measurements
from rnnbench.runner.packages import Packages, in_words
from rnnbench.runner.source import working_source
from rnnbench.store.entries import Entry
from rnnbench.store.files import keep_out_of_git
from rnnbench.store.records import FailedAttempt
from rnnbench.store.save import Run, Source, save, save_benchmarks, save_machine


@dataclass(frozen=True)
class Settings:
    root: Path
    results: Path
    metrics: Sequence[Metric] = METRICS
    machine: str | None = None
    index_url: str | None = None
    timeout: float = TIMEOUT
    devices_asked_for: bool = False  # then one that is absent gives skipped rows, not none
    asked: str = ""  # the selection, in the command line's words

    def __post_init__(self) -> None:
        if self.machine is not None and not re.fullmatch(r"\w[\w .+-]*", self.machine):
            raise UsageError(
                f"the machine name {self.machine!r} may hold only "
                "letters, digits, spaces and . _ + -"
            )

    def machine_facts(self) -> dict[str, str]:
        return {
            "machine": self.machine or hardware.machine_name(),
            "arch": platform.machine(),
            "cpu": hardware.cpu_model(),
            "num_cpu": str(hardware.core_count()),
            "os": platform.system(),
        }

    def store(
        self, env: Environment, source: Source, entries: Sequence[Entry], finished: bool = True
    ) -> list[FailedAttempt]:
        params = {**self.machine_facts(), "python": env.python, **env.requirements}
        run = Run(source, env.name, params, env.requirements, asked=self.asked, finished=finished)
        return save(self.results, run, entries)

    def prepare_folder(self, plan: Plan) -> None:
        own = self.root / ".asv"
        if own in self.results.absolute().parents:
            keep_out_of_git(own)
        save_machine(self.results, self.machine_facts())
        benchmarks = [describe(plan, metric) for metric in metrics_of(plan)]
        save_benchmarks(self.results, {benchmark["name"]: benchmark for benchmark in benchmarks})


@dataclass
class Outcome:
    source: Source
    entries: dict[str, list[Entry]] = field(default_factory=dict)  # by environment
    unavailable: list[str] = field(default_factory=list)
    failed_attempts: set[FailedAttempt] = field(default_factory=set)  # where a value was kept


def progress_bar(total: int, label: str) -> tqdm:
    pause = 0.1 if sys.stderr.isatty() else 15  # a log needs few updates
    return tqdm(total=total, desc=label, unit="step", mininterval=pause, maxinterval=60)


def run(plan: Plan, environments: Sequence[Packages], settings: Settings) -> Outcome:
    outcome = Outcome(working_source(settings.root, plan, [settings.results]))
    settings.prepare_folder(plan)
    for packages in environments:
        try:
            if packages:
                print(f"Preparing {in_words(packages)}", file=sys.stderr)
            env = working_environment(settings.root, plan, packages, settings.index_url)
            with open_bench(env, plan, Measurements(outline(env)), settings.timeout) as bench:
                _measure(bench, env, settings, outcome)
            outcome.entries[env.name] = [
                e for e in bench.measurements.entries.values() if e["metrics"]
            ]
        except UnavailableError as error:
            print(f"rnnbench: {error}", file=sys.stderr)
            outcome.unavailable.append(in_words(packages))
    return outcome


def _measure(bench: Bench, env: Environment, settings: Settings, outcome: Outcome) -> None:
    """A first pass measures everything once. The later rounds only sharpen the times."""

    def flush(finished: bool = False) -> None:
        if outcome.source.kind == "commit":  # the tree may have been edited since the run began
            outcome.source = working_source(settings.root, bench.plan, [settings.results])
        if (entries := bench.measurements.take_unsaved()) or (finished and series):
            outcome.failed_attempts.update(settings.store(env, outcome.source, entries, finished))

    series = list(bench.plan.series) if settings.devices_asked_for else bench.present()
    metrics = [metric for metric in METRICS if metric in settings.metrics]
    timed = [metric for metric in metrics if metric in ROUND_METRICS]
    rounds = MOST_ROUNDS if timed else 1
    label = in_words(env.requirements)
    with progress_bar(len(series) * rounds, label) as bar:
        try:
            for number in range(rounds):
                for one in series:
                    for metric in timed if number else metrics:
                        if bench.measurements.wants(metric, one):
                            bench.measure(metric, one)
                    if not number:
                        flush()
                    bar.update()
                flush(finished=True)
        except BaseException:
            flush()
            raise
