"""The asv plugin. With it, plain `asv run` stores the same values and records as `rnnbench run`.

asv has no hooks for this, so it wraps some of asv's functions. A project's other benchmarks
pass through unchanged.
"""

import hashlib
import json
import math
import os
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from asv import runner, util
from asv.benchmarks import Benchmarks
from asv.console import log
from asv.environment import Environment
from asv.results import Results

from rnnbench.cases.series import Series, metric_of
from rnnbench.git import forget_repository_variables
from rnnbench.measure.plan import ROUNDS, TIMEOUT, Plan
from rnnbench.runner import asv_private
from rnnbench.runner.baselines import Baselines
from rnnbench.runner.bench import open_bench
from rnnbench.runner.builds import environments  # asv finds TorchEnvironment as a subclass
from rnnbench.runner.builds.build import Build, UnavailableError
from rnnbench.runner.builds.source import commit_source, fresh_source, working_source
from rnnbench.runner.measurements import Measurements, has_metric, series_at
from rnnbench.runner.selection import project_benchmarks, scope
from rnnbench.runner.turns import Key
from rnnbench.store.entries import Entry
from rnnbench.store.save import Run, Source, save, save_benchmarks
from rnnbench.units import counted


@dataclass
class _Build:
    """One commit in one environment. asv may come back to it for each round."""

    env: Environment
    measurements: Measurements
    source: Source | None = None
    related: set[Key] = field(default_factory=set)  # the times that have taken their turns
    asked: str = ""
    reported: set[str] = field(default_factory=set)  # the series whose failure has been shown


_builds: dict[tuple[str, str | None], _Build] = {}
_current: list[_Build] = []


def setup() -> None:
    forget_repository_variables()
    asv_private.replace_parts(
        set_up=_set_up,
        run_benchmarks=_run_benchmarks,
        skip_benchmarks=_skip_benchmarks,
        run_single=_run_single,
        save_results=_save_results,
        result_value=_result_value,
        save_benchmarks=_save_benchmarks,
    )


def _set_up(listed: list[Environment], parallel: int = -1) -> None:
    """An environment that doesn't install is taken off asv's list, unless it is the last."""
    for env in [env for env in listed if isinstance(env, environments.TorchEnvironment)]:
        try:
            asv_private.set_up([env], parallel=1)
        except util.UserError as error:
            if len(listed) == 1:
                raise
            log.error(f"{env.name} is left out: {error}")
            listed.remove(env)
    if not all(isinstance(env, environments.TorchEnvironment) for env in listed):
        asv_private.set_up(listed, parallel=parallel)


def _enter(benchmarks: Benchmarks, env: Environment, commit: str | None) -> Measurements:
    build = _builds.setdefault(
        (env.name, commit), _Build(env, Measurements(environments.outline(env)))
    )
    # Later rounds may select less, so the first one says what was asked for.
    build.asked = build.asked or _selection(benchmarks)
    _current[:] = [build]
    os.environ["RNNBENCH_ROOT"] = os.getcwd()  # for -E existing; a build names its own checkout
    return build.measurements


def _selection(benchmarks: Benchmarks) -> str:
    def ours(listed: Any) -> list[str]:
        return [name for name in listed if metric_of(name)]

    everything = asv_private.all_benchmarks(benchmarks)
    chosen = {name: list(benchmarks.benchmark_selection[name]) for name in ours(benchmarks)}
    whole = {name: list(range(len(everything[name]["params"][0]))) for name in ours(everything)}
    asked = scope(
        Path.cwd(), None if project_benchmarks(Path.cwd()) else os.getenv("RNNBENCH_SUITE")
    )
    if chosen == whole:
        return asked
    series = [(name, series_at(benchmarks[name], i)) for name in chosen for i in chosen[name]]
    digest = hashlib.sha256(repr(series).encode()).hexdigest()[:6]
    return f"{asked}, of which asv selected {len(series)} ({digest})"


def _run_benchmarks(
    benchmarks: Benchmarks, env: Environment, results: Results, **options: Any
) -> Any:
    measurements = _enter(benchmarks, env, results.commit_hash)
    # A project's own benchmarks keep asv's default, which is not to fork.
    if options.get("launch_method") in (None, "auto") and all(map(metric_of, benchmarks)):
        options["launch_method"] = environments.launch_method()
    runner.run_benchmarks(benchmarks, env, results=results, **options)
    if not measurements.entries:
        _fail_selected(benchmarks, measurements, "the benchmarks could not be imported")
    return results


def _skip_benchmarks(benchmarks: Benchmarks, env: Environment, results: Results) -> Any:
    reason = getattr(env, "build_failure", "") or "the commit does not build"
    _fail_selected(benchmarks, _enter(benchmarks, env, results.commit_hash), reason)
    return runner.skip_benchmarks(benchmarks, env, results=results)


def _fail_selected(benchmarks: Benchmarks, measurements: Measurements, reason: str) -> None:
    for name, benchmark in benchmarks.items():
        if metric := metric_of(name):
            for series in (series_at(benchmark, i) for i in benchmarks.benchmark_selection[name]):
                if has_metric(series, metric) and Series.parse(series).device == "cpu":
                    measurements.fail(series, metric, reason)


def _run_single(
    benchmark: asv_private.Benchmark, spawner: runner.Spawner, param_idx: int, **options: Any
) -> Any:
    metric = metric_of(benchmark["name"])
    if metric is None or not _current:  # the latter for `asv profile`, which stores no value
        return asv_private.run_single(benchmark, spawner, param_idx, **options)
    value: float | None = math.nan
    status, reason, series = 0, "", series_at(benchmark, param_idx)
    if has_metric(series, metric):
        measurements = _current[0].measurements
        # Each of asv's rounds may cost a new build, so it has few, and the last ones count thrice.
        taken = len(measurements.known(metric, series).get("rounds", ()))
        for _ in range(1 if taken < ROUNDS - 1 else 3):
            if measurements.wants(metric, series):
                measurements.measure(metric, benchmark, spawner, param_idx, **options)
        measured = measurements.known(metric, series)
        value = measured.get("value", math.nan)
        if measured.get("verdict") == "error":
            why = measured.get("reason", measurements.entries[series]["reason"])
            value, reason = None, f"{series}: {why}"
            status = int(measurements.is_breakdown(series))
            if status and series not in _current[0].reported:
                _current[0].reported.add(series)
                log.error(reason)
    return runner.BenchmarkResult([value], [None], [None], status, reason, None)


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


def _save_results(self: Results, result_dir: str) -> None:
    if not _current:  # a command that only edits results, such as `asv rm`
        asv_private.save_results(self, result_dir)
        return
    build = _current.pop()
    with tempfile.TemporaryDirectory() as scratch:
        asv_private.save_results(self, scratch)
        data = json.loads(Path(scratch, asv_private.file_name(self)).read_bytes())
    others = {name: row for name, row in data["results"].items() if not metric_of(name)}
    build.source = build.source or _source(build.env, self.commit_hash, Path(result_dir))
    name = asv_private.file_name(self).stem.partition("-")[2]
    facts = data["params"], data["requirements"], data["env_vars"]
    run = Run(build.source, name, *facts, asked=build.asked, finished=True)
    if kept := save(Path(result_dir), run, _asked_for(build.measurements), others):
        log.warning(f"Kept {counted(len(kept), 'earlier value')} that this run failed to measure")
    _relate(build, run.path(Path(result_dir)).parent)
    if entries := build.measurements.take_unsaved():
        save(Path(result_dir), run, entries)


def _relate(own: _Build, folder: Path) -> None:
    """An environment that asv did not make for rnnbench has no server for taking turns."""
    keys, root = [key for key in own.measurements.timed() if key not in own.related], Path.cwd()
    if not (keys and own.source and isinstance(own.env, environments.TorchEnvironment)):
        return
    own.related.update(keys)
    series = dict.fromkeys(Series.parse(one) for one, _ in keys)
    plan = (project_benchmarks(root) or Plan([])).narrowed(list(series))
    alive = [
        Build(other.env, own.source, plan)
        for (_, commit), other in _builds.items()
        if other is not own
        and other.related
        and other.env.installed_commit_hash == commit == own.source.commit
    ]
    build, baselines = Build(own.env, own.source, plan), Baselines(root, folder, alive=alive)
    if baselines.are_there(build):
        try:
            with open_bench(build, TIMEOUT, own.measurements) as bench:
                baselines.relate(bench, keys)
        except UnavailableError as error:
            log.warning(f"Not timed in turns: {error}")


def _source(env: Environment, commit: str, results: Path) -> Source:
    if isinstance(env, environments.TorchEnvironment) or env.can_install_project():
        return commit_source(Path(), commit)
    # An existing environment measures the working tree, whatever --set-commit-hash claims.
    source = working_source(Path.cwd(), project_benchmarks(Path.cwd()) or Plan([]), [results])
    if source.commit != commit:
        source = fresh_source("none") if source.kind == "commit" else source
        why = "has uncommitted changes" if source.kind == "dirty" else "is not that commit"
        log.warning(
            f"Not stored as commit {commit[:8]}: the code that was measured {why}. The results "
            f"have the id {source.commit[:8]}. Check that commit out, or drop -E existing."
        )
    return source


def _asked_for(measurements: Measurements) -> list[Entry]:
    """Every series is listed for a GPU too, whose absence is stored only if it was singled out."""
    entries = measurements.take_unsaved()
    present = [e for e in entries if Series.parse(e["series"]).device not in measurements.absent]
    anything = any(
        Series.parse(series).device not in measurements.absent for series in measurements.entries
    )
    return present if anything else entries
