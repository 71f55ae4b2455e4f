"""The asv plugin. With it, plain `asv run` records rnnbench's benchmarks as `rnnbench run` does.

asv has no hooks for this, so it wraps some of asv's functions. A project's other benchmarks
pass through unchanged.
"""

import hashlib
import json
import math
import os
import tempfile
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from asv import runner, util
from asv.benchmarks import Benchmarks
from asv.console import log
from asv.environment import Environment
from asv.results import Results

from rnnbench.cases.series import METRICS, Metric, Series, metric_of
from rnnbench.errors import UsageError
from rnnbench.git import forget_repository_variables, top_of
from rnnbench.measure.plan import MOST_ROUNDS, TIMEOUT, Plan, Project
from rnnbench.runner import asv_private
from rnnbench.runner.bench import Bench, Wanted, open_bench
from rnnbench.runner.builds.build import Build
from rnnbench.runner.builds.commits import is_past
from rnnbench.runner.builds.declared import is_package
from rnnbench.runner.builds.environments import TorchEnvironment  # asv finds it as a subclass
from rnnbench.runner.builds.source import commit_source, fresh_source, working_source
from rnnbench.runner.record import record
from rnnbench.runner.selection import project_benchmarks, scope
from rnnbench.runner.settings import Settings
from rnnbench.store.save import Source, save, save_benchmarks
from rnnbench.units import counted


@dataclass
class _Visit:
    """One commit in one environment. asv may come back to it for each round of other benchmarks."""

    env: Environment
    benchmarks: Benchmarks
    results: Results
    failure: str = ""
    options: dict[str, Any] = field(default_factory=dict)
    reported: set[str] = field(default_factory=set)  # the series whose failure has been shown

    @cached_property
    def wanted(self) -> Wanted:
        wanted: dict[str, list[Metric]] = defaultdict(list)
        for name, benchmark in self.benchmarks.items():
            for index in self.benchmarks.benchmark_selection[name] if metric_of(name) else ():
                series = _series_at(benchmark, index)
                wanted[series] += [m for m in self.plan.metrics_of(series) if m == metric_of(name)]
        return {s: sorted(metrics, key=METRICS.index) for s, metrics in wanted.items() if metrics}

    @cached_property
    def plan(self) -> Plan:
        return project_benchmarks(Path.cwd()) or Plan([])

    @cached_property
    def build(self) -> Build:
        root, commit = Path.cwd(), self.results.commit_hash
        env, plan = asv_private.described(self.env), replace(self.plan, series=list(self.wanted))
        if not self.env.can_install_project():
            project = Project(str(root), str(top_of(root) or root))
            return Build(env, self._source_at_hand(), plan, project)
        top, checkout = asv_private.checkout_of(self.env)
        installed = not self.failure and is_package(checkout)
        project = Project(str(checkout), str(top), installed, is_past=is_past(root, commit))
        return Build(env, commit_source(root, commit), plan, project, failure=self.failure)

    def _source_at_hand(self) -> Source:
        """An existing environment measures the working tree, whatever --set-commit-hash claims."""
        commit, folder = self.results.commit_hash, _folders.get(self.results)
        source = working_source(Path.cwd(), self.plan, [folder] if folder else [])
        if source.commit != commit and folder:
            source = fresh_source("none") if source.kind == "commit" else source
            why = "has uncommitted changes" if source.kind == "dirty" else "is not that commit"
            log.warning(
                f"Not stored as commit {commit[:8]}: the code that was measured {why}. The results "
                f"have the id {source.commit[:8]}. Check that commit out, or drop -E existing."
            )
        return source

    def settings(self, folder: Path) -> Settings:
        installed = {"python", *self.env.requirements}
        return Settings(
            Path.cwd(),
            folder,
            {name: fact for name, fact in self.results.params.items() if name not in installed},
            index_url=os.environ.get("RNNBENCH_INDEX_URL"),
            timeout=float((self.options.get("extra_params") or {}).get("timeout", TIMEOUT)),
            # Every series is listed for a GPU too, whose absence counts only if it was singled out.
            devices_asked_for=all(Series.parse(one).device != "cpu" for one in self.wanted),
            asked=_selection(self.benchmarks),
            rounds=1 if self.options.get("quick") else MOST_ROUNDS,
        )

    @cached_property
    def bench(self) -> Bench:
        """All that asv has selected, measured when it first asks for a value."""
        try:
            with tempfile.TemporaryDirectory() as unsaved:
                settings = self.settings(_folders.get(self.results, Path(unsaved)))
                with open_bench(self.build, self.wanted, settings.timeout) as bench:
                    kept = record([bench], settings).failed_attempts
        except (KeyboardInterrupt, UsageError) as error:
            raise util.UserError(str(error) or "Interrupted; what was measured is kept.") from None
        if kept:
            log.warning(
                f"Kept {counted(len(kept), 'earlier value')} that this run failed to measure"
            )
        return bench


_visits: dict[tuple[str, str | None], _Visit] = {}
_current: list[_Visit] = []
_folders: dict[Results, Path] = {}  # of those that asv is going to save


def setup() -> None:
    forget_repository_variables()
    asv_private.replace_parts(
        set_up=_set_up,
        run_benchmarks=_run_benchmarks,
        skip_benchmarks=_skip_benchmarks,
        run_single=_run_single,
        load_results=_load_results,
        save_results=_save_results,
        result_value=_result_value,
        save_benchmarks=_save_benchmarks,
    )


def _set_up(listed: list[Environment], parallel: int = -1) -> None:
    """An environment that doesn't install is taken off asv's list, unless it is the last."""
    for env in [env for env in listed if isinstance(env, TorchEnvironment)]:
        try:
            asv_private.set_up([env], parallel=1)
        except util.UserError as error:
            if len(listed) == 1:
                raise
            log.error(f"{env.name} is left out: {error}")
            listed.remove(env)
    if not all(isinstance(env, TorchEnvironment) for env in listed):
        asv_private.set_up(listed, parallel=parallel)


def _enter(visit: _Visit) -> _Visit:
    _current[:] = [_visits.setdefault((visit.env.name, visit.results.commit_hash), visit)]
    return _current[0]


def _series_at(benchmark: asv_private.Benchmark, index: int) -> str:
    return str(benchmark["params"][0][index][1:-1])


def _selection(benchmarks: Benchmarks) -> str:
    everything = asv_private.all_benchmarks(benchmarks)
    chosen = {n: list(benchmarks.benchmark_selection[n]) for n in benchmarks if metric_of(n)}
    whole = {n: list(range(len(everything[n]["params"][0]))) for n in everything if metric_of(n)}
    suite = None if project_benchmarks(Path.cwd()) else os.getenv("RNNBENCH_SUITE")
    if chosen == whole:
        return scope(Path.cwd(), suite)
    series = [(name, _series_at(benchmarks[name], i)) for name in chosen for i in chosen[name]]
    digest = hashlib.sha256(repr(series).encode()).hexdigest()[:6]
    return f"{scope(Path.cwd(), suite)}, of which asv selected {len(series)} ({digest})"


def _run_benchmarks(
    benchmarks: Benchmarks, env: Environment, results: Results, **options: Any
) -> Any:
    _enter(_Visit(env, benchmarks, results, options=options))
    return runner.run_benchmarks(benchmarks, env, results=results, **options)


def _skip_benchmarks(benchmarks: Benchmarks, env: Environment, results: Results) -> Any:
    reason = getattr(env, "build_failure", "") or "the commit does not build"
    _ = _enter(_Visit(env, benchmarks, results, reason)).bench
    return runner.skip_benchmarks(benchmarks, env, results=results)


def _run_single(
    benchmark: asv_private.Benchmark, spawner: runner.Spawner, param_idx: int, **options: Any
) -> Any:
    metric = metric_of(benchmark["name"])
    if metric is None or not _current:  # the latter for `asv profile`, which stores no value
        return asv_private.run_single(benchmark, spawner, param_idx, **options)
    visit, series = _current[0], _series_at(benchmark, param_idx)
    measured = visit.bench.known(series, metric)
    if measured.get("verdict") != "error":
        return runner.BenchmarkResult(
            [measured.get("value", math.nan)], [None], [None], 0, "", None
        )
    reason = f"{series}: {measured.get('reason', visit.bench.entries[series]['reason'])}"
    status = int(visit.bench.is_breakdown(series))
    if status and series not in visit.reported:
        visit.reported.add(series)
        log.error(reason)
    return runner.BenchmarkResult([None], [None], [None], status, reason, None)


def _result_value(self: Results, name: str, params: Any) -> Any:
    """A result file lists only the series that were measured. asv takes the rest for failed."""
    values = asv_private.result_value(self, name, params)
    if not metric_of(name) or not params or not (stored := self.get_result_params(name)):
        return values
    listed = set(stored[0])
    return [value if series in listed else math.nan for series, value in zip(params[0], values)]


def _save_benchmarks(self: Benchmarks) -> None:
    save_benchmarks(
        asv_private.results_dir(self), asv_private.all_benchmarks(self), keep_others=False
    )


def _load_results(self: Results, result_dir: str) -> None:
    """asv loads a result file before it measures, and only if it is going to save one."""
    _folders[self] = Path(result_dir)
    asv_private.load_results(self, result_dir)


def _save_results(self: Results, result_dir: str) -> None:
    """rnnbench's own rows are stored already."""
    if not _current:  # a command that only edits results, such as `asv rm`
        asv_private.save_results(self, result_dir)
        return
    visit = _current.pop()
    with tempfile.TemporaryDirectory() as scratch:
        asv_private.save_results(self, scratch)
        data = json.loads(Path(scratch, asv_private.file_name(self)).read_bytes())
    if others := {name: row for name, row in data["results"].items() if not metric_of(name)}:
        run = replace(visit.settings(Path(result_dir)), asked="").run_of(visit.build, True)
        save(Path(result_dir), run, [], others)
