"""Turns a plan into asv benchmarks. This module loads without torch."""

import json
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rnnbench.cases.series import BENCHMARK_PREFIX, METRICS, ROUND_METRICS, UNITS, Metric, Series
from rnnbench.cases.variant_names import COMPILING
from rnnbench.measure.plan import MARKER, METHOD, OWN_METHODS, ROUNDS, TIMEOUT, Plan
from rnnbench.measure.project import BySeries, Workloads, project_plan, with_scope
from rnnbench.verdicts import STATUS


def track(
    variants: Mapping[str, Sequence[str]] | None = None,
    *,
    workloads: Workloads | None = None,
    models: Mapping[str, str] | None = None,
    dtypes: Sequence[str] = ("float32",),
    interpret_triton: bool = False,
    skip: BySeries = (),
    also: BySeries = (),
) -> type:
    """The asv benchmarks for a project's own code. Assign the result to a name in `benchmarks/`.

    `variants` maps a name to `(cell, target)`; the cell may be a built-in recurrence, or name a
    `Recurrence` as a target does. `workloads` maps a name to `Case`'s arguments (`seq_len` and
    `batch` for a recurrence), or lists built-in ones. `models` maps a name to the target of a
    function that returns `(model, *inputs)`, or a dict with `model`, `inputs` and `loss`, for
    `check_model`. With `interpret_triton`, Triton kernels are judged on the CPU too.
    `skip` and `also` are those of `check`, for all series or by patterns such as "gla/mine/*".
    """
    plan = project_plan(variants or {}, workloads, models, dtypes, interpret_triton)
    return benchmarks_for(with_scope(plan, skip, also))


def track_series(series: Sequence[str]) -> type:
    """The asv benchmarks for built-in series. An id that this commit doesn't know is skipped."""
    return benchmarks_for(Plan(list(series)))


def metrics_of(plan: Plan) -> list[Metric]:
    compiles = any(Series.parse(series).variant in COMPILING for series in plan.series)
    return [metric for metric in METRICS if compiles or metric != "compile_time"]


def describe(plan: Plan, metric: Metric) -> dict[str, Any]:
    """A benchmark as asv's discovery lists it."""
    return {
        "name": BENCHMARK_PREFIX + metric,
        "pretty_name": metric,
        "params": [[repr(series) for series in plan.series]],
        "param_names": ["series"],
        "unit": UNITS[metric],
        "version": OWN_METHODS.get(metric, METHOD),
        "timeout": TIMEOUT,
        "rounds": ROUNDS + 1 if metric in ROUND_METRICS else 1,
        "type": "track",
        "code": "",
    }


def benchmarks_for(plan: Plan) -> type:
    if sys.argv[1:2] == ["run_server"]:  # asv's fork server: what it imports, every fork inherits
        from rnnbench.measure.probes import preload

        preload(plan)
    methods = {f"track_{metric}": _benchmark(plan, metric) for metric in metrics_of(plan)}
    return type("Benchmarks", (), {"plan": plan, **methods})


def _benchmark(plan: Plan, metric: Metric) -> Callable[[Any, str], float | None]:
    def run(self: Any, series: str) -> float | None:
        from rnnbench.measure.probes import measure

        entry = measure(plan, metric, series)
        print(f"\n{MARKER}{json.dumps(entry)}", flush=True)
        measured = entry["metrics"][metric]
        absent = {"failed": None, "skipped": float("nan")}
        return absent.get(STATUS.get(measured.get("verdict", ""), ""), measured.get("value"))

    facts = describe(plan, metric)
    vars(run).update({key: facts[key] for key in facts.keys() - {"name", "code", "params"}})
    vars(run).update(benchmark_name=facts["name"], params=[list(plan.series)])
    return run
