"""Turns a plan into asv benchmarks. This module loads without torch."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rnnbench.cases.series import BENCHMARK_PREFIX, ERROR_METRICS, METRICS, UNITS, Metric
from rnnbench.measure import requests
from rnnbench.measure.plan import TIMEOUT, Plan, Project, method_of
from rnnbench.measure.tracked import (
    Budgets,
    BySeries,
    SeqLens,
    Target,
    Thresholds,
    Workloads,
    project_plan,
    with_budgets,
    with_scope,
    with_seq_lens,
    with_thresholds,
)


def track(
    variants: Mapping[str, Sequence[Target]] | None = None,
    *,
    workloads: Workloads | None = None,
    models: Mapping[str, Target] | None = None,
    dtypes: Sequence[str] = ("float32",),
    interpret_triton: bool = False,
    skip: BySeries = (),
    also: BySeries = (),
    devices: Sequence[str] = ("cpu", "cuda"),
    threshold: Thresholds = None,
    budget: Budgets = None,
    model_variants: BySeries = (),
    seq_lens: SeqLens = (),
) -> type:
    """The asv benchmarks for a project's own code. Assign the result to a name in `benchmarks/`.

    `variants` maps a name to `(cell, target)`; the cell may be a built-in recurrence, or name a
    `Recurrence` as a target does. `workloads` maps a name to `Case`'s arguments (`seq_len` and
    `batch` for a recurrence), or lists built-in ones. `models` maps a name to the target of a
    function that returns `(model, *inputs)`, or a dict with `model`, `inputs` and `loss`, for
    `check_model`. With `interpret_triton`, Triton kernels are judged on the CPU too.
    `model_variants` lists those of `rnnbench variants`, for all models or by a model's name.
    `seq_lens` are lengths that the times cycle through, for all series or by patterns.
    `skip`, `also` and `budget` are those of `check`, for all series or by patterns such as
    "gla/mine/*". `threshold` is the percentage by which a time or memory may grow, given likewise.
    Any target may be a list of places, of which the first that a commit has serves.
    """
    plan = project_plan(
        variants or {}, workloads, models, dtypes, interpret_triton, devices, model_variants
    )
    plan = with_thresholds(with_scope(plan, skip, also), threshold)
    return benchmarks_for(with_seq_lens(with_budgets(plan, budget), seq_lens))


def track_series(series: Sequence[str]) -> type:
    """The asv benchmarks for built-in series. An id that this commit doesn't know is skipped."""
    return benchmarks_for(Plan(list(series)))


def metrics_of(plan: Plan) -> list[Metric]:
    had = {metric for series in plan.series for metric in plan.metrics_of(series)}
    return [metric for metric in METRICS if metric in had]


def describe(plan: Plan, metric: Metric) -> dict[str, Any]:
    """A benchmark as asv's discovery lists it."""
    return {
        "name": BENCHMARK_PREFIX + metric,
        "pretty_name": metric,
        "params": [[repr(series) for series in plan.series]],
        "param_names": ["series"],
        "unit": UNITS[metric],
        "version": method_of(metric),
        "timeout": TIMEOUT,
        "rounds": 1,  # of asv's: a time takes its own within one
        "type": "track",
        "code": "",
    }


def benchmarks_for(plan: Plan) -> type:
    methods = {f"track_{metric}": _benchmark(plan, metric) for metric in metrics_of(plan)}
    return type("Benchmarks", (), {"plan": plan, **methods})


def _benchmark(plan: Plan, metric: Metric) -> Callable[[Any, str], float | None]:
    def run(self: Any, series: str) -> float | None:
        return _value_alone(plan, metric, series)

    facts = describe(plan, metric)
    vars(run).update({key: facts[key] for key in facts.keys() - {"name", "code", "params"}})
    vars(run).update(benchmark_name=facts["name"], params=[list(plan.series)])
    return run


def _value_alone(plan: Plan, metric: Metric, series: str) -> float | None:
    """Without the plugin, asv stores a bare number: NaN for a skip, None for a failure."""
    from rnnbench.measure.worker import Worker

    root = os.environ.get("ASV_BUILD_DIR") or os.environ.get("ASV_CONF_DIR", ".")
    worker = Worker(start := requests.Start(plan, Project(root), series))
    started = worker.answer(start)
    is_absent = isinstance(started, requests.Started) and started.absence
    if metric not in plan.metrics_of(series) or is_absent:
        return math.nan
    if metric in ERROR_METRICS:
        judged = worker.answer(requests.Judge())
        found = judged if isinstance(judged, requests.Failure) else judged.entry["metrics"][metric]
    elif metric == "memory":
        profiled = worker.answer(requests.Profile())
        found = profiled if isinstance(profiled, requests.Failure) else profiled.memory
    else:
        found = worker.answer(requests.Time(metric))
    if isinstance(found, requests.Failure):
        found = {"verdict": found.verdict}
    return None if found.get("verdict") == "error" else found.get("value", math.nan)
