"""The asv plugin. With it, plain `asv run` stores the same values and records as `rnnbench run`.

asv has no hooks for this, so it wraps some of asv's functions, one of them private. A project's
other benchmarks pass through unchanged.
"""

import hashlib
import json
import math
import os
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from asv import runner
from asv.benchmarks import Benchmarks
from asv.commands import find as find_command
from asv.commands import run as run_command
from asv.console import log
from asv.results import Results

from rnnbench.cases.series import Series, metric_of
from rnnbench.measure.plan import ROUNDS, Plan
from rnnbench.runner import environments  # asv finds TorchEnvironment as a subclass
from rnnbench.runner.ledger import Ledger, has_metric, run_single, series_at
from rnnbench.runner.selection import project_benchmarks, scope
from rnnbench.runner.source import commit_source, fresh_source, working_source
from rnnbench.store.records import Entry
from rnnbench.store.save import Run, Source, save, save_benchmarks
from rnnbench.units import counted

_asv_save, _asv_value = Results.save, Results.get_result_value


@dataclass
class _Build:
    """One commit in one environment. asv may come back to it for each round."""

    env: Any
    ledger: Ledger
    source: Source | None = None
    asked: str = ""
    reported: set[str] = field(default_factory=set)  # the series whose failure has been shown


_builds: dict[tuple[str, str | None], _Build] = {}
_current: list[_Build] = []


def setup() -> None:
    run_command.run_benchmarks = find_command.run_benchmarks = _run_benchmarks
    run_command.skip_benchmarks = _skip_benchmarks
    runner._run_benchmark_single_param = _run_single
    Results.save = _save_results
    Results.get_result_value = _result_value
    Benchmarks.save = _save_benchmarks


def _enter(benchmarks: Any, env: Any, commit: str | None) -> Ledger:
    build = _builds.setdefault((env.name, commit), _Build(env, Ledger(environments.outline(env))))
    # Later rounds may select less, so the first one says what was asked for.
    build.asked = build.asked or _selection(benchmarks)
    _current[:] = [build]
    os.environ["RNNBENCH_ROOT"] = os.getcwd()  # for -E existing; a build names its own checkout
    return build.ledger


def _selection(benchmarks: Any) -> str:
    def ours(listed: Any) -> list[str]:
        return [name for name in listed if metric_of(name)]

    everything = benchmarks._all_benchmarks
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


def _run_benchmarks(benchmarks: Any, env: Any, results: Any, **options: Any) -> Any:
    ledger = _enter(benchmarks, env, results.commit_hash)
    # A project's own benchmarks keep asv's default, which is not to fork.
    if options.get("launch_method") in (None, "auto") and all(map(metric_of, benchmarks)):
        options["launch_method"] = environments.launch_method()
    runner.run_benchmarks(benchmarks, env, results=results, **options)
    if not ledger.entries:
        _fail_selected(benchmarks, ledger, "the benchmarks could not be imported")
    return results


def _skip_benchmarks(benchmarks: Any, env: Any, results: Any) -> Any:
    reason = getattr(env, "build_failure", "") or "the commit does not build"
    _fail_selected(benchmarks, _enter(benchmarks, env, results.commit_hash), reason)
    return runner.skip_benchmarks(benchmarks, env, results=results)


def _fail_selected(benchmarks: Any, ledger: Ledger, reason: str) -> None:
    for name, benchmark in benchmarks.items():
        for index in benchmarks.benchmark_selection[name] if (metric := metric_of(name)) else ():
            series = series_at(benchmark, index)
            if has_metric(series, str(metric)) and Series.parse(series).device == "cpu":
                ledger.fail(series, str(metric), reason)


def _run_single(benchmark: Any, spawner: Any, param_idx: int, **options: Any) -> Any:
    metric = metric_of(benchmark["name"])
    if metric is None or not _current:  # the latter for `asv profile`, which stores no value
        return run_single(benchmark, spawner, param_idx, **options)
    value: float | None = math.nan
    status, reason, series = 0, "", series_at(benchmark, param_idx)
    if has_metric(series, metric):
        ledger = _current[0].ledger
        # Each of asv's rounds may cost a new build, so it has few, and the last ones count thrice.
        taken = len(ledger.known(metric, series).get("rounds", ()))
        for _ in range(1 if taken < ROUNDS - 1 else 3):
            if ledger.wants(metric, series):
                ledger.measure(metric, benchmark, spawner, param_idx, **options)
        measured = ledger.known(metric, series)
        value = measured.get("value", math.nan)
        if measured.get("verdict") == "error":
            why = measured.get("reason", ledger.entries[series]["reason"])
            value, reason = None, f"{series}: {why}"
            status = int(ledger.is_breakdown(series))
            if status and series not in _current[0].reported:
                _current[0].reported.add(series)
                log.error(reason)
    return runner.BenchmarkResult([value], [None], [None], status, reason, None)


def _result_value(self: Any, name: str, params: Any) -> Any:
    """A result file lists only the series that were measured. asv takes the rest for failed."""
    values = _asv_value(self, name, params)
    if not metric_of(name) or not params or not (stored := self.get_result_params(name)):
        return values
    listed = set(stored[0])
    return [value if series in listed else math.nan for series, value in zip(params[0], values)]


def _save_benchmarks(self: Any) -> None:
    save_benchmarks(Path(self._conf.results_dir), self._all_benchmarks, keep_others=False)


def _save_results(self: Any, result_dir: str) -> None:
    if not _current:  # a command that only edits results, such as `asv rm`
        _asv_save(self, result_dir)
        return
    build = _current.pop()
    with tempfile.TemporaryDirectory() as scratch:
        _asv_save(self, scratch)
        data = json.loads(Path(scratch, self._filename).read_bytes())
    others = {name: row for name, row in data["results"].items() if not metric_of(name)}
    build.source = build.source or _source(build.env, self.commit_hash, Path(result_dir))
    name = Path(self._filename).stem.partition("-")[2]
    facts = data["params"], data["requirements"], data["env_vars"]
    run = Run(build.source, name, *facts, asked=build.asked, finished=True)
    if kept := save(Path(result_dir), run, _asked_for(build.ledger), others):
        log.warning(f"Kept {counted(len(kept), 'earlier value')} that this run failed to measure")


def _source(env: Any, commit: str, results: Path) -> Source:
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


def _asked_for(ledger: Ledger) -> list[Entry]:
    """Every series is listed for a GPU too, whose absence is news only if it was singled out."""
    entries = ledger.take_unsaved()
    present = [e for e in entries if Series.parse(e["series"]).device not in ledger.absent]
    anything = any(Series.parse(series).device not in ledger.absent for series in ledger.entries)
    return present if anything else entries
