"""What holds for a whole run, and where its results go."""

import platform
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rnnbench import hardware
from rnnbench.cases.series import METRICS, Metric, Series
from rnnbench.errors import UsageError
from rnnbench.measure.plan import TIMEOUT, Plan
from rnnbench.measure.tracking import describe, metrics_of
from rnnbench.runner.baselines import Baselines
from rnnbench.runner.builds.build import Build
from rnnbench.runner.builds.commits import Commits
from rnnbench.store.entries import Entry
from rnnbench.store.files import keep_out_of_git
from rnnbench.store.records import FailedAttempt
from rnnbench.store.save import Run, save, save_benchmarks, save_machine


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
    existing: bool = False  # no environment is built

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

    @property
    def machine_folder(self) -> Path:
        return self.results / self.machine_facts()["machine"]

    @property
    def commits(self) -> Commits:
        return Commits(self.root, self.index_url, self.existing)

    def expected(self, plan: Plan) -> list[str]:
        """Less the series for an absent GPU, unless asked for. A run asks torch itself."""
        every = self.devices_asked_for or hardware.gpu_model()
        return [series for series in plan.series if every or Series.parse(series).device == "cpu"]

    def baselines(self, alive: Sequence[Build] = ()) -> Baselines:
        return Baselines(self.root, self.machine_folder, self.index_url, alive)

    def store(
        self, build: Build, entries: Sequence[Entry], finished: bool = True
    ) -> list[FailedAttempt]:
        env = build.env
        params = {**self.machine_facts(), "python": env.python, **env.requirements}
        run = Run(build.source, env.name, params, env.requirements, {}, self.asked, finished)
        return save(self.results, run, entries)

    def prepare_folder(self, plan: Plan) -> None:
        own = self.root / ".asv"
        if own in self.results.absolute().parents:
            keep_out_of_git(own)
        save_machine(self.results, self.machine_facts())
        benchmarks = [describe(plan, metric) for metric in metrics_of(plan)]
        save_benchmarks(self.results, {benchmark["name"]: benchmark for benchmark in benchmarks})
