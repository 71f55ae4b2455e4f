"""The asv plugin. With it, plain `asv run` stores the same values and records as `rnnbench run`.

asv has no hooks for this, so it wraps some of asv's functions, one of them private. A project's
other benchmarks pass through unchanged.
"""

import json
import math
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from asv import runner
from asv.benchmarks import Benchmarks
from asv.commands import run as run_command
from asv.results import Results

from rnnbench.cases.series import Series, metric_of
from rnnbench.measure.plan import ROUNDS, Plan
from rnnbench.runner import environments  # asv finds TorchEnvironment as a subclass
from rnnbench.runner.ledger import Ledger, has_metric, run_single, series_at
from rnnbench.runner.selection import project_benchmarks
from rnnbench.runner.source import commit_source, fresh_source, working_source
from rnnbench.store.records import Entry
from rnnbench.store.save import Run, Source, save, save_benchmarks

_asv_save = Results.save


@dataclass
class _Build:
    """One commit in one environment. asv may come back to it for each round."""

    env: Any
    ledger: Ledger
    source: Source | None = None


_builds: dict[tuple[str, str | None], _Build] = {}
_current: list[_Build] = []


def setup() -> None:
    run_command.run_benchmarks = _run_benchmarks
    run_command.skip_benchmarks = _skip_benchmarks
    runner._run_benchmark_single_param = _run_single
    Results.save = _save_results
    Benchmarks.save = _save_benchmarks


def _enter(env: Any, commit: str | None) -> _Build:
    _current[:] = [
        _builds.setdefault((env.name, commit), _Build(env, Ledger(environments.outline(env))))
    ]
    return _current[0]


def _run_benchmarks(benchmarks: Any, env: Any, results: Any, **options: Any) -> Any:
    ledger = _enter(env, results.commit_hash).ledger
    runner.run_benchmarks(benchmarks, env, results=results, **options)
    if not ledger.entries:
        _fail_selected(benchmarks, ledger, "the benchmarks could not be imported")
    return results


def _skip_benchmarks(benchmarks: Any, env: Any, results: Any) -> Any:
    reason = getattr(env, "build_failure", "") or "the commit does not build"
    _fail_selected(benchmarks, _enter(env, results.commit_hash).ledger, reason)
    return runner.skip_benchmarks(benchmarks, env, results=results)


def _fail_selected(benchmarks: Any, ledger: Ledger, reason: str) -> None:
    for name, benchmark in benchmarks.items():
        for index in benchmarks.benchmark_selection[name] if (metric := metric_of(name)) else ():
            series = series_at(benchmark, index)
            if has_metric(series, str(metric)) and Series.parse(series).device == "cpu":
                ledger.fail(series, str(metric), reason)


def _run_single(benchmark: Any, spawner: Any, param_idx: int, **options: Any) -> Any:
    metric = metric_of(benchmark["name"])
    if metric is None or not _current:  # the latter for `asv find`, which stores nothing
        return run_single(benchmark, spawner, param_idx, **options)
    value: float | None = math.nan
    reason, series = "", series_at(benchmark, param_idx)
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
    return runner.BenchmarkResult([value], [None], [None], 0, reason, None)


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
    run = Run(build.source, name, data["params"], data["requirements"], data["env_vars"])
    save(Path(result_dir), run, _asked_for(build.ledger), others)


def _source(env: Any, commit: str, results: Path) -> Source:
    if isinstance(env, environments.TorchEnvironment) or env.can_install_project():
        return commit_source(Path(), commit)
    # An existing environment measures the working tree, whatever --set-commit-hash claims.
    source = working_source(Path.cwd(), project_benchmarks(Path.cwd()) or Plan([]), [results])
    return fresh_source("none") if source.kind == "commit" and source.commit != commit else source


def _asked_for(ledger: Ledger) -> list[Entry]:
    """Every series is listed for a GPU too, whose absence is news only if it was singled out."""
    entries = ledger.take_unsaved()
    present = [e for e in entries if Series.parse(e["series"]).device not in ledger.absent]
    anything = any(Series.parse(series).device not in ledger.absent for series in ledger.entries)
    return present if anything else entries
