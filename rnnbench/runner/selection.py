"""From a suite, a target or a project's benchmark file, and filters, to the series to measure."""

import hashlib
import importlib.util
import itertools
import re
import runpy
from collections.abc import Sequence
from pathlib import Path

from rnnbench.cases.case import CELLS
from rnnbench.cases.model_variants import runs_on
from rnnbench.cases.series import DTYPES, METRICS, Filters, Series, require_device_name
from rnnbench.cases.variant_names import REFERENCE, applies, forms_of
from rnnbench.cases.workloads import NAMED_WORKLOADS, RECURRENCE_WORKLOADS, WORKLOADS
from rnnbench.errors import UsageError, one_line, require_choice
from rnnbench.measure.plan import Places, Plan, name_in, names_file, target_file
from rnnbench.measure.tracked import in_dtypes
from rnnbench.recurrences import cells
from rnnbench.recurrences.built_in import FORMS
from rnnbench.store.location import read_config


def suite_series(name: str) -> list[Series]:
    from rnnbench.benchmarks.suites import series_ids

    return [Series.parse(text) for text in series_ids(name)]


def _built_in_series() -> list[Series]:
    return [*suite_series("full"), *suite_series("frameworks")]


def target_name(target: str, cell: str) -> str:
    """It never takes the name of a built-in variant of that kind of cell."""
    name = name_in(target)
    taken = variants_of(cell) if cell in CELLS else [REFERENCE, *variants_of(cell)]
    return f"own-{name}" if ":" in target and name in taken else name


def variants_of(cell: str) -> list[str]:
    if cell not in CELLS:
        return list(forms_of(cell))
    return list(dict.fromkeys(one.variant for one in _built_in_series() if one.cell in CELLS))


def require_target(root: Path, places: Places) -> None:
    """Catch a mistyped target before anything is started. Importing it is the benchmark's job."""
    if any(_is_there(root, target) for target in places):
        return
    place = places[0].rpartition(":")[0]
    if names_file(places[0]):
        raise UsageError(f"there is no file {place}; a target's path starts at the current folder")
    raise UsageError(f"there is no module {place}; write file.py:name or package.module:name")


def _is_there(root: Path, target: str) -> bool:
    place = target.rpartition(":")[0]
    if names_file(target):
        return (root / place).is_file()
    return bool(
        target_file(root, target) or importlib.util.find_spec(place.partition(".")[0] or "-")
    )


def require_places(root: Path, plan: Plan) -> None:
    for places in plan.lists_of_places:
        require_target(root, places)


def project_benchmarks(root: Path) -> Plan | None:
    """The plan in the benchmark file of a user's project, where `root` is one."""
    config = read_config(root)
    if not config or config.get("project") == "rnnbench":
        return None
    plans = []
    for path in sorted((root / config.get("benchmark_dir", "benchmarks")).rglob("*.py")):
        if re.search(rb"\brnnbench\b", text := path.read_bytes()) and b"track(" in text:
            try:
                found = [
                    getattr(value, "plan", None) for value in runpy.run_path(str(path)).values()
                ]
            except Exception as error:
                why = error if isinstance(error, UsageError) else one_line(error)
                raise UsageError(f"{path.relative_to(root)}: {why}") from None
            plans += [plan for plan in found if isinstance(plan, Plan)]
    if len(plans) > 1:
        raise UsageError("rnnbench.track is called more than once; put all variants in one call")
    return plans[0] if plans else None


def choose(root: Path, suite: str | None, tracked: Plan | None, filters: Filters) -> Plan:
    """Filters narrow a target's or the project's plan, or else a suite: `quick` by default.

    Without a suite, a variant and a workload that are both named are measured in any combination.
    """
    tracked = tracked or (None if suite else project_benchmarks(root))
    _require_known(filters, tracked)
    if tracked:
        offered = [Series.parse(text) for text in tracked.series]
        offered = _in_dtypes(offered, filters.get("dtype"))
    elif not suite and filters.get("variant") and filters.get("workload"):
        offered = _combinations(filters)
    else:
        offered = suite_series(suite or "quick")
    if devices := filters.get("device"):
        offered = [s._replace(device=d) for d in devices for s in offered if s.device == _like(d)]
    metrics, plan = set(filters.get("metric") or METRICS), tracked or Plan([])
    offered = [s for s in offered if not s.is_model_variant or runs_on(s.variant, s.device)]
    chosen = [s for s in offered if s.matches(filters) and metrics & {*plan.metrics_of(str(s))}]
    if not chosen:
        raise UsageError(_nothing(filters, suite, bool(tracked)))
    return plan.narrowed(list(dict.fromkeys(chosen)))


def scope(root: Path, suite: str | None) -> str:
    """What a run without a target or filters is asked for, as its record words it."""
    return (
        "all tracked" if not suite and project_benchmarks(root) else f"--suite {suite or 'quick'}"
    )


def in_shard(plan: Plan, shard: tuple[int, int]) -> Plan:
    """Shards count from 1. A series stays in its shard whatever else is selected."""
    number, count = shard
    series = [Series.parse(text) for text in plan.series]
    digests = (int(hashlib.sha256(text.encode()).hexdigest(), 16) for text in plan.series)
    return plan.narrowed([s for s, digest in zip(series, digests) if digest % count == number - 1])


def _like(device: str) -> str:
    """The device under which a suite lists the series for this one."""
    return "cuda" if device.startswith("cuda") else "cpu"


def _in_dtypes(series: list[Series], dtypes: Sequence[str] | None) -> list[Series]:
    return in_dtypes(series, dtypes) if dtypes else series


def _combinations(filters: Filters) -> list[Series]:
    axes = filters.get("cell") or [*CELLS, *FORMS], filters["variant"], filters["workload"]
    product = itertools.product(*axes, filters.get("dtype") or ["float32"], ("cpu", "cuda"))
    return list(filter(_exists, itertools.starmap(Series, product)))


def _exists(series: Series) -> bool:
    if series.variant not in variants_of(series.cell):
        return False
    if series.cell in FORMS:
        return series.workload in RECURRENCE_WORKLOADS
    shape, cell = WORKLOADS.get(series.workload), cells.CELLS[series.cell]
    fits = shape is not None and (cell.may_project or "proj_size" not in shape)
    return fits and applies(series.variant, series.cell)


def _require_known(filters: Filters, tracked: Plan | None) -> None:
    series = [Series.parse(text) for text in tracked.series] if tracked else _built_in_series()
    choices = {
        "cell": dict.fromkeys([*CELLS, *FORMS, *(one.cell for one in series)]),
        "variant": dict.fromkeys(one.variant for one in series),
        "workload": dict.fromkeys(one.workload for one in series) if tracked else NAMED_WORKLOADS,
        "dtype": DTYPES,
        "metric": METRICS,
    }
    for name, valid in choices.items():
        for given in filters.get(name) or ():
            require_choice(name, given, valid)
    for device in filters.get("device") or ():
        require_device_name(device)


def _nothing(filters: Filters, suite: str | None, is_tracked: bool) -> str:
    asked = " ".join(
        f"--{name} {value}" for name, values in filters.items() for value in values or ()
    )
    if not is_tracked:
        for larger in ("standard", "full", "frameworks"):
            if larger != suite and any(series.matches(filters) for series in suite_series(larger)):
                return (
                    f"nothing in the {suite or 'quick'} suite matches {asked}; add --suite {larger}"
                )
    return f"nothing matches {asked}; drop a filter, or see the choices with --dry-run"
