"""What holds for a whole run, and where its results go."""

import platform
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from rnnbench import hardware
from rnnbench.cases.series import METRICS, Metric, Series
from rnnbench.errors import UsageError
from rnnbench.measure.plan import MOST_ROUNDS, TIMEOUT, Plan
from rnnbench.runner.bench import Wanted
from rnnbench.runner.builds.build import Build
from rnnbench.runner.builds.commits import Commits
from rnnbench.runner.builds.source import working_source
from rnnbench.runner.builds.working import WorkingTree
from rnnbench.store.save import Run


def machine_facts(name: str | None = None) -> dict[str, str]:
    if name is not None and not re.fullmatch(r"\w[\w .+-]*", name):
        raise UsageError(
            f"the machine name {name!r} may hold only letters, digits, spaces and . _ + -"
        )
    return {
        "machine": name or hardware.machine_name(),
        "arch": platform.machine(),
        "cpu": hardware.cpu_model(),
        "num_cpu": str(hardware.core_count()),
        "os": platform.system(),
    }


@dataclass(frozen=True)
class Settings:
    root: Path
    results: Path
    machine: Mapping[str, str]  # as asv describes one
    metrics: Sequence[Metric] = METRICS
    index_url: str | None = None
    timeout: float = TIMEOUT
    devices_asked_for: bool = False  # then one that is absent gives skipped rows, not none
    asked: str = ""  # the selection, in the command line's words
    existing: bool = False  # no environment is built
    again: bool = False  # what is stored is measured anew, and replaced
    rounds: int = MOST_ROUNDS  # of timing, at the most
    threads: int = 1

    @property
    def machine_folder(self) -> Path:
        return self.results / self.machine["machine"]

    @property
    def commits(self) -> Commits:
        return Commits(self.root, self.index_url, self.existing, self.threads)

    def working_tree(self, plan: Plan) -> WorkingTree:
        source = working_source(self.root, plan, [self.results])
        return WorkingTree(self.root, source, self.index_url, self.existing, self.threads)

    def wanted(self, plan: Plan) -> Wanted:
        each = {s: [m for m in plan.metrics_of(s) if m in self.metrics] for s in plan.series}
        return {series: metrics for series, metrics in each.items() if metrics}

    def expected(self, plan: Plan) -> list[str]:
        """Less the series for an absent GPU, unless asked for. A run asks torch itself."""
        every = self.devices_asked_for or hardware.gpu_model()
        return [series for series in plan.series if every or Series.parse(series).device == "cpu"]

    def run_of(self, build: Build, finished: bool) -> Run:
        env = build.env
        params = {**self.machine, "python": env.python, **env.requirements}
        facts = env.requirements, dict(env.tagged_variables), self.asked, finished, build.follows
        return Run(build.source, env.name, params, *facts)
